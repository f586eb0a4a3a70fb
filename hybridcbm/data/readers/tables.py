"""Text, JSON and tables as people save them: with any usual separator, titles and empty rows."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from hybridcbm import limits
from hybridcbm.data.readers.listing import is_integer
from hybridcbm.data.readers.trees import File, suffix_of
from hybridcbm.encoders.pictures import Packed
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.language.classes import spelling

TABLE_SUFFIXES = (".csv", ".tsv")
# The code fence of a list that was copied from a chat, and a first line like "Birds:".
_DECORATION = re.compile(r"^```\w*$|\A.*:[ ,;\t]*$", re.M)
_NO_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Table:
    """A file's `cells` as text. The rows are labelled by their place, such as "line 3".

    A column is labelled by its heading, or else by its number from 1. A parquet file may hold the
    pictures themselves in a `picture_column`, and have `label_names` by column and number.
    """

    name: str
    cells: pd.DataFrame
    picture_column: str | None = None
    label_names: dict[str, dict[str, str]] = field(default_factory=dict)

    @classmethod
    def of(cls, file: object, rows: list[list[str]]) -> "Table":
        """A table with no header, and without the empty rows."""
        width = max(map(len, rows), default=0)
        limits.require_at_most(len(rows) * width, limits.LABEL_FILE_BYTES // 10, "cells", file)
        filled = {f"line {n}": row + [""] * (width - len(row)) for n, row in enumerate(rows, 1)}
        cells = pd.DataFrame(filled.values(), list(filled), dtype=object).loc[list(map(any, rows))]
        return cls(str(file), cells.rename(columns=lambda number: str(number + 1)))

    @cached_property
    def header(self) -> list[str]:
        """The labels of the columns that are not empty."""
        return list(self.cells.columns[self.cells.ne("").any()])

    @property
    def width(self) -> int:
        return len(self.header)

    def headed(self, headings: Iterable[str]) -> list[str]:
        """The columns under these headings, in the order given."""
        return [column for wanted in headings for column in self.cells if heading(column) == wanted]

    def column(self, choice: str | None, advice: str = "") -> str | None:
        """The column that the user chose by its heading or number, if they chose one."""
        if choice is None or choice in self.cells:
            return choice
        by_number = [column for n, column in enumerate(self.cells, 1) if str(n) == choice]
        if len(found := self.headed([heading(choice)]) or by_number) != 1:
            raise self.refusal(f"has no single column {choice!r}", advice)
        return found[0]

    def refusal(self, cause: str, advice: str = "") -> HybridCBMError:
        """An error about the columns, which lists them."""
        columns = ", ".join(map(repr, self.header)) or "none"
        return HybridCBMError(f"{self.name} {cause}. Its columns are {columns}.", advice)

    def with_header(
        self, known: Collection[str], is_value: Callable[[str], object], least_known: int = 0
    ) -> "Table":
        """A copy without titles, whose columns are labelled by its header if it has one.

        The header lies above the first row with a cell that `is_value`. Of those rows, it has the
        most `known` headings, and then the most cells.
        """
        cells, width = self.cells, self.width
        if width > 1:
            cells = cells[cells.ne("").sum(axis=1).gt(1).cummax()]
        top = cells.head(12 if width > 1 else 3)
        is_known = top.map(heading).isin(known)
        is_data = (top.map(is_value).astype(bool) & ~is_known).any(axis=1).cummax()
        counts = is_known.sum(axis=1)
        merit = (counts * width + top.ne("").sum(axis=1))[~is_data & (counts >= least_known)]
        if merit.empty:
            return replace(self, cells=cells)
        header, cells = cells.loc[merit.idxmax()], cells.loc[merit.idxmax() :]
        beyond = cells.loc[:, header[::-1].eq("").cummin()[::-1]].ne("").any(axis=1)
        if beyond.any():
            raise HybridCBMError(
                f"{self.name}, {beyond.idxmax()}: it has more cells than the header. Give each "
                "column a heading, and put quotation marks around a cell that holds the separator."
            )
        titles = header.mask(header == "", header.index)
        if len(twice := titles[titles.map(spelling).duplicated()]):
            raise HybridCBMError(f"{self.name} has two columns {twice.iloc[0]!r}. Rename one.")
        # Files that were joined end to end repeat their header.
        repeats = cells.map(str.casefold).eq(header.map(str.casefold)).all(axis=1)
        return replace(self, cells=cells[~repeats].rename(columns=titles))


def heading(cell: str) -> str:
    """A heading in one spelling: `Class Name (str)` and `class_name` both give `classname`."""
    return re.sub(r"\(.*?\)|[\W_]", "", cell.casefold())


def as_code(cell: str) -> str:
    """A label with tidy spaces. Spreadsheets write 7 as 7.0, and NumPy as 7.0e+00: both give 7."""
    number = cell.replace("\u2212", "-")
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0\d", number) and float(number).is_integer():
        return str(int(float(number)))
    whole = re.fullmatch(r"(-?\d+)([.,]00?)?", number)
    return whole[1] if whole else " ".join(cell.split())


def is_numeric(column: pd.Series) -> bool:
    """Whether most cells are whole numbers."""
    return column.map(as_code).map(is_integer).mean() > 0.5


def read_text(file: File, most_bytes: int = limits.LABEL_FILE_BYTES) -> str:
    if suffix_of(file) in (".xlsx", ".xls", ".ods", ".numbers"):
        raise HybridCBMError(f"{file} is a spreadsheet. Save it as CSV UTF-8.")
    try:
        if isinstance(file, Packed):  # Zips have limits of their own.
            content = file.read()
        else:
            limits.require_at_most(file.stat().st_size, most_bytes, "bytes", file)
            content = file.read_bytes()
    except OSError as error:
        raise HybridCBMError(f"Cannot read {file}: {first_line(error)}.") from error
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8", "surrogateescape").read()
    if re.search("[\0\udc80-\udcff]", text):
        raise HybridCBMError(f"Cannot read {file}: it is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\ufeff", "")


def is_json(file: File, text: str) -> bool:
    return suffix_of(file) in (".json", ".jsonl") or bool(re.match(r'\s*(\{\s*"|\[\s*["{])', text))


def parse_json(file: File, text: str) -> Any:
    """The value of a JSON text. JSON Lines give a list."""
    joined, count = re.subn(r"\}(?=\s*\n\s*\{)", "},", text)
    if count or (suffix_of(file) == ".jsonl" and not text.lstrip().startswith("[")):
        text = f"[{joined}]"
    try:
        return json.loads(text, object_pairs_hook=_without_losses)
    except (ValueError, RecursionError) as error:
        raise HybridCBMError(f"Cannot read {file} as JSON: {first_line(error)}.") from error


def _without_losses(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object, in which a key that occurs twice keeps both its lists, or is refused."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if isinstance(found.get(key), list) and isinstance(value, list):
            found[key] += value
        elif found.setdefault(key, value) != value:
            raise ValueError(f"{key!r} is both {found[key]!r:.40} and {value!r:.40}")
    return found


def parse_table(file: File, text: str, separators: str = "\t;,|") -> Table:
    """The rows of a text, divided at the separator that most of them have, if any."""
    text, is_csv = _DECORATION.sub("", text), suffix_of(file) in TABLE_SUFFIXES
    if not is_csv:
        text = re.sub(r"^#( .*)?$", "", text, flags=re.M)
    sample = [line for line in text[:50_000].split("\n") if line.strip(" \t;,")]

    def merit(mark: str) -> tuple[bool, bool, int, int]:
        """Most rows have it; it is a tab; it divides the most rows; it comes first in them."""
        rows = list(csv.reader(sample, delimiter=mark, skipinitialspace=True))
        is_usual = 2 * sum(len(row) > 1 for row in rows) > len(rows)
        divided = sum(any(row[1:]) for row in rows)
        is_tab = mark == "\t" and 2 * divided > len(rows)
        return is_usual, is_tab, divided, -sum(len(row[0]) for row in rows)

    mark = max(separators, key=merit)
    if not merit(mark)[0]:
        mark, text = _NO_SEPARATOR, re.sub(r"(?<![,;])[,;]+$", "", text, flags=re.M)
    quote = '"' if is_csv or mark != _NO_SEPARATOR else None
    lines, rows = io.StringIO(text), []
    try:
        for row in csv.reader(
            lines, delimiter=mark, quotechar=quote, skipinitialspace=True, strict=True
        ):
            rows.append([cell.strip() for cell in row])
    except csv.Error as error:
        place = f"{file}, line {len(rows) + 1}"
        raise HybridCBMError(f"{place}: {error}. Check its quotation marks.") from error
    return Table.of(file, rows)


def parse_list(file: File, text: str, known: Collection[str]) -> Table:
    """A list of names or phrases, which may hold commas.

    It has several columns only if it is a CSV file, has tabs, or has a header of `known` headings.
    """
    table = parse_table(file, text)
    counts = table.cells.drop_duplicates().stack().value_counts()
    # Values recur, and headings do not.
    table = table.with_header(known, lambda c: is_integer(c) or (c and counts[c] > 1), 1)
    if table.width > 1 and suffix_of(file) not in TABLE_SUFFIXES and not table.headed(known):
        return parse_table(file, text, "\t").with_header(known, is_integer, 1)
    return table


def lines_of(table: Table) -> pd.Series:
    """The cells of a table's only column, without the numbers if those just count the lines."""
    lines = table.cells[table.header].sum(axis=1).astype(object)
    is_counted = all(line.startswith(f"{number} ") for number, line in enumerate(lines, 1))
    return lines.map(lambda line: line.partition(" ")[2]) if is_counted else lines


def read_pairs(file: File) -> dict[str, str]:
    """The first word of each line, with the rest of that line."""
    pairs = {}
    for number, line in enumerate(read_text(file).split("\n"), 1):
        key, _, value = " ".join(line.split()).partition(" ")
        if key and (not value or key in pairs):
            raise HybridCBMError(f"{file}, line {number}: expected a new id, a space and a value.")
        if key:
            pairs[key] = value
    return pairs
