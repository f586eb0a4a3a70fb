"""A file with a row for each picture, as one table: from CSV, a plain list, JSON or parquet."""

import glob
import io
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from hybridcbm import limits
from hybridcbm.data.readers import tables
from hybridcbm.data.readers.folders import paired_splits, split_in
from hybridcbm.data.readers.label_columns import known_headings, names_the_split
from hybridcbm.data.readers.listing import Columns
from hybridcbm.data.readers.tables import Table
from hybridcbm.data.readers.trees import File, Finder, is_picture_name, read_tree, suffix_of
from hybridcbm.encoders.pictures import SUFFIXES, Packed, open_picture
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.files import cache_dir

log = logging.getLogger(__name__)
# `my cat.jpg sea lion`: the extension ends the path, so both it and the label may hold spaces.
_PATH_AND_LABEL = re.compile(
    rf"(.*?(?:{'|'.join(map(re.escape, sorted(SUFFIXES)))})(?!\S)|\S+)\s*(.*)", re.I | re.S
)


def read_table(path: Path, columns: Columns, finder: Finder, packed: Packed | None = None) -> Table:
    """The file's table, with its header if it has one. `packed` is the file, if it is in a zip."""
    file = packed or path
    if suffix_of(file) == ".parquet":
        return _from_arrow(str(file), _read_parquet(file), finder)
    text = tables.read_text(file)
    if tables.is_json(file, text):
        return _from_json(file, tables.parse_json(file, text))
    table = tables.parse_table(file, text)
    if table.width == 1:
        table = _split_at_spaces(table)
    # Without extensions, only the pictures themselves tell the first row of data from a header.
    has_extensions = table.cells.head(20).map(is_picture_name).any(axis=None)
    is_picture = is_picture_name if has_extensions else finder.find
    return table.with_header(known_headings(columns), is_picture)


def read_hub_tables(name: str, finder: Finder) -> list[Table]:
    """A table for each split of the data set `OWNER/NAME` or `OWNER/NAME:CONFIGURATION`."""
    import datasets  # It loads slowly.

    try:
        parts = datasets.load_dataset(*name.split(":", 1))
    except Exception as error:  # The client's errors and the library's share no narrower type.
        raise HybridCBMError(
            f"There is no file or folder {name}, and the Hub did not supply such a data set: "
            f"{first_line(error)}."
        ) from error
    found = []
    for title, part in parts.items():
        if split_in(title) or len(parts) == 1:
            found.append(_from_arrow(f"{name}/{title}", part.data.table, finder))
        else:
            log.warning("Ignoring the split %r of %s: it is not train, val or test.", title, name)
    if not found or not found[0].picture_column:
        raise HybridCBMError(f"{name} has no train, val or test split that holds pictures.")
    return found


def _split_at_spaces(table: Table) -> Table:
    """A plain list's lines, as a column of paths and one of labels."""
    cells = tables.lines_of(table).str.extract(_PATH_AND_LABEL).set_axis(["1", "2"], axis=1)
    labels = set(cells["2"])
    for place, label in cells["2"].items():
        words = label.split()
        if len(words) > 1 and (labels.intersection(words) or "".join(words).isdecimal()):
            raise HybridCBMError(
                f"{table.name}, {place}: {label!r} could be one class or several. Put a comma or "
                "a tab before the classes, and | between several."
            )
    return replace(table, cells=cells)


def _as_cell(value: Any) -> str:
    """A value as text. The entries of a list are joined by `|`."""
    if isinstance(value, dict):  # Label Studio's short export wraps several choices.
        value = value.get("choices")
    if isinstance(value, list):
        return "|".join(sorted(set(map(_as_cell, value)) - {""}))
    return "" if value is None else str(value).strip().encode(errors="replace").decode()


def _from_json(file: File, content: Any) -> Table:
    try:
        entries = content if isinstance(content, list) else _entries(content)
        rows = [(f"entry {n}", row) for n, entry in enumerate(entries, 1) for row in _rows(entry)]
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise HybridCBMError(
            f'{file} should list pictures by class, like {{"cat": ["a.jpg"]}}, or by split, like '
            '{"train": [["a.jpg", 0, "cat"]]}, or hold a record or a task for each picture.'
        ) from error
    records, places = [row for _, row in rows], [place for place, _ in rows]
    return Table(str(file), pd.DataFrame(records, places, dtype=object).fillna(""))


