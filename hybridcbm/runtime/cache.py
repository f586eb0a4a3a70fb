"""What encoders and language models gave, on disk, keyed by a hash of what was asked."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.files import cache_dir

# Raise one when the same key would now get another value, so that no old row is served.
_EMBEDDINGS_VERSION, _REGIONS_VERSION, _REPLIES_VERSION = 1, 2, 1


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
