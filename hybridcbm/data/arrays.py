"""From scikit-learn's X and y to training data."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import issparse

from hybridcbm.config import Config
from hybridcbm.data.candidates import ByClass, NoClassInCommon
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.readers.concept_files import by_class, read_concept_file
from hybridcbm.data.readers.labels import says_unlabelled
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.encoders.pictures import PICTURE_TYPES, Picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, Label, match, readable, some
from hybridcbm.method.data import TrainingData
from hybridcbm.method.pictures import objects

log = logging.getLogger(__name__)
_NAME_THE_NUMBERS = (
    "Give their names as `classes=`, in the order of the sorted labels. cross_val_predict with "
    'method="predict_proba" renumbers any labels from 0, so it needs `classes=sorted(set(y))`.'
)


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
    x: Any,
    y: Any,
    groups: Any,
    names: Any,
    candidates: Any,
    config: Config,
    earlier: TrainingData | None,
) -> tuple[Dataset, np.ndarray]:
    """Returns the distinct labels too. A class's code is its label, as text.

    `earlier` is what a loaded model learnt from. Classes that recur keep their phrases.
    """
    pictures = as_pictures(x)
    count = len(x if pictures is None else pictures)
    rows, known, blank = _labels_by_row(y, count, names, config.multi_label)
    if known.dtype == object and len({type(label) for label in known}) == 1:
        known = np.array(known.tolist())
    try:
        labels, codes = np.unique(known, return_inverse=True)
    except TypeError as error:
        raise HybridCBMError(
            "y mixes labels of different kinds, such as text and numbers."
        ) from error
    plain = list(map(_plain, labels.tolist()))
    if getattr(y, "ndim", 1) == 2 and y.shape[1] > len(plain):
        raise HybridCBMError("A column of y has no 1, so there is nothing to learn its class from.")
    are_unnamed_numbers = names is None and all(type(label) is int for label in plain)
    files = None if candidates is None else _concept_files(candidates)
    if names is None and earlier:
        own = earlier.labels or range(len(earlier.class_names))
        names = earlier.class_names if plain == list(own) else None
    elif isinstance(names, Mapping) and _are_renumbered(plain, names):
        number_of = {str(label): str(at) for at, label in enumerate(sorted(names))}
        files = files and [(where, _with_keys(listed, number_of)) for where, listed in files]
        names = {at: names[label] for at, label in enumerate(sorted(names))}
    is_storable = all(isinstance(label, Label) for label in plain)
    classes = [
        Class(str(label), name, chosen=names is not None, label=label if is_storable else None)
        for label, name in zip(plain, readable(_names(plain, names)), strict=True)
    ]
    inputs = pictures or [f"embedding {row}" for row in range(count)]
    owners = group_names(groups, count)
    examples = [
        Example(inputs[row], classes[k].code, group=owners[row])
        for row, k in zip(rows, codes, strict=True)
    ]
    # Only validation is set aside: the caller keeps their own test pictures.
    listing = _with_blank(Listing("X", examples, wanted_splits=("val",)), inputs, blank)
    try:
        dataset = Dataset.of(listing, classes, config, files or _kept(earlier, classes))
    except NoClassInCommon as error:
        if are_unnamed_numbers:
            raise HybridCBMError(f"{error} The labels are numbers. {_NAME_THE_NUMBERS}") from error
        raise
    if are_unnamed_numbers and (names is None or _renumbering_would_reorder(earlier)):
        message = "The labels are numbers, so the classes are taken to be %s. %s"
        log.warning(message, some([each.name for each in classes]), _NAME_THE_NUMBERS)
    if pictures is None:
        dataset = replace(dataset, embedded=_rows(x, rows + (blank or [])))
    return dataset, labels


def _are_renumbered(labels: list[Any], names: Mapping[Any, str]) -> bool:
    """Whether the labels are not the keys of `names`, but their places when sorted."""
    if all(label in names for label in labels) or not all(type(each) is int for each in labels):
        return False
    if all(isinstance(key, str) for key in names):
        # Keys such as "0" and "10" may be these very labels, which sort otherwise as text.
        are_the_labels = all(str(label) in names for label in labels)
        return not are_the_labels and set(labels) <= set(range(len(names)))  # A fold may lack some.
    return labels == list(range(len(names))) and all(isinstance(key, Real) for key in names)


def _with_keys(listed: ByClass, new_keys: Mapping[str, str]) -> ByClass:
    return {name and new_keys.get(name, name): phrases for name, phrases in listed.items()}


def _renumbering_would_reorder(earlier: TrainingData | None) -> bool:
    """A loaded model's classes may be meant by their indices, or by their sorted names."""
    names = list(earlier.class_names) if earlier and not earlier.labels else []
    return names != sorted(names)