def _entries(content: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Records from `{path: class}`, `{class: [paths]}`, or CoOp's `{split: [[path, id, name]]}`."""
    are_splits = len(paired_splits(content)) == len(content)
    for key, value in content.items():
        if is_picture_name(key) or isinstance(value, str | int | None):
            yield {"path": key, "label": value}
            continue
        if not isinstance(value, list):
            raise TypeError(key)
        for entry in value:
            if isinstance(entry, str):
                yield {"path": entry, "split" if are_splits else "label": key}
            else:
                path, label, name = entry[:]  # An object cannot be sliced, and so is refused.
                yield {"path": path, "label": label, "class": name, "split": key}


def _rows(entry: dict[str, Any]) -> list[dict[str, str]]:
    """A record's one row, or a row for each annotation of a Label Studio task."""
    if not isinstance(entry.get("data"), dict):
        return [{_as_cell(key): _as_cell(value) for key, value in entry.items()}]
    data = {key: _as_cell(value) for key, value in entry["data"].items()}
    # The rest of a task's data would pass for classes.
    data = {
        key: cell
        for key, cell in data.items()
        if is_picture_name(cell.partition("?X-")[0]) or names_the_split(key) or split_in(cell)
    }
    rows = []
    for annotation in entry.get("annotations") or ():
        answers = {}
        for result in () if annotation.get("was_cancelled") else annotation["result"]:
            value = result.get("value", {})
            if chosen := value.get("choices") or [path[-1] for path in value.get("taxonomy", ())]:
                answers[result.get("from_name", "choice")] = _as_cell(chosen)
        if answers:
            rows.append(data | answers | {"annotation_id": _as_cell(annotation.get("id"))})
    return rows or [data]


def _read_parquet(file: File) -> Any:
    """The file's Arrow table."""
    import datasets  # It loads slowly.
    import pyarrow.parquet

    try:
        parquet = pyarrow.parquet.ParquetFile(
            io.BytesIO(file.read()) if isinstance(file, Packed) else file
        )
        # A small file can unpack to far more than a text file of the largest size holds.
        count = parquet.metadata.num_rows * parquet.metadata.num_columns
        limits.require_at_most(count, limits.LABEL_FILE_BYTES // 10, "cells", "it")
        if isinstance(file, Packed) or "binary" not in str(parquet.schema_arrow.types):
            return parquet.read()
        # It is copied to a file that can be mapped, so the pictures stay on disk.
        datasets.disable_progress_bars()
        pattern, folder = glob.escape(str(file.absolute())), str(cache_dir() / "tables")
        return datasets.Dataset.from_parquet(pattern, cache_dir=folder).data.table
    except Exception as error:  # Arrow's errors and the library's share no narrower type.
        cause = first_line(error.__cause__ or error)
        raise HybridCBMError(f"Cannot read {file} as parquet: {cause}.") from error


def _from_arrow(name: str, data: Any, finder: Finder) -> Table:
    from datasets import Features

    cells, pictures, label_names = dict[str, list[Any]](), [], {}
    rows = [f"row {number:0{len(str(len(data)))}}" for number in range(1, len(data) + 1)]
    find = partial(_stored_picture, finder, cache(read_tree))
    for title, feature in Features.from_arrow_schema(data.schema).items():
        column = data[title]
        if re.match(r"(?!\w*list).*binary", str(column.type)):
            pictures.append(title)
            cells[title] = [
                Packed(f"{name}, {row}", partial(_read_picture, column, at, find))
                for at, row in enumerate(rows)
            ]
        else:
            cells[title] = list(map(_as_cell, column.to_pylist()))
        names = getattr(getattr(feature, "feature", feature), "names", ())  # Of a list's entries.
        label_names[title] = {str(label): text for label, text in enumerate(names)}
    frame = pd.DataFrame(cells, rows, dtype=object)
    return Table(name, frame, next(iter(pictures), None), label_names)


def _stored_picture(finder: Finder, read_zip: Any, path: str) -> list[File]:
    """The picture that a row holds only the path of. `datasets` may leave it in its archive."""
    if zipped := re.fullmatch(r"zip://(.+?)::(.+)", path):
        archive = finder.root / zipped[2]
        return Finder(archive, read_zip(archive)).find(zipped[1])
    return finder.find(path)


def _read_picture(column: Any, row: int, find: Any) -> bytes:
    cell = column[row].as_py()
    stored = cell if isinstance(cell, dict) else {"bytes": cell}
    if stored.get("bytes") is not None:
        return stored["bytes"]
    if len(found := find(stored.get("path") or "")) != 1:
        raise OSError("the row holds no picture, and the path of no single one")
    with open_picture(found[0]) as file:
        return file.read()
