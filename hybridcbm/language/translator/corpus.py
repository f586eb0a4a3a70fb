"""Streaming readers for the translator's corpus. No file is ever held in memory whole."""

import gzip
import json
import re
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import ijson

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.limits import PHRASE_WORDS


@dataclass(frozen=True)
class Example:
    """A phrase to restore from its own embedding or, if there is one, from a picture's."""

    text: str
    picture: Path | None = None


class CorpusReader:
    """Counts what it skips, by file and cause, in `skipped`."""

    def __init__(self, pictures: Path | None = None) -> None:
        if pictures is not None and not pictures.is_dir():
            raise HybridCBMError(f"Cannot read the folder {pictures}: there is no such folder.")
        self.pictures = pictures
        self.skipped: Counter[tuple[Path, str]] = Counter()

    def read(self, path: Path) -> Iterator[Example]:
        try:
            for example in self._examples(path):
                text = " ".join(example.text.lower().split()).rstrip(" .")
                if not text.isprintable() or "\ufffd" in text or not re.search(r"\w", text):
                    self.skipped[path, "not readable text"] += 1
                elif len(text.split()) > PHRASE_WORDS:
                    self.skipped[path, f"over {PHRASE_WORDS} words"] += 1
                else:
                    yield Example(text, example.picture)
        except (OSError, EOFError, UnicodeError, zlib.error, ijson.JSONError) as error:
            raise HybridCBMError(f"Cannot read the corpus {path}: {first_line(error)}.") from error

    def _examples(self, path: Path) -> Iterator[Example]:
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if suffix == ".json":
            return self._coco(path) if _is_coco(path) else self._concepts(path)
        if any(line.startswith("/a/[") for line in islice(_lines(path), 20)):
            return self._conceptnet(path)
        if suffix in (".csv", ".tsv"):
            raise HybridCBMError(
                f"{path} is a table, but not ConceptNet's assertions. Save the phrases as plain "
                "text, one a line."
            )
        return map(Example, _lines(path))

    def _conceptnet(self, path: Path) -> Iterator[Example]:
        for line in _lines(path):
            try:
                _, _, start, end, details = line.split("\t")
                if not (start.startswith("/c/en/") and end.startswith("/c/en/")):
                    continue
                if text := json.loads(details).get("surfaceText"):
                    yield Example(re.sub(r"^\*|\[\[|\]\]", "", text))
            except (ValueError, AttributeError, TypeError):
                self.skipped[path, "not an assertion"] += 1

    def _concepts(self, path: Path) -> Iterator[Example]:
        with _open(path) as file:
            for _, event, value in ijson.parse(_Utf8(file)):
                if event == "string":
                    yield Example(value)
                elif event in ("number", "boolean", "null"):
                    self.skipped[path, "not a phrase"] += 1

    def _coco(self, path: Path) -> Iterator[Example]:
        # An empty name gives a temporary database on disk.
        with closing(sqlite3.connect("")) as files:
            files.execute("CREATE TABLE files (id TEXT PRIMARY KEY, name TEXT)")
            if self.pictures:
                named = (
                    (str(image.get("id")), str(image.get("file_name")))
                    for image in _items(path, "images.item")
                    if isinstance(image, dict)
                )
                files.executemany("INSERT OR REPLACE INTO files VALUES (?, ?)", named)
            for entry in _items(path, "annotations.item"):
                if not (isinstance(entry, dict) and isinstance(entry.get("caption"), str)):
                    self.skipped[path, "no caption"] += 1
                    continue
                yield Example(entry["caption"])
                if self.pictures:
                    key = (str(entry.get("image_id")),)
                    found = files.execute("SELECT name FROM files WHERE id = ?", key).fetchone()
                    if found and (self.pictures / found[0]).is_file():
                        yield Example(entry["caption"], self.pictures / found[0])
                    else:
                        self.skipped[path, f"picture not in {self.pictures}"] += 1


class _Utf8:
    """ijson wants bytes, but cannot step over a byte-order mark."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size).encode()


def _open(path: Path) -> IO[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", errors="replace")


def _lines(path: Path) -> Iterator[str]:
    with _open(path) as file:
        yield from filter(None, map(str.strip, file))


def _items(path: Path, prefix: str) -> Iterator[object]:
    with _open(path) as file:
        yield from ijson.items(_Utf8(file), prefix)


def _is_coco(path: Path) -> bool:
    return isinstance(next(_items(path, "annotations.item"), None), dict)
