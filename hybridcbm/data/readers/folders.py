"""Class folders, on disk or in a zip. The innermost is the class, unless a level is given."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from hybridcbm.data.readers import class_levels
from hybridcbm.data.readers.labels import with_one_spelling
from hybridcbm.data.readers.listing import ALL_LEVELS, ClassLevel, Example, Listing
from hybridcbm.data.readers.other_tasks import anomaly_layout
from hybridcbm.data.readers.sidecars import sidecars
from hybridcbm.data.readers.split_folders import Place, Places, places
from hybridcbm.data.readers.split_names import plain_split, splits_of_sources
from hybridcbm.data.readers.trees import Parts, Tree, read_tree
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import match

log = logging.getLogger(__name__)


def read_class_folders(root: Path) -> Listing:
    return from_trees([read_tree(root)], ALL_LEVELS)


def from_trees(
    trees: Sequence[Tree], level: ClassLevel | None = None, group_level: int | None = None
) -> Listing:
    """Of several, each is the split that its name says. Folders at `group_level` are no classes."""
    listing = Listing(", ".join(str(tree.root) for tree in trees), split_origin="folder names")
    found = _class_places(trees, level, group_level, listing.source)
    known = _trained_paths(found)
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
        for parts in sorted(tree.other_files.keys() - sidecars(tree)):
            if parts[:-1] in codes:
                listing.skip(tree.name(parts), "it is not a picture")
        _warn_of_empty_folders(tree)
    listing = with_one_spelling(listing)
    for code in listing.codes():
        *above, listing.names[code] = code.split("/")
        listing.parents[code] = above[-1] if above else ""
    _doubt_odd_folders(listing)
    return listing


def level_choices(trees: Sequence[Tree]) -> list[str]:
    """What each value of --class-level would give, in words."""
    levels = map(class_levels.levels_of, trees, _places(trees))
    return class_levels.choices(_trained_paths(list(levels)))


def _class_places(
    trees: Sequence[Tree], level: ClassLevel | None, group_level: int | None, source: str
) -> list[Places]:
    """What each folder with pictures stands for, in each tree. An empty path means no class."""
    found = _places(trees)
    if isinstance(level, int):
        return class_levels.at_level(source, list(map(class_levels.levels_of, trees, found)), level)
    if group_level:
        levels = list(map(class_levels.levels_of, trees, found))
        found = class_levels.without_level(source, levels, group_level)
    innermost = list(map(_without_wrappers, found))
    trained = _trained_paths(innermost)
    if level != ALL_LEVELS and (pair := class_levels.recurring_name(trained)):
        tested = {at.path[-1] for own in innermost for at in own.values() if at.path}
        raise HybridCBMError(
            anomaly_layout(source, {path[-1] for path in trained}, tested)
            or f"{source} has folders such as {pair[0]!r} and {pair[1]!r}, so it is not clear "
            f"which level names the class. {'; '.join(level_choices(trees))}; --class-level "
            f"{ALL_LEVELS} makes a class of each of the {len(trained)} innermost folders."
        )
    return innermost


def _places(trees: Sequence[Tree]) -> list[Places]:
    found = []
    for tree, split in zip(trees, splits_of_sources([tree.root for tree in trees]), strict=True):
        folders = {parts[:-1] for parts in tree.pictures} - {()}
        found.append({each: Place(split, each) for each in folders} if split else places(folders))
    return found


def _trained_paths(found: Sequence[Places]) -> list[Parts]:
    paths = {at.path for own in found for at in own.values() if at.split in (None, "train")}
    return sorted(paths - {()})


def _without_wrappers(found: Places) -> Places:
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
