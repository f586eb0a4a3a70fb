"""Finding, renaming, deleting, adding and teaching concepts."""

from collections.abc import Sequence

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import words
from hybridcbm.method.accuracy import change_line
from hybridcbm.method.trained import Model
from hybridcbm.ui import figures
from hybridcbm.ui.actions.steps import add_model, edit_model, start_fit
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.messages import counted
from hybridcbm.ui.visit import Lesson, Visit, as_text
from hybridcbm.workbench import editing, teaching

ORDERS = ("Heaviest first", "Weakest name first", "By class")
KINDS = ("static", "dynamic", "taught", "unnamed")
# One page can then hold the eight pictures with a concept, and eight without, that teach it well.
ASKED_AT_ONCE = 18


def search(model: Model, query: str, label: int | None, kind: str, order: str) -> list[int]:
    """Every word must be a word of the phrase or of a class's name. A comma means "or"."""
    wanted = [set(words(part)) for part in query.split(",") if words(part)]
    names, main, found = model.data.class_names, figures.main_classes(model).tolist(), []
    for index, concept in enumerate(model.bank.entries):
        labels = {*concept.classes, main[index]}
        is_of_kind = kind in ("", concept.kind) or (kind == "unnamed" and concept.is_unnamed)
        if is_of_kind and label in (None, *labels):
            text = " ".join([concept.text, *(names[each] for each in labels)])
            found += [index] * (not wanted or any(each <= set(words(text)) for each in wanted))
    weights = model.head.weights.max(0)
    found.sort(key=lambda index: (model.bank[index].edit is None, -weights[index]))
    if order == ORDERS[1]:
        fidelities = [2 if each.fidelity is None else each.fidelity for each in model.bank.entries]
        found.sort(key=fidelities.__getitem__)
    elif order == ORDERS[2]:
        found.sort(key=main.__getitem__)
    return found


def index_of(model: Model, id: str) -> int:
    if id not in (ids := model.bank.ids):
        raise HybridCBMError("That concept is no longer in the model.")
    return ids.index(id)


def delete(visit: Visit, ids: Sequence[str]) -> None:
    before = visit.model
    indices = [index_of(before, id) for id in ids]
    what = f"“{before.bank[indices[0]].text}”" if len(ids) == 1 else counted(len(ids), "concept")
    model = editing.without(before, indices)
    edit_model(visit, model, f"Deleted {what}", [change_line(before, model)])


def rename(visit: Visit, id: str, typed: str) -> None:
    index, text = index_of(visit.model, id), editing.tidy_phrase(as_text(typed))
    if text != (old := visit.model.bank[index].text):
        model = editing.renamed(visit.pipeline(None), visit.model, index, text)
        edit_model(visit, model, f"Renamed “{old}” to “{text}”", ["No prediction has changed."])


def add_phrase(visit: Visit, typed: str, class_id: str) -> None:
    """With no class, it is for those that show it most. The weights are fitted again."""
    text, job, ids = (
        editing.tidy_phrase(as_text(typed)),
        Job("Adding the phrase"),
        visit.model.data.class_ids,
    )
    labels = [ids.index(class_id)] if class_id in ids else []

    def fit() -> Model:
        pipeline = visit.pipeline(job)
        model = editing.with_phrase(pipeline, visit.model, text, labels)
        return visit.server.fits.run(job, lambda: editing.with_new_weights(pipeline, model))

    start_fit(visit, job, f"Added “{text}”", fit)


def begin_lesson(visit: Visit, typed: str = "", concept: str = "") -> None:
    """Of a new concept by its name, or of one to correct by its id."""
    name = visit.model.bank[index_of(visit.model, concept)].text if concept else as_text(typed)
    visit.view.focus.lesson = Lesson(editing.tidy_phrase(name), concept)


def to_ask_about(model: Model, lesson: Lesson, label: int | None) -> list[int]:
    """Ids of training pictures: at first some of each class, and then those worth asking about."""
    train, files = model.data.splits["train"], figures.files_of(model)
    is_offered = np.isin(train.ids, list(files)) & ((train.labels == label) | (label is None))
    rows, start = np.flatnonzero(is_offered), lesson.round * ASKED_AT_ONCE
    if lesson.concept in model.bank.ids and len(rows):
        pictures, index = train.take(rows), model.bank.ids.index(lesson.concept)
        rows = rows[teaching.worth_asking(model, index, pictures, start + ASKED_AT_ONCE)]
    else:
        rows = rows[np.argsort(train.ranks(0)[rows], kind="stable")]
    start = start if start < len(rows) else 0
    return train.ids[rows[start : start + ASKED_AT_ONCE]].tolist()


def teach(visit: Visit, asked: Sequence[int], ticked: Sequence[str]) -> None:
    """Of the pictures that were `asked` about, the ticked ones show it and the others do not."""
    if (lesson := visit.view.focus.lesson) is None:
        raise HybridCBMError("Say first which concept to teach.")
    before, files, job = visit.model, figures.files_of(visit.model), Job("Learning the concept")
    asked = [id for id in asked if id in files]
    present = [(files[id], lesson.boxes.get(str(id))) for id in asked if str(id) in ticked]
    absent = [files[id] for id in asked if str(id) not in ticked]
    is_known = lesson.concept in before.bank.ids
    concept = before.bank.ids.index(lesson.concept) if is_known else lesson.name
    visit.require_idle()
    visit.own()
    job.changes_model = True

    def work() -> None:
        pipeline = visit.pipeline(job)
        model = visit.server.fits.run(
            job, lambda: teaching.taught(pipeline, before, concept, present, absent)
        )
        id = model.decisions.lessons[-1].id
        notes = [teaching.how_well_learnt(model, index_of(model, id)), change_line(before, model)]
        add_model(visit, model, f"Taught “{lesson.name}”", notes, job)
        if visit.view.focus.lesson is lesson:
            visit.view.focus.lesson = Lesson(lesson.name, id)

    visit.start(job, work)
