"""Which labels are one class, and which are no class at all."""

import logging
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from hybridcbm.data.readers.class_files import read_classes
from hybridcbm.data.readers.listing import Listing, is_integer
from hybridcbm.language.classes import caseless, spelling

log = logging.getLogger(__name__)

_NO_LABEL = re.compile(
    r"\?+|#[a-z/0]+[!?]|"
    r"[\W_]*(n[/.]?a|na[nt]|null|skip(ped)?|(un|no|not)[ _-]?label(l?ed)?)[\W_]*",
    re.I,
)


def says_unlabelled(label: str) -> bool:
    return bool(_NO_LABEL.fullmatch(label))


def with_one_spelling(listing: Listing) -> Listing:
    """Labels that differ only in case, or in underscores for spaces, take the commonest form."""
    spellings: dict[str, list[str]] = {}
    counts = Counter(example.code for example in listing.examples)
    for code in sorted(counts, key=lambda code: (-counts[code], code.swapcase())):
        folded = caseless(code).removesuffix(".")
        spellings.setdefault(folded.replace("_", " "), []).append(code)
    for codes in spellings.values():
        if len(codes) > 1:
            log.warning("%s: %s are one class.", listing.source, " and ".join(map(repr, codes)))
    usual = {code: codes[0] for codes in spellings.values() for code in codes}
    return replace(listing, examples=[e._replace(code=usual[e.code]) for e in listing.examples])


def without_unlabelled(listing: Listing, class_file: str | None) -> Listing:
    """Skip the pictures whose label is a placeholder, or doubtful, unless the user names it."""
    codes = listing.codes()
    causes = {code: f"{code!r} is no class" for code in codes if _is_placeholder(code, codes)}
    causes |= listing.doubtful
    if causes and class_file:
        entries = read_classes(class_file, codes)
        named = {spelling(text) for entry in entries for text in entry if text}
        by_position = all(map(is_integer, codes)) and not any(entry.code for entry in entries)
        if by_position and len(entries) == int(codes[-1]) - int(codes[0]) + 1:
            return listing
        causes = {
            code: cause
            for code, cause in causes.items()
            if not named & {spelling(code), spelling(listing.names.get(code, code))}
        }
    kept = replace(listing, examples=[], skipped=list(listing.skipped))
    for example in listing.examples:
        if cause := causes.get(example.code):
            kept.skip(example.picture, f"{cause} (--classes can make it one)")
        else:
            kept.examples.append(example)
    return kept


def _is_placeholder(code: str, codes: Collection[str]) -> bool:
    if code == "-1":  # It stands for no label beside names, and beside numbers that count from 0.
        numbers = [int(each) for each in codes if is_integer(each) and each != code]
        return min(numbers, default=0) == 0 and len(codes) > 2
    return (
        says_unlabelled(code.rpartition("/")[2])
        or says_unlabelled(code)
        or (code == "-" and "+" not in codes)
    )


def says_no_class(label: str) -> bool:
    """Whether it is `_none of these`, however that is spelt, and whatever folder it lies in."""
    return spelling(label.rpartition("/")[2]) == "noneofthese"
