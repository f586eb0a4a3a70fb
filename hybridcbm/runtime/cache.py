"""What encoders and language models gave, on disk, keyed by a hash of what was asked."""

import hashlib
import json
import math
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.files import cache_dir

# Raise one when the same key would now get another value, so that no old row is served.
_EMBEDDINGS_VERSION, _REGIONS_VERSION, _REPLIES_VERSION = 1, 2, 1
# What an encoder can make again. Replies cost money, and the record of outputs guards files.
_ENCODED = ("embeddings", "regions", "sketches")
_GIGABYTES, _IN_USE_SECONDS = 10, 600


@dataclass(frozen=True)
class Cache:
    """One SQLite table. Every write is a transaction, so runs can be killed, and can share it."""

    path: Path
    table: str
    column: str

    @classmethod
    def of_embeddings(cls, fingerprint: str, folder: Path | None = None) -> Self:
        name = f"embeddings-v{_EMBEDDINGS_VERSION}-{fingerprint}.sqlite"
        return cls((folder or cache_dir()) / name, "embeddings", "vector")

    @classmethod
    def of_regions(cls, fingerprint: str, folder: Path | None = None) -> Self:
        name = f"regions-v{_REGIONS_VERSION}-{fingerprint}.sqlite"
        return cls((folder or cache_dir()) / name, "regions", "packed")

    @classmethod
    def of_sketches(cls, version: int, side: int, folder: Path | None = None) -> Self:
        """`side` is the size at which pictures were decoded, which a sketch shows faintly."""
        name = f"sketches-v{version}-{side}.sqlite"
        return cls((folder or cache_dir()) / name, "sketches", "sketch")

    @classmethod
    def of_replies(cls) -> Self:
        return cls(cache_dir() / f"replies-v{_REPLIES_VERSION}.sqlite", "replies", "reply")

    @classmethod
    def of_outputs(cls) -> Self:
        """The digests of the files that commands have written for the user."""
        return cls(cache_dir() / "outputs-v1.sqlite", "outputs", "note")

    def read(self, keys: Iterable[bytes]) -> dict[bytes, Any]:
        """The values of those keys that are stored."""
        query = f"SELECT {self.column} FROM {self.table} WHERE key = ?"
        with self._open() as database:
            rows = ((key, database.execute(query, (key,)).fetchone()) for key in keys)
            return {key: row[0] for key, row in rows if row}

    def holds(self, keys: Iterable[bytes]) -> set[bytes]:
        """Those keys that are stored. No value is read."""
        query = f"SELECT 1 FROM {self.table} WHERE key = ?"
        with self._open() as database:
            return {key for key in keys if database.execute(query, (key,)).fetchone()}

    def write(self, rows: Mapping[bytes, bytes | str]) -> None:
        with self._open() as database:
            database.executemany(f"INSERT OR REPLACE INTO {self.table} VALUES (?, ?)", rows.items())
            if self.table in _ENCODED:
                self._drop_the_oldest(database)

    def _drop_the_oldest(self, database: sqlite3.Connection) -> None:
        """First the files of other encoders, by age, and then this table's earliest rows."""
        pages, free, page_size = (
            database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        files = (path for name in _ENCODED for path in self.path.parent.glob(f"{name}-v*.sqlite"))
        others = {path: path.stat() for path in files if path != self.path}
        own = (pages - free) * page_size  # Free pages are used again before the file grows.
        excess = own + sum(each.st_size for each in others.values()) - most_bytes()
        for path in sorted(others, key=lambda path: others[path].st_mtime):
            if excess > 0 and others[path].st_mtime < time.time() - _IN_USE_SECONDS:
                path.unlink(missing_ok=True)
                excess -= others[path].st_size
        if excess > 0 and all(own >= each.st_size for each in others.values()):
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
                "If you delete it, it is filled again. HYBRIDCBM_CACHE moves it."
            ) from error


def key_of(*asked: object) -> bytes:
    return hashlib.sha256(json.dumps(asked).encode()).digest()


def most_bytes() -> float:
    given = os.environ.get("HYBRIDCBM_CACHE_GB") or _GIGABYTES
    try:
        return float(given) * 1e9
    except ValueError:
        raise HybridCBMError(f"HYBRIDCBM_CACHE_GB must be a number, not {given!r}.") from None
