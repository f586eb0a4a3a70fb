"""Every method on the same embeddings and candidates: Table 2."""

from collections.abc import Sequence
from dataclasses import replace

from hybridcbm.published_settings import VlgCbm
from hybridcbm.research import published_figures as published
from hybridcbm.research.baselines.registry import METHODS
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.headings import ACCURACY, OURS
from hybridcbm.research.results import Result
from hybridcbm.research.runner import Runner
from hybridcbm.research.tables import Report
from hybridcbm.research.values import Outcome, Value, figure

_NO_LAYER = "it has no concept layer, or goes round it"
_LEGEND = (
    "Accuracy in percent: the mean over seeds ± their standard deviation. A difference comes with "
    "its paired 95% bootstrap interval over the pictures. NEC is the number of non-zero weights a "
    "class. *At NEC 5* puts a fresh elastic-net head on the method's concept layer. Fit time is in "
    "CPU seconds, tuning included. Settings are those chosen for the first seed."
)


def run(plan: Plan) -> Report:
    tables = [
        plan.table(
            [runner], solver, _compare(plan, runner, solver), published.table_2(runner.study.name)
        )
        for runner in plan.runners
        for solver in plan.solvers
    ]
    return Report("Comparison of methods (Table 2)", _LEGEND, tables)


def _compare(plan: Plan, runner: Runner, solver: str) -> dict[str, dict[str, Value]]:
    """A row for each rival, and then ours."""
    configs = [runner.config(solver=solver, seed=seed) for seed in plan.seeds]
    # First, so that one fit serves both.
    short = [runner.ours_short(config) for config in configs]
    own = [runner.ours(config) for config in configs]
    ours, ours_short = Outcome.of(own), Outcome.of(short, "short")

    rows = {}
    for name in plan.methods:
        method, results = METHODS[name], [runner.rival(name, seed) for seed in plan.seeds]
        rows[method.title] = (
            _as_fitted(results, method.interpretable, less=ours)
            | _at_nec_5(results, less=ours_short)
            | _effort(results)
        )
    rows[OURS] = _as_fitted(own, interpretable=True) | _at_nec_5(short) | _effort(own)
    if solver == "fast":
        results = [runner.ours(replace(config, nec=VlgCbm.SHORT_NEC)) for config in configs]
        line = _as_fitted(results, interpretable=True, less=ours) | _effort(results)
        rows[f"{OURS}, its own head at NEC 5"] = line
    return rows


def _as_fitted(
    results: Sequence[Result], interpretable: bool, less: Outcome | None = None
) -> dict[str, Value]:
    outcome = Outcome.of(results)
    values = {
        "interpretable": Value(text="yes" if interpretable else "no"),
        ACCURACY: outcome.accuracy,
    }
    if less:
        values["less ours"] = outcome.less(less)
    values["concepts"] = figure(results, "concepts", _NO_LAYER)
    values["NEC"] = figure(results, "nec", _NO_LAYER)
    return values


def _at_nec_5(results: Sequence[Result], less: Outcome | None = None) -> dict[str, Value]:
    outcome = Outcome.of(results, "short", _NO_LAYER)
    values = {"at NEC 5": outcome.accuracy}
    if less:
        values["less ours at NEC 5"] = outcome.less(less)
    values["NEC reached"] = figure(results, "short_nec", _NO_LAYER)
    return values


def _effort(results: Sequence[Result]) -> dict[str, Value]:
    """The time and the steps that the fits took, and the settings that tuning chose."""
    values = {"fit time": figure(results, "seconds", "the fit was stopped and resumed")}
    if "steps" in results[0].figures:
        values["steps"] = figure(results, "steps", "")
    if settings := results[0].figures.get("settings"):
        chosen = (f"{name} {value:.2g}" for name, value in settings.items())
        values["settings"] = Value(text=", ".join(chosen))
    return values
