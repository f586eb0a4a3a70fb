"""What else goes with the classes: a label table's other columns, the camera, and the date."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import ExifTags, Image
from scipy.stats import fisher_exact, rankdata

from hybridcbm.budgets import SAMPLE
from hybridcbm.data.readers.labels import says_unlabelled
from hybridcbm.encoders.pictures import Picture, open_picture
from hybridcbm.method.held_out import HeldOut
from hybridcbm.method.pictures import original
from hybridcbm.method.trained import Model
from hybridcbm.workbench.audit.finding import Check, Finding, finding_id, listed
from hybridcbm.workbench.audit.surroundings import BY_CHANCE

# A fact tells a class from the rest if it is right this often, with both sides counting alike.
_TELLS_FROM = 0.75


@dataclass(frozen=True)
class Association:
    """How well one fact alone gives the class, in percent, with each class counting alike.

    `told` are the classes that it tells from the rest. `against` counts the pictures in which it
    points to another class, and the model is `right_against` of those and `right_with` of the rest.
    """

    accuracy: float
    chance: float
    told: list[int]
    against: int
    right_with: float | None
    right_against: float | None

    @property
    def leaning(self) -> float | None:
        """The points of accuracy that the model loses where the fact points to another class."""
        if self.right_with is None or self.right_against is None:
            return None
        return self.right_with - self.right_against

    def sentences(self, class_names: Sequence[str]) -> str:
        alone = (
            f"Alone, it gives the right class for {self.accuracy:.0f}% of the pictures, where "
            f"guessing gets {self.chance:.0f}%"
        )
        if not self.told:
            return f"{alone}."
        alone += f", and it tells {listed([class_names[k] for k in self.told])} from the rest."
        if self.leaning is None:
            return (
                f"{alone} Too few pictures go against it to show how much the model leans on it: "
                "add some that do."
            )
        return (
            f"{alone} The model is right on {self.right_against:.0f}% of the {self.against} "
            f"pictures in which it points to another class, and on {self.right_with:.0f}% of "
            "the rest."
        )

    def fields(self, class_names: Sequence[str]) -> dict[str, object]:
        figures = {key: own for key, own in vars(self).items() if key != "told"}
        return figures | {"classes": [class_names[k] for k in self.told], "leaning": self.leaning}


def association(values: np.ndarray, held_out: HeldOut, rows: np.ndarray) -> Association:
    """`values` are the categories of the held-out pictures at these `rows`.

    A picture's class is guessed from the other pictures with its value, less its own copies.
    """
    pictures, is_right = held_out.pictures, held_out.is_right[rows]
    present, labels = np.unique(pictures.labels[rows], return_inverse=True)
    sizes = np.bincount(labels)

    def counts_among(keys: np.ndarray) -> np.ndarray:
        kinds = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        table = np.zeros((kinds.max() + 1, len(sizes)))
        np.add.at(table, (kinds, labels), 1)
        return table[kinds]

    codes, groups = np.unique(values, return_inverse=True)[1], pictures.groups[rows]
    with_its_value = counts_among(codes) - counts_among(np.stack([codes, groups], 1))
    votes = with_its_value / (sizes - counts_among(groups)).clip(min=1) + 1 / len(rows)
    chances = votes / votes.sum(1, keepdims=True)
    is_best, own = chances == chances.max(1, keepdims=True), (np.arange(len(rows)), labels)
    recall = np.bincount(labels, is_best[own] / is_best.sum(1)) / sizes

    # Only the side counts, since leaving a picture out always lowers its own class's chance a bit.
    points_to = (votes - votes.mean(1, keepdims=True)).round(9) > 0
    told = [
        int(label)
        for at, label in enumerate(present)
        if _tells(points_to[labels == at, at], points_to[labels != at, at], len(present))
    ]
    is_against = chances[own] < chances.max(1) / 3
    right_with, right_against = (
        100 * float(is_right[side].mean()) if side.sum() >= 3 else None
        for side in (~is_against, is_against)
    )
    accuracy, against = 100 * float(recall.mean()), int(is_against.sum())
    return Association(accuracy, 100 / len(sizes), told, against, right_with, right_against)


def _tells(ours: np.ndarray, theirs: np.ndarray, class_count: int) -> bool:
    """Each says whether the fact points to a class: in that class's pictures, and in the rest."""
    table = [[side.sum(), (~side).sum()] for side in (ours, theirs)]
    is_no_luck = fisher_exact(table, "greater").pvalue < BY_CHANCE / class_count
    return bool(is_no_luck and (ours.mean() + 1 - theirs.mean()) / 2 >= _TELLS_FROM)


