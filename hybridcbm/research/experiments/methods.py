"""Every method on the same embeddings and candidates: Table 2."""

from collections.abc import Sequence

from hybridcbm.research import published
from hybridcbm.research.baselines import METHODS
from hybridcbm.research.cells import Cell
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.lab import Lab
from hybridcbm.research.labels import ACCURACY, OURS
from hybridcbm.research.short_head import TARGET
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
        plan.table([lab], solver, _compare(plan, lab, solver), published.table_2(lab.subject.name))
        for lab in plan.labs
        for solver in plan.solvers
    ]
    return Report("Comparison of methods (Table 2)", _LEGEND, tables)


def _compare(plan: Plan, lab: Lab, solver: str) -> dict[str, dict[str, Value]]:
    configs = [lab.config(solver=solver, seed=seed) for seed in plan.seeds]
    short = [lab.ours_short(config) for config in configs]  # It keeps the model, so it goes first.
    own = [lab.ours(config) for config in configs]
    ours, ours_short = Outcome.of(own), Outcome.of(short, "short")

    def line(cells: Sequence[Cell], at_five: Sequence[Cell], named: bool) -> dict[str, Value]:
        outcome = Outcome.of(cells)
        values = {
            "interpretable": Value(text="yes" if named else "no"),
            ACCURACY: outcome.accuracy,
            "less ours": outcome.less(ours),
            "concepts": figure(cells, "concepts", _NO_LAYER),
            "NEC": figure(cells, "nec", _NO_LAYER),
        }
        if at_five:
            outcome = Outcome.of(at_five, "short", _NO_LAYER)
            values["at NEC 5"] = outcome.accuracy
            values["less ours at NEC 5"] = outcome.less(ours_short)
            values["NEC reached"] = figure(at_five, "short_nec", _NO_LAYER)
        values["fit time"] = figure(cells, "seconds", "the fit was stopped and resumed")
        if settings := cells[0].figures.get("settings"):
            values["settings"] = Value(text=", ".join(f"{k} {v:.2g}" for k, v in settings.items()))
        return values

    rows = {OURS: line(own, short, named=True)}
    del rows[OURS]["less ours"], rows[OURS]["less ours at NEC 5"]
    if solver == "fast":
        cells = [lab.ours(lab.config(solver=solver, seed=s, nec=TARGET)) for s in plan.seeds]
        rows[f"{OURS}, its own head at NEC 5"] = line(cells, [], named=True)
    rivals = {}
    for name in plan.methods:
        cells = [lab.rival(name, seed) for seed in plan.seeds]
        rivals[METHODS[name].title] = line(cells, cells, METHODS[name].interpretable)
    return rivals | rows
