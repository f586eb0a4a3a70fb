"""Embeddings on disk, keyed by content: one SQLite file for each encoder."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.paths import cache_dir

# Raise this when the picture loader changes what it returns, so that no old row is served.
_VERSION = 1


class EmbeddingCache:
    """Every write is a transaction, so runs can be killed, and can share the file."""

    def __init__(self, fingerprint: str, folder: Path | None = None) -> None:
        self._path = (folder or cache_dir()) / f"embeddings-v{_VERSION}-{fingerprint}.sqlite"

    def read(self, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        """Return the vectors of those keys that are stored."""
        query = "SELECT vector FROM embeddings WHERE key = ?"
        with self._open() as database:
            rows = ((key, database.execute(query, (key,)).fetchone()) for key in keys)
            return {key: np.frombuffer(row[0], "<f2") for key, row in rows if row}

    def write(self, keys: Sequence[bytes], vectors: np.ndarray) -> None:
        rows = zip(keys, (vector.tobytes() for vector in vectors.astype("<f2")), strict=True)
        with self._open() as database:
            database.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?)", rows)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=120)) as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB)"
                )
                yield database
        except (OSError, sqlite3.Error) as error:
            raise HybridCBMError(
                f"Cannot use the embedding cache {self._path}: {first_line(error)}. "
                "It is safe to delete, and HYBRIDCBM_CACHE moves it."
            ) from error
