"""The one guard on all that is written: a command replaces only its own, unchanged output.

A file is known by its digest, which the cache notes when it is written. A model is known by the
decisions that it holds. A card on the Hub lists the digests of its passages (`hub.py`).
"""

import csv
import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.cache import Cache, key_of
from hybridcbm.runtime.files import digest_of_file, replacing, require_writable


def require_replaceable(path: Path, kind: str, digests: Collection[str] = ()) -> None:
    """Refuse a file that is not an earlier output of this `kind`, just as it was written.

    `digests` are further contents that count as such.
    """
    if path.is_dir():
        raise HybridCBMError(f"{path} is a folder. Give the name of a file.")
    if path.is_file() and path.stat().st_size:
        digest = digest_of_file(path)
        if digest not in digests and not Cache("outputs").holds([key_of(kind, digest)]):
            raise HybridCBMError(
                f"{path} is not an earlier {kind}, or was edited since, so it is left as it is. "
                "Move it, or choose another name."
            )
    require_writable(path.parent)


@contextmanager
def writing(path: Path, kind: str) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` if the guard allows that."""
    with replacing(path) as partial:
        yield partial
        require_replaceable(path, kind)
        Cache("outputs").write({key_of(kind, digest_of_file(partial)): ""})


def write_csv(path: Path, kind: str, rows: Iterable[Sequence[object]]) -> None:
    """The byte-order mark is what makes Excel read it as UTF-8."""
    with (
        writing(path, kind) as partial,
        partial.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows([_as_text(cell) for cell in row] for row in rows)


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell)
    return f"'{cell}" if is_formula else cell
