"""Accuracy by the number of training pictures a class: Tables 1 and 7, Figures 3 and 6."""

from collections.abc import Mapping, Sequence

from hybridcbm.research import headings, plots
from hybridcbm.research import published_figures as published
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.headings import OURS, PROBE, SELECTIONS, row
from hybridcbm.research.runner import Runner
from hybridcbm.research.tables import Report
from hybridcbm.research.values import Outcome, Value

# By row, then column.
Grid = Mapping[str, Mapping[str, Outcome]]
_SUBMODULAR, _RANDOM = (row(OURS, selection) for selection in SELECTIONS)
_LEGEND = (
    "Accuracy in percent by training pictures a class: the mean over seeds ± their standard "
    "deviation. A difference comes with its paired 95% bootstrap interval over the pictures."
)


def run(plan: Plan) -> Report:
    tables = []
    for solver in plan.solvers:
        grids = [_measure(plan, runner, solver) for runner in plan.runners]
        for runner, grid in zip(plan.runners, grids, strict=True):
            paper = published.table_7(runner.study.name)
            tables.append(plan.table([runner], solver, _values(grid), paper))
        if len(grids) > 1:
            pooled = _pooled(grids)
            tables.append(plan.table(plan.runners, solver, _values(pooled), published.TABLE_1))
    columns = [headings.shots(shots) for shots in plan.shots]
    rows = (_SUBMODULAR, _RANDOM, PROBE, "Zero-shot")
    plots.lines(plan.out / "curves.png", tables, rows, columns, "training pictures a class")
    return Report("Few-shot accuracy (Tables 1 and 7)", _LEGEND, tables, ["curves.png"])


def _measure(plan: Plan, runner: Runner, solver: str) -> Grid:
    grid: dict[str, dict[str, Outcome]] = {}
    for shots in plan.shots:
        found = {
            "Zero-shot": plan.rival(runner, "zero-shot"),
            PROBE: plan.rival(runner, "probe", shots),
        }
        for selection in SELECTIONS:
            found[row(OURS, selection)] = plan.ours(
                runner, solver=solver, shots=shots, selection=selection
            )
        for name, outcome in found.items():
            grid.setdefault(name, {})[headings.shots(shots)] = outcome
    for columns in grid.values():
        columns[headings.MEAN] = Outcome.averaged(list(columns.values()))
    return grid


def _pooled(grids: Sequence[Grid]) -> Grid:
    """The mean over data sets."""
    return {
        name: {shots: Outcome.pooled([grid[name][shots] for grid in grids]) for shots in columns}
        for name, columns in grids[0].items()
    }


def _values(grid: Grid) -> dict[str, dict[str, Value]]:
    """Each row's accuracy, and then two rows of differences."""
    values = {
        name: {shots: outcome.accuracy for shots, outcome in grid[name].items()} for name in grid
    }
    for title, other in (("submodular less probe", PROBE), ("submodular less random", _RANDOM)):
        values[title] = {
            shots: outcome.less(grid[other][shots]) for shots, outcome in grid[_SUBMODULAR].items()
        }
    return values
