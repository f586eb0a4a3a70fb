"""Text files and tables as people save them: any usual separator, titles, and empty rows."""

import csv
import io
import json
import logging
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from hybridcbm.budgets import A_GLANCE, SMALL_SAMPLE
from hybridcbm.data.readers.finder import looks_like_a_picture
from hybridcbm.encoders.pictures import Packed
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.limits import require_at_most

log = logging.getLogger(__name__)
TABLE_SUFFIXES = (".csv", ".tsv")
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_SEPARATORS, _NO_SEPARATOR = "\t;,|", "\x1f"
_CODE_FENCE = re.compile(r"```\w*")  # It comes along when a list is copied from a chat.


class Row(NamedTuple):
    """`typed` are the cells with their spaces as they were, where that differs."""

    line: int
    cells: list[str]
    typed: list[str] | None = None

    def at(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    def path_at(self, column: int) -> str:
        return self.typed[column].strip() if self.typed and self.at(column) else self.at(column)


@dataclass(frozen=True)
class Table:
    """`header` is empty if the file has none."""

    where: str
    header: list[str]
    rows: list[Row]
    separator: str = ","
    unit: str = "line"
    header_line: int = 1

    @property
    def width(self) -> int:
        return len(self.header) or max((len(row.cells) for row in self.rows), default=0)

    def headed(self, headings: Sequence[str]) -> list[int]:
        """The columns under these headings, in the order given."""
        own = list(map(heading, self.header))
        return [at for wanted in headings for at, name in enumerate(own) if name == wanted]

    def has_column(self, column: str) -> bool:
        return column.isdecimal() or bool(self.headed([heading(column)]))

    def without_header(self) -> "Table":
        """For when the first row only sounded like a header, as `1,product` does."""
        return replace(self, header=[], rows=[Row(self.header_line, self.header), *self.rows])

    def chosen(self, column: str, flag: str) -> int:
        exact = [at for at, name in enumerate(self.header) if name == column]
        if len(found := exact or self.headed([heading(column)])) == 1:
            return found[0]
        if column.isdecimal() and 1 <= int(column) <= self.width:
            return int(column) - 1
        raise HybridCBMError(
            f"{self.where} has no single column {column!r} for {flag}. {self.describe()}"
        )

    def describe(self) -> str:
        if self.header:
            return f"Its columns are {', '.join(map(repr, self.header))}."
        return f"It has no known header, and its columns are numbered 1 to {self.width}."

    def values(self, column: int) -> list[str]:
        return [row.at(column) for row in self.rows]

    def place(self, row: Row) -> str:
        return f"{self.where}, {self.unit} {row.line}"


def heading(cell: str) -> str:
    """`Class Name (str)` and `class_name` are one heading."""
    return re.sub(r"\(.*?\)|[\W_]", "", cell.casefold())


def as_code(cell: str) -> str:
    """Spreadsheets and pandas write the label 7 as 7.0, and NumPy as 7.0e+00."""
    number = cell.replace("\u2212", "-")
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0\d", number) and float(number).is_integer():
        return str(int(float(number)))
    return found[1] if (found := re.fullmatch(r"(-?\d+)([.,]00?)?", number)) else cell


def read_text(path: Path, most_bytes: int, packed: Packed | None = None) -> str:
    """`packed` is the file, if it lies in a zip."""
    if path.suffix.lower() in _SPREADSHEETS:
        raise HybridCBMError(f"{path} is a spreadsheet. Save it as CSV UTF-8.")
    not_utf8 = f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8."
    try:
        with io.BytesIO(packed.read()) if packed else path.open("rb") as file:
            require_at_most(file.seek(0, io.SEEK_END), most_bytes, "bytes", path)
            file.seek(0)
            text = io.TextIOWrapper(file, encoding="utf-8-sig").read()
    except UnicodeError as error:
        raise HybridCBMError(not_utf8) from error
    except OSError as error:
        raise HybridCBMError(f"Cannot read {path}: {first_line(error)}.") from error
    if "\0" in text:
        raise HybridCBMError(not_utf8)
    return text


def is_json(path: Path, text: str) -> bool:
    return path.suffix.lower() in (".json", ".jsonl") or bool(
        re.match(r'\s*(\{\s*"|\[\s*["\[{])', text)
    )


def parse_json(path: Path, text: str) -> Any:
    """Objects come as tuples of pairs: a dict would silently keep the last of two equal keys."""
    try:
        return json.loads(text, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        cause = f"{error.msg}, at line {error.lineno}"
        raise HybridCBMError(f"Cannot read {path} as JSON: {cause}.") from error
    except (RecursionError, ValueError) as error:
        raise HybridCBMError(f"Cannot read {path} as JSON: {first_line(error)}.") from error


def lines(text: str) -> list[tuple[int, str]]:
    """Numbered and tidied, without empty lines, # comments and code fences."""
    tidy = (" ".join(line.split()).rstrip(",; ") for line in text.split("\n"))
    return [
        (n, line)
        for n, line in enumerate(tidy, 1)
        if line and not re.match("#( |$)", line) and not _CODE_FENCE.fullmatch(line)
    ]


def has_header(text: str, known: Collection[str]) -> bool:
    return any(_best_header(_sample(text, mark), known)[0] >= 2 for mark in _SEPARATORS)


def parse_table(where: object, text: str, known: Collection[str], is_sparse: bool = False) -> Table:
    """`known` are the headings by which a header is told from a title, and from data.

    Text is a plain list unless most of its rows have several cells or, if it `is_sparse`, some do.
    """
    samples = {mark: _sample(text, mark) for mark in _SEPARATORS}

    def merit(mark: str) -> tuple[int, float, bool, int]:
        """A header decides; else what splits most rows, a tab, or what comes first in them."""
        headings, rows = _best_header(samples[mark], known)[0], samples[mark][1:] or samples[mark]
        split = sum(len(row.cells) > 1 for row in rows) / max(len(rows), 1)
        first_cells = sum(len(row.cells[0]) for row in rows)
        return headings if headings >= 2 else 0, split, mark == "\t", -first_cells

    mark = max(_SEPARATORS, key=merit)
    headings, split, *_ = merit(mark)
    if not headings and split <= (0 if is_sparse else 0.5):
        mark = _NO_SEPARATOR
    try:
        rows = list(_rows(text, mark, strict=True))
    except csv.Error as error:
        raise HybridCBMError(f"{where}, {error}. Check its quotation marks.") from error

    headings, top = _best_header(rows, known)
    if headings < 2 and mark != _NO_SEPARATOR:
        top = next(at for at, row in enumerate(rows) if len(row.cells) > 1)
        headings = _best_header(rows[top : top + 1], known)[0]
    for row in rows[:top]:
        log.info("%s: line %d is taken as a title.", where, row.line)
    if not headings:
        return Table(str(where), [], rows[top:], mark)
    header = rows[top].cells
    # Files that were joined end to end repeat their header.
    body = [row for row in rows[top + 1 :] if not _is_repeat(row.cells, header)]
    if headings == 1 and _recurs(header, body):
        return Table(str(where), [], rows[top:], mark)
    if long := next((row for row in body if len(row.cells) > len(header)), None):
        raise HybridCBMError(
            f"{where}, line {long.line}: it has {len(long.cells)} cells, and the header has "
            f"{len(header)}. Put quotation marks around a cell that holds {mark!r}."
        )
    return Table(str(where), header, body, mark, header_line=rows[top].line)


def _is_repeat(cells: list[str], header: list[str]) -> bool:
    """A joined file may bring its own letter case, and its byte order mark."""
    return len(cells) == len(header) and all(
        cell.lstrip("\ufeff").casefold() == title.casefold()
        for cell, title in zip(cells, header, strict=True)
    )


def _recurs(first: list[str], rows: Sequence[Row]) -> bool:
    """Whether a word of the first row comes again in its column. Values do, and headings do not."""
    words = {at: cell for at, cell in enumerate(first) if cell and not cell.isdecimal()}
    return len(first) > 1 and any(row.at(at) == word for row in rows for at, word in words.items())


def _rows(text: str, mark: str, strict: bool) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for typed in reader:
            cells = [" ".join(cell.split()) for cell in typed]
            if mark == _NO_SEPARATOR:
                cells = [cell.rstrip(",; ") for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (len(cells) == 1 and _CODE_FENCE.fullmatch(cells[0])):
                yield Row(line, cells, None if typed == cells else typed)
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise csv.Error(f"line {line}: {error}") from error


def _sample(text: str, mark: str) -> list[Row]:
    return list(islice(_rows(text[:200_000], mark, strict=False), SMALL_SAMPLE))


def _best_header(rows: Sequence[Row], known: Collection[str]) -> tuple[int, int]:
    """How many known headings the likeliest header has, and its place."""
    counts = [_known_headings(row, known) for row in rows[:A_GLANCE]]
    most = max(counts, default=0)
    at = counts.index(most) if counts else 0
    while most and counts[at + 1 : at + 2] == [most]:  # A title can sound like a header.
        at += 1
    return most, at


def _known_headings(row: Row, known: Collection[str]) -> int:
    """A row that names a picture is data, even if its class is "photo" or "product"."""
    if any(map(looks_like_a_picture, row.cells)):
        return 0
    return sum(heading(cell) in known for cell in row.cells)
