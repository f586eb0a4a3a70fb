"""Purity, Separation, Semantics and Precision@t, by kind of concept and by loss: Table 3."""

from itertools import product

from hybridcbm.research import published
from hybridcbm.research.experiments.inspection import JUDGED, Inspection
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.labels import LOSSES, SELECTIONS, row
from hybridcbm.research.tables import Report

_LEGEND = "Static rows are from models under cross-entropy alone. Each dynamic row adds one loss."


def run(plan: Plan) -> Report:
    off = {name: dict.fromkeys(weights, 0.0) for name, weights in LOSSES.items()}
    no_losses = next(iter(off.values()))
    rows = [("static", how, {"selection": how, **no_losses}) for how in SELECTIONS]
    rows += [("dynamic", name, {"selection": SELECTIONS[0], **off[name]}) for name in LOSSES]
    tables = []
    for lab, solver in product(plan.labs, plan.solvers):
        values = {}
        for kind, name, settings in rows:
            look = Inspection(plan, lab, kind, {"solver": solver, **settings})
            values[row(kind, name)] = look.geometry() | look.semantics() | look.precision()
        tables.append(plan.table([lab], solver, values, published.TABLE_3))
    return Report("Interpretability (Table 3)", f"{_LEGEND} {JUDGED} {plan.judges}", tables)
