"""Finding a model or a translator: by folder, by bundled name, or on the Hub."""

import os
from pathlib import Path, PureWindowsPath

from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime import hub
from hybridcbm.runtime.archive import unzipped
from hybridcbm.runtime.files import assets_dir
from hybridcbm.runtime.formats import Format

Source = str | os.PathLike[str]


def bundled(stored: Format) -> list[str]:
    return [path.name for path in sorted(assets_dir().iterdir()) if stored.is_in(path)]


def locate(source: Source, stored: Format) -> Path:
    """The local folder of `source`, downloading it if it is a Hub id."""
    name, folder = os.fspath(source), Path(source)
    # A folder of pictures called "cifar10" must not hide the bundled model.
    if name in bundled(stored) and not stored.is_in(folder):
        return assets_dir() / name
    if folder.is_file() and folder.suffix.lower() == ".zip":
        return unzipped(folder, stored)
    if folder.exists():
        return folder
    if not is_hub_id(name) or (folder.parent.is_dir() and "@" not in name):
        known = ", ".join(bundled(stored))
        raise HybridCBMError(f"There is no folder {name}, and it is not a bundled name ({known}).")
    return from_hub(name, stored)


def is_hub_id(name: str) -> bool:
    """`owner/name`, or `owner/name@revision`."""
    repo, at, revision = name.partition("@")
    return hub.is_repo(repo) and (not at or hub.is_revision(revision))


def is_path(name: str) -> bool:
    """Of a stored name, from any system. Folders are stored as absolute paths."""
    return bool(PureWindowsPath(name).anchor)


def with_revision(source: Source, revision: str | None) -> str:
    name = os.fspath(source)
    if revision is None:
        return name
    if not hub.is_repo(name):
        raise HybridCBMError(f"A revision needs a Hub id, owner/name, and {name} is not one.")
    if not hub.is_revision(revision):
        raise HybridCBMError(f"{revision!r} is not the name of a branch, a tag or a commit.")
    return f"{name}@{revision}"


def lasting_name(source: Source, folder: Path, pinned: bool = False) -> str:
    """A name for what `locate` found that holds in any working folder.

    If `pinned`, a Hub id goes on meaning this commit.
    """
    name = os.fspath(source)
    if Path(name).exists():
        return str(Path(name).resolve())
    if not is_hub_id(name):
        return str(folder)
    return f"{name.partition('@')[0]}@{folder.name}" if pinned else name


def from_hub(name: str, stored: Format, most_bytes: int | None = None) -> Path:
    """`most_bytes` marks a visitor's choice, which must not be opened with the owner's token."""
    repo, _, revision = name.partition("@")
    folder = hub.download(repo, revision or None, stored.patterns, most_bytes)
    stored.fields(folder, name)
    return folder
