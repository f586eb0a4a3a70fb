"""The flags, and the kinds of value, that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hybridcbm.config import DEFAULT_BACKBONE
from hybridcbm.data.catalogue import NAMED_SETS

Add = Callable[..., object]
"""The `add_argument` of a command, or of a group of its flags."""
PICTURES = "class folders, a zip of them, label files, parquet files or a Hub data set"
MODEL = "a bundled name, a folder, a zip from the app or a Hub id"
BACKBONE = f"RN50 or the like, ARCH:TAG, a Hub id or a folder (default: {DEFAULT_BACKBONE})"
KEYS = "its key is read from HYBRIDCBM_SERVER_KEY, and OpenAI's own from OPENAI_API_KEY"
REPEATS: dict[str, Any] = {"action": "append", "default": []}
FILES: dict[str, Any] = REPEATS | {
    "action": "extend",
    "nargs": "+",
    "type": Path,
    "metavar": "FILE",
}


def between(low: float, high: float) -> Callable[[str], Any]:
    """The type of a flag that takes a number in this range: a whole one, if `low` is an int."""

    def number(text: str) -> float:
        if not low <= (value := type(low)(text)) <= high:
            kind = "whole number" if type(low) is int else "number"
            raise ArgumentTypeError(f"{text} is not a {kind} between {low:g} and {high:,}")
        return value

    return number


count, share = between(1, 10**9), between(0.0, 1)


def level(text: str) -> int | str:
    return text if text == "all" else count(text)


def add_reading(command: ArgumentParser) -> Add:
    """Add the group of flags on how to read `--data`, and return its `add_argument`."""
    add = command.add_argument_group("reading the data").add_argument
    add("--classes", metavar="FILE", help="names for the labels or folders; or name,name,name")
    add("--pictures", type=Path, metavar="FOLDER", help="where a label file's pictures are")
    add(
        "--class-level",
        type=level,
        metavar="N",
        help="which of nested folders name the classes: 1 for the outermost, or all for each path",
    )
    add("--path-column", metavar="COLUMN", help="a heading, or a number from 1")
    add("--label-column", metavar="COLUMN", help="a heading, or a number from 1")
    add(
        "--group-by",
        metavar="GROUPS",
        help="keep a patient or product in one split: a column, folder:LEVEL, name:PATTERN or none",
    )
    return add


def add_dataset(add: Add) -> None:
    add(
        "--dataset",
        choices=NAMED_SETS,
        metavar="NAME",
        help="one of the paper's, with --data as its folder: %(choices)s",
    )


def add_phrases(add: Add) -> None:
    add(
        "--concepts",
        **FILES,
        help="your phrases: JSON by class, CSV, or one a line (default: the bundled vocabulary)",
    )
    add(
        "--about",
        metavar="SUBJECT",
        help='what the pictures are of, such as "coffee leaves" (default: worked out)',
    )


def add_checker(add: Add) -> None:
    add("--checker", metavar="MODEL", help="a vision-language model that checks the reasons too")
    add("--server", metavar="URL", help=f"the OpenAI-compatible server that runs it; {KEYS}")
