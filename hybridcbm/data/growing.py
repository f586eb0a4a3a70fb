"""Joining newly listed pictures to those of an earlier model.

A listed picture that the model has already is called known, and the model's row is its twin.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np

from hybridcbm.config import Config
from hybridcbm.data.readers.listing import Example
from hybridcbm.data.splits import UNPLACED, Pool
from hybridcbm.encoders.space import SAME_IN_ANOTHER_MODE, unit
from hybridcbm.language.classes import Class
from hybridcbm.limits import LISTED
from hybridcbm.method.data import SPLITS, TrainingData
from hybridcbm.method.decisions import Decisions
from hybridcbm.method.pictures import FeatureSet, concatenate
from hybridcbm.method.trained import Model

log = logging.getLogger(__name__)
# The least cosine between two embeddings of one picture, in one mode of the encoder.
_SAME_EMBEDDING = 0.9999


@dataclass(frozen=True, eq=False)
class Twins:
    """`rows` are the known ones among the listed pictures, and `old_rows` their twins in `old`."""

    old: FeatureSet
    rows: np.ndarray
    old_rows: np.ndarray

    @classmethod
    def of(cls, earlier: TrainingData, listed: FeatureSet) -> "Twins":
        old = earlier.pictures
        row_of = {id: row for row, id in reversed(list(enumerate(old.ids.tolist())))}
        twins = np.array([row_of.get(id, -1) for id in listed.ids.tolist()], int)
        twins[twins < 0] = _twins_by_embedding(old, listed.take(twins < 0))
        return cls(old, np.flatnonzero(twins >= 0), twins[twins >= 0])

    def new_ids(self, listed: FeatureSet) -> dict[int, int]:
        """By their earlier ids, the ids that the known pictures have now."""
        before, now = self.old.ids[self.old_rows], listed.ids[self.rows]
        return dict(zip(before.tolist(), now.tolist(), strict=True))

    def shares(self, codes: Sequence[str], relabelled: Sequence[int]) -> dict[str, np.ndarray]:
        """By listed code: for each earlier class, the share of its pictures under this code.

        A picture that the user relabelled says nothing, since its folder is known to be wrong.
        """
        counts = ~np.isin(self.old.ids, relabelled)
        sizes = np.bincount(self.old.labels, counts).clip(min=1)
        their_codes, shares = np.array(codes, object)[self.rows], {}
        for code in set(their_codes):
            is_here = np.isin(self.old.ids, self.old.ids[self.old_rows[their_codes == code]])
            shares[code] = np.bincount(self.old.labels, counts & is_here) / sizes
        return shares


def settings_to_grow(model: Model) -> Config:
    """The settings with which pictures are added to a model. It is refused if none can be."""
    if model.is_untested:  # With no picture it could have no dynamic concept, but now it can.
        return replace(model.config, ratio=Config().ratio)
    model.data.require_pictures("adding to them needs them")
    return model.config


def with_relabels(
    listed: FeatureSet, examples: Sequence[Example], classes: Sequence[Class], decisions: Decisions
) -> tuple[FeatureSet, Decisions]:
    """The pictures and decisions with corrected labels kept, unless the file has since moved."""
    class_ids, id_of_name = [c.id for c in classes], {c.name: c.id for c in classes}
    labels, relabels = listed.labels.copy(), dict(decisions.relabels)
    for row in np.flatnonzero(np.isin(listed.ids, list(relabels)) & listed.is_confirmed).tolist():
        id, given = int(listed.ids[row]), class_ids[labels[row]]
        was, now = decisions.relabels[id]
        is_taken_back = id_of_name.get(examples[row].moved_from or "") == now
        if given == was and now in class_ids and not is_taken_back:
            labels[row] = class_ids.index(now)
        elif given != now:
            message = "%s has moved to another class, which replaces your correction."
            log.warning(message, listed.file(row))
            relabels.pop(id, None)
    # The picture may be listed twice, and a correction that was taken back holds for neither.
    is_dropped = np.isin(listed.ids, list(decisions.relabels.keys() - relabels.keys()))
    labels[is_dropped] = listed.labels[is_dropped]
    return replace(listed, labels=labels), replace(decisions, relabels=relabels)


def joined_to(earlier: TrainingData, listed: Pool, twins: Twins, names: Sequence[str]) -> Pool:
    """The earlier pictures and the listed ones. A known picture takes its twin's place.

    It has its new label, but once it has been learnt from it is never tested on.
    """
    old = twins.old
    old_sides = np.repeat(SPLITS, [len(earlier.splits[split]) for split in SPLITS])
    # A model's guess never replaces a person's label.
    is_overruled = ~listed.pictures.is_confirmed[twins.rows] & old.is_confirmed[twins.old_rows]
    is_wanted = ~np.isin(np.arange(len(listed.pictures)), twins.rows[is_overruled])
    twins = Twins(old, twins.rows[~is_overruled], twins.old_rows[~is_overruled])
    is_new = is_wanted & ~np.isin(np.arange(len(listed.pictures)), twins.rows)
    log.info("New to the model: %d pictures.", is_new.sum())
    _report_moves(listed.pictures, twins, names)

    pictures = _with_earlier_tags(listed.pictures, twins)
    sides = _no_later_than_before(listed.sides, twins.rows, old_sides[twins.old_rows])
    stays = ~np.isin(old.ids, old.ids[twins.old_rows])
    staying = [earlier.splits[split].take(stays[old_sides == split]) for split in SPLITS]
    return Pool(
        concatenate([*staying, pictures.take(is_wanted)]),
        np.concatenate([old_sides[stays], sides[is_wanted]]),
        np.concatenate([np.zeros(stays.sum(), bool), is_new[is_wanted]]),
        len(earlier.class_names),
    )


def _twins_by_embedding(old: FeatureSet, listed: FeatureSet) -> np.ndarray:
    """Each listed picture's row in `old` or -1, among those that were never known by a file."""
    candidates = np.arange(len(old))
    if old.sketches is not None and listed.sketches is not None:
        candidates = np.flatnonzero(~old.sketches.any(1))
    twins = np.full(len(listed), -1)
    if len(candidates) == 0:
        return twins
    known = unit(old.vectors[candidates])
    for row in range(len(listed)):
        likeness = known @ unit(listed.vectors[row])
        nearest = candidates[likeness.argmax()]
        names = {
            PurePath(path).name if path else None for path in (old.path(nearest), listed.path(row))
        }
        is_namesake = len(names) == 1 and None not in names
        if likeness.max() > (SAME_IN_ANOTHER_MODE if is_namesake else _SAME_EMBEDDING):
            twins[row] = nearest
    return twins


