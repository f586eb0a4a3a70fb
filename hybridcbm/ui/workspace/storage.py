"""What a workspace keeps on disk: records in SQLite, pictures in an album, and models on a shelf.

A file is written whole before any record names it.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
import sqlite3
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from hybridcbm.data.readers.listing import Example
from hybridcbm.encoders.pictures import UnreadablePicture, load_picture, open_picture
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.limits import MB
from hybridcbm.method.pictures import object_array
from hybridcbm.method.trained import Model
from hybridcbm.runtime.cache import Memo
from hybridcbm.runtime.files import replacing
from hybridcbm.store import checkpoint
from hybridcbm.store.checkpoint import load_model

VERSION = 3
# A picture belongs to a `project`, or else was `asked_in` one. `kept` holds the work under way and
# the results of each project, and under the project "" the workspace's own settings.
TABLES = """
CREATE TABLE kept (project TEXT, name TEXT, value TEXT, PRIMARY KEY (project, name));
CREATE TABLE projects (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, step INTEGER, space TEXT, translator TEXT,
    is_deleted INTEGER DEFAULT 0);
CREATE TABLE steps (
    id INTEGER PRIMARY KEY AUTOINCREMENT, project INTEGER REFERENCES projects ON DELETE CASCADE,
    parent INTEGER, title TEXT, model TEXT, basis TEXT, accuracy REAL,
    notes TEXT, cards TEXT, trained_on TEXT);
CREATE TABLE pictures (
    id INTEGER PRIMARY KEY AUTOINCREMENT, project INTEGER REFERENCES projects ON DELETE CASCADE,
    file TEXT, split TEXT, family TEXT, notes TEXT, added REAL, asked_in TEXT);
INSERT INTO kept VALUES ('', 'revision', '0')"""
DIGEST = "[0-9a-f]" * 32
"""A pattern for the name of a picture's folder, which is made from the picture's content."""
# Enough for a crowd of visitors. The pictures, which take the room, are mapped from disk.
_loaded_models = Memo(32)


class Database:
    """SQLite does all the locking, between threads and between two apps on one folder alike."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._thread = folder, threading.local()

    @property
    def version(self) -> int:
        """The format of the records. It is 0 until the tables have been made."""
        return self.rows("PRAGMA user_version")[0][0]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of it is saved, or none. One may lie inside another. Each raises the revision."""
        with self.connection() as link:
            if link.in_transaction:
                yield
                return
            link.execute("BEGIN IMMEDIATE")
            yield
            link.execute("UPDATE kept SET value = value + 1 WHERE name = 'revision'")
            link.commit()

    def rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self.connection() as link:
            return link.execute(query, values).fetchall()

    def column(self, query: str, *values: object) -> list[Any]:
        return [row[0] for row in self.rows(query, *values)]

    def write(self, script: str, *values: object) -> None:
        """Run statements that have semicolons between them. Each gets all the `values`."""
        with self.transaction():
            for statement in script.split(";"):
                self.rows(statement, *values)

    def insert(self, table: str, **fields: object) -> int:
        """Returns the new row's id."""
        marks = ", ".join("?" * len(fields))
        query = f"INSERT OR REPLACE INTO {table} ({', '.join(fields)}) VALUES ({marks})"
        with self.transaction():
            self.rows(query, *fields.values())
            return self.column("SELECT last_insert_rowid()")[0]

    def get(self, project: str, name: str, default: Any = None) -> Any:
        query = "SELECT value FROM kept WHERE project = ? AND name = ?"
        return next(map(json.loads, self.column(query, project, name)), default)

    def set(self, project: str, name: str, value: object) -> None:
        self.insert("kept", project=project, name=name, value=json.dumps(value))

    @contextmanager
    def editing(self, project: str, name: str) -> Iterator[dict[str, Any]]:
        """A kept dict, which is saved as the block leaves it."""
        with self.transaction():
            yield (kept := self.get(project, name, {}))
            self.set(project, name, kept)

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        """This thread's open connection, or else a new one. Closing it drops what is unsaved."""
        if link := getattr(self._thread, "link", None):
            yield link
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            path = self.folder / "workspace.sqlite"
            with closing(sqlite3.connect(path, 60, isolation_level=None)) as link:
                link.row_factory, self._thread.link = sqlite3.Row, link
                link.execute("PRAGMA foreign_keys = ON")
                yield link
        except (sqlite3.Error, OSError) as error:
            cause = first_line(error)
            raise HybridCBMError(f"Cannot use the workspace {self.folder}: {cause}.") from error
        finally:
            self._thread.link = None


class Entry(NamedTuple):
    """`family` is the group that the upload gave it, and `notes` its other cells in a table."""

    path: Path
    split: str | None
    family: str | None
    notes: dict[str, str] | None


