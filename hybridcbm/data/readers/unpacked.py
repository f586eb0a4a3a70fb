"""A folder or a zip as it comes: class folders, or pictures with the label files beside them."""

import logging
from collections.abc import Iterator
from pathlib import Path

from hybridcbm import limits
from hybridcbm.budgets import A_GLANCE, SMALL_SAMPLE
from hybridcbm.data.readers import tables
from hybridcbm.data.readers.class_files import code_key, yaml_classes
from hybridcbm.data.readers.finder import Finder
from hybridcbm.data.readers.folders import from_trees, level_choices
from hybridcbm.data.readers.groups import OTHER_WAYS
from hybridcbm.data.readers.label_columns import has_classes, possible_class_columns
from hybridcbm.data.readers.label_files import from_tables, read_table
from hybridcbm.data.readers.listing import ClassLevel, Columns, Listing, is_integer
from hybridcbm.data.readers.other_tasks import file_with_boxes, unless_for_detection
from hybridcbm.data.readers.sidecars import sidecars
from hybridcbm.data.readers.split_folders import places
from hybridcbm.data.readers.split_names import plain_split
from hybridcbm.data.readers.tables import Table
from hybridcbm.data.readers.trees import Tree
from hybridcbm.encoders.pictures import Packed
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import some

log = logging.getLogger(__name__)

Found = list[tuple[Table, Finder]]
_SUFFIXES = (*tables.TABLE_SUFFIXES, ".parquet", ".jsonl", ".json", ".txt")
# Hugging Face's and Roboflow's: where one of these gives classes, the folders mean nothing.
_OVERRULE_FOLDERS = ("metadata", "_classes")
# More files of one kind than this each describe one picture, and are no lists of labels.
_MOST_OF_A_KIND = 30


def read_unpacked(
    trees: list[Tree], columns: Columns, level: ClassLevel | None, group_level: int | None
) -> Listing:
    """The folders at `group_level` name groups, and so no classes."""
    files = [file for tree in trees for file in tree.other_paths()]
    if level is not None:
        listing = from_trees(trees, level)
    elif _has_class_folders(trees):
        listing = _from_class_folders_or_tables(trees, columns, group_level)
        if marked := file_with_boxes(files):
            log.warning("%s holds boxes or outlines. Only whole pictures are classified.", marked)
    else:
        listing = unless_for_detection(lambda: _from_tables_if_any(trees, columns), files)
    _name_from_yaml(listing, trees[0])
    return listing


def _from_class_folders_or_tables(
    trees: list[Tree], columns: Columns, group_level: int | None
) -> Listing:
    has_flags = columns != Columns()
    found = [each for tree in trees for each in _label_tables(tree, columns, has_flags)]
    with_classes = [table for table, _ in found if has_classes(table)]
    if columns.label or any(has_flags or _is_export(table.where) for table in with_classes):
        return _from_tables(trees, found, columns)
    if has_flags:
        raise _no_columns(trees)
    if exported := [table for table, _ in found if _is_export(table.where)]:
        _require_no_other_classes(trees, [t for t in exported if t.header == exported[0].header])
    for table, _ in found:
        message = (
            "%s lists pictures, but is not used: the folders are. To use it, give it as --data."
        )
        log.warning(message, table.where)
    return from_trees(trees, group_level=group_level)


def _from_tables_if_any(trees: list[Tree], columns: Columns) -> Listing:
    found = [each for tree in trees for each in _label_tables(tree, columns, is_needed=True)]
    if found or columns != Columns():
        return _from_tables(trees, found, columns)
    return from_trees(trees)


def _from_tables(trees: list[Tree], found: Found, columns: Columns) -> Listing:
    if not found:
        raise _no_columns(trees)

    def gives_classes(table: Table) -> bool:
        return table.has_column(columns.label) if columns.label else has_classes(table)

    giving = [each for each in found if gives_classes(each[0])]
    exported = [each for each in giving if _is_export(each[0].where)]
    listing = from_tables(exported or (giving if columns.label else []) or found, columns)
    listed = {str(example.picture) for example in listing.examples}
    told = {cause for _, cause in listing.skipped}
    for tree in trees:
        listing.skipped += tree.skipped
        for parts, picture in tree.pictures.items():
            if str(picture) not in listed and f"{parts[-1]!r} has no class" not in told:
                listing.skip(picture, "no label file gives its class")
    return listing


