"""The folders that `hybridcbm sort` wrote, after a person has gone through them.

A picture that still lies where the model put it has only a guessed label. One that a person moved
to another class, or into its class's `confirmed` folder, has a real one.
"""

import json
import logging
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import TypeAdapter

from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.data.readers.tables import read_text
from hybridcbm.data.readers.trees import File, Parts, Tree
from hybridcbm.encoders.embedder import picture_key
from hybridcbm.encoders.pictures import Picture, UnreadablePicture
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import caseless, match
from hybridcbm.method.pictures import id_of

log = logging.getLogger(__name__)
UNSURE, NONE, CONFIRMED = "_unsure", "_none of these", "confirmed"
# The table is for people, who may edit it. Training reads only the record.
TABLE, RECORD = "sorted.csv", "sorted.json"
# Pictures are copied into the first, which takes the second name once it is whole.
STAGING, STAGED = ".sorting", ".sorted"
_FORMAT = "hybridcbm sort 1"


class Copy(NamedTuple):
    """Where the model put a picture. Its id finds it again if it is renamed."""

    folder: str
    name: str
    id: int


@dataclass(frozen=True)
class Record:
    """What `sort` did. `classes` has each folder's code and name: not every name suits a folder."""

    classes: dict[str, tuple[str, str]]
    copies: list[Copy]
    is_multi_label: bool = False

    def to_json(self) -> str:
        return json.dumps({"format": _FORMAT} | vars(self))


def split_off_sorted(tree: Tree) -> list[Listing]:
    """What each sorted folder in the tree lists. Their files are taken out of the tree."""
    if (tree.root / STAGING).is_dir() or (tree.root / STAGED).is_dir():
        raise HybridCBMError(
            f"The sorting into {tree.root} did not finish. Run the same sort again."
        )
    records = {at[:-1]: _read_record(f) for at, f in tree.other_files.items() if at[-1] == RECORD}
    # A folder of no class is no sign by itself, since people make those too.
    marked = {parts[:-1] for parts in tree.folders if parts[-1:] == (UNSURE,)}
    marked |= {parts[:-2] for parts in tree.folders if parts[-2:] == (NONE, CONFIRMED)}
    listings = []
    for top in sorted(marked.union(filter(records.get, records)), reverse=True):
        depth = len(top)
        inside = Tree(tree.root.joinpath(*top), skipped=[] if top else tree.skipped)
        for files in (tree.pictures, tree.other_files):
            for parts in [parts for parts in files if parts[:depth] == top]:
                inside.add(parts[depth:], files.pop(parts))
        inside.folders = {parts[depth:] for parts in tree.folders if parts[:depth] == top}
        tree.folders = {parts for parts in tree.folders if parts[:depth] != top}
        listings.append(_listing(inside, records.get(top)))
    return listings


def with_sorted(listing: Listing, sorted_listings: Sequence[Listing]) -> Listing:
    """The listing with these pictures too. A sorted class joins the class that has its name."""
    for more in sorted_listings:
        codes, code_for = listing.codes(), {}
        names = list(map(listing.name, codes))
        for code, name in more.names.items():
            at = codes.index(code) if code in codes else match(name, names, more.source)
            code_for[code] = joined = code if at is None else codes[at]
            listing.names.setdefault(joined, name)
            if former := more.former_names.get(code):
                listing.names[joined], listing.former_names[joined] = name, former
        listing.examples += [e._replace(code=code_for[e.code]) for e in more.examples]
        listing.skipped += more.skipped
    return listing


def _read_record(file: File) -> Record | None:
    """The record in a file, or None if that is another program's, or damaged."""
    with suppress(ValueError, KeyError, TypeError):
        fields = json.loads(read_text(file))
        if fields["format"] == _FORMAT:
            return TypeAdapter(Record).validate_python(fields)
    return None


