"""The workspace's records. A file is written whole before any record names it."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.files import replacing

VERSION = 2
_TABLES = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE projects (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, step INTEGER, space TEXT, translator TEXT);
CREATE TABLE steps (
    id INTEGER PRIMARY KEY AUTOINCREMENT, project INTEGER REFERENCES projects ON DELETE CASCADE,
    parent INTEGER, title TEXT, model TEXT, basis TEXT, accuracy REAL,
    notes TEXT, cards TEXT, trained_on TEXT);
CREATE TABLE pictures (
    id INTEGER PRIMARY KEY AUTOINCREMENT, project INTEGER REFERENCES projects ON DELETE CASCADE,
    file TEXT, split TEXT, family TEXT, notes TEXT, added REAL);
CREATE TABLE notices (id TEXT PRIMARY KEY, project TEXT, step INTEGER, is_error INT, lines TEXT);
CREATE TABLE results (
    project TEXT, kind TEXT, version TEXT, value TEXT, PRIMARY KEY (project, kind));
INSERT INTO settings VALUES ('revision', '0')"""


class Database:
    """SQLite does all the locking, between threads and between two apps on one folder alike."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._thread = folder, threading.local()
        with self._explained():
            folder.mkdir(parents=True, exist_ok=True)
        if self.version > VERSION:
            raise HybridCBMError(
                f"The workspace {folder} has format {self.version}, and this HybridCBM reads up to "
                f"{VERSION}. Upgrade HybridCBM."
            )

    @property
    def version(self) -> int:
        """The format of the records. It is 0 until the tables have been made."""
        return self.value("PRAGMA user_version")

    @property
    def revision(self) -> int:
        """A number that grows with every transaction, by this process or another."""
        return self.get("revision")

    def keep_a_copy(self) -> None:
        """Leave the records of an earlier format beside the new ones, as a way back."""
        if not (version := self.version):
            return
        with (
            self._link() as link,
            replacing(self.folder / f"workspace-{version}.sqlite") as path,
            closing(sqlite3.connect(path)) as copy,
        ):
            link.backup(copy)

    def create_tables(self) -> None:
        with self.transaction():
            for statement in (*_TABLES.split(";"), f"PRAGMA user_version = {VERSION}"):
                self.rows(statement)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of it is saved, or none. One may lie inside another."""
        with self._link() as link:
            if link.in_transaction:
                yield
                return
            link.execute("BEGIN IMMEDIATE")
            yield
            link.execute("UPDATE settings SET value = value + 1 WHERE name = 'revision'")
            link.commit()

    def rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self._link() as link:
            return link.execute(query, values).fetchall()

    def value(self, query: str, *values: object) -> Any:
        return next((row[0] for row in self.rows(query, *values)), None)

    def write(self, query: str, *values: object) -> None:
        with self.transaction():
            self.rows(query, *values)

    def insert(self, table: str, **fields: object) -> int:
        """Returns the new row's id."""
        marks = ", ".join("?" * len(fields))
        query = f"INSERT OR REPLACE INTO {table} ({', '.join(fields)}) VALUES ({marks})"
        with self.transaction():
            self.rows(query, *fields.values())
            return self.value("SELECT last_insert_rowid()")

    def get(self, name: str, default: Any = None) -> Any:
        stored = self.value("SELECT value FROM settings WHERE name = ?", name)
        return default if stored is None else json.loads(stored)

    def set(self, name: str, value: object) -> None:
        self.insert("settings", name=name, value=json.dumps(value))

    @contextmanager
    def _link(self) -> Iterator[sqlite3.Connection]:
        """This thread's open connection, or else a new one. Closing it drops what is unsaved."""
        if link := getattr(self._thread, "link", None):
            yield link
            return
        path = self.folder / "workspace.sqlite"
        with self._explained(), closing(sqlite3.connect(path, 60, isolation_level=None)) as link:
            link.row_factory = sqlite3.Row
            link.execute("PRAGMA foreign_keys = ON")
            self._thread.link = link
            try:
                yield link
            finally:
                self._thread.link = None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            cause = first_line(error)
            raise HybridCBMError(f"Cannot use the workspace {self.folder}: {cause}.") from error
