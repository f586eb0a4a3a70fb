"""What names say: which folders, files and cells are splits, and which folders are classes."""

import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hybridcbm.data.readers.listing import ClassLevel, Example, Listing
from hybridcbm.data.readers.trees import Parts, Tree, is_zip, read_tree, shared_depth, sidecars
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import first_few, match, spelling

log = logging.getLogger(__name__)
_SPLIT_OF = (
    dict.fromkeys("trainval training train".split(), "train")
    | dict.fromkeys("validation validating validate valid val dev".split(), "val")
    | dict.fromkeys("testing test evaluation eval holdout heldout".split(), "test")
)
_SPLIT_WORD = "|".join(_SPLIT_OF)
# Words that say nothing of a class, and so may even be joined on: `trainset`, `testImages`.
_GENERIC = "(?:(?:is|my|(?:data)?set|data|list|split|image|img|pic|picture|photo|label|file|dir)s?)"
_SPLIT_TOKEN = re.compile(rf"\b{_GENERIC}*({_SPLIT_WORD}){_GENERIC}*\b")


def split_in(name: str) -> str | None:
    """The split that a word of the name says: `seg_test` and `Test2017` do, `contest` does not."""
    found = {_SPLIT_OF[word] for word in _SPLIT_TOKEN.findall(_words(name))}
    if found == {"train", "val"}:
        return "train"
    return found.pop() if len(found) == 1 else None


def plain_split(name: str) -> str | None:
    """The split of a name that says nothing else: `test_set` is one, and `test tube` is not."""
    rest = re.sub(rf"\b{_GENERIC}\b", "", _SPLIT_TOKEN.sub("", _words(name)))
    return None if rest.strip() else split_in(name)


def paired_splits(names: Collection[str]) -> dict[str, str]:
    """The split of each name that differs from a training one only in that: `xtrain`, `xtest`."""
    by_rest: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        letters = _words(name).replace(" ", "")
        for word in re.finditer(_SPLIT_WORD, letters):
            rest = "" if plain_split(name) else f"{letters[: word.start()]} {letters[word.end() :]}"
            by_rest[rest][name] = split_in(name) or _SPLIT_OF[word[0]]
    groups = (group for group in by_rest.values() if {"train"} < set(group.values()))
    return {name: split for group in groups for name, split in group.items()}


def splits_of_sources(sources: Sequence[object]) -> list[str | None]:
    """The split of each file or folder: by the innermost name in its path that not all share."""
    paths = [Path(os.path.abspath(str(source))) for source in sources]  # noqa: PTH100
    named = [(path.stem, *reversed(path.parent.parts)) for path in paths]
    telling = set().union(*named) - set(named[0]).intersection(*named)
    splits = {name: split_in(name) for name in telling} | paired_splits(telling)
    return [next(filter(None, map(splits.get, names)), None) for names in named]


def _words(name: str) -> str:
    """The name's words, in lower case, with spaces between."""
    name = unicodedata.normalize("NFKC", name)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\W\d_]+", " ", name)
    return re.sub(r"(hold|held) +out", r"\1out", spaced.casefold())


class Place(NamedTuple):
    """A folder's split, and the rest of its path. That is empty if the folder is of no class."""

    split: str | None
    path: Parts


def places(folders: Collection[Parts], root: Path) -> dict[Parts, Place]:
    """The place of each folder below `root`. A zip's single top folder stands for the zip."""
    splits, children = _split_names(folders), defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    # In `val/train`, the split is the name with more splits beside it, and the other is a class.
    share = {parent: len(names & splits.keys()) / len(names) for parent, names in children.items()}
    top = int(is_zip(root) and len(children[()]) == 1 and max(map(len, folders)) > 1)
    found, above_training = {}, set()
    for folder in folders:
        above = [folder[:depth] for depth, name in enumerate(folder) if name in splits]
        if not above:
            found[folder] = Place(None, folder[top:])
            continue
        parent = max(above, key=share.__getitem__)
        name, *rest = folder[len(parent) :]
        repeated = len(rest) > 1 and rest[0] == name  # train/train/cat
        found[folder] = Place(splits[name], (*parent[top:], *rest[repeated:]))
        if splits[name] == "train":
            above_training.add(parent)
    for folder, place in found.items():  # What lies beside the split folders is of no class.
        if not place.split and any(folder[:n] in above_training for n in range(len(folder))):
            found[folder] = Place(None, ())
    return found


