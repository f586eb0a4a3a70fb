"""The plots: a table's curves, the maps of Figures 4 and 9, and the cases of Figure 5."""

import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from hybridcbm.encoders.pictures import load_picture
from hybridcbm.encoders.space import unit
from hybridcbm.method import wording
from hybridcbm.method.explanation import explain, sights
from hybridcbm.method.trained import Model
from hybridcbm.research.interpretability import named_as_in_the_paper, sampled_pictures
from hybridcbm.research.tables import Table
from hybridcbm.runtime import guard

MAPPED_CLASSES = 200  # A map of more could not be read.
_wrapped = textwrap.TextWrapper(width=46).fill  # That many characters fit across one panel.


def draw_curves(path: Path, tables: Sequence[Table], axis: str) -> None:
    """Draw one panel a table and one line a row of accuracies, with bars of one deviation."""
    with _panels(path, len(tables)) as panels:
        for panel, table in zip(panels, tables, strict=True):
            curves = defaultdict(list)
            for (row, column), cell in table.cells.items():
                if "mean" in cell and "low" not in cell and column != "mean":
                    curves[row].append((column, cell["mean"], cell.get("deviation", 0)))
            for row, points in curves.items():
                panel.errorbar(*zip(*points, strict=True), marker="o", markersize=3, label=row)
            title = f"{table.name}, {table.encoder}, {table.solver} solver"
            panel.set(title=_wrapped(title), xlabel=axis, ylabel="accuracy, %")
            panel.legend(fontsize=7)


def draw_model(table: Table) -> None:
    """Draw Figures 4, 5 and 9 for the first seed's model."""
    study, config = table.study, table.configs(table.study)[0]
    stem = re.sub(r"[^\w-]+", "-", f"{study.name}-{table.solver}")
    names = [f"figure-{number}-{stem}.png" for number in (4, 5, 9)]
    figure_4, figure_5, figure_9 = (study.store.folder / name for name in names)
    model = named_as_in_the_paper(study, config)
    control = study.model(replace(config, selection="random"))
    static, dynamic = _rows_by_class(model)
    classes, vectors = unit(model.data.class_vectors[:MAPPED_CLASSES]), model.bank.vectors
    banks = {
        "dynamic": vectors[dynamic],
        "static, submodular": vectors[static],
        "static, random": control.bank.vectors[_rows_by_class(control)[0]],
    }
    weights, both = model.head.weights[:MAPPED_CLASSES, static + dynamic], vectors[static + dynamic]
    correlations = {
        **{f"{name}: concepts by classes": bank @ classes.T for name, bank in banks.items()},
        "classes by classes": classes @ classes.T,
        **{f"{name}: concepts by concepts": bank @ bank.T for name, bank in banks.items()},
        "weights: classes by static, then dynamic": weights,
    }
    _draw_maps(figure_4, correlations)
    _draw_maps(figure_9, {"cosines of the static, then the dynamic concepts": both @ both.T})
    _draw_cases(figure_5, model, table)
    table.pictures += names


def _draw_cases(path: Path, model: Model, table: Table) -> None:
    """Draw three test pictures with their leading concepts, which the table gets as text."""
    pictures = sampled_pictures(table.study, 3)
    with _panels(path, len(pictures)) as panels:
        for row, (panel, sight) in enumerate(zip(panels, sights(model, pictures), strict=True)):
            why, truth = explain(sight, top_k=2), model.data.class_names[pictures.labels[row]]
            title = truth if truth == why.class_name else f"{truth}, taken for {why.class_name}"
            lines = []
            for heading, evidence in (("top static", why.static), ("top dynamic", why.dynamic)):
                text = "; ".join(map(wording.phrase, evidence)) or "none"
                table.cells[f"case: {title}", heading] = {"text": text}
                lines.append(_wrapped(f"{heading}: {text}"))
            if file := pictures.file(row):
                panel.imshow(load_picture(file))
            else:
                panel.text(0.5, 0.5, "stored embedding: no picture", ha="center")
            panel.set(xticks=[], yticks=[], title=_wrapped(title), xlabel="\n".join(lines))


def _rows_by_class(model: Model) -> tuple[list[int], list[int]]:
    """The static concepts and the dynamic ones of the mapped classes, each class by class."""
    owners = [min(concept.classes, default=0) for concept in model.bank.entries]
    rows = np.argsort(owners, kind="stable")[np.sort(owners) < MAPPED_CLASSES]
    is_dynamic = model.bank.is_dynamic[rows]
    return rows[~is_dynamic].tolist(), rows[is_dynamic].tolist()


def _draw_maps(path: Path, matrices: Mapping[str, np.ndarray]) -> None:
    with _panels(path, len(matrices)) as panels:
        for panel, (title, matrix) in zip(panels, matrices.items(), strict=True):
            panel.set_title(title)
            if matrix.size:
                panel.figure.colorbar(panel.imshow(matrix, aspect="auto"))
            else:
                panel.text(0.5, 0.5, "no such concepts", ha="center")


@contextmanager
def _panels(path: Path, count: int) -> Iterator[list[Any]]:
    """Yields that many axes, and then saves their figure. It needs no window."""
    across, down = min(4, count), math.ceil(count / 4)
    # A class called "$5 and $10" is not a formula.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 8}):
        figure = Figure((4 * across, 3.8 * down), layout="constrained")
        yield [figure.add_subplot(down, across, index + 1) for index in range(count)]
        with guard.writing(path, "result") as partial:
            figure.savefig(partial, format="png", dpi=120)
