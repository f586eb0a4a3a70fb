"""The paper's seeded splits, drawn within each class."""

import random
from collections.abc import Callable, Iterable

from hybridcbm.data.readers.listing import Example

Sizes = Callable[[int], tuple[int, int]]
"""From a class's size to its training and validation sizes. The rest is for testing."""


def coop_shares(count: int) -> tuple[int, int]:
    return round(count * 0.5), round(count * 0.2)


def tenths(train: int, val: int) -> Sizes:
    """Rounded so as to give the sizes in the paper's Table 6."""
    return lambda n: (n * train // 10, n * (train + val) // 10 - n * train // 10)


def draw(examples: Iterable[Example], sizes: Sizes, seed: int) -> list[Example]:
    """Split afresh. A group stays whole, and the order of `examples` changes nothing."""
    units: dict[str, dict[str, list[Example]]] = {}
    for each in sorted(examples, key=lambda each: str(each.picture)):
        units.setdefault(each.code, {}).setdefault(each.group or str(each.picture), []).append(each)
    drawn: list[Example] = []
    for code, by_group in sorted(units.items()):
        groups, start = list(by_group.values()), len(drawn)
        random.Random(f"{seed} {code}").shuffle(groups)
        train, val = sizes(sum(map(len, groups)))
        for group in groups:
            place = len(drawn) - start
            split = "train" if place < max(1, train) else "val" if place < train + val else "test"
            drawn += [each._replace(split=split) for each in group]
    return drawn


def with_validation(
    examples: list[Example], size: Callable[[int], int], seed: int
) -> list[Example]:
    """Take `size` of each class's training pictures, but at most half, for validation."""

    def sizes(count: int) -> tuple[int, int]:
        taken = min(size(count), count // 2)
        return count - taken, taken

    training = (each for each in examples if each.split == "train")
    return draw(training, sizes, seed) + [each for each in examples if each.split != "train"]
