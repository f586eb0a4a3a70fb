"""Files to download. Each is made when it is asked for, and holds no path of this machine."""

import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.method.trained import Model
from hybridcbm.runtime import guard
from hybridcbm.runtime.archive import zip_folder
from hybridcbm.store import checkpoint
from hybridcbm.store.export import export
from hybridcbm.store.gate import is_of_public_data, outgoing
from hybridcbm.ui.actions import asking
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.visit import Visit


def ready(visit: Visit) -> Path | None:
    """The file that this tab asked for, unless the project has changed since."""
    step, path = visit.view.focus.download or (None, None)
    if path and (step != visit.project.step.id or not path.is_file()):
        visit.view.focus.download = path = None
    return path


def model(visit: Visit, step: int | None = None) -> None:
    """The project's model, or that of a step. It can be retrained if its embeddings may go."""
    project = visit.project
    own = visit.model_of(
        project.step if step is None else visit.workspace.projects.step(project.key, step)
    )
    name = file_name(visit) + f"-step-{step}" * (step is not None)

    def make(folder: Path) -> Path:
        parcel = outgoing(own, embeddings=may_take_pictures(visit, own))
        checkpoint.save(parcel.model, folder / "model")
        zip_folder(
            folder / "model", checkpoint.CHECKPOINT, path := folder / f"{name}.hybridcbm.zip"
        )
        shutil.rmtree(folder / "model")
        return path

    start(visit, Job("Packing the model"), make)


def exported(visit: Visit, crops: bool = False) -> None:
    """Making one takes much memory, so visitors take turns."""
    job, name = Job("Exporting"), file_name(visit)
    if crops:
        require_own_pictures(visit)

    def make(folder: Path) -> Path:
        encoder = visit.pipeline(job).embedder.encoder

        def in_turn() -> Path:
            job("tracing the encoder, which takes a minute or so", 0, 2)
            export(visit.model, encoder, folder / name, crops=bool(crops))
            job("packing the files", 1, 2)
            path = shutil.make_archive(str(folder / f"{name}.onnx"), "zip", folder, name)
            shutil.rmtree(folder / name)
            return Path(path)

        return visit.server.exports.run(job, in_turn)

    start(visit, job, make)


def table(visit: Visit) -> None:
    if (rows := asking.table(visit)) is None:
        raise HybridCBMError("The model has changed. Explain the pictures again first.")

    def make(folder: Path) -> Path:
        guard.write_csv(path := folder / "answers.csv", "table", rows)
        return path

    start(visit, Job("Writing the table"), make)


def start(visit: Visit, job: Job, make: Callable[[Path], Path]) -> None:
    """`make` writes the file in the folder that it is given. A workspace keeps only its latest."""
    focus, workspace = visit.view.focus, visit.writable()
    focus.download = None
    workspace.dismiss_notices(visit.project.key)

    def work() -> None:
        folder = tempfile.TemporaryDirectory(dir=visit.server.downloads, ignore_cleanup_errors=True)
        path = make(Path(folder.name))
        job.require_wanted()
        workspace.download, focus.download = folder, (visit.project.step.id, path)

    visit.start(job, work)


def may_take_pictures(visit: Visit, model: Model) -> bool:
    """On a public server, a visitor gets no more of its owner's models than a public push holds."""
    if not visit.server.quota.is_public or is_of_public_data(model):
        return True
    return not any(
        np.isin(own.ids, visit.server.library.private_ids).any()
        for own in model.data.splits.values()
    )


def require_own_pictures(visit: Visit) -> None:
    if not may_take_pictures(visit, visit.model):
        raise HybridCBMError("That would hold pictures of this server's owner, which stay here.")


def file_name(visit: Visit) -> str:
    return re.sub(r"[^\w-]+", "-", visit.project.name).strip("-")[:60] or "model"