def _in_bands(numbers: np.ndarray) -> np.ndarray:
    """Each number's band. Bands are equally full, and more pictures give more and fuller ones."""
    bands = max(2, round(np.sqrt(len(numbers) / 2)))
    return (bands * (rankdata(numbers, "min") - 1) / len(numbers)).astype(int)


def check_associations(model: Model, held_out: HeldOut | None) -> Check:
    if held_out is None or len(np.unique(held_out.pictures.labels)) < 2:
        return Check(not_checked=["What else goes with the classes: too few pictures."])
    pictures, check, clean = held_out.pictures, Check(), []
    rows = np.sort(np.argsort(pictures.ranks(0), kind="stable")[:SAMPLE])
    facts: list[tuple[str, str, str, np.ndarray, list[str]]] = []

    notes = [each or {} for each in (() if pictures.notes is None else pictures.notes)]
    for name in dict.fromkeys(name for each in notes for name in each):
        cells = [each.get(name, "").strip() for each in notes]
        facts.append(("column", name, f"the column “{name}”", np.arange(len(pictures)), cells))
    if not facts:
        check.not_checked.append("Other columns: the model has no label table that has any.")

    rows = rows[[original(pictures, row) is not None for row in rows]]
    in_files = [_camera_and_day(pictures.file(row)) for row in rows]
    lacking = []
    for at, name in enumerate(("camera", "date")):
        cells = [each[at] for each in in_files]
        if any(cells) and len(np.unique(pictures.labels[rows])) > 1:
            facts.append(("file", name, f"the {name} in the files", rows, cells))
        else:
            lacking.append(name)
    if lacking:
        cause = "the files record none" if len(rows) else "the files are not on this machine"
        check.not_checked.append(f"The {' and the '.join(lacking)}: {cause}.")

    for source, name, title, own_rows, cells in facts:
        values, names = _categories(cells), model.data.class_names
        found = association(values, held_out, own_rows)
        # Values that never recur give no class away here, but may do so once they are understood.
        recurs = np.unique(values, return_counts=True)[1]
        is_unknown = 2 * (recurs == 1).sum() > len(values) or found.accuracy >= 100 * _TELLS_FROM
        if is_unknown and not found.told:
            check.not_checked.append(
                f"Whether the classes go with {title}: too few pictures share a value to tell."
            )
            continue
        lead = f"T{title[1:]} {'goes' if found.told else 'does not go'} with the classes."
        fields = {"source": source, "name": name, "confirmed": bool(found.told)} | found.fields(
            names
        )
        text = f"{lead} {found.sentences(names)}"
        check.findings.append(Finding("associations", finding_id(source, name), text, fields))
        clean += [title] * (not found.told)
    check.findings.sort(key=lambda each: -each.fields["accuracy"])
    check.clean += [f"The classes do not go with {listed(clean)}."] * bool(clean)
    return check


def _categories(cells: Sequence[str]) -> np.ndarray:
    """Numbers and dates that seldom repeat are put into bands. An empty cell is a value too."""
    values = pd.Series(["" if says_unlabelled(cell) else cell for cell in cells], dtype=object)
    if values.nunique() <= len(cells) / 4:
        return values.to_numpy()
    order = pd.to_numeric(values.str.replace(",", "."), errors="coerce")
    with warnings.catch_warnings(action="ignore"):  # It warns of each format that it infers.
        dates = [pd.to_datetime(values, "coerce", first, utc=True) for first in (False, True)]
    order = max([order, *dates], key=pd.Series.count)
    banded = values.to_numpy(copy=True)
    banded[order.notna()] = [f"band {each}" for each in _in_bands(order.dropna().rank().to_numpy())]
    return banded


def _camera_and_day(file: Picture) -> tuple[str, str]:
    """As the file's EXIF data gives them. Each is empty if it does not."""
    try:
        if isinstance(file, Image.Image):
            exif = file.getexif()
            details = exif.get_ifd(ExifTags.IFD.Exif)
        else:
            with open_picture(file) as source, Image.open(source) as picture:
                exif = picture.getexif()
                details = exif.get_ifd(ExifTags.IFD.Exif)
    except Exception:  # Decoders raise all manner of things on damaged files.
        return "", ""
    camera = " ".join(str(exif.get(tag, "")) for tag in (ExifTags.Base.Make, ExifTags.Base.Model))
    taken = details.get(ExifTags.Base.DateTimeOriginal) or exif.get(ExifTags.Base.DateTime, "")
    return camera.strip(" \0"), str(taken).partition(" ")[0].strip("\0")
