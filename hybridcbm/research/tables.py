"""A table of figures: means over seeds and paired intervals, beside the paper's figures."""

import csv
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import bootstrap

from hybridcbm.config import Config
from hybridcbm.language.classes import spelling
from hybridcbm.research.study import NotMeasured, Study
from hybridcbm.runtime import hub

log = logging.getLogger(__name__)
# From a data set, and a config with a solver and a seed, to a number, a text, some settings, or
# the points that each test picture scored. None leaves the cell empty.
Measure = Callable[[Study, Config], Any]
Cell = dict[str, Any]
CSV_COLUMNS = (
    "data solver encoder row column mean deviation seeds low high text why_not "
    "paper paper_data paper_encoder"
).split()
# The figures printed in Liu, Zhang and Gu, "Hybrid Concept Bottleneck Models" (CVPR 2025).
PUBLISHED = Path(__file__).with_name("published.csv")


class Table:
    """One experiment's figures for one solver, on one data set or as the mean over several.

    `cells` go by row and column, and `pictures` are the files that belong to the table.
    """

    def __init__(self, experiment: str, studies: Sequence[Study], solver: Any, seeds: int) -> None:
        self.experiment, self.studies, self.solver, self.seeds = experiment, studies, solver, seeds
        self.study, self.is_pooled = studies[0], len(studies) > 1
        names = ", ".join(study.name for study in studies)
        self.name = f"Mean of {names}" if self.is_pooled else names
        self.encoder = ", ".join(dict.fromkeys(study.data.space.encoder for study in studies))
        self.cells: dict[tuple[str, str], Cell] = {}
        self.pictures: list[str] = []

    def configs(self, study: Study) -> list[Config]:
        return [replace(study.config, solver=self.solver, seed=seed) for seed in range(self.seeds)]

    def add(self, row: str, column: str, measure: Measure, interval: bool = False) -> bool:
        """Fill a cell with the measure's mean over the seeds, and return whether there is one."""

        def fill() -> None:
            values = [[measure(study, c) for c in self.configs(study)] for study in self.studies]
            if not any(value is None for by_seed in values for value in by_seed):
                self.cells[row, column] = summary(values, interval)

        self.attempt(row, column, fill)
        return "mean" in self.cells.get((row, column), {})

    def add_difference(self, row: str, column: str, first: Measure, second: Measure) -> None:
        """Fill a cell with one accuracy less another, and the paired 95% interval."""
        self.add(row, column, lambda *fit: first(*fit) - second(*fit), interval=True)

    def attempt(self, row: str, column: str, work: Callable[[], object]) -> None:
        """Do the work. If it cannot be done, this cell says why."""
        try:
            self.study.store.attempt(f"{self.name}, {self.solver} solver: {row}, {column}", work)
        except NotMeasured as reason:
            self.cells[row, column] = {"why_not": str(reason)}

    def csv_rows(self) -> Iterator[list[object]]:
        for (row, column), cell in self.cells.items():
            line = cell | self._published.get((row, column), {})
            values = (line.get(name, "") for name in CSV_COLUMNS[5:])
            rounded = (round(value, 3) if isinstance(value, float) else value for value in values)
            yield [self.name, self.solver, self.encoder, row, column, *rounded]

    def markdown(self) -> list[str]:
        """The table's blocks of Markdown. Why a figure is missing goes in a numbered note."""
        rows, columns = (list(dict.fromkeys(names)) for names in zip(*self.cells, strict=True))
        notes: dict[str, int] = {}

        def shown(row: str, column: str) -> str:
            if not (cell := self.cells.get((row, column))):
                return ""
            if "why_not" in cell:
                text = f"not measured ({notes.setdefault(cell['why_not'], len(notes) + 1)})"
            elif "text" in cell:
                text = plain(cell["text"])
            elif "low" in cell:
                text = "{mean:+.1f} [{low:+.1f}, {high:+.1f}]".format_map(cell)
            elif cell.get("deviation"):
                text = "{mean:.1f} ± {deviation:.1f}".format_map(cell)
            else:
                text = f"{cell['mean']:.1f}"
            published = self._published.get((row, column))
            return f"{text} (paper: {published['paper']})" if published else text

        lines = [[plain(row), *(shown(row, column) for column in columns)] for row in rows]
        for why_not in notes:
            log.warning("Some of %s is not measured: %s.", self.experiment, why_not)
        return [
            f"## {plain(self.name)}, {self.solver} solver",
            plain(" ".join(self._about())),
            hub.table(["", *map(plain, columns)], lines),
            *(f"{number}. {plain(why_not)}" for why_not, number in notes.items()),
            *(f"![{name}]({name})" for name in self.pictures),
        ]

    def _about(self) -> Iterator[str]:
        """Sentences on what the figures were measured on."""
        study, data = self.study, self.study.data
        yield f"Encoder: {self.encoder}. Seeds: {self.seeds}."
        if not self.is_pooled:
            val, test = len(data.unseen("val")), len(study.held_out)
            yield (
                f"Embedded in the {data.space.mode} mode. {len(data.class_names)} classes, and "
                f"{len(data.candidates)} candidates; {len(data.suggested)} classes have theirs "
                f"from the bundled vocabulary. Pictures: {len(data.splits['train'])} training, "
                f"{val} validation, {test} test; scored on the test ones."
            )
            if left_out := len(data.splits["val"]) + len(data.splits["test"]) - val - test:
                yield f"{left_out} held-out pictures are left out, as copies or unconfirmed."
        if study.quick:
            yield "A quick run: no method is tuned or trained to its end."
        if published := next(iter(self._published.values()), None):
            yield "The paper's figures are for {paper_encoder} on {paper_data}.".format(**published)

    @cached_property
    def _published(self) -> dict[tuple[str, str], Cell]:
        """The paper's cells for this experiment. Some are for one data set, or for "several"."""
        name = "several" if self.is_pooled else spelling(self.name)
        return {
            (line["row"], line["column"]): line
            for line in csv.DictReader(PUBLISHED.read_text("utf-8").splitlines())
            if line["experiment"] == self.experiment and spelling(line["only_for"]) in ("", name)
        }


def summary(values: Sequence[Sequence[Any]], interval: bool = False) -> Cell:
    """One cell from values by data set and seed. Data sets count alike.

    Settings are the first seed's. The `interval` comes from resampling each set's pictures.
    """
    if isinstance(first := values[0][0], dict):
        return {"text": ", ".join(f"{name} {value:.2g}" for name, value in first.items()) or "none"}
    if isinstance(first, str):
        return {"text": "; ".join(dict.fromkeys(values[0]))}
    sets = [np.reshape(by_seed, (len(by_seed), -1)) for by_seed in values]
    by_seed = np.mean([points.mean(1) for points in sets], 0)
    cell: Cell = {"mean": by_seed.mean(), "seeds": len(by_seed)}
    if len(by_seed) > 1:
        cell["deviation"] = by_seed.std(ddof=1)
    if interval:
        cell["low"], cell["high"] = bootstrap(
            [points.mean(0) for points in sets],
            lambda *draws, axis: np.mean([draw.mean(axis) for draw in draws], 0),
            batch=100,
            method="percentile",
            rng=0,
        ).confidence_interval
    return cell


def plain(text: str) -> str:
    """The text, escaped so that Markdown shows it as it is."""
    return re.sub(r"[\\`*_\[\]<>|&$~#]", r"\\\g<0>", " ".join(text.split()))
