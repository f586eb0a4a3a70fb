"""Grouping the pictures that belong together, and drawing the splits that are missing."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hybridcbm.config import Config
from hybridcbm.data.copies import copy_pairs
from hybridcbm.data.readers.listing import Listing
from hybridcbm.model.data import ENOUGH_HELD_OUT, SPLIT_NAMES, SPLITS, TrainingData
from hybridcbm.model.pictures import FeatureSet, id_of

log = logging.getLogger(__name__)
_HELD_OUT_SHARE, _KEPT_FOR_TRAINING, _LISTED = 0.15, 2, 5


def grouped(pictures: FeatureSet, is_test: np.ndarray) -> FeatureSet:
    """Copies, and pictures with a tag in common, get one group: the least id among them.

    Test pictures have no say in how the others are grouped, so that no model depends on them.
    """
    groups = _groups(pictures)
    if is_test.any():
        own = _groups(pictures.take(~is_test))
        group_of = dict(zip(groups[~is_test].tolist(), own.tolist(), strict=True))
        groups[is_test] = [group_of.get(group, group) for group in groups[is_test].tolist()]
        groups[~is_test] = own
    return replace(pictures, groups=groups)


def splits_to_draw(
    listing: Listing, sides: np.ndarray, config: Config, free: int | None = None
) -> list[str]:
    """Of a small set none is drawn, since it is cross-validated. `free` pictures may be drawn."""
    free = int((sides == "train").sum()) if free is None else free
    # The paper's solver needs validation pictures to stop by, and is too slow to fit five times.
    is_needed = listing.is_split_at_any_size or config.solver == "paper"
    if not (is_needed or _HELD_OUT_SHARE * free >= ENOUGH_HELD_OUT):
        return []
    return [split for split in listing.wanted_splits if split not in set(sides)]


def draw_splits(
    sides: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    may_move: np.ndarray,
    splits: Sequence[str],
    seed: int,
) -> np.ndarray:
    """Move a like share of each class from "train" to each of `splits`, a whole group at a time.

    The draw depends on what the files hold, so neither their names nor their order change it.
    """
    sides, members = sides.copy(), dict[int, list[int]]()
    for row in np.flatnonzero(~np.isin(groups, groups[~may_move])).tolist():
        members.setdefault(int(groups[row]), []).append(row)
    in_order = sorted(members, key=lambda group: id_of(f"{seed} {group}"))
    units = [(members[group], Counter(labels[members[group]].tolist())) for group in in_order]
    left = Counter(labels[sides == "train"].tolist())
    free = Counter(labels[may_move].tolist())
    wanted = {label: max(1, round(_HELD_OUT_SHARE * count)) for label, count in free.items()}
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


def report_copies(data: TrainingData) -> None:
    """Say which held-out pictures will not be counted, and how many others were grouped."""
    first_in: dict[int, tuple[str, int]] = {}
    for split in SPLITS:
        own = data.splits[split]
        twins = [
            (row, first_in[group])
            for row, group in enumerate(own.groups.tolist())
            if group in first_in
        ]
        if twins:
            message = "%d of the %s pictures repeat an earlier split's picture or group, and are left out of the accuracy:"
            log.warning(message, len(twins), SPLIT_NAMES[split])
        for row, (earlier, twin) in twins[:_LISTED] if own.files is not None else ():
            log.warning(
                "  %s and %s",
                own.file(row),
                data.splits[earlier].file(twin) or "an earlier picture",
            )
        first_in = {group: (split, row) for row, group in enumerate(own.groups.tolist())} | first_in
    sizes = np.unique(data.splits["train"].groups, return_counts=True)[1]
    if (sizes > 1).any():
        message = (
            "%d training pictures are copies or siblings, in %d groups. No group is ever split."
        )
        log.info(message, sizes[sizes > 1].sum(), (sizes > 1).sum())


def _groups(pictures: FeatureSet) -> np.ndarray:
    pairs = [copy_pairs(pictures.vectors, pictures.sketches, pictures.patches).reshape(-1, 2)]
    for keys in (pictures.ids, *(() if pictures.tags is None else pictures.tags.T)):
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        pairs.append(np.stack([np.arange(len(keys)), firsts[inverse]], 1)[keys != 0])
    edges = np.concatenate(pairs).T
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), (len(pictures),) * 2)
    count, component = connected_components(graph, directed=False)
    least = np.full(count, np.iinfo(np.int64).max)
    np.minimum.at(least, component, pictures.ids)
    return least[component]
