"""Flags of `hybridcbm sort`."""

from argparse import ArgumentParser
from pathlib import Path

from hybridcbm.cli.flags.common import MODEL


def sort(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", help=MODEL)
    add("pictures", nargs="+", type=Path, help="pictures, folders or zips, which are only read")
    add("--out", type=Path, metavar="DIR", required=True, help="a new or empty folder")
