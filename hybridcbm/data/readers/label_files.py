"""Files that list pictures with their classes: tables, plain lists and JSON."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hybridcbm import limits
from hybridcbm.data.readers import tables
from hybridcbm.data.readers.finder import Finder, looks_like_a_picture
from hybridcbm.data.readers.label_columns import Layout, headings
from hybridcbm.data.readers.listing import SPLIT_OF, Columns, Example, Listing
from hybridcbm.data.readers.tables import Row, Table
from hybridcbm.encoders.pictures import Packed
from hybridcbm.errors import HybridCBMError

log = logging.getLogger(__name__)
Find = Callable[[Row, int], Sequence[Path | Packed]]
"""Gives the pictures that this column of this row could mean."""
_NO_LABEL = {"", "-1", "nan", "#n/a", "<na>"}


def read_label_files(paths: Sequence[Path], root: Path | None, columns: Columns) -> Listing:
    """Of several files, each is the split that its name says."""
    listing = Listing(", ".join(map(str, paths)))
    finders = {folder: Finder(folder) for folder in {root or path.parent for path in paths}}
    for path in paths:
        finder, before = finders[root or path.parent], len(listing.examples)
        table = _read_table(path, columns)
        split = split_in_name(path) if len(paths) > 1 else None
        add_rows(listing, table, columns, found_by(finder), split)
        if len(listing.examples) == before:
            example = ": {}: {}".format(*listing.skipped[-1]) if listing.skipped else ""
            raise HybridCBMError(
                f"{path} gives no labelled picture in {finder.root}{example}. --pictures says "
                "where they are, and --path-column and --label-column choose the columns."
            )
    return tidied(listing)


def found_by(finder: Finder) -> Find:
    return lambda row, column: finder.find(row.at(column))


def split_in_name(path: Path) -> str | None:
    words = re.findall(r"[a-z]+", path.stem.casefold().replace("list", " "))
    named = {SPLIT_OF[word] for word in words if word in SPLIT_OF}
    return named.pop() if len(named) == 1 else None


def add_rows(
    listing: Listing, table: Table, columns: Columns, find: Find, split: str | None
) -> Layout:
    layout = Layout.of(table, columns)
    for row in table.rows:
        listed, where = row.at(layout.path), f"{table.where}, line {row.line}"
        folder = listed.replace("\\", "/").split("/")[-2:-1] or [""]
        code = folder[0] if layout.label is None else tables.as_code(row.at(layout.label))
        side = _folded(row.at(layout.split))
        found = find(row, layout.path) if listed else []
        if not found:
            listing.skip(where, f"there is no picture {listed!r}")
        elif len(found) > 1:
            raise HybridCBMError(f"{where}: {listed!r} could mean {found[0]} or {found[1]}.")
        elif code.casefold() in _NO_LABEL:
            listing.skip(where, f"{listed!r} has no class")
        elif side and side not in SPLIT_OF:
            raise HybridCBMError(f"{where}: the split {side!r} is not train, val or test.")
        else:
            group = tables.as_code(row.at(layout.group)).casefold() or None
            listing.examples.append(Example(found[0], code, SPLIT_OF.get(side, split), group))
            if name := row.at(layout.name):
                listing.names.setdefault(code, name)
    return layout


def tidied(listing: Listing) -> Listing:
    """One spelling a class, one row a picture, and an order that does not depend on the file's."""
    spellings: dict[str, list[str]] = {}
    counts = Counter(example.code for example in listing.examples)
    for code in sorted(counts, key=lambda code: (-counts[code], code.swapcase())):
        key = str(int(code)) if code.isdecimal() else _folded(code).replace("_", " ")
        spellings.setdefault(key, []).append(code)
    for codes in spellings.values():
        if len(codes) > 1:
            log.warning("%s: %s are one class.", listing.source, " and ".join(map(repr, codes)))
    usual = {code: codes[0] for codes in spellings.values() for code in codes}

    rows: dict[tuple[str, str | None], Example] = {}
    code_of: dict[str, str] = {}
    for example in listing.examples:
        name, code = str(example.picture), usual[example.code]
        if code_of.setdefault(name, code) != code:
            raise HybridCBMError(
                f"{listing.source}: {name} is listed as both {code_of[name]!r} and {code!r}. "
                "A picture has one class."
            )
        rows.setdefault((name, example.split), example._replace(code=code))
    if repeats := len(listing.examples) - len(rows):
        log.warning("%s: %d rows repeat an earlier one, and count once.", listing.source, repeats)
    return replace(listing, examples=sorted(rows.values(), key=lambda each: str(each.picture)))


