"""Class folders, on disk or in a zip. The innermost folder is the class."""

import logging
from collections.abc import Collection
from pathlib import Path

from hybridcbm.data.readers.listing import SPLIT_OF, Example, Listing
from hybridcbm.data.readers.trees import Parts, Tree, read_tree
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.classes import match

log = logging.getLogger(__name__)
Place = tuple[str | None, Parts]
"""A split, if the folders name one, and the path of a class."""


def read_class_folders(root: Path) -> Listing:
    tree = read_tree(root)
    listing = Listing(str(root), skipped=tree.skipped)
    filled = {parts[:-1] for parts in tree.pictures}
    places = _places(filled - {()}, tree)
    known = sorted({path for split, path in places.values() if split in (None, "train") and path})
    codes = {
        folder: "/".join(path if split in (None, "train") else _as_in_training(path, known, root))
        for folder, (split, path) in places.items()
        if path
    }
    for parts, picture in tree.pictures.items():
        if code := codes.get(parts[:-1]):
            listing.examples.append(Example(picture, code, places[parts[:-1]][0]))
        else:
            listing.skip(picture, "it is not in a class folder")
    for code in codes.values():
        *above, listing.names[code] = code.split("/")
        listing.parents[code] = above[-1] if above else ""
    for parts in sorted(tree.other_files):
        if parts[:-1] in codes:
            listing.skip(tree.name(parts), "it is not a picture")
    in_use = {folder[:depth] for folder in filled for depth in range(len(folder) + 1)}
    for folder in sorted(tree.folders - in_use):
        if folder[:-1] in in_use:
            log.warning("Ignoring %s: it has no pictures.", tree.name(folder))
    return listing


def _places(folders: Collection[Parts], tree: Tree) -> dict[Parts, Place]:
    """Say what each folder with pictures stands for. An empty path means no class."""
    paths = {folder: folder for folder in folders}
    # One folder that wraps all the others means nothing, unless it names a split.
    while len(tops := {path[0] for path in paths.values()}) == 1 and not _is_split(*tops):
        if all(len(path) == 1 for path in paths.values()):
            break
        paths = {folder: path[1:] for folder, path in paths.items() if path[1:]}

    places: dict[Parts, Place]
    # CIFAR-100 has a class called "train", so the name alone does not make a split.
    if any(_is_split(path[0]) and path[1:] for path in paths.values()):
        places = {
            folder: (SPLIT_OF[path[0].casefold()], path[1:])
            for folder, path in paths.items()
            if _is_split(path[0])
        }
        for top in sorted(tops):
            if not _is_split(top):
                log.warning("Ignoring %s in %s: it lies beside the split folders.", top, tree.root)
        _require_distinct(sorted(filter(_is_split, tops)), tree.root)
    elif all(_is_split(path[-1]) and path[:-1] for path in paths.values()):
        places = {f: (SPLIT_OF[path[-1].casefold()], path[:-1]) for f, path in paths.items()}
    else:
        places = {folder: (None, path) for folder, path in paths.items()}

    classes = {path for _, path in places.values() if path}
    if len(classes) > 1 and len({path[-1] for path in classes}) == 1:  # cat/images, dog/images
        places = {folder: (split, path[:-1]) for folder, (split, path) in places.items()}
    return places


def _is_split(name: str) -> bool:
    return name.casefold() in SPLIT_OF


def _require_distinct(names: list[str], root: Path) -> None:
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(SPLIT_OF[name.casefold()], name)) != name:
            raise HybridCBMError(f"{other} and {name} in {root} name the same split. Keep one.")


def _as_in_training(path: Parts, known: list[Parts], root: Path) -> Parts:
    """Another split may spell a class otherwise, or nest it otherwise."""
    if path in known:
        return path
    found = match("/".join(path), ["/".join(each) for each in known], root)
    if found is None:
        found = match(path[-1], [each[-1] for each in known], root)
    return path if found is None else known[found]
