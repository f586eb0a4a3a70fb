"""The Explain tab."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

from hybridcbm.errors import HybridCBMError
from hybridcbm.ui import explaining
from hybridcbm.ui.tabs import base
from hybridcbm.ui.tabs.base import Tab, Updates
from hybridcbm.ui.views import evidence
from hybridcbm.ui.visits import Visit

_BROWSERS_SHOW = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".avif")
_LOWEST, _HIGHEST = -5, 10


class ExplainTab(Tab):
    title = "Explain"

    def lay_out(self) -> None:
        with gr.Row():
            with gr.Column(scale=3, min_width=270):
                sources: Any = ["upload", "clipboard"]
                self.picture = base.uploads_only(gr.Image)(
                    label="Picture", sources=sources, height=290, buttons=[], elem_id="picture"
                )
                self.examples = gr.Gallery(
                    list(map(str, self.server.examples.values())),
                    show_label=False,
                    columns=4,
                    height="auto",
                    allow_preview=False,
                    interactive=False,
                    object_fit="cover",
                    buttons=[],
                    container=False,
                    elem_id="examples",
                )
                self.classes = base.panel("classes")
            with gr.Column(scale=7, min_width=300):
                self.verdict = base.panel("verdict", min_height=70)
                with gr.Row(visible=False) as self.questions:
                    self.label = gr.Dropdown(
                        label="Why this?", elem_id="why", min_width=180, interactive=True
                    )
                    self.versus = gr.Dropdown(
                        label="And not that?", elem_id="versus", min_width=180, interactive=True
                    )
                self.reasons = base.panel("explanation")
            with gr.Column(scale=3, min_width=270):
                self.where = base.panel("where")
                with gr.Column(visible=False) as self.what_if:
                    self.score = gr.Slider(
                        _LOWEST,
                        _HIGHEST,
                        0,
                        step=0.1,
                        label="What if its score were",
                        info="In standard deviations above the average training picture.",
                        buttons=[],
                        elem_id="score",
                    )
                    with gr.Row():
                        self.off = gr.Button("Switch it off", size="md", min_width=110)
                        self.reset = gr.Button("Reset all", size="md", min_width=110)
        self.outputs += [self.picture, self.classes, self.verdict, self.questions, self.label]
        self.outputs += [self.versus, self.reasons, self.where, self.what_if, self.score]

    def connect(self) -> None:
        self.on(
            self.picture.upload, self._upload, [self.picture], waits_on=self.verdict, may_start=True
        )
        self.on(self.picture.clear, self._clear, may_start=True)
        self.on(self.examples.select, self._example, may_start=True)
        self.on([self.label.input, self.versus.input], self._ask, [self.label, self.versus])
        self.on(self.reasons.click, self._choose)
        self.on(self.score.input, self._suppose, [self.score])
        self.on(self.off.click, self._switch_off)
        self.on(self.reset.click, self._reset)

    def open_on_an_example(self, visit: Visit) -> Updates:
        """If there is one of a class that the model knows."""
        known = {name.casefold() for name in visit.model.data.class_names}
        ready = (name for name in self.server.examples if name in visit.base.examples)
        name = next((name for name in ready if name in known), None)
        if name:
            explaining.set_example(self.server, visit, name)
        return {self.picture: str(self.server.examples[name]) if name else None}

    def render(self, visit: Visit) -> Updates:
        names, question = visit.model.data.class_names, visit.question
        label, versus = (
            -1 if k is None else k
            for k in (question and question.label, question and question.versus)
        )
        updates: Updates = {
            self.classes: evidence.known_classes(names),
            self.label: gr.update(choices=base.class_choices(names, "the prediction"), value=label),
            self.versus: gr.update(choices=base.class_choices(names, "any other"), value=versus),
        }
        if (
            visit.has_lost_picture and not question
        ):  # At any other time, an upload may be under way.
            updates[self.picture] = None
        visit.has_lost_picture = False
        return updates | self.answer(visit) | self._where(visit)

    def answer(self, visit: Visit) -> Updates:
        with visit.lock:
            model, question, why = (
                visit.model,
                visit.question,
                visit.explanation(len(visit.model.bank)),
            )
        if question is None:
            return {
                self.verdict: evidence.verdict(None),
                self.reasons: "",
                self.questions: gr.update(visible=False),
            }
        versus = None if question.versus is None else model.data.class_names[question.versus]
        return {
            self.verdict: evidence.verdict(why, len(question.what_if)),
            self.reasons: evidence.reasons(why, versus, question.concept, question.what_if),
            self.questions: gr.update(visible=True),
        }

    def _where(self, visit: Visit, state: str = "Bright regions raise its score.") -> Updates:
        with visit.lock:
            model, question = visit.model, visit.question
        if question is None or (index := question.concept) is None:
            return {
                self.where: evidence.where(None, "", "") if question else "",
                self.what_if: gr.update(visible=False),
            }
        spread, own = (
            explaining.spread(model, question, index),
            explaining.own_score(model, question, index),
        )
        state += f" This picture's own score is {own / spread:+.1f}."
        now = min(max(question.what_if.get(index, own) / spread, _LOWEST), _HIGHEST)
        return {
            self.where: evidence.where(model.bank[index], question.heat, state),
            self.what_if: gr.update(visible=True),
            self.score: round(now, 1),
        }

    def _new_picture(self, visit: Visit) -> Updates:
        updates = self.refresh(visit)
        updates.pop(self.picture, None)
        return updates

    def _upload(self, visit: Visit, path: str | None) -> Iterator[Updates]:
        visit.question = question = None
        try:
            if path:
                upload = base.upload_within(path, self.server.quota.picture_bytes)
                question = explaining.set_picture(self.server, visit, upload)
        except HybridCBMError:
            yield self._new_picture(visit)  # The last picture's reasons must not stay beside this.
            raise
        updates = self._new_picture(visit)
        if path and question and not path.lower().endswith(_BROWSERS_SHOW):
            updates[self.picture] = question.picture
        yield updates

    def _clear(self, visit: Visit) -> Updates:
        visit.question = None
        return self._new_picture(visit)

    def _example(self, visit: Visit, event: Any) -> Updates:
        names = list(self.server.examples)
        name = dict(enumerate(names)).get(event["index"], names[0])
        explaining.set_example(self.server, visit, name)
        return self._new_picture(visit) | {self.picture: str(self.server.examples[name])}

    def _ask(self, visit: Visit, label: int | None, versus: int | None) -> Updates:
        if visit.question:
            visit.question.label, visit.question.versus = (
                base.as_label(visit, k) for k in (label, versus)
            )
        return self.answer(visit)

    def _choose(self, visit: Visit, event: Any) -> Iterator[Updates]:
        action, index = base.clicked(event)
        if (question := visit.question) and action == "choose" and index < len(visit.model.bank):
            question.concept, question.heat = index, ""
            yield self.answer(visit) | self._where(visit, "Looking…")
            explaining.draw_heat(self.server, visit)
            yield {self.where: self._where(visit)[self.where]}
        else:
            yield {}

    def _suppose(self, visit: Visit, deviations: float | None) -> Updates:
        if deviations is not None:
            explaining.suppose(visit, deviations)
        return self.answer(visit)

    def _switch_off(self, visit: Visit) -> Updates:
        explaining.suppose(visit, 0)
        return self.answer(visit) | {self.score: 0}

    def _reset(self, visit: Visit) -> Updates:
        if visit.question:
            visit.question.what_if = {}
        return self.answer(visit) | self._where(visit)
