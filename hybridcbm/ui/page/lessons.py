"""Teaching a concept, or correcting one, by ticking and boxing pictures."""

from collections.abc import Mapping, Sequence
from typing import Any

import gradio as gr

from hybridcbm.budgets import AMPLE_SIDE
from hybridcbm.ui import figures
from hybridcbm.ui.actions import asking, concepts
from hybridcbm.ui.page import parts
from hybridcbm.ui.page.parts import (
    Ticks,
    button,
    class_choices,
    drawn,
    html,
    label_of,
    picked,
    shown,
)
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.visit import Visit
from hybridcbm.workbench import teaching


class Lessons:
    def __init__(self, page: Page) -> None:
        with gr.Column(elem_id="lesson", elem_classes="pane", visible=False) as self._panel:
            with gr.Row(elem_classes="bar"):
                self._title = html(elem_classes="grows", script="revealed")
                done = button("Done")
            with gr.Row():
                with gr.Column(scale=5, min_width=280):
                    self._ticks = Ticks("lesson-ticks", "Tick all")
                    with gr.Row(elem_classes="bar"):
                        learn, others = (
                            button("Learn from these", "primary"),
                            button("Other pictures"),
                        )
                        self._class = gr.Dropdown(
                            label="Pictures of", container=False, elem_id="lesson-class"
                        )
                with gr.Column(scale=2, min_width=280):
                    self._picture = html("lesson-picture", "boxes")
                    self._box = gr.Textbox(
                        label="Its box: left, top, right, bottom, in percent",
                        max_lines=1,
                        elem_id="lesson-box",
                    )
                    self._learnt = html("learnt")
        page.looks(done.click, _finish)
        page.looks(self._ticks.boxes.select, _ticked, event=True)
        page.does(
            learn.click,
            lambda visit, own: concepts.teach(visit, visit.shown["asked"], own or []),
            self._ticks.boxes,
        )
        page.looks(others.click, _ask_about_others)
        page.chooses(picked(self._class), "lesson class", self._class)
        page.looks(
            self._picture.submit, lambda visit, sent: _set_box(visit, sent["box"]), event=True
        )
        page.does([self._box.submit, self._box.blur], _set_box, self._box)

    def draw(self, visit: Visit) -> Updates:
        if (lesson := visit.view.focus.lesson) is None:
            return {self._panel: shown(False), self._ticks.boxes: gr.update(value=[])}
        model, files = visit.model, figures.files_of(visit.model)
        label = label_of(model, visit.choices.get("lesson class"))
        key = "asked", lesson.concept, lesson.round, label
        asked = visit.shown["asked"] = figures.remembered(
            model, key, lambda: concepts.to_ask_about(model, lesson, label)
        )
        pictures = {id: (files[id], asking.name_of(files[id])) for id in asked}
        last = next((id for id in asked if str(id) == lesson.boxing), None)
        box = lesson.boxes.get(lesson.boxing) if last is not None else None
        learnt, crops = "", []
        if lesson.concept in model.bank.ids:
            index = model.bank.ids.index(lesson.concept)
            crops = figures.crop_addresses(model, index, visit.encoder.if_ready)
            if any(each.id == lesson.concept for each in model.decisions.lessons):
                learnt = teaching.how_well_learnt(model, index)
        hint = "The unticked ones count as not showing it."
        hint += " These are the pictures whose answers would help most." * bool(lesson.concept)
        return self._ticks.draw(pictures, are_ticked=False) | {
            self._panel: shown(True),
            self._title: drawn(
                "parts.heading", f"Tick the pictures that show “{lesson.name}”", hint, lesson.name
            ),
            self._class: gr.update(
                choices=class_choices(model, "All classes"),
                value="" if label is None else model.data.class_ids[label],
            ),
            self._picture: drawn(
                "parts.boxable",
                last is not None and parts.address(files[last], AMPLE_SIDE),
                box,
                "Drag over the place, if you like. A box teaches more than a tick.",
            ),
            self._box: shown(last is not None, value=parts.box_text(box)),
            self._learnt: drawn("concepts.learnt", learnt, crops),
        }


def _finish(visit: Visit) -> None:
    if lesson := visit.view.focus.lesson:
        visit.choices["concept"], visit.view.focus.lesson = lesson.concept, None


def _ticked(visit: Visit, event: Mapping[str, Any]) -> None:
    if lesson := visit.view.focus.lesson:
        lesson.boxing = event["value"] if event.get("selected") else ""


def _ask_about_others(visit: Visit) -> None:
    if lesson := visit.view.focus.lesson:
        lesson.round += 1


def _set_box(visit: Visit, text: Sequence[str] | str) -> None:
    if (lesson := visit.view.focus.lesson) is None:
        return
    if box := parts.typed_box(str(text)):
        lesson.boxes[lesson.boxing] = box
    else:
        lesson.boxes.pop(lesson.boxing, None)
