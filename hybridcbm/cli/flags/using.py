"""Flags of the commands that use or edit a model."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from hybridcbm.cli.flags.common import MODEL, PICTURES, add_checker, add_reading


def explain(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", help=MODEL)
    add("pictures", nargs="+", type=Path, help="pictures, folders or zips")
    add("--versus", metavar="CLASS", help="say why the answer is not this class")
    add("--json", action="store_true", help="print a JSON list")
    add("--out", type=Path, metavar="FILE", help="write a .csv or .html report")
    add_checker(command)


def evaluate(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", help=f"{MODEL}; or a translator's folder")
    add("--data", nargs="+", help=f"{PICTURES}; for a translator, a file of captions")
    add("--json", action="store_true", help="print a JSON object")
    add_reading(command)


def edit(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", help=f"{MODEL}; with no edit, its concepts are listed")
    add("--phrases", action="store_true", help="list your phrases, each as used or with why not")
    add("--out", type=Path, metavar="DIR", help="for the edited model")
    add = command.add_argument_group("edits, each of which may repeat").add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("--rename", nargs=2, metavar=("CONCEPT", "NAME"), help="by text or number", **many)
    add("--remove", metavar="CONCEPT", help="by text or number", **many)
    shared = "take a concept that classes share from one of them"
    add("--remove-from", nargs=2, metavar=("CONCEPT", "CLASS"), help=shared, **many)
    add("--add", nargs="+", metavar=("PHRASE", "CLASS"), help="a static concept", **many)
    shown = "a concept, from a folder of pictures that show it and one of pictures that do not"
    add("--teach", nargs=3, metavar=("NAME", "WITH", "WITHOUT"), help=shown, **many)
