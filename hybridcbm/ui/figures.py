"""What is worked out from a model for the page. Each thing is kept for as long as its model."""

import base64
import io
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache, wraps
from operator import truediv
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, ref

import numpy as np
from PIL import Image

from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.pictures import (
    PREVIEW_SIDE,
    Picture,
    UnreadablePicture,
    data_url,
    load_picture,
)
from hybridcbm.method.accuracy import Accuracy, HeldOut, accuracy_of, held_out_for_accuracy
from hybridcbm.method.explanation import crops
from hybridcbm.method.pictures import NO_CLASS, FeatureSet
from hybridcbm.method.trained import Model
from hybridcbm.runtime.cache import Memo

Value = TypeVar("Value")
_known: WeakKeyDictionary[Model, dict[Hashable, Any]] = WeakKeyDictionary()
_crops = Memo(1024)


def remembered(work: Callable[..., Value]) -> Callable[..., Value]:
    """Cache a function of a model. Its value must not refer to the model, or neither is freed."""

    @wraps(work)
    def cached(model: Model, *arguments: Hashable) -> Value:
        known, key = _known.setdefault(model, {}), (work, arguments)
        return known[key] if key in known else known.setdefault(key, work(model, *arguments))

    return cached


@remembered
def accuracy(model: Model) -> Accuracy | None:
    """Without the probe's figure, which can take seconds."""
    return accuracy_of(model, with_probe=False)


def percent_right(model: Model) -> float | None:
    return getattr(accuracy(model), "accuracy", None)


def concept_counts(model: Model) -> dict[str, int]:
    dynamic = int(model.bank.is_dynamic.sum())
    return {"static": len(model.bank) - dynamic, "dynamic": dynamic}


@remembered
def held_out(model: Model) -> HeldOut | None:
    # The answers keep the model that gave them, so they get a shallow copy and not their owner.
    return held_out_for_accuracy(replace(model)) if model.data.has_pictures else None


@remembered
def files_of(model: Model) -> dict[int, Picture]:
    """The model's pictures whose files are known, by id."""
    files: dict[int, Picture] = {}
    for split in model.data.splits.values():
        if split.files is not None:
            files |= zip(split.ids.tolist(), split.files, strict=True)
    return {id: file for id, file in files.items() if file is not None}


@remembered
def typical_pictures(model: Model) -> list[int]:
    """Ids of pictures to try the model on: its surest of each class, held out if possible."""
    tested = held_out(model)
    pictures = tested.pictures if tested else model.data.splits["train"]
    chances = tested.chances if tested else np.ones((len(pictures), len(model.head.bias)))
    order = np.argsort(-chances[np.arange(len(pictures)), pictures.labels], kind="stable")
    order = order[pictures.labels[order] != NO_CLASS]
    return pictures.ids[order[np.unique(pictures.labels[order], return_index=True)[1]]].tolist()


@remembered
def sample_scores(model: Model, index: int) -> tuple[np.ndarray, np.ndarray]:
    """A concept's scores on a few training pictures of each class, and those pictures' labels."""
    pictures = _sample(model)
    return model.fit.take([index]).scores(pictures)[:, 0], pictures.labels


@remembered
def _sample(model: Model) -> FeatureSet:
    return model.data.splits["train"].few_shot(max(3, 200 // len(model.head.bias)), 0)


def classes_showing(model: Model, index: int) -> list[str]:
    """The few classes whose pictures score highest on a concept."""
    if not model.data.has_pictures:
        return []
    scores, labels = sample_scores(model, index)
    means = np.bincount(labels, scores) / np.bincount(labels)
    highest = (label for label in np.argsort(-means)[:3] if means[label] > scores.mean())
    return [model.data.class_names[label] for label in highest]


@remembered
def main_classes(model: Model) -> np.ndarray:
    """For each concept, the class that weights it most, or else the one that it was made for."""
    weights = model.head.weights
    own = [next(iter(concept.classes), 0) for concept in model.bank.entries]
    return np.where(weights.max(0) > 0, weights.argmax(0), own)


def crop_addresses(model: Model, index: int, encoder: Encoder | None) -> list[str]:
    """A concept's crops as data addresses. A concept that an edit leaves alone keeps them."""
    if not files_of(model):
        return []
    concept, pictures = model.bank[index], ref(model.data.splits["train"])
    key = pictures, concept.classes, concept.kind, model.bank.probes[index].tobytes(), encoder
    return _crops.get(key, lambda: list(map(data_url, crops(model, index, encoder))))


@lru_cache(1024)
def address(picture: Picture, side: int = PREVIEW_SIDE) -> str:
    """A picture as a data address."""
    return data_url(_loaded(picture, side), side)


@lru_cache(1024)
def shape(picture: Picture) -> float:
    """A picture's width over its height."""
    return truediv(*_loaded(picture, PREVIEW_SIDE).size)


def _loaded(picture: Picture, side: int) -> Image.Image:
    try:
        return load_picture(picture, side)
    except UnreadablePicture:  # Its file has been moved since training.
        return Image.new("RGB", (side, side), "grey")


def png_address(pixels: np.ndarray) -> str:
    """Values from 0 to 255, by row, column and channel, as a data address."""
    Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