def _split_names(folders: Collection[Parts]) -> dict[str, str]:
    """The folder names that act as splits. A train is a vehicle too, and a test tube no split."""
    splits = paired_splits(set().union(*folders))
    paths = [[name for name in folder if name not in splits] for folder in folders if folder]
    innermost, inside = Counter(path[-1].casefold() for path in paths if path), defaultdict(list)
    for path in paths:
        for name in filter(split_in, set(path)):
            inside[name].append(path[-1].casefold())
    for name, own in inside.items():
        # The classes in it occur outside it too, or all classes are in it.
        repeats_classes = any(
            innermost[c] > n for c, n in Counter(own).items() if c != name.casefold()
        )
        has_all = plain_split(name) and len(own) == len(paths) and [name] not in paths
        if repeats_classes or has_all:
            splits[name] = str(split_in(name))
    return splits


def with_splits_from_paths(listing: Listing) -> Listing:
    """A listing that gives no splits, with those that its pictures' names or folders give."""
    if not listing.examples or any(example.split for example in listing.examples):
        return listing
    paths = [str(example.picture).rpartition(os.sep) for example in listing.examples]
    if all(split_in(name) for *_, name in paths):
        origin, splits = "the pictures' names", [split_in(name) for *_, name in paths]
    else:
        folders = sorted({folder for folder, *_ in paths})
        shared = shared_depth(Path(folder).parts for folder in folders)
        found = places(below := [Path(folder).parts[shared:] for folder in folders], Path())
        split_of = {
            folder: found[parts].split or split
            for folder, parts, split in zip(folders, below, splits_of_sources(folders), strict=True)
        }
        origin, splits = "folder names", [split_of[folder] for folder, *_ in paths]
    pairs = list(zip(listing.examples, splits, strict=True))
    trained = [example for example, split in pairs if split in (None, "train")]
    held_out = [example for example, split in pairs if split in ("val", "test")]
    # Folders that are the classes themselves, such as `valid` and `invalid`, split nothing.
    if {example.code for example in held_out}.isdisjoint(example.code for example in trained):
        return listing
    grouped = {(example.group, split or "train") for example, split in pairs if example.group}
    if len(dict(grouped)) < len(grouped):
        message = "%s: a group lies in two splits of %s, so the splits are drawn anew, by group."
        log.warning(message, listing.source, origin)
        return listing
    examples = [example._replace(split=split) for example, split in pairs]
    return replace(listing, examples=examples, split_origin=origin)


def read_class_folders(root: Path) -> Listing:
    return from_trees([read_tree(root)], "all")


def places_in(trees: Sequence[Tree]) -> list[dict[Parts, Place]]:
    """For each tree, the places of its folders. Of several, each is the split its name says."""
    found = []
    for tree, split in zip(trees, splits_of_sources([tree.root for tree in trees]), strict=True):
        own = places(tree.picture_folders(), tree.root)
        found.append({folder: Place(split or at.split, at.path) for folder, at in own.items()})
    return found


def trained_paths(found: Sequence[dict[Parts, Place]]) -> list[Parts]:
    """The distinct paths of the class folders that are not held out."""
    paths = {at.path for own in found for at in own.values() if at.split in (None, "train")}
    return sorted(paths - {()})


def level_choices(trees: Sequence[Tree]) -> list[str]:
    """What each value of --class-level would give, in words."""
    paths = trained_paths(places_in(trees))
    depths = range(1, max(map(len, paths), default=0) + 1)
    names = {level: sorted({path[:level][-1] for path in paths}) for level in depths}
    return [f"--class-level {n} gives {first_few(own)}" for n, own in names.items() if len(own) > 1]


def from_trees(
    trees: Sequence[Tree], level: ClassLevel | None = None, group_level: int | None = None
) -> Listing:
    """The pictures in class folders. The innermost folder is the class, unless a `level` is given.

    The folders at `group_level` name groups, and so no classes.
    """
    listing = Listing(", ".join(str(tree.root) for tree in trees), split_origin="folder names")
    found = places_in(trees)
    deepest = max((len(at.path) for own in found for at in own.values()), default=0)
    if isinstance(level, int) and not 1 <= level <= deepest:
        raise HybridCBMError(
            f"{listing.source} has no class folders at level {level}. The deepest is {deepest}."
        )
    if group_level == deepest == 1:
        raise HybridCBMError(
            f"{listing.source} has one level of folders, which could name the classes or the "
            "groups, but not both. Give the classes in a label file."
        )
    found = [_class_paths(own, level, group_level) for own in found]
    known = trained_paths(found)
    if level is None:
        _require_clear_level(listing.source, known, found, trees)
    for tree, own in zip(trees, found, strict=True):
        codes = {folder: _code(place.path, known, tree.root) for folder, place in own.items()}
        listing.skipped += tree.skipped
        for parts, picture in tree.pictures.items():
            if code := codes[parts[:-1]]:
                listing.examples.append(Example(picture, code, own[parts[:-1]].split))
            else:
                listing.skip(picture, "it is not in a class folder")
        for parts in sorted(tree.other_files.keys() - sidecars(tree)):
            if codes.get(parts[:-1]):
                listing.skip(tree.other_files[parts], "it is not a picture")
        in_use = {folder[:depth] for folder in own for depth in range(len(folder) + 1)}
        for folder in sorted(tree.folders - in_use):
            if folder[:-1] in in_use:
                log.warning("Ignoring %s: it has no pictures.", tree.name(folder))
    return _with_folder_names(listing.with_one_spelling())


