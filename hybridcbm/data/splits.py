"""Making the missing splits, and noticing what leaks between given ones."""

import hashlib
import logging
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from hybridcbm.data.readers.listing import Example
from hybridcbm.model.data import SPLIT_NAMES, SPLITS, FeatureSet
from hybridcbm.model.space import unit

log = logging.getLogger(__name__)
_HELD_OUT_SHARE, _KEPT_FOR_TRAINING = 0.15, 2
_SAME_SHOT, _MOST_PAIRS, _LISTED = 0.98, 10**8, 5


def draw_splits(
    examples: Sequence[Example],
    labels: np.ndarray,
    digests: Sequence[bytes],
    wanted: Sequence[str],
    seed: int,
) -> np.ndarray:
    """Each example's split. `wanted` ones that are missing come from the training pictures.

    A held-out picture whose group lies in an earlier split too gets "none".
    """
    groups = [each.group for each in examples]
    sides = np.array([each.split or "train" for each in examples], object)
    missing = [split for split in wanted if split not in set(sides)]
    pool = np.flatnonzero(sides == "train").tolist()
    if missing and len(pool):
        own_digests, own_groups = [digests[row] for row in pool], [groups[row] for row in pool]
        sides[pool] = hold_out(labels[pool], own_digests, own_groups, missing, seed)
    sides[straddlers(sides, groups)] = "none"
    return sides


def hold_out(
    labels: np.ndarray,
    digests: Sequence[bytes],
    groups: Sequence[str | None],
    splits: Sequence[str],
    seed: int,
) -> np.ndarray:
    """Give each picture "train" or one of `splits`, with a like share of each class in each.

    Copies of one file, and the pictures of one group, stay together. The draw depends on what the
    files hold, so neither their names nor their order change it.
    """

    def lot(rows: list[int]) -> bytes:
        return hashlib.sha256(b"%d " % seed + min(digests[row] for row in rows)).digest()

    left = Counter(labels.tolist())
    wanted = {label: max(1, round(_HELD_OUT_SHARE * count)) for label, count in left.items()}
    units = [(rows, Counter(labels[rows].tolist())) for rows in _units(digests, groups)]
    units.sort(key=lambda pair: lot(pair[0]))
    sides = np.full(len(labels), "train", object)
    for split in splits:
        held: Counter[int] = Counter()
        # The second round takes an oversized group for a class that would otherwise get none.
        for is_last_round in (False, True):
            for rows, counts in units:
                if sides[rows[0]] != "train":
                    continue
                gain = sum(
                    abs(wanted[k] - held[k]) - abs(wanted[k] - held[k] - n)
                    for k, n in counts.items()
                )
                helps = not any(held[k] for k in counts) if is_last_round else gain > 0
                if helps and all(left[k] - n >= _KEPT_FOR_TRAINING for k, n in counts.items()):
                    sides[rows] = split
                    held.update(counts)
                    left.subtract(counts)
    return sides


def _units(digests: Sequence[bytes], groups: Sequence[str | None]) -> list[list[int]]:
    """The rows that must stay together."""
    together, first = DisjointSet(range(len(digests))), dict[bytes | str, int]()
    for row, keys in enumerate(zip(digests, groups, strict=True)):
        for key in keys:
            if key is not None:
                together.merge(row, first.setdefault(key, row))
    return list(map(sorted, together.subsets()))


def straddlers(sides: np.ndarray, groups: Sequence[str | None]) -> np.ndarray:
    """Mark the held-out pictures whose group also lies in an earlier split."""
    earliest: dict[str | None, int] = {}
    ranks = [SPLITS.index(side) for side in sides]
    for group, rank in zip(groups, ranks, strict=True):
        earliest[group] = min(rank, earliest.get(group, rank))
    pairs = zip(groups, ranks, strict=True)
    return np.array([group is not None and rank > earliest[group] for group, rank in pairs], bool)


def report_leaks(
    splits: Mapping[str, FeatureSet],
    digests: Mapping[str, Sequence[bytes]],
) -> None:
    """Warn of the same picture on two sides: a copy, or one resized or saved again."""
    for earlier, later in (("train", "val"), ("train", "test"), ("val", "test")):
        first = {digest: row for row, digest in enumerate(digests[earlier])}
        twins = {row: first[each] for row, each in enumerate(digests[later]) if each in first}
        near = _near_twins(splits[earlier].vectors, splits[later].vectors)
        twins |= {row: twin for row, twin in near.items() if row not in twins}
        if twins:
            log.warning(
                "%d of the %s pictures repeat a %s picture, or nearly so. That flatters the "
                "accuracy:",
                *(len(twins), SPLIT_NAMES[later], SPLIT_NAMES[earlier]),
            )
        for row, twin in list(twins.items())[:_LISTED]:
            log.warning("  %s and %s", splits[later].file(row), splits[earlier].file(twin))


def _near_twins(earlier: np.ndarray, later: np.ndarray) -> dict[int, int]:
    if not 0 < len(earlier) * len(later) <= _MOST_PAIRS:
        return {}
    centre = earlier.mean(0, dtype=np.float32)
    known, twins = unit(earlier - centre), dict[int, int]()
    for rows in np.array_split(np.arange(len(later)), len(earlier) * len(later) // 10**7 + 1):
        likeness = unit(later[rows] - centre) @ known.T
        near = likeness.max(1) > _SAME_SHOT
        twins |= dict(zip(rows[near].tolist(), likeness.argmax(1)[near].tolist(), strict=True))
    return twins