def _no_columns(trees: list[Tree]) -> HybridCBMError:
    return HybridCBMError(
        f"{trees[0].root} holds folders, which have no columns. The flags that name columns go "
        f"with a label file that has a column of classes, which --label-column names. {OTHER_WAYS}"
    )


def _require_no_other_classes(trees: list[Tree], parts: list[Table]) -> None:
    """A metadata file's column may hold the classes, or only a fact such as the photographer."""
    whole = Table(parts[0].where, parts[0].header, [row for part in parts for row in part.rows])
    folders = {name for tree in trees for folder in tree.folders for name in folder}
    if possible := possible_class_columns(whole, folders):
        by_column = [f"--label-column {name!r} gives {some(values)}" for name, values in possible]
        raise HybridCBMError(
            f"{whole.where} and the folders could both give the classes. "
            f"{'; '.join([*by_column, *level_choices(trees)])}."
        )


def _is_export(file: str | Path) -> bool:
    return Path(file).stem.casefold() in _OVERRULE_FOLDERS


def _has_class_folders(trees: list[Tree]) -> bool:
    classes = {
        place.path
        for tree in trees
        for place in places({parts[:-1] for parts in tree.pictures}).values()
        if place.path and place.split in (None, "train") and not place.stray
    }
    return sum(plain_split(path[-1]) not in ("val", "test") for path in classes) > 1


def _label_tables(tree: Tree, columns: Columns, is_needed: bool) -> Iterator[tuple[Table, Finder]]:
    """The files that list pictures of this tree, and say something of each."""
    named_like_sidecars = {Path(tree.name(parts)) for parts in sidecars(tree)}
    for path, packed in _possible_label_files(tree):
        finder = Finder(path.parent, tree)
        try:
            table = read_table(path, columns, finder, packed)
        except HybridCBMError as error:
            if path.suffix.lower() in (".json", ".txt"):  # Most of these are something else.
                continue
            if is_needed or _is_export(path):
                raise
            log.warning("Not used: %s", error)
            continue
        # A sidecar names its one picture too. Photo libraries cut the names of their JSON short.
        may_be_a_sidecar = path in named_like_sidecars or path.suffix.lower() == ".json"
        if table.width > 1 and _lists_pictures(table, finder, least=2 if may_be_a_sidecar else 1):
            yield table, finder


def _possible_label_files(tree: Tree) -> Iterator[tuple[Path, Packed | None]]:
    # A competition's submission form has made-up labels.
    files = [each for each in tree.other_paths() if "submission" not in each[0].stem.casefold()]
    for suffix in _SUFFIXES:
        of_a_kind = [(path, packed) for path, packed in files if path.suffix.lower() == suffix]
        is_one_a_picture = len(of_a_kind) > _MOST_OF_A_KIND
        yield from (each for each in of_a_kind if not is_one_a_picture or _is_export(each[0]))


def _lists_pictures(table: Table, finder: Finder, least: int) -> bool:
    rows = table.rows[:: len(table.rows) // A_GLANCE + 1]
    for column in range(min(table.width, SMALL_SAMPLE)):
        found = [own[0] for row in rows if (own := finder.find(row.at(column)))]
        if 2 * len(found) >= len(rows) and len(set(found)) >= least:
            return True
    return False


def _name_from_yaml(listing: Listing, tree: Tree) -> None:
    """Roboflow's and Ultralytics' file says what the numbers stand for."""
    codes = listing.codes()
    found = [
        parts for parts in tree.other_files if parts[-1].casefold() in ("data.yaml", "data.yml")
    ]
    if len(found) == 1 and all(is_integer(listing.names.get(code, code)) for code in codes):
        path, file = Path(tree.name(found[0])), tree.other_files[found[0]]
        text = tables.read_text(
            path, limits.PHRASE_FILE_BYTES, file if isinstance(file, Packed) else None
        )
        names = {code_key(str(entry.code)): entry.name for entry in yaml_classes(path, text)}
        listing.names |= {code: names[code_key(code)] for code in codes if code_key(code) in names}
