"""The measures of interpretability: Tables 3, 5 and 8."""

from itertools import product

from hybridcbm.published_settings import JUDGED_RATIOS
from hybridcbm.research import headings
from hybridcbm.research import published_figures as published
from hybridcbm.research.experiments.inspection import JUDGED, Inspection
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.headings import ACCURACY, LOSSES, PURITY, SELECTIONS, row
from hybridcbm.research.tables import Report
from hybridcbm.research.values import Outcome

_BY_KIND = "Static rows are from models under cross-entropy alone. Each dynamic row adds one loss."
_BY_LOSS = (
    "Each row adds one loss. Purity and Precision@5 are those of the dynamic concepts. A "
    "difference in accuracy comes with its paired 95% bootstrap interval."
)


def by_kind(plan: Plan) -> Report:
    """Table 3."""
    off = {name: dict.fromkeys(weights, 0.0) for name, weights in LOSSES.items()}
    no_losses = next(iter(off.values()))
    rows = [("static", how, {"selection": how, **no_losses}) for how in SELECTIONS]
    rows += [("dynamic", name, {"selection": SELECTIONS[0], **off[name]}) for name in LOSSES]
    tables = []
    for runner, solver in product(plan.runners, plan.solvers):
        values = {}
        for kind, name, settings in rows:
            inspection = Inspection(plan, runner, kind, {"solver": solver, **settings})
            values[row(kind, name)] = (
                inspection.geometry() | inspection.semantics() | inspection.precision()
            )
        tables.append(plan.table([runner], solver, values, published.TABLE_3))
    return Report("Interpretability (Table 3)", f"{_BY_KIND} {JUDGED} {plan.judges}", tables)


def by_loss(plan: Plan) -> Report:
    """Table 5."""
    tables = []
    for runner, solver in product(plan.runners, plan.solvers):
        values = {}
        for selection in SELECTIONS:
            alone: Outcome | None = None
            for name, off in LOSSES.items():
                settings = {"solver": solver, "selection": selection} | dict.fromkeys(off, 0.0)
                inspection = Inspection(plan, runner, "dynamic", settings)
                purity = inspection.geometry()[PURITY]  # First, so that one fit serves both.
                outcome = plan.ours(runner, **settings)
                line = {ACCURACY: outcome.accuracy, PURITY: purity} | inspection.precision()
                if alone is None:
                    alone = outcome
                else:
                    line["less cross-entropy alone"] = outcome.less(alone)
                values[row(selection, name)] = line
        tables.append(plan.table([runner], solver, values, published.TABLE_5))
    return Report("Loss ablation (Table 5)", f"{_BY_LOSS} {JUDGED} {plan.judges}", tables)


def by_ratio_and_shots(plan: Plan) -> Report:
    """Table 8."""
    tables = []
    for runner, solver in product(plan.runners, plan.solvers):
        values = {}
        for shots, ratio in product(plan.shots, plan.ratios or JUDGED_RATIOS):
            name = headings.row(f"shots {headings.shots(shots)}", f"ratio {headings.ratio(ratio)}")
            settings = {"solver": solver, "shots": shots, "ratio": ratio}
            values[name] = Inspection(plan, runner, "dynamic", settings).precision()
        tables.append(plan.table([runner], solver, values, published.TABLE_8))
    return Report("Precision@5 by ratio and shots (Table 8)", f"{JUDGED} {plan.judges}", tables)
