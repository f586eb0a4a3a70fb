"""`--group-by`: which pictures show one patient or one object, by their folders or their names."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hybridcbm.data.readers.class_levels import levels_of
from hybridcbm.data.readers.listing import Listing
from hybridcbm.data.readers.split_folders import places
from hybridcbm.data.readers.trees import Tree
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import caseless, some

log = logging.getLogger(__name__)
NO_RULE = "none"
OTHER_WAYS = (
    "--group-by folder:N groups by the folders at level N, and --group-by 'name:PATTERN' by what "
    "a regular expression finds in the files' names."
)


@dataclass(frozen=True)
class Grouping:
    """At most one is set: a table's `column`, a `level` of folders, or a `pattern` in names."""

    column: str | None = None
    level: int | None = None
    pattern: re.Pattern[str] | None = None

    @classmethod
    def of(cls, text: str | None) -> "Grouping":
        """From `folder:2`, `name:PATTERN`, or else a column's heading or number."""
        if text == NO_RULE:
            return cls()
        kind, colon, value = (text or "").partition(":")
        if colon and kind.casefold() == "folder":
            if not value.strip().isdecimal() or int(value) < 1:
                raise HybridCBMError(f"--group-by {text!r} needs a level from 1, as in folder:2.")
            return cls(level=int(value))
        if colon and kind.casefold() == "name":
            try:
                return cls(pattern=re.compile(value, re.I))
            except re.error as error:
                raise HybridCBMError(
                    f"--group-by: {value!r} is not a regular expression ({error}). For the name up "
                    "to its first underscore, give 'name:^[^_]+'."
                ) from error
        return cls(column=text)


def with_groups(listing: Listing, grouping: Grouping, roots: Sequence[Path]) -> Listing:
    """By a level of the folders below the `roots`, or by a pattern. Equal names are one group."""
    paths = [Path(str(example.picture)) for example in listing.examples]
    if grouping.pattern:
        how = f"the pattern {grouping.pattern.pattern!r}"
        groups = [_found_in(path.name, grouping.pattern) for path in paths]
    elif grouping.level:
        how = f"folder level {grouping.level}"
        groups = _folders_at(grouping.level, paths, roots)
    else:
        return listing
    pairs = list(zip(listing.examples, groups, strict=True))
    names = sorted(set(filter(None, groups)))
    if not names:
        raise HybridCBMError(f"--group-by: {how} gives no picture a group, not even {paths[0]}.")
    log.info("By %s, the pictures form %d groups: %s.", how, len(names), some(names))
    if alone := [path for path, group in zip(paths, groups, strict=True) if not group]:
        log.warning("By %s, %d pictures are in no group, such as %s.", how, len(alone), alone[0])
    return replace(listing, examples=[e._replace(group=group) for e, group in pairs])


def _found_in(name: str, pattern: re.Pattern[str]) -> str | None:
    """What the pattern's brackets capture or, if it has none, all that it matches."""
    if not (found := pattern.search(name)):
        return None
    return caseless(" ".join(filter(None, found.groups() or [found[0]]))) or None


def _folders_at(level: int, paths: Sequence[Path], roots: Sequence[Path]) -> list[str | None]:
    """Levels are counted as for --class-level."""
    name_of: dict[Path, str] = {}
    for root in roots:
        folders = {p.parent.relative_to(root).parts for p in paths if p.parent.is_relative_to(root)}
        for folder, place in levels_of(Tree(root), places(folders - {()})).items():
            if len(place.path) >= level:
                name_of[root.joinpath(*folder)] = caseless(place.path[level - 1])
    return [name_of.get(path.parent) for path in paths]


def require_groups_to_hold_out(listing: Listing) -> None:
    """For a new model. A later batch may well be of one patient."""
    pairs = {(each.code, each.group) for each in listing.examples}
    names = sorted({group or "" for _, group in pairs})
    if listing.group_by and all(names) and len(pairs) == len(listing.codes()):
        raise HybridCBMError(
            f"--group-by {listing.group_by!r} gives the groups {some(names)}. Each class would lie "
            "in one group, so none of its pictures could be held out."
        )


def with_remembered_groups(listing: Listing, rule: str | None) -> Listing:
    """Pictures that came with no rule for their groups are grouped by their model's."""
    if not rule or listing.group_by or any(each.group for each in listing.examples):
        return listing
    if not (grouping := Grouping.of(rule)).pattern:
        log.warning("The model's groups came from %r, which these pictures do not have.", rule)
        return listing
    return with_groups(listing, grouping, ())