def _folded(cell: str) -> str:
    """Less than `spelling` drops: A+ and A- are two classes."""
    return unicodedata.normalize("NFKC", cell).casefold().removesuffix(".")


def _read_table(path: Path, columns: Columns) -> Table:
    text = tables.read_text(path, limits.LABEL_FILE_BYTES)
    if tables.is_json(path, text):
        return _from_json(path, tables.parse_json(path, text))
    table = tables.parse_table(path, text, headings(columns))
    if not table.rows:
        raise HybridCBMError(f"{path} lists no pictures.")
    if table.width == 1:
        return _split_at_spaces(path, text, columns)
    if not table.header:
        _require_even(table)
    return table


def _require_even(table: Table) -> None:
    usual = Counter(len(row.cells) for row in table.rows).most_common(1)[0][0]
    for row in table.rows:
        if len(row.cells) > usual and looks_like_a_picture(row.cells[0]):
            raise HybridCBMError(
                f"{table.where}, line {row.line}: it has {len(row.cells)} cells, and most have "
                f"{usual}. Put quotation marks around a cell that holds {table.separator!r}."
            )


def _split_at_spaces(path: Path, text: str, columns: Columns) -> Table:
    """`my cat.jpg sea lion`: the extension ends the path, so both may hold spaces."""
    rows, lines = [], tables.lines(text)
    is_numbered = all(line.startswith(f"{n} ") for n, (_, line) in enumerate(lines, 1))
    for number, line in lines:
        words = line.split()[is_numbered:]
        end = next((at for at, word in enumerate(words, 1) if looks_like_a_picture(word)), 1)
        rest = words[end:]
        labels = rest if all(map(str.isdecimal, rest)) else [" ".join(rest)]
        if not all(tables.heading(word) in headings(columns) for word in words):
            rows.append(Row(number, [" ".join(words[:end]), *labels]))
    alone = {row.at(1) for row in rows}
    for row in rows:
        if " " in row.at(1) and alone.intersection(row.at(1).split()):
            raise HybridCBMError(
                f"{path}, line {row.line}: {row.at(1)!r} could be one class or several. Give each "
                "picture one class, after a comma or a tab."
            )
    # A title has words after its first, which must not pass for a column of classes.
    if 2 * sum(len(row.cells) > 1 for row in rows) <= len(rows):
        rows = [Row(row.line, [" ".join(row.cells)]) for row in rows]
    return Table(str(path), [], rows, " ")


def _from_json(path: Path, found: Any) -> Table:
    """CoOp's `{split: [[path, id, name]]}`, `{class: [paths]}`, or `{path: class}`."""
    cells: list[list[Any]] = []
    header = ["path", "label"]
    for key, value in found if isinstance(found, tuple) else ():
        if isinstance(value, str | int):
            cells.append([key, value])
        elif isinstance(value, list) and all(isinstance(each, str) for each in value):
            cells += [[each, key] for each in value]
        elif isinstance(value, list) and all(isinstance(each, list) for each in value):
            header = ["split", "path", "label", "class"]
            cells += [[key, *each] for each in value]
        else:
            cells.append([])
    if not cells or any(len(row) != len(header) for row in cells):
        raise HybridCBMError(
            f'{path} should list pictures by class, like {{"cat": ["a.jpg"]}}, or by split, like '
            '{"train": [["a.jpg", 0, "cat"]]}.'
        )
    rows = [Row(n, [str(cell).strip() for cell in row]) for n, row in enumerate(cells, 1)]
    return Table(str(path), header, rows)
