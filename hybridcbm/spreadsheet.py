"""CSV files that a spreadsheet shows, and does not run."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from hybridcbm.storage import replacing


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """The byte-order mark is what makes Excel read it as UTF-8."""
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows([_as_text(cell) for cell in row] for row in rows)


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell)
    return f"'{cell}" if is_formula else cell
