"""The weights: one class's as bars, and all of them as a map, beside how alike concepts are."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from hybridcbm.encoders.space import unit
from hybridcbm.limits import LISTED
from hybridcbm.method.trained import Model
from hybridcbm.ui import figures
from hybridcbm.ui.parts import label_of
from hybridcbm.ui.visit import Visit

# A map of more could not be read.
_MOST_CLASSES = 200

MAPS = ("Weights", "Concepts by classes", "Concepts by concepts", "Classes by classes")
_MOST_CONCEPTS = 2000
_ABOVE, _BELOW = np.array([29, 78, 216]), np.array([190, 18, 60])


class _Map(NamedTuple):
    """Its rows and columns have texts, and the rows belong to the classes that `owners` give."""

    values: np.ndarray
    down: list[str]
    across: list[str]
    owners: list[int]


def bars(model: Model, label: int, most: int, colours: Mapping[int, int]) -> dict[str, Any]:
    """A class's largest weights, and those of the concepts that have `colours`."""
    weights = model.head.weights[label]
    used = [index for index in np.argsort(-np.abs(weights)).tolist() if weights[index]]
    shown = [index for at, index in enumerate(used) if at < most or index in colours]
    rows = [(model.bank[index], weights[index], colours.get(index, 0)) for index in shown]
    return {"name": model.data.class_names[label], "rows": rows, "total": len(used)}


def whole_map(visit: Visit) -> dict[str, Any]:
    """The map that the tab has chosen, the cell that was clicked, and a close-up of one class."""
    model, choices = visit.model, visit.view.choices
    title, label = choices.get("map", MAPS[0]), label_of(model, choices.get("weighted")) or 0
    values, down, across, owners = _map_of(model, title)
    cell = None
    with suppress(ValueError):  # Nothing has been clicked.
        left, top = np.array(choices.get("cell", "").split(",")[:2], float).clip(0, 99.999) / 100
        row, column = int(top * len(down)), int(left * len(across))
        cell = values[row, column], down[row], across[column]
    own = [row for row, owner in enumerate(owners) if owner == label][:LISTED]
    nearest = [
        (down[row], across[column], values[row, column])
        for row in own
        for column in np.argsort(-values[row])[: max(3, 2 * LISTED // len(own))]
    ]
    return {
        "titles": MAPS,
        "picture": _picture(model, title),
        "classes": owners[-1] + 1,
        "cell": cell,
        "nearest": nearest if title != MAPS[0] else [],
        "bars": bars(model, label, 30, {}),
    }


@figures.remembered
def _map_of(model: Model, title: str) -> _Map:
    """Concepts are in the order of their classes. A large model is cut to its first classes."""
    bank, names, main = model.bank, list(model.data.class_names), figures.main_classes(model)
    most = min(len(names), _MOST_CLASSES, len(names) * _MOST_CONCEPTS // len(bank))
    order = [at for at in np.lexsort((bank.is_dynamic, main)).tolist() if main[at] < most]
    texts = [f"{bank[at].text} ({bank[at].kind}, {names[main[at]]})" for at in order]
    names, labels = names[:most], list(range(most))
    if title == MAPS[0]:
        return _Map(model.head.weights[:most, order], names, texts, labels)
    # All phrases lie in one narrow cone, so plain cosines would all be near 0.7.
    prompts = unit(model.data.class_vectors)
    centre = prompts.mean(0) if len(prompts) > LISTED else unit(bank.name_vectors).mean(0)
    classes, concepts = (
        unit(prompts - centre)[:most],
        unit(bank.vectors - bank.vectors.mean(0))[order],
    )
    if title == MAPS[2]:
        return _Map(concepts @ concepts.T, texts, texts, main[order].tolist())
    others, across = (concepts, texts) if title == MAPS[1] else (classes, names)
    return _Map(classes @ others.T, names, across, labels)


@figures.remembered
def _picture(model: Model, title: str) -> str:
    values = _map_of(model, title).values[..., None]
    strength = np.abs(values) / max(np.abs(values).max(), 1e-12)
    return figures.png_address(255 + strength * (np.where(values >= 0, _ABOVE, _BELOW) - 255))
