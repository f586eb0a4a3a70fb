"""Figures that several tabs show."""

from pathlib import Path

import numpy as np

from hybridcbm.evaluation.reports import is_right, paired_change
from hybridcbm.model.fidelity import sample
from hybridcbm.model.trained import Model
from hybridcbm.ui.thumbnails import small
from hybridcbm.ui.workspace.history import validation

_MOST_PICTURES = 48


def accuracy_change(before: Model, after: Model) -> str:
    if not after.data.has_pictures:
        return "This model holds no pictures to measure the change on."
    old, new = (is_right(model, validation(after)) for model in (before, after))
    change, reach = paired_change(old, new)
    verdict = "no measurable change"
    if abs(change) > reach:
        verdict = f"{'up' if change > 0 else 'down'} {abs(change):.1f} points"
    which = "pictures kept aside" if len(after.data.splits["val"]) else "training pictures"
    return (
        f"Of {len(new)} {which}, {old.mean():.1%} were right before and {new.mean():.1%} are now: "
        f"{verdict} (chance alone can move it by {reach:.1f} points)."
    )


def shown_most(model: Model, index: int, count: int) -> dict[str, list]:
    """The training pictures that score highest on a concept. If they are elsewhere, the classes."""
    names, train = model.data.class_names, sample(model.data.splits["train"])
    if len(train) == 0:
        return {"pictures": [], "classes": []}
    scores = np.einsum("nd,d->n", train.vectors, model.bank.vectors[index], dtype=np.float32)
    rows = np.argsort(-scores)[: 0 if train.files is None else count]
    found = [(small(train.file(row)), names[train.labels[row]]) for row in rows]
    means = np.bincount(train.labels, scores) / np.bincount(train.labels).clip(min=1)
    classes = [names[label] for label in np.argsort(-means)[:3] if means[label] > scores.mean()]
    return {"pictures": [pair for pair in found if pair[0]], "classes": classes}


def wrong_pictures(model: Model) -> list[dict[str, str]]:
    """The held-out pictures that it gets wrong, as far as they are on this machine."""
    names, found = model.data.class_names, list[dict[str, str]]()
    for pictures in (model.data.splits["test"], model.data.splits["val"]):
        if pictures.files is not None and len(pictures):
            predicted = model.logits(pictures.vectors).argmax(1)
            for row in np.flatnonzero(predicted != pictures.labels)[: _MOST_PICTURES - len(found)]:
                file = pictures.file(row)
                about = {"label": names[pictures.labels[row]], "taken": names[predicted[row]]}
                found.append(about | {"picture": small(file, 192), "file": Path(str(file)).name})
    return [each for each in found if each["picture"]]
