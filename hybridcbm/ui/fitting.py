"""Long work on the model in use, which ends as a step of its history."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from hybridcbm.errors import HybridCBMError
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline
from hybridcbm.runtime.processes import Runtime
from hybridcbm.ui.jobs import Job, JobQueue
from hybridcbm.ui.views.parts import accuracy_change
from hybridcbm.ui.visit import Visit
from hybridcbm.ui.workspace.history import InUse

PLACE = "fit"


def begin(visit: Visit, job: Job) -> tuple[InUse, Pipeline]:
    """The model to work on. Only a new retrain may take the place of a running job."""
    server, workspace, model = visit.server, visit.workspace, visit.model
    model.data.require_pictures("this needs them")
    running = workspace.jobs.get(PLACE)
    if running and not (running.config and job.config and running.changes == visit.used.key):
        raise HybridCBMError(running.refusal)
    workspace.room()
    translator = server.library.translator(model)
    pipeline = Pipeline(
        translator, Runtime(job), lambda: server.embedder(workspace, model, job), memo=server.memo
    )
    return workspace.history.own(), pipeline


def start_fit(
    visit: Visit,
    job: Job,
    title: str,
    fit: Callable[[Pipeline, Model], Model],
    queue: JobQueue | None = None,
    outcome: Sequence[str] = (),
) -> None:
    """`fit` may fill `outcome`, to be told in place of the change in accuracy."""
    base, pipeline = begin(visit, job)
    job.changes = base.key

    def work() -> str:
        # A retrain takes its own turn, which it may not need.
        with nullcontext() if job.config else (queue or visit.server.fits).turn(job):
            job(job.title, 0, 1)
            model = fit(pipeline, base.model)
        with visit.workspace.db.transaction():
            job.require_wanted()
            visit.workspace.history.add(base, model, title, "fit")
            job.changes = job.config = None
        return f"{title}. {' '.join(outcome) or accuracy_change(base.model, model)}"

    visit.server.start(visit.workspace, PLACE, job, work)
