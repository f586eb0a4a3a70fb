"""Writing files so that a reader never finds half of one."""

import csv
import os
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hybridcbm.errors import HybridCBMError, first_line


@contextmanager
def locked(folder: Path, *, shared: bool = False, refusal: str | None = None) -> Iterator[None]:
    """Wait for the folder's other users, or raise `refusal` if there is one.

    The lock is on the folder itself: it needs no file, so it serves a read-only folder, and it ends
    with its process. Windows and some network disks have no such lock, and go without.
    """
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            try:
                fcntl.flock(descriptor, kind | (fcntl.LOCK_NB if refusal else 0))
            except BlockingIOError as error:
                raise HybridCBMError(refusal) from error
        yield


def require_writable(folder: Path) -> None:
    """Fail before a long run, not after it. Creates nothing."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise HybridCBMError(f"Cannot write to {folder}: {first_line(error)}.") from error


def require_replaceable(path: Path, start: str, what: str) -> None:
    """Refuse to write over a file, unless it begins as an earlier output of this kind does."""
    if path.is_dir():
        raise HybridCBMError(f"{path} is a folder. Give the name of a file.")
    if path.is_file():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            if file.read(len(start)) not in (start, ""):
                raise HybridCBMError(
                    f"{path} exists, and is not an earlier {what}. Choose another name."
                )
    require_writable(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` only once it is whole."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _partial(path) as partial:
            yield partial
            commit(partial, path)
    except OSError as error:
        raise HybridCBMError(f"Cannot write to {path}: {first_line(error)}.") from error


@contextmanager
def _partial(path: Path) -> Iterator[Path]:
    # Two writers of one path must not share a file.
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def commit(partial: Path, path: Path) -> None:
    with partial.open("r+b") as file:
        os.fsync(file.fileno())
    partial.replace(path)


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """The byte-order mark is what makes Excel read it as UTF-8."""
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows([_as_text(cell) for cell in row] for row in rows)


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell)
    return f"'{cell}" if is_formula else cell