def listing_of(
    x: Any, y: Any, groups: Any, data: TrainingData
) -> tuple[Listing, list[Class], np.ndarray | None]:
    """Labelled inputs for a model that exists, and their embeddings if that is what they are.

    `y` holds the model's labels or its classes' names, or new ones.
    """
    x = settled(x)
    pictures = as_pictures(x)
    inputs = pictures or [f"embedding {row}" for row in range(len(x))]
    y = label_sets(y, data.labels or data.class_names) or y
    rows, known, blank = _labels_by_row(y, len(inputs), None, data.is_multi_label)
    owners, labels = group_names(groups, len(inputs)), known.tolist()
    examples = [
        Example(inputs[row], str(label), group=owners[row])
        for row, label in zip(rows, labels, strict=True)
    ]
    # The caller keeps their own test pictures, unless the model has a test split to keep up.
    listing = _with_blank(Listing("X", examples), inputs, blank)
    label_of = {str(label): _plain(label) for label in labels}
    codes = listing.codes()
    classes = [
        Class(code, name, label=label_of[code] if isinstance(label_of[code], Label) else None)
        for code, name in zip(codes, readable(codes), strict=True)
    ]
    return listing, classes, None if pictures else _rows(x, rows + (blank or []))


def label_sets(y: Any, columns: Sequence[Any] | None = None) -> list[list[Any]] | None:
    """Each input's labels, if `y` is lists of them or an indicator matrix, and otherwise None.

    A matrix's `columns` are by default its own headings, or else their numbers.
    """
    columns = list(y.columns) if hasattr(y, "columns") else columns
    given = y.toarray() if issparse(y) else y.to_numpy() if hasattr(y, "to_numpy") else y
    if not (rows := list(given) if np.iterable(given) else []):
        return None
    if not all(isinstance(row, list | tuple | set | frozenset | np.ndarray) for row in rows):
        return None
    widths = set(map(len, rows))
    is_matrix = len(widths) == 1 and max(widths) > 1 and not isinstance(rows[0], set | frozenset)
    if not (is_matrix and all(cell in (0, 1) for row in rows for cell in row)):
        return [list(dict.fromkeys(map(_plain, row))) for row in rows]
    columns = range(max(widths)) if columns is None else columns
    if widths != {len(columns)}:
        raise HybridCBMError(f"y needs a column for each of the {len(columns)} classes.")
    return [[columns[at] for at in np.flatnonzero(row).tolist()] for row in rows]


def _labels_by_row(
    y: Any, count: int, names: Any, multi_label: bool | None
) -> tuple[list[int], np.ndarray, list[int] | None]:
    """Rows of the inputs with a label each, and those of no class if there may be several."""
    if (sets := label_sets(y)) is None:
        given = np.asarray(y, object if isinstance(y, list) else None)
        if given.shape != (count,):
            raise HybridCBMError(
                f"y needs one label for each of the {count} inputs: it is {given.shape}."
            )
        rows = _labelled_rows(given.tolist(), names)
        return rows, given[rows], [] if multi_label else None
    if len(sets) != count:
        raise HybridCBMError(f"y needs labels for each of the {count} inputs: it has {len(sets)}.")
    if multi_label is False:
        raise HybridCBMError("y gives sets of labels, but a picture is to have one class here.")
    if not (rows := [row for row, own in enumerate(sets) for _ in own]):
        raise HybridCBMError("y has no labels.")
    labels = objects([label for own in sets for label in own])
    return rows, labels, [row for row, own in enumerate(sets) if not own]


def _with_blank(listing: Listing, inputs: Sequence[Picture], blank: list[int] | None) -> Listing:
    others = [Example(inputs[row], "") for row in blank or ()]
    return replace(listing, others=others, is_multi_label=blank is not None)


def group_names(groups: Any, count: int) -> list[str | None]:
    if groups is None:
        return [None] * count
    given = np.asarray(groups, object).tolist()
    if np.shape(given) != (count,):
        raise HybridCBMError(f"`groups` needs one entry for each of the {count} inputs.")
    # pandas makes 7.0 of the group 7 in any column that has an empty cell.
    given = [int(each) if isinstance(each, float) and each.is_integer() else each for each in given]
    return [str(each).casefold() if _is_label(each, None) else None for each in given]


def _labelled_rows(labels: list[Any], names: Any) -> list[int]:
    rows = [row for row, label in enumerate(labels) if _is_label(label, names)]
    if not rows:
        raise HybridCBMError("y has no labels.")
    if len(rows) < len(labels):
        first = min(set(range(len(labels))).difference(rows))
        message = "%d inputs have no label, and are left out. The first is y[%d], which is %r."
        log.warning(message, len(labels) - len(rows), first, labels[first])
    return rows


def _rows(embeddings: Any, rows: list[int]) -> Any:
    return embeddings if rows == list(range(len(embeddings))) else np.asarray(embeddings)[rows]


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label


def _is_label(label: Any, names: Any) -> bool:
    if isinstance(label, str):
        return (names is not None and label in names) or bool(
            label.strip() and not says_unlabelled(label)
        )
    return label is not None and not says_unlabelled(str(label))  # NaN, NaT and pandas' NA


def _names(labels: list[Any], names: Mapping[Any, str] | Sequence[str] | None) -> list[str]:
    """A list follows the sorted labels. A longer one is looked up by them, as numbers from 0."""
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
            f"`classes` has no name for the label {unnamed[0]!r}. Give a name for each of the "
            f"{len(labels)} labels in their sorted order, or a dict of names by label."
        )
    return [str(names[label]) for label in labels]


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
