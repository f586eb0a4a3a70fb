"""Where the assets and the cache lie, and writing files so that nobody finds half of one."""

import hashlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from platformdirs import user_data_path
from safetensors import SafetensorError

from hybridcbm.errors import HybridCBMError, first_line


@contextmanager
def locked(folder: Path, *, shared: bool = False, refusal: str = "") -> Iterator[None]:
    """Wait for the folder's other users, or raise `refusal` if there is one.

    The lock is on the folder itself, which `filelock` cannot do: it leaves no file, serves a
    read-only folder, and may be shared. Windows and some network disks go without.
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


@contextmanager
def reporting_failure(path: Path) -> Iterator[None]:
    """Turn a failure to write into one message that names `path`."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise HybridCBMError(f"Cannot write to {path}: {first_line(error)}.") from error


def require_writable(folder: Path) -> None:
    """Fail before a long run, not after it. Creates nothing."""
    existing = next(filter(Path.exists, [folder, *folder.absolute().parents]))
    with reporting_failure(folder):
        tempfile.TemporaryFile(dir=existing).close()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` only once it is whole."""
    with reporting_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Two writers of one path must not share a file.
        partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
        try:
            yield partial
            commit(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def commit(partial: Path, path: Path) -> None:
    """Rename a file once its content is safely on the disk."""
    with partial.open("r+b") as file:
        os.fsync(file.fileno())
    partial.replace(path)


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def assets_dir() -> Path:
    """The bundled files: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "_assets" if (package / "_assets").is_dir() else package.parent / "assets"


def cache_dir() -> Path:
    home = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.getenv("HYBRIDCBM_CACHE") or home / "hybridcbm")


def workspace_dir() -> Path:
    """Where the app keeps its user's work, unless a flag says otherwise."""
    usual = user_data_path("hybridcbm", appauthor=False) / "workspace"
    return Path(os.getenv("HYBRIDCBM_WORKSPACE") or usual)


def example_photos(of_all_models: bool = False) -> list[Path]:
    """Four bundled photos of unlike things, and perhaps those that only the app shows."""
    names = ("lion", *("cheetah", "cat") * of_all_models, "cup", "rocket", "astronaut")
    return [assets_dir() / "examples" / f"{name}.jpg" for name in names]
