"""From a command's flags to its data, its model and its pipeline. This imports torch."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hybridcbm.classifier import HybridCBM, annotate
from hybridcbm.config import DEFAULT_BACKBONE, PAPER_BACKBONE, Config
from hybridcbm.data.candidates import ByClass, Candidates, read_concept_file
from hybridcbm.data.dataset import Dataset, without_unreadable
from hybridcbm.data.gathering import with_candidates
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.data.readers.classes import classes_of, from_entries, read_classes
from hybridcbm.data.readers.listing import Columns, Listing, Skipped
from hybridcbm.data.readers.source import DataSource
from hybridcbm.encoders.registry import load_backbone
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class
from hybridcbm.language.translator.model import TRANSLATOR, find_translator
from hybridcbm.limits import LISTED
from hybridcbm.method.trained import Model
from hybridcbm.runtime import guard
from hybridcbm.runtime.processes import Runtime
from hybridcbm.runtime.sources import holds
from hybridcbm.store import CHECKPOINT
from hybridcbm.store.checkpoint import load_model

log = logging.getLogger(__name__)
SKIPPED = "skipped.csv"


def is_model(name: str) -> bool:
    return holds(name, CHECKPOINT)


def is_stored(data: Sequence[str]) -> bool:
    """Whether `--data` is a model, and not pictures."""
    return len(data) == 1 and is_model(data[0])


def is_translator(name: str) -> bool:
    """Whether the name is a translator's. A folder with a model too counts as the model."""
    return holds(name, TRANSLATOR) and not is_model(name)


def open_classifier(arguments: Namespace) -> HybridCBM:
    """The command's `model`, which shows its progress and caches what it encodes."""
    return HybridCBM.from_pretrained(arguments.model)._for_command(Runtime(arguments.progress))


def source_of(data: Sequence[str], arguments: Namespace) -> DataSource:
    columns = Columns(arguments.path_column, arguments.label_column)
    others = arguments.classes, arguments.class_level, arguments.group_by
    return DataSource(data, arguments.pictures, columns, *others)


def read_listing(
    data: Sequence[str], arguments: Namespace, config: Config, named: str | None
) -> tuple[Listing, list[Class]]:
    """The pictures and their classes: of `data`, of the `named` set in it, or just `--classes`."""
    source = source_of(data, arguments)
    if named:
        if len(data) > 1 or source != DataSource(data, classes=arguments.classes):
            raise HybridCBMError(
                f"{named} is read from one folder, in its own layout, so the flags for label files "
                "and folders do not apply."
            )
        from hybridcbm.data.named_sets import read_named_set  # It takes a second to import.

        folder = Path(data[0]) if data else None
        listing = replace(read_named_set(named, folder, config.seed), is_public=True)
    elif data:
        listing = replace(source, multi_label=config.multi_label).read()
    elif arguments.classes:
        return Listing(arguments.classes), from_entries(read_classes(arguments.classes))
    else:
        raise HybridCBMError("Give --dataset, --data or --classes.")
    return listing, classes_of(listing, arguments.classes)


def read_listing_for(model: Model, arguments: Namespace) -> tuple[Listing, list[Class]]:
    """More pictures for a model, and their classes. Its rule groups them, unless a flag does."""
    multi_label = getattr(arguments, "multi_label", None) or model.data.is_multi_label
    source = replace(source_of(arguments.data, arguments), multi_label=multi_label)
    rule = source.group_by or model.data.group_by
    try:
        listing = replace(source, group_by=rule).read()
    except HybridCBMError as error:
        source.read()  # A fault that has nothing to do with the rule is reported as it is.
        raise HybridCBMError(
            f"The model was trained with --group-by {rule!r}, which does not fit these pictures. "
            f"{error} Give another rule, or --group-by none if they are of other groups."
        ) from error
    return listing, classes_of(listing, arguments.classes)


def read_data(
    data: Sequence[str], arguments: Namespace, config: Config, named: str | None
) -> Dataset:
    """What a new model learns from. A dry run opens every picture too, as nothing else will."""
    phrases = _phrases(arguments)
    listing, classes = read_listing(data, arguments, config, named)
    if getattr(arguments, "dry_run", False):
        listing = without_unreadable(listing, arguments.progress)
    listing.is_split_at_any_size = arguments.command == "reproduce"
    dataset = Dataset.of(listing, classes, config, phrases)
    return annotate(dataset, arguments.about, arguments.concept_labels)


