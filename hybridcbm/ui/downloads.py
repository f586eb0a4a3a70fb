"""A model as a file to download."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path

from hybridcbm.errors import HybridCBMError
from hybridcbm.publish.export import export
from hybridcbm.store import checkpoint
from hybridcbm.store.archive import zip_folder
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.visit import Form, Visit


def model_zip(visit: Visit, form: Form, scratch: Path) -> Path:
    """The model in use, unless `form` names another or a step. It holds no picture, and no path."""
    history = visit.workspace.history
    if (used := history.find(form.text("key")) if "key" in form else visit.used) is None:
        raise HybridCBMError("That model has been deleted.")
    model, name = used.model, used.name
    if "step" in form:
        if (step := history.steps(used).get(form.id("step"))) is None:
            raise HybridCBMError("That step is no longer in this model's history.")
        model, name = history.load(step), f"{name} step {step['id']}"
    if visit.server.quota.is_public:  # Where the server keeps its files is its own business.
        space = replace(model.data.space, encoder=_without_path(model.data.space.encoder))
        translator = model.translator and _without_path(model.translator)
        model = replace(model, data=replace(model.data, space=space), translator=translator)
    checkpoint.save(model, scratch / "model")
    zip_folder(
        scratch / "model",
        checkpoint.CHECKPOINT,
        path := scratch / f"{_file_name(name)}.hybridcbm.zip",
    )
    return path


def export_zip(visit: Visit, form: Form, scratch: Path) -> Path:
    """Of the model in use. Making one takes much memory, so visitors take turns."""
    encoder, folder = visit.encoder.at_once(), scratch / _file_name(visit.used.name)
    with visit.server.exports.turn(Job()):
        export(visit.model, encoder, folder)
        with zipfile.ZipFile(path := folder.with_suffix(".onnx.zip"), "w") as archive:
            for file in sorted(folder.iterdir()):
                archive.write(file, file.relative_to(scratch))
    return path


def _file_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name).strip("-")[:60] or "model"


def _without_path(source: str) -> str:
    return Path(source).name if Path(source).is_absolute() else source
