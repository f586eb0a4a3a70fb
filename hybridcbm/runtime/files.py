"""Where the assets and the cache lie, and writing files so that nobody finds half of one."""

import hashlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from platformdirs import user_data_path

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


def assets_dir() -> Path:
    """A wheel holds the assets inside the package; a checkout holds them beside it."""
    package = Path(__file__).resolve().parents[1]
    for folder in (package / "_assets", package.parent / "assets"):
        if folder.is_dir():
            return folder
    raise HybridCBMError(f"The bundled assets are missing from {package}. Reinstall HybridCBM.")


def cache_dir() -> Path:
    if chosen := os.environ.get("HYBRIDCBM_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hybridcbm"


def workspace_dir() -> Path:
    """Where the app keeps its user's work, unless a flag says otherwise."""
    chosen = os.environ.get("HYBRIDCBM_WORKSPACE")
    return Path(chosen) if chosen else user_data_path("hybridcbm", appauthor=False) / "workspace"


def example_photos(of_all_models: bool = False) -> list[Path]:
    """Four bundled photos of unlike things, and perhaps those that only the app shows."""
    names = ("lion", *("cheetah", "cat") * of_all_models, "cup", "rocket", "astronaut")
    return [assets_dir() / "examples" / f"{name}.jpg" for name in names]
