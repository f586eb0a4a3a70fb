"""Results that are worked out once, and then shared by fits."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from hybridcbm.method.data import TrainingData

Value = TypeVar("Value")


class Memo:
    """It keeps the `most` latest. Threads may share it, and a copy starts empty."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._kept: OrderedDict[Hashable, Any] = OrderedDict()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Memo, (self._most,)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._kept

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
        value = compute()
        with self._lock:
            self._kept[key] = value
            if len(self._kept) > self._most:
                self._kept.popitem(last=False)
        return value


def digest_of(data: TrainingData, with_phrases: bool = True) -> str:
    """It is the same for a model that was saved and loaded again. Ids stand for the pictures."""
    digest = hashlib.sha256(repr((data.space.signature, data.space.mode, data.class_ids)).encode())
    arrays = [data.projection.patch_axes] if data.projection else []
    for each in data.splits.values():
        arrays += [each.ids, each.labels.astype(np.int64), each.groups, each.is_confirmed]
    arrays += [data.others.ids] if data.others else []
    if with_phrases:
        phrases = data.candidates, data.proposals
        digest.update(repr([(each.texts, each.classes) for each in phrases]).encode())
        digest.update(repr(data.doubtful).encode())
        arrays += [data.class_vectors, *(each.vectors for each in phrases)]
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
