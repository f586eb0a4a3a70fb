"""Which of the folders above a picture is its split, and which say its class."""

from collections.abc import Collection
from typing import NamedTuple

from hybridcbm.data.readers.split_names import paired_splits, plain_split, split_in
from hybridcbm.data.readers.trees import Parts


class Place(NamedTuple):
    """`path` is the folder's, less the split. A `stray` one lies beside the split folders."""

    split: str | None
    path: Parts
    stray: bool = False


Places = dict[Parts, Place]


def places(folders: Collection[Parts]) -> Places:
    """For each folder that holds pictures."""
    children: dict[Parts, set[str]] = {}
    for folder in folders:
        for depth, name in enumerate(folder):
            children.setdefault(folder[:depth], set()).add(name)
    named = {parent: _splits_in(parent, children) for parent in children}
    _add_lone_folders_of_a_class(named, children)

    def place(folder: Parts) -> Place:
        for depth, name in enumerate(folder):
            splits = named[folder[:depth]]
            if name in splits:
                return Place(splits[name], folder[:depth] + folder[depth + 1 :])
            if "train" in splits.values():
                return Place(None, folder, stray=True)
        return Place(None, folder)

    return {folder: place(folder) for folder in folders}


def _splits_in(parent: Parts, children: dict[Parts, set[str]]) -> dict[str, str]:
    """A name alone is not enough: a train is a vehicle too, and a test tube is no split."""
    below = {name: children.get((*parent, name), set()) for name in children[parent]}
    names = {name for name, own in below.items() if not own or len(paired_splits(own)) < len(own)}
    found = paired_splits(names)
    inside = {name: set(map(str.casefold, below[name])) for name in names}
    for name in names - found.keys():
        if not (split := split_in(name)):
            continue
        others = names - {name}
        repeats_classes = any(
            inside[name] & (inside[other] | {other.casefold()}) for other in others
        )
        is_beside_a_split = any(split_in(other) not in (None, split) for other in others)
        is_a_class_above = split == "train" and len(others) > 1 and not is_beside_a_split
        if repeats_classes or (plain_split(name) and inside[name] and not is_a_class_above):
            found[name] = split
    return found


def _add_lone_folders_of_a_class(
    named: dict[Parts, dict[str, str]], children: dict[Parts, set[str]]
) -> None:
    """`cat/train` is a split if `dog/train` is one, or if every class has just such a folder."""
    known = {name: split for splits in named.values() for name, split in splits.items()}
    innermost = {
        parent: names
        for parent, names in children.items()
        if parent and not any((*parent, name) in children for name in names)
    }
    all_plain = len(innermost) > 1 and all(all(map(plain_split, n)) for n in innermost.values())
    for parent, names in innermost.items():
        if all_plain or names <= known.keys():
            named[parent] = {name: known.get(name) or str(plain_split(name)) for name in names}
