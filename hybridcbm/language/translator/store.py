"""The corpus on disk, so that memory stays flat: its texts in SQLite, its arrays in flat files."""

import hashlib
import logging
import re
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybridcbm.budgets import ROWS_AT_ONCE
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.translator.corpus import CorpusReader

log = logging.getLogger(__name__)
_PREPOSITION = re.compile(
    r" (?:of|with|on|in|at|to|from|under|over|near|along|around|against|behind|between|across|"
    r"above|below|through|into|by|for|is|are|that) "
)


def split_key(text: str) -> str:
    """The head noun, less its ending: "wing" for "black wings with white bars".

    A stored translator is scored on the keys that it held out, so this is part of its format.
    """
    found = re.findall(r"[^\W_]+", _PREPOSITION.split(text)[0].casefold().replace("grey", "gray"))
    return re.sub(r"(?<=\w\w)(ies|y|es|e|(?<!s)s)$", "", found[-1]) if found else text


class Row(NamedTuple):
    text: str
    picture: str
    draft: bool
    held_out: bool


@dataclass(frozen=True)
class Texts:
    """Distinct examples, in reading order. All phrases with one head noun lie on one side."""

    path: Path

    @classmethod
    def build(
        cls,
        path: Path,
        sources: Sequence[tuple[Path, bool]],
        reader: CorpusReader,
        held_out_share: float,
        seed: int,
    ) -> "Texts":
        def held_out(text: str) -> bool:
            return zlib.crc32(f"{seed} {split_key(text)}".encode()) < held_out_share * 2**32

        path.unlink(missing_ok=True)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("PRAGMA journal_mode = OFF")
            database.execute(
                "CREATE TABLE examples (text, picture, draft, held_out, UNIQUE (text, picture))"
            )
            for source, draft in sources:
                rows = (
                    Row(example.text, str(example.picture or ""), draft, held_out(example.text))
                    for example in reader.read(source)
                )
                insert = "INSERT OR IGNORE INTO examples VALUES (?, ?, ?, ?)"
                log.info(
                    "%s: %d new examples.", source, database.executemany(insert, rows).rowcount
                )
        for (source, cause), count in reader.skipped.items():
            log.warning("%s: skipped %d (%s).", source, count, cause)
        texts = cls(path)
        if not any(not row.held_out for row in texts):
            names = ", ".join(str(source) for source, _ in sources)
            raise HybridCBMError(f"The corpus is empty: nothing to train on in {names}.")
        return texts

    def __len__(self) -> int:
        with closing(sqlite3.connect(self.path)) as database:
            return int(database.execute("SELECT count(*) FROM examples").fetchone()[0])

    def __iter__(self) -> Iterator[Row]:
        with closing(sqlite3.connect(self.path, check_same_thread=False)) as database:
            yield from map(Row._make, database.execute("SELECT * FROM examples ORDER BY rowid"))

    def chunks(self) -> Iterator[list[Row]]:
        rows = iter(self)
        while chunk := list(islice(rows, ROWS_AT_ONCE)):
            yield chunk

    def digest(self) -> str:
        digest = hashlib.sha256()
        for row in self:
            digest.update(repr(row).encode())
        return digest.hexdigest()


@dataclass(frozen=True)
class Table:
    """A file of equal rows. Each read maps it afresh, so pages read earlier are let go."""

    path: Path
    dtype: type
    width: int

    def append(self, rows: np.ndarray) -> None:
        with self.path.open("ab") as file:
            file.write(rows.astype(self.dtype).tobytes())

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.array(np.memmap(self.path, self.dtype, "r").reshape(-1, self.width)[rows])
