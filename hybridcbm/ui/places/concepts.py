"""Concepts: each as its crops, to find, rename, delete, add or teach."""

from functools import partial
from typing import Any

import gradio as gr
import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import words
from hybridcbm.method import wording
from hybridcbm.method.accuracy import accuracy_of, change_line
from hybridcbm.method.trained import Model
from hybridcbm.ui import figures
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.parts import (
    PAGE_SIZE,
    Drawing,
    action,
    label_of,
    paged,
    panels,
    render,
    typed_box,
)
from hybridcbm.ui.places import fitting, weights
from hybridcbm.ui.visit import Visit
from hybridcbm.workbench import editing, teaching
from hybridcbm.workbench.audit.wording import counted

# One page can then hold the eight pictures with a concept, and eight without, that teach it well.
_ASKED_AT_ONCE = 18


def lay_out() -> None:
    panels("teaching")
    with gr.Row():
        with gr.Column(scale=5, min_width=300):
            panels("filters", "concept_list")
        with gr.Column(scale=2, min_width=300, elem_id="side"):
            panels("detail", "new_concept")
    panels("own_phrases", "all_weights", "sweep", "settings")


def draw(visit: Visit) -> Drawing:
    model, choices, step = visit.model, visit.view.choices, visit.project.step
    filters = [choices.get(name, "") for name in ("search", "of class", "kind", "order")]
    found, ids = search(model, *filters), model.bank.ids
    page = paged(visit, f"page of {filters}", found, PAGE_SIZE)
    has_own = any(card.phrases for card in (step.trained_on or visit.cards).classes)
    has_own |= any(concept.edit == "added" for concept in model.bank.entries)
    lesson, (swept, is_current) = visit.kept("lesson"), fitting.last_sweep(visit)
    key = "accuracy", step.model
    accuracy = visit.soon(key, partial(accuracy_of, model)) if swept and is_current else None

    def verdicts() -> list[str]:
        problem = visit.pipeline(None, needs_encoder=False).problem(model)
        return list(map(wording.verdict_line, wording.own_verdicts(problem, model)))

    return render(
        "concepts",
        visit,
        can_learn=model.data.has_pictures and not visit.server.read_only,
        page=page,
        listed=[_about(visit, ids[index]) for index in page.items],
        found=[ids[index] for index in found],
        chosen=_about(visit, choices.get("concept")),
        lesson=lesson and lesson | _lesson(visit, lesson["name"], lesson["concept"]),
        has_own=has_own and model.data.has_pictures,
        verdicts=choices.get("verdicts") and visit.soon(("verdicts", step.model), verdicts),
        whole=choices.get("weights") and weights.whole_map(visit),
        swept=swept,
        is_current=is_current,
        probe=accuracy and accuracy.probe,
        RANGES=fitting.RANGES,
        SETTINGS=fitting.SETTINGS,
    )


def search(
    model: Model, query: str, class_id: str = "", kind: str = "", order: str = ""
) -> list[int]:
    """Indices of concepts. Every word must begin a word of the phrase or of a class's name.

    A comma means "or". The `order` is by "name" fidelity, by "class", or else by weight.
    """
    wanted, label = (
        [words(part) for part in query.split(",") if words(part)],
        label_of(model, class_id),
    )
    names, main, found = model.data.class_names, figures.main_classes(model).tolist(), []
    for index, concept in enumerate(model.bank.entries):
        labels = {*concept.classes, main[index]}
        if kind in ("", concept.kind, "unnamed" * concept.is_unnamed) and label in (None, *labels):
            text = " ".join([concept.text, *(names[own] for own in labels)])
            starts = " ".join(["", *words(text), text.casefold()]) if wanted else ""
            if not wanted or any(all(f" {word}" in starts for word in part) for part in wanted):
                found.append(index)
    heaviest = model.head.weights.max(0)
    found.sort(key=lambda index: (model.bank[index].edit is None, -heaviest[index]))
    if order == "name":
        found.sort(key=lambda index: model.bank[index].fidelity or np.inf)
    return sorted(found, key=main.__getitem__) if order == "class" else found


def _about(visit: Visit, id: str | None) -> dict[str, Any] | None:
    if id not in (model := visit.model).bank.ids:
        return None
    index = model.bank.ids.index(id)
    is_taught = any(lesson.id == id for lesson in model.decisions.lessons)
    return {
        "index": index,
        "concept": model.bank[index],
        "owner": model.data.class_names[figures.main_classes(model)[index]],
        "weights": model.head.weights[:, index],
        "crops": figures.crop_addresses(model, index, visit.encoder.ready),
        "learnt": is_taught and teaching.how_well_learnt(model, index),
    }


def _index_of(model: Model, id: str) -> int:
    if id not in model.bank.ids:
        raise HybridCBMError("That concept is no longer in the model.")
    return model.bank.ids.index(id)


@action
def delete_concepts(visit: Visit, ids: list[str]) -> None:
    before = visit.model
    indices = [_index_of(before, id) for id in ids]
    what = f"“{before.bank[indices[0]].text}”" if len(ids) == 1 else counted(len(ids), "concept")
    model = editing.remove_concepts(before, indices)
    visit.add_model(model, f"Deleted {what}", [change_line(before, model)])


