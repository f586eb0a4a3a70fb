"""`--data`, in whichever form it comes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from hybridcbm.data.readers.class_files import YAML
from hybridcbm.data.readers.label_files import read_label_files
from hybridcbm.data.readers.labels import without_unlabelled
from hybridcbm.data.readers.listing import ClassLevel, Columns, Listing
from hybridcbm.data.readers.other_tasks import unless_for_detection
from hybridcbm.data.readers.split_names import split_in
from hybridcbm.data.readers.trees import is_zip
from hybridcbm.data.readers.unpacked import read_unpacked
from hybridcbm.encoders.pictures import SUFFIXES
from hybridcbm.errors import HybridCBMError


@dataclass(frozen=True)
class DataSource:
    """`pictures` is where the paths in label files start. `classes` is `--classes`.

    `class_level` says which of nested folders name the classes, and that no label file does.
    """

    data: Sequence[str]
    pictures: Path | None = None
    columns: Columns = field(default_factory=Columns)
    classes: str | None = None
    class_level: ClassLevel | None = None

    def read(self) -> Listing:
        listing = _split_by_file_names(without_unlabelled(self._read(), self.classes))
        if not listing.examples:
            example = " ({}: {})".format(*listing.skipped[0]) if listing.skipped else ""
            raise HybridCBMError(
                f"{listing.source} has no labelled pictures{example}. Put each class's pictures "
                "in a folder of its own, or give a file of paths and labels."
            )
        return listing

    def _read(self) -> Listing:
        paths = [Path(name) for name in self.data]
        if self.class_level is not None:
            self._require_only_folders(paths)
        if missing := next((path for path in paths if not path.exists()), None):
            if len(paths) > 1 or not _is_hub_id(self.data[0]):
                raise HybridCBMError(f"There is no file or folder {missing}.")
            from hybridcbm.data.readers.parquet import read_hub_dataset

            return read_hub_dataset(self.data[0], self.columns)
        if len(paths) == 1 and paths[0].suffix.lower() in YAML:  # It lies in the data's folder.
            paths = [paths[0].parent]
        if len(paths) == 1 and paths[0].is_dir() and self.class_level is None:
            paths = _parquet_files(paths[0]) or paths
        if all(path.suffix.lower() == ".parquet" for path in paths):
            from hybridcbm.data.readers.parquet import read_parquet

            return read_parquet(paths, self.pictures, self.columns)
        if not any(path.is_dir() or is_zip(path) for path in paths):
            if paths[0].suffix.lower() in SUFFIXES:
                raise HybridCBMError(f"{paths[0]} is one picture. Give a folder of class folders.")
            read = partial(read_label_files, paths, self.pictures, self.columns)
            return unless_for_detection(read, [(path, None) for path in paths])
        if not all(path.is_dir() or is_zip(path) for path in paths):
            raise HybridCBMError("--data takes folders and zips, or label files, but not both.")
        if self.pictures:
            raise HybridCBMError(
                f"{paths[0]} holds pictures. --pictures goes with a label file as --data."
            )
        return read_unpacked(paths, self.columns, self.class_level)

    def _require_only_folders(self, paths: Sequence[Path]) -> None:
        if self.columns != Columns():
            raise HybridCBMError(
                "--class-level takes the classes from folders, so --group-by and the column flags "
                "do not apply."
            )
        if other := next((path for path in paths if not (path.is_dir() or is_zip(path))), None):
            raise HybridCBMError(
                f"--class-level goes with folders and zips, and {other} is neither."
            )


def _split_by_file_names(listing: Listing) -> Listing:
    """If every picture is named for a split, as `train_1.jpg` and `test_1.jpg` are."""
    sides = [split_in(Path(str(example.picture)).stem) for example in listing.examples]
    pairs = list(zip(listing.examples, sides, strict=True))
    if any(example.split or not side for example, side in pairs):
        return listing
    trained, held_out = (
        {e.code for e, side in pairs if (side == "train") is is_it} for is_it in (True, False)
    )
    if not trained & held_out:
        return listing
    examples = [example._replace(split=side) for example, side in pairs]
    return replace(listing, examples=examples, split_origin="the pictures' names")


def _is_hub_id(name: str) -> bool:
    is_file = Path(name).suffix.lower() in (
        ".csv",
        ".tsv",
        ".txt",
        ".json",
        ".jsonl",
        ".zip",
        ".parquet",
        *YAML,
    )
    shaped = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", name)
    return bool(shaped) and not is_file and not Path(name).parent.is_dir()


def _parquet_files(folder: Path) -> list[Path]:
    """Those of a downloaded data set, unless the folder has pictures of its own."""
    files = sorted([*folder.glob("*.parquet"), *folder.glob("*/*.parquet")])
    has_pictures = files and any(path.suffix.lower() in SUFFIXES for path in folder.glob("*/**/*"))
    return [] if has_pictures else files
