"""Finding the picture that a label file means, though the file was written on another machine."""

import os
import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Final
from urllib.parse import unquote

from hybridcbm.data.readers.trees import Parts, Tree, read_tree
from hybridcbm.encoders.pictures import SUFFIXES, Packed

# Label Studio puts a code before an upload's name.
_UPLOAD = re.compile(r"(.*upload/(\d+/)?)?[0-9a-f]{8}-(?P<name>[^/]+)")
_FORMS: Final = ("NFC", "NFD")


class Finder:
    """Paths start at `root`. With a `tree`, that lies in it, and nothing outside is found."""

    def __init__(self, root: Path, tree: Tree | None = None) -> None:
        self.root, self._given = root, tree
        self._start = root.parts[len(tree.root.parts) :] if tree else ()

    @classmethod
    def among(cls, pictures: Iterable[Path | Packed], start: Path) -> "Finder":
        """One that finds only these pictures, wherever they lie."""
        tree = Tree(Path())
        tree.pictures = {Path(os.path.abspath(str(each))).parts: each for each in pictures}  # noqa: PTH100
        tree.folders = {parts[:-1] for parts in tree.pictures}
        return cls(Path(os.path.abspath(start)), tree)  # noqa: PTH100

    def find(self, listed: str) -> list[Path | Packed]:
        """All the pictures that fit best. The extension and the leading folders may differ."""
        listed = listed.replace("\\", "/")
        local = unquote(listed.rpartition("?d=")[2].partition("?")[0])  # It may be an address.
        for reading in dict.fromkeys([listed, local, re.sub(r"^.*upload/\d+/", "", local)]):
            if found := self._find(reading):
                return found
        if upload := _UPLOAD.fullmatch(local):
            return self._best(self._by_stored_name.get(_as_stored(upload["name"]), []), [])
        return []

    def _find(self, listed: str) -> list[Path | Packed]:
        if self._given:
            if inside := self._given.pictures.get((*self._start, *PurePosixPath(listed).parts)):
                return [inside]
        elif os.path.isfile(self.root / listed):  # noqa: PTH113 - Path's raises on a long name.
            return [self.root / listed]
        *folders, name = map(_folded, listed.split("/"))
        return self._best(self._by_name.get(name, []), folders)

    def _best(self, found: list[Parts], folders: list[str]) -> list[Path | Packed]:
        """Of pictures with the right name, those whose folders agree most with the listed ones."""
        # cat/1.jpg must not stand in for a missing dog/1.jpg, nor test/1.jpg for train/1.jpg.
        if folders and folders[-1] in self._folder_names:
            found = [parts for parts in found if _depth(parts, folders)]
        if self._start in self._with_pictures:
            found = [parts for parts in found if parts[: len(self._start)] == self._start]
        deepest = max((_depth(parts, folders) for parts in found), default=0)
        return [self._tree.pictures[parts] for parts in found if _depth(parts, folders) == deepest]

    @cached_property
    def _tree(self) -> Tree:
        return self._given or read_tree(self.root)

    @cached_property
    def _by_name(self) -> dict[str, list[Parts]]:
        index: dict[str, list[Parts]] = {}
        for parts in self._tree.pictures:
            name = _folded(parts[-1])
            for key in (name, name.rpartition(".")[0]):
                index.setdefault(key, []).append(parts)
        return index

    @cached_property
    def _by_stored_name(self) -> dict[str, list[Parts]]:
        index: dict[str, list[Parts]] = {}
        for parts in self._tree.pictures:
            # An upload loses an accent that is stored apart from its letter.
            for key in {_as_stored(unicodedata.normalize(form, parts[-1])) for form in _FORMS}:
                index.setdefault(key, []).append(parts)
        return index

    @cached_property
    def _folder_names(self) -> set[str]:
        return {_folded(parts[-1]) for parts in self._tree.folders if parts}

    @cached_property
    def _with_pictures(self) -> set[Parts]:
        return {parts[: len(self._start)] for parts in self._tree.pictures}


def _as_stored(name: str) -> str:
    """Label Studio keeps only letters, digits, dots and dashes, and makes underscores of spaces."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_")).casefold()


def looks_like_a_picture(listed: str) -> bool:
    return Path(listed).suffix.lower() in SUFFIXES


def _folded(name: str) -> str:
    """macOS stores an accent apart from its letter, and uploads get underscores for spaces."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name).casefold())


def _depth(parts: Parts, folders: list[str]) -> int:
    """How many of the innermost folders agree."""
    pairs = list(zip(reversed(parts[:-1]), reversed(folders), strict=False))
    return next((n for n, (real, said) in enumerate(pairs) if _folded(real) != said), len(pairs))