@action
def rename_concept(visit: Visit, id: str, typed: str) -> None:
    index, text = _index_of(visit.model, id), editing.tidy_phrase(typed)
    if text != (old := visit.model.bank[index].text):
        model = editing.rename_concept(visit.pipeline(None), visit.model, index, text)
        visit.add_model(model, f"Renamed “{old}” to “{text}”", ["No prediction has changed."])


@action
def add_phrase(visit: Visit, typed: str, class_id: str = "") -> None:
    """With no class, it is for those that show it most. The weights are fitted again."""
    text, job, label = (
        editing.tidy_phrase(typed),
        Job("Adding the phrase"),
        label_of(visit.model, class_id),
    )

    def fit() -> Model:
        pipeline = visit.pipeline(job)
        model = editing.add_phrase(pipeline, visit.model, text, [] if label is None else [label])
        return visit.server.fits.run(job, editing.refit_head, pipeline, model)

    fitting.start_fit(visit, job, f"Added “{text}”", fit)


@action
def open_lesson(visit: Visit, concept: str, name: str) -> None:
    """About a new concept, or about the one with this id. Its ticks and boxes are drafts."""
    if not name.strip():
        raise HybridCBMError("Type the new concept's name first.")
    visit.keep("lesson", {"name": editing.tidy_phrase(name), "concept": concept, "is_open": True})


@action
def close_lesson(visit: Visit) -> None:
    if lesson := visit.kept("lesson"):
        visit.keep("lesson", lesson | {"is_open": False})
        visit.view.choices["concept"] = lesson["concept"]


@action
def teach(visit: Visit, name: str, concept: str, shown: list[int]) -> None:
    """The ticked pictures show it, on whichever page. Of those `shown`, the others do not."""
    before, job, drafts = (
        visit.model,
        Job("Learning the concept", changes_model=True),
        visit.kept("drafts", {}),
    )
    files, answered, ticks = (
        figures.files_of(before),
        _answers(before, concept),
        _ticks(visit, name),
    )
    answers = {id: False for id in shown if id not in answered}
    answers |= {id: is_there for id, is_there in ticks.items() if is_there or id in answered}
    boxes = {id: typed_box(drafts.get(f"box {name} {id}", "")) for id in answers}
    present = [(files[id], boxes[id]) for id in files if answers.get(id)]
    absent = [files[id] for id in files if answers.get(id) is False]
    subject = before.bank.ids.index(concept) if concept in before.bank.ids else name
    visit.require_idle()
    visit.own()

    def work() -> None:
        pipeline = visit.pipeline(job)
        model = visit.server.fits.run(
            job, teaching.teach_concept, pipeline, before, subject, present, absent
        )
        id = model.decisions.lessons[-1].id
        notes = [teaching.how_well_learnt(model, _index_of(model, id)), change_line(before, model)]
        visit.add_model(model, f"Taught “{name}”", notes, job)
        visit.draft(
            [f"{kind} {name} {picture}" for kind in ("shows", "box") for picture in ticks], None
        )
        with visit.workspace.db.editing(job.project, "lesson") as lesson:
            if lesson.get("name") == name:
                lesson["concept"] = id

    visit.start(job, work)


def _lesson(visit: Visit, name: str, concept: str) -> dict[str, Any]:
    """A page of pictures to tick, the earlier answers, and the picture that was ticked last."""
    model, class_id = visit.model, visit.view.choices.get("lesson class")
    ticks, answers = _ticks(visit, name), _answers(model, concept)
    offered = _to_ask_about(model, concept, label_of(model, class_id))
    ids = sorted(offered, key=lambda id: id in answers)
    ticked = [id for id, is_there in ticks.items() if is_there and id in figures.files_of(model)]
    return {
        "page": paged(visit, f"page of {name, class_id, len(answers)}", ids, _ASKED_AT_ONCE),
        "answers": answers,
        "ticked": ticked,
        "about": _about(visit, concept),
    }


def _ticks(visit: Visit, name: str) -> dict[int, bool]:
    """By picture id, in the order in which they were set."""
    drafts = ((*key.rpartition(" "), value) for key, value in visit.kept("drafts", {}).items())
    return {int(id): value for kind, _, id, value in drafts if kind == f"shows {name}"}


def _answers(model: Model, concept: str) -> dict[int, bool]:
    """By picture id, whether it was said to show the concept."""
    lessons = (lesson for lesson in model.decisions.lessons if lesson.id == concept)
    return {id: answer.is_there for lesson in lessons for id, answer in lesson.answers.items()}


@figures.remembered
def _to_ask_about(model: Model, concept: str, label: int | None) -> list[int]:
    """Ids of training pictures: first those worth asking about, and then the classes in turn."""
    train = model.data.splits["train"]
    is_offered = np.isin(train.ids, list(figures.files_of(model))) & (
        (train.labels == label) | (label is None)
    )
    rows = np.flatnonzero(is_offered)
    order = np.argsort(train.ranks(0)[rows], kind="stable").tolist()
    if concept in model.bank.ids and len(rows):
        order = (
            teaching.most_uncertain(model, _index_of(model, concept), train.take(rows), len(rows))
            + order
        )
    return list(dict.fromkeys(train.ids[rows[order]].tolist()))
