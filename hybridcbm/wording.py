"""What the words of a phrase give away, where its embedding does not."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from hybridcbm.class_names import words

_COLOURS = [
    frozenset(words(shades))
    for shades in (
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
]
# These say how a thing looks and not what it is, so they suit any subject.
_PLAIN = frozenset().union(
    *_COLOURS,
    words(
        "a an the and of with on in at to from over under above below against along around "
        "between behind across through near its all mostly very two three four many "
        "sooty dusky dark pale light bright deep dull vivid warm rich plain solid colorful "
        "color colored coloring tone tint hue shade glossy shiny matte iridescent sheen "
        "small large big tiny tall short long thin thick wide broad narrow slender stout stocky "
        "heavy flat round rounded curved straight pointed tapered tapering hooked oval "
        "circular triangular rectangular conical shape shaped outline silhouette "
        "smooth rough soft fluffy fuzzy striped stripe spotted spot speckled mottled streaked "
        "streak barred bar banded band patch pattern patterned marking line edge edged tip tipped "
        "side top upper lower base center surface texture background"
    ),
)


@lru_cache(maxsize=8)
def _index(texts: tuple[str, ...]) -> dict[str, list[int]]:
    rows_with: dict[str, list[int]] = {}
    for row, text in enumerate(texts):
        for word in set(words(text)):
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


def restates(class_names: Sequence[str], texts: tuple[str, ...]) -> np.ndarray:
    """Classes by phrases: whether the phrase has nothing but words of the class's name."""
    rows_with = _index(texts)
    filler = set(words("a an the of photo picture image"))
    lengths = np.zeros(len(texts), int)
    for word in rows_with.keys() - filler:
        lengths[rows_with[word]] += 1
    shared = np.zeros((len(class_names), len(texts)), int)
    for label, name in enumerate(class_names):
        for word in set(words(name)) - filler:
            shared[label, rows_with.get(word, [])] += 1
    return shared == lengths


def subject_words(texts: Sequence[str]) -> set[str]:
    return set(words(" ".join(texts))) - _PLAIN


def foreign_words(familiar: Sequence[set[str]], texts: tuple[str, ...]) -> np.ndarray:
    """Classes by phrases: how many of the phrase's words are neither plain nor familiar."""
    rows_with = _index(texts)
    counts = np.zeros((len(familiar), len(texts)), np.int16)
    for word in rows_with.keys() - _PLAIN:
        counts[0, rows_with[word]] += 1
    counts[1:] = counts[0]
    for label, known in enumerate(familiar):
        for word in known & rows_with.keys():
            counts[label, rows_with[word]] -= 1
    return counts


def colours(texts: tuple[str, ...]) -> np.ndarray:
    """Phrases by basic colours: whether the phrase names the colour."""
    rows_with = _index(texts)
    found = np.zeros((len(texts), len(_COLOURS)), bool)
    for colour, shades in enumerate(_COLOURS):
        for shade in shades:
            found[rows_with.get(shade, []), colour] = True
    return found
