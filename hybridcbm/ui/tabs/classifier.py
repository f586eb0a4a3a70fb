"""The Classifier tab."""

import gradio as gr

from hybridcbm.ui.tabs import base
from hybridcbm.ui.tabs.base import Tab, Updates
from hybridcbm.ui.views import evidence, maps, mistakes
from hybridcbm.ui.visits import Visit


class ClassifierTab(Tab):
    title = "Classifier"

    def lay_out(self) -> None:
        with gr.Row():
            self.view = gr.Radio(
                list(maps.MAPS), value=maps.MAPS[0], label="Show", scale=3, elem_id="view"
            )
            self.label = gr.Dropdown(
                label="Close-up of the class", interactive=True, min_width=220, elem_id="class"
            )
        self.close_up = base.panel("weights")
        with gr.Accordion("All classes at once"):
            self.whole = base.panel("matrix")
        self.mistakes = base.panel("mistakes")
        self.outputs += [self.view, self.label, self.close_up, self.whole, self.mistakes]

    def connect(self) -> None:
        self.on(self.view.input, self._show, [self.view, self.label])
        self.on(self.label.input, self._close_up, [self.view, self.label])

    def render(self, visit: Visit) -> Updates:
        why, names = visit.explanation(0), visit.model.data.class_names
        label = why.class_index if why else 0
        return self._show(visit, maps.MAPS[0], label) | {
            self.view: maps.MAPS[0],
            self.label: gr.update(choices=base.class_choices(names), value=label),
            self.mistakes: mistakes.recall_and_confusions(visit.model),
        }

    def _show(self, visit: Visit, view: str, label: int | None) -> Updates:
        whole = maps.whole_map(visit.model, view if view in maps.MAPS else maps.MAPS[0])
        return self._close_up(visit, view, label) | {self.whole: whole}

    def _close_up(self, visit: Visit, view: str, choice: int | None) -> Updates:
        label = base.as_label(visit, choice) or 0
        if view in maps.MAPS[1:]:
            return {self.close_up: maps.close_up(visit.model, view, label)}
        return {self.close_up: evidence.class_weights(visit.model, label)}
