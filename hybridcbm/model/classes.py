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
_INDEX_PREFIX = re.compile(r"^\d+[\s._)-]+(?=[^\W\d_])")
_WORD = re.compile(r"[^\W_]+")


def readable(names: Sequence[str]) -> list[str]:
    """Drop underscores, and index prefixes if every class has one: `7 up` alone keeps its 7."""
    bare = [_INDEX_PREFIX.sub("", name) for name in names]
    indexed = all(map(_INDEX_PREFIX.match, names)) and len(set(map(spelling, bare))) == len(bare)
    return [" ".join(name.replace("_", " ").split()) for name in (bare if indexed else names)]


@lru_cache(maxsize=2**16)
def spelling(name: str) -> str:
    """What is left of a name without case, spaces and punctuation."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]+", "", folded) or folded


def match(name: str, known: Sequence[str], where: object) -> int | None:
    """The one index in `known` that `name` means. The strictest comparison that matches wins."""
    for key in (str, spelling, lambda text: spelling(_INDEX_PREFIX.sub("", text))):
        wanted = key(name)
        found = [index for index, other in enumerate(known) if key(other) == wanted]
        if len(found) > 1:
            options = " and ".join(repr(known[index]) for index in found)
            raise HybridCBMError(f"{where}: {name!r} could mean {options}. Spell it as one is.")
        if found:
            return found[0]
    return None


def words(text: str) -> list[str]:
    """Lower-case words in the singular, for comparing phrases."""
    return list(map(_singular, _WORD.findall(text.casefold())))


@lru_cache(maxsize=2**16)
def _singular(word: str) -> str:
    return min(getAllLemmas(word, "NOUN").get("NOUN", [word]), key=len).replace("grey", "gray")


def prompt(name: str, parent: str = "") -> str:
    """The folder above says what a name means: Conference is a kind of pear."""
    name, parent = _spoken(name), _spoken(parent)
    if parent.replace(" ", "").isalpha() and not set(words(parent)) <= set(words(name)):
        return f"a photo of a {name}, a kind of {parent}."
    return f"a photo of a {name}."


def _spoken(name: str) -> str:
    """SigLIP's tokenizer drops a hyphen, which would join the two words."""
    return re.sub(r"(?<=[^\W\d])[-_](?=[^\W\d])|(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name)


def some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:3])) + (" and more" if len(names) > 3 else "")


@dataclass(frozen=True)
class Class:
    """Two classes may share a name, but not a code. A `chosen` name is not to be respelled."""

    code: str
    name: str
    parent: str = ""
    chosen: bool = False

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
