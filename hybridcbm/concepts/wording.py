"""What the words of a phrase give away, where its embedding does not."""

from collections.abc import Callable, Sequence, Set
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np
from lemminflect import getAllLemmas

from hybridcbm.model.classes import words

_SHADES = (
    "black blackish",
    "white whitish",
    "gray grayish slate charcoal silver silvery",
    "brown brownish",
    "tan beige cream buff",
    "rusty rufous chestnut cinnamon",
    "red reddish crimson scarlet",
    "orange",
    "yellow yellowish golden",
    "green greenish olive",
    "blue bluish turquoise",
    "purple violet",
    "pink pinkish",
)
_COLOURS = [frozenset(words(shades)) for shades in _SHADES]
# These say how a thing looks and not what it is, so they suit any subject.
_PLAIN = frozenset().union(
    *_COLOURS,
    words(
        "a an the and of with on in at to from over under above below against along around "
        "between behind across through near its all mostly very two three four many "
        "dark pale light bright deep dull vivid warm rich plain solid colorful "
        "color colored coloring tone tint hue shade glossy shiny matte "
        "small large big tiny tall short long thin thick wide broad narrow slender "
        "heavy flat round rounded curved straight pointed tapered tapering oval "
        "circular triangular rectangular conical shape shaped outline silhouette "
        "smooth rough soft fluffy fuzzy striped stripe spotted spot speckled mottled streaked "
        "streak banded band patch pattern patterned marking line edge edged tip tipped "
        "side top upper lower base center surface texture background "
        "square irregular regular jagged grainy bumpy wrinkled cracked wavy horizontal vertical "
        "diagonal parallel dot ring fine coarse grid even sharp corner hole"
    ),
)
Splitter = Callable[[str], list[str]]
_NEUTRAL = frozenset(words("a an the and of with on in its color shape surface texture"))
_FILLER = _NEUTRAL.union(words("photo picture image"))


@lru_cache(maxsize=8)
def _index(texts: tuple[str, ...], split: Splitter = words) -> dict[str, list[int]]:
    rows_with: dict[str, list[int]] = {}
    for row, text in enumerate(texts):
        for word in set(split(text)):
            rows_with.setdefault(word, []).append(row)
    return rows_with


def mentions(class_names: Sequence[str], texts: tuple[str, ...]) -> np.ndarray:
    """Classes by phrases: whether the phrase holds every word of the class's name."""
    rows_with = _index(texts)
    found = np.zeros((len(class_names), len(texts)), bool)
    for label, name in enumerate(class_names):
        if each := [set(rows_with.get(word, ())) for word in words(name)]:
            found[label, list(set.intersection(*each))] = True
    return found


def _words_outside(
    common: frozenset[str], own: Sequence[Set[str]], texts: tuple[str, ...], split: Splitter = words
) -> np.ndarray:
    """Classes by phrases: how many of the phrase's words are neither common nor the class's own."""
    rows_with = _index(texts, split)

    def count(among: Set[str]) -> np.ndarray:
        rows = chain.from_iterable(rows_with[word] for word in among)
        return np.bincount(np.fromiter(rows, int), minlength=len(texts)).astype(np.int16)

    others = rows_with.keys() - common
    return count(others) - np.array([count(others & known) for known in own])


def restates(class_names: Sequence[str], texts: tuple[str, ...]) -> np.ndarray:
    """Classes by phrases: whether the phrase has nothing but words of the class's name."""
    return _words_outside(_FILLER, [set(words(name)) for name in class_names], texts) == 0


def subject_words(texts: Sequence[str]) -> set[str]:
    return set(words(" ".join(texts))) - _PLAIN


def foreign_words(familiar: Sequence[Set[str]], texts: tuple[str, ...]) -> np.ndarray:
    """Classes by phrases: how many of the phrase's words are neither plain nor familiar."""
    return _words_outside(_PLAIN, familiar, texts)


def rewords(said: Sequence[Sequence[str]], texts: tuple[str, ...]) -> np.ndarray:
    """Classes by phrases: whether the phrase claims nothing beyond what was `said` of the class."""
    known = [{claim for text in own for claim in _claims(text)} for own in said]
    return _words_outside(_NEUTRAL, known, texts, _claims) == 0


@lru_cache(maxsize=2**16)
def _claims(text: str) -> list[str]:
    """Its words, and the pairs that stand close: no colour can move to another part."""
    found = words(text)
    telling = [word for word in found if word not in _NEUTRAL]
    pairs = [*pairwise(telling), *zip(found, found[2:], strict=False)]
    return found + [f"{a} {b}" for a, b in pairs if _NEUTRAL.isdisjoint((a, b))]


def is_plain(texts: tuple[str, ...]) -> np.ndarray:
    return foreign_words([set()], texts)[0] == 0


def claim_counts(texts: tuple[str, ...]) -> np.ndarray:
    """How many things each says: one for "blue color", and two for "blue lines"."""
    return _words_outside(_NEUTRAL, [set()], texts)[0]


def colours(texts: tuple[str, ...]) -> np.ndarray:
    """Phrases by basic colours: whether the phrase names the colour."""
    rows_with = _index(texts)
    found = np.zeros((len(texts), len(_COLOURS)), bool)
    for colour, shades in enumerate(_COLOURS):
        for shade in shades:
            found[rows_with.get(shade, []), colour] = True
    return found


def is_legible(text: str, known: frozenset[str]) -> bool:
    """Whether half of its words are English, or `known`. Any two letters may be a word."""
    long = [word for word in words(text) if len(word) > 2 and not word.isdecimal()]
    return 2 * sum(word in known or bool(getAllLemmas(word)) for word in long) >= max(len(long), 1)
