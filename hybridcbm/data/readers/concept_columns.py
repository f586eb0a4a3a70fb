"""Which columns of a table of concept labels are concepts, and what their cells say."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from hybridcbm import limits
from hybridcbm.data.readers.label_columns import names_the_class, names_the_split
from hybridcbm.data.readers.label_json import SEVERAL
from hybridcbm.data.readers.labels import says_unlabelled
from hybridcbm.data.readers.listing import Example, is_integer
from hybridcbm.data.readers.split_names import plain_split
from hybridcbm.data.readers.tables import as_code
from hybridcbm.language.classes import caseless, spelling
from hybridcbm.method.decisions import NO, UNKNOWN, YES

_MEANINGS = dict.fromkeys("1 true yes y t x + present".split(), YES)
_MEANINGS |= dict.fromkeys("0 false no n f absent".split(), NO)
_IDENTIFIER = re.compile(r"(^|[\W_])(?i:id|groups?|annotator)$|[a-z]I[dD]$")


@dataclass(frozen=True, eq=False)
class Attribute:
    """A column of answers. `answers` is concepts by pictures, and holds `YES`, `NO` or `UNKNOWN`.

    A yes-or-no column is one concept. A categorical one has a concept for each of its values.
    """

    family: str
    concepts: tuple[str, ...]
    answers: np.ndarray
    is_categorical: bool = False


def as_words(text: str) -> str:
    return " ".join(text.replace("_", " ").split())


def value_in(cell: str) -> str:
    """In one spelling, and empty if the cell gives no answer."""
    is_blank = says_unlabelled(cell) or cell.casefold() == "unknown"
    return "" if is_blank else as_words(caseless(as_code(cell.replace(SEVERAL, "|"))))


def values_of(columns: Sequence[Sequence[str]]) -> list[list[str]]:
    """A table's cells, column by column. A dash and -1 each have one meaning all over it.

    A dash is no beside `+`, and otherwise no answer. -1 is no, unless a column says no otherwise.
    """
    spelt = [{cell: value_in(cell) for cell in set(cells)} for cells in columns]
    found = [set(each.values()) - {""} for each in spelt]
    is_yes_or_no = [own <= {*_MEANINGS, "-", "-1"} for own in found]
    answers = [own for own, is_one in zip(found, is_yes_or_no, strict=True) if is_one]
    has_three = any("-1" in own and NO in map(_MEANINGS.get, own) for own in answers)
    signs = {
        "-": "no" if any("+" in own for own in answers) else "",
        "-1": "" if has_three else "no",
    }
    result = []
    for cells, value_of, own, is_one in zip(columns, spelt, found, is_yes_or_no, strict=True):
        meant = signs if is_one else {"-": "no" if "+" in own else ""}
        result.append([meant.get(value_of[cell], value_of[cell]) for cell in cells])
    return result


def meanings_of(values: Collection[str]) -> dict[str, int] | None:
    """What each value of a yes-or-no column says. None for any other column.

    A value such as "maybe" beside yes and no is left out.
    """
    known = {value: _MEANINGS[value] for value in values if value in _MEANINGS}
    others = set(values) - known.keys() - {""}
    has_both = len(set(known.values())) == 2
    return known if not others or (has_both and not any(map(_is_number, others))) else None


def why_no_concept(
    title: str, values: Sequence[str], examples: Sequence[Example | None], classes: Collection[str]
) -> str | None:
    """Why a column must be left out. `examples` are its rows' pictures, where the data has them.

    `classes` are the spellings of the classes' codes and names.
    """
    counts = Counter(filter(None, values))
    pairs = [(value, each) for value, each in zip(values, examples, strict=True) if value and each]
    is_yes_or_no = meanings_of(counts) is not None
    if not title or not counts:
        return "it is empty" if title else "it has no heading"
    if names_the_split(title) or all(map(plain_split, counts)):
        return "it is the split"
    if names_the_class(title) or _gives_the_class(title, pairs, classes, is_yes_or_no):
        return "it is the class"
    groups = [(value, each.group) for value, each in pairs if each.group]
    if _IDENTIFIER.search(title) or _is_one_to_one(groups):
        return "it is a group or an id"
    if is_yes_or_no:
        return None
    if any(_is_number(value) and not is_integer(value) for value in counts):
        return "it holds measurements"
    counts = Counter(part for value in values for part in _parts(value))
    if len(counts) > limits.CATEGORIES:
        return "it has too many different values"
    by_class = {(value, each.code) for value, each in pairs}
    if _is_one_to_one(by_class):
        return "it has one value for each class, so it may be the class in other words"
    # Patients, farms and photographers have few pictures each, or divide up the classes.
    is_nested = len(dict(by_class)) == len(by_class) >= 2 * len({code for _, code in by_class})
    if len(counts) > 2 and (is_nested or len(counts) > max(3, median(counts.values()))):
        return "it has too many different values, which name a few pictures each"
    return None


def attribute_of(title: str, values: Sequence[str]) -> Attribute:
    family, distinct = as_words(title), sorted(set(values) - {""})
    if (meanings := meanings_of(distinct)) is not None:
        answers = np.array([[meanings.get(value, UNKNOWN) for value in values]], np.int8)
        return Attribute(family, (family,), answers)
    listed = list(map(_parts, values))
    distinct = sorted(set().union(*listed))
    answers = np.array([[each in own if own else UNKNOWN for own in listed] for each in distinct])
    concepts = tuple(f"{family}: {each}" for each in distinct)
    return Attribute(family, concepts, answers.astype(np.int8), True)


def _parts(value: str) -> set[str]:
    """A cell may list several values, as in `mass|nodule`."""
    return {part.strip(" []'\"") for part in re.split(r"[|;,]", value)} - {""}


def _gives_the_class(
    title: str, pairs: Sequence[tuple[str, Example]], classes: Collection[str], is_yes_or_no: bool
) -> bool:
    """By each picture's own label, by the names of classes, or as one class's yes or no."""
    distinct = {(value, each.code) for value, each in pairs}
    if len(distinct) > 1 and all(value == value_in(code) for value, code in distinct):
        return True
    if is_yes_or_no:
        return spelling(re.sub(r"^(is|class|label)[\W_]+", "", title, flags=re.I)) in classes
    names = {value for value, _ in pairs if not _is_number(value)}
    return 2 * sum(spelling(name) in classes for name in names) > len(names)


def _is_one_to_one(pairs: Collection[tuple[str, str]]) -> bool:
    distinct = set(pairs)
    return 1 < len(distinct) == len(dict(distinct)) == len({other for _, other in distinct})


def _is_number(value: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?%?", value))
