"""Replies on disk, keyed by a hash of all that was asked."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.paths import cache_dir

# Raise this when the same question would now get another reply, so that no old row is served.
_VERSION = 1


def key_of(*asked: object) -> bytes:
    return hashlib.sha256(json.dumps(asked).encode()).digest()


def read(keys: Sequence[bytes]) -> dict[bytes, str]:
    """Return the replies of those keys that are stored."""
    query = "SELECT reply FROM replies WHERE key = ?"
    with _open() as database:
        rows = ((key, database.execute(query, (key,)).fetchone()) for key in keys)
        return {key: row[0] for key, row in rows if row}


def write(replies: dict[bytes, str]) -> None:
    with _open() as database:
        database.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", replies.items())


@contextmanager
def _open() -> Iterator[sqlite3.Connection]:
    path = cache_dir() / f"replies-v{_VERSION}.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=120)) as database, database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT)"
            )
            yield database
    except (OSError, sqlite3.Error) as error:
        raise HybridCBMError(
            f"Cannot use the cache of replies {path}: {first_line(error)}. "
            "Deleting it means asking again, and HYBRIDCBM_CACHE moves it."
        ) from error
