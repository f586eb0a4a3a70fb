"""The workspace's records. A file is written whole before any record names it."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock

from hybridcbm.errors import HybridCBMError, first_line

VERSION = 1
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE notices (place TEXT PRIMARY KEY, kind TEXT, text TEXT, remarks TEXT);
CREATE TABLE models (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, step INTEGER);
CREATE TABLE steps (
    id INTEGER PRIMARY KEY AUTOINCREMENT, model INTEGER REFERENCES models ON DELETE CASCADE,
    parent INTEGER, title TEXT, kind TEXT, folder TEXT, ratio REAL, accuracy REAL, fidelity REAL);
CREATE TABLE uses (model INTEGER REFERENCES models ON DELETE CASCADE, file TEXT);
CREATE TABLE classes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, parent TEXT DEFAULT '', removed INT DEFAULT 0);
CREATE TABLE pictures (
    id INTEGER PRIMARY KEY AUTOINCREMENT, class INTEGER REFERENCES classes ON DELETE CASCADE,
    file TEXT, split TEXT, removed INT DEFAULT 0, thumbnail TEXT);
CREATE INDEX by_class ON pictures (class, removed, file);
CREATE TABLE phrases (
    id INTEGER PRIMARY KEY AUTOINCREMENT, class INTEGER REFERENCES classes ON DELETE CASCADE,
    text TEXT, matches TEXT, removed INT DEFAULT 0);
INSERT INTO classes (name) VALUES (''), (''), ('');
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Database:
    def __init__(self, folder: Path) -> None:
        self.folder, self._depth = folder, 0
        # It keeps out other threads, and a second app on the same folder.
        self.lock = FileLock(folder / "lock")
        with self._explained():
            folder.mkdir(parents=True, exist_ok=True)
            self._link = sqlite3.connect(folder / "workspace.sqlite", check_same_thread=False)
        self._link.row_factory = sqlite3.Row
        with self.lock, self._explained():
            version = self.value("PRAGMA user_version")
            if version > VERSION:
                raise HybridCBMError(
                    f"The workspace {folder} has format {version}, and this HybridCBM reads up to "
                    f"{VERSION}. Upgrade HybridCBM."
                )
            self._link.executescript("PRAGMA foreign_keys = ON;" + _SCHEMA * (version == 0))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of it is saved, or none. One may lie inside another."""
        with self.lock, self._explained():
            self._depth += 1
            try:
                with self._link if self._depth == 1 else nullcontext():
                    yield
            finally:
                self._depth -= 1

    def rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self.transaction():
            return self._link.execute(query, values).fetchall()

    def value(self, query: str, *values: object) -> Any:
        return next((row[0] for row in self.rows(query, *values)), None)

    def insert(self, table: str, **fields: object) -> int:
        marks = ", ".join("?" * len(fields))
        query = f"INSERT OR REPLACE INTO {table} ({', '.join(fields)}) VALUES ({marks})"
        with self.transaction():
            return self._link.execute(query, tuple(fields.values())).lastrowid or 0

    def get(self, name: str, default: Any = None) -> Any:
        stored = self.value("SELECT value FROM settings WHERE name = ?", name)
        return default if stored is None else json.loads(stored)

    def set(self, name: str, value: object) -> None:
        self.insert("settings", name=name, value=json.dumps(value))

    @property
    def revision(self) -> tuple[int, int]:
        """Changes with every write, by this process or another."""
        return self.value("PRAGMA data_version"), self._link.total_changes

    def close(self) -> None:
        self._link.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            cause = getattr(error, "strerror", None) or first_line(error)
            raise HybridCBMError(f"Cannot use the workspace {self.folder}: {cause}.") from error
