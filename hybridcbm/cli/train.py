"""`hybridcbm train`."""

import logging
import shlex
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import fields, replace
from itertools import count
from pathlib import Path

import numpy as np

from hybridcbm.cli import push
from hybridcbm.cli.data import (
    SKIPPED,
    is_stored,
    open_model,
    pipeline_for,
    pipeline_to_train,
    read_data,
    read_more,
    reporting_to,
    skipped_lines,
)
from hybridcbm.cli.flags.training import SETTINGS
from hybridcbm.config import DEFAULT_MODEL, Config
from hybridcbm.data.adding_regions import with_regions_added
from hybridcbm.data.datasets.catalogue import paper_settings
from hybridcbm.data.growing import settings_to_grow
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.data.readers.trees import read_tree
from hybridcbm.data.survey import warn_of_unequal_classes
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.accuracy import accuracy_lines, with_figures
from hybridcbm.method.data import SPLIT_NAMES
from hybridcbm.method.notices import report_on_phrases
from hybridcbm.method.trained import Model
from hybridcbm.method.wording import UNTESTED
from hybridcbm.runtime.files import locked, require_writable
from hybridcbm.runtime.processes import Processes, Runtime
from hybridcbm.runtime.progress import ProgressBars, silent
from hybridcbm.runtime.training_loop import RESUME
from hybridcbm.store import checkpoint
from hybridcbm.store.loading import load_model

log = logging.getLogger(__name__)
_RUNS = Path("runs")
_NOT_WITH_FROM = ("dataset", "backbone", "encoder_mode", "preset", "translator", "dry_run")


def run(arguments: Namespace) -> None:
    config, named = _config(Config(), arguments), arguments.dataset
    sources = arguments.data or ([] if named or arguments.classes else [DEFAULT_MODEL])
    has_other_flags = any(vars(arguments)[name] for name in _NOT_WITH_FROM)
    if arguments.earlier and (has_other_flags or not arguments.data):
        flags = _as_flags(_NOT_WITH_FROM)
        raise HybridCBMError(f"--from needs pictures as --data, and takes none of {flags}.")
    if arguments.dry_run:
        print(*_dry_run(sources, arguments, config), "Nothing was encoded or saved.", sep="\n")
        return

    title = _title(sources, arguments)
    folder = arguments.out or _new_folder(title)
    with launched(folder) as runtime:
        on_main = runtime.processes.on_main
        on_main(lambda: push.check(arguments))
        on_main(lambda: _require_usable_folders(arguments.out, arguments.earlier, sources))
        if arguments.earlier:
            model = _extended(arguments, runtime, folder)
        elif not named and is_stored(sources):
            model = _fitted_again(sources[0], arguments, runtime)
        else:
            model = _trained(sources, arguments, config, runtime, folder)
        out = on_main(lambda: _finish(model, arguments.out, title, runtime))
        on_main(lambda: push.after_training(model, out, arguments))


@contextmanager
def launched(out: Path) -> Iterator[Runtime]:
    """Join the other processes, and make sure that the result can be saved."""
    with Processes.launched() as processes, closing(ProgressBars()) as bars:
        processes.on_main(lambda: require_writable(out))
        resume_dir = out / ".resume" if RESUME.is_foreign(out) else out
        progress = bars if processes.is_main else silent
        yield Runtime(progress, processes, processes.device, resume_dir)


def _trained(
    sources: list[str], arguments: Namespace, config: Config, runtime: Runtime, out: Path
) -> Model:
    dataset = read_data(sources, arguments, config, arguments.dataset)
    pipeline = pipeline_to_train(dataset, arguments, runtime)
    push.check_encoder(pipeline.embedder.encoder.space, arguments)
    _warn_of_what_is_lacking(pipeline, pipeline.embedder.encoder.name, config, arguments)
    pipeline = reporting_to(out, dataset, pipeline)
    return pipeline.train(dataset, config, check_names=arguments.check_names)


def _fitted_again(name: str, arguments: Namespace, runtime: Runtime) -> Model:
    """It keeps its settings, but for those that the flags give, and all its user's decisions."""
    if arguments.concept_labels:
        raise HybridCBMError(f"--concept-labels goes with pictures: --from {name} --data PICTURES.")
    model, pipeline = open_model(name, arguments, runtime)
    config = _config(model.config, arguments)
    push.check_encoder(model.data.space, arguments)
    _warn_of_what_is_lacking(pipeline, model.data.space.encoder, config, arguments)
    counts = np.bincount(model.data.splits["train"].labels)
    if not model.data.is_multi_label:
        warn_of_unequal_classes(model.data.class_names, counts, config)
    model = _with_regions_if_asked(model, config, arguments, pipeline)
    model = pipeline.retrain(model, config, bool(arguments.check_names))
    report_on_phrases(pipeline.problem(model), model)
    return model


def _extended(arguments: Namespace, runtime: Runtime, out: Path) -> Model:
    model = load_model(arguments.earlier)
    config = _config(settings_to_grow(model), arguments)
    push.check_encoder(model.data.space, arguments)
    dataset = read_more(model, arguments)
    pipeline = reporting_to(out, dataset, pipeline_for(model, runtime))
    _warn_of_what_is_lacking(pipeline, model.data.space.encoder, config, arguments)
    model = _with_regions_if_asked(model, config, arguments, pipeline)
    return pipeline.train(dataset, config, model, arguments.check_names)


