"""The one rule by which a folder, a file, a column or a cell names a split."""

import os
import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import PurePath

_WORDS = {
    "train": "train training trainval",
    "val": "val valid validation validate validating dev",
    "test": "test testing eval evaluation holdout heldout",
}
_SPLIT_OF = {word: split for split, words in _WORDS.items() for word in words.split()}
# Words that say nothing of a class, and so may even be joined on: `trainset`, `testImages`.
_GENERIC = "(?:is|my|(?:data)?set|data|list|split|image|img|pic|picture|photo|label|file|dir)s?"
_SPLIT_WORD = "|".join(sorted(_SPLIT_OF, key=len, reverse=True))
_TOKEN = re.compile(f"(?:{_GENERIC})*({_SPLIT_WORD})(?:{_GENERIC})*")


def split_in(name: str) -> str | None:
    """The split that a word of the name says: `seg_test` and `Test2017` do, `contest` does not."""
    found = {_SPLIT_OF[word[1]] for word in map(_TOKEN.fullmatch, _tokens(name)) if word}
    if found == {"train", "val"}:
        return "train"
    return found.pop() if len(found) == 1 else None


def plain_split(name: str) -> str | None:
    """The same, if the name says nothing else: `test_set` does not, and `test tube` does."""
    is_plain = all(_TOKEN.fullmatch(each) or re.fullmatch(_GENERIC, each) for each in _tokens(name))
    return split_in(name) if is_plain else None


def paired_splits(names: Collection[str]) -> dict[str, str]:
    """The names that differ from a training one only in their split: `x_train` and `x_test`."""
    by_rest: dict[str, dict[str, str]] = {}
    for name in names:
        letters = "".join(_tokens(name))
        if split := plain_split(name):
            by_rest.setdefault("", {})[name] = split
            continue
        for word in re.finditer(_SPLIT_WORD, letters):
            rest = f"{letters[: word.start()]} {letters[word.end() :]}"
            by_rest.setdefault(rest, {})[name] = _SPLIT_OF[word[0]]
    groups = (group for group in by_rest.values() if {"train"} < set(group.values()))
    return {name: split for group in groups for name, split in group.items()}


def splits_of_sources(paths: Sequence[PurePath]) -> list[str | None]:
    """Of files or folders that are given together: by each one's name, else by those above it."""
    named = [(*path.parts[:-1], path.stem) for path in map(PurePath, map(os.path.abspath, paths))]
    parts = {part for path in named for part in path}
    telling = parts - parts.intersection(*named)
    paired = paired_splits(telling)

    def split_of(path: tuple[str, ...]) -> str | None:
        said = (paired.get(part) or split_in(part) for part in reversed(path) if part in telling)
        return next(filter(None, said), None)

    return list(map(split_of, named))


def _tokens(name: str) -> list[str]:
    name = unicodedata.normalize("NFKC", name)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name).casefold()
    return re.findall(r"[^\W\d_]+", re.sub(r"(hold|held)[ _-]out", r"\1out", spaced))
