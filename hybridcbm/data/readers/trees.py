"""The files in a folder or a zip, and the picture among them that a label file means."""

import io
import os
import re
import unicodedata
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import product, takewhile
from pathlib import Path
from urllib.parse import unquote

from hybridcbm import limits
from hybridcbm.data.readers.listing import Skipped
from hybridcbm.encoders.pictures import SUFFIXES, Packed
from hybridcbm.errors import HybridCBMError, first_line

File = Path | Packed
Parts = tuple[str, ...]
_LITTER = re.compile(
    r"(\.|~\$).*|__macosx|__pycache__|@eadir|\$recycle\.bin|system volume information|lost\+found"
    r"|(eh)?thumbs\.db|(desktop|picasa)\.ini|icon\r|[#@]recycle|#snapshot|@recently-snapshot",
    re.I,
)


@dataclass
class Tree:
    """The files below `root`, by their paths, without hidden ones and system litter."""

    root: Path
    pictures: dict[Parts, File] = field(default_factory=dict)
    other_files: dict[Parts, File] = field(default_factory=dict)
    folders: set[Parts] = field(default_factory=set)
    skipped: list[Skipped] = field(default_factory=list)

    def add(self, parts: Parts, file: File) -> None:
        (self.pictures if is_picture_name(parts[-1]) else self.other_files)[parts] = file

    def name(self, parts: Parts) -> str:
        return str(self.root.joinpath(*parts))

    def picture_folders(self) -> set[Parts]:
        return {parts[:-1] for parts in self.pictures}

    def other_paths(self) -> list[tuple[Path, Packed | None]]:
        """The path of each file that is no picture, with its entry if it lies in a zip."""
        files = self.other_files.values()
        return [(Path(str(file)), file if isinstance(file, Packed) else None) for file in files]


def suffix_of(file: object) -> str:
    return "." + str(file).rpartition(".")[2].lower()


def is_picture_name(name: object) -> bool:
    return "." in str(name) and suffix_of(name) in SUFFIXES


def shared_depth(paths: Iterable[Iterable[str]]) -> int:
    """How many names all these paths start with."""
    return len(list(takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))


def is_zip(path: Path) -> bool:
    return suffix_of(path) == ".zip" and not path.is_dir()


def is_litter(name: str) -> bool:
    return bool(_LITTER.fullmatch(name))


def read_tree(root: Path) -> Tree:
    """What a folder or a zip holds, in the order of the paths. No file is opened."""
    tree = Tree(root)
    if is_zip(root):
        _add_zip(tree)
    else:
        _add_folder(tree, (), set())
    tree.pictures = dict(sorted(tree.pictures.items()))
    tree.other_files = dict(sorted(tree.other_files.items()))
    return tree


def sidecars(tree: Tree) -> set[Parts]:
    """The notes that are named after a picture in their folder, such as `IMG_1.jpg.json`."""
    # A raw file or a film of the same name is a picture in its own right, and must not go unsaid.
    kinds = (".json", ".xmp", ".xml", ".txt", ".aae", ".yaml", ".yml", ".pp3", ".dop")
    notes = [parts for parts in tree.other_files if suffix_of(parts[-1]) in kinds]
    stems = {(*at[:-1], at[-1].rpartition(".")[0]) for at in (tree.pictures if notes else ())}
    return {
        (*folder, name)
        for *folder, name in notes
        if any((*folder, name[: dot.start()]) in stems for dot in re.finditer(r"\.", name))
    }


def example_pictures(folder: Path) -> list[Path]:
    """The pictures directly in a folder. What lies deeper may be a whole private collection."""
    if not folder.is_dir():
        raise HybridCBMError(f"There is no folder {folder} of examples.")
    found = [folder / name for name, *deeper in read_tree(folder).pictures if not deeper]
    if not found:
        raise HybridCBMError(f"There are no pictures directly in {folder}.")
    limits.require_at_most(len(found), limits.EXAMPLES, "example pictures", folder)
    return found


def _add_folder(tree: Tree, parts: Parts, ancestors: set[Path]) -> None:
    folder = tree.root.joinpath(*parts)
    if (real := folder.resolve()) in ancestors:  # A link can loop.
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not is_litter(entry.name)]
    except OSError as error:
        if not parts:
            raise HybridCBMError(f"Cannot read {folder}: {first_line(error)}.") from error
        tree.skipped.append(Skipped(str(folder), first_line(error)))
        return
    for entry in entries:
        if entry.is_dir():
            tree.folders.add((*parts, entry.name))
            _add_folder(tree, (*parts, entry.name), ancestors | {real})
        elif entry.is_file() or not Path(entry).exists():  # A broken link is reported later.
            tree.add((*parts, entry.name), folder / entry.name)


class _ZipSource(io.FileIO):
    """A zip whose list of entries is refused if it is too long, before zipfile has read it."""

    longest_read = limits.ZIP_LIST_BYTES

    def read(self, size: int | None = -1) -> bytes:
        if (size or 0) > self.longest_read:
            raise OSError(f"it lists more files than the limit of {limits.ZIP_FILES:,}")
        return super().read(size)

    def __del__(self) -> None:
        self.close()  # It lives as long as the pictures that are read from it.


