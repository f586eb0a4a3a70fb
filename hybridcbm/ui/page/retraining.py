"""The ratio sweep, and the settings of a retrain that few need."""

import gradio as gr

from hybridcbm.config import CHOICES
from hybridcbm.ui import figures
from hybridcbm.ui.actions import fitting
from hybridcbm.ui.page.parts import button, drawn, html, picked, rows, shown, table
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.settings import RANGES
from hybridcbm.ui.visit import Visit

_SELECTIONS = ("Telling and varied", "At random, to compare")


class Retraining:
    def __init__(self, page: Page) -> None:
        with gr.Accordion(
            "The ratio sweep", open=False, visible=False, elem_id="sweep"
        ) as self._sweep:
            with gr.Row(elem_classes="bar"):
                self._about = html(elem_classes="grows")
                start = button("Sweep the ratio", "primary")
            with gr.Row(visible=False) as self._results:
                self._plot = gr.LinePlot(
                    x="dynamic ratio",
                    y="accuracy",
                    color="model",
                    color_title=" ",
                    height=280,
                    show_label=False,
                    buttons=[],
                    elem_id="sweep-plot",
                )
                with gr.Column():
                    self._points = table("trials")
                    with gr.Row(elem_classes="bar"):
                        self._trial = gr.Dropdown(
                            label="A ratio to use",
                            container=False,
                            filterable=False,
                            elem_id="trial",
                        )
        with gr.Accordion(
            "Training settings", open=False, visible=False, elem_id="settings"
        ) as self._fold:
            with gr.Row():
                self._settings: dict[str, gr.Slider | gr.Radio | gr.Checkbox] = {
                    name: gr.Slider(
                        low, high, step=step, label=label, info=info, buttons=[], min_width=280
                    )
                    for name, (low, high, step, label, info) in RANGES.items()
                    if name != "ratio"
                }
            with gr.Row():
                selections = list(zip(_SELECTIONS, CHOICES["selection"], strict=True))
                self._settings["selection"] = gr.Radio(
                    selections, label="Choice of static concepts"
                )
                self._settings["grounded"] = gr.Checkbox(
                    label="Ground it in the names",
                    info="Every concept becomes exactly its phrase, at some cost in accuracy.",
                )
            with gr.Row(elem_classes="bar"):
                retrain, refit = button("Retrain", "primary"), button("Refit the weights")
                names = button("Check the names")
        page.does(start.click, fitting.sweep)
        page.does(picked(self._trial), _use_ratio, self._trial)
        page.does(retrain.click, self._retrain, *self._settings.values())
        page.does(refit.click, fitting.refit)
        page.does(names.click, fitting.check_names)

    def draw(self, visit: Visit, can_retrain: bool) -> Updates:
        updates = {self._sweep: shown(can_retrain), self._fold: shown(can_retrain)}
        if not can_retrain:
            return updates
        for name, control in self._settings.items():
            value = getattr(visit.config, name)
            updates[control] = gr.update(value=0 if value is None else value)
        version, points = visit.workspace.result(visit.project.key, "sweep")
        is_current = version == fitting.sweep_version(visit.model, visit.project.step.basis)
        about = "It tries six ratios, and changes nothing."
        if points and not is_current:
            about = "These figures are from before your latest changes. Sweep again for new ones."
        updates |= {self._about: drawn("parts.quiet", about), self._results: shown(points)}
        return updates | (self._draw_points(visit, points, is_current) if points else {})

    def _draw_points(self, visit: Visit, points: list[dict], is_current: bool) -> Updates:
        lines = [(each["ratio"], round(each["accuracy"], 1), "HybridCBM") for each in points]
        accuracy = figures.full_accuracy(visit) if is_current else None
        probe = accuracy.probe if accuracy else None
        lines += [(ratio, round(probe, 1), "linear probe") for ratio in (0, 1) if probe is not None]
        cells = (
            (
                f"{each['ratio']:g}",
                f"{each['accuracy']:.1f}%",
                f"{each['named']} of {each['dynamic']}",
                "" if each["fidelity"] is None else f"{each['fidelity']:.2f}",
            )
            for each in points
        )
        ratios = [(f"Retrain at ratio {each['ratio']:g}", each["ratio"]) for each in points]
        accuracies = [line[1] for line in lines]
        limits = [max(0, min(accuracies) - 2), min(100, max(accuracies) + 2)]
        return {
            self._plot: gr.update(
                value=rows(["dynamic ratio", "accuracy", "model"], lines), y_lim=limits
            ),
            self._points: gr.update(
                value=rows(["Ratio", "Accuracy", "Named", "Name fidelity"], cells)
            ),
            self._trial: gr.update(choices=[("Use a ratio…", ""), *ratios], value=""),
        }

    def _retrain(self, visit: Visit, *values: object) -> None:
        fitting.retrain(visit, dict(zip(self._settings, values, strict=True)))


def _use_ratio(visit: Visit, ratio: object) -> None:
    """It is fitted under the decisions as they are now, so no later edit is lost."""
    if ratio != "":
        fitting.retrain(visit, {"ratio": ratio})
