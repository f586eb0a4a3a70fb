"""Joining new pictures and classes to those of an earlier model."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridcbm.data.readers.listing import is_integer
from hybridcbm.model.classes import Class, match, readable, shown_names
from hybridcbm.model.data import SPLITS, TrainingData
from hybridcbm.model.decisions import Decisions
from hybridcbm.model.pictures import FeatureSet, joined
from hybridcbm.model.space import unit

log = logging.getLogger(__name__)
_SAME_EMBEDDING, _LISTED = 0.9999, 20


def merged_classes(
    earlier: TrainingData | None, listed: Sequence[Class], where: str
) -> tuple[list[Class], dict[str, int]]:
    """The earlier classes and then the new ones, and the place of each listed code among them."""
    classes, places = earlier.classes if earlier else [], dict[str, int]()
    for each, name in zip(listed, shown_names(listed), strict=True):
        at = known_as(each, name, earlier, where) if earlier else None
        if at is None:
            at = len(classes)
            classes.append(
                replace(each, id=each.id or _unused(each.code, [own.id for own in classes]))
            )
        elif each.id:
            classes[at] = replace(each, label=classes[at].label)
        places[each.code] = at
    if earlier is None:
        return classes, places
    # A code now means what it means in the new data: folders may have been renumbered.
    code_of = {at: code for code, at in places.items()}
    for at, each in enumerate(classes):
        code = code_of.get(at) or _unused(each.code, list(places))
        classes[at] = replace(
            each, code=code, label=_label(each, classes) if earlier.labels else None
        )
    return classes, places


def known_as(own: Class, shown: str, data: TrainingData, where: str) -> int | None:
    """Which of the model's classes this is. By name first: another file may number them otherwise."""
    if own.id:
        return data.class_ids.index(own.id) if own.id in data.class_ids else None
    labels = [str(label) for label in data.labels]
    if not own.chosen and own.code in labels:
        return labels.index(own.code)
    for name in (shown, own.name):
        if (at := match(name, data.class_names, where)) is not None:
            return at
    has_own_name = own.name != readable([own.code])[0]
    is_renumbered = has_own_name and (own.chosen or is_integer(own.code))
    return (
        data.class_codes.index(own.code)
        if own.code in data.class_codes and not is_renumbered
        else None
    )


def with_relabels(
    listed: FeatureSet, class_ids: Sequence[str], decisions: Decisions
) -> tuple[FeatureSet, Decisions]:
    """A label that the user corrected stays so, unless they have since moved the file."""
    labels, relabels = listed.labels.copy(), dict(decisions.relabels)
    for row in np.flatnonzero(np.isin(listed.ids, list(relabels))).tolist():
        id, given = int(listed.ids[row]), class_ids[labels[row]]
        was, now = decisions.relabels[id]
        if given == was and now in class_ids:
            labels[row] = class_ids.index(now)
        elif given != now:
            log.warning(
                "%s has moved to another class, which replaces your correction.", listed.file(row)
            )
            relabels.pop(id, None)
    return replace(listed, labels=labels), replace(decisions, relabels=relabels)


def merged_pictures(
    earlier: TrainingData, listed: FeatureSet, sides: np.ndarray, names: Sequence[str]
) -> tuple[FeatureSet, np.ndarray, np.ndarray]:
    """All the pictures, the split of each, and which are new. `sides` has None for no given split.

    A known picture takes its new label, but once learnt from it is never tested on.
    """
    old = earlier.pictures
    old_sides = np.repeat(SPLITS, [len(earlier.splits[split]) for split in SPLITS]).astype(object)
    twins = _twins(old, listed)
    is_known = twins >= 0
    # Of a file that lies in two classes, the row that agrees with the model is the known one.
    agrees = is_known & (old.labels[twins] == listed.labels)
    moved = np.flatnonzero(is_known & ~np.isin(listed.ids, listed.ids[agrees]))
    if len(moved):
        log.warning("%d known pictures are now in another class:", len(moved))
    for row in moved[:_LISTED].tolist():
        log.warning(
            "  %s: %s, and was %s",
            listed.file(row),
            names[listed.labels[row]],
            names[old.labels[twins[row]]],
        )

    sides, trained = sides.copy(), 0
    for row in np.flatnonzero(is_known).tolist():
        before = old_sides[twins[row]]
        trained += before == "train" and sides[row] in ("val", "test")
        sides[row] = min(before, sides[row] or before, key=SPLITS.index)
    if trained:
        log.warning(
            "%d held-out pictures were learnt from before, so they stay training pictures.", trained
        )
    log.info("New to the model: %d pictures.", (~is_known).sum())
    if old.tags is not None and listed.tags is not None:  # A group outlasts a run that names none.
        listed = replace(
            listed,
            tags=np.where(is_known[:, None] & (listed.tags == 0), old.tags[twins], listed.tags),
        )
    if listed.guessed is not None:
        listed = replace(listed, guessed=listed.guessed & ~(agrees & old.is_confirmed[twins]))
    stays = ~np.isin(old.ids, old.ids[twins[is_known]])
    is_new = np.concatenate([np.zeros(stays.sum(), bool), ~is_known])
    return joined([old.take(stays), listed]), np.concatenate([old_sides[stays], sides]), is_new


def _twins(old: FeatureSet, listed: FeatureSet) -> np.ndarray:
    """For each listed picture, its row among the old ones, or -1."""
    row_of = {id: row for row, id in reversed(list(enumerate(old.ids.tolist())))}
    twins = np.array([row_of.get(id, -1) for id in listed.ids.tolist()], int)
    # Pictures that were stored without a sketch were stored without their files' ids too.
    bare = np.arange(len(old)) if old.sketches is None else np.flatnonzero(~old.sketches.any(1))
    if len(bare):
        known = unit(old.vectors[bare])
        for row in np.flatnonzero(twins < 0).tolist():
            likeness = known @ unit(listed.vectors[row])
            twins[row] = bare[likeness.argmax()] if likeness.max() > _SAME_EMBEDDING else -1
    return twins


def _unused(text: str, taken: Sequence[str | None]) -> str:
    while text in taken:
        text += "+"
    return text


def _label(own: Class, classes: Sequence[Class]) -> str | int | float | bool:
    """A new class of a model with labels gets one of their kind."""
    if own.label is not None:
        return own.label
    labels = [each.label for each in classes if each.label is not None]
    if isinstance(labels[0], str):
        return _unused(own.code, list(map(str, labels)))
    if is_integer(own.code) and int(own.code) not in labels:
        return int(own.code)
    label = int(max(labels)) + 1
    log.info("The new class %r gets the label %d.", own.name, label)
    return label
