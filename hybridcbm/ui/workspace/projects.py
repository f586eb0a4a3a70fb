"""Projects. Each has one history, and each step of it holds the cards and the model."""

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import chain, count
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from hybridcbm.encoders.space import EmbeddingSpace
from hybridcbm.errors import HybridCBMError
from hybridcbm.ui.workspace.cards import Cards
from hybridcbm.ui.workspace.storage import Album, Database, Shelf

READY_MADE = "ready:"
"""How the key of a model on offer begins. Nobody can change one: the first change makes a copy."""
# A file that no step names yet may belong to a job that is still running.
_LONGEST_JOB = 6 * 3600
_read_cards = lru_cache(64)(TypeAdapter(Cards).validate_json)


@dataclass(frozen=True)
class Step:
    """`notes` are its messages. `model` is a name on the shelf, and was `trained_on` those cards.

    Models with one `basis` have the same pictures and decisions, and differ only in settings.
    A step with no `cards` is of a bundled model, which shows no pictures.
    """

    title: str
    notes: tuple[str, ...] = ()
    cards: Cards | None = None
    trained_on: Cards | None = None
    model: str | None = None
    basis: str = ""
    accuracy: float | None = None
    id: int = 0
    parent: int | None = None


@dataclass(frozen=True)
class Project:
    """`space` and `translator` are what its first model will be trained with."""

    key: str
    name: str
    step: Step
    space: EmbeddingSpace
    translator: str | None = None

    @property
    def is_ready_made(self) -> bool:
        return self.key.startswith(READY_MADE)

    @property
    def is_behind(self) -> bool:
        """Whether the cards have changed since the model was trained."""
        cards = self.step.cards
        return bool(self.step.model and cards and not cards.trains_as(self.step.trained_on))


class Projects:
    def __init__(self, folder: Path, most_steps: int) -> None:
        self.db, self.shelf, self._most_steps = Database(folder), Shelf(folder), most_steps
        self.album = Album(self.db)

    def names(self, deleted: bool = False) -> dict[str, str]:
        """By key, the newest first."""
        query = "SELECT id, name FROM projects WHERE is_deleted = ? ORDER BY id DESC"
        return {str(id): name for id, name in self.db.rows(query, deleted)}

    def get(self, key: str) -> Project:
        query = (
            "SELECT name, space, translator, steps.* FROM projects JOIN steps ON step = steps.id "
            "WHERE project = ? AND NOT is_deleted"
        )
        for row in self.db.rows(query, key):
            space = EmbeddingSpace(**json.loads(row["space"]))
            return Project(key, row["name"], _step(row), space, row["translator"])
        raise HybridCBMError("That project has been deleted.")

    def step(self, key: str, number: int | None) -> Step:
        for row in self.db.rows("SELECT * FROM steps WHERE project = ? AND id = ?", key, number):
            return _step(row)
        raise HybridCBMError("That step is no longer in this project's history.")

    def history(self, key: str) -> list[sqlite3.Row]:
        """The steps without their cards, the newest first."""
        query = (
            "SELECT id, parent, title, model, accuracy FROM steps WHERE project = ? ORDER BY -id"
        )
        return self.db.rows(query, key)

    def create(self, name: str, first: Step, space: EmbeddingSpace, translator: str | None) -> str:
        """Returns the new project's key. Its name gets a number if it is taken."""
        with self.db.transaction():
            fields = {"name": self._free_name(name), "space": json.dumps(asdict(space))}
            key = str(self.db.insert("projects", translator=translator, **fields))
            self.go_on(key, first, None)
            return key

    def add(self, key: str, title: str, notes: Sequence[str] = (), **changes: Any) -> None:
        """Go on with a step that is the present one but for these changes. The oldest may go."""
        with self._dropping_models():
            now = self.get(key).step
            self.go_on(key, replace(now, title=title, notes=tuple(notes), **changes), now.id)
            oldest = "SELECT id FROM steps WHERE project = ? ORDER BY id DESC LIMIT -1 OFFSET ?"
            self.db.rows(f"DELETE FROM steps WHERE id IN ({oldest})", key, self._most_steps)

    def go_on(self, key: str, step: Step, parent: int | None) -> int:
        """Store a step, move the project to it, and return its id."""
        fields = vars(replace(step, parent=parent)) | {"id": None, "notes": json.dumps(step.notes)}
        for name in ("cards", "trained_on"):
            fields[name] = fields[name] and json.dumps(fields[name], default=vars)
        self.move(key, id := self.db.insert("steps", project=key, **fields))
        return id

    def move(self, key: str, step: int) -> None:
        self.db.write("UPDATE projects SET step = ? WHERE id = ?", step, key)

    def rename(self, key: str, name: str) -> None:
        self.db.write("UPDATE projects SET name = ? WHERE id = ?", name, key)

    def delete(self, key: str) -> None:
        """It stays whole until it is erased."""
        self.db.write("UPDATE projects SET is_deleted = 1 WHERE id = ?", key)

    def bring_back(self, key: str) -> None:
        query = "UPDATE projects SET is_deleted = 0, name = ? WHERE id = ?"
        if name := self.names(deleted=True).get(key):
            self.db.write(query, self._free_name(name), key)

    def erase(self, key: str) -> None:
        """Remove a deleted project from the disk."""
        with self._dropping_models():
            if key in self.names(deleted=True):
                self.db.write(
                    "DELETE FROM projects WHERE id = ?; DELETE FROM kept WHERE project = ?", key
                )
        self.album.remove(self.album.asked(key))

    def sweep(self) -> None:
        """Remove the pictures that no step has any more, and the models of saves cut short."""
        long_ago = time.time() - _LONGEST_JOB
        with self.db.transaction():
            texts = self.db.column("SELECT cards FROM steps UNION SELECT trained_on FROM steps")
            used = {number for text in texts if text for number in _read_cards(text).pictures}
            query = "SELECT id FROM pictures WHERE project IS NOT NULL AND added < ?"
            self.album.remove(set(self.db.column(query, long_ago)) - used)
            folders = self.shelf.folder.glob("step-*")
            old = {folder.name for folder in folders if folder.stat().st_mtime < long_ago}
            self.shelf.remove(old - self._models_in_use())

    def _free_name(self, name: str) -> str:
        taken, numbered = self.names().values(), (f"{name} {number}" for number in count(2))
        return next(free for free in chain([name], numbered) if free not in taken)

    @contextmanager
    def _dropping_models(self) -> Iterator[None]:
        """A transaction, after which the models that it left unused are deleted."""
        with self.db.transaction():
            before = self._models_in_use()
            yield
            unused = before - self._models_in_use()
        self.shelf.remove(unused)

    def _models_in_use(self) -> set[str]:
        query = "SELECT model FROM steps UNION SELECT json_extract(cards, '$.base') FROM steps"
        return set(self.db.column(query)) - {None}


def _step(row: sqlite3.Row) -> Step:
    plain = {name: row[name] for name in ("title", "model", "basis", "accuracy", "id", "parent")}
    cards: dict[str, Any] = {
        name: row[name] and _read_cards(row[name]) for name in ("cards", "trained_on")
    }
    return Step(notes=tuple(json.loads(row["notes"])), **plain, **cards)
