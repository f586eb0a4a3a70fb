"""Label files in JSON: records, Label Studio's tasks, and pictures by class or by split."""

import json
from pathlib import Path
from typing import Any

from hybridcbm.data.readers import tables
from hybridcbm.data.readers.finder import looks_like_a_picture
from hybridcbm.data.readers.split_names import paired_splits, split_in
from hybridcbm.data.readers.tables import Row, Table
from hybridcbm.errors import HybridCBMError

SEVERAL = "\x1f"
"""Joins the values of a cell that has more than one."""
DISPUTED = "\x1e"
"""Stands among the answers of people who disagree, which are not a picture's several classes."""


def disputed(where: str, one: str, other: str) -> HybridCBMError:
    return HybridCBMError(
        f"{where}: the picture is both {one!r} and {other!r}, by two annotations that disagree. "
        "Keep one of them."
    )


def json_table(path: Path, text: str) -> Table:
    if numbered := _json_lines(path, text):
        return _from_records(path, numbered, "line")
    found = tables.parse_json(path, text)
    if isinstance(found, list) and found and all(isinstance(each, tuple) for each in found):
        return _from_records(path, list(enumerate(found, 1)), "entry")
    return _from_mapping(path, found)


def _json_lines(path: Path, text: str) -> list[tuple[int, Any]]:
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line]
    is_whole = len(lines) > 1 and lines[0][1].startswith("{") and lines[0][1].endswith("}")
    if not is_whole and (path.suffix.lower() != ".jsonl" or text.lstrip().startswith("[")):
        return []
    records = []
    for number, line in lines:
        try:
            record = json.loads(line, object_pairs_hook=tuple)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, tuple):
            raise HybridCBMError(f"{path}, line {number}: it is not one JSON object.")
        records.append((number, record))
    return records


def _from_records(path: Path, numbered: list[tuple[int, Any]], unit: str) -> Table:
    records = [(number, _flat(dict(pairs), path)) for number, pairs in numbered]
    header = list(dict.fromkeys(key for _, record in records for key in record))
    typed = [(n, [as_cell(record.get(key)) for key in header]) for n, record in records]
    rows = [Row(number, [cell.strip() for cell in cells]) for number, cells in typed]
    return Table(str(path), header, rows, unit=unit)


def _flat(record: dict[str, Any], path: Path) -> dict[str, Any]:
    """A Label Studio task becomes its data, and a column for each question that was answered."""
    if not isinstance(record.get("data"), tuple):
        return record
    answers: dict[str, list[Any]] = {}
    try:
        for annotation in map(dict, record.get("annotations") or ()):
            for result in map(
                dict, () if annotation.get("was_cancelled") else annotation["result"]
            ):
                value = dict(result.get("value", ()))
                if chosen := value.get("choices") or [
                    each[-1] for each in value.get("taxonomy", ())
                ]:
                    earlier = answers.setdefault(result.get("from_name", "choice"), chosen)
                    if set(earlier) != set(chosen):
                        earlier += [DISPUTED, *chosen]
    except (TypeError, ValueError, LookupError) as error:
        raise HybridCBMError(
            f"{path}: task {record.get('id')} is not as Label Studio writes it."
        ) from error
    data = {
        key: value
        for key, value in record["data"]
        if isinstance(value, str)
        and (looks_like_a_picture(value.partition("?X-")[0]) or split_in(value) or key == "split")
    }
    return data | answers


def as_cell(value: Any) -> str:
    if isinstance(value, tuple):
        value = dict(value).get("choices")
    if isinstance(value, list):
        return SEVERAL.join(dict.fromkeys(filter(None, map(as_cell, value))))
    return "" if value is None else str(value)


def _from_mapping(path: Path, found: Any) -> Table:
    """CoOp's `{split: [[path, id, name]]}`, `{class: [paths]}`, or `{path: class}`."""
    cells: list[list[Any]] = []
    header = ["path", "label"]
    for key, value in found if isinstance(found, tuple) else ():
        if isinstance(value, str | int | None) or looks_like_a_picture(key):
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
            '{"train": [["a.jpg", 0, "cat"]]}, or hold a record for each picture.'
        )
    if header[0] == "path" and len(paired_splits(keys := {str(row[1]) for row in cells})) == len(
        keys
    ):
        header = ["path", "split"]  # The pictures' folders are their classes.
    rows = [Row(n, [as_cell(cell).strip() for cell in row]) for n, row in enumerate(cells, 1)]
    return Table(str(path), header, rows, unit="entry")
