"""Precision@t of the dynamic concepts, by their share and by shots: Table 8."""

from itertools import product

from hybridcbm.research import labels, published
from hybridcbm.research.experiments.inspection import JUDGED, Inspection
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.tables import Report


def run(plan: Plan) -> Report:
    tables = []
    for lab, solver in product(plan.labs, plan.solvers):
        values = {}
        for shots, ratio in product(plan.shots, plan.ratios or labels.JUDGED_RATIOS):
            name = labels.row(f"shots {labels.shots(shots)}", f"ratio {labels.ratio(ratio)}")
            settings = {"solver": solver, "shots": shots, "ratio": ratio}
            values[name] = Inspection(plan, lab, "dynamic", settings).precision()
        tables.append(plan.table([lab], solver, values, published.TABLE_8))
    return Report("Precision@5 by ratio and shots (Table 8)", f"{JUDGED} {plan.judges}", tables)
