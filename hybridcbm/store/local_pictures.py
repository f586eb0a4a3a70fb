"""Where a model's pictures lie on this machine.

The list sits beside the checkpoint and is no part of it, so it is never pushed or downloaded.
"""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridcbm.model.data import TrainingData
from hybridcbm.store.files import replacing

FILE, _VERSION = "local-pictures.json", 1


def remember(data: TrainingData, folder: Path) -> None:
    paths = {
        name: [f and os.path.abspath(f) for f in split.files]  # noqa: PTH100
        for name, split in data.splits.items()
        if split.files is not None
        and all(isinstance(f, str | os.PathLike | None) for f in split.files)
    }
    if any(paths.get("train", ())):
        fields = {"version": _VERSION, "embeddings": _digest(data), **paths}
        with replacing(folder / FILE) as partial:
            partial.write_text(json.dumps(fields), encoding="ascii")


def recall(data: TrainingData, folder: Path) -> TrainingData:
    """The data with its files. A list from an earlier model in this folder is not used."""
    try:
        fields = json.loads((folder / FILE).read_bytes())
        if (fields["version"], fields["embeddings"]) != (_VERSION, _digest(data)):
            return data
        found = {
            name: replace(split, files=np.array(fields[name], object))
            for name, split in data.splits.items()
            if len(fields.get(name, ())) == len(split) > 0
        }
    except (OSError, ValueError, KeyError, TypeError):
        return data
    return replace(data, splits={**data.splits, **found})


def _digest(data: TrainingData) -> str:
    return hashlib.sha256(np.ascontiguousarray(data.splits["train"].vectors).data).hexdigest()
