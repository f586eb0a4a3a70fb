"""Where a model's pictures lie on this machine, and what their label table said of them.

The list sits beside the checkpoint and is no part of it, so it is never pushed or downloaded.
"""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.model.data import TrainingData
from hybridcbm.model.pictures import objects
from hybridcbm.store.files import replacing

FILE, _VERSION = "local-pictures.json", 2


def remember(data: TrainingData, folder: Path) -> None:
    paths, notes = {}, {}
    for name, split in data.splits.items():
        if split.files is not None:
            paths[name] = [_absolute(split.path(row)) for row in range(len(split))]
        if split.notes is not None:
            notes[name] = split.notes.tolist()
    if any(paths.get("train", ())):
        fields = {"version": _VERSION, "embeddings": _digest(data), "notes": notes, **paths}
        with replacing(folder / FILE) as file:
            file.write_text(json.dumps(fields), encoding="ascii")


def recall(data: TrainingData, folder: Path) -> TrainingData:
    """The data with its files. A list that is damaged, or is another model's, is not used."""
    try:
        fields = json.loads((folder / FILE).read_bytes())
        if fields["version"] > _VERSION or fields["embeddings"] != _digest(data):
            return data
        splits = {
            name: replace(
                split,
                files=_column(fields.get(name), str, len(split)),
                notes=_column(fields.get("notes", {}).get(name), dict, len(split)),
            )
            for name, split in data.splits.items()
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return data
    return replace(data, splits=splits)


def _column(cells: Any, kind: type, count: int) -> np.ndarray | None:
    """None unless there is a cell of this kind, or an empty one, for each picture."""
    if not isinstance(cells, list) or len(cells) != count:
        return None
    return objects(cells) if all(each is None or isinstance(each, kind) for each in cells) else None


def _absolute(path: str | None) -> str | None:
    """A picture in a zip has the zip's path and then its own."""
    return path and os.path.abspath(path)  # noqa: PTH100


def _digest(data: TrainingData) -> str:
    return hashlib.sha256(np.ascontiguousarray(data.splits["train"].vectors).data).hexdigest()
