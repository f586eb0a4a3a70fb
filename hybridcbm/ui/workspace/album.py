"""The user's pictures: those of their classes, and those that they asked about."""

import hashlib
import re
import shutil
import sqlite3
from pathlib import Path

from hybridcbm.encoders.pictures import Packed, open_picture
from hybridcbm.store.files import replacing
from hybridcbm.ui.thumbnails import thumbnail
from hybridcbm.ui.workspace.database import Database

RECENT = 24


class Album:
    def __init__(self, db: Database) -> None:
        self._db, self.folder = db, db.folder / "pictures"

    def add(
        self, picture: Path | Packed, label: int | None, split: str | None = None
    ) -> tuple[int, int]:
        """Keep the file as it came. With no class for `label`, it is one to explain.

        Returns its number, and its size.
        """
        small = thumbnail(picture, 128)
        with open_picture(picture) as source:
            content = source.read()
        digest = hashlib.sha256(content).hexdigest()[:32]
        file = f"{digest}/{safe_name(str(picture))}"
        with self._db.transaction():
            if not (self.folder / file).is_file():
                with replacing(self.folder / file) as partial:
                    partial.write_bytes(content)
            same = "FROM pictures WHERE class IS ? AND file GLOB ? AND split IS ? AND NOT removed"
            if label is None:  # It moves to the front.
                self._db.rows(f"DELETE {same}", label, f"{digest}/*", split)
            known = self._db.value(f"SELECT id {same}", label, f"{digest}/*", split)
            fields = {"class": label, "file": file, "split": split, "thumbnail": small}
            return known or self._db.insert("pictures", **fields), len(content)

    def path(self, number: int) -> Path | None:
        file = self._db.value("SELECT file FROM pictures WHERE id = ?", number)
        return file and self.folder / file

    def recent(self) -> list[sqlite3.Row]:
        return self._db.rows("SELECT * FROM pictures WHERE class IS NULL ORDER BY id DESC")

    def forget(self, number: int) -> None:
        self._db.rows("DELETE FROM pictures WHERE id = ? AND class IS NULL", number)
        self.sweep()

    def keep_for(self, model: int, paths: list[Path]) -> None:
        """A model shows its training pictures, even after they have left their classes."""
        with self._db.transaction():
            for path in paths:
                self._db.insert("uses", model=model, file=path.relative_to(self.folder).as_posix())

    def sweep(self) -> None:
        with self._db.transaction():
            for row in self.recent()[RECENT:]:
                self._db.rows("DELETE FROM pictures WHERE id = ?", row["id"])
            files = self._db.rows("SELECT file FROM pictures UNION SELECT file FROM uses")
            kept = {row[0].partition("/")[0] for row in files}
            for folder in self.folder.glob("[0-9a-f]" * 32):
                if folder.name not in kept:
                    shutil.rmtree(folder, ignore_errors=True)


def safe_name(path: str) -> str:
    """The last part, as any file system takes it."""
    name = re.sub(r'[\x00-\x1f<>:"|?*\ud800-\udfff]', "_", re.split(r"[/\\]", path)[-1])
    return name.encode()[-200:].decode(errors="ignore").rstrip(". ") or "_"
