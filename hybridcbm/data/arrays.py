"""From scikit-learn's X and y to training data."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import issparse

from hybridcbm.config import Config
from hybridcbm.data.candidates import ByClass, NoClassInCommon, by_class, read_concept_file
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.readers.listing import Example, Listing, is_placeholder
from hybridcbm.data.readers.tables import as_code
from hybridcbm.encoders.pictures import PICTURE_TYPES, Picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, Label, first_few, match, readable_names
from hybridcbm.method.data import TrainingData

log = logging.getLogger(__name__)
_NAME_THE_NUMBERS = (
    "Give the labels' names as `classes=`, in the order of the sorted labels. "
    'cross_val_predict with method="predict_proba" renumbers any labels from 0, so it needs '
    "`classes=sorted(set(y))`."
)


def as_pictures(x: Any) -> list[Picture] | None:
    """`x` as a list of pictures. None if it is not pictures, and so should be embeddings."""
    if isinstance(x, PICTURE_TYPES):
        return [x]
    if hasattr(x, "to_numpy"):
        x = x.to_numpy()
    if isinstance(x, np.ndarray) and x.dtype.kind in "OU" and x.shape[1:] == (1,):
        x = x[:, 0]
    return list(x) if np.iterable(x) and isinstance(next(iter(x), None), PICTURE_TYPES) else None


def materialise(x: Any) -> Any:
    """`x`, or its list if it is a generator, which could be looked at only once."""
    is_stream = isinstance(x, Iterable) and not hasattr(x, "__len__")
    return list(x) if is_stream and not isinstance(x, PICTURE_TYPES) else x


def dataset_of(
    x: Any,
    y: Any,
    groups: Any,
    names: Any,
    candidates: Any,
    config: Config,
    earlier: TrainingData | None,
) -> tuple[Dataset, np.ndarray]:
    """The data for a new model, and the sorted labels. A class's code is its label, as text.

    `earlier` is what a loaded model learnt from. Classes that recur keep their phrases.
    """
    listing, labels, embeddings = _read(x, y, groups, config.multi_label, names)
    try:
        labels.sort()
    except TypeError as error:
        raise HybridCBMError("y mixes labels of different kinds, such as text and 1.") from error
    if getattr(y, "ndim", 1) == 2 and y.shape[1] > len(labels):
        raise HybridCBMError("A column of y has no 1, so there is nothing to learn its class from.")
    are_bare_numbers = names is None and all(type(label) is int for label in labels)
    advice, files = _NAME_THE_NUMBERS if are_bare_numbers else "", _concept_files(candidates)
    if names is None and earlier and labels == list(earlier.labels or range(len(earlier.classes))):
        names = earlier.class_names
        # Otherwise the numbers could mean its classes' indices, or their sorted names.
        if earlier.labels or list(names) == sorted(names):
            advice = ""
    classes = _classes(labels, _names(labels, names), is_chosen=names is not None)
    listing.wanted_splits = ("val",)  # The caller keeps their own test pictures.
    try:
        dataset = Dataset.of(listing, classes, config, files or _phrases_kept(earlier, classes))
    except NoClassInCommon as error:
        raise HybridCBMError(error.message, advice) from error
    if advice:
        shown = first_few([known.name for known in classes])
        log.warning("The labels are numbers, so the classes are taken to be %s. %s", shown, advice)
    is_uniform = len(set(map(type, labels))) == 1
    return replace(dataset, embedded=embeddings), np.array(labels, None if is_uniform else object)


def listing_of(
    x: Any, y: Any, groups: Any, data: TrainingData
) -> tuple[Listing, list[Class], np.ndarray | None]:
    """Labelled inputs for a model that exists, their classes, and their embeddings if given so.

    `y` holds the model's labels or its classes' names, or new ones.
    """
    columns = data.labels or data.class_names
    listing, labels, embeddings = _read(
        materialise(x), y, groups, data.is_multi_label, None, columns
    )
    label_of, codes = {str(label): label for label in labels}, listing.codes()
    return listing, _classes([label_of[code] for code in codes], codes), embeddings


def label_sets(y: Any, columns: Sequence[Any] | None = None) -> list[list[Any]] | None:
    """Each input's labels, if `y` is lists of them or an indicator matrix, and otherwise None.

    A matrix's `columns` are by default its own headings, or else their numbers.
    """
    columns = getattr(y, "columns", columns)
    given = y.toarray() if issparse(y) else y.to_numpy() if hasattr(y, "to_numpy") else y
    rows = list(given) if np.iterable(given) else []
    if not rows or not all(
        isinstance(r, list | tuple | set | frozenset | np.ndarray) for r in rows
    ):
        return None
    width = len(rows[0])
    is_matrix = width > 1 and all(len(row) == width and set(row) <= {0, 1} for row in rows)
    if not is_matrix or isinstance(rows[0], set | frozenset):
        return [list(dict.fromkeys(map(_plain, row))) for row in rows]
    columns = range(width) if columns is None else columns
    if width != len(columns):
        raise HybridCBMError(f"y needs a column for each of the {len(columns)} classes.")
    return [[_plain(columns[at]) for at in np.flatnonzero(row).tolist()] for row in rows]


def _read(
    x: Any, y: Any, groups: Any, multi_label: bool | None, names: Any, columns: Any = None
) -> tuple[Listing, list[Any], Any]:
    """The labelled inputs, the distinct labels, and the embeddings in the listing's order, if any.

    A placeholder such as "NA" is a label only if it is among the `names`.
    """
    pictures = as_pictures(x)
    inputs = pictures or [f"embedding {row}" for row in range(len(x))]
    listing, blank = Listing("X", is_multi_label=bool(multi_label)), []
    if (sets := label_sets(y, columns)) is None:
        given = _one_each(y, len(inputs), "y needs one label")
        is_named = () if names is None else set(names)
        sets = [[label] if _is_given(label) or label in is_named else [] for label in given]
        if any(sets) and [] in sets:
            message = "%d inputs have no label, and are left out. The first is y[%d]."
            log.warning(message, sets.count([]), sets.index([]))
    elif multi_label is False:
        raise HybridCBMError("y gives sets of labels, but a picture is to have one class here.")
    else:
        _one_each(range(len(sets)), len(inputs), "y needs labels")
        listing.is_multi_label, blank = True, [row for row, own in enumerate(sets) if not own]
    owners = _one_each(
        [None] * len(inputs) if groups is None else groups, len(inputs), "`groups` needs one entry"
    )
    codes, rows = dict[Any, str](), []
    for row, own in enumerate(sets):
        # pandas makes 7.0 of the group 7 in any column that has an empty cell.
        group = as_code(str(owners[row])).casefold() if _is_given(owners[row]) else None
        for label in own:
            rows.append(row)
            code = codes.setdefault(label, str(label))
            listing.examples.append(Example(inputs[row], code, group=group))
    if not rows:
        raise HybridCBMError("y has no labels.")
    listing.others = [Example(inputs[row], "") for row in blank]
    if not pictures and rows + blank != list(range(len(inputs))):
        x = np.asarray(x)[rows + blank]
    return listing, list(codes), None if pictures else x


def _one_each(values: Any, count: int, need: str) -> list[Any]:
    """The values as a plain list, which must have one for each input."""
    given = np.asarray(values, object)
    if given.shape != (count,):
        raise HybridCBMError(f"{need} for each of the {count} inputs: it is {given.shape}.")
    return list(map(_plain, given))


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label


def _is_given(value: Any) -> bool:
    """False for None, NaN, NaT, pandas' NA, and text that is empty or stands for those."""
    return value is not None and bool(str(value).strip()) and not is_placeholder(str(value))


