"""The Retrain tab: fitting again on the stored embeddings, and the model's history."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hybridcbm.config import CHOICES, Config
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.reports import accuracy
from hybridcbm.explain.contributions import explain
from hybridcbm.model.data import TrainingData
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline
from hybridcbm.ui.fitting import PLACE, begin, start_fit
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.settings import RANGES, config_for
from hybridcbm.ui.tabs import explain as explaining
from hybridcbm.ui.views.parts import accuracy_change
from hybridcbm.ui.views.plot import plot
from hybridcbm.ui.visit import Form, Tab, Visit
from hybridcbm.ui.workspace.history import validation

SWEPT = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
_CHECKED_AT_ONCE, _COMPARED = 40, 5
_OTHER_SETTINGS = {name: each.label.lower() for name, each in RANGES.items() if name != "ratio"}


def context(visit: Visit) -> dict[str, Any]:
    used, steps = visit.used, visit.workspace.history.steps(visit.used)
    job, current = visit.workspace.jobs.get(PLACE), used.step["id"] if used.step else 0
    fits = [step for step in steps.values() if step["kind"] != "edit" or step["id"] == current]
    points = [(s["id"], s["ratio"], s["accuracy"], s["fidelity"]) for s in fits]
    if not used.step and used.model.data.has_pictures:
        points = [(0, used.model.config.ratio, accuracy(used.model, validation(used.model)), None)]
    probe = visit.workspace.db.get(f"probe {used.key}")
    return {
        "config": job.config
        if job and job.config and job.changes == used.key
        else used.model.config,
        "ranges": RANGES,
        "selections": CHOICES["selection"],
        "steps": list(steps.values()),
        "plot": used.model.data.has_pictures and plot(points, current, probe),
        "probe": probe,
        "renamed": [c.text for c in used.model.bank.entries if c.is_dynamic and c.edit],
        "story": _story(visit, steps),
    }


def retrain(visit: Visit, form: Form) -> None:
    config = _config(visit, form)
    job = Job("Retraining", config=config)
    start_fit(
        visit,
        job,
        f"Retrained {_described(config)}",
        lambda pipeline, model: visit.server.retrained(job, pipeline, model, config),
    )


def ground(visit: Visit, form: Form) -> None:
    entries = visit.model.bank.entries
    if all(c.origin in ("phrase", "grounded") and c.edit != "renamed" for c in entries):
        raise HybridCBMError("Every concept of this model is its phrase already.")
    start_fit(visit, Job("Grounding"), "Made each concept its name", Pipeline.ground)


def check_names(visit: Visit, form: Form) -> str | None:
    bank, used = visit.model.bank, np.flatnonzero(visit.model.head.weights.any(0)).tolist()
    waiting = [i for i in used if bank[i].origin in ("provisional", "unnamed") and not bank[i].edit]
    if visit.encoder.state == "failed" or not visit.server.library.translator(visit.model):
        raise HybridCBMError(
            "The names stay as they are: checking needs the encoder and a translator."
        )
    if not waiting:
        return "Every name of this model has been checked already."
    job = Job("Checking the names")

    def check(pipeline: Pipeline, model: Model) -> Model:
        quiet = replace(pipeline.embedder, progress=lambda *_: job.require_wanted())
        for start in range(0, len(waiting), _CHECKED_AT_ONCE):
            job(job.title, start, len(waiting))
            some = waiting[start : start + _CHECKED_AT_ONCE]
            model = replace(pipeline, load_embedder=lambda: quiet).check_names(model, some)
        return model

    start_fit(visit, job, "Checked the names", check, visit.server.encodings)
    return None


def sweep(visit: Visit, form: Form) -> None:
    """Add a trial at each ratio. Others get their turn in between, and the model stays as it is."""
    config, job, workspace = _config(visit, form), Job("The sweep"), visit.workspace
    base, pipeline = begin(visit, job)

    def work() -> str:
        for ratio in SWEPT:
            wanted = replace(config, ratio=ratio)
            model = visit.server.retrained(job, pipeline, base.model, wanted)
            with workspace.db.transaction():
                job.require_wanted()
                workspace.room()
                workspace.history.add(base, model, f"Tried {_described(wanted)}", "trial")
        if len(base.model.data.splits["val"]) and workspace.db.get(f"probe {base.key}") is None:
            with visit.server.fits.turn(job):
                job("Fitting a black box to compare with", 0, 1)
                workspace.db.set(f"probe {base.key}", _probe_accuracy(base.model.data))
        return "The sweep is in the plot. It has not changed your model: restore a trial to use it."

    visit.server.start(workspace, PLACE, job, work)


def restore(visit: Visit, form: Form) -> str:
    visit.require_idle()
    history = visit.workspace.history
    history.restore(visit.used, form.id("step"))
    return f"Restored. {accuracy_change(visit.model, history.in_use().model)}"


def _config(visit: Visit, form: Form) -> Config:
    """A setting that still has the model's own value may lie outside the page's range."""
    config, given = visit.model.config, dict[str, Any](selection=form.get("selection"))
    for name, bounds in RANGES.items():
        if name in form and (value := form.number(name)) != (getattr(config, name) or 0):
            if value is None or not bounds.low <= value <= bounds.high:
                raise HybridCBMError(f"{bounds.label} must be from {bounds.low} to {bounds.high}.")
            given[name] = value
    return config_for(config, given)


def _described(config: Config) -> str:
    changed = [name for name in _OTHER_SETTINGS if getattr(config, name) != getattr(Config(), name)]
    others = [f"{_OTHER_SETTINGS[name]} {getattr(config, name):g}" for name in changed]
    others += ["random choice"] * (config.selection == "random")
    return ", ".join([f"at ratio {config.ratio:g}", *others])


def _story(visit: Visit, steps: dict[int, Any]) -> dict[str, Any] | None:
    """What the last step did to the reasons for the picture on screen."""
    step = visit.used.step
    if not step or step["parent"] not in steps:
        return None
    before, shown = visit.workspace.history.load(steps[step["parent"]]), explaining.context(visit)
    if shown["why"] is None:
        return None
    row = explaining.embedding(visit, shown["chosen"])
    old, new = (explain(model, row, _COMPARED) for model in (before, visit.model))
    had, has = ({e.concept.text: e.concept for e in why.reasons} for why in (old, new))
    return {
        "picture": shown["picture"],
        "before": old.class_name,
        "after": new.class_name,
        "entered": [concept for text, concept in has.items() if text not in had],
        "left": [concept for text, concept in had.items() if text not in has],
    }


def _probe_accuracy(data: TrainingData) -> float:
    from hybridcbm.research.baselines import linear_probe
    from hybridcbm.research.baselines.interface import Task

    task = Task(data.for_fitting(None, 0), 0, torch.device("cpu"), None, lambda _: np.empty(0))
    return 100 * float(task.merit(linear_probe.fit(task).logits)[0])


TAB = Tab("Retrain", context, (retrain, ground, check_names, sweep, restore))
