"""The Models tab."""

import shutil
from collections.abc import Callable
from typing import Any

from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import MB
from hybridcbm.model.trained import Model
from hybridcbm.store import checkpoint
from hybridcbm.store.archive import unzipped
from hybridcbm.store.checkpoint import CHECKPOINT
from hybridcbm.ui.fitting import PLACE
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.library import title_of
from hybridcbm.ui.visit import Form, Tab, Visit


def context(visit: Visit) -> dict[str, Any]:
    workspace, quota = visit.workspace, visit.server.quota
    encoder = visit.model.data.space.encoder
    return {
        "own": workspace.history.models(),
        "offered": list(visit.server.library.sources),
        "encoder_name": encoder.rpartition("/")[2] if quota.is_public else encoder,
        "megabytes": workspace.size() / MB if quota.is_public else None,
    }


def open_model(visit: Visit, form: Form) -> str:
    if (found := visit.workspace.history.find(form.text("key"))) is None:
        raise HybridCBMError("That model has been deleted.")
    visit.workspace.history.use(found.key)
    return f"Opened {found.name}."


def load_model(visit: Visit, form: Form) -> str | None:
    library, source = visit.server.library, form.text("source").strip()
    if not source:
        raise HybridCBMError("Type where the model is.")
    if source in library.sources:
        return open_model(visit, Form(key=f"offered:{source}"))
    _start_import(visit, title_of(source), lambda: library.open(source))
    return None


def upload_model(visit: Visit, form: Form) -> None:
    folder, path = visit.incoming(form), visit.uploaded(form)[0]

    def read() -> Model:
        try:
            inside = unzipped(path, CHECKPOINT, folder / "model", visit.server.quota.model_bytes)
            return visit.server.library.vetted(checkpoint.load(inside))
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    _start_import(visit, title_of(str(path)), read)


def rename_model(visit: Visit, form: Form) -> str:
    if not (name := form.name("name")):
        raise HybridCBMError("A model needs a name.")
    visit.workspace.history.rename(form.id(), name)
    return f"Renamed to {name}."


def delete_model(visit: Visit, form: Form) -> str:
    if job := visit.workspace.jobs.get(PLACE):
        raise HybridCBMError(job.refusal)
    visit.workspace.history.delete(form.id())
    visit.workspace.album.sweep()
    return "Deleted the model."


def _start_import(visit: Visit, name: str, read: Callable[[], Model]) -> None:
    """The workspace gets a copy, which outlasts the folder or repository that it came from."""
    workspace, job = visit.workspace, Job(f"Opening {name}")
    workspace.room()

    def work() -> str:
        model = read()
        job.require_wanted()
        return f"Opened {workspace.history.create(name, model, 'Opened').name}."

    visit.server.start(workspace, "open", job, work)


TAB = Tab("Models", context, (open_model, load_model, upload_model, rename_model, delete_model))
