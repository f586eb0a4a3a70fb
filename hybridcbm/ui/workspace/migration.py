"""Making a workspace's records, or bringing those of an earlier format up to date.

Format 1 held models with histories, and one set of cards beside them. Each model becomes a project.
The cards join the project that was last trained from them, or else become one of their own.
Format 2 had no deleted projects, and its explained pictures belonged to no project.
No file moves, and the records change in one transaction.
"""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from hybridcbm.config import DEFAULT_MODEL
from hybridcbm.encoders.space import EmbeddingSpace
from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.files import replacing
from hybridcbm.ui.workspace.cards import Card, Cards
from hybridcbm.ui.workspace.projects import READY_MADE, Projects, Step
from hybridcbm.ui.workspace.storage import TABLES, VERSION

# In an order that lets each be dropped.
_TABLES_1 = ("phrases", "pictures", "classes", "uses", "steps", "models", "notices", "settings")
# The answers for a batch and the suggestions for a pile are worked out again.
_FROM_2 = """
CREATE TABLE kept (project TEXT, name TEXT, value TEXT, PRIMARY KEY (project, name));
INSERT INTO kept SELECT '', name, value FROM settings;
INSERT INTO kept SELECT project, kind, value FROM results WHERE kind IN ('audit', 'uploads');
INSERT INTO kept SELECT project, kind, json_array(version, json(value)) FROM results
    WHERE kind = 'sweep';
INSERT INTO kept SELECT project, 'notices',
    json_group_object(id, json_array(json(lines), is_error, ifnull(step, 0)))
    FROM notices GROUP BY project;
ALTER TABLE projects ADD is_deleted INTEGER DEFAULT 0;
ALTER TABLE pictures ADD asked_in TEXT;
DROP TABLE settings; DROP TABLE results; DROP TABLE notices"""
_TO_THE_PROJECT_IN_USE = """
UPDATE pictures SET asked_in = ? WHERE project IS NULL;
UPDATE kept SET project = ? WHERE name = 'batch'"""


def bring_up_to_date(projects: Projects, usual_space: EmbeddingSpace) -> None:
    """`usual_space` is for a project that has no model to say which encoder it uses."""
    db = projects.db
    if (version := db.version) > VERSION:
        raise HybridCBMError(
            f"The workspace {db.folder} has format {version}, and this HybridCBM reads up to "
            f"{VERSION}. Upgrade HybridCBM."
        )
    if version == VERSION:
        return
    if version:  # The earlier records stay beside the new ones, as a way back.
        with (
            db.connection() as link,
            replacing(db.folder / f"workspace-{version}.sqlite") as path,
            closing(sqlite3.connect(path)) as copy,
        ):
            link.backup(copy)
    with db.transaction():
        if db.version != version:  # Another app got there first.
            return
        if version == 1:
            _Format1(projects, usual_space).convert()
        else:
            db.write(_FROM_2 if version else TABLES)
        db.write(_TO_THE_PROJECT_IN_USE, db.get("", "project") or READY_MADE + DEFAULT_MODEL)
        db.write(f"PRAGMA user_version = {VERSION}")


