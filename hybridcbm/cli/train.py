"""`hybridcbm train` and `hybridcbm translator`, on any number of processes."""

from __future__ import annotations

import logging
import os
import shlex
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hybridcbm.cli import options, share
from hybridcbm.config import (
    CHOICES,
    DEFAULT_BACKBONE,
    DEFAULT_MODEL,
    ENCODER_MODES,
    SOLVER_SETTINGS,
    Config,
)
from hybridcbm.data.catalogue import paper_settings
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.translator.presets import PRESETS
from hybridcbm.runtime.files import locked, require_writable

if TYPE_CHECKING:
    from hybridcbm.method.trained import Model
    from hybridcbm.runtime.processes import Runtime

log = logging.getLogger(__name__)
_SETTINGS = Config.__pydantic_fields__  # type: ignore[attr-defined]
_RUNS = Path("runs")
_NOT_WITH_FROM = ("dataset", "backbone", "encoder_mode", "preset", "translator", "dry_run")


def train_flags(command: ArgumentParser) -> None:
    command.usage = "%(prog)s --data PICTURES [--out DIR] [other flags]"
    add: options.Add = command.add_argument_group("common flags").add_argument
    add(
        "--data",
        nargs="+",
        default=[],
        help=f"{options.PICTURES}; or a model, to fit it again (default: {DEFAULT_MODEL})",
    )
    add("--out", type=Path, metavar="DIR", help="for the model (default: a new folder in runs/)")
    add("--dry-run", action="store_true", help="say what was understood of the data, and stop")
    add(
        "--from",
        dest="earlier",
        metavar="MODEL",
        help="add --data to this model's pictures, and keep all your edits",
    )
    options.add_phrases(add)
    group_of = dict.fromkeys(("per_class", "needed_accuracy"), add)

    add = options.add_reading(command)
    options.add_dataset(add)
    add(
        "--concept-labels",
        type=Path,
        metavar="TABLE",
        help="a table that says which concepts each picture shows, or CUB's attribute labels",
    )

    add = command.add_argument_group("the encoder and the method").add_argument
    add("--backbone", help=options.BACKBONE)
    add(
        "--encoder-mode",
        choices=ENCODER_MODES,
        help="default: from 100 pictures, half on CUDA, and on a CPU fast where that is safe",
    )
    add("--translator", help="a translator's folder or Hub id (default: the bundled one)")
    add(
        "--check-names",
        action=BooleanOptionalAction,
        help="let the translator write new names (default: on pictures, not on a model)",
    )
    add("--preset", choices=["paper"], help="the paper's encoder and settings; your flags win")
    for solver, names in SOLVER_SETTINGS.items():
        group = command.add_argument_group(f"only for the {solver} solver")
        group_of |= dict.fromkeys(names, group.add_argument)
    # A setting is None unless it is given, so that it can win over a preset's or a model's.
    for name, field in _SETTINGS.items():
        kind: dict[str, Any] = {"choices": CHOICES[name]} if name in CHOICES else {"metavar": "N"}
        if field.annotation in (bool, bool | None):
            kind = {"action": BooleanOptionalAction}
        default = "" if field.default is None else f" (default: {field.default})"
        group_of.get(name, add)(_as_flags([name]), help=field.description + default, **kind)
    share.add_push_flags(command)


def train(arguments: Namespace) -> None:
    """Train a model."""
    from hybridcbm.cli import data
    from hybridcbm.store.checkpoint import load_model

    settings = paper_settings(arguments.dataset) if arguments.preset else {}
    for name, value in vars(arguments).items():
        if name in _SETTINGS and value is not None:
            settings[name] = None if (name, value) == ("shots", "all") else value
    config = Config(**settings)
    if arguments.earlier and (any(map(vars(arguments).get, _NOT_WITH_FROM)) or not arguments.data):
        flags = _as_flags(_NOT_WITH_FROM)
        raise HybridCBMError(f"--from needs pictures as --data, and takes none of {flags}.")
    if not (arguments.data or arguments.dataset or arguments.classes):
        arguments.data = [DEFAULT_MODEL]
    sources = arguments.data
    stored = sources[0] if data.is_stored(sources) and not arguments.dataset else None
    if arguments.dry_run:
        if stored:
            model = load_model(stored)
            names = ", ".join(model.data.class_names)
            print(
                f"{stored} is a model of {len(model.training_pictures)} training pictures: {names}"
            )
        else:
            print(data.summary(data.read_data(sources, arguments, config, arguments.dataset)))
        print("Nothing was encoded or saved.")
        return

    title = arguments.dataset or (sources and Path(sources[0]).resolve().stem) or "first"
    if arguments.earlier:
        title = f"{Path(arguments.earlier).resolve().stem}-more"
    folder = arguments.out or _new_folder(title)
    with _launched(folder, arguments) as runtime:
        on_main = runtime.processes.on_main
        on_main(
            lambda: _require_usable_folders(arguments.out, arguments.earlier or stored, sources)
        )
        model = _fit(arguments, stored, settings, runtime, folder)
        on_main(lambda: _finish(model, title, arguments, runtime))


