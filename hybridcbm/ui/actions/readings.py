"""The ways in which an upload's folders and tables can give its pictures their classes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hybridcbm.budgets import A_GLANCE
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.finder import Finder
from hybridcbm.data.readers.label_files import read_table
from hybridcbm.data.readers.listing import Columns, Example, Listing, Skipped
from hybridcbm.data.readers.sidecars import sidecars
from hybridcbm.data.readers.source import DataSource
from hybridcbm.data.readers.split_names import split_in
from hybridcbm.data.readers.tables import TABLE_SUFFIXES
from hybridcbm.data.readers.trees import Tree, is_zip, read_tree
from hybridcbm.encoders.pictures import Packed
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, readable, shown_names, some

_TABLES = (*TABLE_SUFFIXES, ".parquet", ".json", ".jsonl")


class Reading(NamedTuple):
    """`way` is "usual", "level", "column", "names" (each zip or folder is a class) or "none"."""

    way: str
    value: int | str | None = None
    group_by: str | None = None


@dataclass
class Labelled:
    """An upload as one reading has it. An example with an empty code has no class."""

    examples: list[Example] = field(default_factory=list)
    classes: list[Class] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    is_multi_label: bool = False

    @property
    def summary(self) -> str:
        return f"{len(self.classes)} classes: {some(shown_names(self.classes))}"


class Upload:
    """`lot` is a folder of the files as they were sent. Each zip in it is read as a tree."""

    def __init__(self, lot: Path) -> None:
        loose, zips = read_tree(lot), sorted(filter(is_zip, lot.iterdir()))
        loose.other_files = {at: file for at, file in loose.other_files.items() if file not in zips}
        self.trees = [loose] * bool(loose.pictures or loose.other_files) + list(
            map(read_tree, zips)
        )
        self._loose = loose

    @property
    def has_structure(self) -> bool:
        """Whether it has several folders of pictures, or a table, that could give classes."""
        return any(map(_has_structure, self.trees))

    @property
    def named_trees(self) -> dict[str, Tree]:
        """Each zip or folder that holds only pictures, by its name."""
        found = {}
        for tree in (tree for tree in self.trees if tree.pictures and not _has_structure(tree)):
            folders = next(iter(tree.pictures))[:-1]
            if folders or tree is not self._loose:
                found[folders[-1] if folders else tree.root.stem] = tree
        return found

    @property
    def depth(self) -> int:
        return max((len(parts) - 1 for tree in self.trees for parts in tree.pictures), default=0)

    def read(self, reading: Reading) -> Labelled:
        """Raises `HybridCBMError` if it cannot be read in this way."""
        listings = [Listing("", skipped=list(self._strays()))]
        if reading.way == "names":
            listings = [*listings, _by_names(self.named_trees)]
        elif reading.way != "none":
            listings = [_source(roots, reading).read() for roots in self._sources()]
        found = Labelled()
        for listing in listings:
            found.examples += listing.examples
            found.classes += [c for c in classes_of(listing, None) if c not in found.classes]
            found.skipped += listing.skipped
            found.is_multi_label |= listing.is_multi_label
        listed = {str(example.picture) for example in found.examples}
        pictures = (each for tree in self.trees for each in tree.pictures.values())
        rest = {str(each): Example(each, "") for each in pictures if str(each) not in listed}
        found.examples += rest.values()
        found.skipped = [each for each in found.skipped if each.file not in rest]
        return found

    def choices(self) -> list[tuple[str, Reading]]:
        """Each reading that gives other classes than those before it, with its description."""
        found: dict[tuple[str, ...], tuple[str, Reading]] = {}
        for title, reading in self._readings() if self.has_structure else ():
            with suppress(HybridCBMError):
                labelled = self.read(reading)
                if 1 < len(labelled.classes) < len(labelled.examples) or reading.way != "column":
                    codes = tuple(sorted(example.code for example in labelled.examples))
                    found.setdefault(codes, (f"{title}. {labelled.summary}", reading))
        choices = [each for codes, each in found.items() if len(set(codes)) > 1]
        if names := list(self.named_trees):
            title = f"{'A class' if len(names) == 1 else 'Classes'} called {some(readable(names))}"
            choices.append((title, Reading("names")))
        return choices

    def _readings(self) -> Iterator[tuple[str, Reading]]:
        yield "As it is laid out", Reading("usual")
        for level in range(1, min(self.depth, A_GLANCE) + 1):
            yield f"By the folders at level {level}", Reading("level", level)
        yield "By each innermost folder", Reading("level", "all")
        for heading in list(dict.fromkeys(self._headings()))[:A_GLANCE]:
            yield f"By the column “{heading}”", Reading("column", heading)

    def _headings(self) -> Iterator[str]:
        for tree in self.trees:
            for path, packed in _tables(tree)[:A_GLANCE]:
                with suppress(HybridCBMError):
                    table = read_table(path, Columns(), Finder(path.parent, tree), packed)
                    yield from table.header or map(str, range(1, table.width + 1))

    def _sources(self) -> list[list[Path]]:
        """Each is read by itself, unless they are the splits of one set, as `train.zip` is."""
        roots = [tree.root for tree in self.trees if _has_structure(tree)]
        are_splits = len(roots) > 1 and all(split_in(root.stem) for root in roots)
        return [roots] if are_splits else [[root] for root in roots]

    def _strays(self) -> Iterator[Skipped]:
        for tree in self.trees:
            yield from tree.skipped
            for parts in sorted(tree.other_files.keys() - sidecars(tree)):
                yield Skipped(tree.name(parts), "it is not a picture")


def _has_structure(tree: Tree) -> bool:
    return len({parts[:-1] for parts in tree.pictures}) > 1 or bool(_tables(tree))


def _tables(tree: Tree) -> list[tuple[Path, Packed | None]]:
    beside = {Path(tree.name(parts)) for parts in sidecars(tree)}
    files = (each for each in tree.other_paths() if each[0] not in beside)
    return [each for each in files if each[0].suffix.lower() in _TABLES]


def _source(roots: list[Path], reading: Reading) -> DataSource:
    # A folder that was dropped whole is the data set, and not a class.
    while len(roots) == 1 and roots[0].is_dir() and len(inside := list(roots[0].iterdir())) == 1:
        roots = inside
    return DataSource(
        list(map(str, roots)),
        columns=Columns(label=str(reading.value) if reading.way == "column" else None),
        class_level=reading.value if reading.way == "level" else None,  # type: ignore[arg-type]
        group_by=reading.group_by,
    )


def _by_names(trees: dict[str, Tree]) -> Listing:
    pairs = ((name, picture) for name, tree in trees.items() for picture in tree.pictures.values())
    return Listing("", [Example(picture, name) for name, picture in pairs])
