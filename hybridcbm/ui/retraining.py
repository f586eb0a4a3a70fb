"""Fitting again on a visitor's stored embeddings, and checking the new names."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from hybridcbm.config import CHOICES, Config
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.reports import names_report
from hybridcbm.model.data import FeatureSet
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline
from hybridcbm.runtime.processes import Runtime
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.server import Server
from hybridcbm.ui.snapshots import Snapshot
from hybridcbm.ui.visits import Run, Visit

SWEPT = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
_CHECKED_AT_ONCE = 40


class Range(NamedTuple):
    low: float
    high: float
    step: float
    label: str
    info: str


# The page's controls and the API's checks are both made from these.
RANGES = {
    "ratio": Range(
        0, 1, 0.1, "Dynamic ratio", "The share of concepts that are learned, not given."
    ),
    "per_class": Range(1, 20, 1, "Concepts a class", "Static and dynamic together."),
    "nec": Range(1, 30, 1, "Weights a class", "Sparsity: fewer give shorter explanations."),
    "shots": Range(0, 64, 1, "Training pictures a class", "0 takes them all."),
    "discriminability": Range(0, 5, 0.1, "Discriminability loss", "Draws concepts to their class."),
    "orthogonality": Range(0, 1, 0.01, "Orthogonality loss", "Keeps concepts apart."),
    "alignment": Range(
        0, 0.2, 0.005, "Alignment loss", "Has next to no effect here: concepts start at phrases."
    ),
}


def config_for(visit: Visit, settings: Mapping[str, Any]) -> Config:
    """Always with the fast solver: the paper's would take minutes. None leaves a setting as is."""
    chosen = {name: value for name, value in settings.items() if value is not None}
    for name, value in chosen.items():
        if name == "selection":
            if value not in CHOICES[name]:
                raise HybridCBMError(f"selection must be {' or '.join(CHOICES[name])}.")
            continue
        low, high, step, *_ = RANGES[name]
        is_number = isinstance(value, int | float) and low <= value <= high
        if not is_number or (step == 1 and value != int(value)):
            kind = "a whole number" if step == 1 else "a number"
            raise HybridCBMError(f"{name} must be {kind} from {low} to {high}.")
        chosen[name] = int(value) if step == 1 else value
    if chosen.get("shots") == 0:
        chosen["shots"] = None
    grounded = visit.base.model.config.grounded
    return replace(visit.model.config, solver="fast", grounded=grounded, **chosen)


def refit(server: Server, visit: Visit, job: Job, fit: Callable[[Pipeline, Model], Model]) -> Model:
    """Wait for a turn, fit, and go on with the result. Returns the model from before."""
    visit.model.data.require_pictures("retraining needs them")
    visit.cancel("check")
    visit.ensure_first_run()
    with server.fits.turn(job):
        before = visit.model
        job("Choosing concepts", 0, 1)
        model = fit(Pipeline(visit.base.translator, Runtime(job)), before)
    with visit.lock:
        job.require_wanted()
        visit.adopt(model, job, visit.add_run(model))
    return before


def retrain(server: Server, visit: Visit, job: Job, config: Config) -> Model:
    return refit(server, visit, job, lambda pipeline, model: pipeline.fit(model.data, config))


def ground(server: Server, visit: Visit, job: Job) -> Model:
    if all(
        c.origin in ("phrase", "grounded") and c.edit != "renamed" for c in visit.model.bank.entries
    ):
        raise HybridCBMError("Every concept of this model is its phrase already.")
    return refit(server, visit, job, Pipeline.ground)


