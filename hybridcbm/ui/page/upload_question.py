"""Asking how to read an upload that could mean several things."""

import gradio as gr

from hybridcbm.errors import HybridCBMError
from hybridcbm.ui.actions import uploads
from hybridcbm.ui.page.header import plain
from hybridcbm.ui.page.parts import button, drawn, html, shown
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.visit import Visit


class UploadQuestion:
    def __init__(self, page: Page) -> None:
        with gr.Column(elem_id="question", elem_classes="pane asks", visible=False) as self._panel:
            self._title = html()
            self._reading = gr.Radio(
                label="How to read it", container=False, elem_classes="stacked"
            )
            self._group = gr.Dropdown(label="Keep pictures together by", elem_id="upload-group")
            with gr.Row(elem_classes="bar"):
                add, discard = button("Add them", "primary"), button("Discard the upload")
        page.does(add.click, _answer, self._reading, self._group)
        page.does(discard.click, lambda visit: uploads.answer(visit, visit.shown["lot"], None))

    def draw(self, visit: Visit) -> Updates:
        if not (waiting := uploads.questions(visit)):
            return {self._panel: shown(False), self._reading: gr.update(value=None)}
        question = waiting[0]
        visit.shown["lot"], card = question["lot"], visit.cards.titles.get(question["card"])
        titles = [title for title, _ in question["choices"]]
        titles.append(f"All of them are “{card}”" if card else "No classes: add them unsorted")
        levels = [(f"the folders at level {n}", n) for n in range(1, question["depth"] + 1)]
        trouble = plain(visit, question["trouble"])
        return {
            self._panel: shown(True),
            self._title: drawn("parts.heading", "What are the classes of this upload?", trouble),
            self._reading: gr.update(choices=[(t, at) for at, t in enumerate(titles)], value=None),
            self._group: shown(len(levels) > 1, choices=[("nothing", 0), *levels], value=0),
        }


def _answer(visit: Visit, choice: object, level: object) -> None:
    if not isinstance(choice, int):
        raise HybridCBMError("Choose one of the readings first.")
    uploads.answer(visit, visit.shown["lot"], choice, level if isinstance(level, int) else 0)
