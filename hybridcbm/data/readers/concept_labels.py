"""A table that says which concepts each picture shows."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from hybridcbm import limits
from hybridcbm.budgets import SMALL_SAMPLE
from hybridcbm.data.readers import tables
from hybridcbm.data.readers.concept_columns import (
    Attribute,
    as_words,
    attribute_of,
    meanings_of,
    values_of,
    why_no_concept,
)
from hybridcbm.data.readers.cub_attributes import cub_labels_at, read_cub_labels
from hybridcbm.data.readers.finder import Finder, looks_like_a_picture
from hybridcbm.data.readers.label_json import json_table
from hybridcbm.data.readers.listing import Listing
from hybridcbm.data.readers.tables import Row, Table
from hybridcbm.encoders.pictures import Packed
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import caseless, readable, some, spelling

log = logging.getLogger(__name__)
File = Path | Packed


@dataclass(frozen=True)
class ConceptLabels:
    """Each of the `attributes` has an answer, or none, for each of the `pictures`."""

    source: str
    pictures: list[File]
    attributes: list[Attribute]


class _Pictures:
    """Finds the picture that a cell means: among the data's, or else where its path leads."""

    def __init__(self, listing: Listing, folder: Path) -> None:
        self.examples = {
            each.picture if isinstance(each.picture, Packed) else Path(each.picture): each
            for each in listing.examples
            if not isinstance(each.picture, Image.Image)
        }
        self._folder, self._finder = folder, Finder.among(self.examples, folder)
        self._by_path = {os.path.realpath(str(each)): each for each in self.examples}

    def find(self, cell: str) -> list[File]:
        if not cell:
            return []
        path = self._folder / cell.replace("\\", "/")
        if not os.path.isfile(path):  # noqa: PTH113 - Path's raises on a long name.
            return self._finder.find(cell)
        return [self._by_path.get(os.path.realpath(path), path)]

    def of_rows(self, table: Table, column: int) -> dict[int, File]:
        """By its place among the rows, the picture of each row that has one."""
        found = [self.find(row.path_at(column)) for row in table.rows]
        # The table may lie with the originals, while the data holds smaller copies of them.
        if not any(each in self.examples for own in found for each in own):
            cells = (row.path_at(column) for row in table.rows)
            found = [self._finder.find(cell) or own for cell, own in zip(cells, found, strict=True)]
        for row, own in zip(table.rows, found, strict=True):
            if len(own) > 1:
                raise HybridCBMError(
                    f"{table.place(row)}: {row.at(column)!r} could mean {own[0]} or {own[1]}. "
                    "Give its folder too."
                )
        return {at: own[0] for at, own in enumerate(found) if own}


def read_concept_labels(path: Path, listing: Listing) -> ConceptLabels:
    """The answers for the listing's pictures, and for others that the table's paths lead to."""
    if not listing.examples:
        raise HybridCBMError(f"The concept labels in {path} need pictures. Give those as --data.")
    if cub := cub_labels_at(path):
        images, rows, attributes = read_cub_labels(cub)
        table = Table(str(images), [], rows)
        found = _Pictures(listing, images.parent / "images").of_rows(table, 0)
        attributes = [replace(each, answers=each.answers[:, list(found)]) for each in attributes]
    else:
        pictures = _Pictures(listing, path.parent)
        table, column = _read_table(path, pictures, listing.source)
        found = pictures.of_rows(table, column)
        _warn_of_missing_pictures(table, column, found)
        table = replace(table, rows=[table.rows[at] for at in found])
        attributes = _attributes(table, column, listing, list(found.values()), pictures)
    if not found:
        raise _no_pictures(table.where, listing.source)
    return ConceptLabels(str(cub or path), list(found.values()), attributes)


