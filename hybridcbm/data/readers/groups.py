"""`--group-by`: which pictures show one patient or one object, by their folders or their names."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hybridcbm.data.readers.folders import places
from hybridcbm.data.readers.listing import Listing
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import caseless, first_few

log = logging.getLogger(__name__)
NO_RULE = "none"
OTHER_WAYS = (
    "--group-by folder:N groups by the folders at level N, and --group-by 'name:PATTERN' by what "
    "a regular expression finds in the files' names."
)


class Grouping(NamedTuple):
    """At most one is set: a table's `column`, a `level` of folders, or a `pattern` in names."""

    column: str | None = None
    level: int | None = None
    pattern: re.Pattern[str] | None = None


def parse_grouping(rule: str | None) -> Grouping:
    """What `folder:2`, `name:PATTERN`, or a column's heading or number stands for."""
    kind, colon, value = (rule or "").partition(":")
    if colon and kind.casefold() == "folder":
        if not re.fullmatch(r" *[1-9]\d*", value):
            raise HybridCBMError(f"The rule {rule!r} needs a level from 1, as in folder:2.")
        return Grouping(level=int(value))
    if colon and kind.casefold() == "name":
        try:
            return Grouping(pattern=re.compile(value, re.I))
        except re.error as error:
            raise HybridCBMError(
                f"{value!r} is not a regular expression ({error}).",
                "For the name up to its first underscore, give --group-by 'name:^[^_]+'.",
            ) from error
    return Grouping(None if rule == NO_RULE else rule)


def with_groups(listing: Listing, rule: str | None, roots: Sequence[Path] = ()) -> Listing:
    """The listing with the groups that a pattern gives, or a level of the folders below `roots`."""
    _, level, pattern = parse_grouping(rule)
    if not (level or pattern):
        return listing
    paths = [Path(str(example.picture)) for example in listing.examples]
    if pattern:  # A group is what its brackets capture or, if it has none, all that it matches.
        matches = (pattern.search(path.name) for path in paths)
        names = [" ".join(filter(None, m.groups() or [m[0]])) if m else "" for m in matches]
    else:
        name_of, folders = {}, {path.parent for path in paths}
        for root in roots:
            below = [path.relative_to(root).parts for path in folders if path.is_relative_to(root)]
            for parts, place in places(below, root).items():
                name_of[root.joinpath(*parts)] = dict(enumerate(place.path, 1)).get(level or 0, "")
        names = [name_of.get(path.parent, "") for path in paths]
    groups = [caseless(name) or None for name in names]
    if not (distinct := sorted(set(filter(None, groups)))):
        raise HybridCBMError(f"The rule {rule!r} gives no picture a group, not even {paths[0]}.")
    log.info("By %r, the pictures form %d groups: %s.", rule, len(distinct), first_few(distinct))
    if None in groups:
        message = "By %r, %d pictures are in no group, such as %s."
        log.warning(message, rule, groups.count(None), paths[groups.index(None)])
    pairs = zip(listing.examples, groups, strict=True)
    return replace(listing, examples=[example._replace(group=group) for example, group in pairs])


def with_remembered_groups(listing: Listing, rule: str | None) -> Listing:
    """The listing grouped by a model's rule, unless it came with groups or a rule of its own."""
    if not rule or listing.group_by or any(example.group for example in listing.examples):
        return listing
    if parse_grouping(rule).pattern:
        return with_groups(listing, rule)
    log.warning("The model's groups came from %r, which these pictures do not have.", rule)
    return listing


def require_groups_to_hold_out(listing: Listing) -> None:
    """Refuse a new model's data if each class is one group. A later batch may well be so."""
    groups = [group for _, group in {(example.code, example.group) for example in listing.examples}]
    if listing.group_by and all(groups) and len(groups) == len(listing.codes()):
        raise HybridCBMError(
            f"Each class would lie in one group by the rule {listing.group_by!r}, so none of its "
            "pictures could be held out."
        )
