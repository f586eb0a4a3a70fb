"""Finding the picture that a label file means, though the file was written on another machine."""

import unicodedata
from functools import cached_property
from pathlib import Path

from hybridcbm.data.readers.trees import Parts, Tree, read_tree
from hybridcbm.encoders.pictures import SUFFIXES, Packed


class Finder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def find(self, listed: str) -> list[Path | Packed]:
        """All the pictures that fit best. The extension and the leading folders may differ."""
        listed = listed.replace("\\", "/")
        try:
            if (exact := self.root / listed).is_file():
                return [exact]
        except OSError:  # Too long to be a file's name.
            return []
        *folders, name = map(_folded, listed.split("/"))
        found = self._by_name.get(name, [])
        # cat/1.jpg must not stand in for a missing dog/1.jpg.
        if folders and folders[-1] in self._folder_names:
            found = [parts for parts in found if _depth(parts, folders)]
        deepest = max((_depth(parts, folders) for parts in found), default=0)
        return [self._tree.pictures[parts] for parts in found if _depth(parts, folders) == deepest]

    @cached_property
    def _tree(self) -> Tree:
        return read_tree(self.root)

    @cached_property
    def _by_name(self) -> dict[str, list[Parts]]:
        index: dict[str, list[Parts]] = {}
        for parts in self._tree.pictures:
            name = _folded(parts[-1])
            for key in (name, name.rpartition(".")[0]):
                index.setdefault(key, []).append(parts)
        return index

    @cached_property
    def _folder_names(self) -> set[str]:
        return {_folded(parts[-1]) for parts in self._tree.folders if parts}


def looks_like_a_picture(listed: str) -> bool:
    return Path(listed).suffix.lower() in SUFFIXES


def _folded(name: str) -> str:
    """macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name).casefold()


def _depth(parts: Parts, folders: list[str]) -> int:
    """How many of the innermost folders agree."""
    pairs = list(zip(reversed(parts[:-1]), reversed(folders), strict=False))
    return next((n for n, (real, said) in enumerate(pairs) if _folded(real) != said), len(pairs))
