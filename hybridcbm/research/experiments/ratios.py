"""Accuracy by the dynamic share and the size of the bank: Table 4."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product

from hybridcbm.published_settings import RATIOS
from hybridcbm.research import headings, plots
from hybridcbm.research import published_figures as published
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.headings import PROBE, SELECTIONS, row
from hybridcbm.research.runner import Runner
from hybridcbm.research.tables import Report, Table
from hybridcbm.research.values import Outcome, Value

# By the selection, the concepts a class and the ratio.
Grid = Mapping[tuple[str, int, float], Outcome]
_LEGEND = (
    "Accuracy in percent. Rows are the static selection and the most concepts a class; columns "
    "are the share of dynamic concepts. A difference comes with its paired 95% bootstrap "
    "interval."
)


def run(plan: Plan) -> Report:
    ratios, tables = plan.ratios or RATIOS, []
    probes = [plan.rival(runner, "probe") for runner in plan.runners]

    def table(runners: Sequence[Runner], solver: str, grid: Grid, probe: Outcome) -> Table:
        values = {PROBE: {headings.ratio(0): probe.accuracy}} | _values(grid, plan.sizes, ratios)
        return plan.table(runners, solver, values, published.TABLE_4)

    for solver in plan.solvers:
        grids = [_measure(plan, runner, solver, ratios) for runner in plan.runners]
        for runner, grid, probe in zip(plan.runners, grids, probes, strict=True):
            tables.append(table([runner], solver, grid, probe))
        if len(grids) > 1:
            pooled = {key: Outcome.pooled([grid[key] for grid in grids]) for key in grids[0]}
            tables.append(table(plan.runners, solver, pooled, Outcome.pooled(probes)))
    rows = [row(SELECTIONS[0], size) for size in plan.sizes]
    columns = [headings.ratio(ratio) for ratio in ratios]
    plots.lines(plan.out / "ratios.png", tables, rows, columns, "share of dynamic concepts")
    return Report("Ratio by bank size (Table 4)", _LEGEND, tables, ["ratios.png"])


def _measure(plan: Plan, runner: Runner, solver: str, ratios: Sequence[float]) -> Grid:
    return {
        (selection, size, ratio): plan.ours(
            runner, solver=solver, selection=selection, per_class=size, ratio=ratio
        )
        for selection, size, ratio in product(SELECTIONS, plan.sizes, ratios)
    }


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
