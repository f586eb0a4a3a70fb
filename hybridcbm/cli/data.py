"""From the data flags to training data."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from hybridcbm.budgets import LISTED
from hybridcbm.config import DEFAULT_BACKBONE, PAPER_BACKBONE, Config
from hybridcbm.data.candidates import Candidates
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.datasets.reading import read_named_set
from hybridcbm.data.pipeline import Pipeline, translator_of
from hybridcbm.data.readers.class_files import read_classes
from hybridcbm.data.readers.classes import classes_of, from_entries
from hybridcbm.data.readers.concept_files import read_concept_file
from hybridcbm.data.readers.concept_labels import read_concept_labels
from hybridcbm.data.readers.groups import NO_RULE
from hybridcbm.data.readers.listing import Columns, Listing, Skipped
from hybridcbm.data.readers.source import DataSource
from hybridcbm.data.readers.trees import is_zip, read_tree
from hybridcbm.data.survey import without_unreadable
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.encoders.registry import EncoderCache, encoder_for
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.translator.model import TRANSLATOR, find_translator
from hybridcbm.method.trained import Model
from hybridcbm.runtime import guard
from hybridcbm.runtime.archive import holds
from hybridcbm.runtime.processes import Runtime
from hybridcbm.runtime.progress import Progress
from hybridcbm.runtime.sources import bundled
from hybridcbm.store import checkpoint
from hybridcbm.store.loading import load_model

log = logging.getLogger(__name__)
SKIPPED, _SKIPPED_COLUMNS = "skipped.csv", ("file", "cause")
_SKIPPED_KIND = "list of skipped files"


def pipeline_to_train(dataset: Dataset, arguments: Namespace, runtime: Runtime) -> Pipeline:
    """Says what was understood of the data, and loads the encoder and the translator."""
    _describe(dataset)
    usual = PAPER_BACKBONE if arguments.preset else DEFAULT_BACKBONE
    pictures = [each.picture for each in dataset.listing.examples]
    embedder = _embedder(arguments.backbone or usual, arguments.encoder_mode, pictures, runtime)
    translator = find_translator(embedder.encoder.space, arguments.translator)
    return Pipeline(translator, runtime, lambda: embedder)


def read_data(
    data: Sequence[str],
    arguments: Namespace,
    config: Config,
    named: str | None,
    opening: Progress | None = None,
) -> Dataset:
    """`data` is one data set, or nothing for class names alone. If `named`, it is its folder.

    With `opening`, every picture is opened too, and that is told how far it is.
    """
    concept_files = [(path, read_concept_file(path)) for path in arguments.concepts]
    if named:
        require_no_reading_flags(named, data, arguments)
        listing = named_listing(named, data, config.seed)
    elif data:
        listing = replace(source_of(data, arguments), multi_label=config.multi_label).read()
    else:
        listing = Listing(arguments.classes)
    if listing.examples:
        classes = classes_of(listing, arguments.classes)
    else:
        classes = from_entries(read_classes(arguments.classes))
    listing = without_unreadable(listing, opening) if opening else listing
    listing.is_split_at_any_size = arguments.command == "reproduce"
    return _with_flags(Dataset.of(listing, classes, config, concept_files), arguments)


def read_more(model: Model, arguments: Namespace) -> Dataset:
    """Pictures to add to a model. It says what was understood of them."""
    concept_files = [(path, read_concept_file(path)) for path in arguments.concepts]
    listing = listing_for(model, arguments)
    classes = classes_of(listing, arguments.classes)
    dataset = Dataset.adding_to(model.data, listing, classes, concept_files)
    _describe(dataset)
    return _with_flags(dataset, arguments)


def listing_for(model: Model, arguments: Namespace) -> Listing:
    """More pictures for a model, grouped by its rule unless the flags give another."""
    source, rule = source_of(arguments.data, arguments), model.data.group_by
    multi_label = getattr(arguments, "multi_label", None) or model.data.is_multi_label
    source = replace(source, multi_label=multi_label)
    if source.group_by or not rule:
        return source.read()
    try:
        return replace(source, group_by=rule).read()
    except HybridCBMError as error:
        source.read()  # A fault that has nothing to do with the rule is reported as it is.
        raise HybridCBMError(
            f"The model was trained with --group-by {rule!r}, which does not fit these pictures. "
            f"{error} Give another rule, or --group-by {NO_RULE} if they are of other groups."
        ) from error


def gather_pictures(paths: Sequence[Path]) -> tuple[list[Picture], list[Skipped]]:
    """Those in these files, folders and zips, with what was skipped."""
    pictures: list[Picture] = []
    skipped = []
    for path in paths:
        if path.is_dir() or is_zip(path):
            tree = read_tree(path)
            if not tree.pictures:
                raise HybridCBMError(f"{path} has no pictures.")
            pictures += tree.pictures.values()
            skipped += tree.skipped
        else:
            if len(paths) == 1 or not path.exists():  # No need to wait for the encoder.
                load_picture(path)
            pictures.append(path)
    return pictures, skipped


def _describe(dataset: Dataset) -> None:
    log.info("%s", "\n".join([*dataset.summary, *skipped_lines(dataset.listing.skipped, LISTED)]))


def _with_flags(dataset: Dataset, arguments: Namespace) -> Dataset:
    dataset = replace(dataset, candidates=replace(dataset.candidates, about=arguments.about))
    if table := getattr(arguments, "concept_labels", None):
        return replace(dataset, answers=read_concept_labels(table, dataset.listing))
    return dataset


def source_of(data: Sequence[str], arguments: Namespace) -> DataSource:
    columns = Columns(arguments.path_column, arguments.label_column)
    others = arguments.classes, arguments.class_level, arguments.group_by
    return DataSource(data, arguments.pictures, columns, *others)


def require_no_reading_flags(named: str, data: Sequence[str], arguments: Namespace) -> None:
    if source_of(data, arguments) != DataSource(data, classes=arguments.classes):
        raise HybridCBMError(
            f"{named} has its own layout, so flags for label files and folders do not apply."
        )


def named_listing(name: str, data: Sequence[str], seed: int) -> Listing:
    if len(data) > 1:
        raise HybridCBMError(f"{name} is read from one folder, and {len(data)} were given.")
    return replace(read_named_set(name, Path(data[0]) if data else None, seed), is_public=True)


def is_stored(data: Sequence[str]) -> bool:
    return len(data) == 1 and is_model(data[0])


def is_model(data: str) -> bool:
    if Path(data).exists():
        return checkpoint.CHECKPOINT.is_in(Path(data)) or holds(Path(data), checkpoint.CHECKPOINT)
    return data in bundled(checkpoint.CHECKPOINT)


def is_translator(name: str) -> bool:
    """A folder with a model too counts as the model."""
    if Path(name).exists():
        return TRANSLATOR.is_in(Path(name)) and not is_model(name)
    return name in bundled(TRANSLATOR)


def skipped_lines(skipped: Sequence[Skipped], most: int | None = None) -> list[str]:
    lines = [f"  {file}: {cause}." for file, cause in skipped[:most]]
    more = [f"  and {len(skipped) - len(lines)} more"] * (len(lines) < len(skipped))
    return [f"Skipped {len(skipped)}:", *lines, *more] if skipped else []


def report_skipped(
    skipped: Sequence[Skipped], folder: Path | None = None, earlier: Sequence[Skipped] = ()
) -> None:
    """A long list goes to a file in `folder`, if there is one, with those reported `earlier`."""
    path = folder / SKIPPED if folder and len(earlier) + len(skipped) > LISTED else None
    try:
        if path:
            guard.require_replaceable(path, _SKIPPED_KIND)
    except HybridCBMError:  # The user's own file of that name stays, and all are listed here.
        path, skipped = None, [*earlier[LISTED:], *skipped]
    for line in skipped_lines(skipped, LISTED if path else None):
        log.warning("%s", line)
    if path:
        guard.write_csv(path, _SKIPPED_KIND, [_SKIPPED_COLUMNS, *earlier, *skipped])
        log.warning("%s lists all that was skipped.", path)


def reporting_to(folder: Path, dataset: Dataset, pipeline: Pipeline) -> Pipeline:
    earlier = dataset.listing.skipped
    return replace(pipeline, report_skipped=partial(report_skipped, folder=folder, earlier=earlier))


def open_model(name: str, arguments: Namespace, runtime: Runtime) -> tuple[Model, Pipeline]:
    """A model to fit again, with the encoder, translator and phrases that the flags give."""
    concept_files = [(path, read_concept_file(path)) for path in arguments.concepts]
    if source_of([name], arguments) != DataSource([name]):
        raise HybridCBMError(f"{name} is a model, so the flags for reading pictures do not apply.")
    model = load_model(name)
    data = model.data
    data.require_pictures("training needs them")
    if arguments.encoder_mode not in (None, data.space.mode):
        raise HybridCBMError(
            f"The embeddings of {name} were made in the {data.space.mode} mode. For another, train "
            "from the pictures."
        )
    if arguments.preset and not arguments.backbone:
        log.info("The embeddings of %s keep their encoder, whatever the preset's.", name)

    @cache
    def load_embedder() -> Embedder:
        # Only pictures gain by the fast mode, which takes a while to prepare.
        mode = model.data.space.mode if getattr(arguments, "regions", None) else "exact"
        found = _embedder(arguments.backbone or model.data.space.encoder, mode, (), runtime)
        found.encoder.space.require(model.data.space, f"Each embedding in {name}")
        return found

    if arguments.backbone not in (None, data.space.encoder):  # They take its name as it is now.
        data = replace(data, space=replace(load_embedder().encoder.space, mode=data.space.mode))
    if arguments.translator:
        translator = find_translator(data.space, arguments.translator)
        data = data.without_proposals()
    else:
        translator = translator_of(model)
    pipeline = Pipeline(translator, runtime, load_embedder)
    if arguments.about and not concept_files and len(data.suggested) < len(data.class_names):
        raise HybridCBMError(f"{name} has phrases of its own, which --about would replace.")
    if concept_files or arguments.about:
        candidates = replace(Candidates.match(concept_files, data.classes), about=arguments.about)
        data = pipeline.with_phrases(data, candidates, model.config)
    return replace(model, data=data), pipeline


def _embedder(
    name: str, mode: str | None, pictures: Sequence[Picture], runtime: Runtime
) -> Embedder:
    device = runtime.processes.encoder_device
    encoder = runtime.processes.each_locally(
        lambda: EncoderCache().for_new_model(name, device, mode, pictures)
    )
    return Embedder(encoder, runtime.processes, runtime.progress)


def pipeline_for(model: Model, runtime: Runtime) -> Pipeline:
    def load_embedder() -> Embedder:
        return Embedder(encoder_for(model.data.space), runtime.processes, runtime.progress)

    return Pipeline(translator_of(model), runtime, load_embedder)