def _report_moves(listed: FeatureSet, twins: Twins, names: Sequence[str]) -> None:
    was: Mapping[int, int] = dict(zip(twins.rows, twins.old.labels[twins.old_rows], strict=True))
    # A file that lies in two classes has not moved, if one of them is the class that it had.
    unmoved = {listed.ids[row] for row, label in was.items() if listed.labels[row] == label}
    moved = [row for row in was if listed.ids[row] not in unmoved]
    if moved:
        log.warning("%d known pictures are now in another class:", len(moved))
    for row in moved[:LISTED]:
        now = names[listed.labels[row]]
        log.warning(
            "  %s: %s, and was %s", listed.path(row) or f"input {row}", now, names[was[row]]
        )
    if len(moved) > LISTED:
        log.warning("  and %d more", len(moved) - LISTED)


def _with_earlier_tags(listed: FeatureSet, twins: Twins) -> FeatureSet:
    """The pictures with their twins' tags, so that a group outlasts a run that names none."""
    assert listed.tags is not None
    old, tags = twins.old, listed.tags.copy()
    old_tags = np.zeros((len(old), tags.shape[1]), np.int64) if old.tags is None else old.tags
    tags[twins.rows] = np.where(tags[twins.rows], tags[twins.rows], old_tags[twins.old_rows])
    is_relisted = np.isin(old.ids, old.ids[twins.old_rows])
    if listed.tags[:, 0].any() and (ungrouped := (~is_relisted & (old_tags[:, 0] == 0)).sum()):
        log.warning(
            "%d of the model's pictures were given no group, so the new groups cannot include "
            "them. To give them one, list them in --data as well.",
            ungrouped,
        )
    return replace(listed, tags=tags)


def _no_later_than_before(sides: np.ndarray, rows: np.ndarray, before: np.ndarray) -> np.ndarray:
    """The splits, in which a known picture may move towards training, and never away from it."""
    sides, held_back = sides.copy(), 0
    for row, was in zip(rows.tolist(), before.tolist(), strict=True):
        if sides[row] == UNPLACED or SPLITS.index(sides[row]) > SPLITS.index(was):
            held_back += was == "train" and sides[row] != UNPLACED
            sides[row] = was
    if held_back:
        message = "%d held-out pictures were learnt from before, so they stay training pictures."
        log.warning(message, held_back)
    return sides
