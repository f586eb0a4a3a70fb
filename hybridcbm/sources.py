"""Finding a model or a translator: by folder, by bundled name, or on the Hub."""

import os
import re
from pathlib import Path

from hybridcbm.archive import unzipped
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.limits import require_at_most
from hybridcbm.paths import assets_dir
from hybridcbm.storage import Format


def bundled(stored: Format) -> list[str]:
    return [path.name for path in sorted(assets_dir().iterdir()) if stored.is_in(path)]


def locate(source: str | os.PathLike[str], stored: Format) -> Path:
    """The local folder of `source`, downloading it if it is a Hub id."""
    name, folder = os.fspath(source), Path(source)
    # A folder of pictures called "cifar10" must not hide the bundled model.
    if name in bundled(stored) and not stored.is_in(folder):
        return assets_dir() / name
    if folder.is_file() and folder.suffix.lower() == ".zip":
        return unzipped(folder, stored)
    if folder.exists():
        return folder
    if not is_hub_id(name) or folder.parent.is_dir():
        known = ", ".join(bundled(stored))
        raise HybridCBMError(f"There is no folder {name}, and it is not a bundled name ({known}).")
    return from_hub(name, stored)


def is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name))


def from_hub(name: str, stored: Format, most_bytes: int | None = None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        if most_bytes:
            files = snapshot_download(name, allow_patterns=stored.patterns, dry_run=True)
            require_at_most(sum(file.file_size for file in files), most_bytes, "bytes", "it")
        return Path(snapshot_download(name, allow_patterns=stored.patterns))
    except Exception as error:  # The client's errors, and its transport's, share no narrower type.
        raise HybridCBMError(
            f"There is no folder {name}, and the Hub did not supply it: {first_line(error)}."
        ) from error
