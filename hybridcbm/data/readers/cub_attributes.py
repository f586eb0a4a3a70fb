"""The attribute files of CUB-200-2011, where its archive puts them."""

import io
from pathlib import Path

import numpy as np

from hybridcbm import limits
from hybridcbm.data.readers import tables
from hybridcbm.data.readers.concept_columns import Attribute, as_words
from hybridcbm.data.readers.tables import Row
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.method.decisions import UNKNOWN

_BY_PICTURE, _BY_CLASS = "image_attribute_labels.txt", "class_attribute_labels_continuous.txt"
# Its certainties are 1 for "not visible", 2 for "guessing", 3 for "probably", 4 for "definitely".
_PROBABLY = 3


def cub_labels_at(path: Path) -> Path | None:
    """The file of labels that this is, or that this folder or list of attributes goes with."""
    if path.name in (_BY_PICTURE, _BY_CLASS):
        return path
    if not (path.is_dir() or path.name == "attributes.txt"):
        return None
    folder = path if path.is_dir() else path.parent
    places = folder, folder / "attributes", folder / "CUB_200_2011" / "attributes"
    files = (place / name for name in (_BY_PICTURE, _BY_CLASS) for place in places)
    return next((file for file in files if file.is_file()), None)


def read_cub_labels(path: Path) -> tuple[Path, list[Row], list[Attribute]]:
    """The list of pictures, its rows of one path each, and the answers for those pictures."""
    images = _nearby(path, "images.txt")
    pictures, names = _numbered(images), _numbered(_nearby(path, "attributes.txt"))
    if path.name == _BY_CLASS:
        answers = _answers_by_class(path, list(pictures), len(names))
    else:
        answers = _answers_by_picture(path, list(pictures), list(names))
    attributes = []
    for row, own in zip(names.values(), answers, strict=True):
        text = as_words(row.at(0).removeprefix("has_").replace("::", ": "))
        # A wing may be both black and white, so each value is a yes-or-no column of its own.
        attributes.append(Attribute(text.partition(":")[0], (text,), own[None]))
    return images, list(pictures.values()), attributes


def _answers_by_picture(path: Path, pictures: list[int], attributes: list[int]) -> np.ndarray:
    """Some rows have a stray sixth cell, so only the first four are read."""
    picture, attribute, is_present, certainty = _numbers(path, np.int32, (0, 1, 2, 3)).T
    if not np.isin(attribute, attributes).all() or not np.isin(is_present, (0, 1)).all():
        raise HybridCBMError(
            f"{path} does not fit attributes.txt. Each line must have a picture's number, an "
            "attribute's number, 0 or 1, and a certainty."
        )
    is_used = (certainty >= _PROBABLY) & np.isin(picture, pictures)
    answers = np.full((len(attributes), len(pictures)), UNKNOWN, np.int8)
    rows = np.searchsorted(attributes, attribute[is_used])
    answers[rows, np.searchsorted(pictures, picture[is_used])] = is_present[is_used]
    return answers


def _answers_by_class(path: Path, pictures: list[int], count: int) -> np.ndarray:
    """A picture has what most of its class's labellers saw."""
    percentages, labels = _numbers(path, np.float32), _nearby(path, "image_class_labels.txt")
    class_of = dict(_numbers(labels, np.int32, (0, 1)).tolist())
    classes = np.array([class_of.get(picture, 0) for picture in pictures])
    if percentages.shape[1] != count or classes.min() < 1 or classes.max() > len(percentages):
        raise HybridCBMError(
            f"{path} needs a line for each class of {labels}, with a percentage for each of the "
            f"{count} attributes."
        )
    return (percentages[classes - 1].T >= 50).astype(np.int8)


def _nearby(path: Path, name: str) -> Path:
    """The archive has attributes.txt two folders above the labels, and images.txt one."""
    for folder in path.absolute().parents[:3]:
        if (folder / name).is_file():
            return folder / name
    raise HybridCBMError(
        f"{path} needs CUB's {name}, beside it or in one of the two folders above."
    )


def _numbered(path: Path) -> dict[int, Row]:
    """By number, in rising order: the rest of each line."""
    rows = {}
    for line, text in tables.lines(tables.read_text(path, limits.LABEL_FILE_BYTES)):
        number, _, rest = text.partition(" ")
        if not (number.isdecimal() and rest) or int(number) in rows:
            raise HybridCBMError(f"{path}, line {line}: expected a new number, a space and a name.")
        rows[int(number)] = Row(line, [rest])
    if not rows:
        raise HybridCBMError(f"{path} is empty.")
    return dict(sorted(rows.items()))


def _numbers(path: Path, kind: type, columns: tuple[int, ...] | None = None) -> np.ndarray:
    if not (text := tables.read_text(path, limits.LABEL_FILE_BYTES)).strip():
        raise HybridCBMError(f"{path} is empty.")
    try:
        return np.loadtxt(io.BytesIO(text.encode()), kind, usecols=columns, ndmin=2)
    except ValueError as error:
        raise HybridCBMError(f"Cannot read {path} as numbers: {first_line(error)}.") from error
