"""All the phrases that one fit can draw on, each with its support in each class."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hybridcbm.concepts import wording
from hybridcbm.concepts.relevance import Relevance, best, relevance
from hybridcbm.model.data import Phrases
from hybridcbm.model.memo import Value
from hybridcbm.model.problem import Problem

# A class may choose among this many names for each of its dynamic concepts.
_CHOICES = 3


@dataclass(frozen=True, eq=False)
class NamePool:
    """The candidates, followed by the other `names` that dynamic concepts may take."""

    problem: Problem
    names: Phrases

    @cached_property
    def phrases(self) -> Phrases:
        return self.problem.data.candidates.plus(self.names)

    @cached_property
    def support(self) -> Relevance:
        return self._once("support", lambda: relevance(self.problem, self.phrases))

    @cached_property
    def mentions(self) -> Tensor:
        return self._by_words(wording.mentions)

    @cached_property
    def _restates(self) -> Tensor:
        return self._by_words(wording.restates)

    def _by_words(self, marks: Callable[[Sequence[str], tuple[str, ...]], np.ndarray]) -> Tensor:
        given = self.problem.data.class_names, self.phrases.texts
        return self._once(
            marks.__name__, lambda: torch.tensor(marks(*given), device=self.problem.device)
        )

    def _once(self, name: str, compute: Callable[[], Value]) -> Value:
        return self.problem.once(name, compute, self.phrases.texts)

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return {text: row for row, text in enumerate(self.phrases.texts)}

    @cached_property
    def apt(self) -> Tensor:
        """Classes by phrases: those that are fit to be shown as a learned concept's name."""
        return (self.support.on_subject | self._built) & (self.support.shown > 0)

    @cached_property
    def _built(self) -> Tensor:
        """Classes by phrases: the names that were built on the class's own."""
        built, proposals = torch.zeros_like(self.mentions), self.problem.data.proposals
        for text, classes in zip(proposals.texts, proposals.classes, strict=True):
            if classes and text in self._row_of:
                built[list(classes), self._row_of[text]] = True
        return built

    def rows(self, texts: Collection[str]) -> list[int]:
        return [self._row_of[text] for text in texts]

    def __contains__(self, text: str) -> bool:
        return text in self._row_of

    def fitting(self, static: Collection[str]) -> Tensor:
        """Classes by phrases: those that may name one of the class's dynamic concepts."""
        problem, support = self.problem, self.support
        count = problem.config.dynamic_per_class
        usable = torch.zeros_like(self.mentions)
        usable[:, self.rows(self.names.texts)] = True
        usable[:, : len(problem.data.candidates)] |= problem.tensor(problem.open_candidates).bool()
        usable &= ~self._built.any(0)
        usable |= self._built & problem.config.grounded
        barred = self._restates.clone()
        barred[:, self.rows(static)] = True
        # The class's bare name and the static phrases serve only when nothing else is left.
        usable &= ~barred | ~(usable & ~barred).any(1, keepdim=True)
        # A class that little is true of still needs starting points, and takes the best there are.
        vouched = usable & self.apt & (support.vouched | self._built)
        chosen = best(support.fit, _CHOICES * count, vouched)
        return chosen | best(support.fit + 100 * chosen + 10 * self.apt, count, usable)
