"""Grouping the pictures that belong together, and drawing the splits that are missing."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from hybridcbm.data.copies import components, copy_pairs
from hybridcbm.data.readers.listing import Listing
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import unit
from hybridcbm.method.data import ENOUGH_HELD_OUT, SPLIT_NAMES, SPLITS, TrainingData
from hybridcbm.method.pictures import FeatureSet, id_of
from hybridcbm.runtime.processes import CPU

log = logging.getLogger(__name__)
UNPLACED = ""
# A drawn split leaves each class this many pictures to learn from.
KEPT_FOR_TRAINING = 2
# Versions of one photo are more alike than this share of the other pairs in their class.
_ALIKE_AS_VERSIONS = 0.75


@dataclass(frozen=True, eq=False)
class Pool:
    """Pictures on their way into splits. `sides` names each one's split, or is `UNPLACED`.

    A picture `is_new` unless an earlier model had it. That model's classes come first, and
    `earlier_classes` counts them.
    """

    pictures: FeatureSet
    sides: np.ndarray
    is_new: np.ndarray
    earlier_classes: int = 0

    def split(self, name: str) -> FeatureSet:
        """A split's pictures, by their content, so that names and order change no model."""
        order = np.lexsort((self.pictures.ids, self.pictures.labels))
        return self.pictures.take(order[self.sides[order] == name])


def assign_splits(pool: Pool, listing: Listing, seed: int, embedder: Embedder) -> Pool:
    """The pool with every picture in a group and in a split."""
    is_test, device = pool.sides == "test", embedder.device
    groups = embedder.processes.on_main(
        lambda: with_copy_groups(pool.pictures, is_test, device).groups
    )
    pool = replace(pool, pictures=replace(pool.pictures, groups=groups))
    sides, labels = _following_their_groups(pool), pool.pictures.labels
    is_free = pool.is_new & (sides == "train") & pool.pictures.is_confirmed
    given = {example.split for example in listing.examples}
    for split in (split for split in listing.wanted_splits if split not in given):
        may_move = is_free & _may_be_drawn(pool, listing, split, int(is_free.sum()))
        sides = draw_splits(sides, labels, groups, may_move, [split], seed)
    return replace(pool, sides=sides)


def with_copy_groups(
    pictures: FeatureSet, is_test: np.ndarray, device: torch.device = CPU
) -> FeatureSet:
    """The pictures with their groups. Copies, and those with a tag in common, share the least id.

    Test pictures have no say in how the others are grouped, so that no model depends on them.
    """
    groups = _groups(pictures, device)
    if is_test.any():
        own = _groups(pictures.take(~is_test), device)
        group_of = dict(zip(groups[~is_test].tolist(), own.tolist(), strict=True))
        groups[is_test] = [group_of.get(group, group) for group in groups[is_test].tolist()]
        groups[~is_test] = own
    return replace(pictures, groups=groups)


def held_out_share(count: int) -> float:
    """The share of each class that a drawn split takes. 10,000 pictures measure well enough."""
    return min(0.15, 10_000 / max(count, 1))


def is_large(listing: Listing, count: int) -> bool:
    """Whether splits are drawn from this many pictures. Fewer are cross-validated."""
    return listing.is_split_at_any_size or held_out_share(count) * count >= ENOUGH_HELD_OUT


def draw_splits(
    sides: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    may_move: np.ndarray,
    splits: Sequence[str],
    seed: int,
) -> np.ndarray:
    """Each picture's side, after a like share of each class has left "train" for each split.

    Groups move whole. The draw depends on what the files hold, and not on their names or order.
    """
    sides, members = sides.copy(), dict[int, list[int]]()
    for row in np.flatnonzero(~np.isin(groups, groups[~may_move])).tolist():
        members.setdefault(int(groups[row]), []).append(row)
    in_order = sorted(members, key=lambda group: id_of(f"{seed} {group}"))
    units = [(members[group], Counter(labels[members[group]].tolist())) for group in in_order]
    left = Counter(labels[sides == "train"].tolist())
    free = Counter(labels[may_move].tolist())
    share = held_out_share(left.total())
    wanted = {label: max(1, round(share * count)) for label, count in free.items()}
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
                if helps and all(left[k] - n >= KEPT_FOR_TRAINING for k, n in counts.items()):
                    sides[rows] = split
                    held.update(counts)
                    left.subtract(counts)
    return sides


