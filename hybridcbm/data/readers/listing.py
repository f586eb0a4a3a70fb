"""The list of labelled pictures that every reader returns, and which labels are no class."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from hybridcbm.encoders.pictures import Picture
from hybridcbm.language.classes import caseless, spelling

log = logging.getLogger(__name__)
ClassLevel = int | Literal["all"]
"""The level of nested folders that names the class, from 1. With "all", the whole path does."""
_PLACEHOLDER = re.compile(
    r"\?+|#[a-z/0]+[!?]|"
    r"(.*/)?[\W_]*(n[/.]?a|na[nt]|null|skip(ped)?|(un|no|not)[ _-]?label(l?ed)?)[\W_]*",
    re.I,
)


class Example(NamedTuple):
    """A picture and its `code`, which is its class as the data spells it.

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


class Columns(NamedTuple):
    """The user's choice of columns, each a heading or a number from 1."""

    path: str | None = None
    label: str | None = None
    group: str | None = None


@dataclass
class Listing:
    """The labelled pictures of one `source`, and the files that were skipped."""

    source: str
    examples: list[Example] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    # By code: the class's name, the folder above it, and its name before its folder was renamed.
    names: dict[str, str] = field(default_factory=dict)
    parents: dict[str, str] = field(default_factory=dict)
    former_names: dict[str, str] = field(default_factory=dict)
    # The codes that are classes only if the user names them, each with why it may be none.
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

    def codes(self) -> list[str]:
        """The distinct codes, in an order that no file's order of rows can change."""
        codes = sorted({example.code for example in self.examples}, key=lambda c: c.split("/"))
        return sorted(codes, key=int) if all(map(is_integer, codes)) else codes

    def name(self, code: str) -> str:
        return self.names.get(code, code)

    def skip(self, file: object, cause: str) -> None:
        self.skipped.append(Skipped(str(file), cause))

    def skipping(self, causes: Iterable[str | None]) -> "Listing":
        """A copy without the examples that have a cause to be skipped, given in their order."""
        kept = replace(self, examples=[], skipped=list(self.skipped))
        for example, cause in zip(self.examples, causes, strict=True):
            if cause:
                kept.skip(example.picture, cause)
            else:
                kept.examples.append(example)
        return kept

    def skipped_note(self) -> str:
        """Words to add to a refusal, since what was skipped is often its cause."""
        if not self.skipped:
            return ""
        return " ({:,} skipped, such as {}: {})".format(len(self.skipped), *self.skipped[-1])

    def with_one_spelling(self) -> "Listing":
        """A copy in which codes that differ only in case or underscores take the commonest form."""
        counts, forms = Counter(example.code for example in self.examples), defaultdict(list)
        for code in sorted(counts, key=lambda code: (-counts[code], code.swapcase())):
            forms[caseless(code).removesuffix(".").replace("_", " ")].append(code)
        usual = {rare: codes[0] for codes in forms.values() for rare in codes[1:]}
        for rare, code in usual.items():
            log.warning("%s: %r and %r are one class.", self.source, code, rare)
        examples = [e._replace(code=usual[e.code]) if e.code in usual else e for e in self.examples]
        return replace(self, examples=examples)


def is_integer(code: str) -> bool:
    return code.removeprefix("-").isdecimal()


def is_none_of_these(label: str) -> bool:
    """Whether it is `_none of these`, however that is spelt, and whatever folder it lies in."""
    return spelling(label.rpartition("/")[2]) == "noneofthese"


def is_placeholder(label: str) -> bool:
    """Whether it stands for a missing label, as `NA`, `#REF!` and the folder `_unlabeled` do."""
    return bool(_PLACEHOLDER.fullmatch(label))
