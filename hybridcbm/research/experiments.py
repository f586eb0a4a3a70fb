"""The experiments of `hybridcbm reproduce`. Each is a function that fills one `Table`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hybridcbm.config import RATIOS, Config
from hybridcbm.language.llm.base import LanguageModel
from hybridcbm.method.trained import Model
from hybridcbm.research.baselines import METHODS
from hybridcbm.research.figures import MAPPED_CLASSES, draw_curves, draw_model
from hybridcbm.research.interpretability import (
    Judged,
    Kind,
    named_as_in_the_paper,
    precision_at_t,
    purity,
    sampled_classes,
    sampled_pictures,
    semantics,
    separation,
)
from hybridcbm.research.study import Study
from hybridcbm.research.tables import CSV_COLUMNS, Measure, Table, plain
from hybridcbm.runtime import guard
from hybridcbm.workbench.evaluation.corrections import ORDERS
from hybridcbm.workbench.evaluation.judges import PictureJudge

_SELECTIONS = ("submodular", "random")
# Each adds one loss to those before it, and sets the weights of the later ones to zero.
_LOSSES: dict[str, dict[str, Any]] = {
    "cross-entropy alone": {"discriminability": 0, "orthogonality": 0, "alignment": 0},
    "+ discriminability": {"orthogonality": 0, "alignment": 0},
    "+ orthogonality": {"alignment": 0},
    "+ alignment": {},
}
# Table 2's later columns, and their names in a result.
_OTHER_FIGURES = {
    "NEC reached": "short_nec",
    "concepts": "concepts",
    "NEC": "nec",
    "fit time": "seconds",
    "settings": "settings",
}


class Plan(NamedTuple):
    """What a run covers. With no `ratios`, each experiment takes the paper's.

    None among the `shots` stands for all the pictures. `judges` names the judges for the reader.
    """

    studies: Sequence[Study]
    solvers: Sequence[str]
    seeds: int
    methods: Sequence[str]
    shots: Sequence[int | None]
    ratios: Sequence[float]
    sizes: Sequence[int]
    text_judge: LanguageModel | None
    picture_judge: PictureJudge | None
    judged_classes: int | None
    judges: str


def ours(figure: str = "own", **settings: Any) -> Measure:
    """A figure of HybridCBM with these settings. "own" is its accuracy."""
    return lambda study, config: study.ours(replace(config, **settings), figure)


def rival(name: str, figure: str = "own", shots: int | None = None) -> Measure:
    return lambda study, config: study.rival(name, replace(config, shots=shots), figure)


def mean(measures: Iterable[Measure]) -> Measure:
    listed = list(measures)
    return lambda *fit: np.mean([measure(*fit) for measure in listed], 0)


def curves(table: Table, plan: Plan) -> None:
    """Tables 1 and 7: accuracy by the number of training pictures a class."""
    columns = {str(shots or "all"): [shots] for shots in plan.shots}
    for column, counts in (columns | {"mean": plan.shots}).items():
        probe = mean(rival("probe", shots=shots) for shots in counts)
        submodular, random = (
            mean(ours(shots=shots, selection=how) for shots in counts) for how in _SELECTIONS
        )
        table.add("Zero-shot", column, rival("zero-shot"))
        table.add("Linear probe", column, probe)
        table.add("HybridCBM, submodular", column, submodular)
        table.add("HybridCBM, random", column, random)
        table.add_difference("submodular less probe", column, submodular, probe)
        table.add_difference("submodular less random", column, submodular, random)


def methods(table: Table, plan: Plan) -> None:
    """Table 2: every method, on the same embeddings and candidates."""

    def add_row(row: str, figure: Callable[[str], Measure], interpretable: bool) -> None:
        table.add(row, "interpretable", lambda *_: "yes" if interpretable else "no")
        # This column first, since a stored result may lack it, and the new fit then serves both.
        if len(table.study.test) > len(table.study.held_out):
            table.add(row, "with copies", figure(table.study.with_copies))
        for column, gap, name in (
            ("accuracy", "less ours", "own"),
            ("at NEC 5", "less ours at NEC 5", "short"),
        ):
            if table.add(row, column, figure(name)) and figure is not ours:
                table.add_difference(row, gap, figure(name), ours(name))
        for column, name in _OTHER_FIGURES.items():
            table.add(row, column, figure(name))

    add_row("HybridCBM", ours, True)
    if table.solver == "fast":
        add_row("HybridCBM, its own head at NEC 5", partial(ours, nec=5), True)
    for name in plan.methods:
        add_row(METHODS[name].title, partial(rival, name), METHODS[name].interpretable)


def ratios(table: Table, plan: Plan) -> None:
    """Table 4: accuracy by the share of dynamic concepts and the size of the bank."""
    shares = plan.ratios or RATIOS

    def over_sizes(ratio: float, *selections: str) -> Measure:
        grid = product(selections or _SELECTIONS, plan.sizes)
        return mean(ours(selection=how, per_class=size, ratio=ratio) for how, size in grid)

    table.add("Linear probe", "0", rival("probe"))
    for index, ratio in enumerate(shares):
        column = f"{ratio:g}"
        for how, size in product(_SELECTIONS, plan.sizes):
            table.add(f"{how}, {size}", column, ours(selection=how, per_class=size, ratio=ratio))
        table.add("mean", column, over_sizes(ratio))
        submodular, random = (over_sizes(ratio, how) for how in _SELECTIONS)
        table.add_difference("submodular less random", column, submodular, random)
        if index:
            row = "mean less the column before"
            table.add_difference(row, column, over_sizes(ratio), over_sizes(shares[index - 1]))


def interpretability(table: Table, plan: Plan) -> None:
    """Table 3: the four measures, for static concepts and for dynamic ones under each loss."""
    columns = ("Purity", "Separation", "Semantics", "Precision@5")
    for how in _SELECTIONS:
        settings = {"selection": how} | _LOSSES["cross-entropy alone"]
        _inspect(table, plan, f"static, {how}", "static", columns, settings)
    for name, settings in _LOSSES.items():
        _inspect(table, plan, f"dynamic, {name}", "dynamic", columns, settings)


def losses(table: Table, plan: Plan) -> None:
    """Table 5: what each loss adds."""
    for how, (name, weights) in product(_SELECTIONS, _LOSSES.items()):
        row, settings = f"{how}, {name}", {"selection": how} | weights
        table.add(row, "accuracy", ours(**settings))
        _inspect(table, plan, row, "dynamic", ("Purity", "Precision@5"), settings)
        if name != "cross-entropy alone":
            alone = ours(selection=how, **_LOSSES["cross-entropy alone"])
            table.add_difference(row, "less cross-entropy alone", ours(**settings), alone)


def precision(table: Table, plan: Plan) -> None:
    """Table 8: Precision@5 by the number of training pictures and the ratio."""
    for shots, ratio in product(plan.shots, plan.ratios or (0.2, 0.4, 0.5, 0.6, 0.8, 1)):
        row = f"shots {shots or 'all'}, ratio {ratio:g}"
        _inspect(table, plan, row, "dynamic", ["Precision@5"], {"shots": shots, "ratio": ratio})


def _inspect(
    table: Table, plan: Plan, row: str, kind: Kind, columns: Sequence[str], settings: dict[str, Any]
) -> None:
    """Fill a row with these measures of interpretability, for the models with these settings."""
    study, count = table.study, plan.judged_classes

    @cache
    def model(config: Config) -> Model:
        return named_as_in_the_paper(study, replace(config, **settings))

    @cache
    def judged(column: str, config: Config) -> Judged:
        if column == "Semantics":
            return semantics(model(config), kind, plan.text_judge, sampled_classes(study, count))
        shown = sampled_pictures(study, count)
        return precision_at_t(model(config), kind, plan.picture_judge, shown)

    def add(column: str) -> None:
        if geometry := {"Purity": purity, "Separation": separation}.get(column):
            table.add(row, column, lambda _, config: geometry(model(config), kind))
        elif table.add(row, column, lambda _, config: judged(column, config).value):
            table.add(row, f"{column}, shuffled", lambda _, config: judged(column, config).shuffled)
            table.add(
                row, f"{column}, undecided", lambda _, config: judged(column, config).undecided
            )

    for column in columns:
        add(column)


def figures(table: Table, plan: Plan) -> None:
    """Figures 4, 5 and 9."""
    table.attempt("figures", "drawn", lambda: draw_model(table))


def corrections(table: Table, plan: Plan) -> None:
    """Accuracy as more of a picture's concepts are corrected. It is not in the paper."""

    def corrected(ratio: float, figure: str) -> Measure:
        return lambda study, config: study.corrected(replace(config, ratio=ratio), figure)

    for ratio, order in product(plan.ratios or (0, table.study.config.ratio), ORDERS):
        row = f"ratio {ratio:g}, {order}"
        for count in (*table.study.correction_counts, "all"):
            table.add(row, str(count), corrected(ratio, f"{order}, {count}"))
        after, before = corrected(ratio, f"{order}, all"), corrected(ratio, f"{order}, 0")
        table.add_difference(row, "gain", after, before)
        for figure in ("truth", "regions"):
            table.add(row, figure, corrected(ratio, figure))
    table.add("Linear probe", "0", rival("probe"))


