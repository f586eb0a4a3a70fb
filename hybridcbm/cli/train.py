"""`hybridcbm train`."""

import logging
import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import fields, replace
from pathlib import Path

from hybridcbm.cli import push
from hybridcbm.cli.data import (
    is_stored,
    open_data,
    pipeline_for,
    read_data,
    report_skipped,
    reporting_to,
    skipped_lines,
    source_of,
)
from hybridcbm.concepts.candidates import Candidates
from hybridcbm.config import DEFAULT_MODEL, Config
from hybridcbm.data.dataset import StoredDataset, classes_in
from hybridcbm.data.datasets.catalogue import paper_settings
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.concept_files import read_concept_file
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.reports import accuracy, reasons_report
from hybridcbm.explain.contributions import UNTESTED
from hybridcbm.model.classes import match
from hybridcbm.model.data import SPLIT_NAMES
from hybridcbm.model.trained import Model
from hybridcbm.runtime.processes import Processes, Runtime
from hybridcbm.runtime.progress import ProgressBars, silent
from hybridcbm.runtime.training_loop import RESUME
from hybridcbm.store import checkpoint
from hybridcbm.store.files import require_writable

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> None:
    config, named = _config(arguments), arguments.dataset
    sources = arguments.data or ([] if named or arguments.classes else [DEFAULT_MODEL])
    title = named or (Path(sources[0]).resolve().stem if sources else "first")
    out = arguments.out or Path("runs") / title
    if arguments.earlier:
        _extend(
            arguments,
            out if arguments.out else Path("runs") / f"{Path(arguments.earlier).name}-more",
        )
        return
    if arguments.dry_run:
        print(*_dry_run(sources, arguments, config), "Nothing was encoded or saved.", sep="\n")
        return
    with launched(out) as runtime:
        on_main = runtime.processes.on_main
        on_main(lambda: push.check(arguments))
        dataset, pipeline = open_data(sources, arguments, config, runtime, named)
        is_a_model = isinstance(dataset, StoredDataset)
        space = (
            dataset.data.space
            if isinstance(dataset, StoredDataset)
            else pipeline.embedder.encoder.space
        )
        push.check_encoder(space, arguments)
        if pipeline.translator is None and config.dynamic_per_class:
            _offer_a_translator(space.encoder)
        check_names = not is_a_model if arguments.check_names is None else arguments.check_names
        pipeline = reporting_to(out, dataset, pipeline)
        model = pipeline.train(dataset, config, check_names)
        on_main(lambda: _finish(model, out))
        on_main(lambda: push.after_training(model, out, arguments))


def _offer_a_translator(encoder: str) -> None:
    log.info(
        "No translator for this encoder: names are the nearest candidates. To make one, run\n"
        "  hybridcbm translator --backbone %s --out runs/translator\n"
        "and then train with --translator runs/translator.",
        shlex.quote(encoder),
    )


def _extend(arguments: Namespace, out: Path) -> None:
    if not arguments.data or any(
        vars(arguments)[f]
        for f in ("dataset", "backbone", "encoder_mode", "preset", "translator", "dry_run")
    ):
        raise HybridCBMError(
            "--from needs pictures as --data, and takes no --dataset, --backbone, --encoder-mode, "
            "--preset, --translator or --dry-run."
        )
    model, listing = checkpoint.load(arguments.earlier), source_of(arguments.data, arguments).read()
    model.data.require_pictures("training needs them")
    report_skipped(listing.skipped)
    classes, known = classes_of(listing, arguments.classes), classes_in(model.data)
    new = [
        each for each in classes if match(each.name, model.data.class_names, listing.source) is None
    ]
    files = [(path, read_concept_file(path)) for path in arguments.concepts]
    phrases = replace(Candidates.match(files, known + new), about=arguments.about)
    given = {
        f.name: value
        for f in fields(Config)
        if (value := getattr(arguments, f.name)) is not None and value is not False
    }
    with launched(out) as runtime:
        runtime.processes.on_main(lambda: push.check(arguments))
        model = pipeline_for(model, runtime).extend(
            model, listing, classes, phrases, replace(model.config, **given)
        )
        runtime.processes.on_main(lambda: _finish(model, out))
        runtime.processes.on_main(lambda: push.after_training(model, out, arguments))


def _config(arguments: Namespace) -> Config:
    flags = {field.name: getattr(arguments, field.name) for field in fields(Config)}
    preset = paper_settings(arguments.dataset) if arguments.preset else {}
    return Config(**preset | {name: value for name, value in flags.items() if value is not None})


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


def _finish(model: Model, out: Path) -> None:
    checkpoint.save(model, out)
    RESUME.remove(out)
    config, dynamic = model.config, int(model.bank.is_dynamic.sum())
    counts = f"{len(model.data.class_names)} classes; {len(model.bank) - dynamic} static"
    if model.is_untested:
        print(f"{counts} concepts\n{UNTESTED}")
    else:
        print(
            f"{counts} and {dynamic} dynamic concepts (up to {config.static_per_class} and "
            f"{config.dynamic_per_class} a class)"
        )
        _print_figures(model)
    print(f"Saved to {out}")


def _print_figures(model: Model) -> None:
    held_out = [split for split in ("val", "test") if len(model.data.splits[split])]
    for split in held_out or ["train"]:
        pictures = model.data.splits[split]
        name = SPLIT_NAMES[split].capitalize()
        print(f"{name} accuracy: {accuracy(model, pictures):.1f}% of {len(pictures)} pictures")
    if (confirmed := reasons_report(model, pictures)["confirmed_reasons"]) is not None:
        print(f"Leading reasons confirmed in the {SPLIT_NAMES[split]} pictures: {confirmed:.0f}%")


@contextmanager
def launched(out: Path) -> Iterator[Runtime]:
    """Join the other processes, and make sure that the result can be saved."""
    with Processes.launched() as processes, closing(ProgressBars()) as bars:
        processes.on_main(lambda: require_writable(out))
        yield Runtime(bars if processes.is_main else silent, processes, processes.device, out)
