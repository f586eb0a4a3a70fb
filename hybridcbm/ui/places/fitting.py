"""Fitting the model again to the pictures that it holds, and the accuracy at each ratio."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from hybridcbm.config import RATIOS, Config
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.accuracy import change_line
from hybridcbm.method.trained import Model
from hybridcbm.ui import figures
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.parts import action
from hybridcbm.ui.visit import Visit
from hybridcbm.workbench import editing

Point = dict[str, Any]
"""The `accuracy` at a `ratio`, how many `dynamic` concepts are `named`, and their `fidelity`."""


class Range(NamedTuple):
    low: float
    high: float
    step: float
    label: str
    info: str


# The page's controls and the API's checks are both made from these.
RANGES = {
    "ratio": Range(0, 1, 0.1, "Dynamic ratio", "The share of concepts that are learned."),
    "per_class": Range(1, 20, 1, "Concepts a class", "Static and dynamic together."),
    "nec": Range(1, 30, 1, "Weights a class", "The most concepts that count. Fewer read quicker."),
    "shots": Range(0, 64, 1, "Training pictures a class", "0 takes them all."),
    "discriminability": Range(
        0, 5, 0.1, "Discriminability loss", "How hard learned concepts are drawn to their class."
    ),
    "orthogonality": Range(
        0, 1, 0.01, "Orthogonality loss", "How hard concepts are kept unlike each other."
    ),
    "alignment": Range(
        0, 0.2, 0.005, "Alignment loss", "How hard learned concepts are drawn towards phrases."
    ),
}
SETTINGS = [*RANGES, "selection", "grounded"][1:]
"""Those that the form under Concepts has, which is all but the ratio."""


def config_for(config: Config, settings: Mapping[str, Any]) -> Config:
    """Always with the fast solver: the paper's would take minutes. None leaves a setting as is."""
    chosen = {name: value for name, value in settings.items() if value is not None}
    for name in chosen.keys() & RANGES.keys():  # `Config` checks the others.
        value, (low, high, step, *_) = chosen[name], RANGES[name]
        is_number = isinstance(value, int | float) and low <= value <= high
        if not is_number or (step == 1 and value % 1):
            kind = "a whole number" if step == 1 else "a number"
            raise HybridCBMError(f"{name} must be {kind} from {low} to {high}.")
        chosen[name] = int(value) if step == 1 else value
    if chosen.get("shots") == 0:
        chosen["shots"] = None
    return replace(config, solver="fast", **chosen)


def start_fit(visit: Visit, job: Job, title: str, fit: Callable[[], Model], **fields: Any) -> None:
    """Make a step of the model that `fit` gives. A retrain takes the place of an earlier one."""
    visit.model.data.require_pictures("this needs them")
    earlier = [running for running in visit.jobs if running.config and job.config]
    if not earlier:
        visit.require_idle()
    visit.own()
    for running in earlier:
        running.give_up_its_place()
    job.changes_model = True

    def work() -> None:
        model = fit()
        visit.add_model(model, title, [change_line(visit.model, model)], job, **fields)

    visit.start(job, work)


def retrain(visit: Visit, settings: Mapping[str, Any]) -> bool:
    """Returns whether any setting differs. One that does not may lie outside the page's range."""
    now = visit.config
    changed = {name: to for name, to in settings.items() if to != (getattr(now, name) or 0)}
    if not changed:
        return False
    config, basis = config_for(now, changed), visit.project.step.basis
    job = Job("Retraining", config=config)

    def fit() -> Model:
        model = visit.server.retrained(job, visit.model, basis, config)
        for tried in (visit.model, model):
            with visit.workspace.db.editing(job.project, _curve_name(tried, basis)) as points:
                points[str(tried.config.ratio)] = _point(tried)
        return model

    others = [
        f", {RANGES[name].label.lower() if name in RANGES else name} {value}"
        for name in SETTINGS
        if (value := getattr(config, name)) != getattr(Config(), name)
    ]
    start_fit(visit, job, f"Retrained at ratio {config.ratio:g}{''.join(others)}", fit, basis=basis)
    return True


@action
def set_ratio(visit: Visit, ratio: float) -> None:
    retrain(visit, {"ratio": ratio})


@action
def set_settings(visit: Visit, *values: bool | float | str) -> None:
    """`values` are those of the `SETTINGS`, in order."""
    if not retrain(visit, dict(zip(SETTINGS, values, strict=False))):
        raise HybridCBMError("The model has these settings already, so it was not retrained.")


@action
def refit(visit: Visit) -> None:
    job = Job("Refitting")

    def fit() -> Model:
        pipeline = visit.pipeline(job, needs_encoder=False)
        return visit.server.fits.run(job, editing.refit_head, pipeline, visit.model)

    start_fit(visit, job, "Refitted the weights", fit)


@action
def check_names(visit: Visit) -> None:
    model, job = visit.model, Job("Checking the names")
    if not visit.server.library.translator(model.data.space, model.translator):
        raise HybridCBMError("The names stay as they are: checking needs a translator.")
    if not model.bank.dynamic_indices:
        raise HybridCBMError("This model has no dynamic concept to name.")

    def fit() -> Model:
        pipeline = visit.pipeline(job)
        return visit.server.encodings.run(job, lambda: pipeline.rename(model, check_names=True))

    start_fit(visit, job, "Checked the names", fit)


@action
def sweep(visit: Visit) -> None:
    """Measure each ratio. Others get their turn in between, and the model stays as it is."""
    job, model, basis = Job("The sweep"), visit.model, visit.project.step.basis
    model.data.require_pictures("a sweep needs them")
    visit.require_idle(job.title)
    if figures.accuracy(model) is None:
        raise HybridCBMError("No picture could be held out, so there is no accuracy to compare.")
    visit.own()

    def work() -> str:
        points = []
        for ratio in RATIOS:
            config = config_for(model.config, {"ratio": ratio})
            points.append(_point(visit.server.retrained(job, model, basis, config)))
            visit.keep("sweep", [_curve_name(model, basis), points])
        return f"The sweep tried {len(points)} ratios."

    visit.start(job, work)


def last_sweep(visit: Visit) -> tuple[list[Point], bool]:
    """Its points, and whether they hold for the model as it is now."""
    name, points = visit.kept("sweep", ["", []])
    return points, name == _curve_name(visit.model, visit.project.step.basis)


def tried_ratios(visit: Visit) -> list[Point]:
    """The model's own point, and those that the slider and the sweep found beside it."""
    swept, is_current = last_sweep(visit)
    slid = visit.kept(_curve_name(visit.model, visit.project.step.basis), {}).values()
    points = {p["ratio"]: p for p in (*swept * is_current, *slid, _point(visit.model))}
    return [points[ratio] for ratio in sorted(points) if points[ratio]["accuracy"] is not None]


def _curve_name(model: Model, basis: str) -> str:
    """It is the same for models that differ only in their ratio, or in what they mark as unsure."""
    return f"{basis} {replace(model.config, ratio=0, solver='fast', needed_accuracy=None)}"


def _point(model: Model) -> Point:
    dynamic = [concept for concept in model.bank.entries if concept.is_dynamic]
    named = [concept for concept in dynamic if not concept.is_unnamed]
    fidelities = [concept.fidelity for concept in named if concept.fidelity]
    return {
        "ratio": model.config.ratio,
        "accuracy": figures.percent_right(model),
        "dynamic": len(dynamic),
        "named": len(named),
        "fidelity": sum(fidelities) / len(fidelities) if fidelities else None,
    }
