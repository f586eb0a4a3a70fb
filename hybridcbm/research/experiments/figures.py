"""Looking inside one model: correlation maps (Figures 4 and 9) and cases (Figure 5)."""

import re
from itertools import product
from pathlib import Path

import numpy as np

from hybridcbm.budgets import CLASSES_IN_A_MAP
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.encoders.space import unit
from hybridcbm.method import wording
from hybridcbm.method.explanation import explain, sights
from hybridcbm.method.trained import Model
from hybridcbm.research import plots
from hybridcbm.research.experiments import inspection
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.headings import SELECTIONS
from hybridcbm.research.runner import Runner
from hybridcbm.research.tables import Report
from hybridcbm.research.values import Value

_LEGEND = (
    "The first seed's model. The table gives the mean absolute cosine, in percent, of each block "
    "of Figure 9 without its diagonal, and the cases of Figure 5. The maps show the concepts of "
    f"the first {CLASSES_IN_A_MAP} classes at most, class by class."
)
Rows = dict[str, dict[str, Value]]


def run(plan: Plan) -> Report:
    tables, pictures = [], []
    for runner, solver in product(plan.runners, plan.solvers):
        stem = re.sub(r"[^\w-]+", "-", f"{runner.study.name}-{solver}")
        paths = [plan.out / f"figure-{number}-{stem}.png" for number in (4, 5, 9)]
        try:
            values = _draw(runner, solver, plan.seeds[0], paths)
            pictures += [path.name for path in paths]
        except Exception as error:  # The other data sets must go on.
            why = runner.store.failed(f"{runner.study.name}: figures, {solver} solver", error)
            values = {"figures": {"drawn": Value(why_not=f"it failed: {why}")}}
        tables.append(plan.table([runner], solver, values))
    return Report("Inside the model (Figures 4, 5 and 9)", _LEGEND, tables, pictures)


def _draw(runner: Runner, solver: str, seed: int, paths: list[Path]) -> Rows:
    model, control = (
        runner.model(runner.config(solver=solver, seed=seed, selection=how)) for how in SELECTIONS
    )
    figure_4, figure_5, figure_9 = paths
    _correlation_maps(model, control, figure_4)
    named = inspection.as_named_in_the_paper(model, runner)
    return _cosines(model, figure_9) | _cases(runner, named, figure_5)


def _correlation_maps(model: Model, control: Model, path: Path) -> None:
    """The `control` has a random choice of static concepts."""
    names = unit(model.data.class_vectors[:CLASSES_IN_A_MAP])
    static, dynamic = _by_class(model, dynamic=False), _by_class(model, dynamic=True)
    banks = {
        "dynamic": model.bank.vectors[dynamic],
        "static, submodular": model.bank.vectors[static],
        "static, random": control.bank.vectors[_by_class(control, dynamic=False)],
    }
    maps = {f"{name}: concepts by classes": bank @ names.T for name, bank in banks.items()}
    maps["classes by classes"] = names @ names.T
    maps |= {f"{name}: concepts by concepts": bank @ bank.T for name, bank in banks.items()}
    weights = model.head.weights[: len(names), static + dynamic]
    maps["weights: classes by static, then dynamic"] = weights
    plots.maps(path, maps, across=4)


def _cosines(model: Model, path: Path) -> Rows:
    """Draw the cosines between all concepts, and return each block's mean size."""
    static, dynamic = _by_class(model, dynamic=False), _by_class(model, dynamic=True)
    whole = model.bank.vectors[static + dynamic]
    cosines, cut = whole @ whole.T, len(static)
    plots.maps(path, {"cosines of the static, then the dynamic concepts": cosines}, across=1)
    sizes = 100 * np.abs(cosines)
    np.fill_diagonal(sizes, np.nan)
    blocks = {
        "static with static": sizes[:cut, :cut],
        "dynamic with dynamic": sizes[cut:, cut:],
        "static with dynamic": sizes[:cut, cut:],
    }
    return {name: {"cosine": _mean(block)} for name, block in blocks.items()}


def _by_class(model: Model, *, dynamic: bool) -> list[int]:
    """The concepts of one kind, in the order of their classes."""
    owners = {
        row: min(concept.classes, default=0)
        for row, concept in enumerate(model.bank.entries)
        if concept.is_dynamic == dynamic
    }
    return sorted((row for row in owners if owners[row] < CLASSES_IN_A_MAP), key=owners.__getitem__)


def _mean(block: np.ndarray) -> Value:
    known = block[~np.isnan(block)]
    return Value((float(known.mean()),)) if len(known) else Value(why_not="too few concepts")


def _cases(runner: Runner, model: Model, path: Path) -> Rows:
    """Draw a few test pictures with their leading concepts, and return those as text."""
    study, values, cases = runner.study, {}, []
    for row in inspection.sampled_pictures(runner, inspection.sampled_classes(runner, count=3)):
        (sight,) = sights(model, study.held_out.take(slice(row, row + 1)))
        why = explain(sight, top_k=2)
        truth = model.data.class_names[study.held_out.labels[row]]
        title = truth if truth == why.class_name else f"{truth}, taken for {why.class_name}"
        reasons = {
            f"top {kind}": list(map(wording.phrase, listed)) or ["none"]
            for kind, listed in (("static", why.static), ("dynamic", why.dynamic))
        }
        values[f"case: {title}"] = {
            heading: Value(text="; ".join(phrases)) for heading, phrases in reasons.items()
        }
        picture = (file := study.held_out.file(row)) and load_picture(file)
        cases.append((title, picture, reasons))
    plots.cases(path, cases)
    return values
