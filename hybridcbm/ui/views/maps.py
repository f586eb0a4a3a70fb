"""The weights and the correlations as maps. A whole one is a picture, with a pixel a value."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from hybridcbm.model.space import unit
from hybridcbm.model.trained import Model
from hybridcbm.ui.thumbnails import data_url

MAPS = ("Weights", "Concepts by classes", "Concepts by concepts", "Classes by classes")
_MOST_CONCEPTS, _MOST_CLASSES, _NEIGHBOURS, _ROW = 2000, 300, 6, 12
# maps.js reads a value back from these: its size from the blue, its sign from green less red.
_ALIKE, _UNLIKE = np.array([0, 104, 55]), np.array([135, 20, 55])


@dataclass(frozen=True)
class _Axis:
    """`labels` are the classes that its entries belong to."""

    texts: list[str]
    labels: list[int]
    kinds: list[str]
    vectors: np.ndarray

    def take(self, rows: Sequence[int]) -> "_Axis":
        lists = ([each[row] for row in rows] for each in (self.texts, self.labels, self.kinds))
        return _Axis(*lists, self.vectors[list(rows)])  # type: ignore[arg-type,call-arg]


def whole_map(model: Model, title: str) -> dict[str, Any]:
    classes, concepts = _axes(model)
    if title == MAPS[0]:  # One-hot classes against the weights' columns give the weights.
        weights = model.head.weights / max(np.abs(model.head.weights).max(), 1e-12)
        classes = replace(classes, vectors=np.eye(len(weights)))
        concepts = replace(concepts, vectors=weights.T[_by_class(model)])
    if len(concepts.texts) > _MOST_CONCEPTS or len(classes.texts) > _MOST_CLASSES:
        most = min(_MOST_CLASSES, len(classes.texts) * _MOST_CONCEPTS // len(concepts.texts))
        classes = classes.take(range(min(most, len(classes.texts))))
        concepts = concepts.take([at for at, label in enumerate(concepts.labels) if label < most])
    down, across = _pair(title, classes, concepts)
    names, count = model.data.class_names, len(down.texts)
    texts = [
        [
            f"{t} ({kind}, {names[k]})" if kind else t
            for t, k, kind in zip(*_lists(axis), strict=True)
        ]
        for axis in (down, across)
    ]
    return {
        "picture": data_url(Image.fromarray(_colours(down.vectors @ across.vectors.T)), "PNG"),
        "texts": json.dumps(texts),
        "side": [] if down is concepts else down.texts,
        "height": 900 if down is concepts else max(_ROW, min(28, 700 // count)) * count,
        "drawn": len(classes.texts),
    }


def close_up(model: Model, title: str, label: int) -> dict[str, list]:
    """The part of the map around one class, with every name and number written out."""
    classes, concepts = _axes(model)
    nearest = np.argsort(-(classes.vectors @ classes.vectors[label]))[:_NEIGHBOURS].tolist()
    own = [at for at, owner in enumerate(concepts.labels) if owner == label]
    down, across = _pair(title, classes.take(nearest), concepts.take(own[:20]))
    down, across = (across, down) if title == MAPS[1] else (down, across)
    cells = [list(map(_cell, row)) for row in down.vectors @ across.vectors.T]
    return {"top": across.texts, "rows": list(zip(down.texts, down.kinds, cells, strict=True))}


def _axes(model: Model) -> tuple[_Axis, _Axis]:
    bank, names = model.bank, list(model.data.class_names)
    # All phrases lie in one narrow cone, so plain cosines would all be near 0.7.
    centre = unit(bank.name_vectors).mean(0)
    prompts = unit(model.data.class_vectors)
    vectors = unit(prompts - (prompts.mean(0) if len(names) >= 10 else centre))
    classes = _Axis(names, list(range(len(names))), [""] * len(names), vectors)
    labels = [min(concept.classes, default=0) for concept in bank.entries]
    kinds = np.where(bank.is_dynamic, "dynamic", "static").tolist()
    concepts = _Axis(bank.texts, labels, kinds, unit(bank.vectors - bank.vectors.mean(0)))
    return classes, concepts.take(_by_class(model))


def _by_class(model: Model) -> list[int]:
    labels = [min(concept.classes, default=0) for concept in model.bank.entries]
    return np.lexsort((np.array(labels), model.bank.is_dynamic)).tolist()


def _pair(title: str, classes: _Axis, concepts: _Axis) -> tuple[_Axis, _Axis]:
    return concepts if title == MAPS[2] else classes, classes if title == MAPS[3] else concepts


def _lists(axis: _Axis) -> tuple[list[str], list[int], list[str]]:
    return axis.texts, axis.labels, axis.kinds


def _colours(values: np.ndarray) -> np.ndarray:
    ends = np.where(values[..., None] >= 0, _ALIKE, _UNLIKE).astype(np.float32)
    return (255 + np.abs(values).clip(max=1)[..., None] * (ends - 255)).round().astype(np.uint8)


def _cell(value: float) -> tuple[float, str]:
    red, green, blue = _colours(np.array(value))
    return (
        value,
        f"background:rgb({red},{green},{blue});color:{'#fff' if abs(value) > 0.65 else '#111'}",
    )
