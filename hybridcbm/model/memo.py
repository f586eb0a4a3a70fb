"""Results that are worked out once, and then shared by fits."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from hybridcbm.model.data import TrainingData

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


def digest_of(data: TrainingData) -> bytes:
    """Of all that a fit reads, so it is the same for a model that was saved and loaded again."""
    phrases, pictures = (data.candidates, data.proposals), list(data.splits.values())
    words = [(each.texts, each.classes) for each in phrases], data.doubtful, data.banned
    digest = hashlib.sha256(repr((data.space, data.class_names, words)).encode())
    arrays = [data.class_vectors, *(each.vectors for each in phrases)]
    if data.repairs:
        pictures.append(data.repairs.pictures)
        arrays.append(data.repairs.ignored)
    for array in (*arrays, *(part for each in pictures for part in (each.vectors, each.labels))):
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()
