"""The audit of a model, from its pictures to a list of findings."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.audit import labels
from hybridcbm.audit.shortcuts import Shortcut, find_shortcuts
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Packed, Picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.review import review_table
from hybridcbm.model.data import FeatureSet, joined, picture_names
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Model, softmax
from hybridcbm.pipeline import Pipeline

NO_PICTURES = "Shortcuts were not looked for: the training pictures are not on this machine."
_SAME_PICTURE = 0.999


@dataclass(frozen=True, eq=False)
class Audit:
    """`shortcuts` is None if the pictures were not there. `files` are the pictures by name."""

    findings: dict[str, Any]
    shortcuts: list[Shortcut] | None
    files: dict[str, Picture]

    def to_fix(self) -> list[Shortcut]:
        if self.shortcuts is None:
            raise HybridCBMError(f"{NO_PICTURES} Give them with --data.")
        return [each for each in self.shortcuts if each.is_used]


def audit(model: Model, pipeline: Pipeline) -> Audit:
    model.data.require_pictures("an audit needs them")
    data, names = model.data, picture_names(model.data)
    seen, chances = pipeline.held_out(model)
    table = review_table(chances, seen.labels, model.config.needed_accuracy)
    pictures = joined(list(data.splits.values()))
    chances = np.concatenate([chances, softmax(model.logits(data.splits["test"].vectors))])
    has_files = len(at_hand(seen)) > 0
    found = shortcuts_of(model, pipeline.embedder) if has_files else None
    listed = [(each, each.to_dict(data.class_names)) for each in found or ()]
    splits = [split for split, own in data.splits.items() for _ in range(len(own))]
    findings = {
        "shortcuts": [fields for each, fields in listed if each.is_used],
        "harmless": [fields for each, fields in listed if each.tried and not each.is_used],
        "untried": [fields for each, fields in listed if not each.tried],
        "mislabelled": labels.mislabelled(model, pictures, chances, names),
        "duplicates": labels.duplicates(model, pictures, names, splits),
        "outliers": labels.outliers(model, pictures, names),
        "needs_pictures": labels.thin_classes(model, pictures, chances),
        "review": table,
        "notes": [NO_PICTURES] * (found is None),
    }
    files = {name: pictures.file(row) for row, name in enumerate(names)}
    return Audit(findings, found, {name: file for name, file in files.items() if file is not None})


def shortcuts_of(model: Model, embedder: Embedder) -> list[Shortcut]:
    """The test pictures have no say."""
    pictures = at_hand(joined([model.data.splits["train"], model.data.splits["val"]]))
    return find_shortcuts(model, pictures, embedder) if len(pictures) else []


def at_hand(pictures: FeatureSet) -> FeatureSet:
    """Those whose files are where they were."""
    files = map(pictures.file, range(len(pictures)))
    there = [
        isinstance(file, Packed) or (file is not None and Path(file).is_file()) for file in files
    ]
    return pictures.take(np.flatnonzero(there))


def with_files(model: Model, files: list[Picture], embedder: Embedder, where: str) -> Model:
    """Find the model's pictures among these, by their embeddings."""
    given, splits = unit(embedder.readable_pictures(files).vectors), {}
    for name, split in model.data.splits.items():
        found = np.empty(len(split), object)
        for row, vector in enumerate(unit(split.vectors)):
            likeness = given @ vector
            found[row] = files[likeness.argmax()] if likeness.max() > _SAME_PICTURE else None
        splits[name] = replace(split, files=found)
    if not any(file is not None for file in splits["train"].files):  # type: ignore[union-attr]
        raise HybridCBMError(f"{where} has none of the pictures that this model learnt from.")
    return replace(model, data=replace(model.data, splits=splits))