def _classes(labels: list[Any], names: list[str], is_chosen: bool = False) -> list[Class]:
    is_storable = all(isinstance(label, Label) for label in labels)
    return [
        Class(str(label), name, chosen=is_chosen, label=label if is_storable else None)
        for label, name in zip(labels, readable_names(names), strict=True)
    ]


def _names(labels: list[Any], names: Mapping[Any, str] | Sequence[str] | None) -> list[str]:
    """Each label's name. A list follows the sorted labels, and a longer one is indexed by them."""
    if names is None:
        return list(map(str, labels))
    if not isinstance(names, Mapping):
        listed = list(map(str, names))
        found = [match(str(label), listed, "`classes`") for label in labels]
        if None not in found:
            return [listed[at] for at in found if at is not None]
        # Names that are the labels, in part, must not be handed out to other labels.
        if len(listed) == len(labels) and all(at in (None, k) for k, at in enumerate(found)):
            return listed
        names = dict(enumerate(listed))
    if unnamed := [label for label in labels if label not in names]:
        raise HybridCBMError(
            f"`classes` has no name for the label {unnamed[0]!r}, of {len(labels)} labels.",
            _NAME_THE_NUMBERS,
        )
    return [str(names[label]) for label in labels]


def _concept_files(candidates: Any) -> list[tuple[object, ByClass]]:
    if isinstance(candidates, str | os.PathLike):
        return [(candidates, read_concept_file(Path(candidates)))]
    return [] if candidates is None else [("`candidates`", by_class(candidates, "`candidates`"))]


def _phrases_kept(
    earlier: TrainingData | None, classes: list[Class]
) -> list[tuple[object, ByClass]]:
    """The phrases that a loaded model was given for the classes that recur, as a concept file."""
    wanted, kept = {known.name for known in classes}, ByClass()
    if earlier and wanted.intersection(earlier.class_names):
        for text, labels in zip(earlier.candidates.texts, earlier.candidates.classes, strict=True):
            given = [earlier.class_names[k] for k in labels if k not in earlier.suggested]
            for name in wanted.intersection(given) if labels else [None]:
                kept.setdefault(name, []).append(text)
    return [("The loaded model", kept)] if kept else []
