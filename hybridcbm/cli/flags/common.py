"""Flags and kinds of value that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from hybridcbm.config import DEFAULT_BACKBONE
from hybridcbm.data.datasets.catalogue import NAMED_SETS

PICTURES = "class folders, a zip of them, label files, parquet files or a Hub data set"
MODEL = "a bundled name, a folder or a Hub id"
BACKBONE = (
    f"RN50, ViT-B/32 or the like, ARCH:TAG, a Hub id or a folder (default: {DEFAULT_BACKBONE})"
)
TRANSLATOR = "a translator's folder or Hub id"
KEYS = "its key is read from HYBRIDCBM_SERVER_KEY, and OpenAI's own from OPENAI_API_KEY"


def add_reading(command: ArgumentParser, classes: str = "names for the labels or folders") -> None:
    """How to read `--data`, which each command describes for itself."""
    add = command.add_argument_group("reading the data").add_argument
    add("--classes", metavar="FILE", help=f"{classes}; or name,name,name")
    add("--pictures", type=Path, metavar="FOLDER", help="where a label file's pictures are")
    levels = "which of nested folders name the classes: 1 for the outermost, or all for each path"
    add("--class-level", type=count_or_all, metavar="N", help=levels)
    add("--path-column", metavar="COLUMN", help="a heading, or a number from 1")
    add("--label-column", metavar="COLUMN", help="a heading, or a number from 1")
    groups = (
        "keep each lesion or product in one split: a column, folder:LEVEL, name:PATTERN or none"
    )
    add("--group-by", metavar="GROUPS", help=groups)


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
    about = 'what the pictures are of, such as "coffee leaves" (default: worked out)'
    command.add_argument("--about", metavar="SUBJECT", help=about)


def add_checker(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--checker", metavar="MODEL", help="a vision-language model that checks the reasons too")
    add("--server", metavar="URL", help=f"the OpenAI-compatible server that runs it; {KEYS}")


def count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) < 2**31:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def count_or_all(text: str) -> int | str:
    return text if text == "all" else count(text)


def share(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number between 0 and 1")