def read_more(model: Model, arguments: Namespace) -> Dataset:
    """What `--data` adds to a model."""
    dataset = Dataset.adding_to(
        model.data, *read_listing_for(model, arguments), _phrases(arguments)
    )
    log.info("%s", summary(dataset, LISTED))
    return annotate(dataset, arguments.about, arguments.concept_labels)


def _phrases(arguments: Namespace) -> list[tuple[object, ByClass]]:
    return [(path, read_concept_file(path)) for path in arguments.concepts]


def pipeline_to_train(dataset: Dataset, arguments: Namespace, runtime: Runtime) -> Pipeline:
    """The encoder and the translator of a new model. It says first what was understood."""
    log.info("%s", summary(dataset, LISTED))
    name = arguments.backbone or (PAPER_BACKBONE if arguments.preset else DEFAULT_BACKBONE)
    new = HybridCBM(
        backbone=name, encoder_mode=arguments.encoder_mode, translator=arguments.translator
    )
    pictures = [example.picture for example in dataset.listing.examples]
    return new._for_command(runtime)._new_pipeline(pictures)


def open_model(name: str, arguments: Namespace, runtime: Runtime) -> tuple[Model, Pipeline]:
    """A model to fit again, with the encoder, translator and phrases that the flags give."""
    if source_of([name], arguments) != DataSource([name]):
        raise HybridCBMError(f"{name} is a model, so the flags for reading pictures do not apply.")
    phrases, model = _phrases(arguments), load_model(name)
    data, space = model.data, model.data.space
    data.require_pictures("training needs them")
    if arguments.encoder_mode not in (None, space.mode):
        raise HybridCBMError(
            f"{name} was encoded in the {space.mode} mode. Train from its pictures."
        )
    if arguments.about and not phrases and len(data.suggested) < len(data.class_names):
        raise HybridCBMError(f"{name} has phrases of its own, which --about would replace.")
    if arguments.preset and not arguments.backbone:
        log.info("The embeddings of %s keep their encoder, whatever the preset's.", name)
    if arguments.backbone not in (None, space.encoder):  # The embeddings take its present name.
        renamed = load_backbone(arguments.backbone).space
        renamed.require(space, f"Each embedding in {name}")
        data = replace(data, space=replace(renamed, mode=space.mode))
    if arguments.translator:
        find_translator(space, arguments.translator)  # One that the user names must fit.
        model, data = replace(model, translator=arguments.translator), data.without_proposals()
    pipeline = HybridCBM._of(replace(model, data=data))._for_command(runtime)._pipeline()
    if phrases or arguments.about:
        candidates = replace(Candidates.match(phrases, data.classes), about=arguments.about)
        data = with_candidates(data, candidates, pipeline.embedder, model.config)
    return replace(model, data=data), pipeline


def summary(dataset: Dataset, most: int | None = None) -> str:
    """What was understood of the data, with the first `most` of the files that were skipped."""
    return "\n".join(dataset.summary + _skipped_lines(dataset.listing.skipped, most))


def report_skipped(skipped: Sequence[Skipped], most: int | None = None) -> None:
    for line in _skipped_lines(skipped, most):
        log.warning("%s", line)


def _skipped_lines(skipped: Sequence[Skipped], most: int | None) -> list[str]:
    lines = [f"  {file}: {cause}." for file, cause in skipped[:most]]
    if len(lines) < len(skipped):
        lines.append("  and others")
    return lines and [f"Skipped {len(skipped)}:", *lines]


def reporting_to(folder: Path, dataset: Dataset, pipeline: Pipeline) -> Pipeline:
    """The pipeline, which writes a long list of skipped files into the folder."""

    def report(unreadable: Sequence[Skipped]) -> None:
        earlier, path = dataset.listing.skipped, folder / SKIPPED
        skipped = [*earlier, *unreadable]
        try:
            if len(skipped) > LISTED:
                guard.write_csv(path, "list of skipped files", [("file", "cause"), *skipped])
                log.warning("%s lists all that was skipped.", path)
            report_skipped(unreadable, LISTED)
        except HybridCBMError:  # The user's own file of that name stays, so all are listed here.
            report_skipped([*earlier[LISTED:], *unreadable])

    return replace(pipeline, report_skipped=report)
