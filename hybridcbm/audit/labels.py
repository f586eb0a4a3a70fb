"""What the embeddings alone show: wrong labels, duplicates, outliers and thin classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import median_abs_deviation

from hybridcbm.model.data import FeatureSet
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Model

Finding = dict[str, Any]
_DOUBT_FROM, _SAME_SHOT, _FAR_OUT = -0.2, 0.98, 3.5
_FEWEST_PICTURES, _POOR_RECALL, _MOST_LISTED, _BLOCK = 5, 0.7, 1000, 2000


def mislabelled(
    model: Model, pictures: FeatureSet, chances: np.ndarray, names: Sequence[str]
) -> list[Finding]:
    """`chances` come from models that did not learn from the picture. `names` are the pictures'."""
    classes, own = model.data.class_names, (np.arange(len(pictures)), pictures.labels)
    rivals = chances.copy()
    rivals[own] = -1
    doubt = rivals.max(1) - chances[own]
    odds = np.log(rivals.max(1) + 1e-30) - np.log(chances[own] + 1e-30)
    return [
        {
            "picture": names[row],
            "label": classes[pictures.labels[row]],
            "suggested": classes[rivals[row].argmax()],
            "probability": round(float(rivals[row].max()), 3),
        }
        for row in np.argsort(-odds)[:_MOST_LISTED]
        if doubt[row] > _DOUBT_FROM
    ]


def duplicates(
    model: Model, pictures: FeatureSet, names: Sequence[str], splits: Sequence[str]
) -> list[Finding]:
    """Pairs that are copies, or one resized or saved again. Those that cross a line come first."""
    rows, pairs = unit(pictures.vectors - pictures.vectors.mean(0, dtype=np.float32)), []
    for start in range(0, len(rows), _BLOCK):
        alike = np.triu(rows[start : start + _BLOCK] @ rows[start:].T > _SAME_SHOT, 1)
        pairs += (np.argwhere(alike)[:_MOST_LISTED] + start).tolist()
    found = [
        {
            "pictures": [names[row] for row in pair],
            "labels": [model.data.class_names[pictures.labels[row]] for row in pair],
            "splits": [splits[row] for row in pair],
        }
        for pair in pairs
    ]
    found.sort(key=lambda each: [-len(set(each[key])) for key in ("labels", "splits")])
    return found[:_MOST_LISTED]


def outliers(model: Model, pictures: FeatureSet, names: Sequence[str]) -> list[Finding]:
    """Pictures far from every class, which may belong to none."""
    rows, own = unit(pictures.vectors), (np.arange(len(pictures)), pictures.labels)
    sums = np.zeros((len(model.data.class_names), rows.shape[1]), np.float32)
    np.add.at(sums, pictures.labels, rows)
    likeness = rows @ unit(sums).T
    likeness[own] = (rows * unit(sums[pictures.labels] - rows)).sum(1)
    nearest = likeness.max(1)
    far = (np.median(nearest) - nearest) / max(median_abs_deviation(nearest, scale="normal"), 1e-6)
    ranked = [row for row in np.argsort(-far)[:_MOST_LISTED] if far[row] > _FAR_OUT]
    return [
        {"picture": names[r], "label": model.data.class_names[pictures.labels[r]]} for r in ranked
    ]


def thin_classes(model: Model, pictures: FeatureSet, chances: np.ndarray) -> list[Finding]:
    counts, found = np.bincount(model.data.splits["train"].labels), []
    for label, name in enumerate(model.data.class_names):
        recall = float((chances.argmax(1) == label)[pictures.labels == label].mean())
        if counts[label] < _FEWEST_PICTURES or recall < _POOR_RECALL:
            found.append(
                {"class": name, "pictures": int(counts[label]), "recall": round(100 * recall)}
            )
    return sorted(found, key=lambda each: (each["recall"], each["pictures"]))
