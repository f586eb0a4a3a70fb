"""Accuracy by the dynamic share and the size of the bank: Table 4."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product

from hybridcbm.research import headings, plots, published
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.headings import PROBE, SELECTIONS, row
from hybridcbm.research.tables import Report
from hybridcbm.research.values import Outcome, Value

Grid = Mapping[tuple[str, int, float], Outcome]
_LEGEND = (
    "Accuracy in percent. Rows are the static selection and the concepts a class; columns are the "
    "share of dynamic concepts. A difference comes with its paired 95% bootstrap interval."
)


def run(plan: Plan) -> Report:
    ratios, tables = plan.ratios or headings.RATIOS, []
    settings = list(product(SELECTIONS, plan.sizes, ratios))
    probes = [plan.rival(runner, "probe") for runner in plan.runners]
    for solver in plan.solvers:
        grids = [
            {
                (how, size, ratio): plan.ours(
                    runner, solver=solver, selection=how, per_class=size, ratio=ratio
                )
                for how, size, ratio in settings
            }
            for runner in plan.runners
        ]
        parts = list(zip(([runner] for runner in plan.runners), grids, probes, strict=True))
        if len(grids) > 1:
            pooled = {key: Outcome.pooled([grid[key] for grid in grids]) for key in settings}
            parts.append((list(plan.runners), pooled, Outcome.pooled(probes)))
        for runners, grid, probe in parts:
            values = {PROBE: {headings.ratio(0): probe.accuracy}} | _values(
                grid, plan.sizes, ratios
            )
            tables.append(plan.table(runners, solver, values, published.TABLE_4))
    rows = [row(SELECTIONS[0], size) for size in plan.sizes]
    columns = [headings.ratio(ratio) for ratio in ratios]
    plots.lines(plan.out / "ratios.png", tables, rows, columns, "share of dynamic concepts")
    return Report("Ratio by bank size (Table 4)", _LEGEND, tables, ["ratios.png"])


def _values(
    grid: Grid, sizes: Sequence[int], ratios: Sequence[float]
) -> dict[str, dict[str, Value]]:
    def mean(selections: Sequence[str], ratio: float) -> Outcome:
        return Outcome.averaged([grid[how, size, ratio] for how in selections for size in sizes])

    values = {
        row(how, size): {headings.ratio(ratio): grid[how, size, ratio].accuracy for ratio in ratios}
        for how, size in product(SELECTIONS, sizes)
    }
    values[headings.MEAN] = {headings.ratio(r): mean(SELECTIONS, r).accuracy for r in ratios}
    values["mean less the column before"] = {
        headings.ratio(ratio): mean(SELECTIONS, ratio).less(mean(SELECTIONS, before))
        for before, ratio in pairwise(ratios)
    }
    values["submodular less random"] = {
        headings.ratio(r): mean(SELECTIONS[:1], r).less(mean(SELECTIONS[1:], r)) for r in ratios
    }
    return values
