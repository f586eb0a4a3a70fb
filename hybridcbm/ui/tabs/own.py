"""The Train your own tab: a card for each class."""

import secrets
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from hybridcbm.errors import HybridCBMError
from hybridcbm.explain.contributions import explain
from hybridcbm.model import editing
from hybridcbm.model.trained import Model
from hybridcbm.ui import training
from hybridcbm.ui.jobs import Job, duration
from hybridcbm.ui.server import Server
from hybridcbm.ui.thumbnails import small
from hybridcbm.ui.views.parts import wrong_pictures
from hybridcbm.ui.visit import Form, Tab, Visit
from hybridcbm.ui.workspace.workspaces import Workspace

_FEW, _A_PAGE, _CARDS_A_PAGE = 12, 96, 24
_SECONDS_TO_FIT, _PASSES_A_CLASS = 5, 3
_TRAIN, _MATCH, _ADD = "train", "match", "add-"


def context(visit: Visit) -> dict[str, Any]:
    draft, view, db = visit.workspace.draft, visit.view, visit.workspace.db
    classes = draft.classes()
    titles = {row["id"]: row["name"] or f"Class {n}" for n, row in enumerate(classes, 1)}
    first, cards = view.index("cards", len(classes)) or 0, []
    for row in classes[first : first + _CARDS_A_PAGE]:
        start = view.index(f"from:{row['id']}", row["count"])
        pictures = draft.thumbnails(row["id"], start or 0, _FEW if start is None else _A_PAGE)
        phrases = [(phrase, draft.matches(phrase)) for phrase in draft.phrases(row["id"])]
        cards.append({**row, "start": start, "pictures": pictures, "phrases": phrases})
    count, pace = sum(row["count"] for row in classes), visit.encoder.seconds_a_picture
    is_fresh = db.get("trained") == visit.used.key and visit.model.data.has_pictures
    return {
        "cards": cards,
        "titles": titles,
        "first": first,
        "pages": (_A_PAGE, _CARDS_A_PAGE),
        "pictures": count,
        "estimate": pace
        and duration(pace * (count + _PASSES_A_CLASS * len(classes)) + _SECONDS_TO_FIT),
        "settings": {name: db.get(name, "") for name in ("title", "about", "balanced")},
        "has_removed": draft.has_removed(),
        "wrong": wrong_pictures(visit.model) if is_fresh else None,
        "sample": _sample(visit) if is_fresh else None,
    }


def add_pictures(visit: Visit, form: Form) -> None:
    workspace, job, label = visit.workspace, Job("Adding the pictures"), form.index("id")
    visit.uploaded(form)
    if label is not None:
        workspace.draft.require_class(label)
    work = partial(training.import_folders, workspace, job, visit.incoming(form), label)
    # Each lot has a place of its own, so that none takes over from another.
    place = f"{_ADD}{label or 'all'}"
    visit.server.start(workspace, f"{place} {secrets.token_hex(4)}", job, work)
    for earlier in [each for each in workspace.notices() if each.partition(" ")[0] == place]:
        if earlier not in workspace.jobs:
            workspace.dismiss(earlier)


def add_class(visit: Visit, form: Form) -> None:
    visit.workspace.draft.add_class()
    last = len(visit.workspace.draft.classes()) - 1
    visit.view["cards"] = str(last - last % _CARDS_A_PAGE)


def rename_class(visit: Visit, form: Form) -> None:
    visit.workspace.draft.rename(form.id(), form.name("name"))


def merge_class(visit: Visit, form: Form) -> str:
    _require_added(visit)
    visit.workspace.draft.merge(form.id(), form.id("into"))
    return "Merged the two classes."


def move_picture(visit: Visit, form: Form) -> str:
    visit.workspace.draft.move(form.id(), form.id("into"))
    visit.view["picked"] = ""
    return "Moved the picture."


def remove(visit: Visit, form: Form) -> str:
    what, draft = form.text("what"), visit.workspace.draft
    if what == "all":
        draft.remove("classes", [row["id"] for row in draft.classes()])
    elif table := {"class": "classes", "picture": "pictures", "phrase": "phrases"}.get(what):
        draft.remove(table, [form.id()])
    if not visit.workspace.jobs:  # A job may still be reading them.
        visit.workspace.album.sweep()
    return f"Removed {'all the classes' if what == 'all' else f'the {what}'}."


def bring_back(visit: Visit, form: Form) -> str:
    visit.workspace.draft.bring_back()
    return "It is back."


def add_phrase(visit: Visit, form: Form) -> None:
    texts = [editing.tidy_phrase(part) for part in form.text("phrase").split(";") if part.strip()]
    visit.workspace.draft.add_phrases(form.id(), texts)
    _match(visit)


def reword_phrase(visit: Visit, form: Form) -> None:
    visit.workspace.draft.reword(form.id(), editing.tidy_phrase(form.text("phrase")))
    _match(visit)


def set_options(visit: Visit, form: Form) -> None:
    for name in ("title", "about"):
        visit.workspace.db.set(name, form.name(name))
    visit.workspace.db.set("balanced", "balanced" in form)


def propose(visit: Visit, form: Form) -> None:
    _start(visit, Job("Proposing phrases"), training.propose)


def train(visit: Visit, form: Form) -> None:
    visit.workspace.room()
    _start(visit, Job("Training"), training.train)


def _start(visit: Visit, job: Job, work: Callable[[Server, Workspace, Job, Model], str]) -> None:
    workspace, jobs = visit.workspace, visit.workspace.jobs
    if running := jobs.get(_TRAIN):
        raise HybridCBMError(running.refusal)
    if matching := jobs.pop(_MATCH, None):  # This job does its work too.
        matching.cancelled.set()
        workspace.dismiss(_MATCH)
    model = visit.model

    def when_added() -> str:
        while any(place.startswith(_ADD) for place in list(jobs)):
            job("Waiting for the pictures", 0, 1)
            time.sleep(0.1)
        return work(visit.server, workspace, job, model)

    visit.server.start(workspace, _TRAIN, job, when_added)


def _require_added(visit: Visit) -> None:
    if any(place.startswith(_ADD) for place in visit.workspace.jobs):
        raise HybridCBMError("Pictures are still being added. Try again when they are in.")


def _match(visit: Visit) -> None:
    workspace, job = visit.workspace, Job("Matching phrases to pictures")
    if _TRAIN not in workspace.jobs and visit.encoder.is_ready:
        work = partial(training.match, visit.server, workspace, job, visit.model)
        visit.server.start(workspace, _MATCH, job, work)


def _sample(visit: Visit) -> dict[str, Any]:
    """A first explanation, of a picture that the model did not learn from if there is one."""
    pictures = visit.model.data.splits[visit.model.data.most_held_out()]
    row = int(visit.model.out_of_scope(pictures.vectors[:100]).argmin())
    file = pictures.file(row)
    return {
        "why": explain(visit.model, pictures.vectors[row], 5),
        "picture": file and small(file, 320),
    }


_OF_CLASSES = (add_pictures, add_class, rename_class, merge_class, move_picture, remove, bring_back)
TAB = Tab(
    "Train your own",
    context,
    (*_OF_CLASSES, add_phrase, reword_phrase, set_options, propose, train),
)
