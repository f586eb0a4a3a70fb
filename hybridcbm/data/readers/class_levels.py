"""Which level of nested folders names the class, where the folders alone do not tell."""

import logging
import re
from collections.abc import Collection, Sequence
from itertools import dropwhile

from hybridcbm.data.readers.split_folders import Place, Places
from hybridcbm.data.readers.split_names import plain_split
from hybridcbm.data.readers.trees import Parts, Tree, is_zip
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import some, spelling

log = logging.getLogger(__name__)


def levels_of(tree: Tree, found: Places) -> Places:
    """The places, with paths that start at level 1. A zip's one top folder stands for the zip."""
    tops = {folder[0] for folder in found}
    has_wrapper = is_zip(tree.root) and len(tops) == 1

    def from_level_one(place: Place) -> Place:
        path = place.path
        if has_wrapper and len(path) > 1 and path[0] in tops:
            path = path[1:]
        if place.split and path:  # train/train/cat
            path = (*dropwhile(plain_split, path[:-1]), path[-1])
        return place._replace(path=() if place.stray else path)

    return {folder: from_level_one(place) for folder, place in found.items()}


def at_level(source: str, found: Sequence[Places], level: int) -> list[Places]:
    """Each path is cut to its name at this level, so folders of that name are one class."""
    _check_level(source, [place.path for own in found for place in own.values()], level)
    return [
        {folder: place._replace(path=_cut_to(place.path, level)) for folder, place in own.items()}
        for own in found
    ]


def without_level(source: str, found: Sequence[Places], level: int) -> list[Places]:
    """Each path without its name at this level, which is a group's."""

    def shortened(place: Place) -> Place:
        return place._replace(path=place.path[: level - 1] + place.path[level:])

    kept = [{folder: shortened(place) for folder, place in own.items()} for own in found]
    if not any(place.path for own in kept for place in own.values()):
        raise HybridCBMError(
            f"{source} has one level of folders, which could name the classes or the groups, but "
            "not both. Give the classes in a label file, or the groups by a pattern in the names."
        )
    return kept


def _cut_to(path: Parts, level: int) -> Parts:
    """A folder that is not nested so deep keeps its own name."""
    return path[:level][-1:]


def _check_level(source: str, paths: Collection[Parts], level: int) -> None:
    deepest = max(map(len, paths), default=0)
    if not 1 <= level <= deepest:
        raise HybridCBMError(
            f"{source} has no class folders at level {level}. The deepest are at level {deepest}."
        )
    if level < deepest and len(names := _names_at(paths, level)) == 1:
        message = "%s has only %r at level %d. --class-level %d takes the folders inside it."
        log.warning(message, source, names[0], level, level + 1)


def recurring_name(paths: Collection[Parts]) -> tuple[str, str] | None:
    """Two folders of one name under different parents. It may be a month, and not a class."""
    first_with_name: dict[str, Parts] = {}
    for path in paths:
        # Dates and numbered batches recur in form, though not in their digits.
        first = first_with_name.setdefault(re.sub(r"\d+", "0", spelling(path[-1])), path)
        if first[:-1] != path[:-1]:
            return "/".join(first), "/".join(path)
    return None


def choices(paths: Collection[Parts]) -> list[str]:
    """What --class-level gives, for each level that has more than one name."""
    names = {level: _names_at(paths, level) for level in range(1, max(map(len, paths)) + 1)}
    return [f"--class-level {n} gives {some(own)}" for n, own in names.items() if len(own) > 1]


def _names_at(paths: Collection[Parts], level: int) -> list[str]:
    return sorted({name for path in paths for name in _cut_to(path, level)})
