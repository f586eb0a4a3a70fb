"""Writing files so that a reader never finds half of one."""

import hashlib
import os
import secrets
import tempfile
from collections.abc import Iterator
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


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
