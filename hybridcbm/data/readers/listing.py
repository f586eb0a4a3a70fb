"""What every reader of labelled pictures returns."""

from dataclasses import dataclass, field
from typing import Final, Literal, NamedTuple

from hybridcbm.encoders.pictures import Picture

ClassLevel = int | Literal["all"]
"""The level of nested folders that names the class, from 1. With "all", the whole path does."""
ALL_LEVELS: Final = "all"


class Example(NamedTuple):
    """`code` is the class as the data spells it: a label, or a folder's path.

    `notes` are the other cells of its row in a label table, by heading. A class that `is_guessed`
    was given by a model, and no person has confirmed it. A person who corrected a model's sorting
    has `moved_from` the class of that name.
    """

    picture: Picture
    code: str
    split: str | None = None
    group: str | None = None
    notes: dict[str, str] | None = None
    is_guessed: bool = False
    moved_from: str | None = None


class Skipped(NamedTuple):
    file: str
    cause: str


@dataclass
class Listing:
    """`names` and `parents` hold what the data says of a code: its name, and the folder above.

    `doubtful` codes are classes only if the user names them. Each comes with why it may be none.
    """

    source: str
    examples: list[Example] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    parents: dict[str, str] = field(default_factory=dict)
    doubtful: dict[str, str] = field(default_factory=dict)
    split_origin: str = "the data set"
    # These are drawn from the training pictures, if the data has none and is large enough.
    wanted_splits: tuple[str, ...] = ("val", "test")
    is_split_at_any_size: bool = False
    is_public: bool = False
    group_by: str | None = None
    # Pictures that a person gave as none of the classes.
    others: list[Example] = field(default_factory=list)
    # Whether a picture may have several classes. It then has an example for each.
    is_multi_label: bool = False
    # A table's rows that give no class. None if no table was read.
    blank_rows: list[Example] | None = None
    # By code, what a class was called before the user renamed its folder.
    former_names: dict[str, str] = field(default_factory=dict)

    def codes(self) -> list[str]:
        """In an order that no file's order of rows can change."""
        codes = {example.code for example in self.examples}
        if all(map(is_integer, codes)):
            return sorted(codes, key=lambda code: (int(code), code))
        return sorted(codes, key=lambda code: code.split("/"))

    def skip(self, file: object, cause: str) -> None:
        self.skipped.append(Skipped(str(file), cause))


@dataclass(frozen=True)
class Columns:
    """The user's choice of columns, each a heading or a number from 1."""

    path: str | None = None
    label: str | None = None
    group: str | None = None


def is_integer(code: str) -> bool:
    return code.removeprefix("-").isdecimal()
