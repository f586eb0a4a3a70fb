"""Accuracy as more of a picture's concepts are corrected. It is not in the paper."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import product

import numpy as np

from hybridcbm.config import Config
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.method.held_out import for_the_figure
from hybridcbm.research import headings, plots
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.results import Result
from hybridcbm.research.runner import Runner
from hybridcbm.research.tables import Report, Table
from hybridcbm.research.values import Outcome, Value
from hybridcbm.runtime.processes import Runtime
from hybridcbm.workbench.evaluation.corrections import ORDERS, correction_curve

_LEGEND = (
    "Accuracy in percent, by how many of each picture's concepts are set to their true values. A "
    "row is a share of dynamic concepts, and an order: the concepts of which the model is *least "
    "sure* first, or *random*. The gain comes with its paired 95% bootstrap interval."
)
_TRUTHS = {
    "answers": "The true values are those of the concept labels.",
    "classes": (
        "The test pictures have no concept labels, so a concept counts as there if it belongs to "
        "the picture's class. That gives the class away: the curve shows how the head responds, "
        "and not what a person would gain."
    ),
}
_ALL = "all"


def run(plan: Plan) -> Report:
    ratios = plan.ratios or (0.0, Config().ratio)
    tables = [
        _table(plan, runner, solver, ratios)
        for runner, solver in product(plan.runners, plan.solvers)
    ]
    rows = [_row(ratio, order) for ratio, order in product(ratios, ORDERS)]
    longest = max((table.values[rows[0]] for table in tables), key=len)
    columns = [column for column in longest if column != "gain"]
    plots.lines(plan.out / "corrections.png", tables, rows, columns, "concepts corrected")
    return Report("Accuracy with corrected concepts", _LEGEND, tables, ["corrections.png"])


def _table(plan: Plan, runner: Runner, solver: str, ratios: Sequence[float]) -> Table:
    regions = solver == "fast" and runner.study.with_regions.projection is not None
    results = {
        ratio: [
            _result(runner, runner.config(solver=solver, ratio=ratio, seed=seed, regions=regions))
            for seed in plan.seeds
        ]
        for ratio in ratios
    }
    finished = [each for own in results.values() for each in own if not each.failure]
    counts = _counts_below(max((each.figures["steps"] for each in finished), default=0))

    values: dict[str, dict[str, Value]] = {}
    for ratio, order in product(ratios, ORDERS):
        outcomes = {str(count): _after(results[ratio], order, count) for count in counts}
        outcomes[_ALL] = Outcome.of(results[ratio], _way(order, _ALL))
        line = {column: outcome.accuracy for column, outcome in outcomes.items()}
        values[_row(ratio, order)] = line | {"gain": outcomes[_ALL].less(outcomes["0"])}
    values[headings.PROBE] = {"0": plan.rival(runner, "probe").accuracy}

    table = plan.table([runner], solver, values)
    notes = ["The model has regions." if regions else "Each picture is one region."]
    notes += sorted({_TRUTHS[each.figures["truth"]] for each in finished})
    return replace(table, about=" ".join([table.about, *notes]))


def _result(runner: Runner, config: Config) -> Result:
    """One fit, with the pictures that are right after some numbers of corrections in each order."""
    study = runner.study

    def measure() -> Result:
        pipeline = Pipeline(runtime=Runtime(device=runner.device))  # Names play no part.
        model = pipeline.fit(study.with_regions, config, study.taught, cross_validate=False)
        held_out = for_the_figure(model)
        right: dict[str, np.ndarray] = {}
        assert held_out is not None
        for order in ORDERS:
            curve = correction_curve(held_out, study.taught, order, config.seed)
            steps = len(curve.is_right) - 1
            right |= {_way(order, count): curve.is_right[count] for count in _counts_below(steps)}
            right[_way(order, _ALL)] = curve.is_right[-1]
        return Result({"truth": curve.truth, "steps": steps}, right)

    key = {"data": study.digest, "corrected": study.digest_of_teaching, "config": asdict(config)}
    title = f"{runner.title(config)}, with corrections"
    return runner.store.get({**key, **runner.release_key}, title, measure)


def _after(results: Sequence[Result], order: str, count: int) -> Outcome:
    """A fit that has no more than `count` concepts to correct has corrected them all."""
    way, last = _way(order, count), _way(order, _ALL)
    return Outcome.of(
        [
            each if each.failure else Result(right={"own": each.right.get(way, each.right[last])})
            for each in results
        ]
    )


def _counts_below(steps: int) -> list[int]:
    """0, 1, 2, 4, 8 and so on."""
    return [0, *(2**power for power in range(steps.bit_length()) if 2**power < steps)]


def _row(ratio: float, order: str) -> str:
    return headings.row(f"ratio {headings.ratio(ratio)}", order)


def _way(order: str, count: int | str) -> str:
    return f"{order}, {count}"
