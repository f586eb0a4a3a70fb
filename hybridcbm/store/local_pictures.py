"""Where a model's pictures lie on this machine, and what their label table said of them.

The list sits beside the checkpoint and is no part of it, so it is never pushed or downloaded.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.method.data import TrainingData
from hybridcbm.method.pictures import objects
from hybridcbm.runtime.files import replacing

FILE, _VERSION = "local-pictures.json", 2
_NEXT = ".local-pictures-*.next"


@contextmanager
def remembering(data: TrainingData, folder: Path) -> Iterator[None]:
    """Wrap the saving of the model. Whenever that is killed, one of two lists fits what is left."""
    paths, notes = {}, {}
    for name, split in data.splits.items():
        if split.files is not None:
            paths[name] = [_absolute(split.path(row)) for row in range(len(split))]
        if split.notes is not None:
            notes[name] = split.notes.tolist()
    if not any(paths.get("train", ())):
        yield
        for path in (folder / FILE, *folder.glob(_NEXT)):
            path.unlink(missing_ok=True)
        return
    digest = _digest(data)
    fields = {"version": _VERSION, "embeddings": digest, "notes": notes, **paths}
    # A killed save may have left the list that is in force under a name like this one.
    pending = folder / _NEXT.replace("*", digest[:12])
    with replacing(pending) as file:
        file.write_text(json.dumps(fields), encoding="ascii")
    yield
    with suppress(FileNotFoundError):  # Another save of the same pictures has moved it.
        pending.replace(folder / FILE)
    for path in folder.glob(_NEXT):
        path.unlink(missing_ok=True)


def recall(data: TrainingData, folder: Path) -> TrainingData:
    """The data with its files. A list that is damaged, or is another model's, is not used."""
    for path in (folder / FILE, *folder.glob(_NEXT)):
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            fields = json.loads(path.read_bytes())
            if fields["version"] <= _VERSION and fields["embeddings"] == _digest(data):
                splits = {
                    name: replace(
                        split,
                        files=_column(fields.get(name), str, len(split)),
                        notes=_column(fields.get("notes", {}).get(name), dict, len(split)),
                    )
                    for name, split in data.splits.items()
                }
                return replace(data, splits=splits)
    return data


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
