"""The classes, pictures and phrases that the user is gathering for a model of their own."""

import json
import sqlite3
from collections.abc import Iterable

from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import require_at_most
from hybridcbm.model.classes import caseless
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.workspace.database import Database

_TABLES = ("classes", "pictures", "phrases")
_LIVE = "NOT removed AND class IN (SELECT id FROM classes WHERE NOT removed)"


class Draft:
    """A picture belongs to its class's card, so no change of names can relabel it."""

    def __init__(self, db: Database, quota: Quota) -> None:
        self._db, self._quota = db, quota

    def classes(self) -> list[sqlite3.Row]:
        count = "SELECT count(*) FROM pictures WHERE class = classes.id AND NOT removed"
        return self._db.rows(f"SELECT *, ({count}) AS count FROM classes WHERE NOT removed")

    def require_class(self, number: int) -> sqlite3.Row:
        for row in self._db.rows("SELECT * FROM classes WHERE id = ? AND NOT removed", number):
            return row
        raise HybridCBMError("That class has been removed.")

    def add_class(self, name: str = "", parent: str = "") -> int:
        require_at_most(len(self.classes()) + 1, self._quota.classes, "classes", "The model")
        return self._db.insert("classes", name=name, parent=parent)

    def class_called(self, name: str, parent: str) -> int:
        """The class of that name, or else an unused card, or else a new one."""
        with self._db.transaction():
            rows = self.classes()
            for row in (row for row in rows if caseless(row["name"]) == caseless(name)):
                return row["id"]
            for row in (r for r in rows if not (r["name"] or r["count"] or self.phrases(r["id"]))):
                query = "UPDATE classes SET name = ?, parent = ? WHERE id = ?"
                self._db.rows(query, name, parent, row["id"])
                return row["id"]
            return self.add_class(name, parent)

    def rename(self, number: int, name: str) -> None:
        others = [caseless(row["name"]) for row in self.classes() if row["id"] != number]
        if name and caseless(name) in others:
            raise HybridCBMError(f"There is a class {name!r} already. To join the two, use Merge.")
        self._db.rows("UPDATE classes SET name = ? WHERE id = ?", name, number)

    def merge(self, number: int, into: int) -> None:
        if self.require_class(into)["id"] == number:
            raise HybridCBMError("Choose another class to merge it into.")
        with self._db.transaction():
            for table in ("pictures", "phrases"):
                self._db.rows(f"UPDATE {table} SET class = ? WHERE class = ?", into, number)
            self._db.rows("DELETE FROM classes WHERE id = ?", number)

    def pictures(self) -> list[sqlite3.Row]:
        return self._db.rows(
            f"SELECT id, class, file, split FROM pictures WHERE {_LIVE} ORDER BY id"
        )

    def thumbnails(self, label: int, start: int, count: int) -> list[sqlite3.Row]:
        query = "SELECT * FROM pictures WHERE class = ? AND NOT removed ORDER BY id DESC LIMIT ?, ?"
        return self._db.rows(query, label, start, count)

    def require_room(self, more: int) -> None:
        count = self._db.value(f"SELECT count(*) FROM pictures WHERE {_LIVE}") + more
        require_at_most(count, self._quota.pictures, "pictures", "With these, the model")

    def move(self, picture: int, into: int) -> None:
        self.require_class(into)
        self._db.rows(f"UPDATE pictures SET class = ? WHERE id = ? AND {_LIVE}", into, picture)

    def phrases(self, label: int | None = None) -> list[sqlite3.Row]:
        query = f"SELECT * FROM phrases WHERE {_LIVE} AND (?1 IS NULL OR class = ?1) ORDER BY id"
        return self._db.rows(query, label)

    def add_phrases(self, label: int, texts: Iterable[str]) -> int:
        """Returns how many were new."""
        with self._db.transaction():
            self.require_class(label)
            known = {row["text"].casefold() for row in self.phrases(label)}
            new = [text for text in dict.fromkeys(texts) if text.casefold() not in known]
            count = self._db.value(f"SELECT count(*) FROM phrases WHERE {_LIVE}") + len(new)
            require_at_most(count, self._quota.phrases, "phrases", "With these, the model")
            for text in new:
                self._db.insert("phrases", **{"class": label, "text": text})
        return len(new)

    def reword(self, number: int, text: str) -> None:
        self._db.rows("UPDATE phrases SET text = ?, matches = NULL WHERE id = ?", text, number)

    def set_matches(self, phrase: sqlite3.Row, pictures: list[int]) -> None:
        query = "UPDATE phrases SET matches = ? WHERE id = ? AND text = ?"
        self._db.rows(query, json.dumps(pictures), phrase["id"], phrase["text"])

    def matches(self, phrase: sqlite3.Row) -> list[sqlite3.Row]:
        query = "SELECT * FROM json_each(?) AS m JOIN pictures ON pictures.id = m.value"
        return self._db.rows(f"{query} WHERE {_LIVE} ORDER BY m.key", phrase["matches"] or "[]")

    def remove(self, table: str, numbers: Iterable[int]) -> None:
        """They can be brought back until the next removal."""
        with self._db.transaction():
            for each in _TABLES:
                self._db.rows(f"DELETE FROM {each} WHERE removed")
            for number in numbers:
                self._db.rows(f"UPDATE {table} SET removed = 1 WHERE id = ?", number)

    def has_removed(self) -> bool:
        return any(self._db.value(f"SELECT 1 FROM {table} WHERE removed") for table in _TABLES)

    def bring_back(self) -> None:
        with self._db.transaction():
            for table in _TABLES:
                self._db.rows(f"UPDATE {table} SET removed = 0 WHERE removed")
