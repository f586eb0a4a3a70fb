"""A stored folder as one zip, which is how the app hands a model over."""

import hashlib
import shutil
import zipfile
from fnmatch import fnmatch
from pathlib import Path

from hybridcbm import limits
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.files import cache_dir, replacing
from hybridcbm.runtime.formats import Format


def holds(path: Path, stored: Format) -> bool:
    """Whether this is such a zip. Only its first name is read, since a zip of photos is large."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(30 + len(stored.manifest)).endswith(stored.manifest.encode())


def zip_folder(folder: Path, stored: Format, path: Path) -> None:
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for file in (file for pattern in stored.patterns for file in sorted(folder.glob(pattern))):
            archive.write(file, file.name)


def unzipped(
    path: Path, stored: Format, into: Path | None = None, most_bytes: int | None = None
) -> Path:
    """Tensors are mapped from disk, so the format's own files are copied into the cache."""
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            own = {
                name: entry
                for entry in archive.infolist()
                for name in [entry.filename.replace("\\", "/").rpartition("/")[2]]
                if any(fnmatch(name, pattern) for pattern in stored.patterns)
            }
            if stored.manifest not in own:
                raise HybridCBMError(f"{path} is not a {stored.kind}: it has no {stored.manifest}.")
            size = sum(entry.file_size for entry in own.values())
            limits.require_at_most(
                size, most_bytes or limits.ZIP_BYTES, "bytes when unpacked", path
            )
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]
            folder = into or cache_dir() / "unzipped" / digest
            for name, entry in own.items():
                if not (folder / name).exists():
                    with replacing(folder / name) as partial, partial.open("wb") as target:
                        shutil.copyfileobj(archive.open(entry), target)
    except (OSError, RuntimeError, zipfile.BadZipFile) as error:
        raise HybridCBMError(f"Cannot read the zip {path}: {first_line(error)}.") from error
    return folder