def _add_zip(tree: Tree) -> None:
    path = tree.root
    try:
        archive = zipfile.ZipFile(source := _ZipSource(path), metadata_encoding="utf-8")
    except UnicodeError as error:
        raise HybridCBMError(
            f"Cannot read {path}: its file names are not UTF-8. Unpack it and give the folder, or "
            "zip it again without accents in the names."
        ) from error
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise HybridCBMError(f"Cannot read the zip {path}: {first_line(error)}.") from error
    source.longest_read = 2 * limits.PICTURE_BYTES
    limits.require_at_most(len(archive.filelist), limits.ZIP_FILES, "files", path)
    unpacked = sum(entry.file_size for entry in archive.filelist)
    limits.require_at_most(unpacked, limits.ZIP_BYTES, "bytes when unpacked", path)
    for entry in archive.filelist:
        name = entry.filename.replace("\\", "/")
        parts = tuple(part for part in name.split("/") if part not in ("", "."))
        if ".." in parts or re.match(r"/.|[A-Za-z]:", name):
            tree.skipped.append(Skipped(f"{path}/{name}", "its name points outside the zip"))
        elif any(map(is_litter, parts)):
            continue
        elif name.endswith("/") or not parts:
            tree.folders.add(parts)
        # zipfile bounds what it inflates, but not what bzip2 or LZMA expand to.
        elif entry.flag_bits & 1 or entry.compress_type > zipfile.ZIP_DEFLATED:
            raise HybridCBMError(
                f"{path} has a password or an unusual compression. Zip it again without either."
            )
        else:
            tree.folders.add(parts[:-1])
            tree.add(parts, Packed(tree.name(parts), partial(_unpack, archive, entry)))


def _unpack(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    limits.require_at_most(entry.file_size, limits.PICTURE_BYTES, "bytes", "it")
    try:
        with archive.open(entry) as file:
            return file.read(entry.file_size)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise OSError(f"the zip is damaged there ({first_line(error)})") from error


class Finder:
    """Finds the picture that a path in a label file means, even one from another machine.

    Paths start at `root`. If that lies in a given `tree`, nothing outside the tree is found.
    """

    def __init__(self, root: Path, tree: Tree | None = None) -> None:
        self.root, self._given = root, tree
        self._start = root.parts[len(tree.root.parts) :] if tree else ()
        self._index = cache(self._by_name)

    def find(self, listed: str | Packed) -> list[File]:
        """All the pictures that fit best. The extension and the leading folders may differ."""
        if not (listed and isinstance(listed, str)):  # A parquet file may hold the picture itself.
            return [listed] if isinstance(listed, Packed) else []
        listed = listed.replace("\\", "/")
        *folders, name = listed.split("/")
        if self._given:
            if picture := self._given.pictures.get((*self._start, *folders, name)):
                return [picture]
        elif os.path.isfile(path := self.root / listed):  # noqa: PTH113 - Path's raises if long.
            return [path]
        address = unquote(listed.rpartition("?d=")[2].partition("?")[0]).split("/")
        # Label Studio puts a code before an upload's name.
        upload = re.fullmatch(r"[0-9a-f]{8}-(.+)", address[-1])
        return (
            self._search(_folded, name, folders)
            or self._search(_folded, address[-1], address[:-1])
            or (self._search(_as_uploaded, upload[1], []) if upload else [])
        )

    def _search(self, fold: Callable[[str], str], name: str, folders: list[str]) -> list[File]:
        """The pictures with this name whose innermost folders agree most with the listed ones."""
        listed = list(map(_folded, reversed(folders)))
        # cat/1.jpg must not stand in for a missing dog/1.jpg.
        folder = listed[0] if listed and listed[0] in self._folder_names else ""
        agreement = {
            parts: shared_depth([listed, map(_folded, parts[-2::-1])])
            for parts in self._index(fold).get((folder, fold(name)), ())
        }
        best = max(agreement.values(), default=0)
        return [self._tree.pictures[parts] for parts, own in agreement.items() if own == best]

    def _by_name(self, fold: Callable[[str], str]) -> dict[tuple[str, str], list[Parts]]:
        """The pictures by name, with and without their extension and their folder."""
        # Nor must test/1.jpg stand in for the 1.jpg of train/labels.csv.
        below = [parts for parts in self._tree.pictures if parts[: len(self._start)] == self._start]
        index = defaultdict(list)
        for parts in below or self._tree.pictures:
            folders, name = {"", *map(_folded, parts[-2:-1])}, fold(parts[-1])
            for key in product(folders, (name, name.rpartition(".")[0])):
                index[key].append(parts)
        return index

    @cached_property
    def _tree(self) -> Tree:
        return self._given or read_tree(self.root)

    @cached_property
    def _folder_names(self) -> set[str]:
        return {_folded(parts[-1]) for parts in self._tree.folders if parts}


def _folded(name: str) -> str:
    """A name without what copying changes: case, the form of accents, and the kind of spaces."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name).casefold())


def _as_uploaded(name: str) -> str:
    """A name as Label Studio stores it: in letters, digits, dots, dashes and underscores."""
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFD", name).replace(" ", "_")).casefold()