def _read_table(path: Path, pictures: _Pictures, data: str) -> tuple[Table, int]:
    """The table, and its column of pictures."""
    if path.suffix.lower() == ".parquet":
        from hybridcbm.data.readers.label_parquet import parquet_table  # Its library loads slowly.

        table = parquet_table(path, None)
    elif tables.is_json(path, text := tables.read_text(path, limits.LABEL_FILE_BYTES)):
        table = json_table(path, text)
    else:  # The headings are the user's own words, so the header is known by its place instead.
        table = tables.parse_table(path, text, known=(), is_sparse=True)
    sample = table.rows[:: len(table.rows) // SMALL_SAMPLE + 1]

    def merit(column: int) -> tuple[bool, int]:
        """A 0 or a 1 may be a picture's name too, so only different pictures count."""
        found = {cell: pictures.find(cell) for cell in {row.path_at(column) for row in sample}}
        named = [cell for cell, own in found.items() if own]
        return any(map(looks_like_a_picture, named)), len(named)

    column = max(range(table.width), key=merit, default=0)
    if not merit(column)[1]:
        raise _no_pictures(table.where, data)
    return table if table.header else _with_header(table, column, pictures), column


def _with_header(table: Table, column: int, pictures: _Pictures) -> Table:
    """It is the fullest row above the pictures. Of several, the last: titles come first."""
    cells = enumerate(table.values(column))
    first = next(at for at, cell in cells if looks_like_a_picture(cell) or pictures.find(cell))
    if first == 0:
        raise HybridCBMError(f"{table.where} needs a first line that names its columns.")
    # Rows of pictures that the data lacks may come first, and repeat what lies below them.
    below = {(at, cell) for row in table.rows[first:] for at, cell in enumerate(row.cells) if cell}

    def new_words(row: Row) -> int:
        return len({c for at, c in enumerate(row.cells) if c and (at, c) not in below})

    header = max(table.rows[:first], key=new_words)
    rows = [row for row in table.rows if row.line > header.line and row.cells != header.cells]
    if long := next((row for row in rows if len(row.cells) > len(header.cells)), None):
        raise HybridCBMError(
            f"{table.place(long)}: it has {len(long.cells)} cells, and the header has "
            f"{len(header.cells)}. Give each column a heading, and put quotation marks around a "
            f"cell that holds {table.separator!r}."
        )
    return replace(table, header=header.cells, rows=rows, header_line=header.line)


def _attributes(
    table: Table, path_column: int, listing: Listing, files: Sequence[File], pictures: _Pictures
) -> list[Attribute]:
    names = [listing.names.get(code, code) for code in listing.codes()]
    classes = set(map(spelling, [*listing.codes(), *names, *readable(names)]))
    examples, attributes, unused = list(map(pictures.examples.get, files)), [], []
    columns = values_of([table.values(column) for column in range(table.width)])
    for column, (title, values) in enumerate(zip(table.header, columns, strict=True)):
        if column == path_column:
            continue
        if cause := why_no_concept(title, values, examples, classes):
            unused.append(f"The column {title or column + 1!r} is no concept: {cause}.")
            continue
        _check_cells(table, column, values, files)
        attributes.append(attribute_of(title, values))
    if not attributes:
        raise HybridCBMError(" ".join([f"{table.where} has no column of concepts.", *unused]))
    titles = Counter(caseless(as_words(each.family)) for each in attributes)
    if twice := [title for title, count in titles.items() if count > 1]:
        raise HybridCBMError(f"{table.where} has two columns {twice[0]!r}. Rename one of them.")
    for line in unused:
        log.info("%s: %s", table.where, line)
    return attributes


def _check_cells(table: Table, column: int, values: Sequence[str], files: Sequence[File]) -> None:
    """Refuse two answers for one picture, and warn of values that are neither yes nor no."""
    meanings, title = meanings_of(set(values)), table.header[column]
    firsts: dict[File, tuple[object, Row]] = {}
    for row, value, file in zip(table.rows, values, files, strict=True):
        answer = (value or None) if meanings is None else meanings.get(value)
        if answer is not None and firsts.setdefault(file, (answer, row))[0] != answer:
            raise HybridCBMError(
                f"{table.place(row)}: {title!r} of {file} is {row.at(column)!r}, but "
                f"{table.unit} {firsts[file][1].line} says {firsts[file][1].at(column)!r}."
            )
    if meanings and (odd := sorted(set(values) - meanings.keys() - {""})):
        message = "%s: the column %r says yes or no, so these count as no answer: %s."
        log.warning(message, table.where, title, some(odd))


def _warn_of_missing_pictures(table: Table, column: int, found: dict[int, File]) -> None:
    if missing := [row for at, row in enumerate(table.rows) if at not in found]:
        message = "%s: %d rows name no picture of the data, such as %r in %s %d."
        first = missing[0]
        log.warning(message, table.where, len(missing), first.at(column), table.unit, first.line)


def _no_pictures(table: str, data: str) -> HybridCBMError:
    return HybridCBMError(
        f"{table} names none of the pictures of {data}. Concept labels need a row for each "
        "picture, with its file's name or path, and a column for each concept."
    )
