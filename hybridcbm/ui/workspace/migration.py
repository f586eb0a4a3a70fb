"""Workspaces of format 1, which held models with histories, and one set of cards beside them.

Each model becomes a project. The cards join the project that was last trained from them, or else
become one of their own. No file moves, and the records change in one transaction.
"""

import json
import sqlite3
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hybridcbm.encoders.space import EmbeddingSpace
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.trained import Model
from hybridcbm.ui.workspace.album import Album
from hybridcbm.ui.workspace.cards import Card, Cards
from hybridcbm.ui.workspace.database import Database
from hybridcbm.ui.workspace.projects import READY_MADE, Projects, Step
from hybridcbm.ui.workspace.shelf import Shelf

# In an order that lets each be dropped.
_OLD_TABLES = ("phrases", "pictures", "classes", "uses", "steps", "models", "notices", "settings")


@dataclass
class Migration:
    """`usual_space` is for a project that has no model to say which encoder it uses."""

    db: Database
    projects: Projects
    shelf: Shelf
    album: Album
    usual_space: EmbeddingSpace
    _old: dict[str, list[sqlite3.Row]] = field(default_factory=dict)
    _settings: dict[str, Any] = field(default_factory=dict)
    _numbers: dict[tuple[str, str], int] = field(default_factory=dict)

    def run(self) -> None:
        for table in _OLD_TABLES:
            self._old[table] = self.db.rows(f"SELECT * FROM {table} ORDER BY rowid")
            self.db.rows(f"DROP TABLE {table}")
        self._settings = {row["name"]: json.loads(row["value"]) for row in self._old["settings"]}
        self.db.create_tables()
        keys = {f"own:{row['id']}": self._project_of(row) for row in self._old["models"]}
        self._add_draft(keys.get(self._settings.get("trained", "")))
        for old_key, key in keys.items():
            self._add_accepted_labels(key, self._settings.get(f"labels {old_key}", {}))
        for row in (row for row in self._old["pictures"] if row["class"] is None):
            self.album.record(row["file"], None)
        in_use = self._settings.get("in_use", "")
        self.db.set("project", keys.get(in_use) or in_use.replace("offered:", READY_MADE, 1))
        self.db.set("started_with", self._settings.get("started_with"))

    def _project_of(self, old: sqlite3.Row) -> str:
        rows = [row for row in self._old["steps"] if row["model"] == old["id"]]
        key = self.projects.create(old["name"], Step(""), self.usual_space, None)
        self.db.rows("DELETE FROM steps WHERE project = ?", key)
        files = [row["file"] for row in self._old["uses"] if row["model"] == old["id"]]
        numbers: dict[int | None, int] = {}
        for row in rows:
            cards = None
            with suppress(HybridCBMError):  # A damaged step says so when it is opened.
                cards = self._cards_of(key, row["folder"], files)
            parent = numbers.get(row["parent"])
            step = Step(row["title"], (), cards, cards, row["folder"], row["folder"])
            step = replace(step, accuracy=row["accuracy"], parent=parent)
            numbers[row["id"]] = self.projects.insert(key, step)
        self.projects.move(key, numbers[old["step"]])
        return key

    def _cards_of(self, key: str, folder: str, files: list[str]) -> Cards:
        """`files` are the pictures that the model was trained on here, if it was."""
        model = self.shelf.load(folder)
        if not files or model.data.splits["train"].files is None:
            return Cards.of(model, folder)
        given = {row["file"]: row["split"] for row in self._old["pictures"]}
        pictures = defaultdict(list)
        for split in model.data.splits.values():
            for row, label in enumerate(split.labels.tolist()):
                file = "/".join(Path(split.file(row)).parts[-2:])
                pictures[label].append(self._number(key, file, given.get(file)))
        classes = (
            replace(card, inherited=0, pictures=tuple(pictures[k]), phrases=_phrases(model, k))
            for k, card in enumerate(Cards.of(model, None).classes)
        )
        return Cards(tuple(classes), balanced=model.config.balanced)

    def _add_draft(self, key: str | None) -> None:
        """What had been removed, and could be brought back, is there again after Undo."""
        named = any(row["name"] for row in self._old["classes"])
        if not (named or self._old["phrases"] or any(r["class"] for r in self._old["pictures"])):
            return
        if key is None:
            name = self._settings.get("title") or "My classes"
            key = self.projects.create(name, Step("Started", (), Cards()), self.usual_space, None)
        for title, with_removed in (("Gathered pictures", True), ("Removed from the cards", False)):
            step = self.projects.get(key).step
            cards = self._draft(key, step.trained_on, with_removed)
            if not cards.trains_as(step.cards):
                self._go_on(key, title, cards)

    def _draft(self, key: str, trained_on: Cards | None, with_removed: bool) -> Cards:
        def rows(table: str, owner: int | None = None) -> list[sqlite3.Row]:
            kept = (row for row in self._old[table] if with_removed or not row["removed"])
            return [row for row in kept if owner is None or row["class"] == owner]

        ids, classes = {c.name: c.id for c in (trained_on.classes if trained_on else ())}, []
        for place, row in enumerate(rows("classes"), 1):
            pictures = rows("pictures", row["id"])
            name = row["name"] or (f"Class {place}" if pictures else "")
            numbers = tuple(self._number(key, each["file"], each["split"]) for each in pictures)
            phrases = tuple(each["text"] for each in rows("phrases", row["id"]))
            id = ids.pop(name, f"class-{row['id']}")
            classes.append(Card(id, name, row["parent"], numbers, phrases))
        about, balanced = self._settings.get("about", ""), self._settings.get("balanced", False)
        return Cards(tuple(classes), about=about, balanced=balanced)

    def _add_accepted_labels(self, key: str, labels: dict[str, str]) -> None:
        """The audit's corrections never reached the cards of format 1."""
        if (before := self.projects.get(key).step.cards) is None:
            return
        cards, ids = before, {card.name: card.id for card in before.classes}
        for number, path in self.album.paths(before.pictures).items():
            for picture, name in labels.items():
                parts = Path(picture).parts[-2:]
                if path.parts[-len(parts) :] == parts and name in ids:
                    cards = cards.with_pictures([number], ids[name])
        if not cards.trains_as(before):
            self._go_on(key, "Took the labels that you accepted", cards)

    def _go_on(self, key: str, title: str, cards: Cards) -> None:
        """Unlike `Projects.add`, it drops no old step, and so deletes no file."""
        now = self.projects.get(key).step
        step = replace(now, title=title, cards=cards, parent=now.id)
        self.projects.move(key, self.projects.insert(key, step))

    def _number(self, key: str, file: str, split: str | None) -> int:
        if (key, file) not in self._numbers:
            self._numbers[key, file] = self.album.record(file, key, split)
        return self._numbers[key, file]


def _phrases(model: Model, label: int) -> tuple[str, ...]:
    """The user's own candidates for a class."""
    listed = zip(model.data.candidates.texts, model.data.candidates.classes, strict=True)
    own = tuple(text for text, labels in listed if label in labels)
    return () if label in model.data.suggested else own