def _listing(tree: Tree, record: Record | None) -> Listing:
    """The pictures of one sorted folder, each marked as a guess unless a person decided on it."""
    if record is None:
        log.warning(
            "%s has no readable %s, so which pictures you moved is not known. Only those in the "
            "%r folders count as labelled by you.",
            tree.root,
            RECORD,
            CONFIRMED,
        )
    listing = Listing(str(tree.root), skipped=list(tree.skipped))
    ids = {parts: _id(picture) for parts, picture in tree.pictures.items()}
    classes = {caseless(folder): own for folder, own in record.classes.items()} if record else {}
    sorted_into = _sorted_into(record, ids) if record else {}
    for old, new in _renamed_folders(tree, sorted_into, classes).items():
        code, listing.former_names[code] = classes[old]
        classes[caseless(new)] = code, new
        sorted_into = {at: caseless(new) if own == old else own for at, own in sorted_into.items()}
    by_a_person = {
        parts
        for parts in ids
        if CONFIRMED in map(caseless, parts[1:-1])
        or (record and sorted_into.get(parts) != caseless(parts[0]))
    }
    decided_ids = {ids[parts] for parts in by_a_person} - {None}
    if record and record.is_multi_label:  # Whoever changed one of its classes has seen them all.
        decided_ids |= set(
            Counter(e.id for e in record.copies) - Counter(filter(None, ids.values()))
        )
        by_a_person |= {parts for parts in ids if ids[parts] in decided_ids and parts[0] != NONE}
    for parts, picture in tree.pictures.items():
        is_guessed = parts not in by_a_person
        if len(parts) == 1:
            listing.skip(picture, "it is not in a class folder")
        elif parts[0] == CONFIRMED and CONFIRMED not in classes:
            listing.skip(picture, f"it is not in a class's own {CONFIRMED!r} folder")
        # A picture that a person copied somewhere has left its guess behind.
        elif parts[0] != UNSURE and not (
            is_guessed and (parts[0] == NONE or ids[parts] in decided_ids)
        ):
            code, name = classes.get(caseless(parts[0]), (parts[0], parts[0]))
            listing.names[code] = name
            before = classes.get(sorted_into.get(parts, ""), (code, name))
            moved_from = None if before[0] == code else before[1]
            listing.examples.append(
                Example(picture, code, is_guessed=is_guessed, moved_from=moved_from)
            )
    guesses = sum(example.is_guessed for example in listing.examples)
    log.info(
        "%s: you moved or confirmed %d pictures. The %d others in its classes are a model's "
        "guesses, and are never tested on.",
        tree.root,
        len(listing.examples) - guesses,
        guesses,
    )
    return listing


def _sorted_into(record: Record, ids: dict[Parts, int | None]) -> dict[Parts, str]:
    """The folder, in lower case, in which the model put each picture that it sorted."""
    # A viewer that turns a picture changes its content, so its name is remembered as well.
    by_name = {caseless(copy.name): caseless(copy.folder) for copy in record.copies}
    by_id = {copy.id: caseless(copy.folder) for copy in record.copies}
    found = {at: by_id.get(id or 0) or by_name.get(caseless(at[-1])) for at, id in ids.items()}
    # A picture of several classes was put in several folders.
    places = {(copy.id, caseless(copy.folder)) for copy in record.copies}
    found |= {at: caseless(at[0]) for at, id in ids.items() if (id, caseless(at[0])) in places}
    return {parts: folder for parts, folder in found.items() if folder}


def _renamed_folders(
    tree: Tree, sorted_into: dict[Parts, str], classes: Collection[str]
) -> dict[str, str]:
    """New names by old: a class's folder is gone, and a new one holds most of its pictures."""
    present = {caseless(parts[0]) for parts in (*tree.folders, *tree.pictures) if parts}
    renamed: dict[str, str] = {}
    for old in sorted(set(classes) - present):
        now = Counter(parts[0] for parts, folder in sorted_into.items() if folder == old)
        for new, count in now.most_common(1):
            is_new = caseless(new) not in (*classes, UNSURE, NONE) and new not in renamed.values()
            if is_new and 2 * count > now.total():
                renamed[old] = new
    return renamed


def _id(picture: Picture) -> int | None:
    """The id of a picture's content. None if it cannot be opened, which training reports."""
    try:
        return id_of(picture_key(picture))
    except UnreadablePicture:
        return None
