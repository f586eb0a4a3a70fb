"""Making, opening and deleting projects, and moving through their histories."""

import shutil
from collections.abc import Callable
from pathlib import Path

from hybridcbm.errors import HybridCBMError
from hybridcbm.method.trained import Model
from hybridcbm.runtime.archive import unzipped
from hybridcbm.store.checkpoint import CHECKPOINT
from hybridcbm.store.loading import load_model
from hybridcbm.ui import figures
from hybridcbm.ui.jobs import Job, in_background
from hybridcbm.ui.library import title_of
from hybridcbm.ui.visit import Visit, as_name, as_text
from hybridcbm.ui.workspace.cards import Cards
from hybridcbm.ui.workspace.projects import READY_MADE, Step


def open_project(visit: Visit, key: str) -> None:
    if key in visit.server.library.names:
        visit.server.library.offered(key)  # If it cannot be loaded, the tab stays where it is.
    elif key not in visit.workspace.projects.names():
        raise HybridCBMError("That project has been deleted.")
    if visit.workspace.projects.names() or not visit.server.quota.is_public:
        visit.open(key)
    else:  # Only looking takes no room on the server.
        visit.view.open(key)


def new_project(visit: Visit) -> None:
    visit.start_project()
    visit.view.go_to("pictures")


def add_to_model(visit: Visit) -> None:
    """Give a bundled model cards, so that pictures can be sorted by it and added to it."""
    project = visit.own()
    if project.step.cards is None:
        cards = Cards.of(visit.model, project.step.model)
        title = "Made a card for each class"
        visit.workspace.projects.add(project.key, title, cards=cards, trained_on=cards)


def rename_project(visit: Visit, typed: str) -> None:
    if not (name := as_name(typed)):
        raise HybridCBMError("A project needs a name.")
    if name in visit.server.library.names.values():
        raise HybridCBMError(f"There is a ready-made model called “{name}” already.")
    if name != visit.project.name:
        visit.workspace.projects.rename(visit.own().key, name)


def delete_project(visit: Visit) -> None:
    if visit.project.is_ready_made:
        raise HybridCBMError("A ready-made model cannot be deleted.")
    if visit.jobs:
        raise HybridCBMError(visit.jobs[0].refusal)
    visit.workspace.projects.delete(visit.project.key)
    visit.open(next(iter(visit.workspace.projects.names()), visit.server.library.first_key))


def undo(visit: Visit) -> None:
    before, _ = visit.workspace.projects.neighbours(visit.project)
    _go_to(visit, before["id"] if before else None, "There is nothing to undo.")


def redo(visit: Visit) -> None:
    _, after = visit.workspace.projects.neighbours(visit.project)
    _go_to(visit, after["id"] if after else None, "There is nothing to redo.")


def restore(visit: Visit, number: int) -> None:
    """Going back is a step too, so it can be undone."""
    visit.require_idle()
    projects, key = visit.workspace.projects, visit.own().key
    old = projects.step(key, number)
    same = ("cards", "trained_on", "model", "basis", "accuracy")
    title = f"Restored: {old.title.removeprefix('Restored: ')}"
    projects.add(key, title, **{name: getattr(old, name) for name in same})


def cancel(visit: Visit) -> None:
    """A job itself says how it ended: it may just be finishing."""
    if not visit.jobs:
        raise HybridCBMError("There was nothing to cancel: it had already ended.")
    for job in visit.jobs:
        job.cancelled.set()


def dismiss(visit: Visit) -> None:
    visit.workspace.dismiss_notices(visit.project.key)


def open_source(visit: Visit, typed: str) -> None:
    """A bundled name, a Hub id, or on the user's own machine a folder."""
    library, source = visit.server.library, as_text(typed).strip()
    if not source:
        raise HybridCBMError("Type where the model is.")
    if READY_MADE + source in library.names:
        open_project(visit, READY_MADE + source)
    else:
        _open(visit, title_of(source), lambda: library.open(source))


def open_zip(visit: Visit, lot: Path) -> None:
    """`lot` is a folder that holds the upload."""
    path, server = next(lot.iterdir()), visit.server

    def read() -> Model:
        try:
            inside = unzipped(path, CHECKPOINT, lot / "model", server.quota.model_bytes)
            return server.library.vetted(load_model(inside))
        finally:
            shutil.rmtree(lot, ignore_errors=True)

    _open(visit, title_of(str(path)), read)


def _open(visit: Visit, name: str, read: Callable[[], Model]) -> None:
    """The workspace gets a copy, which outlasts the folder or repository that it came from."""
    workspace, job = visit.writable(), Job(f"Opening {name}")
    workspace.room()
    workspace.dismiss_notices(visit.project.key)

    def work() -> None:
        model = job.result_of(in_background(read))
        stored, accuracy = workspace.shelf.save(model), figures.accuracy(model)
        cards, percent = Cards.of(model, stored), accuracy.accuracy if accuracy else None
        first = Step("Opened", tuple(job.remarks), cards, cards, stored, stored, percent)
        key = workspace.projects.create(name, first, model.data.space, model.translator)
        if visit.view.project == job.project:
            visit.open(key)

    visit.start(job, work)


def _go_to(visit: Visit, step: int | None, refusal: str) -> None:
    visit.require_idle()
    if visit.view.step != visit.project.step.id:
        raise HybridCBMError("The project has changed meanwhile, so nothing was done. Look again.")
    if step is None:
        raise HybridCBMError(refusal)
    visit.workspace.projects.move(visit.project.key, step)
    visit.refresh()
    visit.workspace.dismiss_notices(visit.project.key)
