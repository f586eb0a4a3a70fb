"""The weights and the correlations as maps. A whole one is a picture, with a pixel a value."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape

import numpy as np
from PIL import Image

from hybridcbm.model.space import unit
from hybridcbm.model.trained import Model
from hybridcbm.ui.views import parts
from hybridcbm.ui.views.thumbnails import data_url

MAPS = ("Weights", "Concepts by classes", "Concepts by concepts", "Classes by classes")
_MOST_CONCEPTS, _MOST_CLASSES, _NEIGHBOURS, _ROW = 2000, 300, 6, 12
# page.js reads a value back from these: its size from the blue, its sign from green less red.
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


def whole_map(model: Model, title: str) -> str:
    classes, concepts = _axes(model)
    meaning = (
        "The cosine between embeddings, about the average phrase: green is alike, and red unlike."
    )
    if title == MAPS[0]:  # One-hot classes against the weights' columns give the weights.
        weights = model.head.weights / np.abs(model.head.weights).max()
        classes = replace(classes, vectors=np.eye(len(weights)))
        concepts = replace(concepts, vectors=weights.T[_by_class(model)])
        meaning = "Weights, as shares of the largest: green counts for the class, and red against."
    is_cut = len(concepts.texts) > _MOST_CONCEPTS or len(classes.texts) > _MOST_CLASSES
    if is_cut:
        most = min(_MOST_CLASSES, len(classes.texts) * _MOST_CONCEPTS // len(concepts.texts))
        classes = classes.take(range(min(most, len(classes.texts))))
        concepts = concepts.take([at for at, label in enumerate(concepts.labels) if label < most])
    down, across = _pair(title, classes, concepts)
    picture = Image.fromarray(_colours(down.vectors @ across.vectors.T))
    names = model.data.class_names
    texts = [
        [
            t if not kind else f"{t} ({kind}, {names[k]})"
            for t, k, kind in zip(*_lists(axis), strict=True)
        ]
        for axis in (down, across)
    ]
    side = "".join(f"<span>{escape(name)}</span>" for name in down.texts)
    is_concepts = down is concepts
    height = 900 if is_concepts else max(_ROW, min(28, 700 // len(down.texts))) * len(down.texts)
    return (
        parts.hint(
            f"{meaning} Concepts go class by class. Point at a spot to read it."
            + f" Only the first {len(classes.texts)} classes are drawn." * is_cut
        )
        + f'<p class="readout">&nbsp;</p><div class="scroll">'
        f'<div class="map" style="--height:{height}px">'
        f'<span></span><div class="top">{_bands(across)}</div>'
        f'<div class="side">{_bands(down) if is_concepts else side}</div>'
        f'<img alt="{escape(title)}" src="{data_url(picture, "PNG")}" '
        f'data-texts="{escape(json.dumps(texts))}"></div></div>'
    )


def close_up(model: Model, title: str, label: int) -> str:
    """The part of the map around one class, with every name and number written out."""
    classes, concepts = _axes(model)
    nearest = np.argsort(-(classes.vectors @ classes.vectors[label]))[:_NEIGHBOURS].tolist()
    own = [at for at, owner in enumerate(concepts.labels) if owner == label]
    down, across = _pair(title, classes.take(nearest), concepts.take(own[:20]))
    down, across = (across, down) if title == MAPS[1] else (down, across)
    if not down.texts:
        return parts.hint("This class has no concepts of its own.")
    values = down.vectors @ across.vectors.T
    is_square = title == MAPS[2]
    top = [str(at) for at in range(1, len(across.texts) + 1)] if is_square else across.texts
    rows = [
        [f'<span class="{kind}">{f"{at}. " * is_square}{escape(text)}</span>', *map(_cell, row)]
        for at, (text, kind, row) in enumerate(zip(down.texts, down.kinds, values, strict=True), 1)
    ]
    meaning = parts.hint("How alike each pair is, from -1 to 1, around the chosen class.")
    return meaning + parts.table(["", *map(escape, top)], rows, "numbers")


def _axes(model: Model) -> tuple[_Axis, _Axis]:
    bank, names = model.bank, list(model.data.class_names)
    # All phrases lie in one narrow cone, so plain cosines would all be near 0.7.
    centre = unit(bank.name_vectors).mean(0)
    prompts = unit(model.data.class_vectors)
    vectors = unit(prompts - (prompts.mean(0) if len(names) >= 10 else centre))
    classes = _Axis(names, list(range(len(names))), [""] * len(names), vectors)
    labels = [min(concept.classes, default=0) for concept in bank.entries]
    kinds = list(map(parts.kind_of, bank.entries))
    concepts = _Axis(bank.texts, labels, kinds, unit(bank.vectors - bank.vectors.mean(0)))
    return classes, concepts.take(_by_class(model))


def _by_class(model: Model) -> list[int]:
    labels = [min(concept.classes, default=0) for concept in model.bank.entries]
    return np.lexsort((np.array(labels), model.bank.is_dynamic)).tolist()


def _pair(title: str, classes: _Axis, concepts: _Axis) -> tuple[_Axis, _Axis]:
    return concepts if title == MAPS[2] else classes, classes if title == MAPS[3] else concepts


def _lists(axis: _Axis) -> tuple[list[str], list[int], list[str]]:
    return axis.texts, axis.labels, axis.kinds


def _bands(axis: _Axis) -> str:
    counts = {kind: axis.kinds.count(kind) for kind in ("static", "dynamic")}
    bands = [f'<b class="{k}" style="flex:{n}">{n} {k}</b>' for k, n in counts.items() if n]
    return "".join(bands) or '<b style="flex:1">the same classes, in the same order</b>'


def _colours(values: np.ndarray) -> np.ndarray:
    ends = np.where(values[..., None] >= 0, _ALIKE, _UNLIKE).astype(np.float32)
    return (255 + np.abs(values).clip(max=1)[..., None] * (ends - 255)).round().astype(np.uint8)


def _cell(value: float) -> str:
    red, green, blue = _colours(np.array(value))
    ink = "#fff" if abs(value) > 0.65 else "#111"
    style = f"background:rgb({red},{green},{blue});color:{ink}"
    return f'<span class="cell" style="{style}">{value:+.2f}</span>'
