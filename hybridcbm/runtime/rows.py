"""Rows of arrays that may be too large for memory, and the mapped file that holds such arrays."""

import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import IO, Any

import numpy as np

from hybridcbm.errors import HybridCBMError, first_line

# A file is mapped anew for each so many rows, so that what was read does not pile up in memory.
_ROWS_A_MAPPING = 1024


class Rows:
    """A choice of rows from some arrays. Nothing is read or copied until NumPy asks for it."""

    def __init__(self, sources: Sequence[Any], index: np.ndarray | None = None) -> None:
        """`index` counts through the `sources` as if they were one array. By default it is all."""
        self._sources = list(sources)
        self._starts = [0, *accumulate(source.shape[0] for source in sources)]
        self._index = np.arange(self._starts[-1]) if index is None else index
        self.shape = (len(self._index), *sources[0].shape[1:])
        self.dtype = sources[0].dtype

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        starts = accumulate((part._starts[-1] for part in parts), initial=0)
        index = [part._index + start for part, start in zip(parts, starts, strict=False)]
        return cls([source for part in parts for source in part._sources], np.concatenate(index))

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, rows: Any) -> Any:
        """One row as an array, or several as `Rows`."""
        index = self._index[rows]
        chosen = Rows(self._sources, np.atleast_1d(index))
        return chosen if index.ndim else np.asarray(chosen)[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = np.empty(self.shape, dtype or self.dtype)
        owners = np.searchsorted(self._starts, self._index, "right") - 1
        for owner in np.unique(owners):
            places = np.flatnonzero(owners == owner)
            for some in np.array_split(places, math.ceil(len(places) / _ROWS_A_MAPPING)):
                array[some] = self._sources[owner][self._index[some] - self._starts[owner]]
        return array

    def __reduce__(self) -> tuple[type, tuple[list[np.ndarray]]]:
        """A copy holds only the chosen rows, and needs no file."""
        return Rows, ([np.asarray(self)],)


@dataclass(frozen=True)
class _Field:
    """One array within a `RowFile`, which stays open while this refers to it."""

    owner: "RowFile"
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.memmap(self.owner.file, self.dtype, "r", self.offset, self.shape)[rows]


class RowFile:
    """A file of `count` rows, each with the fields of `record`, that processes fill together.

    It starts with a byte for each row, which is set once the row is whole, so that a killed run
    can go on. The fields follow, each as one array.
    """

    def __init__(self, file: IO[bytes], count: int, record: np.dtype) -> None:
        """`file` is open for reading and writing, with no buffer. This object closes it."""
        self.file, self._count, self._record = file, count, record
        weakref.finalize(self, file.close)
        file.truncate(count * (1 + record.itemsize))
        assert record.fields
        self._offsets = {name: count * (1 + field[1]) for name, field in record.fields.items()}

    def is_written(self) -> np.ndarray:
        self.file.seek(0)
        return np.fromfile(self.file, bool, self._count)

    def write(self, row: int, fields: Mapping[str, np.ndarray]) -> None:
        # Not through a mapping, where a full disk would kill the process without a word.
        try:
            for name, offset in self._offsets.items():
                self._write(offset, row, fields[name].tobytes())
            self._write(0, row, b"\1")
        except OSError as error:
            raise HybridCBMError(
                f"Cannot write to {self.file.name}: {first_line(error)}."
            ) from error

    def read(self) -> dict[str, Rows]:
        """Each field's rows, which stay on disk."""
        fields = {}
        for name, offset in self._offsets.items():
            row = self._record[name]
            fields[name] = Rows([_Field(self, offset, row.base, (self._count, *row.shape))])
        return fields

    def _write(self, offset: int, row: int, content: bytes) -> None:
        self.file.seek(offset + row * len(content))
        if self.file.write(content) != len(content):
            raise OSError("the disk is full")
