"""From the codes in the data to classes with readable names."""

import logging
from collections.abc import Sequence
from pathlib import Path

from hybridcbm.data.readers.class_files import Entry, code_key, read_classes
from hybridcbm.data.readers.listing import Listing, is_integer
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, match, readable, some, spelling

log = logging.getLogger(__name__)


def from_entries(entries: Sequence[Entry]) -> list[Class]:
    names = readable([entry.name for entry in entries])
    codes = [entry.code or str(at) for at, entry in enumerate(entries)]
    return [Class(code, name, chosen=True) for code, name in zip(codes, names, strict=True)]


def classes_of(listing: Listing, class_file: str | None) -> list[Class]:
    codes = listing.codes()
    own = [listing.names.get(code, code) for code in codes]
    chosen = _names_in(class_file, listing, codes, own) if class_file else {}
    return [
        Class(
            code,
            chosen.get(code, name),
            listing.parents.get(code, ""),
            code in chosen,
            former_name=listing.former_names.get(code),
        )
        for code, name in zip(codes, readable(own), strict=True)
    ]


def _names_in(source: str, listing: Listing, codes: list[str], own: list[str]) -> dict[str, str]:
    entries = read_classes(source, [*codes, *own])
    by_code = {code_key(entry.code): at for at, entry in enumerate(entries) if entry.code}
    exact = {entry.code: at for at, entry in enumerate(entries)}
    distinct = list(dict.fromkeys(entry.name for entry in entries))
    first = {entry.name: at for at, entry in reversed(list(enumerate(entries)))}
    places: dict[str, int] = {}
    for code, name in zip(codes, own, strict=True):
        if (
            at := exact.get(code, by_code.get(code_key(code), by_code.get(code_key(name))))
        ) is not None:
            places[code] = at
        elif (at := match(name, distinct, source)) is not None:
            places[code] = first[distinct[at]]
    if not by_code and not places and all(map(is_integer, codes)):
        places = _by_position(source, codes, len(entries))
    if not places:
        raise HybridCBMError(
            f"{source} names none of the classes in {listing.source}: it lists "
            f"{some([entry.code or entry.name for entry in entries])}, and they are {some(own)}."
        )
    unnamed = [code for code in codes if code not in places]
    unused = [entry.name for at, entry in enumerate(entries) if at not in set(places.values())]
    if unnamed and all(map(is_integer, codes)) and unused:
        raise HybridCBMError(
            f"{source} has no name for the label {unnamed[0]}, and no picture has its "
            f"{unused[0]!r}. Do both count from the same number?"
        )
    if unnamed:
        log.warning("%s has no name for %s.", source, some(unnamed))
    if unused:
        log.warning("No pictures for %d classes of %s: %s.", len(unused), source, some(unused))
    names = readable([entry.name for entry in entries])
    chosen = {code: names[at] for code, at in places.items()}
    _require_folders_agree(source, listing, chosen, names)
    return chosen


def _by_position(source: str, codes: list[str], count: int) -> dict[str, int]:
    """Only when the ends meet: one line more or less would shift every name."""
    low, high = int(codes[0]), int(codes[-1])
    if low < 0 and len(codes) == count:
        return {code: at for at, code in enumerate(codes)}
    if low > 1 or high - low + 1 != count:
        raise HybridCBMError(
            f"{source} has {count} names and no ids, and the labels run from {low} to {high}, so "
            "it is not clear which is which. Put each name's label before it."
        )
    return {code: int(code) - low for code in codes}


def _require_folders_agree(
    source: str, listing: Listing, chosen: dict[str, str], names: list[str]
) -> None:
    """Where pictures lie in folders named after the classes, those can expose a wrong column."""
    known, agree, differ = set(map(spelling, names)), 0, []
    for example in listing.examples[:: len(listing.examples) // 500 + 1]:
        folders = known.intersection(map(spelling, Path(str(example.picture)).parts[-3:-1]))
        if folders and is_integer(example.code) and example.code in chosen:
            if spelling(chosen[example.code]) in folders:
                agree += 1
            else:
                differ.append(example)
    if len(differ) > agree:
        picture, code = differ[0].picture, differ[0].code
        raise HybridCBMError(
            f"{source} calls the label {code} {chosen[code]!r}, but {picture} lies in another "
            "class's folder, as most pictures do. Its ids are not those of the label column."
        )
