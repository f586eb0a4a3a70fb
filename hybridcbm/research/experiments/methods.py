"""Every method on the same embeddings and candidates: Table 2."""

from collections.abc import Sequence

from hybridcbm.evaluation import nec
from hybridcbm.research import published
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
    configs = [runner.config(solver=solver, seed=seed) for seed in plan.seeds]
    short = [
        runner.ours_short(config) for config in configs
    ]  # It keeps the model, so it goes first.
    own = [runner.ours(config) for config in configs]
    ours, ours_short = Outcome.of(own), Outcome.of(short, "short")

    def line(results: Sequence[Result], at_five: Sequence[Result], named: bool) -> dict[str, Value]:
        outcome = Outcome.of(results)
        values = {
            "interpretable": Value(text="yes" if named else "no"),
            ACCURACY: outcome.accuracy,
            "less ours": outcome.less(ours),
            "concepts": figure(results, "concepts", _NO_LAYER),
            "NEC": figure(results, "nec", _NO_LAYER),
        }
        if at_five:
            outcome = Outcome.of(at_five, "short", _NO_LAYER)
            values["at NEC 5"] = outcome.accuracy
            values["less ours at NEC 5"] = outcome.less(ours_short)
            values["NEC reached"] = figure(at_five, "short_nec", _NO_LAYER)
        values["fit time"] = figure(results, "seconds", "the fit was stopped and resumed")
        if "steps" in results[0].figures:
            values["steps"] = figure(results, "steps", "")
        if settings := results[0].figures.get("settings"):
            values["settings"] = Value(text=", ".join(f"{k} {v:.2g}" for k, v in settings.items()))
        return values

    rows = {OURS: line(own, short, named=True)}
    del rows[OURS]["less ours"], rows[OURS]["less ours at NEC 5"]
    if solver == "fast":
        results = [
            runner.ours(runner.config(solver=solver, seed=s, nec=nec.SHORT)) for s in plan.seeds
        ]
        rows[f"{OURS}, its own head at NEC 5"] = line(results, [], named=True)
    rivals = {}
    for name in plan.methods:
        results = [runner.rival(name, seed) for seed in plan.seeds]
        rivals[METHODS[name].title] = line(results, results, METHODS[name].interpretable)
    return rivals | rows
