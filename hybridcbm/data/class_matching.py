"""Which of an earlier model's classes each class of new data is.

A class outlasts its folder, which may be renamed or renumbered. So it is known first by its name,
then by the pictures that it holds, and only last by its folder or number.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hybridcbm.data.readers.listing import is_integer
from hybridcbm.language.classes import Class, Label, first_few, match, readable_names, shown_names
from hybridcbm.method.data import TrainingData

log = logging.getLogger(__name__)
Shares = Mapping[str, np.ndarray]
"""By a listed code: for each earlier class, the share of its pictures that lie under this code."""


def match_classes(
    listed: Sequence[Class], earlier: TrainingData, where: str, shares: Shares | None = None
) -> dict[str, int]:
    """By code, the label in the earlier model of each listed class that it has."""
    labels = _by_name(listed, earlier, where)
    others = [entry for entry in listed if entry.code not in labels and not entry.id]
    labels |= _by_pictures(others, earlier, shares or {}, labels.values(), least=1)
    numbers = [entry for entry in listed if is_integer(entry.code)]
    if any(earlier.class_codes[labels[e.code]] != e.code for e in numbers if e.code in labels):
        # The folders were renumbered, so no number means what it did.
        others = [entry for entry in others if entry.code not in labels]
        return labels | _by_pictures(others, earlier, shares or {}, labels.values(), least=0.5)
    for entry in others:
        label = None if entry.code in labels else _by_code(entry, earlier, where)
        if label is not None and label not in labels.values():
            labels[entry.code] = label
    return labels


def merged_classes(
    earlier: TrainingData | None, listed: Sequence[Class], where: str, shares: Shares | None = None
) -> tuple[list[Class], dict[str, int]]:
    """The earlier classes and then the new ones, and the place of each listed code among them."""
    if earlier is None:
        classes = [replace(entry, id=entry.id or entry.code) for entry in listed]
        return classes, {entry.code: place for place, entry in enumerate(listed)}
    classes, places = earlier.classes, match_classes(listed, earlier, where, shares)
    for place, old in enumerate(classes):
        now = next((entry for entry in listed if places.get(entry.code) == place), None)
        if now is None:  # Its code may now be another class's.
            classes[place] = replace(old, code=_unused(old.code, [entry.code for entry in listed]))
        else:
            classes[place] = _as_it_is_now(old, now, where)
    for entry in (entry for entry in listed if entry.code not in places):
        id = entry.id or _unused(entry.code, [str(other.id) for other in classes])
        label = _new_label(entry, [other.label for other in classes]) if earlier.labels else None
        places[entry.code] = len(classes)
        classes.append(replace(entry, id=id, label=label))
    return classes, places


def report_on_classes(
    earlier: TrainingData, listed: Sequence[Class], merged: Sequence[Class], shares: Shares
) -> None:
    """Say which classes are new or renamed, and where only a number identified one."""
    known, new = merged[: len(earlier.class_names)], merged[len(earlier.class_names) :]
    for name, entry in zip(earlier.class_names, known, strict=True):
        if entry.name != name:
            log.info("The class %r is now called %r.", name, entry.name)
    if new:
        log.info("New classes (%d): %s.", len(new), first_few([entry.name for entry in new]))
    for entry in new:
        if entry.label is not None and str(entry.label) != entry.code:
            log.info("The new class %r gets the label %r.", entry.name, entry.label)
    numbers = {entry.code for entry in listed if _is_only_a_number(entry)}
    assumed = [
        f"{entry.code} is {entry.name}"
        for entry in known
        if entry.code in numbers
        and entry.code != entry.name
        and not np.any(shares.get(entry.code, 0))
    ]
    if assumed and any(entry.code in numbers for entry in new):
        log.warning(
            "The classes are only numbers, and are taken to mean what they did: %s. If they were "
            "renumbered, name them with --classes.",
            first_few(assumed),
        )


def _by_name(listed: Sequence[Class], earlier: TrainingData, where: str) -> dict[str, int]:
    """By code, the earlier label of each class that is known by its id, its label or its name.

    The app gives ids, and Python labels. A number is no name, since folders get renumbered.
    """
    labels, given = {}, list(map(str, earlier.labels))
    for entry, shown in zip(listed, shown_names(listed), strict=True):
        label = None
        if entry.id:
            label = earlier.class_ids.index(entry.id) if entry.id in earlier.class_ids else None
        elif entry.label is not None and str(entry.label) in given:
            label = given.index(str(entry.label))
        elif not _is_only_a_number(entry):
            names = filter(None, (shown, entry.name, entry.former_name))
            found = (match(name, earlier.class_names, where) for name in names)
            label = next((own for own in found if own is not None), None)
        if label is not None:
            labels[entry.code] = label
    return labels


def _by_pictures(
    listed: Sequence[Class],
    earlier: TrainingData,
    shares: Shares,
    taken: Collection[int],
    least: float,
) -> dict[str, int]:
    """By code, the label of the earlier class of whose pictures a class has the `least` share."""
    labels: dict[str, int] = {}
    for entry in (entry for entry in listed if entry.code in shares):
        held = set(np.flatnonzero(shares[entry.code] >= least).tolist()) - {
            *taken,
            *labels.values(),
        }
        if held:  # If several classes were merged into it, it is the one whose code it has.
            same = [label for label in held if earlier.class_codes[label] == entry.code]
            labels[entry.code] = min(same or held)
    return labels


def _by_code(listed: Class, earlier: TrainingData, where: str) -> int | None:
    if _is_only_a_number(listed):
        if (label := match(listed.name, earlier.class_names, where)) is not None:
            return label
    elif listed.name != readable_names([listed.code])[0] and (
        listed.chosen or is_integer(listed.code)
    ):
        return None  # It was given a name, and the model has no class of that name.
    return earlier.class_codes.index(listed.code) if listed.code in earlier.class_codes else None


def _is_only_a_number(listed: Class) -> bool:
    return is_integer(listed.code) and listed.name == listed.code and not listed.chosen


def _as_it_is_now(old: Class, now: Class, where: str) -> Class:
    """The earlier class under its present code, and under its new name if it was given one."""
    if now.id:
        return replace(now, label=old.label)
    if now.former_name:
        return replace(now, id=old.id, label=now.name if isinstance(old.label, str) else old.label)
    has_a_name = not _is_only_a_number(now) or old.name == old.code
    is_same = now.code == old.code and not now.chosen
    is_same |= now.label is not None and str(now.label) == str(old.label)
    # "missile (657)" is how the earlier model told two classes of one name apart.
    is_same |= any(
        match(now.name, [name], where) == 0 for name in (old.name, old.name.rpartition(" (")[0])
    )
    if is_same or not has_a_name:
        return replace(old, code=now.code)
    return replace(now, id=old.id, label=now.code if isinstance(old.label, str) else old.label)


def _unused(text: str, taken: Collection[str]) -> str:
    while text in taken:
        text += "+"
    return text


def _new_label(new: Class, labels: Sequence[Label | None]) -> Label:
    """A label for a new class, of the kind that the model's labels are."""
    if isinstance(labels[0], str):
        return _unused(new.code, list(map(str, labels)))
    if new.label is not None and not isinstance(new.label, str):
        return new.label
    if is_integer(new.code) and int(new.code) not in labels:
        return int(new.code)
    return int(max(label for label in labels if isinstance(label, int | float))) + 1
