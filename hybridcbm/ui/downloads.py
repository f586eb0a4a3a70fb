"""A visitor's model as a file to download."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

from hybridcbm.model.trained import Model
from hybridcbm.store import checkpoint
from hybridcbm.store.archive import zip_folder
from hybridcbm.ui.visits import Visit


def model_zip(visit: Visit, model: Model, suffix: str = "", is_public: bool = False) -> str:
    """Only the newest is kept. It holds embeddings, and no picture or picture's path."""
    if is_public:  # Where the server keeps its encoder and translator is its own business.
        space = replace(model.data.space, encoder=_without_path(model.data.space.encoder))
        translator = model.translator and _without_path(model.translator)
        model = replace(model, data=replace(model.data, space=space), translator=translator)
    for earlier in visit.folder.glob("*.zip"):
        earlier.unlink()
    name = re.sub(r"[^\w-]+", "-", visit.base.name).strip("-")[:60] or "model"
    path = visit.folder / f"{name}{suffix}.hybridcbm.zip"
    with tempfile.TemporaryDirectory(dir=visit.folder) as folder:
        checkpoint.save(model, Path(folder))
        zip_folder(Path(folder), checkpoint.CHECKPOINT, path)
    return str(path)


def _without_path(source: str) -> str:
    return Path(source).name if Path(source).is_absolute() else source
