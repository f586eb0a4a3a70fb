"""The user's own models. Each has one history, and each step of it is a checkpoint."""

import hashlib
import os
import secrets
import shutil
import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.reports import accuracy
from hybridcbm.model.data import FeatureSet
from hybridcbm.model.trained import Model
from hybridcbm.store import checkpoint
from hybridcbm.ui.library import Library, Offered
from hybridcbm.ui.workspace.database import Database

_load = lru_cache(maxsize=8)(checkpoint.load)


@dataclass(frozen=True)
class InUse:
    """`step` is None for a model on offer, which nobody can change."""

    name: str
    model: Model
    step: sqlite3.Row | None = None

    @property
    def key(self) -> str:
        return f"own:{self.step['model']}" if self.step else f"offered:{self.name}"

    @property
    def version(self) -> str:
        return f"{self.key}:{self.step and self.step['id']}"


class History:
    def __init__(self, db: Database, library: Library, most_steps: int) -> None:
        self._db, self._library, self._most_steps = db, library, most_steps

    def in_use(self) -> InUse:
        with self._db.transaction():
            return self.find(self._db.get("in_use", "")) or self._on_offer(self._library.first.name)

    def find(self, key: str) -> InUse | None:
        kind, _, which = key.partition(":")
        if kind == "offered":
            return self._on_offer(which) if which in self._library.sources else None
        query = "SELECT name, steps.* FROM models JOIN steps ON step = steps.id WHERE model = ?"
        for step in self._db.rows(query, which):
            return InUse(step["name"], self.load(step), step)
        return None

    def load(self, step: sqlite3.Row) -> Model:
        return _load(self._db.folder / "models" / step["folder"])

    def use(self, key: str) -> None:
        self._db.set("in_use", key)

    def start_with(self, offered: Offered) -> None:
        """Open the model that the app was started on, unless the work in hand began from it."""
        bank, head = offered.model.bank, offered.model.head
        mark = hashlib.sha256(repr(bank.texts).encode() + head.weights.tobytes()).hexdigest()
        if self._db.get("started_with") != mark:
            self.use(f"offered:{offered.name}")
            self._db.set("started_with", mark)

    def models(self) -> list[sqlite3.Row]:
        query = "SELECT name, steps.* FROM models JOIN steps ON step = steps.id ORDER BY model DESC"
        return self._db.rows(query)

    def steps(self, used: InUse) -> dict[int, sqlite3.Row]:
        query = "SELECT * FROM steps WHERE model = ? ORDER BY id DESC"
        return {row["id"]: row for row in self._db.rows(query, used.step and used.step["model"])}

    def create(self, name: str, model: Model, title: str) -> InUse:
        """A new model, which is then the one in use. Its name gets a number if it is taken."""
        with self._db.transaction():
            taken = {row["name"] for row in self.models()} | self._library.sources.keys()
            names = (f"{name} {n}" if n > 1 else name for n in range(1, len(taken) + 2))
            number = self._db.insert("models", name=next(n for n in names if n not in taken))
            self._move(number, self._save(number, None, model, title, "fit"))
            self.use(f"own:{number}")
            return self.in_use()

    def own(self) -> InUse:
        """The model in use. Of one on offer, the user gets a copy."""
        with self._db.transaction():
            used = self.in_use()
            if used.step:
                return used
            return self.create(f"my {used.name}", used.model, f"Copied from {used.name}")

    def add(self, base: InUse, model: Model, title: str, kind: str) -> None:
        """A step after `base`. A `trial` is only listed, and any other is gone on with."""
        assert base.step
        with self._db.transaction():
            number = base.step["model"]
            step = self._save(number, base.step, model, title, kind)
            if kind != "trial":
                self._move(number, step)
            oldest = "SELECT id FROM steps WHERE model = ?1 ORDER BY id DESC LIMIT -1 OFFSET ?2"
            query = (
                f"DELETE FROM steps WHERE id IN ({oldest}) AND id NOT IN (SELECT step FROM models)"
            )
            self._db.rows(query, number, self._most_steps)
        self.sweep()

    def undo(self, used: InUse) -> None:
        if not used.step or used.step["parent"] not in self.steps(used):
            raise HybridCBMError("There is nothing to undo.")
        self._move(used.step["model"], used.step["parent"])

    def restore(self, used: InUse, number: int) -> None:
        """Going back is a step too, so it can be undone."""
        if not used.step or not (step := self.steps(used).get(number)):
            raise HybridCBMError("That step is no longer in this model's history.")
        fields = {key: step[key] for key in ("model", "folder", "ratio", "accuracy", "fidelity")}
        title = f"Restored: {step['title'].removeprefix('Restored: ')}"
        with self._db.transaction():
            again = self._db.insert(
                "steps", parent=used.step["id"], title=title, kind="fit", **fields
            )
            self._move(step["model"], again)

    def rename(self, number: int, name: str) -> None:
        others = {row["name"] for row in self.models() if row["model"] != number}
        if name in others | self._library.sources.keys():
            raise HybridCBMError(f"There is a model called {name!r} already.")
        self._db.rows("UPDATE models SET name = ? WHERE id = ?", name, number)

    def delete(self, number: int) -> None:
        self._db.rows("DELETE FROM models WHERE id = ?", number)
        self._db.rows("DELETE FROM settings WHERE name GLOB ?", f"* own:{number}")
        (self._db.folder / "reports" / f"{number}.html").unlink(missing_ok=True)
        self.sweep()

    def sweep(self) -> None:
        """Remove the checkpoints that no step has: dropped ones, and those of a save cut short."""
        with self._db.transaction():
            kept = {row[0] for row in self._db.rows("SELECT folder FROM steps")}
            for folder in self._db.folder.glob("models/step-*"):
                if folder.name not in kept:
                    shutil.rmtree(folder, ignore_errors=True)

    def _on_offer(self, name: str) -> InUse:
        return InUse(name, self._library.offered(name).model)

    def _move(self, number: int, step: int) -> None:
        self._db.rows("UPDATE models SET step = ? WHERE id = ?", step, number)

    def _save(
        self, number: int, parent: sqlite3.Row | None, model: Model, title: str, kind: str
    ) -> int:
        folder = self._db.folder / "models" / f"step-{secrets.token_hex(8)}"
        checkpoint.save(model, folder)
        if parent:
            _share_files(folder, folder.with_name(parent["folder"]))
        measured = [c.fidelity for c in model.bank.entries if c.is_dynamic and c.fidelity]
        return self._db.insert(
            "steps",
            model=number,
            parent=parent and parent["id"],
            title=title,
            kind=kind,
            folder=folder.name,
            ratio=model.config.ratio,
            accuracy=accuracy(model, validation(model)) if model.data.has_pictures else None,
            fidelity=float(np.mean(measured)) if measured else None,
        )


def validation(model: Model) -> FeatureSet:
    return model.data.splits["val" if len(model.data.splits["val"]) else "train"]


def _share_files(folder: Path, earlier: Path) -> None:
    """Tensor files are named by their checksums, and most do not change from step to step."""
    for file in list(folder.glob("*.safetensors")):
        with suppress(OSError):  # There is no such twin, or the disk has no hard links.
            os.link(earlier / file.name, folder / "shared")
            (folder / "shared").replace(file)
