"""What is worked out from a model for the page. Each thing is kept for as long as its model."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from hybridcbm.budgets import SMALL_SAMPLE
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.pictures import Picture
from hybridcbm.method.accuracy import Accuracy, accuracy_of
from hybridcbm.method.crops import crops
from hybridcbm.method.held_out import HeldOut, for_the_figure
from hybridcbm.method.pictures import NO_CLASS, FeatureSet
from hybridcbm.method.trained import Model
from hybridcbm.ui.visit import Visit
from hybridcbm.workbench.reports.pages import data_url

Value = TypeVar("Value")
_known: WeakKeyDictionary[Model | FeatureSet, dict[Hashable, Any]] = WeakKeyDictionary()


def remembered(owner: Model | FeatureSet, key: Hashable, work: Callable[[], Value]) -> Value:
    """The value must not refer to its `owner`, or neither would ever be freed."""
    known = _known.setdefault(owner, {})
    return known[key] if key in known else known.setdefault(key, work())


def accuracy(model: Model) -> Accuracy | None:
    """Without the probe's figure, which can take seconds."""
    return remembered(model, "accuracy", lambda: accuracy_of(model, with_probe=False))


def full_accuracy(visit: Visit) -> Accuracy | None:
    """It lacks the probe's figure until that has been worked out."""
    model = visit.model
    key = "accuracy", visit.project.step.model
    return visit.soon(key, lambda: accuracy_of(model)) or accuracy(model)


def held_out(model: Model) -> HeldOut | None:
    if not model.data.has_pictures:
        return None
    # The answers keep the model that gave them, so they get a shallow copy and not their owner.
    return remembered(model, "held out", lambda: for_the_figure(replace(model)))


def files_of(model: Model) -> dict[int, Picture]:
    """The model's pictures whose files are known, by id."""

    def listed() -> dict[int, Picture]:
        known = (split for split in model.data.splits.values() if split.files is not None)
        pairs = (zip(split.ids.tolist(), split.files, strict=True) for split in known)  # type: ignore[arg-type]
        return {id: file for own in pairs for id, file in own if file is not None}

    return remembered(model.data.splits["train"], "files", listed)


def files_by_class(model: Model) -> dict[str, list[Picture]]:
    """The known files of its training pictures, by class id."""

    def listed() -> dict[str, list[Picture]]:
        found: dict[str, list[Picture]] = {}
        for id, label in zip(train.ids.tolist(), train.labels.tolist(), strict=True):
            if file := files_of(model).get(id):
                found.setdefault(model.data.class_ids[label], []).append(file)
        return found

    train = model.data.splits["train"]
    return remembered(train, "files by class", listed)


def samples(model: Model, most: int) -> list[int]:
    """Ids of pictures to try the model on: a typical one of each class, held out if possible."""

    def chosen() -> list[int]:
        if not files_of(model):
            return []
        tested = held_out(model)
        pictures = tested.pictures if tested else model.data.splits["train"]
        chances = tested.chances if tested else np.ones((len(pictures), len(model.head.bias)))
        order = np.argsort(-chances[np.arange(len(pictures)), pictures.labels], kind="stable")
        order = order[pictures.labels[order] != NO_CLASS]
        firsts = order[np.unique(pictures.labels[order], return_index=True)[1]]
        return [id for id in pictures.ids[firsts].tolist() if id in files_of(model)]

    return remembered(model.data.splits["train"], "samples", chosen)[:most]


def crop_addresses(model: Model, index: int, encoder: Encoder | None) -> list[str]:
    """A concept's crops as data addresses. A concept that an edit leaves alone keeps them."""

    def cut() -> list[str]:
        return list(map(data_url, crops(model, index, encoder)))

    concept, probe = model.bank[index], model.bank.probes[index]
    key = concept.classes, concept.origin == "taught", probe.tobytes(), bool(encoder)
    return remembered(model.data.splits["train"], key, cut) if files_of(model) else []


def some_pictures(model: Model) -> FeatureSet:
    """A few training pictures of each class, as a sample to take statistics from."""
    train, each = model.data.splits["train"], max(3, SMALL_SAMPLE // len(model.data.class_names))
    return remembered(train, "sample", lambda: train.few_shot(each, 0))


def classes_showing(model: Model, index: int) -> list[str]:
    """The few classes whose pictures score highest on a concept."""
    if not model.data.has_pictures:
        return []
    pictures = some_pictures(model)
    scores = model.fit.take([index]).scores(pictures)[:, 0]
    means = np.bincount(pictures.labels, scores) / np.bincount(pictures.labels)
    highest = (label for label in np.argsort(-means)[:3] if means[label] > scores.mean())
    return [model.data.class_names[label] for label in highest]


def main_classes(model: Model) -> np.ndarray:
    """For each concept, the class that weights it most, or else the one that it was made for."""

    def found() -> np.ndarray:
        weights = model.head.weights
        own = [next(iter(concept.classes), 0) for concept in model.bank.entries]
        return np.where(weights.max(0) > 0, weights.argmax(0), own)

    return remembered(model, "main classes", found)
