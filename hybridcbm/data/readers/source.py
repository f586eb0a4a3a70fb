"""`--data`, in whichever form it comes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hybridcbm.data.readers.folders import read_class_folders
from hybridcbm.data.readers.label_files import read_label_files
from hybridcbm.data.readers.listing import Columns, Listing
from hybridcbm.data.readers.trees import is_zip
from hybridcbm.encoders.pictures import SUFFIXES
from hybridcbm.errors import HybridCBMError


@dataclass(frozen=True)
class DataSource:
    """`pictures` is where the paths in label files start."""

    data: Sequence[str]
    pictures: Path | None = None
    columns: Columns = field(default_factory=Columns)

    def read(self) -> Listing:
        listing = self._read()
        if not listing.examples:
            example = " ({}: {})".format(*listing.skipped[0]) if listing.skipped else ""
            raise HybridCBMError(
                f"{listing.source} has no labelled pictures{example}. Put each class's pictures "
                "in a folder of its own, or give a file of paths and labels."
            )
        return listing

    def _read(self) -> Listing:
        paths = [Path(name) for name in self.data]
        if missing := next((path for path in paths if not path.exists()), None):
            if len(paths) > 1 or not _is_hub_id(self.data[0]):
                raise HybridCBMError(f"There is no file or folder {missing}.")
            from hybridcbm.data.readers.parquet import read_hub_dataset

            return read_hub_dataset(self.data[0], self.columns)
        if len(paths) == 1 and paths[0].is_dir():
            paths = _parquet_files(paths[0]) or paths
        if all(path.suffix.lower() == ".parquet" for path in paths):
            from hybridcbm.data.readers.parquet import read_parquet

            return read_parquet(paths, self.pictures, self.columns)
        if not any(path.is_dir() or is_zip(path) for path in paths):
            if paths[0].suffix.lower() in SUFFIXES:
                raise HybridCBMError(f"{paths[0]} is one picture. Give a folder of class folders.")
            return read_label_files(paths, self.pictures, self.columns)
        if len(paths) > 1:
            raise HybridCBMError("--data takes one folder or zip, or several label files.")
        if self.pictures or self.columns != Columns():
            raise HybridCBMError(
                f"{paths[0]} holds folders, which have no columns. --pictures, --group-by and the "
                "column flags go with a label file as --data."
            )
        return read_class_folders(paths[0])


def _is_hub_id(name: str) -> bool:
    is_file = Path(name).suffix.lower() in (".csv", ".tsv", ".txt", ".json", ".zip", ".parquet")
    shaped = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", name)
    return bool(shaped) and not is_file and not Path(name).parent.is_dir()


def _parquet_files(folder: Path) -> list[Path]:
    """Those of a downloaded data set, unless the folder has pictures of its own."""
    files = sorted([*folder.glob("*.parquet"), *folder.glob("*/*.parquet")])
    has_pictures = files and any(path.suffix.lower() in SUFFIXES for path in folder.glob("*/**/*"))
    return [] if has_pictures else files
