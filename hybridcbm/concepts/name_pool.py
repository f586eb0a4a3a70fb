"""All the phrases that one fit can draw on, each with its support in each class."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from hybridcbm.concepts import wording
from hybridcbm.concepts.relevance import RULED_OUT, Relevance, relevance
from hybridcbm.model.data import Phrases
from hybridcbm.model.problem import Problem

# A class may choose among this many names for each of its dynamic concepts.
_FEWEST, _MOST = 2, 5
_LEAST_SHARE_OF_BEST = 0.65
_CONSIDERED, _A_HEAD_NOUN = 30, 2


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
        return relevance(self.problem, self.phrases)

    @cached_property
    def mentions(self) -> Tensor:
        found = wording.mentions(self.problem.data.class_names, self.phrases.texts)
        return self.problem.tensor(found).bool()

    @cached_property
    def heads(self) -> Tensor:
        return self.problem.tensor(wording.head_nouns(self.phrases.texts)).long()

    @cached_property
    def _restates(self) -> Tensor:
        found = wording.restates(self.problem.data.class_names, self.phrases.texts)
        return self.problem.tensor(found).bool()

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return {text: row for row, text in enumerate(self.phrases.texts)}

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
        if suggested := list(problem.data.suggested):
            # Remembered phrases come from every subject, and were not vetted as these were.
            usable[suggested] = False
            written = [text for text in problem.data.proposals.texts if text in self._row_of]
            vetted = self.rows([*problem.data.candidates.texts, *written])
            usable[torch.tensor(suggested)[:, None], vetted] = True
        proposals = problem.data.proposals
        for text, classes in zip(proposals.texts, proposals.classes, strict=True):
            if classes and text in self._row_of:  # It was built on a class's name.
                row = self._row_of[text]
                usable[:, row] = False
                usable[list(classes), row] = problem.config.grounded
        barred = self._restates.clone()
        barred[:, self.rows(static)] = True
        # The class's bare name and the static phrases serve only when nothing else is left.
        usable &= ~barred | ~(usable & ~barred).any(1, keepdim=True)
        varied = self._varied(usable)
        if suggested:  # Better five ways to say "red fruit" than one that is ruled out.
            passing = usable & (support.fit > RULED_OUT)
            enough = varied & passing
            enough = enough.where(enough.sum(1, keepdim=True) >= 2 * count, passing)
            varied[suggested] = (enough | support.best(count, usable))[suggested]
        usable = varied

        third_best = (
            support.fit.masked_fill(~usable, 0).topk(min(3, usable.shape[1])).values[:, -1:]
        )
        good = usable & support.is_shown & (support.fit >= _LEAST_SHARE_OF_BEST * third_best)
        # A class that little is true of still needs names: it takes the best that there are.
        graded = Relevance(support.shown, support.fit + 2 * (support.shown > 0))
        return support.best(_MOST * count, good) | graded.best(_FEWEST * count, usable)

    def _varied(self, usable: Tensor) -> Tensor:
        """Keep a head noun's best phrases only, or a class gets five ways to say "black bird"."""
        count = self.problem.config.dynamic_per_class
        fit = self.support.fit.masked_fill(~usable, -torch.inf)
        best = fit.topk(min(_CONSIDERED * count, fit.shape[1])).indices
        heads = self.heads[best]
        betters = (heads[:, :, None] == heads[:, None]).tril(-1).sum(2)
        varied = torch.zeros_like(usable).scatter_(1, best, betters < _A_HEAD_NOUN) & usable
        return varied.where(varied.sum(1, keepdim=True) >= count, usable)
