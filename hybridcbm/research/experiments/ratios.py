"""Accuracy by the dynamic share and the size of the bank: Table 4."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product

from hybridcbm.research import labels, plots, published
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.labels import PROBE, SELECTIONS, row
from hybridcbm.research.tables import Report
from hybridcbm.research.values import Outcome, Value

Grid = Mapping[tuple[str, int, float], Outcome]
_LEGEND = (
    "Accuracy in percent. Rows are the static selection and the concepts a class; columns are the "
    "share of dynamic concepts. A difference comes with its paired 95% bootstrap interval."
)


def run(plan: Plan) -> Report:
    ratios, tables = plan.ratios or labels.RATIOS, []
    settings = list(product(SELECTIONS, plan.sizes, ratios))
    probes = [plan.rival(lab, "probe") for lab in plan.labs]
    for solver in plan.solvers:
        grids = [
            {
                (how, size, ratio): plan.ours(
                    lab, solver=solver, selection=how, per_class=size, ratio=ratio
                )
                for how, size, ratio in settings
            }
            for lab in plan.labs
        ]
        parts = list(zip(([lab] for lab in plan.labs), grids, probes, strict=True))
        if len(grids) > 1:
            pooled = {key: Outcome.pooled([grid[key] for grid in grids]) for key in settings}
            parts.append((list(plan.labs), pooled, Outcome.pooled(probes)))
        for labs, grid, probe in parts:
            values = {PROBE: {labels.ratio(0): probe.accuracy}} | _values(grid, plan.sizes, ratios)
            tables.append(plan.table(labs, solver, values, published.TABLE_4))
    rows = [row(SELECTIONS[0], size) for size in plan.sizes]
    columns = [labels.ratio(ratio) for ratio in ratios]
    plots.lines(plan.out / "ratios.png", tables, rows, columns, "share of dynamic concepts")
    return Report("Ratio by bank size (Table 4)", _LEGEND, tables, ["ratios.png"])


def _values(
    grid: Grid, sizes: Sequence[int], ratios: Sequence[float]
) -> dict[str, dict[str, Value]]:
    def mean(selections: Sequence[str], ratio: float) -> Outcome:
        return Outcome.averaged([grid[how, size, ratio] for how in selections for size in sizes])

    values = {
        row(how, size): {labels.ratio(ratio): grid[how, size, ratio].accuracy for ratio in ratios}
        for how, size in product(SELECTIONS, sizes)
    }
    values[labels.MEAN] = {labels.ratio(r): mean(SELECTIONS, r).accuracy for r in ratios}
    values["mean less the column before"] = {
        labels.ratio(ratio): mean(SELECTIONS, ratio).less(mean(SELECTIONS, before))
        for before, ratio in pairwise(ratios)
    }
    values["submodular less random"] = {
        labels.ratio(r): mean(SELECTIONS[:1], r).less(mean(SELECTIONS[1:], r)) for r in ratios
    }
    return values
