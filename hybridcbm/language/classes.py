"""One class has many spellings: `001.Black_footed_Albatross` is "black-footed albatross"."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from lemminflect import getAllLemmas

from hybridcbm.errors import HybridCBMError

# An index is digits, a separator and then a word, so `707-320` and `3M tape` keep their digits.
_NUMBERED = re.compile(r"(\d+)([\s._)-]+)([^\W\d_].*)", re.S)
# A dash is a sign before a number or after a word. Between digits, any mark tells numbers apart.
_SIGNS = re.compile(r"(?<![^\W_])-(?=\d)|(?<=[^\W_])-(?=[\s_)]|$)|(?<=\d)[-./:](?=\d)|[#%]")
Label = str | int | float | bool

_WORD = re.compile(r"[^\W_]+")


def readable_names(names: Sequence[str]) -> list[str]:
    """Drop underscores, and the numbers in front if they are an index and not `10 mm bolt`'s."""
    found = [each for each in map(_NUMBERED.fullmatch, names) if each]
    numbers = sorted(int(each[1]) for each in found)
    is_counting = numbers in (list(range(start, start + len(found))) for start in (0, 1))
    is_padded = len({len(each[1]) for each in found}) == 1 and any(e[1][0] == "0" for e in found)
    is_marked = all(set(each[2]) & set(".)") or (is_counting and each[2].strip()) for each in found)
    is_distinct = len({(*words(each[3]),) for each in found}) == len(names)
    if is_distinct and (is_padded or is_marked):
        names = [each[3] for each in found]
    return [" ".join(name.replace("_", " ").split()) or name for name in names]


def caseless(name: str) -> str:
    """The same for names that differ only in case, or in how Unicode stores an accent."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())


@lru_cache(maxsize=2**16)
def spelling(name: str) -> str:
    """What is left of a name without case, spaces and punctuation. Signs and symbols stay."""
    folded = caseless(name).replace("\u2212", "-")
    folded = re.sub(r"(?<=\d),(?=\d)", ".", re.sub(r"(?<=\d)[\s_]+(?=\d)", "-", folded))
    signs = {found.start() for found in _SIGNS.finditer(folded)}
    kept = (c for at, c in enumerate(folded) if at in signs or unicodedata.category(c)[0] in "LMNS")
    return "".join(kept) or folded


def match(name: str, known: Sequence[str], where: object) -> int | None:
    """The one index in `known` that `name` means. The strictest comparison that matches wins."""
    all_numbered = all(map(_NUMBERED.fullmatch, known))
    number, bare = _unnumbered(name, False)

    def without_index(other: str) -> bool:
        its_number, its_bare = _unnumbered(other, all_numbered)
        return its_bare == bare and (number == its_number or None in (number, its_number))

    for is_same in (name.__eq__, lambda other: spelling(other) == spelling(name), without_index):
        found = [index for index, other in enumerate(known) if is_same(other)]
        if len(found) > 1:
            options = " and ".join(repr(known[index]) for index in found)
            raise HybridCBMError(f"{where}: {name!r} could mean {options}. Spell it as one is.")
        if found:
            return found[0]
    return None


@lru_cache(maxsize=2**16)
def _unnumbered(name: str, is_in_a_numbered_list: bool) -> tuple[int | None, str]:
    found = _NUMBERED.fullmatch(name)
    if found and (found[2].strip() or found[1][0] == "0" or is_in_a_numbered_list):
        return int(found[1]), spelling(found[3])
    return None, spelling(name)


def words(text: str) -> list[str]:
    """Lower-case words in the singular, for comparing phrases."""
    return list(map(_singular, _WORD.findall(text.casefold())))


@lru_cache(maxsize=2**16)
def _singular(word: str) -> str:
    word = word.replace("grey", "gray").replace("colour", "color").replace("centre", "center")
    return min(getAllLemmas(word, "NOUN").get("NOUN", [word]), key=len)


def prompt(name: str, parent: str = "") -> str:
    """The folder above says what a name means: Conference is a kind of pear."""
    name, parent = _spoken(name), _spoken(parent)
    if parent.replace(" ", "").isalpha() and not set(words(parent)) <= set(words(name)):
        return f"a photo of a {name}, a kind of {parent}."
    return f"a photo of a {name}."


def _spoken(name: str) -> str:
    """SigLIP's tokenizer drops a hyphen, which would join the two words."""
    return re.sub(r"(?<=[^\W\d])[-_](?=[^\W\d])|(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name)


def first_few(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:3])) + (" and more" if len(names) > 3 else "")


@dataclass(frozen=True)
class Class:
    """Two classes may share a name, but not a code. A `chosen` name was given by the user.

    `label` is what stood for the class in a Python caller's `y`. An `id` says that this is
    the class which an earlier model knows by it, whatever it is called now. So does a
    `former_name`.
    """

    code: str
    name: str
    parent: str = ""
    chosen: bool = False
    label: Label | None = None
    id: str | None = None
    former_name: str | None = None

    @property
    def prompt(self) -> str:
        return prompt(self.name, self.parent)


def shown_names(classes: Sequence[Class]) -> tuple[str, ...]:
    """Distinct names: "missile (657)" and "missile (744)"."""
    counts = Counter(each.name for each in classes)
    pairs = Counter((each.name, each.parent) for each in classes)

    def mark(each: Class) -> str:
        return each.parent if each.parent and pairs[each.name, each.parent] == 1 else each.code

    return tuple(c.name if counts[c.name] == 1 else f"{c.name} ({mark(c)})" for c in classes)
