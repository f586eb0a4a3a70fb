"""An array that is filled from a cache, and that adds to the cache what it lacked."""

from collections.abc import Mapping, Sequence

import numpy as np

from hybridcbm.budgets import WIDE_ROWS_AT_ONCE
from hybridcbm.runtime.cache import Cache


class CachedRows:
    """`array` has a row for each key. Keys may repeat, and an empty key's row stays zero.

    `missing` gives the rows that still wait for a value, by key.
    """

    def __init__(self, cache: Cache, keys: Sequence[bytes], width: int, dtype: str) -> None:
        self._cache = cache
        self.array = np.zeros((len(keys), width), dtype)
        self.missing: dict[bytes, list[int]] = {}
        for start in range(0, len(keys), WIDE_ROWS_AT_ONCE):
            some = keys[start : start + WIDE_ROWS_AT_ONCE]
            stored = cache.read(some)
            for row, key in enumerate(some, start):
                if key in stored:
                    self.array[row] = np.frombuffer(stored[key], dtype)
                elif key:
                    self.missing.setdefault(key, []).append(row)

    def add(self, values: Mapping[bytes, np.ndarray]) -> None:
        """A value that was cached already is kept, since a model may have learnt from it."""
        new = {key: values[key].astype(self.array.dtype) for key in values if key in self.missing}
        self._cache.write({key: value.tobytes() for key, value in new.items()})
        for key, value in new.items():
            self.array[self.missing.pop(key)] = value