def _fit(
    arguments: Namespace, stored: str | None, settings: dict[str, Any], runtime: Runtime, out: Path
) -> Model:
    """A new model, one with more pictures, or a `stored` one fitted again with all its edits."""
    import numpy as np

    from hybridcbm.classifier import HybridCBM, apply_settings
    from hybridcbm.cli import data
    from hybridcbm.data.dataset import warn_of_unequal_classes
    from hybridcbm.data.growing import settings_to_grow
    from hybridcbm.method.wording import report_on_phrases
    from hybridcbm.workbench.sharing import public_encoder

    model = dataset = None
    if arguments.earlier:
        earlier = HybridCBM.from_pretrained(arguments.earlier)._for_command(runtime)
        model, pipeline = earlier._model, earlier._pipeline()
        config, dataset = settings_to_grow(model), data.read_more(model, arguments)
    elif not stored:
        config = Config(**settings)
        dataset = data.read_data(arguments.data, arguments, config, arguments.dataset)
        pipeline = data.pipeline_to_train(dataset, arguments, runtime)
    elif arguments.concept_labels:
        raise HybridCBMError(f"--concept-labels needs pictures: --from {stored} --data PICTURES.")
    else:
        model, pipeline = data.open_model(stored, arguments, runtime)
        config = model.config

    space = model.data.space if model else pipeline.embedder.encoder.space
    if arguments.repo:
        public_encoder(space)
    if model:
        model, config = apply_settings(model, config, settings, pipeline)
    other = "paper" if config.solver == "fast" else "fast"
    if idle := list(filter(vars(arguments).get, SOLVER_SETTINGS[other])):
        log.warning("Only the %s solver takes %s, so this fit does not.", other, _as_flags(idle))
    if pipeline.translator is None and config.dynamic_per_class:
        log.info(
            "No translator for this encoder: names are the nearest candidates. To make one, run\n"
            "  hybridcbm translator --backbone %s --out runs/translator\n"
            "and then train with --translator runs/translator.",
            shlex.quote(space.encoder),
        )
    if dataset:
        pipeline = data.reporting_to(out, dataset, pipeline)
        return pipeline.train(dataset, config, model, arguments.check_names)
    assert model
    if not model.data.is_multi_label:
        counts = np.bincount(model.data.splits["train"].labels)
        warn_of_unequal_classes(model.data.class_names, counts, config)
    model = pipeline.retrain(model, config, bool(arguments.check_names))
    report_on_phrases(pipeline.problem(model), model)
    return model


def _finish(model: Model, title: str, arguments: Namespace, runtime: Runtime) -> None:
    """Save the model, say how good it is, and push it if that was asked for."""
    from hybridcbm.method.accuracy import accuracy_lines, with_figures
    from hybridcbm.method.wording import UNTESTED
    from hybridcbm.runtime.training_loop import RESUME
    from hybridcbm.store.checkpoint import save

    if out := arguments.out:
        save(model, out)
    else:
        _RUNS.mkdir(exist_ok=True)
        with locked(_RUNS):  # Another run may want the same folder, or have taken it meanwhile.
            save(model, out := _new_folder(title))
    RESUME.remove(runtime.resume_dir or out)
    save(model := with_figures(model), out)  # The probe can take a while, so the model came first.
    dynamic = len(model.bank.dynamic_indices)
    print(
        f"{len(model.data.class_names)} classes; {len(model.bank) - dynamic} static and {dynamic} "
        "dynamic concepts"
    )
    print(UNTESTED if model.is_untested else "\n".join(accuracy_lines(model)))
    print(f"Saved to {out}")
    share.push_after_training(model, out, arguments)


