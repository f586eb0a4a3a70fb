"""The translator's corpus: its file formats, its split, and its examples on disk.

No file is ever held in memory whole.
"""

import gzip
import json
import logging
import re
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import ijson

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.limits import PHRASE_WORDS

log = logging.getLogger(__name__)
# A phrase, and the path of a picture to restore it from. With "", its own embedding serves.
Example = tuple[str, str]
_PREPOSITION = re.compile(
    r" (?:of|with|on|in|at|to|from|under|over|near|along|around|against|behind|between|across|"
    r"above|below|through|into|by|for|is|are|that) "
)


class CorpusReader:
    """Reads corpus files, and counts what it skips, by file and cause, in `skipped`."""

    def __init__(self, pictures: Path | None = None) -> None:
        if pictures and not pictures.is_dir():
            raise HybridCBMError(f"Cannot read the folder {pictures}: there is no such folder.")
        self.pictures = pictures
        self.skipped: Counter[tuple[Path, str]] = Counter()

    def read(self, path: Path) -> Iterator[Example]:
        """The file's examples, in lower case and without a full stop."""
        try:
            for raw, picture in self._examples(path):
                text = " ".join(raw.lower().split()).rstrip(" .")
                if not text.isprintable() or "\ufffd" in text or not re.search(r"\w", text):
                    self.skipped[path, "not readable text"] += 1
                elif len(text.split()) > PHRASE_WORDS:
                    self.skipped[path, f"over {PHRASE_WORDS} words"] += 1
                else:
                    yield text, picture
        except (OSError, EOFError, UnicodeError, zlib.error, ijson.JSONError) as error:
            raise HybridCBMError(f"Cannot read the corpus {path}: {first_line(error)}.") from error

    def _examples(self, path: Path) -> Iterator[Example]:
        name = path.name.lower().removesuffix(".gz")
        if name.endswith(".json"):
            is_coco = any(_objects(path, "annotations"))
            return self._coco(path) if is_coco else self._concepts(path)
        if any(line.startswith("/a/[") for line in islice(_lines(path), 20)):
            return self._conceptnet(path)
        if name.endswith((".csv", ".tsv")):
            raise HybridCBMError(
                f"{path} is a table, but not ConceptNet's assertions. Save the phrases as plain "
                "text, one a line."
            )
        return ((line, "") for line in _lines(path))

    def _conceptnet(self, path: Path) -> Iterator[Example]:
        for line in _lines(path):
            try:
                _, _, start, end, details = line.split("\t")
                is_english = start.startswith("/c/en/") and end.startswith("/c/en/")
                if is_english and (text := json.loads(details).get("surfaceText")):
                    yield re.sub(r"^\*|\[\[|\]\]", "", text), ""
            except (ValueError, AttributeError, TypeError):
                self.skipped[path, "not an assertion"] += 1

    def _concepts(self, path: Path) -> Iterator[Example]:
        for event, value in ijson.basic_parse(_json_bytes(path)):
            if event == "string":
                yield value, ""
            elif event in ("number", "boolean", "null"):
                self.skipped[path, "not a phrase"] += 1

    def _coco(self, path: Path) -> Iterator[Example]:
        images = _objects(path, "images") if self.pictures else ()
        names = {str(image.get("id")): image.get("file_name") for image in images}
        for annotation in _objects(path, "annotations"):
            if not isinstance(caption := annotation.get("caption"), str):
                self.skipped[path, "no caption"] += 1
                continue
            yield caption, ""
            if self.pictures:
                picture = self.pictures / str(names.get(str(annotation.get("image_id")), ""))
                if picture.is_file():
                    yield caption, str(picture)
                else:
                    self.skipped[path, f"picture not in {self.pictures}"] += 1


def _read(path: Path, block: int = 0) -> Iterator[str]:
    """The file's lines or, with a `block` size, its text in pieces."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        yield from iter(lambda: file.read(block), "") if block else file


def _lines(path: Path) -> Iterator[str]:
    return filter(None, map(str.strip, _read(path)))


def _json_bytes(path: Path) -> Any:
    """The file as ijson wants it: in bytes, with no byte-order mark."""
    return ijson.from_iter(map(str.encode, _read(path, 65536)))


def _objects(path: Path, key: str) -> Iterator[dict[str, Any]]:
    """The objects in the list that a JSON file has under this key."""
    items = ijson.items(_json_bytes(path), f"{key}.item")
    return (item for item in items if isinstance(item, dict))


def split_key(text: str) -> str:
    """The head noun, less its ending: "wing" for "black wings with white bars".

    A stored translator is scored on the keys that it held out, so this is part of its format.
    """
    found = re.findall(r"[^\W_]+", _PREPOSITION.split(text)[0].casefold().replace("grey", "gray"))
    return re.sub(r"(?<=\w\w)(ies|y|es|e|(?<!s)s)$", "", found[-1]) if found else text


def is_held_out(text: str, share: float, seed: int) -> bool:
    """Whether a phrase is kept from training. All phrases with one head noun lie on one side."""
    return zlib.crc32(f"{seed} {split_key(text)}".encode()) < share * 2**32


class Row(NamedTuple):
    text: str
    picture: str
    draft: bool
    held_out: bool


@dataclass(frozen=True)
class Corpus:
    """The distinct examples of some files, in reading order, in an SQLite file."""

    path: Path

    def write(
        self, sources: Sequence[tuple[Path, bool]], pictures: Path | None, share: float, seed: int
    ) -> None:
        """Read the files, each with whether it is a draft corpus, and hold that share out."""
        reader = CorpusReader(pictures)
        self.path.unlink(missing_ok=True)
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute("PRAGMA journal_mode = OFF")
            database.execute(
                "CREATE TABLE seen (text, picture, draft, held, UNIQUE (text, picture))"
            )
            for source, draft in sources:
                rows = (
                    (text, picture, draft, is_held_out(text, share, seed))
                    for text, picture in reader.read(source)
                )
                added = database.executemany("INSERT OR IGNORE INTO seen VALUES (?, ?, ?, ?)", rows)
                log.info("%s: %d new examples.", source, added.rowcount)
        for (source, cause), count in reader.skipped.items():
            log.warning("%s: skipped %d (%s).", source, count, cause)
        if not any(self.training_texts()):
            names = ", ".join(str(source) for source, _ in sources)
            raise HybridCBMError(f"The corpus is empty: nothing to train on in {names}.")

    def __iter__(self) -> Iterator[Row]:
        with closing(sqlite3.connect(self.path, check_same_thread=False)) as database:
            yield from map(Row._make, database.execute("SELECT * FROM seen ORDER BY rowid"))

    def training_texts(self) -> Iterator[str]:
        return (row.text for row in self if not row.held_out)
