"""The flags of `hybridcbm concepts`."""

from argparse import ArgumentParser
from pathlib import Path

from hybridcbm.cli.data_flags import PICTURES, add_dataset

MOST_PER_CLASS = 500


def add(command: ArgumentParser) -> None:
    flag = command.add_argument
    flag("--data", nargs="+", default=[], help=f"{PICTURES}; only the class names are used")
    add_dataset(command)
    flag("--classes", metavar="FILE", help="class names, or names for --data; or name,name,name")
    flag("--model", required=True, help="a Hub id or a folder; with --server, its name there")
    flag("--server", metavar="URL", help="OpenAI-compatible; a key is read from OPENAI_API_KEY")
    flag("--super-class", metavar="WORD", help="what all the classes are, such as bird")
    flag(
        "--per-class",
        type=int,
        default=50,
        metavar="N",
        help=f"phrases a class, up to {MOST_PER_CLASS} (default: %(default)s)",
    )
    flag("--out", type=Path, default="concepts.json", metavar="FILE", help="default: %(default)s")
    flag("--seed", type=int, default=0, metavar="N", help="another seed gives other replies")
