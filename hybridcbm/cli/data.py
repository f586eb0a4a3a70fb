"""From the data flags to training data."""

import logging
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hybridcbm import checkpoint
from hybridcbm.archive import holds
from hybridcbm.config import DEFAULT_BACKBONE, Config
from hybridcbm.data.candidates import Candidates
from hybridcbm.data.dataset import Dataset, Prepared, classes_in, with_candidates
from hybridcbm.errors import HybridCBMError
from hybridcbm.features import Embedder
from hybridcbm.fitting import find_translator, translator_of
from hybridcbm.inputs.class_files import read_classes
from hybridcbm.inputs.classes import classes_of, from_entries
from hybridcbm.inputs.concept_files import read_concept_file
from hybridcbm.inputs.listing import Columns, Listing, Skipped
from hybridcbm.inputs.source import DataSource
from hybridcbm.named_sets.catalogue import PAPER_BACKBONE
from hybridcbm.named_sets.reading import read_named_set
from hybridcbm.sources import bundled
from hybridcbm.spreadsheet import write_csv
from hybridcbm.translator.model import TRANSLATOR, Translator

log = logging.getLogger(__name__)
Encoders = Callable[[str], Embedder]
"""Loads the encoder of this name, once."""
_LISTED = 20


@dataclass(frozen=True)
class Loaded:
    """`embedder` loads the encoder if need be. Stored embeddings come with no pictures."""

    prepared: Prepared
    translator: Translator | None
    embedder: Callable[[], Embedder]
    is_stored: bool


def load_data(
    data: Sequence[str],
    arguments: Namespace,
    config: Config,
    encoders: Encoders,
    named: str | None = None,
) -> Loaded:
    """`data` is one data set, or nothing for class names alone. If `named`, it is its folder.

    `arguments` has the flags of `data_flags`, and `backbone`, `preset` and `translator`.
    """
    concept_files = [(path, read_concept_file(path)) for path in arguments.concepts]
    if named:
        if source_of(data, arguments) != DataSource(data):
            raise HybridCBMError(
                f"{named} has its own layout, so flags for label files do not apply."
            )
        listing = named_listing(named, data, config.seed)
        classes = classes_of(listing, arguments.classes)
    elif is_stored(data):
        return _from_model(data[0], arguments, concept_files, config, encoders)
    elif data:
        listing = source_of(data, arguments).read()
        classes = classes_of(listing, arguments.classes)
    else:
        listing = Listing(arguments.classes)
        classes = from_entries(read_classes(arguments.classes))
    dataset = Dataset.of(listing, classes, concept_files)
    usual = PAPER_BACKBONE if arguments.preset else DEFAULT_BACKBONE
    embedder = encoders(arguments.backbone or usual)
    translator = find_translator(embedder.backbone.space, arguments.translator)
    return Loaded(dataset.embed(embedder, config), translator, lambda: embedder, is_stored=False)


def source_of(data: Sequence[str], arguments: Namespace) -> DataSource:
    columns = Columns(arguments.path_column, arguments.label_column, arguments.group_by)
    return DataSource(data, arguments.pictures, columns)


def named_listing(name: str, data: Sequence[str], seed: int) -> Listing:
    if len(data) > 1:
        raise HybridCBMError(f"{name} is read from one folder, and {len(data)} were given.")
    return read_named_set(name, Path(data[0]) if data else None, seed)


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


def report_skipped(skipped: Sequence[Skipped], folder: Path | None = None) -> None:
    """A long list goes to a file in `folder`, if there is one."""
    if not skipped:
        return
    log.warning("Skipped %d:", len(skipped))
    shown = skipped[:_LISTED] if folder else skipped
    for file, cause in shown:
        log.warning("  %s: %s.", file, cause)
    if folder and len(shown) < len(skipped):
        write_csv(folder / "skipped.csv", [("file", "cause"), *skipped])
        log.warning("  %s lists them all.", folder / "skipped.csv")


def _from_model(
    name: str, arguments: Namespace, concept_files: list, config: Config, encoders: Encoders
) -> Loaded:
    if arguments.classes or source_of([name], arguments) != DataSource([name]):
        raise HybridCBMError(f"{name} is a model, so the flags for reading pictures do not apply.")
    model = checkpoint.load(name)
    data = model.data
    data.require_pictures("training needs them")
    if arguments.preset and not arguments.backbone:
        log.info("The embeddings of %s keep their encoder, whatever the preset's.", name)

    def embedder() -> Embedder:
        found = encoders(arguments.backbone or data.space.encoder)
        found.backbone.space.require(data.space, f"Each embedding in {name}")
        return found

    if arguments.backbone not in (None, data.space.encoder):
        embedder()
    if arguments.translator:
        translator = find_translator(data.space, arguments.translator)
        data = data.without_proposals()
    else:
        translator = translator_of(model)
    if concept_files:
        classes = classes_in(data)
        candidates = Candidates.match(concept_files, classes)
        data = with_candidates(data, classes, candidates, embedder(), config)
    return Loaded(Prepared(data, {}, []), translator, embedder, is_stored=True)
