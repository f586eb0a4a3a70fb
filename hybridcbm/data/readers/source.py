"""`--data`, in whichever form it comes: class folders, label files, or a set on the Hub."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hybridcbm.data.readers import folders, tables
from hybridcbm.data.readers.classes import YAML, with_yaml_names, without_placeholders
from hybridcbm.data.readers.groups import OTHER_WAYS, parse_grouping, with_groups
from hybridcbm.data.readers.label_columns import from_tables, has_classes, path_column
from hybridcbm.data.readers.label_files import read_hub_tables, read_table
from hybridcbm.data.readers.listing import ClassLevel, Columns, Listing
from hybridcbm.data.readers.sorted_folders import RECORD, TABLE, split_off_sorted, with_sorted
from hybridcbm.data.readers.tables import TABLE_SUFFIXES, Table
from hybridcbm.data.readers.trees import (
    File,
    Finder,
    Tree,
    is_picture_name,
    is_zip,
    read_tree,
    sidecars,
    suffix_of,
)
from hybridcbm.encoders.pictures import Packed
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import first_few, spelling

log = logging.getLogger(__name__)
_LABEL_SUFFIXES = (*TABLE_SUFFIXES, ".parquet", ".jsonl", ".json", ".txt")
# The marks of COCO, LabelMe, Label Studio, CreateML, Pascal VOC, CVAT, a table, and YOLO.
_BOXES = re.compile(
    r'"(bbox|segmentation|shapes|(rectangle|polygon|brush)labels|coordinates)"+\s*:'
    r"|<(bndbox|box|polygon)\b|\A.{0,999}\b(x_?min\b.{0,99}\by_?min|bbox)"
    r"|\A\s*\d+( +[\d.e-]+){4}|\A\S+ \d+(,\d+){4}",
    re.I,
)


@dataclass(frozen=True)
class DataSource:
    """Where the labelled pictures are, and the user's word on how to read them.

    `pictures` is where the paths in label files start, and `classes` is `--classes`.
    `class_level` says which of nested folders name the classes, and that no label file does.
    `group_by` is a column, `folder:N` for a level of folders, or `name:PATTERN`.
    """

    data: Sequence[str]
    pictures: Path | None = None
    columns: Columns = Columns()  # noqa: RUF009 - it is a tuple.
    classes: str | None = None
    class_level: ClassLevel | None = None
    group_by: str | None = None
    multi_label: bool | None = None

    def read(self) -> Listing:
        paths, grouping = list(map(_folder_it_stands_for, self.data)), parse_grouping(self.group_by)
        columns = self.columns._replace(group=grouping.column or self.columns.group)
        roots = [path for path in paths if path.is_dir() or is_zip(path)]
        self._check(paths, roots, columns)
        trees = list(map(read_tree, roots))
        sorted_listings = [listing for tree in trees for listing in split_off_sorted(tree)]
        trees = [tree for tree in trees if tree.pictures or not sorted_listings]
        if roots and not trees and (any(columns) or self.class_level or grouping.level):
            raise HybridCBMError(
                f"{roots[0]} was sorted into a folder for each class, so it has no columns or "
                "levels to choose.",
                "--group-by 'name:PATTERN' groups its pictures by their names.",
            )
        boxes = _file_with_boxes([f for tree in trees for f in tree.other_files.values()] or paths)
        try:
            if trees:
                listing = self._from_trees(trees, columns, grouping.level)
            else:
                listing = (
                    Listing(", ".join(self.data))
                    if roots
                    else self._from_label_files(paths, columns)
                )
        except HybridCBMError as error:
            if boxes:
                cause = f"{_for_detection(boxes)} Read as classes: {error.message}"
                raise HybridCBMError(cause, error.advice) from error
            raise
        if boxes and len(listing.codes()) < 2:
            raise HybridCBMError(_for_detection(boxes))
        if boxes:
            log.warning("%s holds boxes or outlines. Only whole pictures are classified.", boxes)

        listing.group_by = self.group_by
        listing.is_multi_label |= bool(self.multi_label)
        listing = folders.with_splits_from_paths(without_placeholders(listing, self.classes))
        listing = with_sorted(listing, sorted_listings)
        if not listing.examples:
            raise HybridCBMError(
                f"{listing.source} has no labelled pictures{listing.skipped_note()}. Put each "
                "class's pictures in a folder of its own, or give a file of paths and labels."
            )
        roots = roots or [self.pictures or path.parent for path in paths]
        return with_groups(listing, self.group_by, roots)

    def _check(self, paths: list[Path], roots: list[Path], columns: Columns) -> None:
        """Refuse paths and flags that do not go together."""
        for path in paths:
            if not path.exists() and not self._is_on_the_hub():
                raise HybridCBMError(f"There is no file or folder {path}.")
            if is_picture_name(path) and path.is_file():
                raise HybridCBMError(f"{path} is one picture. Give a folder of class folders.")
        if roots and (roots != paths or self.pictures):
            raise HybridCBMError(
                f"{roots[0]} holds pictures, and is read by itself.",
                "--data takes folders and zips, or label files, but not both, and --pictures goes "
                "with label files.",
            )
        if self.class_level is not None and (not roots or any(columns)):
            raise HybridCBMError(
                f"A level of folders cannot give the classes of {paths[0]} here.",
                f"--class-level goes with folders and zips, and with no column. {OTHER_WAYS}",
            )

    def _is_on_the_hub(self) -> bool:
        name, *others = self.data
        is_local = (
            suffix_of(name) in (*_LABEL_SUFFIXES, *YAML, ".zip") or Path(name).parent.is_dir()
        )
        is_id = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", name)
        return bool(is_id and not is_local and not others)

    def _from_label_files(self, paths: list[Path], columns: Columns) -> Listing:
        if self._is_on_the_hub():
            finder = Finder(Path())
            found = [(table, finder) for table in read_hub_tables(self.data[0], finder)]
        else:
            finders = {root: Finder(root) for root in (self.pictures or p.parent for p in paths)}
            pairs = [(path, finders[self.pictures or path.parent]) for path in paths]
            found = [(read_table(path, columns, finder), finder) for path, finder in pairs]
        return from_tables(found, columns, self.multi_label)

    def _from_trees(self, trees: list[Tree], columns: Columns, group_level: int | None) -> Listing:
        """The pictures of folders and zips, with the classes of their folders or label files."""
        listing = self._from_tables_inside(trees, columns) if self.class_level is None else None
        listing = listing or folders.from_trees(trees, self.class_level, group_level)
        return with_yaml_names(listing, trees[0])

    def _from_tables_inside(self, trees: list[Tree], columns: Columns) -> Listing | None:
        """The pictures as the label files among them list them, or None if the folders decide."""
        paths = folders.trained_paths(folders.places_in(trees))
        has_folders = sum(folders.plain_split(p[-1]) not in ("val", "test") for p in paths) > 1
        is_needed = any(columns) or not has_folders
        found = [pair for tree in trees for pair in _label_tables(tree, columns, is_needed)]
        if columns.label:
            giving = [pair for pair in found if pair[0].headed([tables.heading(columns.label)])]
        else:
            giving = [pair for pair in found if has_classes(pair[0])]
        exports = [pair for pair in giving if _is_export(pair[0].name)]
        if any(columns) and not (found and (columns.label or giving or not has_folders)):
            raise HybridCBMError(
                f"{trees[0].root} holds folders, which have no columns.",
                f"Give a label file whose column of classes --label-column names. {OTHER_WAYS}",
            )
        if not (exports or (found and is_needed)):
            _doubt_unused([table for table, _ in found], trees)
            return None
        used = exports or (giving if columns.label else []) or found
        listing = from_tables(used, columns, self.multi_label)
        told = {str(example.picture) for example in listing.examples + listing.others}
        told.update(file for file, _ in listing.skipped)
        for tree in trees:
            listing.skipped += tree.skipped
            for picture in tree.pictures.values():
                if str(picture) not in told:
                    listing.skip(picture, "no label file gives its class")
        return listing


def _folder_it_stands_for(name: str) -> Path:
    """The folder of a `data.yaml`, or of the files that `sort` wrote. Any other path as it is."""
    path = Path(name)
    is_of_a_sort = path.name in (TABLE, RECORD) and (path.parent / RECORD).is_file()
    return path.parent if is_of_a_sort or (suffix_of(path) in YAML and path.is_file()) else path


def _is_export(file: object) -> bool:
    """Whether it is Hugging Face's or Roboflow's label file, which overrules the folders."""
    return bool(re.search(r"(^|[/\\])(metadata|_classes)\.\w+$", str(file), re.I))


def _label_tables(tree: Tree, columns: Columns, is_needed: bool) -> Iterator[tuple[Table, Finder]]:
    """The files that list pictures of this tree, and say something of each."""
    counts, notes = Counter(map(suffix_of, tree.other_files.values())), sidecars(tree)
    for parts, file in tree.other_files.items():
        suffix = suffix_of(parts[-1])
        # Many files of a kind each describe one picture. A submission form has made-up labels.
        is_rare = counts[suffix] <= 30 or suffix == ".parquet" or _is_export(parts[-1])
        is_other = parts in notes or "submission" in parts[-1].casefold()
        if suffix not in _LABEL_SUFFIXES or is_other or not is_rare:
            continue
        path = Path(str(file))
        finder = Finder(path.parent, tree)
        try:
            table = read_table(path, columns, finder, file if isinstance(file, Packed) else None)
            sample = table.cells[path_column(table)].iloc[:: len(table.cells) // 12 + 1]
        except HybridCBMError as error:
            if suffix in (".json", ".txt"):  # Most of these are something else.
                continue
            if is_needed or _is_export(file):
                raise
            log.warning("Not used: %s", error.message)
            continue
        is_about_them = table.picture_column or sample.map(finder.find).map(bool).mean() >= 0.5
        if table.width > 1 and is_about_them:
            yield table, finder


def _doubt_unused(unused: list[Table], trees: list[Tree]) -> None:
    """Warn of label files beside class folders. Refuse if an export's column may be the class."""
    names = {spelling(name) for tree in trees for folder in tree.folders for name in folder}
    for table in unused:
        values = {c: sorted(set(table.cells[c].map(str)) - {""}) for c in table.header}
        values = {
            c: v for c, v in values.items() if len(v) > 1 and not all(map(folders.split_in, v))
        }
        agrees = any(names.issuperset(map(spelling, own)) for own in values.values())
        # Classes repeat, and captions do not.
        choices = [
            f"--label-column {column!r} gives {first_few(own)}"
            for column, own in values.items()
            if 2 * len(own) <= len(table.cells)
        ]
        if choices and _is_export(table.name) and not agrees:
            raise HybridCBMError(
                f"{table.name} and the folders could both give the classes.",
                f"{'; '.join(choices + folders.level_choices(trees))}.",
            )
        advice = {"advice": "To use it, give it as --data."}
        log.warning(
            "%s lists pictures, but is not used: the folders are.", table.name, extra=advice
        )


def _file_with_boxes(files: Sequence[File]) -> File | None:
    """A file of boxes or outlines, if there is one among a few of each kind."""
    suffixes = list(map(suffix_of, files))
    for kind in (*TABLE_SUFFIXES, ".json", ".jsonl", ".xml", ".txt"):
        of_a_kind = [file for file, suffix in zip(files, suffixes, strict=True) if suffix == kind]
        for file in of_a_kind[:: len(of_a_kind) // 12 + 1]:
            with suppress(HybridCBMError):
                if _BOXES.search(tables.read_text(file)):
                    return file
    return None


def _for_detection(file: File) -> str:
    return (
        f"{file} holds boxes or outlines, as an export for object detection does. A classifier "
        "needs one class for each whole picture: export the data for classification, or crop each "
        "object into its class's folder."
    )
