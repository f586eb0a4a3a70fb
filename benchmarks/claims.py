"""Checks phrases such as "rusty-brown head" against CUB's attribute labels."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hybridcbm.model.trained import Model

LEAST_PERCENT = 20
COLOURS = {
    "blue": "blue bluish turquoise azure indigo cobalt",
    "brown": "brown brownish",
    "iridescent": "iridescent",
    "purple": "purple purplish violet",
    "rufous": "rufous rusty rust chestnut cinnamon",
    "grey": "gray grey grayish greyish slate charcoal",
    "yellow": "yellow yellowish golden",
    "olive": "olive",
    "green": "green greenish",
    "pink": "pink pinkish",
    "orange": "orange",
    "black": "black blackish",
    "white": "white whitish",
    "red": "red reddish scarlet crimson",
    "buff": "buff buffy tan cream",
}
PARTS = {
    "wing": "wing wings",
    "upperparts": "upperparts",
    "underparts": "underparts underside",
    "back": "back",
    "upper_tail under_tail": "tail",
    "breast": "breast chest",
    "throat": "throat",
    "eye": "eye eyes",
    "forehead": "forehead",
    "nape": "nape",
    "belly": "belly",
    "primary": "body plumage feathers",
    "leg": "leg legs feet",
    "bill": "bill beak",
    "crown": "crown cap",
    "crown forehead nape": "head",
}
COLOUR_OF = {word: colour for colour, words in COLOURS.items() for word in words.split()}
PARTS_OF = {word: parts.split() for parts, words in PARTS.items() for word in words.split()}
WHOLE_BIRD = ["primary"]
# "white wing bars" colours the bars, and says nothing of the wing.
DETAILS = set("bar bars patch patches ring rings stripe stripes tip tips spot spots line".split())


def claims(phrase: str) -> Iterator[tuple[list[str], list[str]]]:
    """Yield (colours, parts) for each colour that stands before a part.

    "black and white wings" makes two claims. "rusty-brown head" makes one, met by either colour.
    """
    words = re.findall(r"[a-z]+", phrase.lower())
    pending: list[list[str]] = []
    for index, word in enumerate(words):
        if word in COLOUR_OF:
            blends = pending and words[index - 1] in COLOUR_OF
            if blends:
                pending[-1].append(COLOUR_OF[word])
            else:
                pending.append([COLOUR_OF[word]])
        elif word in PARTS_OF:
            if not DETAILS.intersection(words[index + 1 : index + 2]):
                yield from ((colours, PARTS_OF[word]) for colours in pending)
            pending = []
        elif word != "and":
            pending = []


class Attributes:
    def __init__(self, path: Path) -> None:
        with path.open(encoding="utf-8", newline="") as file:
            self.rows = {row["attribute"]: row for row in csv.DictReader(file)}

    def verdicts(self, species: str, phrase: str, whole_bird: bool = True) -> list[bool]:
        return [
            any(self._seen(species, colour, part) for colour in colours for part in parts)
            for colours, parts in claims(phrase)
            if whole_bird or parts != WHOLE_BIRD
        ]

    def of_top_weights(self, model: Model, whole_bird: bool = True) -> list[bool]:
        """The verdicts on each class's five largest positive weights."""
        return [
            verdict
            for species, weights in zip(model.data.class_names, model.head.weights, strict=True)
            for index in np.argsort(-weights)[:5]
            if weights[index] > 0
            for verdict in self.verdicts(species, model.bank[index].text, whole_bird)
        ]

    def _seen(self, species: str, colour: str, part: str) -> bool:
        row = self.rows.get(f"has_{part}_color::{colour}")
        return row is not None and float(row[species]) >= LEAST_PERCENT
