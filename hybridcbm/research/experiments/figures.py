"""Looking inside one model: correlation maps (Figures 4 and 9) and cases (Figure 5)."""

import re
from itertools import product
from pathlib import Path

import numpy as np

from hybridcbm.encoders.pictures import load_picture
from hybridcbm.explain.contributions import explain, reading
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Model
from hybridcbm.research import plots
from hybridcbm.research.experiments import inspection
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.headings import SELECTIONS
from hybridcbm.research.runner import Runner
from hybridcbm.research.tables import Report
from hybridcbm.research.values import Value

_CASES, _REASONS, _MOST_CLASSES = 3, 2, 200
_LEGEND = (
    "The first seed's model. The table gives the mean absolute cosine, in percent, of each block "
    "of Figure 9 without its diagonal, and the cases of Figure 5. The maps show the concepts of "
    f"the first {_MOST_CLASSES} classes at most, class by class."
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
    names = unit(model.data.class_vectors[:_MOST_CLASSES])
    static, dynamic = _by_class(model, dynamic=False), _by_class(model, dynamic=True)
    banks = {
        "dynamic": model.bank.vectors[dynamic],
        "static, submodular": model.bank.vectors[static],
        "static, random": control.bank.vectors[_by_class(control, dynamic=False)],
    }
    maps = {f"{name}: concepts by classes": bank @ names.T for name, bank in banks.items()}
    maps["classes by classes"] = names @ names.T
    maps |= {f"{name}: concepts by concepts": bank @ bank.T for name, bank in banks.items()}
    maps["weights: classes by static, then dynamic"] = model.head.weights[: len(names)][
        :, static + dynamic
    ]
    plots.maps(paths[0], maps, across=4)

    whole = model.bank.vectors[static + dynamic]
    cosines, cut = whole @ whole.T, len(static)
    plots.maps(paths[2], {"cosines of the static, then the dynamic concepts": cosines}, across=1)
    sizes = 100 * np.abs(cosines)
    np.fill_diagonal(sizes, np.nan)
    blocks = {
        "static with static": sizes[:cut, :cut],
        "dynamic with dynamic": sizes[cut:, cut:],
        "static with dynamic": sizes[:cut, cut:],
    }
    values = {name: {"cosine": _mean(block)} for name, block in blocks.items()}
    return values | _cases(runner, inspection.as_named_in_the_paper(model, runner), paths[1])


def _by_class(model: Model, *, dynamic: bool) -> list[int]:
    owners = {
        row: min(concept.classes, default=0)
        for row, concept in enumerate(model.bank.entries)
        if concept.is_dynamic == dynamic
    }
    return sorted((row for row in owners if owners[row] < _MOST_CLASSES), key=owners.__getitem__)


def _mean(block: np.ndarray) -> Value:
    known = block[~np.isnan(block)]
    return Value((float(known.mean()),)) if len(known) else Value(why_not="too few concepts")


def _cases(runner: Runner, model: Model, path: Path) -> Rows:
    study, values, cases = runner.study, {}, []
    for row in inspection.sampled_pictures(runner, inspection.sampled_classes(runner, _CASES)):
        why = explain(model, study.held_out.vectors[row], _REASONS)
        truth = model.data.class_names[study.held_out.labels[row]]
        title = truth if truth == why.class_name else f"{truth}, taken for {why.class_name}"
        reasons = {
            f"top {kind}": [f"{reading(each)} {each.concept.text}".strip() for each in listed]
            for kind, listed in (("static", why.static), ("dynamic", why.dynamic))
        }
        values[f"case: {title}"] = {k: Value(text="; ".join(v)) for k, v in reasons.items()}
        picture = (file := study.held_out.file(row)) and load_picture(file)
        cases.append((title, picture, reasons))
    plots.cases(path, cases)
    return values
