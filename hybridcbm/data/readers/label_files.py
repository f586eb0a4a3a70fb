"""Files that list pictures with their classes: tables, plain lists and JSON."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from hybridcbm import limits
from hybridcbm.data.readers import tables
from hybridcbm.data.readers.finder import Finder, looks_like_a_picture
from hybridcbm.data.readers.label_columns import Layout, headings
from hybridcbm.data.readers.label_json import disputed, json_table
from hybridcbm.data.readers.labels import with_one_spelling
from hybridcbm.data.readers.listing import Columns, Example, Listing
from hybridcbm.data.readers.split_folders import Place, places
from hybridcbm.data.readers.split_names import split_in, splits_of_sources
from hybridcbm.data.readers.tables import Row, Table
from hybridcbm.encoders.pictures import Packed
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.data import SPLITS

log = logging.getLogger(__name__)
NO_CLASS_GIVEN = "has no class"

Find = Callable[[Row, int], Sequence[Path | Packed]]
"""Gives the pictures that this column of this row could mean."""


def read_label_files(paths: Sequence[Path], root: Path | None, columns: Columns) -> Listing:
    finders = {folder: Finder(folder) for folder in {root or path.parent for path in paths}}
    pairs = [(path, finders[root or path.parent]) for path in paths]
    return from_tables([(read_table(path, columns, own), own) for path, own in pairs], columns)


def from_tables(found: Sequence[tuple[Table, Finder]], columns: Columns) -> Listing:
    """Of several tables, each is the split that its name, or its folder's, says."""
    paths = [Path(table.where) for table, _ in found]
    listing = Listing(", ".join(map(str, paths)), split_origin="the label files' names")
    for (table, finder), split in zip(found, splits_of_sources(paths), strict=True):
        before, skipped = len(listing.examples), len(listing.skipped)
        add_rows(listing, table, columns, found_by(finder), split)
        is_unlabelled = (
            split == "test"
            and len(listing.skipped) > skipped
            and all(cause.endswith(NO_CLASS_GIVEN) for _, cause in listing.skipped[skipped:])
        )
        if len(listing.examples) == before and not is_unlabelled:
            example = ": {}: {}".format(*listing.skipped[-1]) if listing.skipped else ""
            raise HybridCBMError(
                f"{table.where} gives no labelled picture in {finder.root}{example}. "
                "--pictures says where they are, and --path-column and --label-column choose the "
                "columns."
            )
    return tidied(listing)


def found_by(finder: Finder) -> Find:
    return lambda row, column: finder.find(row.path_at(column))


def add_rows(
    listing: Listing, table: Table, columns: Columns, find: Find, split: str | None
) -> Layout:
    layout = Layout.of(table, columns)
    listing.split_origin = layout.split_origin or listing.split_origin
    used = {layout.path, layout.label, layout.name, layout.split, *layout.flags, *layout.one_hot}
    has_a_row_an_annotation = bool(table.headed(["annotationid"]))
    listing.blank_rows, said = listing.blank_rows or [], dict[str, str]()
    spare = [column for column in range(len(table.header)) if column not in used]
    for row in table.rows:
        listed, where = row.at(layout.path), table.place(row)
        found = find(row, layout.path) if listed else []
        if not found:
            listing.skip(where, f"there is no picture {listed!r}")
            continue
        # A file of test pictures stays one, whatever a column in it says.
        code, side = layout.code(row), "test" if split == "test" else layout.side(row) or split
        if len(found) > 1:  # train/1.jpg and test/1.jpg
            sides = splits_of_sources([Path(str(each)) for each in found])
            found = [each for each, own in zip(found, sides, strict=True) if own == side] or found
        if len(found) > 1:
            raise HybridCBMError(f"{where}: {listed!r} could mean {found[0]} or {found[1]}.")
        group = tables.as_code(row.at(layout.group)).casefold() or None
        if not code:
            listing.skip(where, f"{listed!r} {NO_CLASS_GIVEN}")
            listing.blank_rows.append(Example(found[0], code, side, group))
            continue
        if has_a_row_an_annotation and said.setdefault(listed, code) != code:
            raise disputed(where, said[listed], code)
        notes = {table.header[column]: row.at(column) for column in spare}
        listing.examples.append(Example(found[0], code, side, group, notes or None))
        if name := row.at(layout.name):
            listing.names.setdefault(code, name)
    return layout


