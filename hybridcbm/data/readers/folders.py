"""Class folders, on disk or in a zip. The innermost folder is the class."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from hybridcbm.data.readers.labels import with_one_spelling
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.data.readers.split_folders import Place, places
from hybridcbm.data.readers.split_names import plain_split, splits_of_sources
from hybridcbm.data.readers.trees import Parts, Tree, read_tree
from hybridcbm.model.classes import match

log = logging.getLogger(__name__)


def read_class_folders(root: Path) -> Listing:
    return from_trees([read_tree(root)])


def from_trees(trees: Sequence[Tree]) -> Listing:
    """Of several, each is the split that its name says."""
    listing = Listing(", ".join(str(tree.root) for tree in trees), split_origin="folder names")
    own_splits = splits_of_sources([tree.root for tree in trees])
    found = [_class_places(tree, split) for tree, split in zip(trees, own_splits, strict=True)]
    trained = {at.path for own in found for at in own.values() if at.split in (None, "train")}
    known = sorted(trained - {()})
    for tree, own in zip(trees, found, strict=True):
        codes = {
            folder: "/".join(_as_in_training(place.path, known, tree.root))
            for folder, place in own.items()
            if place.path
        }
        listing.skipped += tree.skipped
        for parts, picture in tree.pictures.items():
            if code := codes.get(parts[:-1]):
                listing.examples.append(Example(picture, code, own[parts[:-1]].split))
            else:
                is_stray = parts[:-1] in own and own[parts[:-1]].stray
                where = "beside the split folders" if is_stray else "not in a class folder"
                listing.skip(picture, f"it is {where}")
        for parts in sorted(tree.other_files):
            if parts[:-1] in codes:
                listing.skip(tree.name(parts), "it is not a picture")
        _warn_of_empty_folders(tree)
    listing = with_one_spelling(listing)
    for code in listing.codes():
        *above, listing.names[code] = code.split("/")
        listing.parents[code] = above[-1] if above else ""
    _doubt_odd_folders(listing)
    return listing


def _class_places(tree: Tree, split: str | None) -> dict[Parts, Place]:
    """What each folder with pictures stands for. An empty path means no class."""
    folders = {parts[:-1] for parts in tree.pictures} - {()}
    found = {folder: Place(split, folder) for folder in folders} if split else places(folders)
    paths: dict[Parts, Parts] = {}
    # Folders that wrap all of a split's classes mean nothing. A held-out split may have one class.
    for side in {place.split for place in found.values()}:
        own = {f: at.path for f, at in found.items() if at.split == side and not at.stray}
        while len({path[0] for path in own.values() if path}) == 1:
            if max(map(len, own.values())) == 1 or (side in ("val", "test") and len(own) == 1):
                break
            own = {folder: path[1:] for folder, path in own.items()}
        paths |= own
    classes = set(paths.values()) - {()}
    if len(classes) > 1 and len({path[-1] for path in classes}) == 1:  # cat/images, dog/images
        paths = {folder: path[:-1] for folder, path in paths.items()}
    return {folder: place._replace(path=paths.get(folder, ())) for folder, place in found.items()}


def _as_in_training(path: Parts, known: list[Parts], root: Path) -> Parts:
    """Another split may spell a class otherwise, or nest it otherwise."""
    if path in known:
        return path
    for depth in range(len(path), 0, -1):
        names = ["/".join(each[-depth:]) for each in known]
        if (found := match("/".join(path[-depth:]), names, root)) is not None:
            return known[found]
    return path


def _doubt_odd_folders(listing: Listing) -> None:
    counts = Counter(example.code for example in listing.examples)
    unsplit = {example.code for example in listing.examples if example.split is None}
    for code, count in counts.items():
        parent, _, name = code.rpartition("/")
        has_an_opposite = any(name != other and other.endswith(name) for other in unsplit)
        if code in unsplit and plain_split(name) in ("val", "test") and not has_an_opposite:
            listing.doubtful[code] = f"its folder {code!r} is named like a split, not like a class"
        elif count == 1 < counts[parent]:
            listing.doubtful[code] = f"it is alone in a folder inside the class {parent!r}"
        elif parent in counts:
            message = "%s: the folder %r lies inside the class %r, and is taken as another class."
            log.warning(message, listing.source, name, parent)


def _warn_of_empty_folders(tree: Tree) -> None:
    in_use = {parts[:depth] for parts in tree.pictures for depth in range(len(parts))}
    for folder in sorted(tree.folders - in_use):
        if folder[:-1] in in_use:
            log.warning("Ignoring %s: it has no pictures.", tree.name(folder))
