"""From scikit-learn's X and y to training data."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.concepts.candidates import ByClass
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.readers.concept_files import by_class, read_concept_file
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.encoders.pictures import PICTURE_TYPES, Picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.classes import Class, readable
from hybridcbm.model.data import TrainingData


def as_pictures(x: Any) -> list[Picture] | None:
    """None if `x` is not pictures, and so should be embeddings."""
    if isinstance(x, PICTURE_TYPES):
        return [x]
    if hasattr(x, "to_numpy"):
        x = x.to_numpy()
    if isinstance(x, np.ndarray) and x.dtype.kind in "OU" and x.shape[1:] == (1,):
        x = x[:, 0]
    return list(x) if np.iterable(x) and isinstance(next(iter(x), None), PICTURE_TYPES) else None


def settled(x: Any) -> Any:
    """A generator can be looked at only once."""
    is_stream = isinstance(x, Iterable) and not hasattr(x, "__len__")
    return list(x) if is_stream and not isinstance(x, PICTURE_TYPES) else x


def dataset_of(
    x: Any, y: Any, names: Any, candidates: Any, earlier: TrainingData | None
) -> tuple[Dataset, np.ndarray]:
    """Returns the distinct labels too. A class's code is its label, as text.

    `earlier` is what a loaded model learnt from. Classes that recur keep their phrases.
    """
    y, pictures = np.asarray(y), as_pictures(x)
    count = len(x if pictures is None else pictures)
    if y.shape != (count,):
        raise HybridCBMError(f"y needs one label for each of the {count} inputs: it is {y.shape}.")
    if any(label is None or label != label for label in y.tolist()):
        raise HybridCBMError("y has a missing label.")
    labels, codes = np.unique(y, return_inverse=True)
    if names is None and earlier and labels.tolist() == list(range(len(earlier.class_names))):
        names = earlier.class_names
    shown = readable([_name(label, names) for label in labels.tolist()])
    classes = [
        Class(str(label), name, chosen=names is not None)
        for label, name in zip(labels.tolist(), shown, strict=True)
    ]
    rows = pictures or [f"embedding {row}" for row in range(count)]
    examples = [Example(row, classes[code].code) for row, code in zip(rows, codes, strict=True)]
    # Only validation is set aside: the caller keeps their own test pictures.
    listing = Listing("X", examples, wanted_splits=("val",))
    files = _concept_files(candidates) if candidates is not None else _kept(earlier, classes)
    dataset = Dataset.of(listing, classes, files)
    return replace(dataset, embedded=x if pictures is None else None), labels


def _name(label: Any, names: Mapping[Any, str] | Sequence[str] | None) -> str:
    if names is None or (isinstance(label, str) and not isinstance(names, Mapping)):
        return str(label)
    try:
        return str(names[label])
    except (LookupError, TypeError) as error:
        raise HybridCBMError(f"`classes` has no name for the label {label!r}.") from error


def _concept_files(candidates: Any) -> list[tuple[object, ByClass]]:
    if isinstance(candidates, str | os.PathLike):
        return [(candidates, read_concept_file(Path(candidates)))]
    pairs = candidates.items() if isinstance(candidates, Mapping) else [(None, candidates)]
    lists = [(name if name is None else str(name), phrases) for name, phrases in pairs]
    for _, phrases in lists:
        if isinstance(phrases, str) or not all(isinstance(each, str) for each in phrases):
            raise HybridCBMError("`candidates` is a file, a list of phrases, or lists by class.")
    return [("`candidates`", by_class(lists, "`candidates`"))]


def _kept(earlier: TrainingData | None, classes: list[Class]) -> list[tuple[object, ByClass]]:
    wanted, kept = {each.name for each in classes}, ByClass()
    if earlier and wanted.intersection(earlier.class_names):
        for text, labels in zip(earlier.candidates.texts, earlier.candidates.classes, strict=True):
            given = [earlier.class_names[k] for k in labels if k not in earlier.suggested]
            for name in wanted.intersection(given) if labels else [None]:
                kept.setdefault(name, []).append(text)
    return [("The loaded model", kept)] if kept else []
