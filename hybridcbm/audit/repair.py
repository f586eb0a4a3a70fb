"""A model that ignores shortcuts and regions, and has better labels. No picture file changes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg
from PIL import Image

from hybridcbm.audit.findings import at_hand
from hybridcbm.audit.shortcuts import Shortcut, hosts_for, with_suspect
from hybridcbm.audit.suspects import Box, Put, box_mask, hidden, is_small, pasted
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.reports import accuracy
from hybridcbm.model.classes import match
from hybridcbm.model.data import (
    SPLIT_NAMES,
    FeatureSet,
    Repairs,
    TrainingData,
    joined,
    picture_names,
)
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline

_TAUGHT, _CHECKED = 48, 20
# The directions that are removed hold this share of what the shortcut does to embeddings.
_REMOVED_SHARE, _MOST_DIRECTIONS = 0.5, 6


def repair(
    model: Model,
    pipeline: Pipeline,
    shortcuts: Sequence[Shortcut] = (),
    regions: Sequence[Box] = (),
    relabel: Mapping[str, str] | None = None,
) -> tuple[Model, dict[str, Any]]:
    """Returns the new model, and its figures before and after."""
    data = relabelled(model.data, relabel or {})
    train, val = at_hand(data.splits["train"]), at_hand(data.splits["val"])
    if regions and len(train) == 0:
        raise HybridCBMError("Ignoring a region needs the training pictures, which are not here.")
    faults: list[tuple[int | None, Put]] = [(each.label, each.suspect.put) for each in shortcuts]
    faults += [(None, _swapping(train, box)) for box in regions]
    for label, put in faults:
        rows = hosts_for(train, label)[:_TAUGHT]
        marked = FeatureSet(with_suspect(train, rows, put, pipeline.embedder), train.labels[rows])
        changes = marked.vectors.astype(np.float32) - train.vectors[rows]
        data = replace(data, repairs=_with(data.repairs, marked, changes))
    for each in shortcuts:  # Their own class must be known without them, too.
        bare = [hidden(load_picture(file), box) for file, box in each.examples if is_small(box)]
        if undo := each.suspect.undo:
            bare = [undo(load_picture(file), np.random.default_rng(0)) for file, _ in each.examples]
        if bare and data.repairs:
            own = FeatureSet(pipeline.embedder.pictures(bare), np.full(len(bare), each.label))
            data = replace(
                data, repairs=replace(data.repairs, pictures=joined([data.repairs.pictures, own]))
            )
    fixed = pipeline.retrain(replace(model, data=data), model.config)

    def fooled(shortcut: Shortcut) -> dict[str, Any]:
        """On pictures that the repair did not learn from."""
        hosts = val if len(hosts_for(val, shortcut.label)) else train
        rows = hosts_for(hosts, shortcut.label)[::-1][:_CHECKED]
        marked = with_suspect(hosts, rows, shortcut.suspect.put, pipeline.embedder)
        counts = [int((m.logits(marked).argmax(1) == shortcut.label).sum()) for m in (model, fixed)]
        about = {
            "class": data.class_names[shortcut.label],
            "description": shortcut.suspect.description,
        }
        return about | {"tried": len(rows), "before": counts[0], "after": counts[1]}

    pictures = data.splits[split := data.most_held_out()]
    figures = {"before": accuracy(model, pictures), "after": accuracy(fixed, pictures)}
    return fixed, {"accuracy": figures | {"split": split}, "fooled": list(map(fooled, shortcuts))}


def repair_lines(figures: Mapping[str, Any]) -> list[str]:
    fooled = "{class}, {description}: of {tried} pictures, it fooled {before}, and now {after}."
    accuracy = "Right on {before:.1f}% of the {name} pictures before, and on {after:.1f}% now."
    name = SPLIT_NAMES[figures["accuracy"]["split"]]
    lines = [fooled.format(**each) for each in figures["fooled"]]
    caveat = [" If those show the shortcut too, the first figure was flattered."] * bool(lines)
    return [*lines, "".join([accuracy.format(name=name, **figures["accuracy"]), *caveat])]


def relabelled(data: TrainingData, relabel: Mapping[str, str]) -> TrainingData:
    """`relabel` gives classes by picture, under the picture's name in the audit or its end."""
    names, labels = picture_names(data), np.concatenate([s.labels for s in data.splits.values()])
    for wanted, name in relabel.items():
        rows = [row for row, own in enumerate(names) if own == wanted] or [
            row
            for row, own in enumerate(names)
            if Path(own).parts[-len(Path(wanted).parts) :] == Path(wanted).parts
        ]
        if len(rows) != 1:
            raise HybridCBMError(f"{len(rows)} of the model's pictures are called {wanted}.")
        if (label := match(name, data.class_names, wanted)) is None:
            raise HybridCBMError(f"The model has no class {name!r}.")
        labels[rows] = label
    parts = np.split(labels, np.cumsum([len(split) for split in data.splits.values()])[:-1])
    pairs = zip(data.splits.items(), parts, strict=True)
    return replace(data, splits={name: replace(split, labels=own) for (name, split), own in pairs})


def as_box(edges: Sequence[float | None]) -> Box:
    left, top, right, bottom = (
        (-1 if edge is None else edge for edge in edges) if len(edges) == 4 else (0, 0, 0, 0)
    )
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise HybridCBMError(
            "A region is its left, top, right and bottom edges, inside the picture."
        )
    return left, top, right, bottom


def _swapping(pictures: FeatureSet, box: Box) -> Put:
    """If a region may come from any class, it says nothing of the class."""
    donors = hosts_for(pictures, None)

    def put(host: Image.Image, rng: np.random.Generator) -> Image.Image:
        return pasted(host, load_picture(pictures.file(rng.choice(donors))), box_mask(box))

    return put


def _with(earlier: Repairs | None, marked: FeatureSet, changes: np.ndarray) -> Repairs:
    _, sizes, directions = np.linalg.svd(changes, full_matrices=False)
    count = np.searchsorted(np.cumsum(sizes**2), _REMOVED_SHARE * (sizes**2).sum()) + 1
    directions = directions[: min(count, _MOST_DIRECTIONS)]
    if earlier:
        marked = joined([earlier.pictures, marked])
        directions = scipy.linalg.orth(np.concatenate([earlier.ignored, directions]).T, 1e-3).T
    return Repairs(marked, directions.astype(np.float32))
