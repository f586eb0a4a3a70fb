"""The picture sets that the benchmarks read, as the product's own training data."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from hybridcbm import Config, Translator
from hybridcbm.config import DEFAULT_BACKBONE
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.source import DataSource
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.registry import EncoderCache
from hybridcbm.method.data import TrainingData

FIVE = ("coffee", "tiles", "blood", "flowers", "birds")
BIRD_SPECIES, BIRDS_A_SPECIES = 10, 24


@cache
def pipeline(mode: str = "fast") -> Pipeline:
    """With the default encoder. A set of 100 photos or more gets the fast mode by default."""
    embedder = Embedder(EncoderCache().get(DEFAULT_BACKBONE, None, mode))
    return Pipeline(Translator.from_pretrained(), load_embedder=lambda: embedder)


@cache
def field(folder: Path, mode: str = "fast", tiles: int | None = None) -> TrainingData:
    """All the pictures of a folder as training pictures, with no phrase list.

    Tiles are grouped by their table, and a trap's frames by burst.
    Of the birds, the first ten species are taken.
    """
    if (folder / "tiles.csv").is_file():
        listing = DataSource([str(folder / "tiles.csv")], group_by="tile").read()
    elif (folder / "labels.csv").is_file():
        listing = DataSource([str(folder / "labels.csv")], folder / "pictures").read()
    else:
        root = folder / "pictures" if (folder / "pictures").is_dir() else folder
        rule = "name:^[^_]+" if folder.name == "traps" else None
        listing = DataSource([str(root)], group_by=rule).read()
    examples = listing.examples
    if folder.name == "birds":
        in_order = sorted(examples, key=lambda each: ("train", "val", "test").index(each.split))
        by_species = (
            [e for e in in_order if e.code == code] for code in listing.codes()[:BIRD_SPECIES]
        )
        examples = [each for own in by_species for each in own[:BIRDS_A_SPECIES]]
    listing = replace(
        listing, examples=[each._replace(split=None) for each in examples], wanted_splits=()
    )
    dataset = Dataset.of(listing, classes_of(listing, None), Config())
    return pipeline(mode).prepare(dataset, Config(tiles=tiles))[0]


def in_folds(data: TrainingData, seed: int, count: int = 5) -> Iterable[TrainingData]:
    """Each grouped fold in turn as the test split, which has no say in anything."""
    pictures = data.splits["train"]
    folds = pictures.folds(count, seed)
    for fold in range(count):
        splits = {"train": pictures.take(folds != fold), "test": pictures.take(folds == fold)}
        yield replace(data, splits={**data.splits, **splits})


def print_rows(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("| " + " | ".join(headings) + " |", "|---" * len(headings) + "|", sep="\n")
    for row in rows:
        cells = (
            f"{cell:.1f}" if isinstance(cell, float | np.floating) else str(cell) for cell in row
        )
        print("| " + " | ".join(cells) + " |", flush=True)
