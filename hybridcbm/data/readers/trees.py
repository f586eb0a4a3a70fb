"""The files in a folder or a zip, without hidden ones and system litter."""

import io
import os
import re
import zipfile
import zlib
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hybridcbm import limits
from hybridcbm.data.readers.listing import Skipped
from hybridcbm.encoders.pictures import SUFFIXES, Packed
from hybridcbm.errors import HybridCBMError, first_line

Parts = tuple[str, ...]
_LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
_LITTER |= {"lost+found", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "picasa.ini"}
_LITTER |= {"#recycle", "@recycle", "#snapshot", "@recently-snapshot"}


@dataclass
class Tree:
    """Everything is keyed by its path below the root."""

    root: Path
    pictures: dict[Parts, Path | Packed] = field(default_factory=dict)
    other_files: dict[Parts, Path | Packed] = field(default_factory=dict)
    folders: set[Parts] = field(default_factory=set)
    skipped: list[Skipped] = field(default_factory=list)

    def add(self, parts: Parts, file: Path | Packed) -> None:
        if Path(parts[-1]).suffix.lower() in SUFFIXES:
            self.pictures[parts] = file
        else:
            self.other_files[parts] = file

    def name(self, parts: Parts) -> str:
        return str(self.root.joinpath(*parts))

    def inside(self, top: Parts) -> "Tree":
        """What lies in one of its folders, with that as the root."""
        return self._part(top, is_inside=True)

    def outside(self, top: Parts) -> "Tree":
        """All but what lies in one of its folders."""
        return self._part(top, is_inside=False)

    def _part(self, top: Parts, is_inside: bool) -> "Tree":
        cut = len(top) if is_inside else 0
        part = Tree(self.root.joinpath(*top[:cut]), skipped=[] if is_inside else self.skipped)
        for parts, file in (self.pictures | self.other_files).items():
            if (parts[: len(top)] == top) is is_inside:
                part.add(parts[cut:], file)
        part.folders = {own[cut:] for own in self.folders if (own[: len(top)] == top) is is_inside}
        return part

    def other_paths(self) -> list[tuple[Path, Packed | None]]:
        """Of the files that are not pictures, each with its entry if it lies in a zip."""
        return [
            (self.root.joinpath(*parts), file if isinstance(file, Packed) else None)
            for parts, file in sorted(self.other_files.items())
        ]


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and not path.is_dir()


def read_tree(root: Path) -> Tree:
    tree = read_zip(root) if is_zip(root) else _folder_tree(root)
    tree.pictures = dict(sorted(tree.pictures.items()))
    return tree


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.casefold() in _LITTER


def _folder_tree(root: Path) -> Tree:
    tree = Tree(root)

    def visit(folder: Path, parts: Parts, above: frozenset[Path]) -> None:
        try:
            entries = [entry for entry in os.scandir(folder) if not is_litter(entry.name)]
        except OSError as error:
            if not parts:
                cause = first_line(error)
                raise HybridCBMError(f"Cannot read the folder {root}: {cause}.") from error
            tree.skipped.append(Skipped(str(folder), first_line(error)))
            return
        for entry in entries:
            path = folder / entry.name
            if entry.is_file() or (entry.is_symlink() and not path.exists()):
                tree.add((*parts, entry.name), path)
            elif entry.is_dir() and (real := path.resolve()) not in above:  # A link can loop.
                tree.folders.add((*parts, entry.name))
                visit(path, (*parts, entry.name), above | {real})

    visit(root, (), frozenset({root.resolve()}))
    return tree


class _ZipSource(io.FileIO):
    """zipfile reads the whole list of entries in one go, before anyone can count them."""

    longest_read = limits.ZIP_LIST_BYTES

    def read(self, size: int | None = -1) -> bytes:
        if size is not None and size > self.longest_read:
            raise HybridCBMError(f"it lists more files than the limit of {limits.ZIP_FILES:,}")
        return super().read(size)

    def __del__(self) -> None:
        self.close()  # It lives as long as the pictures that are read from it.


def read_zip(path: Path) -> Tree:
    try:
        source = _ZipSource(path)
        archive = zipfile.ZipFile(source, metadata_encoding="utf-8")
    except UnicodeError as error:
        raise HybridCBMError(
            f"Cannot read {path}: its file names are not UTF-8. Unpack it and give the folder, or "
            "zip it again without accents in the names."
        ) from error
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise HybridCBMError(f"Cannot read the zip {path}: {first_line(error)}.") from error
    source.longest_read = 2 * limits.PICTURE_BYTES
    entries, tree = archive.infolist(), Tree(path)
    limits.require_at_most(len(entries), limits.ZIP_FILES, "files", path)
    unpacked = sum(entry.file_size for entry in entries)
    limits.require_at_most(unpacked, limits.ZIP_BYTES, "bytes when unpacked", path)
    for entry in entries:
        name = entry.filename.replace("\\", "/")
        parts = tuple(part for part in name.split("/") if part not in ("", "."))
        if ".." in parts or re.match(r"/.|[A-Za-z]:", name):
            tree.skipped.append(Skipped(f"{path}/{name}", "its name points outside the zip"))
        elif not parts or any(map(is_litter, parts)):
            continue
        elif name.endswith("/"):
            tree.folders.add(parts)
        else:
            _require_plain(entry, path)
            tree.folders.add(parts[:-1])
            tree.add(parts, Packed(tree.name(parts), partial(_unpack, archive, entry)))
    return tree


def _require_plain(entry: zipfile.ZipInfo, path: Path) -> None:
    if entry.flag_bits & 1:
        raise HybridCBMError(f"{path} has a password. Zip the pictures again without one.")
    # zipfile bounds what it inflates, but not what bzip2 or LZMA expand to.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise HybridCBMError(f"{path} has an unusual compression. Zip it again with Deflate.")


def _unpack(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    limits.require_at_most(entry.file_size, limits.PICTURE_BYTES, "bytes", "it")
    try:
        with archive.open(entry) as file:
            return file.read(entry.file_size)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise OSError(f"the zip is damaged there ({first_line(error)})") from error


def example_pictures(folder: Path) -> list[Path]:
    """Those directly in it: what lies deeper may be a whole private collection."""
    if not folder.is_dir():
        raise HybridCBMError(f"There is no folder {folder} of examples.")
    found = [folder / name for name, *deeper in read_tree(folder).pictures if not deeper]
    if not found:
        raise HybridCBMError(f"There are no pictures directly in {folder}.")
    limits.require_at_most(len(found), limits.EXAMPLES, "example pictures", folder)
    return found
