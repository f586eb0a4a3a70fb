"""Explain: one picture, what it is and why, beside the slider that retrains the model."""

from collections.abc import Mapping
from typing import Any

import gradio as gr

from hybridcbm.budgets import AMPLE_SIDE
from hybridcbm.errors import HybridCBMError
from hybridcbm.ui.actions import asking, fitting, uploads
from hybridcbm.ui.page import parts
from hybridcbm.ui.page.batch import Batch
from hybridcbm.ui.page.header import plain
from hybridcbm.ui.page.parts import button, class_choices, drawn, html, label_of, picked, shown
from hybridcbm.ui.page.reasons import Reasons
from hybridcbm.ui.page.weights import weights_plot, weights_update
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.settings import RANGES
from hybridcbm.ui.visit import Question, Visit

_SUPPOSITIONS = {"there": True, "not there": False, "off": 0.0}


class Explain:
    def __init__(self, page: Page) -> None:
        self._batch = Batch(page)
        with gr.Row():
            with gr.Column(scale=5, min_width=300, elem_id="looking"):
                self._add_picture(page)
            with gr.Column(scale=6, min_width=300, visible=False) as self._why:
                self._add_reasons(page)
            with gr.Column(scale=4, min_width=280):
                self._add_model(page)

    def draw(self, visit: Visit) -> Updates:
        question, offered = visit.view.focus.question, asking.choices(visit)
        picture = asking.picture_of(visit, question.picture)
        if picture is None and question.picture != asking.NO_PICTURE:
            question = visit.view.focus.question = Question(next(iter(offered), ""))
            picture = offered.get(question.picture)
        reasons, trouble = None, ""
        try:
            reasons = picture and Reasons(visit, picture)
        except HybridCBMError as error:
            trouble = "" if visit.encoder.is_loading else plain(visit, str(error))
        visit.shown["pictures"] = tokens = list(offered)
        thumbnails = [(parts.thumbnail(each), asking.name_of(each)) for each in offered.values()]
        chosen = tokens.index(question.picture) if question.picture in tokens else None
        image = picture and parts.address(picture, AMPLE_SIDE)
        width, height = parts.thumbnail(picture).size if picture else (1, 1)
        updates = {
            self._answer: drawn("explain.answer", reasons, question.remark, bool(picture), trouble),
            self._picture: drawn("explain.picture", image, width / height, reasons),
            self._offered: shown(offered, value=thumbnails, selected_index=chosen),
            self._forget: shown(question.picture.startswith("own:")),
            self._input: gr.update(value=None),
            self._why: shown(reasons),
        }
        updates |= self._draw_reasons(visit, reasons) if reasons else {}
        return updates | self._draw_model(visit, reasons or None) | self._batch.draw(visit)

    def _add_picture(self, page: Page) -> None:
        self._answer = html("answer")
        self._picture = html("picture", "dropsAnywhere")
        self._offered = parts.gallery("offered", "Pictures to explain", 8)
        self._input = gr.Image(
            label="A picture to explain",
            show_label=False,
            sources=["upload", "webcam", "clipboard"],
            placeholder="Drop pictures here, or click to choose one",
            webcam_options=gr.WebcamOptions(mirror=False),
            buttons=[],
            elem_id="new-picture",
            elem_classes="camera",
        )
        with gr.Row(elem_classes="bar"):
            several = gr.UploadButton(
                "Choose several", file_count="multiple", size="md", scale=0, elem_id="several"
            )
            self._forget = button("Forget this picture", visible=False)
        page.receives(self._input.input, _ask, self._input)
        page.receives(several.upload, _ask, several)
        page.looks(self._picture.submit, lambda visit, sent: _ask(visit, sent["files"]), event=True)
        page.looks(self._offered.select, _choose_picture, event=True)
        page.looks(self._forget.click, asking.forget)
        page.buttons(self._answer, reset=_reset, why=lambda visit, id: _compare(visit, id, ""))

    def _add_reasons(self, page: Page) -> None:
        self._reasons = html("reasons")
        self._score = gr.Slider(
            -5,
            10,
            step=0.1,
            label="What if it scored lower or higher?",
            buttons=[],
            elem_id="score",
        )
        with gr.Row(elem_id="comparison"):
            self._of = gr.Dropdown(label="Explain", min_width=120, elem_id="of")
            self._versus = gr.Dropdown(label="Compared with", min_width=120, elem_id="versus")
        with gr.Accordion("The arithmetic", open=False):
            self._terms = parts.table("arithmetic", column_widths=["52%", "16%", "16%", "16%"])
        page.buttons(self._reasons, open=_open, suppose=_suppose, reset=_reset)
        page.looks(self._score.release, _set_score, self._score)
        page.looks([picked(self._of), picked(self._versus)], _compare, self._of, self._versus)

    def _add_model(self, page: Page) -> None:
        self._likeliest = gr.Label(
            label="Likeliest classes", show_heading=False, elem_id="likeliest"
        )
        low, high, step, label, info = RANGES["ratio"]
        self._ratio = gr.Slider(
            low,
            high,
            step=step,
            label=label,
            info=f"{info} Move it to retrain.",
            buttons=[],
            visible=False,
            elem_id="ratio",
        )
        self._change = html("change")
        self._weights = weights_plot("class-weights")
        page.does(
            self._ratio.release,
            lambda visit, to: fitting.retrain(visit, {"ratio": to}),
            self._ratio,
        )

    def _draw_reasons(self, visit: Visit, reasons: Reasons) -> Updates:
        model, question = visit.model, visit.view.focus.question
        of, versus = (
            id if id in model.data.class_ids else "" for id in (question.of, question.versus)
        )
        is_open = reasons.opened is not None
        return {
            self._reasons: drawn("explain.reasons", reasons),
            self._score: shown(is_open, value=reasons.opened_score if is_open else 0),
            self._of: gr.update(choices=class_choices(model, "the answer"), value=of),
            self._versus: gr.update(
                choices=class_choices(model, "all other classes"), value=versus
            ),
            self._terms: gr.update(
                value=parts.rows(["Concept", "Score", "Weight", "Adds"], reasons.terms)
            ),
        }

    def _draw_model(self, visit: Visit, reasons: Reasons | None) -> Updates:
        model, why = visit.model, reasons and reasons.why
        label = why.class_index if why else label_of(model, visit.view.focus.question.of) or 0
        can_retrain = model.data.has_pictures and not visit.server.read_only
        is_known = why and not why.out_of_scope
        return {
            self._likeliest: shown(
                is_known, value=dict(why.top_classes[:4]) if why and is_known else None
            ),
            self._ratio: shown(can_retrain, value=visit.config.ratio),
            self._change: drawn("explain.change", reasons and reasons.change()),
            self._weights: weights_update(model, label, most=10),
        }


def _ask(visit: Visit, sent: Any) -> None:
    if files := parts.uploaded(sent):
        asking.ask(visit, uploads.received(visit, files))


def _choose_picture(visit: Visit, event: Mapping[str, Any]) -> None:
    token = visit.shown["pictures"][event["index"]]
    if token != visit.view.focus.question.picture:
        visit.view.focus.question = Question(token)


def _open(visit: Visit, concept: str) -> None:
    question = visit.view.focus.question
    question.concept = "" if question.concept == concept else concept


def _suppose(visit: Visit, value: str) -> None:
    question = visit.view.focus.question
    question.supposed = question.supposed | {question.concept: _SUPPOSITIONS[value]}


def _set_score(visit: Visit, value: float | None) -> None:
    question = visit.view.focus.question
    if isinstance(value, int | float) and value != visit.shown.get("score"):
        question.supposed = question.supposed | {question.concept: float(value)}


def _reset(visit: Visit, _: str) -> None:
    visit.view.focus.question.supposed = {}


def _compare(visit: Visit, of: str, versus: str) -> None:
    question = visit.view.focus.question
    question.of, question.versus = of, versus