class Experiment(NamedTuple):
    """`axis` names the columns of its curves, if it has any. `pooled` adds the mean over sets."""

    fill: Callable[[Table, Plan], None]
    title: str
    legend: str
    axis: str = ""
    pooled: bool = False


_MEANS = (
    "Figures are in percent: the mean over seeds ± their standard deviation. A difference comes "
    "with its paired 95% bootstrap interval over the pictures."
)
_JUDGED = (
    "A judged figure is the judge's share of yes. *Shuffled* gives each class the concepts of "
    "another, and *undecided* counts the replies that were neither yes nor no. With the `paper` "
    "solver a dynamic concept's name is the translator's greedy output, as in the paper. With "
    "`fast` it is the model's own name. {judges}"
)
EXPERIMENTS = {
    "curves": Experiment(
        curves,
        "Few-shot accuracy (Tables 1 and 7)",
        "Columns are the training pictures a class.",
        "training pictures a class",
        pooled=True,
    ),
    "methods": Experiment(
        methods,
        "Comparison of methods (Table 2)",
        "*Accuracy* leaves out the test pictures that have a copy among the others. If there are "
        "any, *with copies* counts them all, as the paper does. NEC is the number of non-zero "
        "weights a class. *At NEC 5* puts a fresh elastic-net head on the method's concept layer, "
        "if nothing goes round that. Fit time is in CPU seconds, tuning included, and is empty for "
        "a fit that was stopped and resumed.",
    ),
    "interpretability": Experiment(
        interpretability,
        "Interpretability (Table 3)",
        "Static rows are from models under cross-entropy alone. Each dynamic row adds one loss. "
        + _JUDGED,
    ),
    "ratios": Experiment(
        ratios,
        "Ratio by bank size (Table 4)",
        "Rows are the static selection and the most concepts a class. Columns are the share of "
        "dynamic concepts.",
        "share of dynamic concepts",
        pooled=True,
    ),
    "losses": Experiment(
        losses,
        "Loss ablation (Table 5)",
        f"Each row adds one loss. Purity and Precision@5 are of the dynamic concepts. {_JUDGED}",
    ),
    "precision": Experiment(precision, "Precision@5 by ratio and shots (Table 8)", _JUDGED),
    "figures": Experiment(
        figures,
        "Inside the model (Figures 4, 5 and 9)",
        "This is the first seed's model. The table gives the cases of Figure 5. The maps show the "
        f"concepts of the first {MAPPED_CLASSES} classes at most, class by class.",
    ),
    "corrections": Experiment(
        corrections,
        "Accuracy with corrected concepts",
        "Columns say how many of each picture's concepts are set to their true values. A row is a "
        "share of dynamic concepts, and an order: those of which the model is *least sure* first, "
        "or *random*. Where the truth is *answers*, it comes from the concept labels. Where it is "
        "*classes*, a concept counts as there if it belongs to the picture's class. That gives the "
        "class away: the curve shows how the head responds, and not what a person would gain.",
        "concepts corrected",
    ),
}


def run_experiment(name: str, plan: Plan, out: Path) -> Path:
    """Measure what is not yet stored, write the results, and return the Markdown file."""
    experiment, sheet, page = EXPERIMENTS[name], out / f"{name}.csv", out / f"{name}.md"
    for path in (sheet, page):  # Before the slow part.
        guard.require_replaceable(path, "result")
    groups: list[Sequence[Study]] = [[study] for study in plan.studies]
    if experiment.pooled and len(groups) > 1:
        groups.append(plan.studies)
    tables = [Table(name, *pair, plan.seeds) for pair in product(groups, plan.solvers)]
    blocks = [f"# {experiment.title}", _MEANS, experiment.legend.format(judges=plain(plan.judges))]
    for table in tables:
        experiment.fill(table, plan)
        blocks += table.markdown()
    if experiment.axis:
        draw_curves(out / f"{name}.png", tables, experiment.axis)
        blocks.append(f"![{name}.png]({name}.png)")
    guard.write_csv(sheet, "result", chain([CSV_COLUMNS], *map(Table.csv_rows, tables)))
    with guard.writing(page, "result") as written:
        written.write_text("\n\n".join(blocks) + "\n", "utf-8", errors="backslashreplace")
    return page