def report_copies(data: TrainingData) -> None:
    """Say which held-out pictures will not be counted, and how many others were grouped."""
    first_in: dict[int, str] = {}
    labelled: list[tuple[int, int, str]] = []
    for split in SPLITS:
        pictures = data.splits[split].once_each()
        groups = pictures.groups.tolist()
        paths = [
            pictures.path(row) or f"a {SPLIT_NAMES[split]} picture" for row in range(len(groups))
        ]
        labelled += zip(pictures.ids, pictures.labels, paths, strict=True)
        repeats = [row for row, group in enumerate(groups) if group in first_in]
        if repeats:
            log.warning(
                "%d of the %s pictures repeat a picture or a group of an earlier split, and are "
                "left out of the accuracy.",
                *(len(repeats), SPLIT_NAMES[split]),
            )
        for row in repeats[:10]:
            log.warning("  %s and %s", paths[row], first_in[groups[row]])
        first_in = dict(zip(groups, paths, strict=True)) | first_in
        if split == "train" and (sizes := [n for n in Counter(groups).values() if n > 1]):
            message = "%d training pictures are copies or siblings, in %s. No group is ever split."
            log.info(message, sum(sizes), f"{len(sizes)} group{'s' * (len(sizes) > 1)}")
    if not data.is_multi_label:
        warn_of_two_classes(labelled)


def warn_of_two_classes(pictures: Iterable[tuple[object, object, object]]) -> None:
    """Warn of one file under two classes. Each picture is its content's id, its class and path."""
    first: dict[object, tuple[object, object]] = {}
    torn = [
        (first[id][1], path)
        for id, label, path in pictures
        if first.setdefault(id, (label, path))[0] != label
    ]
    if torn:
        advice = {"advice": "If that is meant, give --multi-label."}
        log.warning("%d pictures are in two classes at once.", len(torn), extra=advice)
    for pair in torn[:10]:
        log.warning("  %s and %s", *pair)


def _following_their_groups(pool: Pool) -> np.ndarray:
    """Each picture's side. One with none is for training, unless its group was held out before."""
    groups, labels, sides = pool.pictures.groups, pool.pictures.labels, pool.sides.copy()
    is_unplaced = sides == UNPLACED
    for split in ("test", "val"):
        is_held_out = np.isin(groups, groups[(pool.sides == split) & ~pool.is_new])
        sides[is_unplaced & is_held_out] = split
    is_trained_on = np.isin(groups, groups[pool.sides == "train"])
    sides[(sides == UNPLACED) | (is_unplaced & is_trained_on)] = "train"
    # A guess can test nothing.
    sides[~pool.pictures.is_confirmed] = "train"
    # Held-out pictures may have been moved into a new class, which needs them to learn from.
    is_of_new_class = labels >= pool.earlier_classes
    sides[is_of_new_class & ~pool.is_new & ~np.isin(labels, labels[sides == "train"])] = "train"
    return sides


def _may_be_drawn(pool: Pool, listing: Listing, split: str, count: int) -> np.ndarray | bool:
    """Which of `count` new pictures a split may take. A model that grows keeps its splits.

    So a cross-validated model stays so, and another gets some of each new class into its splits.
    """
    if pool.earlier_classes == 0:
        return is_large(listing, count)
    if not (pool.sides[~pool.is_new] == split).any():
        return False
    return is_large(listing, count) or pool.pictures.labels >= pool.earlier_classes


def _groups(pictures: FeatureSet, device: torch.device) -> np.ndarray:
    """Each picture's group, which is the least id among those that it is joined to."""
    pairs = [copy_pairs(pictures.vectors, pictures.sketches, pictures.patches, device)]
    tags = () if pictures.tags is None else (pictures.tags[:, 0], _true_families(pictures))
    for keys in (pictures.ids, *tags):
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        pairs.append(np.stack([np.arange(len(keys)), firsts[inverse]], 1)[keys != 0])
    component = components(torch.tensor(np.concatenate(pairs)), len(pictures))
    least = np.full(len(pictures), np.iinfo(np.int64).max)
    np.minimum.at(least, component, pictures.ids)
    return least[component]


def _true_families(pictures: FeatureSet) -> np.ndarray:
    """The tags from the files' names, less those of pictures that look no more alike than others.

    An export may call every upload `image.jpg`.
    """
    assert pictures.tags is not None
    tags = pictures.tags[:, 1].copy()
    for label in np.unique(pictures.labels[tags != 0]):
        rows = np.flatnonzero(pictures.labels == label)
        rows = rows[np.argsort(pictures.ids[rows])]
        own, looks = tags[rows], unit(pictures.vectors[rows])
        some = slice(200)
        are_unrelated = (own[some, None] != own[some]) | (own[some] == 0)
        unrelated = (looks[some] @ looks[some].T)[np.triu(are_unrelated, 1)]
        usual = np.quantile(unrelated, _ALIKE_AS_VERSIONS) if len(unrelated) else np.inf
        names, sizes = np.unique(own[own != 0], return_counts=True)
        for name in names[sizes > 1]:
            versions = looks[own == name][some]
            if np.median((versions @ versions.T)[np.triu_indices(len(versions), 1)]) < usual:
                tags[rows[own == name]] = 0
    return tags
