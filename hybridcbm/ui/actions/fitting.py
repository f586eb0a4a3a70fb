"""Fitting the model again to the pictures that it holds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hybridcbm.config import Config
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.trained import Model
from hybridcbm.published_settings import RATIOS
from hybridcbm.ui import figures
from hybridcbm.ui.actions.steps import start_fit
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.settings import RANGES, config_for
from hybridcbm.ui.visit import Visit
from hybridcbm.workbench import editing

SWEEP = "The sweep"


def retrain(visit: Visit, settings: Mapping[str, Any]) -> None:
    """A setting that still has the model's own value may lie outside the page's range."""
    now = visit.config
    changed = {name: to for name, to in settings.items() if to != (getattr(now, name) or 0)}
    if None in changed.values():
        raise HybridCBMError("A setting is empty. Give it a number.")
    if not changed:
        return
    config, model, basis = config_for(now, changed), visit.model, visit.project.step.basis
    job, title = Job("Retraining", config=config), f"Retrained {_described(config)}"
    start_fit(
        visit, job, title, lambda: visit.server.retrained(job, model, basis, config), basis=basis
    )


def refit(visit: Visit) -> None:
    job = Job("Refitting")

    def fit() -> Model:
        pipeline = visit.pipeline(job, needs_encoder=False)
        return visit.server.fits.run(job, lambda: editing.with_new_weights(pipeline, visit.model))

    start_fit(visit, job, "Refitted the weights", fit)


def check_names(visit: Visit) -> None:
    model, job = visit.model, Job("Checking the names")
    translator = visit.server.library.translator(model.data.space, model.translator)
    if visit.encoder.state == "failed" or not translator:
        raise HybridCBMError(
            "The names stay as they are: checking needs the encoder and a translator."
        )
    if not model.bank.dynamic_indices:
        raise HybridCBMError("This model has no dynamic concept to name.")

    def fit() -> Model:
        pipeline = visit.pipeline(job)
        return visit.server.encodings.run(job, lambda: pipeline.rename(model, check_names=True))

    start_fit(visit, job, "Checked the names", fit)


def sweep(visit: Visit) -> None:
    """Measure each ratio. Others get their turn in between, and the model stays as it is."""
    visit.model.data.require_pictures("a sweep needs them")
    job, model, basis = Job(SWEEP), visit.model, visit.project.step.basis
    if any(each.title == SWEEP for each in visit.jobs):
        raise HybridCBMError(job.refusal)
    if figures.accuracy(model) is None:
        raise HybridCBMError("No picture could be held out, so there is no accuracy to compare.")

    def work() -> None:
        points = []
        for ratio in RATIOS:
            config = config_for(model.config, {"ratio": ratio})
            points.append(_point(visit.server.retrained(job, model, basis, config)))
            visit.workspace.keep_result(job.project, "sweep", sweep_version(model, basis), points)

    visit.own()
    visit.start(job, work)


def sweep_version(model: Model, basis: str) -> str:
    """It is the same for models that differ only in their ratio."""
    return f"{basis} {replace(model.config, ratio=0, solver='fast')}"


def _point(model: Model) -> dict[str, Any]:
    dynamic = [concept for concept in model.bank.entries if concept.is_dynamic]
    fidelities = [each.fidelity for each in dynamic if each.fidelity and not each.is_unnamed]
    accuracy = figures.accuracy(model)
    return {
        "ratio": model.config.ratio,
        "accuracy": accuracy and accuracy.accuracy,
        "dynamic": len(dynamic),
        "named": sum(not each.is_unnamed for each in dynamic),
        "fidelity": sum(fidelities) / len(fidelities) if fidelities else None,
    }


def _described(config: Config) -> str:
    own = {name: getattr(config, name) for name in RANGES if name != "ratio"}
    usual = Config()
    others = [
        f"{RANGES[name].label.lower()} {value:g}"
        for name, value in own.items()
        if value != getattr(usual, name)
    ]
    others += ["random choice"] * (config.selection == "random") + ["grounded"] * config.grounded
    return ", ".join([f"at ratio {config.ratio:g}", *others])