class _Format1:
    def __init__(self, projects: Projects, usual_space: EmbeddingSpace) -> None:
        self.projects, self.space = projects, usual_space
        self.old = {
            name: projects.db.rows(f"SELECT * FROM {name} ORDER BY rowid") for name in _TABLES_1
        }
        self.settings = {name: json.loads(value) for name, value in self.old["settings"]}
        splits = {row["file"]: row["split"] for row in self.old["pictures"]}
        self.number = cache(
            lambda key, file: projects.album.record(file, project=key, split=splits.get(file))
        )

    def convert(self) -> None:
        db = self.projects.db
        for table in _TABLES_1:
            db.rows(f"DROP TABLE {table}")
        db.write(TABLES)
        keys = {f"own:{row['id']}": self._project_of(row) for row in self.old["models"]}
        self._add_draft(keys.get(self.settings.get("trained", "")))
        for old_key, key in keys.items():
            self._add_accepted_labels(key, self.settings.get(f"labels {old_key}", {}))
        for row in self._rows("pictures", "class", None):
            self.projects.album.record(row["file"])
        in_use = self.settings.get("in_use", "")
        db.set("", "project", keys.get(in_use) or in_use.replace("offered:", READY_MADE, 1))
        db.set("", "started_with", self.settings.get("started_with"))

    def _rows(self, table: str, column: str, value: object) -> list[sqlite3.Row]:
        return [row for row in self.old[table] if row[column] == value]

    def _project_of(self, old: sqlite3.Row) -> str:
        key = self.projects.create(old["name"], Step(""), self.space, None)
        self.projects.db.rows("DELETE FROM steps WHERE project = ?", key)
        numbers: dict[int | None, int] = {}
        for row in self._rows("steps", "model", old["id"]):
            cards, folder = None, row["folder"]
            with suppress(HybridCBMError):  # A damaged step says so when it is opened.
                cards = self._cards_of(key, folder, bool(self._rows("uses", "model", old["id"])))
            step = Step(row["title"], (), cards, cards, folder, folder, row["accuracy"])
            numbers[row["id"]] = self.projects.go_on(key, step, numbers.get(row["parent"]))
        self.projects.move(key, numbers[old["step"]])
        return key

    def _cards_of(self, key: str, folder: str, was_trained_here: bool) -> Cards:
        model = self.projects.shelf.load(folder)
        if not was_trained_here or model.data.splits["train"].files is None:
            return Cards.of(model, folder)
        pictures, phrases = defaultdict(list), defaultdict(list)
        for split in model.data.splits.values():
            for row, label in enumerate(split.labels.tolist()):
                pictures[label].append(self.number(key, "/".join(Path(split.file(row)).parts[-2:])))
        candidates = model.data.candidates
        for text, labels in zip(candidates.texts, candidates.classes, strict=True):
            for label in set(labels) - set(model.data.suggested):
                phrases[label].append(text)
        classes = (
            replace(card, inherited=0, pictures=tuple(pictures[k]), phrases=tuple(phrases[k]))
            for k, card in enumerate(Cards.of(model, None).classes)
        )
        return Cards(tuple(classes), balanced=model.config.balanced)

    def _add_draft(self, key: str | None) -> None:
        """What had been removed, and could be brought back, is there again after Undo."""
        is_named = any(row["name"] for row in self.old["classes"])
        if not (is_named or self.old["phrases"] or any(r["class"] for r in self.old["pictures"])):
            return
        name = self.settings.get("title") or "My classes"
        key = key or self.projects.create(name, Step("Started", (), Cards()), self.space, None)
        self._add_step(key, "Gathered pictures", self._draft(key))
        for table in ("classes", "pictures", "phrases"):
            self.old[table] = [row for row in self.old[table] if not row["removed"]]
        self._add_step(key, "Removed from the cards", self._draft(key))

    def _draft(self, key: str) -> Cards:
        trained_on = self.projects.get(key).step.trained_on or Cards(())
        ids, classes = {card.name: card.id for card in trained_on.classes}, []
        for place, row in enumerate(self.old["classes"], 1):
            pictures, phrases = (self._rows(t, "class", row["id"]) for t in ("pictures", "phrases"))
            name = row["name"] or (f"Class {place}" if pictures else "")
            numbers = tuple(self.number(key, picture["file"]) for picture in pictures)
            texts = tuple(phrase["text"] for phrase in phrases)
            classes.append(
                Card(ids.pop(name, f"class-{row['id']}"), name, row["parent"], numbers, texts)
            )
        about, balanced = self.settings.get("about", ""), self.settings.get("balanced", False)
        return Cards(tuple(classes), about=about, balanced=balanced)

    def _add_accepted_labels(self, key: str, labels: dict[str, str]) -> None:
        """The audit's corrections never reached the cards of format 1."""
        if cards := self.projects.get(key).step.cards:
            ids = {card.name: card.id for card in cards.classes}
            for number, path in self.projects.album.paths(cards.pictures).items():
                for picture, name in labels.items():
                    parts = Path(picture).parts[-2:]
                    if path.parts[-len(parts) :] == parts and name in ids:
                        cards = cards.with_pictures([number], ids[name])
            self._add_step(key, "Took the labels that you accepted", cards)

    def _add_step(self, key: str, title: str, cards: Cards) -> None:
        """Unlike `Projects.add`, it drops no old step, and so deletes no file."""
        now = self.projects.get(key).step
        if not cards.trains_as(now.cards):
            self.projects.go_on(key, replace(now, title=title, cards=cards), now.id)
