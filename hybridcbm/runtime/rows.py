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
class _Column:
    """One array within an open file."""

    file: IO[bytes]
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    owner: object  # The file is closed when nothing refers to this any more.

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.memmap(self.file, self.dtype, "r", self.offset, self.shape)[rows]


class RowFile:
    """A file of `count` rows, each with the fields of `record`, that processes fill together.

    It starts with a byte for each row, which is set once the row is whole, so that a killed run
    can go on. The fields follow, each as one array.
    """

    def __init__(self, file: IO[bytes], count: int, record: np.dtype) -> None:
        """`file` is open for reading and writing, with no buffer. This object closes it."""
        self._file, self._count, self._record = file, count, record
        self.names = record.names or ()
        weakref.finalize(self, self._file.close)
        file.truncate(count * (1 + record.itemsize))

    def is_written(self) -> np.ndarray:
        self._file.seek(0)
        return np.fromfile(self._file, bool, self._count)

    def write(self, rows: Sequence[int], fields: Mapping[str, np.ndarray]) -> None:
        # Not through a mapping, where a full disk would kill the process without a word.
        try:
            for name, values in fields.items():
                self._write(self._offset(name), rows, np.ascontiguousarray(values))
            self._write(0, rows, np.ones((len(rows), 1), bool))
        except OSError as error:
            raise HybridCBMError(
                f"Cannot write to {self._file.name}: {first_line(error)}."
            ) from error

    def field(self, name: str) -> Rows:
        row = self._record[name]
        shape = (self._count, *row.shape)
        return Rows([_Column(self._file, self._offset(name), row.base, shape, self)])

    def _offset(self, name: str) -> int:
        assert self._record.fields
        return self._count * (1 + self._record.fields[name][1])

    def _write(self, offset: int, rows: Sequence[int], values: np.ndarray) -> None:
        for row, value in zip(rows, values, strict=True):
            self._file.seek(offset + row * value.nbytes)
            if self._file.write(value) != value.nbytes:
                raise OSError("the disk is full")
