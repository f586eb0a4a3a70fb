"""`--data`, in whichever form it comes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from hybridcbm.data.readers.class_files import YAML
from hybridcbm.data.readers.groups import OTHER_WAYS, Grouping, with_groups
from hybridcbm.data.readers.label_files import read_label_files
from hybridcbm.data.readers.label_sets import with_label_sets
from hybridcbm.data.readers.labels import without_unlabelled
from hybridcbm.data.readers.listing import ClassLevel, Columns, Listing
from hybridcbm.data.readers.other_tasks import unless_for_detection
from hybridcbm.data.readers.sorted_folders import is_part_of_a_sort, split_off_sorted, with_sorted
from hybridcbm.data.readers.split_names import split_in
from hybridcbm.data.readers.trees import is_zip, read_tree
from hybridcbm.data.readers.unpacked import read_unpacked
from hybridcbm.encoders.pictures import SUFFIXES
from hybridcbm.errors import HybridCBMError


@dataclass(frozen=True)
class DataSource:
    """`pictures` is where the paths in label files start. `classes` is `--classes`.

    `class_level` says which of nested folders name the classes, and that no label file does.
    `group_by` is a column, `folder:N` for a level of folders, or `name:PATTERN`.
    """

    data: Sequence[str]
    pictures: Path | None = None
    columns: Columns = field(default_factory=Columns)
    classes: str | None = None
    class_level: ClassLevel | None = None
    group_by: str | None = None
    multi_label: bool | None = None

    def read(self) -> Listing:
        grouping = Grouping.of(self.group_by)
        columns = replace(self.columns, group=grouping.column) if grouping.column else self.columns
        paths = [Path(name) for name in self.data]
        if self.class_level is not None:
            _require_only_folders(paths, columns)
        paths = [path.parent if _stands_for_its_folder(path, paths) else path for path in paths]
        listing, sorted_listings = self._read(paths, columns, grouping.level)
        listing = with_label_sets(listing, self.multi_label)
        listing = _split_by_file_names(without_unlabelled(listing, self.classes))
        listing = with_sorted(listing, sorted_listings)
        if not listing.examples:
            example = " ({}: {})".format(*listing.skipped[0]) if listing.skipped else ""
            raise HybridCBMError(
                f"{listing.source} has no labelled pictures{example}. Put each class's pictures "
                "in a folder of its own, or give a file of paths and labels."
            )
        roots = [path if _holds_files(path) else self.pictures or path.parent for path in paths]
        return replace(with_groups(listing, grouping, roots), group_by=self.group_by)

    def _read(
        self, paths: list[Path], columns: Columns, group_level: int | None
    ) -> tuple[Listing, list[Listing]]:
        """The pictures that people labelled, and those of each folder that a model sorted."""
        if missing := next((path for path in paths if not path.exists()), None):
            if len(paths) > 1 or not _is_hub_id(self.data[0]):
                raise HybridCBMError(f"There is no file or folder {missing}.")
            from hybridcbm.data.readers.parquet import read_hub_dataset

            return read_hub_dataset(self.data[0], columns), []
        if len(paths) == 1 and paths[0].is_dir() and self.class_level is None:
            paths = _parquet_files(paths[0]) or paths
        if all(path.suffix.lower() == ".parquet" for path in paths):
            from hybridcbm.data.readers.parquet import read_parquet

            return read_parquet(paths, self.pictures, columns), []
        if not any(map(_holds_files, paths)):
            if paths[0].suffix.lower() in SUFFIXES:
                raise HybridCBMError(f"{paths[0]} is one picture. Give a folder of class folders.")
            read = partial(read_label_files, paths, self.pictures, columns)
            return unless_for_detection(read, [(path, None) for path in paths]), []
        return self._read_folders(paths, columns, group_level)

    def _read_folders(
        self, paths: list[Path], columns: Columns, group_level: int | None
    ) -> tuple[Listing, list[Listing]]:
        if not all(map(_holds_files, paths)):
            raise HybridCBMError("--data takes folders and zips, or label files, but not both.")
        if self.pictures:
            raise HybridCBMError(
                f"{paths[0]} holds pictures. --pictures goes with a label file as --data."
            )
        trees, sorted_listings, source = [], [], ", ".join(map(str, paths))
        for path in paths:
            rest, found = split_off_sorted(read_tree(path))
            sorted_listings += found
            if rest.pictures or not found:
                trees.append(rest)
        if trees:
            listing = read_unpacked(trees, columns, self.class_level, group_level)
            return replace(listing, source=source) if sorted_listings else listing, sorted_listings
        if columns != Columns() or self.class_level is not None or group_level:
            raise HybridCBMError(
                f"{source} was sorted into a folder for each class, so it has no columns or levels "
                "to choose. --group-by 'name:PATTERN' groups its pictures by their names."
            )
        return Listing(source), sorted_listings


def _holds_files(path: Path) -> bool:
    return path.is_dir() or is_zip(path)


def _stands_for_its_folder(path: Path, all_paths: Sequence[Path]) -> bool:
    is_yaml = len(all_paths) == 1 and path.suffix.lower() in YAML and path.is_file()
    return is_yaml or is_part_of_a_sort(path)


def _require_only_folders(paths: Sequence[Path], columns: Columns) -> None:
    if columns != Columns():
        raise HybridCBMError(
            "--class-level takes the classes from folders, so the flags that name columns do not "
            f"apply. {OTHER_WAYS}"
        )
    if other := next((path for path in paths if not _holds_files(path)), None):
        raise HybridCBMError(f"--class-level goes with folders and zips, and {other} is neither.")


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
