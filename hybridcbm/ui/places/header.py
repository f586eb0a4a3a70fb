"""What every place has above it: the projects, their histories, and the latest message."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import MB, require_at_most
from hybridcbm.method.trained import Model
from hybridcbm.runtime.sources import unzip
from hybridcbm.store import CHECKPOINT
from hybridcbm.store.checkpoint import load_model
from hybridcbm.ui import figures
from hybridcbm.ui.jobs import Busy, Job, in_background
from hybridcbm.ui.library import title_of
from hybridcbm.ui.parts import Drawing, Files, action, read_only_action, render
from hybridcbm.ui.places import downloads, uploads
from hybridcbm.ui.visit import Visit, as_name
from hybridcbm.ui.workspace.cards import Cards
from hybridcbm.ui.workspace.projects import READY_MADE, Step


def draw(visit: Visit, is_empty: bool) -> Drawing:
    """The place `is_empty` if it has no model to show."""
    project, projects, complaint = visit.project, visit.workspace.projects, visit.view.complaint
    jobs, notices, steps = (
        visit.jobs,
        visit.workspace.notices(project),
        projects.history(project.key),
    )
    errors = [line for notice in notices if notice.is_error for line in notice.lines]
    if complaint and not (isinstance(complaint, Busy) and complaint.job not in jobs):
        errors.insert(0, complaint.message)
    news = [notice.lines for notice in notices if not notice.is_error]
    lines = news[-1] if news else [f"{project.step.title}.", *project.step.notes]
    model, encoder, chosen = None, "", None
    with suppress(HybridCBMError):  # The place has said what is wrong with the model.
        encoder, model = visit.encoder.notice, visit.model
    with suppress(HybridCBMError):
        chosen = projects.step(project.key, visit.view.choices.get("step") or project.step.id)
    return render(
        "header",
        visit,
        model=model,
        lines=lines if news or project.step.title else None,
        errors=errors,
        encoder=encoder,
        jobs=jobs,
        steps=steps,
        chosen=chosen,
        can_undo=project.step.parent in [step["id"] for step in steps],
        after=next((step["id"] for step in steps if step["parent"] == project.step.id), None),
        deleted=projects.names(deleted=True),
        download=downloads.on_offer(visit),
        is_behind=project.is_behind and not any(job.changes_model for job in jobs),
        is_empty=is_empty,
    )


@read_only_action
def draft(visit: Visit, names: list[str], value: Any) -> None:
    visit.draft(names, value)


@read_only_action
def choose(visit: Visit, names: list[str], value: Any) -> None:
    """Keep a filter, a page or an open fold in the tab's view."""
    choices = visit.view.choices | dict.fromkeys(names, value)
    require_at_most(len(repr(choices)), MB // 10, "letters", "What this tab has chosen")
    visit.view.choices = choices


@read_only_action
def move(visit: Visit, place: Literal["explain", "pictures", "concepts", "check"]) -> None:
    visit.view.place = place


@action
def go_to_pictures(visit: Visit) -> None:
    visit.view.go_to("pictures")


@read_only_action
def cancel(visit: Visit, ids: list[str]) -> None:
    """A job itself says how it ended: it may just be finishing."""
    if not (jobs := [job for job in visit.jobs if job.id in ids]):
        raise HybridCBMError("There was nothing to cancel: it had already ended.")
    for job in jobs:
        job.cancelled.set()


@read_only_action
def dismiss(visit: Visit) -> None:
    visit.workspace.dismiss_notices(visit.project.key)


@action
def open_project(visit: Visit, key: str) -> None:
    visit.open(key)
    visit.view.deleted = ""


@action
def new_project(visit: Visit) -> None:
    open_project(visit, visit.create("My project", Step("Started", cards=Cards())))
    visit.view.go_to("pictures")


@action
def rename_project(visit: Visit, typed: str) -> None:
    if (name := as_name(typed)) == visit.project.name:
        return
    if not name:
        raise HybridCBMError("A project needs a name.")
    if name in (visit.server.library.names | visit.workspace.projects.names()).values():
        raise HybridCBMError(f"There is a project or a model called “{name}” already.")
    key = visit.own().key
    visit.workspace.projects.rename(key, name)
    visit.tell(f"Renamed the project to “{name}”.")


@action
def delete_project(visit: Visit) -> None:
    if visit.jobs:
        raise Busy(visit.jobs[0])
    projects, key = visit.workspace.projects, visit.project.key
    projects.delete(key)
    visit.open(next(iter(projects.names()), visit.server.library.first_key))
    visit.view.deleted = key


@action
def bring_back(visit: Visit, key: str) -> None:
    visit.workspace.projects.bring_back(key)
    open_project(visit, key)
    visit.tell(f"Undid the deletion of “{visit.project.name}”.")


@action
def erase_project(visit: Visit, key: str) -> None:
    if name := visit.workspace.projects.names(deleted=True).get(key):
        visit.workspace.projects.erase(key)
        if visit.workspace.db.get("", "download", {}).get("project") == key:
            shutil.rmtree(visit.workspace.folder / "download", ignore_errors=True)
        visit.tell(f"Erased “{name}” for good.")


@action
def undo(visit: Visit, shown: int) -> None:
    """`shown` is the step that the tab showed, and the only one that this takes back."""
    undone = visit.project.step
    now = _move(visit, shown, undone.parent)
    visit.tell(f"Undid: {undone.title}.", f"Back at: {now.title}.")


@action
def redo(visit: Visit, shown: int, to: int) -> None:
    now = _move(visit, shown, to)
    visit.tell(f"Redid: {now.title}.", *now.notes)


@action
def restore(visit: Visit, number: int) -> None:
    """Going back is a step too, so it can be undone."""
    visit.require_idle()
    key, projects = visit.own().key, visit.workspace.projects
    old = projects.step(key, number)
    same = {
        name: getattr(old, name) for name in ("cards", "trained_on", "model", "basis", "accuracy")
    }
    projects.add(key, f"Restored: {old.title.removeprefix('Restored: ')}", **same)


@action
def open_source(visit: Visit, typed: str) -> None:
    """A bundled name, a Hub id, or on the user's own machine a folder."""
    library, source = visit.server.library, typed.strip()
    if not source:
        raise HybridCBMError("Type where the model is.")
    if READY_MADE + source in library.names:
        open_project(visit, READY_MADE + source)
    else:
        _open(visit, title_of(source), lambda: library.open(source))


@action
def open_zip(visit: Visit, files: Files) -> None:
    lot, server = uploads.received(visit, files), visit.server
    path = next(lot.iterdir())

    def read() -> Model:
        try:
            inside = unzip(path, CHECKPOINT, lot / "model", server.quota.model_bytes)
            return server.library.vetted(load_model(inside))
        finally:
            shutil.rmtree(lot, ignore_errors=True)

    _open(visit, title_of(str(path)), read)


def _open(visit: Visit, name: str, read: Callable[[], Model]) -> None:
    """The workspace gets a copy, which outlasts the folder or repository that it came from."""
    workspace, job = visit.writable(), Job(f"Opening {name}")
    visit.require_idle(job.title)
    workspace.room()
    dismiss(visit)

    def work() -> str:
        model = job.result_of(in_background(read))
        stored, accuracy = workspace.shelf.save(model), figures.percent_right(model)
        cards = Cards.of(model, stored)
        first = Step("Opened", tuple(job.remarks), cards, cards, stored, stored, accuracy)
        key = workspace.projects.create(name, first, model.data.space, model.translator)
        if visit.view.project == job.project:
            visit.open(key)
        return f"Opened {name} as a project of its own."

    visit.start(job, work)


def _move(visit: Visit, shown: int, to: int | None) -> Step:
    visit.require_idle()
    projects, key = visit.workspace.projects, visit.project.key
    with projects.db.transaction():
        step = projects.step(key, to)
        if projects.get(key).step.id != shown:
            raise HybridCBMError(
                "The project has changed meanwhile, so nothing was done. Look again."
            )
        projects.move(key, step.id)
    dismiss(visit)
    return step
