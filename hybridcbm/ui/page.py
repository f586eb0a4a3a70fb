"""The page. A request does at most one thing, and all of the page is then drawn from the workspace.

So nothing on it can be out of step with the rest, or with the model in use.
"""

import hashlib
import secrets
from typing import Any

from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.reports import accuracy
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.messages import for_the_page
from hybridcbm.ui.server import READ_ONLY, Server
from hybridcbm.ui.tabs import audit, classifier, concepts, explain, mistakes, models, own, retrain
from hybridcbm.ui.views.templates import render
from hybridcbm.ui.visit import Action, Form, Visit

TABS = {
    "explain": explain.TAB,
    "own": own.TAB,
    "concepts": concepts.TAB,
    "mistakes": mistakes.TAB,
    "audit": audit.TAB,
    "classifier": classifier.TAB,
    "retrain": retrain.TAB,
    "models": models.TAB,
}
# What these point at may be another thing in another model, or after an edit.
_OF_ONE_MODEL = ("asked", "class", "confusion")
_READ_ONLY_TABS = {name: TABS[name] for name in ("explain", "classifier")}
_BOOT = secrets.token_hex(8)


def undo(visit: Visit, form: Form) -> str:
    visit.require_idle()
    visit.workspace.history.undo(visit.used)
    return f"Undone: {visit.used.step and visit.used.step['title']}."


def cancel(visit: Visit, form: Form) -> str | None:
    """The job itself says how it ended: it may just be finishing."""
    if (job := visit.workspace.jobs.get(form.text("job"))) is None:
        return "There was nothing to cancel: it had already ended."
    job.cancelled.set()
    return None


def dismiss(visit: Visit, form: Form) -> None:
    visit.workspace.dismiss(form.text("notice"))


_ACTIONS: dict[str, Action] = {
    action.__name__: action
    for action in (undo, cancel, dismiss, *(each for tab in TABS.values() for each in tab.actions))
}


def respond(server: Server, key: str, request: Form) -> dict[str, Any]:
    form, view = (
        Form(v if isinstance(v := request.get(k), dict) else {}) for k in ("form", "view")
    )
    name = request.text("action")
    action = _ACTIONS.get(name)
    workspace = server.workspaces.of(key, to_write=action is not None)
    failed = False
    if name == "look":
        view.update(form)
        if "tab" in form and workspace.notices().get("status", {}).get("kind") == "done":
            workspace.dismiss("status")
    elif action and request.text("id") not in workspace.done:
        failed = not _act(Visit(server, workspace, view), action, form, request)
    # Read before the page is drawn, so that any later change draws it again.
    jobs = dict(workspace.jobs)
    state = _BOOT, workspace.folder, workspace.db.revision, list(map(id, jobs.values()))
    stamp = hashlib.sha256(repr((state, server.library.state)).encode()).hexdigest()[:16]
    html = None
    if name or request.text("stamp") != stamp:
        html = _draw(Visit(server, workspace, view), jobs)
    progress = {place: job.status for place, job in jobs.items()}
    return {"html": html, "view": view, "stamp": stamp, "progress": progress, "failed": failed}


def _act(visit: Visit, action: Action, form: Form, request: Form) -> bool:
    """An error is kept at the place on the page where it happened."""
    workspace, place = visit.workspace, request.name("place") or "status"
    try:
        if visit.server.read_only and action not in (dismiss, *explain.TAB.actions):
            raise HybridCBMError(READ_ONLY)
        with workspace.db.lock:
            if action is not dismiss:
                workspace.dismiss("status")
                workspace.dismiss(place)
            if form.get("model", visit.used.key) != visit.used.key and not _is_its_copy(
                visit, form
            ):
                raise HybridCBMError("Another model was opened meanwhile, so nothing was changed.")
            if told := action(visit, form):
                workspace.tell("status", told)
    except HybridCBMError as error:
        workspace.tell(place, str(error), "error")
        return False
    finally:
        workspace.done.append(request.text("id"))
    return True


def _is_its_copy(visit: Visit, form: Form) -> bool:
    """A second quick edit of a model on offer is meant for the copy that the first one made."""
    kind, _, name = form.text("model").partition(":")
    return kind == "offered" and visit.used.name.startswith(f"my {name}")


def _draw(visit: Visit, jobs: dict[str, Job]) -> str:
    view, workspace = visit.view, visit.workspace
    try:
        used = visit.used
    except HybridCBMError as error:  # Its files are damaged, or its source is gone.
        workspace.history.use("")
        workspace.tell("status", str(error), "error")
        used = visit.used
    if view.get("version") != used.version:
        view.update(dict.fromkeys(_OF_ONE_MODEL, ""), version=used.version)
    tabs = _READ_ONLY_TABS if visit.server.read_only else TABS
    name = view.text("tab") if view.text("tab") in tabs else "explain"
    context = TABS[name].context(visit)
    notices = {
        place: each
        for place, each in workspace.notices().items()
        if each["text"] or each["remarks"]
    }
    return render(
        "page.html",
        tab=name,
        tabs=tabs,
        read_only=visit.server.read_only,
        view=view,
        used=used,
        model=used.model,
        can_undo=bool(used.step) and used.step["parent"] in workspace.history.steps(used),  # type: ignore[index]
        held_out=accuracy(used.model, val) if len(val := used.model.data.splits["val"]) else None,
        encoder=visit.encoder,
        jobs=jobs,
        notices=notices,
        plain=lambda text: for_the_page(text, workspace.folder),
        quota=visit.server.quota,
        folder=workspace.folder,
        **context,
    )
