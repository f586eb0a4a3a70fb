"""The user's pictures, kept as they came: those of projects, and those that were asked about."""

import hashlib
import json
import re
import shutil
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from hybridcbm.data.readers.listing import Example
from hybridcbm.encoders.pictures import Packed, UnreadablePicture, load_picture, open_picture
from hybridcbm.limits import MB
from hybridcbm.runtime.files import replacing
from hybridcbm.ui.workspace.database import Database

RECENT = 24
DIGEST = "[0-9a-f]" * 32
"""A pattern for the name of a picture's folder, which is made from the picture's content."""


class Entry(NamedTuple):
    """`family` is the group that the upload gave it, and `notes` its other cells in a table."""

    path: Path
    split: str | None
    family: str | None
    notes: dict[str, str] | None

    @property
    def digest(self) -> str:
        return self.path.parent.name


class Album:
    def __init__(self, db: Database) -> None:
        self._db, self.folder = db, db.folder / "pictures"

    def add(self, example: Example, content: bytes, project: str | None) -> int:
        """Returns its number. With no `project`, it is a picture to explain."""
        file = f"{digest_of(content)}/{safe_name(str(example.picture))}"
        with self._db.transaction():
            if not (self.folder / file).is_file():
                with replacing(self.folder / file) as partial:
                    partial.write_bytes(content)
            return self.record(file, project, example.split, example.group, example.notes)

    def record(
        self,
        file: str,
        project: str | None,
        split: str | None = None,
        family: str | None = None,
        notes: dict[str, str] | None = None,
    ) -> int:
        """A number for a file that is in the album's folder already."""
        fields = {"split": split, "family": family, "notes": json.dumps(notes)}
        return self._db.insert("pictures", project=project, file=file, added=time.time(), **fields)

    def entries(self, numbers: Iterable[int]) -> dict[int, Entry]:
        """In the order given, without those that are no longer kept."""
        query = (
            "SELECT p.* FROM json_each(?) AS j JOIN pictures AS p ON p.id = j.value ORDER BY key"
        )
        return {
            row["id"]: Entry(
                self.folder / row["file"], row["split"], row["family"], json.loads(row["notes"])
            )
            for row in self._db.rows(query, json.dumps(list(numbers)))
        }

    def paths(self, numbers: Iterable[int]) -> dict[int, Path]:
        return {number: entry.path for number, entry in self.entries(numbers).items()}

    def headings(self, project: str) -> list[str]:
        """Of the columns that label tables had for this project's pictures, besides the class."""
        query = "SELECT DISTINCT key FROM pictures, json_each(notes) WHERE project = ? AND key > ''"
        return [row[0] for row in self._db.rows(query, project)]

    def asked(self) -> list[int]:
        """The pictures that were asked about, the latest first."""
        query = "SELECT id FROM pictures WHERE project IS NULL ORDER BY id DESC"
        return [row[0] for row in self._db.rows(query)]

    def remove(self, numbers: Collection[int]) -> None:
        """Their records go, and so does every file that no record names."""
        with self._db.transaction():
            query = "DELETE FROM pictures WHERE id IN (SELECT value FROM json_each(?))"
            self._db.rows(query, json.dumps(list(numbers)))
            kept = {row[0].partition("/")[0] for row in self._db.rows("SELECT file FROM pictures")}
            for folder in self.folder.glob(DIGEST):
                if folder.name not in kept:
                    shutil.rmtree(folder, ignore_errors=True)


def readable_content(picture: Path | Packed, most_bytes: int) -> bytes:
    """The file's bytes. Raises `UnreadablePicture` if they are too many, or not a picture."""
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
