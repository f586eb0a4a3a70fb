"""What each loss costs in accuracy, and gains in Precision@t: Table 5."""

from itertools import product

from hybridcbm.research import published
from hybridcbm.research.experiments.inspection import JUDGED, Inspection
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.labels import ACCURACY, LOSSES, PURITY, SELECTIONS, row
from hybridcbm.research.tables import Report
from hybridcbm.research.values import Outcome

_LEGEND = (
    "Each row adds one loss. Purity and Precision@5 are those of the dynamic concepts. A "
    "difference in accuracy comes with its paired 95% bootstrap interval."
)


def run(plan: Plan) -> Report:
    tables = []
    for lab, solver in product(plan.labs, plan.solvers):
        values = {}
        for selection in SELECTIONS:
            alone: Outcome | None = None
            for name, off in LOSSES.items():
                settings = {"solver": solver, "selection": selection} | dict.fromkeys(off, 0.0)
                look = Inspection(plan, lab, "dynamic", settings)
                purity = look.geometry()[PURITY]  # It keeps the model, so it goes first.
                outcome = plan.ours(lab, **settings)
                gap = {"less cross-entropy alone": outcome.less(alone)} if alone else {}
                alone = alone or outcome
                line = {ACCURACY: outcome.accuracy, PURITY: purity} | look.precision() | gap
                values[row(selection, name)] = line
        tables.append(plan.table([lab], solver, values, published.TABLE_5))
    return Report("Loss ablation (Table 5)", f"{_LEGEND} {JUDGED} {plan.judges}", tables)
