"""Where a model's training pictures lie on this machine.

The list sits beside the checkpoint and is no part of it, so it is never pushed or downloaded.
"""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hybridcbm.images import Picture
from hybridcbm.records import TrainingData
from hybridcbm.storage import replacing

FILE, _VERSION = "local-pictures.json", 1


def remember(data: TrainingData, pictures: Sequence[Picture], folder: Path) -> None:
    paths = [str(each.resolve()) for each in pictures if isinstance(each, Path)]
    if paths and len(paths) == len(pictures):
        fields = {"version": _VERSION, "embeddings": _digest(data), "train": paths}
        with replacing(folder / FILE) as partial:
            partial.write_text(json.dumps(fields), encoding="ascii")


def recall(data: TrainingData, folder: Path) -> list[Picture]:
    """One for each training embedding, or none. A list from an earlier model is not used."""
    try:
        fields = json.loads((folder / FILE).read_bytes())
        is_current = (fields["version"], fields["embeddings"]) == (_VERSION, _digest(data))
        return [Path(path) for path in fields["train"]] if is_current else []
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _digest(data: TrainingData) -> str:
    return hashlib.sha256(np.ascontiguousarray(data.splits["train"].vectors).data).hexdigest()
