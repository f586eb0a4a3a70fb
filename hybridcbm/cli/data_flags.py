"""The flags that say where pictures, classes and phrases are."""

from argparse import ArgumentParser
from pathlib import Path

from hybridcbm.named_sets.catalogue import NAMED_SETS

PICTURES = "class folders, a zip of them, label files, parquet files or a Hub data set"


def add_reading(command: ArgumentParser) -> None:
    """How to read `--data`, which each command describes for itself."""
    add = command.add_argument_group("reading the data").add_argument
    add("--classes", metavar="FILE", help="names for the labels or folders; or name,name,name")
    add("--pictures", type=Path, metavar="FOLDER", help="where a label file's pictures are")
    add("--path-column", metavar="COLUMN", help="a heading, or a number from 1")
    add("--label-column", metavar="COLUMN", help="a heading, or a number from 1")
    add("--group-by", metavar="COLUMN", help="keep each lesion or product in one split")


def add_dataset(command: ArgumentParser) -> None:
    command.add_argument(
        "--dataset",
        choices=NAMED_SETS,
        metavar="NAME",
        help=f"one of the paper's, with --data as its folder: {', '.join(NAMED_SETS)}",
    )


def add_concepts(command: ArgumentParser) -> None:
    command.add_argument(
        "--concepts",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="phrases: JSON by class, CSV, or one a line (default: the bundled vocabulary)",
    )