def sweep(server: Server, visit: Visit, job: Job, config: Config) -> Iterator[float]:
    """Add a run at each ratio. Others get their turn in between, and the model stays as it is."""
    data = visit.model.data
    data.require_pictures("retraining needs them")
    visit.ensure_first_run()
    for ratio in SWEPT:
        wanted = replace(config, ratio=ratio)
        if any(run.snapshot.config == wanted and run.snapshot.data is data for run in visit.runs):
            continue
        with server.fits.turn(job):
            runtime = Runtime(partial(_at_ratio, job, ratio))
            model = Pipeline(visit.base.translator, runtime).fit(data, wanted)
        with visit.lock:
            job.require_wanted()
            visit.add_run(model)
        yield ratio


def measure_probe(server: Server, visit: Visit) -> None:
    """The black box to compare with, once for each loaded model."""
    from hybridcbm.research.baselines import linear_probe
    from hybridcbm.research.baselines.interface import Task

    base, data = visit.base, visit.base.model.data
    if base.probe_accuracy is not None or len(data.splits["val"]) == 0:
        return
    server.imported.wait()
    with server.probing:
        if base.probe_accuracy is None:
            task = Task(
                data.for_fitting(None, 0), 0, torch.device("cpu"), None, lambda _: np.empty(0)
            )
            base.probe_accuracy = 100 * task.merit(linear_probe.fit(task).logits)[0]


def check_names_on_screen(server: Server, visit: Visit, shown: int) -> bool:
    """Done unasked after a retrain, but only when it keeps nobody waiting."""
    why, model = visit.explanation(shown), visit.model
    waiting = (
        [each.index for each in why.dynamic if _is_provisional(model, each.index)] if why else []
    )
    is_idle = server.checks.is_free and server.fits.is_free and visit.base.encoder.is_ready
    if not (waiting and is_idle and visit.base.translator):
        return False
    job = server.job(visit, "check")
    with server.checks.turn(job):
        checked = Pipeline(
            visit.base.translator, load_embedder=lambda: server.embedder(visit, job)
        ).check_names(model, waiting)
    _keep_names(visit, job, visit.run, model, checked)
    return True


def check_names(server: Server, visit: Visit, job: Job) -> Iterator[Run]:
    """Check each run's names, the present one first, and measure their fidelity."""
    visit.model.data.require_pictures("checking names needs them")
    visit.ensure_first_run()
    base = visit.base
    with server.checks.turn(job):
        for run in sorted(visit.runs, key=lambda run: run is not visit.run):
            if run.is_checked:
                continue
            model = visit.model if run is visit.run else run.snapshot.load()
            used = np.flatnonzero(model.head.weights.any(0)).tolist()
            waiting = [index for index in used if _is_provisional(model, index)]
            can_check = bool(base.translator and base.encoder.is_ready)
            for start in range(0, len(waiting) if can_check else 0, _CHECKED_AT_ONCE):

                def report(
                    *_: object, done: int = start, run: Run = run, of: int = len(waiting)
                ) -> None:
                    job(f"Checking the names of run {run.number}", done, of)

                report()
                load = partial(replace, server.embedder(visit), progress=report)
                some = waiting[start : start + _CHECKED_AT_ONCE]
                checked = Pipeline(base.translator, load_embedder=load).check_names(model, some)
                _keep_names(visit, job, run, model, checked)
                model = checked
            run.fidelity = names_report(model, validation(model))["mean_fidelity"]
            run.is_checked = can_check or not waiting
            yield run


def validation(model: Model) -> FeatureSet:
    return model.data.splits["val"] if len(model.data.splits["val"]) else model.data.splits["train"]


def _is_provisional(model: Model, index: int) -> bool:
    return model.bank[index].origin == "provisional" and not model.bank[index].edit


def _keep_names(visit: Visit, job: Job, run: Run | None, before: Model, checked: Model) -> None:
    """Only names change, so the visitor's questions and the undo history still hold."""
    with visit.lock:
        job.require_wanted()
        if run:
            run.snapshot = Snapshot(checked, visit.folder)
        if visit.model is before:
            visit.model = checked


def _at_ratio(job: Job, ratio: float, stage: str, done: int, total: int) -> None:
    job(f"Ratio {ratio:g}: {stage}", done, total)
