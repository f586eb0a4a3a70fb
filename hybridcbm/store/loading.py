"""Opening a stored model, with whatever its format did not hold filled in."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from hybridcbm.budgets import SAMPLE
from hybridcbm.data.readers.trees import is_zip, read_tree
from hybridcbm.data.splits import grouped
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.bank import with_levels
from hybridcbm.method.data import SPLITS, TrainingData
from hybridcbm.method.decisions import Relabel
from hybridcbm.method.pictures import objects
from hybridcbm.method.reference import stored_reference
from hybridcbm.method.trained import Model
from hybridcbm.store import checkpoint

_HAS_BLANKS = "cifar10"
# Looking for copies among more pictures than this would make a model slow to open.
_MOST_GROUPED = 20_000


def load_model(source: str | os.PathLike[str]) -> Model:
    """A bundled name, a folder, a zip from the app, or a Hub id."""
    model, version = checkpoint.load_with_version(source)
    model = replace(model, data=_with_zips_opened(model.data))
    return model if version >= 3 else _brought_up_to_date(model)


def _brought_up_to_date(model: Model) -> Model:
    data = replace(model.data, reference=stored_reference(model.data))
    if data.blanks is None:
        bundled = checkpoint.load(_HAS_BLANKS).data
        data = replace(data, blanks=bundled.blanks if data.space.matches(bundled.space) else None)
    if not data.has_pictures:
        return replace(model, data=data)
    some = model.training_pictures.even_sample(SAMPLE)
    return replace(
        model,
        data=_with_copies_grouped(data),
        bank=with_levels(model.bank, model.scores(some), some.labels),
        decisions=replace(model.decisions, relabels=_relabels_in(data)),
    )


def _with_copies_grouped(data: TrainingData) -> TrainingData:
    """As far as their embeddings show them, since earlier formats kept no sketches."""
    sizes = [len(data.splits[split]) for split in SPLITS]
    if sum(sizes) > _MOST_GROUPED:
        return data
    groups = grouped(data.pictures, np.repeat(SPLITS, sizes) == "test").groups
    parts = zip(SPLITS, np.split(groups, np.cumsum(sizes)[:-1]), strict=True)
    return replace(
        data, splits={name: replace(data.splits[name], groups=own) for name, own in parts}
    )


def _relabels_in(data: TrainingData) -> dict[int, Relabel]:
    """Earlier formats noted no corrected label. It shows as a file in another class's folder."""
    pictures, relabels, agreeing = data.pictures, {}, 0
    label_of = {PurePath(code).name: label for label, code in enumerate(data.class_codes)}
    for row, (id, label) in enumerate(zip(pictures.ids.tolist(), pictures.labels, strict=True)):
        by_folder = label_of.get(PurePath(str(pictures.file(row))).parent.name)
        if by_folder == label:
            agreeing += 1
        elif by_folder is not None:
            relabels[id] = Relabel(data.class_ids[by_folder], data.class_ids[label])
    are_folders_the_classes = len(label_of) == len(data.class_codes) and agreeing > len(relabels)
    return relabels if are_folders_the_classes else {}


def _with_zips_opened(data: TrainingData) -> TrainingData:
    """A picture in a zip was listed as the zip's path, and then its own."""

    @cache
    def zipped_pictures(folder: Path) -> dict[str, Any]:
        """By path, the pictures of the zip that this folder lies in, if it does."""
        if folder.is_dir() or folder.parent == folder:
            return {}
        if not is_zip(folder):
            return zipped_pictures(folder.parent)
        with suppress(HybridCBMError):
            found = read_tree(folder).pictures.items()
            return {str(folder.joinpath(*parts)): picture for parts, picture in found}
        return {}

    def opened(file: str | None) -> Any:
        with suppress(OSError, ValueError):  # The folder may have become unreadable.
            return file and zipped_pictures(Path(file).parent).get(file, file)
        return file

    splits = dict(data.splits)
    for name, split in data.splits.items():
        if split.files is not None:
            splits[name] = replace(split, files=objects(list(map(opened, split.files))))
    return replace(data, splits=splits)
