"""Opening a stored model, with whatever its format did not hold filled in."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from hybridcbm.concepts.levels import with_levels
from hybridcbm.concepts.reference import stored_reference
from hybridcbm.data.readers.trees import is_zip, read_tree
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.data import TrainingData
from hybridcbm.model.pictures import objects
from hybridcbm.model.trained import Model
from hybridcbm.store import checkpoint

_HAS_BLANKS = "cifar10"


def load_model(source: str | os.PathLike[str]) -> Model:
    """A bundled name, a folder, a zip from the app, or a Hub id."""
    model = checkpoint.load(source)
    model = replace(model, data=_with_zips_opened(model.data))
    if model.data.reference is not None:
        return model
    data = replace(model.data, reference=stored_reference(model.data))
    if data.blanks is None and data.space.matches(
        (bundled := checkpoint.load(_HAS_BLANKS).data).space
    ):
        data = replace(data, blanks=bundled.blanks)
    bank = with_levels(model.bank, model.training_pictures) if data.has_pictures else model.bank
    return replace(model, data=data, bank=bank)


def _with_zips_opened(data: TrainingData) -> TrainingData:
    """A picture in a zip was listed as the zip's path, and then its own."""

    @cache
    def inside(folder: str) -> dict[str, Any]:
        path = Path(folder)
        if not is_zip(path):
            return {} if path.is_dir() or path.parent == path else inside(str(path.parent))
        with suppress(HybridCBMError):
            return {
                str(path.joinpath(*parts)): each for parts, each in read_tree(path).pictures.items()
            }
        return {}

    def opened(file: str | None) -> Any:
        return file and inside(str(Path(file).parent)).get(file, file)

    splits = {
        name: own
        if own.files is None
        else replace(own, files=objects(list(map(opened, own.files))))
        for name, own in data.splits.items()
    }
    return replace(data, splits=splits)
