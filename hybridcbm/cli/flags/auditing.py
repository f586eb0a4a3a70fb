"""Flags of `hybridcbm audit`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from hybridcbm.cli.flags.common import (
    MODEL,
    add_reading,
    share,
)


def audit(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", help=MODEL)
    add("--data", nargs="+", help="the training pictures, if they have moved")
    many: dict[str, Any] = {"action": "append", "default": []}
    suspicion = 'something that may go with the classes, such as "a ruler"; may repeat'
    add("--suspect", metavar="PHRASE", help=suspicion, **many)
    add("--json", action="store_true", help="print a JSON object")
    add("--report", type=Path, metavar="FILE", help="write an .html report about the model")
    add = command.add_argument_group("a changed model, which needs --out").add_argument
    add("--fix", action="store_true", help="ignore every shortcut that was proved")
    add("--repair", metavar="ID", help="repair this one finding; may repeat", **many)
    add("--dismiss", metavar="ID", help="never report this finding again; may repeat", **many)
    edges = ("LEFT", "TOP", "RIGHT", "BOTTOM")
    add("--ignore-region", nargs=4, type=share, metavar=edges, help="edges from 0 to 1", **many)
    add("--relabel", nargs=2, metavar=("PICTURE", "CLASS"), help="may repeat", **many)
    add("--needed-accuracy", type=share, metavar="X", help="mark the answers that need review")
    add("--out", type=Path, metavar="DIR")
    add_reading(command)