def _class_paths(
    found: dict[Parts, Place], level: ClassLevel | None, group_level: int | None
) -> dict[Parts, Place]:
    """The places, each with only that part of its path which tells its class."""
    paths = {folder: place.path for folder, place in found.items() if place.path}
    if isinstance(level, int):  # A folder that is not nested so deep keeps its own name.
        paths = {folder: path[:level][-1:] for folder, path in paths.items()}
    elif group_level:
        paths = {folder: p[: group_level - 1] + p[group_level:] for folder, p in paths.items()}
    distinct = set(paths.values())
    if len(distinct) > 1 == len({path[-1:] for path in distinct}):  # cat/images, dog/images
        paths = {folder: path[:-1] for folder, path in paths.items()}
    # The folders that wrap all of a split's classes mean nothing, unless it has only one class.
    for split in {place.split for place in found.values()}:
        own = {folder: path for folder, path in paths.items() if found[folder].split == split}
        if len(set(own.values())) > 1:
            wrappers = shared_depth(own.values())
            paths |= {folder: path[wrappers:] for folder, path in own.items()}
    return {folder: Place(place.split, paths.get(folder, ())) for folder, place in found.items()}


def _require_clear_level(
    source: str, known: list[Parts], found: Sequence[dict[Parts, Place]], trees: Sequence[Tree]
) -> None:
    """Refuse an innermost name that recurs under several folders: it may be a month or a batch."""
    first_with_name: dict[str, Parts] = {}
    for path in known:
        first = first_with_name.setdefault(re.sub(r"\d+", "0", spelling(path[-1])), path)
        if first[:-1] != path[:-1]:
            names = {at.path[-1] for own in found for at in own.values() if at.path}
            refuse_anomaly_layout(source, {path[-1] for path in known}, names)
            raise HybridCBMError(
                f"{source} has folders such as {'/'.join(first)!r} and {'/'.join(path)!r}, so it "
                "is not clear which level names the class.",
                f"{'; '.join(level_choices(trees))}; --class-level all makes a class of each "
                "innermost folder.",
            )


def refuse_anomaly_layout(source: str, trained: set[str], names: set[str]) -> None:
    """Refuse data in which one class is trained on, and the other `names` are only tested."""
    if len(trained) == 1 and names - trained:
        raise HybridCBMError(
            f"{source} has training pictures of {min(trained)!r} only, and all pictures of "
            f"{first_few(sorted(names - trained))} are held out, as in data for anomaly detection. "
            "A classifier learns from every class: move some pictures of each into training."
        )


def _code(path: Parts, known: list[Parts], root: Path) -> str:
    """A folder's class as training spells it, for another split may spell or nest it otherwise."""
    for depth in range(len(path), 0, -1) if path not in known else ():
        endings = ["/".join(other[-depth:]) for other in known]
        if (found := match("/".join(path[-depth:]), endings, root)) is not None:
            return "/".join(known[found])
    return "/".join(path)


def _with_folder_names(listing: Listing) -> Listing:
    """The listing with each class's name and parent, and doubts about folders that are odd."""
    counts = Counter(example.code for example in listing.examples)
    unsplit = {example.code for example in listing.examples if example.split is None}
    for code, count in counts.items():
        parent, _, name = code.rpartition("/")
        listing.names[code], listing.parents[code] = name, parent.rpartition("/")[2]
        is_like_a_split = code in unsplit and plain_split(name) in ("val", "test")
        # `valid` is a class beside `invalid`.
        if is_like_a_split and not any(other.endswith(name) for other in unsplit - {code}):
            listing.doubtful[code] = f"its folder {code!r} is named like a split, not like a class"
        elif count == 1 < counts[parent]:
            listing.doubtful[code] = f"it is alone in a folder inside the class {parent!r}"
        elif parent in counts:
            message = "%s: the folder %r lies inside the class %r, and is taken as another class."
            log.warning(message, listing.source, name, parent)
    return listing
