"""What encoders and language models gave, on disk by a hash of what was asked, or in memory."""

import hashlib
import json
import logging
import math
import os
import shutil
import sqlite3
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.files import cache_dir
from hybridcbm.runtime.rows import RowFile

log = logging.getLogger(__name__)
# Each table's version and column. Raise a version when the same key would now get another value.
_TABLES = {
    "embeddings": (1, "vector"),
    "regions": (2, "packed"),
    "sketches": (1, "sketch"),
    "replies": (1, "reply"),
    "outputs": (1, "note"),
}
# What an encoder can make again. Replies cost money, and the record of outputs guards files.
_ENCODED = ("embeddings", "regions", "sketches")
_GIGABYTES, _IN_USE_SECONDS = 10, 600
_REDUCED = "reduced-v1-{}.bin"


class Cache:
    """One SQLite table. Every write is a transaction, so runs can be killed, and can share it."""

    def __init__(self, table: str, name: str = "", folder: Path | None = None) -> None:
        """`name` tells apart the files of one kind of table, such as two encoders'."""
        self.table, (version, self.column) = table, _TABLES[table]
        stem = f"{table}-v{version}-{name}".removesuffix("-")
        self.path = (folder or cache_dir()) / f"{stem}.sqlite"

    def read(self, keys: Iterable[bytes]) -> dict[bytes, Any]:
        """The values of those keys that are stored."""
        return self._select(self.column, keys)

    def holds(self, keys: Iterable[bytes]) -> set[bytes]:
        """Those keys that are stored. No value is read."""
        return set(self._select("1", keys))

    def write(self, rows: Mapping[bytes, bytes | str]) -> None:
        with self._open() as database:
            database.executemany(f"INSERT OR REPLACE INTO {self.table} VALUES (?, ?)", rows.items())
            if self.table in _ENCODED:
                self._drop_the_oldest(database)

    def _select(self, column: str, keys: Iterable[bytes]) -> dict[bytes, Any]:
        query = f"SELECT {column} FROM {self.table} WHERE key = ?"
        with self._open() as database:
            return {key: value for key in keys for (value,) in database.execute(query, (key,))}

    def _drop_the_oldest(self, database: sqlite3.Connection) -> None:
        """Delete the files of other encoders, by age, and then this table's earliest rows."""
        pages, free, page_size = (
            database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        own = (pages - free) * page_size  # Free pages are used again before the file grows.
        excess, largest = _drop_old_files(self.path, own)
        if excess > 0 and own >= largest:
            (count,) = database.execute(f"SELECT count(*) FROM {self.table}").fetchone()
            oldest = f"SELECT rowid FROM {self.table} ORDER BY rowid LIMIT ?"
            query = f"DELETE FROM {self.table} WHERE rowid IN ({oldest})"
            database.execute(query, (math.ceil(count * excess / own),))

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=120)) as database, database:
                database.execute(
                    f"CREATE TABLE IF NOT EXISTS {self.table} (key BLOB PRIMARY KEY, {self.column})"
                )
                yield database
        except (OSError, sqlite3.Error) as error:
            raise HybridCBMError(
                f"Cannot use the cache of {self.table} {self.path}: {first_line(error)}. "
                "If you delete it, it is filled again.",
                "HYBRIDCBM_CACHE moves it.",
            ) from error


def reduced_regions(name: str, count: int, record: np.dtype, folder: Path | None) -> RowFile:
    """The file for one set of pictures' reduced regions. It refuses if the disk has no room."""
    path = (folder or cache_dir()) / _REDUCED.format(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        file = RowFile(path.open("r+b", buffering=0), count, record)
    except OSError as error:
        raise HybridCBMError(f"Cannot write to {path}: {first_line(error)}.") from error
    _drop_old_files(path, 0)
    needed = (~file.is_written()).sum() * record.itemsize / 1e9
    free = shutil.disk_usage(path.parent).free / 1e9
    need = f"The regions of {count:,} pictures need {needed:.1f} GB more in {path.parent}"
    if needed > free:
        raise HybridCBMError(
            f"{need}, which has {free:.1f} GB free.",
            "HYBRIDCBM_CACHE moves the cache, and --no-regions trains without them.",
        )
    if needed > 0.1:
        log.info("%s, which has %.0f GB free.", need, free)
    return file


def _drop_old_files(in_use: Path, its_size: int) -> tuple[float, int]:
    """The bytes that are too many once idle files are deleted by age, and the largest file's.

    The latest large set's regions do not count, or a killed run on ImageNet could not go on.
    """
    patterns = [_REDUCED.format("*"), *(f"{name}-v*.sqlite" for name in _ENCODED)]
    files = {}
    for path in (path for pattern in patterns for path in in_use.parent.glob(pattern)):
        with suppress(FileNotFoundError):  # Another run has just deleted it.
            files[path] = path.stat()
    by_age = sorted(files, key=lambda path: files[path].st_mtime)
    large = [p for p in by_age if p.suffix == ".bin" and files[p].st_size > most_bytes() / 2]
    others = [path for path in by_age if path not in (in_use, *large[-1:])]
    excess = its_size + sum(files[path].st_size for path in others) - most_bytes()
    for path in others:
        if excess > 0 and files[path].st_mtime < time.time() - _IN_USE_SECONDS:
            with suppress(OSError):  # Windows keeps a file that is open.
                path.unlink()
                excess -= files[path].st_size
    return excess, max((files[path].st_size for path in others), default=0)


def key_of(*asked: object) -> bytes:
    return hashlib.sha256(json.dumps(asked).encode()).digest()


def most_bytes() -> float:
    given = os.environ.get("HYBRIDCBM_CACHE_GB") or _GIGABYTES
    try:
        return float(given) * 1e9
    except ValueError:
        raise HybridCBMError(f"HYBRIDCBM_CACHE_GB must be a number, not {given!r}.") from None


# Results that are worked out once, and kept in memory.


Value = TypeVar("Value")


class Memo:
    """The `most` latest results. Threads may share it, and a copy starts empty."""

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
