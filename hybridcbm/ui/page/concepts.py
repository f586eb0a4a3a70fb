"""Concepts: each as its crops, to find, rename, delete, add or teach."""

from typing import Any

import gradio as gr

from hybridcbm.budgets import A_PAGE
from hybridcbm.errors import HybridCBMError
from hybridcbm.method import notices
from hybridcbm.ui import figures
from hybridcbm.ui.actions import concepts
from hybridcbm.ui.messages import counted
from hybridcbm.ui.page.lessons import Lessons
from hybridcbm.ui.page.parts import (
    Pager,
    button,
    class_choices,
    drawn,
    html,
    label_of,
    picked,
    rows,
    shown,
    table,
)
from hybridcbm.ui.page.retraining import Retraining
from hybridcbm.ui.page.weights import Weights
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.visit import Visit, as_text
from hybridcbm.workbench import teaching


class Concepts:
    def __init__(self, page: Page) -> None:
        self._can_change = not page.server.read_only
        self._lessons = Lessons(page)
        with gr.Column() as self._overview:
            with gr.Row():
                with gr.Column(scale=5, min_width=300):
                    self._add_list(page)
                with gr.Column(scale=2, min_width=300, elem_id="side"):
                    self._add_detail(page)
                    self._add_new(page)
            with gr.Accordion(
                "What became of your phrases", open=False, elem_id="verdicts"
            ) as self._fold:
                self._verdicts = table("verdict-table")
            self._weights, self._retraining = Weights(page), Retraining(page)
        page.sets(self._fold.expand, verdicts=True)
        page.sets(self._fold.collapse, verdicts=False)

    def draw(self, visit: Visit) -> Updates:
        updates = self._lessons.draw(visit) | {self._overview: shown(not visit.view.focus.lesson)}
        if visit.view.focus.lesson:
            return updates
        model = visit.model
        can_learn = self._can_change and model.data.has_pictures
        updates |= self._draw_list(visit) | self._draw_detail(visit) | self._draw_verdicts(visit)
        updates |= {
            self._new: shown(can_learn),
            self._owner: gr.update(
                choices=class_choices(model, "those that show it most"), value=""
            ),
            self._teach: shown(can_learn and figures.files_of(model)),
        }
        if visit.shown.pop("phrase taken", False):
            updates[self._phrase] = gr.update(value="")
        return updates | self._weights.draw(visit) | self._retraining.draw(visit, can_learn)

    def _add_list(self, page: Page) -> None:
        kinds = [("All kinds", ""), *((kind.title(), kind) for kind in concepts.KINDS)]
        bare: dict[str, Any] = {"container": False, "min_width": 130}
        with gr.Row(elem_classes="bar", elem_id="filters"):
            self._filters: dict[str, gr.Textbox | gr.Dropdown] = {
                "search": gr.Textbox(
                    label="Search",
                    placeholder="Search, such as: sky, water",
                    max_lines=1,
                    scale=2,
                    elem_id="search",
                    **bare,
                ),
                "of class": gr.Dropdown(label="Class", elem_id="of-class", **bare),
                "kind": gr.Dropdown(kinds, label="Kind", filterable=False, **bare),
                "order": gr.Dropdown(
                    list(concepts.ORDERS), label="Order", filterable=False, **bare
                ),
            }
        self._list = html("concept-list")
        self._pager = Pager(page, "concepts", A_PAGE)
        with gr.Row(elem_classes="bar"):
            self._delete_all = button("Delete all", visible=False)
        for name, control in self._filters.items():
            trigger = picked(control) if isinstance(control, gr.Dropdown) else control.change
            page.chooses(trigger, name, control, **{"concepts page": 0})
        page.buttons(self._list, open=lambda visit, id: visit.choices.update(concept=id))
        page.does(
            self._delete_all.click, lambda visit: concepts.delete(visit, visit.shown["found"])
        )

    def _add_detail(self, page: Page) -> None:
        with gr.Column(elem_id="detail", elem_classes="pane", visible=False) as self._panel:
            self._detail = html(script="revealed")
            self._name = gr.Textbox(
                label="Name",
                max_lines=1,
                submit_btn="Rename",
                container=False,
                elem_id="rename",
                visible=self._can_change,
            )
            with gr.Row(elem_classes="bar", visible=self._can_change):
                self._correct, delete = button("Correct it"), button("Delete", elem_id="delete")
        if self._can_change:
            page.buttons(self._detail, name=_rename)
        page.does(self._name.submit, _rename, self._name)
        page.does(delete.click, lambda visit: concepts.delete(visit, [visit.shown["concept"]]))
        page.does(
            self._correct.click,
            lambda visit: concepts.begin_lesson(visit, concept=visit.shown["concept"]),
        )

    def _add_new(self, page: Page) -> None:
        with gr.Column(elem_id="new-concept", elem_classes="pane", visible=False) as self._new:
            self._phrase = gr.Textbox(
                label="A new concept", placeholder="long curved bill", max_lines=1, elem_id="phrase"
            )
            self._owner = gr.Dropdown(label="For the class", elem_id="owner")
            with gr.Row(elem_classes="bar"):
                add, self._teach = (
                    button("Add the phrase", "primary"),
                    button("Teach it from pictures"),
                )
        page.does([add.click, self._phrase.submit], _add_phrase, self._phrase, self._owner)
        page.does(self._teach.click, _teach, self._phrase)
        page.keeps_typing(self._phrase)

    def _draw_list(self, visit: Visit) -> Updates:
        model, choices = visit.model, visit.choices
        query, label = as_text(choices.get("search")), label_of(model, choices.get("of class"))
        kind, order = choices.get("kind") or "", choices.get("order") or concepts.ORDERS[0]
        found, ids = concepts.search(model, query, label, kind, order), model.bank.ids
        visit.shown["found"] = [ids[index] for index in found]
        listed = [_about(visit, index) for index in found[self._pager.rows(visit, len(found))]]
        can_delete_all = self._can_change and 1 < len(found) < len(ids)
        search, of_class, kinds, orders = self._filters.values()
        return self._pager.draw(visit, len(found)) | {
            self._list: drawn("concepts.cards", listed, choices.get("concept")),
            self._delete_all: shown(
                can_delete_all, value=f"Delete all {counted(len(found), 'match', 'matches')}"
            ),
            search: gr.update(value=""),
            of_class: gr.update(
                choices=class_choices(model, "All classes"),
                value="" if label is None else choices["of class"],
            ),
            kinds: gr.update(value=kind),
            orders: gr.update(value=order),
        }

    def _draw_detail(self, visit: Visit) -> Updates:
        model, id = visit.model, visit.choices.get("concept")
        if id not in model.bank.ids:
            return {self._panel: shown(False)}
        index, visit.shown["concept"] = model.bank.ids.index(id), id
        concept = model.bank[index]
        is_taught = any(lesson.id == id for lesson in model.decisions.lessons)
        learnt = teaching.how_well_learnt(model, index) if is_taught else ""
        showing = figures.classes_showing(model, index)
        return {
            self._panel: shown(True),
            self._detail: drawn(
                "concepts.detail", _about(visit, index), showing, learnt, self._can_change
            ),
            self._name: gr.update(
                value="" if concept.is_unnamed else concept.text,
                placeholder=f"A name for {concept.text}",
            ),
            self._correct: shown(figures.files_of(model)),
        }

    def _draw_verdicts(self, visit: Visit) -> Updates:
        model, is_open = visit.model, bool(visit.choices.get("verdicts"))
        has_own = any(
            card.phrases for card in (visit.project.step.trained_on or visit.cards).classes
        )
        has_own |= any(concept.edit == "added" for concept in model.bank.entries)
        updates = {self._fold: shown(has_own and model.data.has_pictures, open=is_open)}
        if is_open and has_own and model.data.has_pictures:
            pipeline = visit.pipeline(None, needs_encoder=False)
            answers = visit.soon(
                ("verdicts", visit.project.step.model),
                lambda: notices.own_verdicts(pipeline.problem(model), model),
            )
            lines = [[notices.verdict_line(each)] for each in answers or ()] or [
                ["Working it out…"]
            ]
            updates[self._verdicts] = gr.update(value=rows(["Your phrases"], lines))
        return updates


def _about(visit: Visit, index: int) -> dict[str, Any]:
    model = visit.model
    weights, label = model.head.weights[:, index], figures.main_classes(model)[index]
    return {
        "concept": model.bank[index],
        "owner": model.data.class_names[label],
        "weight": float(weights.max()),
        "is_used": bool(weights.any()),
        "crops": figures.crop_addresses(model, index, visit.encoder.if_ready),
    }


def _add_phrase(visit: Visit, text: str, class_id: str) -> None:
    concepts.add_phrase(visit, text, class_id)
    visit.shown["phrase taken"] = True


def _teach(visit: Visit, name: str) -> None:
    if not as_text(name).strip():
        raise HybridCBMError("Type the new concept's name first.")
    concepts.begin_lesson(visit, name)
    visit.shown["phrase taken"] = True


def _rename(visit: Visit, name: str) -> None:
    if "concept" not in visit.shown:
        raise HybridCBMError("Choose a concept first.")
    concepts.rename(visit, visit.shown["concept"], name)
