"""Projects. Each has one history, and each step of it holds the cards and the model."""

import json
import sqlite3
import time
from dataclasses import asdict, dataclass, replace
from typing import Any

from hybridcbm.encoders.space import EmbeddingSpace
from hybridcbm.errors import HybridCBMError
from hybridcbm.ui.workspace.album import Album
from hybridcbm.ui.workspace.cards import Cards, as_text, from_text
from hybridcbm.ui.workspace.database import Database
from hybridcbm.ui.workspace.shelf import Shelf

READY_MADE = "ready:"
"""How the key of a model on offer begins. Nobody can change one: the first change makes a copy."""
# A file that no step names yet may belong to a job that is still running.
_LONGEST_JOB = 6 * 3600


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
    def __init__(self, db: Database, shelf: Shelf, album: Album, most_steps: int) -> None:
        self._db, self._shelf, self._album, self._most_steps = db, shelf, album, most_steps

    def names(self) -> dict[str, str]:
        """By key, the newest first."""
        rows = self._db.rows("SELECT id, name FROM projects ORDER BY id DESC")
        return {str(row["id"]): row["name"] for row in rows}

    def get(self, key: str) -> Project:
        query = (
            "SELECT name, space, translator, steps.* FROM projects JOIN steps ON step = steps.id"
        )
        for row in self._db.rows(f"{query} WHERE project = ?", key):
            space = EmbeddingSpace(**json.loads(row["space"]))
            return Project(key, row["name"], _step(row), space, row["translator"])
        raise HybridCBMError("That project has been deleted.")

    def step(self, key: str, number: int | None) -> Step:
        for row in self._db.rows("SELECT * FROM steps WHERE project = ? AND id = ?", key, number):
            return _step(row)
        raise HybridCBMError("That step is no longer in this project's history.")

    def history(self, key: str) -> list[sqlite3.Row]:
        """The steps without their cards, the newest first."""
        columns = "id, parent, title, model, accuracy, notes"
        return self._db.rows(f"SELECT {columns} FROM steps WHERE project = ? ORDER BY id DESC", key)

    def neighbours(self, project: Project) -> tuple[sqlite3.Row | None, sqlite3.Row | None]:
        """The steps that Undo and Redo lead to."""
        steps, step = self.history(project.key), project.step
        before = next((row for row in steps if row["id"] == step.parent), None)
        return before, next((row for row in steps if row["parent"] == step.id), None)

    def create(self, name: str, first: Step, space: EmbeddingSpace, translator: str | None) -> str:
        """Returns the new project's key. Its name gets a number if it is taken."""
        with self._db.transaction():
            taken = set(self.names().values())
            names = (f"{name} {n}" if n > 1 else name for n in range(1, len(taken) + 2))
            free, stored = next(n for n in names if n not in taken), json.dumps(asdict(space))
            key = str(self._db.insert("projects", name=free, space=stored, translator=translator))
            self.move(key, self.insert(key, replace(first, parent=None)))
            return key

    def add(self, key: str, title: str, notes: list[str] | None = None, **changes: Any) -> None:
        """Go on with a step that is the present one but for these changes."""
        with self._db.transaction():
            now, before = self.get(key).step, self._models_in_use()
            step = replace(now, title=title, notes=tuple(notes or ()), parent=now.id, **changes)
            self.move(key, self.insert(key, step))
            oldest = "SELECT id FROM steps WHERE project = ? ORDER BY id DESC LIMIT -1 OFFSET ?"
            self._db.rows(f"DELETE FROM steps WHERE id IN ({oldest})", key, self._most_steps)
            unused = before - self._models_in_use()
        self._shelf.remove(unused)

    def insert(self, key: str, step: Step) -> int:
        texts = {"cards": as_text(step.cards), "trained_on": as_text(step.trained_on)}
        fields = vars(step) | texts | {"id": None, "notes": json.dumps(step.notes)}
        return self._db.insert("steps", project=key, **fields)

    def move(self, key: str, step: int) -> None:
        self._db.write("UPDATE projects SET step = ? WHERE id = ?", step, key)

    def rename(self, key: str, name: str) -> None:
        with self._db.transaction():
            if any(own == name for other, own in self.names().items() if other != key):
                raise HybridCBMError(f"There is a project called “{name}” already.")
            self._db.rows("UPDATE projects SET name = ? WHERE id = ?", name, key)

    def delete(self, key: str) -> None:
        with self._db.transaction():
            before = self._models_in_use()
            self._db.rows("DELETE FROM projects WHERE id = ?", key)
            for table in ("notices", "results"):
                self._db.rows(f"DELETE FROM {table} WHERE project = ?", key)
            unused = before - self._models_in_use()
        self._shelf.remove(unused)
        self._album.remove([])

    def sweep(self) -> None:
        """Remove the pictures that no step has any more, and the models of saves cut short."""
        long_ago = time.time() - _LONGEST_JOB
        with self._db.transaction():
            texts = self._db.rows("SELECT cards FROM steps UNION SELECT trained_on FROM steps")
            used = {n for (text,) in texts if (cards := from_text(text)) for n in cards.pictures}
            query = "SELECT id FROM pictures WHERE project IS NOT NULL AND added < ?"
            self._album.remove({row[0] for row in self._db.rows(query, long_ago)} - used)
            folders = self._shelf.folder.glob("step-*")
            old = {folder.name for folder in folders if folder.stat().st_mtime < long_ago}
            unused = old - self._models_in_use()
        self._shelf.remove(unused)

    def _models_in_use(self) -> set[str]:
        query = "SELECT model FROM steps UNION SELECT json_extract(cards, '$.base') FROM steps"
        return {row[0] for row in self._db.rows(query)} - {None}


def _step(row: sqlite3.Row) -> Step:
    plain = {name: row[name] for name in ("model", "basis", "accuracy", "id", "parent")}
    cards, trained_on = from_text(row["cards"]), from_text(row["trained_on"])
    return Step(row["title"], tuple(json.loads(row["notes"])), cards, trained_on, **plain)