def _new_folder(title: str) -> Path:
    """The first of runs/TITLE, runs/TITLE-2 and so on that holds only what a stopped run leaves."""
    from hybridcbm.cli.data import SKIPPED
    from hybridcbm.runtime.training_loop import RESUME

    def is_free(folder: Path) -> bool:
        if not folder.is_dir():
            return not os.path.lexists(folder)
        names = (path.name for path in folder.iterdir())
        return all(RESUME.owns(name) or name == SKIPPED or name[0] == "." for name in names)

    folders = (_RUNS / (title if number == 1 else f"{title}-{number}") for number in count(1))
    return next(filter(is_free, folders))


def _require_usable_folders(out: Path | None, start: str | None, sources: list[str]) -> None:
    """Refuse a folder of both pictures and a model, and an `out` whose edits would be lost."""
    from hybridcbm.data.readers.trees import read_tree
    from hybridcbm.store import CHECKPOINT
    from hybridcbm.store.checkpoint import load_model, require_replaceable

    for folder in filter(Path.is_dir, map(Path, sources)):
        if not CHECKPOINT.is_in(folder):
            if out and out.resolve() == folder.resolve():
                raise HybridCBMError(
                    f"{out} holds the pictures. Give the model a folder of its own."
                )
        elif len({parts[:-1] for parts in read_tree(folder).pictures} - {()}) > 1:
            raise HybridCBMError(
                f"{folder} holds both a model and folders of pictures. Move hybridcbm.json and the "
                ".safetensors files to a folder of their own."
            )
    if out:
        require_replaceable(out, *([load_model(start)] if start else []))


@contextmanager
def _launched(out: Path, arguments: Namespace) -> Iterator[Runtime]:
    """Join the other processes, and make sure that the result can be saved and pushed."""
    from hybridcbm.runtime.processes import Processes, Runtime
    from hybridcbm.runtime.training_loop import RESUME

    with Processes.launched() as processes:
        processes.on_main(lambda: require_writable(out))
        processes.on_main(lambda: share.require_repository(arguments))
        resume_dir = out / ".resume" if RESUME.is_foreign(out) else out
        yield Runtime(arguments.progress, processes, processes.device, resume_dir)


def _as_flags(names: Iterable[str]) -> str:
    return ", ".join("--" + name.replace("_", "-") for name in names)


def translator_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--corpus",
        **options.FILES,
        help="COCO captions, ConceptNet assertions, concept files or plain text; may be "
        "gzipped (default: the bundled vocabulary)",
    )
    add("--draft-corpus", **options.FILES, help="more, to learn from but not to remember")
    add("--pictures", type=Path, metavar="FOLDER", help="the pictures of the COCO captions")
    add("--out", type=Path, metavar="DIR", required=True)
    add("--backbone", default=DEFAULT_BACKBONE, help=options.BACKBONE)
    add("--preset", choices=PRESETS, default="small", help="size (default: %(default)s)")
    add("--epochs", type=options.count, metavar="N", help="default: the preset's")
    add(
        "--held-out",
        type=options.between(0.0, 0.5),
        default=0.02,
        metavar="X",
        help="the share of the head nouns",
    )
    add("--seed", default=0, metavar="N")
    share.add_push_flags(command, has_embeddings=False)


def translator(arguments: Namespace) -> None:
    """Train a translator, which names dynamic concepts."""
    from hybridcbm.encoders.registry import load_backbone
    from hybridcbm.language import vocabulary
    from hybridcbm.language.translator.model import TRANSLATOR
    from hybridcbm.language.translator.training import TranslatorJob, train_translator

    preset, out = PRESETS[arguments.preset], arguments.out
    # The vocabulary is a small corpus, and takes more passes.
    epochs = arguments.epochs or max(preset.epochs, 0 if arguments.corpus else 16)
    job = TranslatorJob(
        arguments.corpus or vocabulary.files(),
        arguments.draft_corpus,
        arguments.pictures,
        replace(preset, epochs=epochs),
        arguments.held_out,
        Config(seed=arguments.seed).seed,
        out,
    )
    with _launched(out, arguments) as runtime:
        processes = runtime.processes
        processes.on_main(lambda: TRANSLATOR.require_replaceable(out))
        load_encoder = partial(load_backbone, arguments.backbone, device=processes.encoder_device)
        trained = train_translator(job, load_encoder, processes, runtime.progress)
        if processes.is_main:
            loss = trained._report["held_out_loss"]
            print(
                "Held-out loss:", "nothing was held out" if loss is None else f"{loss:.2f} a token"
            )
            print(f"Saved to {out}")
        processes.on_main(lambda: share.push_after_training(trained, out, arguments))