def _with_regions_if_asked(
    model: Model, config: Config, arguments: Namespace, pipeline: Pipeline
) -> Model:
    """A model without regions stays so by default, since programs may give it embeddings."""
    data = model.data
    if not config.regions or config.solver != "fast" or data.projection is not None:
        return model
    if arguments.regions:
        return replace(
            model, data=with_regions_added(data, model.decisions, lambda: pipeline.embedder)
        )
    if data.splits["train"].files is not None and not data.is_of_thumbnails:
        log.info("This model has no regions. --regions reads its pictures again, and adds them.")
    return model


def _title(sources: list[str], arguments: Namespace) -> str:
    """What the folder is called if the user names none."""
    if arguments.earlier:
        return f"{Path(arguments.earlier).resolve().stem}-more"
    return arguments.dataset or (sources and Path(sources[0]).resolve().stem) or "first"


def _new_folder(title: str) -> Path:
    """The first of runs/TITLE, runs/TITLE-2 and so on that holds only what a stopped run leaves."""

    def is_free(folder: Path) -> bool:
        if not folder.is_dir():
            return not folder.exists() and not folder.is_symlink()
        names = (path.name for path in folder.iterdir())
        return all(RESUME.owns(name) or name == SKIPPED or name[0] == "." for name in names)

    folders = (_RUNS / (title if number == 1 else f"{title}-{number}") for number in count(1))
    return next(filter(is_free, folders))


def _require_usable_folders(out: Path | None, earlier: str | None, sources: list[str]) -> None:
    """A folder holds pictures or a model. With both, `--data` could mean either."""
    for folder in filter(Path.is_dir, map(Path, sources)):
        is_model = checkpoint.CHECKPOINT.is_in(folder)
        if is_model and len({parts[:-1] for parts in read_tree(folder).pictures} - {()}) > 1:
            raise HybridCBMError(
                f"{folder} holds both a model and folders of pictures. Move the model's files "
                f"({', '.join(checkpoint.CHECKPOINT.patterns)}) to a folder of their own."
            )
        if out and not is_model and out.resolve() == folder.resolve():
            raise HybridCBMError(f"{out} holds the pictures. Give the model a folder of its own.")
    if out:
        start = earlier or (sources[0] if is_stored(sources) else None)
        checkpoint.require_replaceable(out, *([checkpoint.load(start)] if start else []))


def _as_flags(names: Iterable[str]) -> str:
    return ", ".join("--" + name.replace("_", "-") for name in names)


def _config(base: Config, arguments: Namespace) -> Config:
    flags = {field.name: getattr(arguments, field.name) for field in fields(Config)}
    preset = paper_settings(arguments.dataset) if arguments.preset else {}
    given = {name: value for name, value in flags.items() if value is not None}
    if given.get("shots") == "all":
        given["shots"] = None
    return replace(base, **preset | given)


def _warn_of_what_is_lacking(
    pipeline: Pipeline, encoder: str, config: Config, arguments: Namespace
) -> None:
    other = "paper solver" if config.solver == "fast" else "fast solver"
    if idle := [name for name in SETTINGS[other] if getattr(arguments, name) not in (None, False)]:
        log.warning("Only the %s takes %s, so this fit does not.", other, _as_flags(idle))
    if pipeline.translator is None and config.dynamic_per_class:
        log.info(
            "No translator for this encoder: names are the nearest candidates. To make one, run\n"
            "  hybridcbm translator --backbone %s --out runs/translator\n"
            "and then train with --translator runs/translator.",
            shlex.quote(encoder),
        )


def _dry_run(sources: list[str], arguments: Namespace, config: Config) -> list[str]:
    if not arguments.dataset and is_stored(sources):
        data = checkpoint.load(sources[0]).data
        return [
            f"{sources[0]}: {len(data.class_names)} classes: {', '.join(data.class_names)}",
            *(
                f"  {SPLIT_NAMES[name]}: {len(own)} stored embeddings"
                for name, own in data.splits.items()
            ),
        ]
    with closing(ProgressBars()) as bars:
        dataset = read_data(sources, arguments, config, arguments.dataset, bars)
    return dataset.summary + skipped_lines(dataset.listing.skipped)


def _finish(model: Model, named: Path | None, title: str, runtime: Runtime) -> Path:
    """Save the model and say how good it is. Returns its folder."""
    out = _save(model, named, title)  # First, since the probe can take a while.
    RESUME.remove(runtime.resume_dir or out)
    config, dynamic = model.config, int(model.bank.is_dynamic.sum())
    counts = f"{len(model.data.class_names)} classes; {len(model.bank) - dynamic} static"
    if model.is_untested:
        print(f"{counts} concepts\n{UNTESTED}")
    else:
        checkpoint.save(model := with_figures(model), out)
        most = f"up to {config.static_per_class} and {config.dynamic_per_class} a class"
        print(f"{counts} and {dynamic} dynamic concepts ({most})", *accuracy_lines(model), sep="\n")
    print(f"Saved to {out}")
    return out


def _save(model: Model, named: Path | None, title: str) -> Path:
    if named:
        checkpoint.save(model, named)
        return named
    _RUNS.mkdir(exist_ok=True)
    with locked(_RUNS):  # Another run may want the same folder, or have taken it meanwhile.
        checkpoint.save(model, out := _new_folder(title))
    return out
