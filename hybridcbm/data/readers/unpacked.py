"""A folder or a zip as it comes: class folders, or pictures with the label files beside them."""

import logging
from collections.abc import Iterator
from pathlib import Path

from hybridcbm import limits
from hybridcbm.data.readers import tables
from hybridcbm.data.readers.class_files import code_key, yaml_classes
from hybridcbm.data.readers.finder import Finder
from hybridcbm.data.readers.folders import from_trees
from hybridcbm.data.readers.label_columns import has_classes
from hybridcbm.data.readers.label_files import from_tables, read_table
from hybridcbm.data.readers.listing import Columns, Listing, is_integer
from hybridcbm.data.readers.split_folders import places
from hybridcbm.data.readers.split_names import plain_split
from hybridcbm.data.readers.tables import Table
from hybridcbm.data.readers.trees import Tree, read_tree
from hybridcbm.encoders.pictures import Packed
from hybridcbm.errors import HybridCBMError

log = logging.getLogger(__name__)

_SUFFIXES = (*tables.TABLE_SUFFIXES, ".jsonl", ".json", ".txt")
# Hugging Face's and Roboflow's: where one of these gives classes, the folders mean nothing.
_OVERRULE_FOLDERS = ("metadata", "_classes")
_MOST_OF_A_KIND, _SAMPLE = 30, 20


def read_unpacked(roots: list[Path], columns: Columns) -> Listing:
    trees = [read_tree(root) for root in roots]
    by_folders = _has_class_folders(trees)
    found = [each for tree in trees for each in _label_tables(tree, columns, not by_folders)]
    exported = [
        (table, finder)
        for table, finder in found
        if Path(table.where).stem.casefold() in _OVERRULE_FOLDERS and has_classes(table)
    ]
    if found and (exported or not by_folders):
        listing = from_tables(exported or found, columns)
        listed = {str(example.picture) for example in listing.examples}
        told = {cause for _, cause in listing.skipped}
        for tree in trees:
            listing.skipped += tree.skipped
            for parts, picture in tree.pictures.items():
                if str(picture) not in listed and f"{parts[-1]!r} has no class" not in told:
                    listing.skip(picture, "no label file gives its class")
    elif columns != Columns():
        raise HybridCBMError(
            f"{roots[0]} holds folders, which have no columns. --group-by and the column flags go "
            "with a label file as --data."
        )
    else:
        listing = from_trees(trees)
        for table, _ in found:
            message = (
                "%s lists pictures, but is not used: the folders are. To use it, give it as --data."
            )
            log.warning(message, table.where)
    _name_from_yaml(listing, trees[0])
    return listing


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
    for suffix in _SUFFIXES:
        files = sorted(parts for parts in tree.other_files if parts[-1].lower().endswith(suffix))
        for parts in files if len(files) <= _MOST_OF_A_KIND else ():  # Else, one a picture.
            path, file = Path(tree.name(parts)), tree.other_files[parts]
            if "submission" in path.stem.casefold():  # A competition's form, with made-up labels.
                continue
            try:
                table = read_table(path, columns, file if isinstance(file, Packed) else None)
            except HybridCBMError as error:
                if suffix in (".json", ".txt"):  # Most of these are something else.
                    continue
                if is_needed or path.stem.casefold() in _OVERRULE_FOLDERS:
                    raise
                log.warning("Not used: %s", error)
                continue
            finder = Finder(path.parent, tree)
            rows = table.rows[:: len(table.rows) // _SAMPLE + 1]
            if table.width > 1 and any(
                2 * sum(bool(finder.find(row.at(at))) for row in rows) >= len(rows)
                for at in range(min(table.width, _SAMPLE))
            ):
                yield table, finder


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