def tidied(listing: Listing) -> Listing:
    """One spelling a class, no row twice, and an order that does not depend on the file's."""
    listing = with_one_spelling(listing)
    rows: dict[tuple[str, str], Example] = {}
    in_two_splits = 0
    for example in listing.examples:
        first = rows.setdefault(name := (str(example.picture), example.code), example)
        in_two_splits += first.split != example.split
        rows[name] = max(first, example, key=lambda each: (None, *SPLITS).index(each.split))
    if in_two_splits:
        message = "%s: %d pictures are listed in two splits, and stay in the held-out one."
        log.warning(message, listing.source, in_two_splits)
    if repeats := len(listing.examples) - len(rows) - in_two_splits:
        log.warning("%s: %d rows repeat an earlier one, and count once.", listing.source, repeats)
    return _split_by_folders(replace(listing, examples=[rows[name] for name in sorted(rows)]))


def _split_by_folders(listing: Listing) -> Listing:
    """A table that says nothing of splits may list pictures that lie in split folders."""
    if not listing.examples or any(example.split for example in listing.examples):
        return listing
    folders = [Path(str(example.picture)).parent.parts for example in listing.examples]
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*folders, strict=False))))
    found = places({folder[shared:] for folder in folders})
    sides = [_side_of(found[folder[shared:]]) for folder in folders]
    split = [each._replace(split=side) for each, side in zip(listing.examples, sides, strict=True)]
    # Folders that are the classes themselves, such as `valid` and `invalid`, split nothing.
    codes = [{each.code for each in split if (each.split or "train") == side} for side in SPLITS]
    if not codes[0] & (codes[1] | codes[2]):
        return listing
    grouped = {(each.group, each.split or "train") for each in split if each.group}
    if len(dict(grouped)) < len(grouped):
        message = "%s: a group lies in two split folders, so the splits are drawn anew, by group."
        log.warning(message, listing.source)
        return listing
    return replace(listing, examples=split, split_origin="folder names")


def _side_of(place: Place) -> str | None:
    return place.split or next(filter(None, map(split_in, place.path)), None)


def read_table(path: Path, columns: Columns, finder: Finder, packed: Packed | None = None) -> Table:
    if path.suffix.lower() == ".parquet":
        from hybridcbm.data.readers.label_parquet import parquet_table  # Its library loads slowly.

        return parquet_table(path, packed)
    text = tables.read_text(path, limits.LABEL_FILE_BYTES, packed)
    is_json = tables.is_json(path, text)
    table = json_table(path, text) if is_json else tables.parse_table(path, text, headings(columns))
    if not table.rows:
        raise HybridCBMError(f"{path} lists no pictures.")
    if table.width == 1 and not is_json:
        return _split_at_spaces(path, text, columns)
    if not is_json and _header_names_a_picture(table, headings(columns), finder):
        table = table.without_header()
    if not table.header:
        _require_even(table)
    return table


def _header_names_a_picture(table: Table, known: Collection[str], finder: Finder) -> bool:
    """In a list of paths without extensions, only the pictures show that `a1,photo` is data."""
    below = table.rows[0]
    if any(map(looks_like_a_picture, below.cells)):
        return False
    return any(
        cell
        and tables.heading(cell) not in known
        and finder.find(cell)
        and finder.find(below.at(at))
        for at, cell in enumerate(table.header)
    )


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
    rows, lines, typed = [], tables.lines(text), text.split("\n")
    is_numbered = all(line.startswith(f"{n} ") for n, (_, line) in enumerate(lines, 1))
    for number, line in lines:
        words = line.split()[is_numbered:]
        end = next((at for at, word in enumerate(words, 1) if looks_like_a_picture(word)), 1)
        rest = words[end:]
        labels = rest if all(map(str.isdecimal, rest)) else [" ".join(rest)]
        if not all(tables.heading(word) in headings(columns) for word in words):
            spaced = re.findall(r"\s+".join(map(re.escape, words[:end])), typed[number - 1])
            rows.append(Row(number, [" ".join(words[:end]), *labels], [spaced[0], *labels]))
    alone = {row.at(1) for row in rows}
    for row in rows:
        if " " in row.at(1) and alone.intersection(row.at(1).split()):
            raise HybridCBMError(
                f"{path}, line {row.line}: {row.at(1)!r} could be one class or several. Put a "
                "comma or a tab before the classes, and | between several."
            )
    # A title has words after its first, which must not pass for a column of classes.
    if 2 * sum(len(row.cells) > 1 for row in rows) <= len(rows):
        rows = [Row(r.line, [" ".join(r.cells)], [" ".join(r.typed or ())]) for r in rows]
    return Table(str(path), [], rows, " ")
