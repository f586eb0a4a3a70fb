"""Files to download. Each is made when it is asked for, and holds no path of this machine.

A workspace keeps only its latest. It waits there, through any reload, until a tab takes it.
"""

import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.method.trained import Model
from hybridcbm.runtime.sources import zip_folder
from hybridcbm.store import checkpoint
from hybridcbm.store.export import export
from hybridcbm.store.gate import is_of_public_data, outgoing
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.parts import action
from hybridcbm.ui.visit import Visit
from hybridcbm.ui.workspace import Workspace


def ready(visit: Visit) -> Path | None:
    """The latest file, if it was made in this project."""
    offer = on_offer(visit)
    return offer and visit.workspace.folder / "download" / offer["id"] / offer["name"]


def on_offer(visit: Visit) -> Any:
    """The `id` and `name` of the project's file, until it `is_taken` and its notice has gone."""
    offer = visit.workspace.db.get("", "download")
    if offer and offer["project"] == visit.project.key:
        return offer if not offer["is_taken"] or offer["id"] in visit.kept("notices", {}) else None
    return None


def take(workspace: Workspace, id: str) -> Path | None:
    with workspace.db.editing("", "download") as offer:
        if offer.get("id") != id:
            return None
        offer["is_taken"] = True
        return workspace.folder / "download" / id / offer["name"]


def start(visit: Visit, job: Job, ending: str, write: Callable[[Path], object]) -> None:
    """`write` is given the file's path, which is the project's name with this `ending`."""
    visit.require_idle(job.title)
    workspace = visit.writable()
    workspace.dismiss_notices(visit.project.key)
    name = (re.sub(r"[^\w-]+", "-", visit.project.name).strip("-")[:60] or "model") + ending

    def work() -> str:
        (folder := workspace.folder / "download" / job.id).mkdir(parents=True)
        write(folder / name)
        job.require_wanted()
        offer = {"project": job.project, "id": job.id, "name": name, "is_taken": False}
        workspace.db.set("", "download", offer)
        for other in folder.parent.iterdir():
            if other.name not in workspace.jobs:
                shutil.rmtree(other, ignore_errors=True)
        return f"{name} is ready."

    visit.start(job, work)


@action
def download_model(visit: Visit, step: int | None = None) -> None:
    """The project's model, or that of a step. It can be retrained if its embeddings may go."""
    chosen = visit.workspace.projects.step(visit.project.key, step) if step else visit.project.step
    model = visit.model_called(chosen.model)

    def write(path: Path) -> None:
        parcel = outgoing(model, embeddings=_may_take_pictures(visit, model))
        checkpoint.save(parcel.model, folder := path.with_name("model"))
        zip_folder(folder, checkpoint.CHECKPOINT, path)
        shutil.rmtree(folder)

    start(visit, Job("Packing the model"), f"-step-{step}" * bool(step) + ".hybridcbm.zip", write)


@action
def download_export(visit: Visit, crops: bool = False) -> None:
    """Making one takes much memory, so visitors take turns."""
    job = Job("Exporting")
    if crops:
        require_own_pictures(visit)

    def write(path: Path) -> None:
        folder = path.with_name(path.name.removesuffix(".onnx.zip"))
        encoder = visit.pipeline(job).embedder.encoder
        visit.server.exports.run(job, export, visit.model, encoder, folder, crops, job)
        with ZipFile(path, "w") as archive:  # Compressing weights is slow, and saves little.
            for file in folder.rglob("*"):
                archive.write(file, file.relative_to(path.parent))
        shutil.rmtree(folder)

    start(visit, job, ".onnx.zip", write)


def require_own_pictures(visit: Visit) -> None:
    if not _may_take_pictures(visit, visit.model):
        raise HybridCBMError("That would hold pictures of this server's owner, which stay here.")


def _may_take_pictures(visit: Visit, model: Model) -> bool:
    """On a public server, a visitor gets no more of its owner's models than a public push holds."""
    if not visit.server.quota.is_public or is_of_public_data(model):
        return True
    private = visit.server.library.private_ids
    return not any(np.isin(split.ids, private).any() for split in model.data.splits.values())