class Album:
    """The user's pictures, kept as they came, each in a folder named by its digest."""

    def __init__(self, db: Database) -> None:
        self._db, self.folder = db, db.folder / "pictures"

    def add(self, example: Example, content: bytes, **owner: str) -> int:
        """Returns its number. The `owner` is its `project`, or the one that it was `asked_in`."""
        file = f"{digest_of(content)}/{safe_name(str(example.picture))}"
        with self._db.transaction():
            if not (self.folder / file).is_file():
                with replacing(self.folder / file) as partial:
                    partial.write_bytes(content)
            return self.record(
                file, example.notes, split=example.split, family=example.group, **owner
            )

    def record(self, file: str, notes: object = None, **fields: object) -> int:
        """A number for a file that is in the album's folder already."""
        return self._db.insert(
            "pictures", file=file, notes=json.dumps(notes), added=time.time(), **fields
        )

    def entries(self, numbers: Iterable[int]) -> dict[int, Entry]:
        """In the order given, without those that are no longer kept."""
        query = (
            "SELECT p.id, file, split, family, notes FROM json_each(?) AS j "
            "JOIN pictures AS p ON p.id = j.value ORDER BY key"
        )
        rows = self._db.rows(query, json.dumps(list(numbers)))
        return {
            number: Entry(self.folder / file, split, family, json.loads(notes))
            for number, file, split, family, notes in rows
        }

    def paths(self, numbers: Iterable[int]) -> dict[int, Path]:
        return {number: entry.path for number, entry in self.entries(numbers).items()}

    def by_digest(self, numbers: Iterable[int]) -> dict[str, int]:
        return {path.parent.name: number for number, path in self.paths(numbers).items()}

    def headings(self, project: str) -> list[str]:
        """Of the columns that label tables had for this project's pictures, besides the class."""
        query = "SELECT DISTINCT key FROM pictures, json_each(notes) WHERE project = ? AND key > ''"
        return self._db.column(query, project)

    def asked(self, project: str) -> dict[int, Path]:
        """The pictures that were explained in a project, the latest first."""
        query = "SELECT id FROM pictures WHERE asked_in = ? ORDER BY id DESC"
        return self.paths(self._db.column(query, project))

    def remove(self, numbers: Collection[int]) -> None:
        """Their records go, and so does every file that no record names."""
        with self._db.transaction():
            query = "DELETE FROM pictures WHERE id IN (SELECT value FROM json_each(?))"
            self._db.rows(query, json.dumps(list(numbers)))
            kept = set(self._db.column("SELECT substr(file, 1, 32) FROM pictures"))
            for folder in self.folder.glob(DIGEST):
                if folder.name not in kept:
                    shutil.rmtree(folder, ignore_errors=True)


class Shelf:
    """The workspace's models, each a checkpoint in a folder of its own."""

    def __init__(self, workspace: Path) -> None:
        self.folder, self._pictures = workspace / "models", workspace / "pictures"

    def save(self, model: Model) -> str:
        """Returns the name to load it by."""
        folder = self.folder / f"step-{secrets.token_hex(8)}"
        checkpoint.save(model, folder)
        shared = [file.name for file in list(folder.glob("*.safetensors")) if self._share(file)]
        if any(name.startswith("pictures-") for name in shared):
            _loaded_models.get(folder, lambda: model)
        return folder.name

    def load(self, name: str) -> Model:
        folder = self.folder / name
        return _loaded_models.get(folder, lambda: self._with_pictures_here(load_model(folder)))

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def _share(self, file: Path) -> bool:
        """Tensor files are named by their checksums, and most do not change from step to step."""
        for twin in self.folder.glob(f"*/{file.name}"):
            with suppress(OSError):  # The twin has just gone, or the disk has no hard links.
                if twin != file:
                    os.link(twin, link := file.with_name("shared"))
                    link.replace(file)
                    return True
        return False

    def _with_pictures_here(self, model: Model) -> Model:
        """A checkpoint lists whole paths, and the workspace may have been moved since."""

        def here(file: Any) -> Any:
            is_ours = isinstance(file, str) and fnmatch(Path(file).parent.name, DIGEST)
            return self._pictures.joinpath(*Path(file).parts[-2:]) if is_ours else file

        splits = {
            name: replace(split, files=object_array(list(map(here, split.files))))
            for name, split in model.data.splits.items()
            if split.files is not None
        }
        return replace(model, data=replace(model.data, splits={**model.data.splits, **splits}))


def readable_content(picture: Any, most_bytes: int) -> bytes:
    """A file's bytes. Raises `UnreadablePicture` if they are too many, or not a picture."""
    with open_picture(picture) as source:
        content = source.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise UnreadablePicture(picture, f"it is over the limit of {most_bytes // MB} MB")
    load_picture(picture, 1)
    return content


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def safe_name(path: str) -> str:
    """The last part, as any file system takes it."""
    name = re.sub(r'[\x00-\x1f<>:"|?*\ud800-\udfff]', "_", re.split(r"[/\\]", path)[-1])
    return name.encode()[-200:].decode(errors="ignore").rstrip(". ") or "_"
