"""The interpretability figures of one setting, over the seeds."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hybridcbm.method.trained import Model
from hybridcbm.research import headings
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.runner import Runner
from hybridcbm.research.values import Value
from hybridcbm.workbench.evaluation import interpretability
from hybridcbm.workbench.evaluation.interpretability import Judged

log = logging.getLogger(__name__)
JUDGED = (
    "A judged figure is the judge's share of yes, in percent. *Shuffled* gives each class the "
    "concepts of another, and *undecided* counts the replies that were neither yes nor no. With "
    "the `paper` solver a dynamic concept's name is the translator's greedy output, as in the "
    "paper. With `fast` it is the model's own name."
)
NO_PICTURES = "stored embeddings come with no pictures to show"


def as_named_in_the_paper(model: Model, runner: Runner) -> Model:
    """A model of the `paper` solver, with the translator's raw output for its names.

    Our own naming picks among phrases that are true of the class, which would flatter even noise.
    """
    rows, translator = np.flatnonzero(model.bank.is_dynamic), runner.study.translator
    if model.config.solver != "paper" or translator is None or len(rows) == 0:
        return model
    entries = list(model.bank.entries)
    for row, text in zip(rows, translator.translate(model.bank.vectors[rows]), strict=True):
        entries[row] = replace(entries[row], text=text, origin="provisional", likeness=False)
    return replace(model, bank=replace(model.bank, entries=tuple(entries)))


def sampled_classes(runner: Runner, count: int | None) -> list[int]:
    """The same classes in every run, and fewer are a subset of more."""
    order = np.random.default_rng(0).permutation(len(runner.study.data.class_names))
    return sorted(order[:count].tolist())


def sampled_pictures(runner: Runner, classes: Sequence[int]) -> list[int]:
    """One held-out row for each of the classes that has any."""
    held_out = runner.study.held_out
    return np.flatnonzero((held_out.ranks(0) == 0) & np.isin(held_out.labels, classes)).tolist()


@dataclass(frozen=True, eq=False)
class Inspection:
    """Each method gives some columns of a row, for the static or the dynamic concepts."""

    plan: Plan
    runner: Runner
    kind: str
    settings: dict[str, Any]

    def geometry(self) -> dict[str, Value]:
        def value(measure: Callable[[Model, str], float | None]) -> Value:
            if isinstance(self._models, str):
                return Value(why_not=self._models)
            found = [measure(model, self.kind) for model in self._models]
            return _value(found, f"too few classes have {self.kind} concepts")

        return {
            headings.PURITY: value(interpretability.purity),
            headings.SEPARATION: value(interpretability.separation),
        }

    def semantics(self) -> dict[str, Value]:
        judge = self.plan.text_judge
        classes = sampled_classes(self.runner, self.plan.judged_classes)
        return self._judged(
            headings.SEMANTICS,
            lambda model: interpretability.semantics(model, self.kind, judge, classes),
        )

    def precision(self) -> dict[str, Value]:
        held_out, judge = self.runner.study.held_out, self.plan.picture_judge
        if held_out.files is None:
            return self._judged(headings.PRECISION, lambda _: Judged(why_not=NO_PICTURES))
        rows = sampled_pictures(self.runner, sampled_classes(self.runner, self.plan.judged_classes))
        shown = [(held_out.file(r), held_out.vectors[r], int(held_out.labels[r])) for r in rows]
        return self._judged(
            headings.PRECISION,
            lambda model: interpretability.precision_at_t(model, self.kind, judge, shown),
        )

    @cached_property
    def _models(self) -> list[Model] | str:
        """One model a seed, or why not."""
        configs = [self.runner.config(seed=seed, **self.settings) for seed in self.plan.seeds]
        try:
            return [as_named_in_the_paper(self.runner.model(c), self.runner) for c in configs]
        except Exception as error:  # The other results must go on.
            return f"it failed: {self.runner.store.failed(self.runner.title(configs[0]), error)}"

    def _judged(self, name: str, ask: Callable[[Model], Judged]) -> dict[str, Value]:
        if isinstance(self._models, str):
            return {name: Value(why_not=self._models)}
        title = f"{self.runner.title(self._models[0].config)}, {self.kind} concepts"
        try:
            found = [ask(model) for model in self._models]
        except Exception as error:
            why = self.runner.store.failed(f"{title}, {name}", error)
            return {name: Value(why_not=f"it failed: {why}")}
        if why_not := next((each.why_not for each in found if each.why_not), None):
            log.warning("%s: %s is not measured: %s.", title, name, why_not)
            return {name: Value(why_not=why_not)}
        undecided, asked = sum(each.undecided for each in found), sum(each.asked for each in found)
        return {
            name: _value([each.value for each in found], "the judge did not answer"),
            f"{name}, shuffled": _value([each.shuffled for each in found], "nothing to shuffle"),
            f"{name}, undecided": Value(text=f"{undecided} of {asked}"),
        }


def _value(found: Sequence[float | None], why_not: str) -> Value:
    """One figure a seed, unless any is missing."""
    known = tuple(value for value in found if value is not None)
    return Value(known) if len(known) == len(found) else Value(why_not=why_not)
