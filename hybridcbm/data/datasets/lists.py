"""The small files in which data sets list their pictures."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from hybridcbm import limits
from hybridcbm.data.readers import tables
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.method.data import SPLITS

log = logging.getLogger(__name__)


def lines(path: Path) -> list[tuple[int, str]]:
    return tables.lines(tables.read_text(path, limits.LABEL_FILE_BYTES))


def pairs(path: Path) -> dict[str, str]:
    """The first word of each line, with the rest."""
    found = {}
    for number, line in lines(path):
        key, _, value = line.partition(" ")
        if not value or key in found:
            raise HybridCBMError(f"{path}, line {number}: expected a new id, a space and a value.")
        found[key] = value
    return found


def columns(path: Path, headings: Sequence[str]) -> list[list[str]]:
    """Each row's cells under these headings."""
    text = tables.read_text(path, limits.LABEL_FILE_BYTES)
    table = tables.parse_table(path, text, known := list(map(tables.heading, headings)))
    if len(wanted := table.headed(known)) != len(known):
        raise HybridCBMError(f"{path} needs the columns {', '.join(headings)}. {table.describe()}")
    if bare := next((row for row in table.rows if not all(map(row.at, wanted))), None):
        raise HybridCBMError(f"{path}, line {bare.line}: a cell is empty.")
    return [[row.at(column) for column in wanted] for row in table.rows]


def coop_splits(base: Path, title: str) -> dict[str, str] | None:
    """Each picture's split in CoOp's file, by its path, if that file lies in `base`."""
    if not (path := base / f"split_zhou_{title}.json").is_file():
        log.info("Without %s, the splits have the paper's sizes but are drawn anew.", path)
        return None
    text = tables.read_text(path, limits.LABEL_FILE_BYTES)
    try:
        listed = json.loads(text)
        rows = [(str(picture), split) for split in SPLITS for picture, _, _ in listed[split]]
    except (ValueError, KeyError, TypeError) as error:
        raise HybridCBMError(f"{path} is not a CoOp split file: {first_line(error)}.") from error
    if len(dict(rows)) < len(set(rows)):
        raise HybridCBMError(f"{path} lists a picture in two splits.")
    return dict(rows)
