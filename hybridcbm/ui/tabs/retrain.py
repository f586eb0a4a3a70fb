"""The Retrain tab."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

from hybridcbm.config import CHOICES, Config
from hybridcbm.model.trained import Model
from hybridcbm.runtime.progress import Progress
from hybridcbm.ui import retraining
from hybridcbm.ui.downloads import model_zip
from hybridcbm.ui.retraining import RANGES
from hybridcbm.ui.tabs import base
from hybridcbm.ui.tabs.base import Tab, Updates
from hybridcbm.ui.views import evidence, parts, runs
from hybridcbm.ui.visits import Visit

_NO_PICTURES = "This model holds no embeddings of pictures, so it cannot be retrained. "
_WHY_NONE = {True: "It was made from class names alone.", False: "It was shared without them."}


class RetrainTab(Tab):
    title = "Retrain"

    def lay_out(self) -> None:
        def slider(name: str) -> gr.Slider:
            low, high, step, label, info = RANGES[name]
            value = getattr(Config(), name) or 0
            return gr.Slider(
                low, high, value, step=step, label=label, info=info, buttons=[], elem_id=name
            )

        with gr.Row():
            with gr.Column(scale=2, min_width=300):
                self.settings: dict[str, Any] = {"ratio": slider("ratio")}
                with gr.Accordion("More settings", open=False):
                    self.settings |= {name: slider(name) for name in ("per_class", "nec", "shots")}
                    self.settings["selection"] = gr.Radio(
                        list(CHOICES["selection"]),
                        value=Config().selection,
                        label="Choice of static concepts",
                        info="Submodular picks telling and varied ones. Random is the control.",
                    )
                    self.settings |= {
                        name: slider(name) for name in RANGES if name not in self.settings
                    }
                with gr.Row():
                    self.retrain = gr.Button("Retrain", variant="primary", size="md")
                    self.cancel = gr.Button("Cancel", size="md")
                self.sweep = self._button(
                    "Sweep the ratio", "Adds a run at six ratios to the plot."
                )
                self.check = self._button(
                    "Check names",
                    "Lets the translator rename, and plots name fidelity. It takes minutes.",
                )
                self.ground = self._button(
                    "Ground in the names",
                    "Makes every concept exactly its phrase, at some cost in accuracy.",
                )
            with gr.Column(scale=3, min_width=300):
                self.result = base.panel("result", min_height=90)
                self.plot = base.panel("plot")
        self.runs = base.panel("runs")
        self.file = gr.File(
            label="The run's model", visible=False, interactive=False, elem_id="run-file"
        )
        self.buttons = [self.retrain, self.sweep, self.check, self.ground]
        self.outputs += [
            *self.settings.values(),
            *self.buttons,
            self.result,
            self.plot,
            self.runs,
            self.file,
        ]

    def connect(self) -> None:
        settings = list(self.settings.values())
        # A new request must reach the server at once, to take the running one's place.
        long: dict[str, Any] = {"waits_on": self.result, "trigger_mode": "multiple"}
        self.on(
            [self.settings["ratio"].release, self.retrain.click], self._retrain, settings, **long
        )
        self.on(self.sweep.click, self._sweep, settings, **long)
        self.on(self.check.click, self._check, waits_on=self.result, trigger_mode="once")
        self.on(self.ground.click, self._ground, **long)
        self.on(self.cancel.click, self._cancel)
        self.on(self.runs.click, self._click)

    def render(self, visit: Visit) -> Updates:
        visit.ensure_first_run()
        model = visit.model
        can_fit = model.data.has_pictures
        updates: Updates = {button: gr.update(interactive=can_fit) for button in self.buttons}
        for name, control in self.settings.items():
            value = getattr(model.config, name) or 0
            if name in RANGES:
                value = min(max(value, RANGES[name].low), RANGES[name].high)
            updates[control] = gr.update(value=value, interactive=can_fit)
        advice = parts.hint(
            "Move the slider to retrain on the stored embeddings. It takes seconds."
        )
        if not can_fit:
            advice = parts.notice(_NO_PICTURES + _WHY_NONE[model.is_untested])
        return updates | self._history(visit) | {self.result: visit.news.get("result", advice)}

    def add_the_probe(self, visit: Visit) -> Updates:
        retraining.measure_probe(self.server, visit)
        return self._history(visit)

    @staticmethod
    def _button(label: str, help_text: str) -> gr.Button:
        with gr.Row(equal_height=True, elem_classes="explained"):
            button = gr.Button(label, size="md")
            gr.HTML(parts.hint(help_text), padding=False, min_width=130)
        return button

    def _history(self, visit: Visit) -> Updates:
        return {
            self.plot: runs.plot(visit.runs, visit.run, visit.base.probe_accuracy),
            self.runs: runs.run_table(visit.runs, visit.run),
        }

    def _config(self, visit: Visit, values: tuple[Any, ...]) -> Config:
        return retraining.config_for(visit, dict(zip(self.settings, values, strict=True)))

    def _changed(self, visit: Visit, before: Model) -> Updates:
        visit.news["result"] = runs.what_changed(before, visit.model, visit.question)
        return self.refresh(visit)

    def _retrain(self, visit: Visit, *values: Any, progress: Progress) -> Iterator[Updates]:
        config, job = self._config(visit, values), self.server.job(visit, "fit", progress)
        before = retraining.retrain(self.server, visit, job, config)
        yield self._changed(visit, before)
        if retraining.check_names_on_screen(self.server, visit, evidence.FOR):
            # The visitor may have gone on to the settings, which a refresh would put back.
            controls = set(self.settings.values())
            yield {k: v for k, v in self._changed(visit, before).items() if k not in controls}

    def _ground(self, visit: Visit, progress: Progress) -> Updates:
        job = self.server.job(visit, "fit", progress)
        return self._changed(visit, retraining.ground(self.server, visit, job))

    def _sweep(self, visit: Visit, *values: Any, progress: Progress) -> Iterator[Updates]:
        config, job = self._config(visit, values), self.server.job(visit, "fit", progress)
        for _ in retraining.sweep(self.server, visit, job, config):
            yield self._history(visit)
        told = "The sweep is in the plot. Your model has not changed: restore a run to use it."
        yield self._history(visit) | {self.result: parts.notice(told)}

    def _check(self, visit: Visit, progress: Progress) -> Iterator[Updates]:
        job = self.server.job(visit, "check", progress)
        for _ in retraining.check_names(self.server, visit, job):
            yield self._history(visit)
        told = "The names are checked. No prediction has changed."
        if not all(run.is_checked for run in visit.runs):
            told = "The names stay provisional: checking needs the encoder and a translator."
        yield self.refresh(visit) | {self.result: parts.notice(told)}

    def _cancel(self, visit: Visit) -> Updates:
        visit.cancel("fit", "check")
        return self.refresh(visit) | {
            self.result: parts.notice("Cancelled. The model is as it was.")
        }

    def _click(self, visit: Visit, event: Any) -> Updates:
        action, number = base.clicked(event)
        run = next((run for run in visit.runs if run.number == number), None)
        if run and action == "download":
            path = model_zip(
                visit, run.snapshot.load(), f"-run-{number}", self.server.quota.is_public
            )
            return {self.file: gr.update(value=path, visible=True)}
        if run and action == "restore":
            before = visit.model
            visit.adopt(run.snapshot.load(), run=run)
            return self._changed(visit, before)
        return self.refresh(visit)
