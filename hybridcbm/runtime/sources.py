"""Finding a stored model or translator by its name: bundled, a folder, a zip, or a Hub id."""

import os
import re
import shutil
import zipfile
from pathlib import Path, PureWindowsPath

from hybridcbm import limits
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime import hub
from hybridcbm.runtime.files import assets_dir, cache_dir, digest_of_file, replacing
from hybridcbm.runtime.formats import Format

Source = str | os.PathLike[str]


def bundled(stored: Format) -> list[str]:
    """The names of what comes with the package in this format."""
    return [path.name for path in sorted(assets_dir().iterdir()) if stored.is_in(path)]


def locate(source: Source, stored: Format) -> Path:
    """The local folder of `source`, which is unzipped or downloaded if need be."""
    name, folder = os.fspath(source), Path(source)
    # A folder of pictures called "cifar10" must not hide the bundled model.
    if name in bundled(stored) and not stored.is_in(folder):
        return assets_dir() / name
    if folder.is_file() and folder.suffix.lower() == ".zip":
        return unzip(folder, stored)
    if folder.exists():
        return folder
    if not is_hub_id(name) or (folder.parent.is_dir() and "@" not in name):
        known = ", ".join(bundled(stored))
        raise HybridCBMError(f"There is no folder {name}, and it is not a bundled name ({known}).")
    return from_hub(name, stored)


def holds(name: str, stored: Format) -> bool:
    """Whether the name is that of a folder, a zip or something bundled in this format."""
    path = Path(name)
    if not path.is_file():
        return stored.is_in(path if path.exists() else assets_dir() / name)
    with path.open("rb") as file:  # Only the first name in it, since a zip of photos is large.
        return file.read(30 + len(stored.manifest)).endswith(stored.manifest.encode())


def is_hub_id(name: str) -> bool:
    """Whether the name is `owner/name` or `owner/name@revision`."""
    repo, at, revision = name.partition("@")
    # The client makes a path in its cache of the revision.
    return hub.is_repo(repo) and bool(not at or re.fullmatch(r"\w[\w.+-]*(/\w[\w.+-]*)*", revision))


def is_path(name: str) -> bool:
    """Whether a stored name is a folder's, on any system. Folders are stored as absolute paths."""
    return bool(PureWindowsPath(name).anchor)


def with_revision(source: Source, revision: str | None) -> str:
    """The name that `locate` takes for this revision of a Hub id."""
    if revision is None:
        return os.fspath(source)
    if not is_hub_id(name := f"{source}@{revision}"):
        raise HybridCBMError(
            f"A revision is a branch, a tag or a commit, and needs a Hub id: {name} is not "
            "owner/name@revision."
        )
    return name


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
    """The downloaded folder. `most_bytes` marks a visitor's choice, for which no token is used."""
    repo, _, revision = name.partition("@")
    folder = hub.download(repo, revision or None, stored.patterns, most_bytes)
    stored.fields(folder, name)
    return folder


def zip_folder(folder: Path, stored: Format, path: Path) -> None:
    """Write the format's files as one zip, with the manifest first."""
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for pattern in stored.patterns:
            for file in folder.glob(pattern):
                archive.write(file, file.name)


def unzip(
    path: Path, stored: Format, into: Path | None = None, most_bytes: int | None = None
) -> Path:
    """A folder with the format's files from the zip, since tensors are mapped from disk."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = {PureWindowsPath(entry.filename).name: entry for entry in archive.infolist()}
            names = list(filter(stored.owns, entries))
            if stored.manifest not in names:
                raise HybridCBMError(f"{path} is not a {stored.kind}: it has no {stored.manifest}.")
            size = sum(entries[name].file_size for name in names)
            limits.require_at_most(
                size, most_bytes or limits.ZIP_BYTES, "bytes when unpacked", path
            )
            folder = into or cache_dir() / "unzipped" / digest_of_file(path)[:16]
            for name in names:
                if not (folder / name).exists():
                    with replacing(folder / name) as partial, partial.open("wb") as target:
                        shutil.copyfileobj(archive.open(entries[name]), target)
    except (OSError, RuntimeError, zipfile.BadZipFile) as error:
        raise HybridCBMError(f"Cannot read the zip {path}: {first_line(error)}.") from error
    return folder
