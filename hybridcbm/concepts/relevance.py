"""Which phrases are true of which class.

The encoder's score rises with a phrase for many reasons besides the thing being there. So a
phrase needs two kinds of support: the class's pictures must show it, and it must agree with what
the class's name and candidates say, which keeps it to the user's subject.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.concepts import wording
from hybridcbm.model.data import Phrases
from hybridcbm.model.problem import Problem

_SAID, _FOREIGN_WORD, _DOUBTED_COLOUR = 1.5, 0.4, 0.5
_BEST, _RAISED_MOST, _TRUSTED_CANDIDATES = 20, 100, 12
_ENOUGH_VOTES = 0.6


@dataclass(frozen=True, eq=False)
class Relevance:
    """Classes by phrases. `shown` is the class's mean score, in standard deviations above all
    pictures'. `fit` is about 1 for a phrase that is as well supported as the class's best."""

    shown: Tensor
    fit: Tensor

    def best(self, count: int, among: Tensor | None = None) -> Tensor:
        """Mark each class's `count` most fitting phrases."""
        among = torch.ones_like(self.fit, dtype=torch.bool) if among is None else among
        top = self.fit.masked_fill(~among, -torch.inf).topk(min(count, among.shape[1])).indices
        return torch.zeros_like(among).scatter_(1, top, True) & among

    def take(self, columns: list[int] | slice) -> "Relevance":
        return Relevance(self.shown[:, columns], self.fit[:, columns])


def relevance(problem: Problem, phrases: Phrases) -> Relevance:
    """`phrases` begin with the candidates."""
    moments = problem.moments
    vectors = problem.tensor(phrases.vectors)
    vectors /= vectors.norm(dim=1, keepdim=True).clamp(min=1e-12)
    lift = moments.offsets @ vectors.T
    shown = lift / _spreads(problem, vectors, lift)
    fit = _standard(shown) + _SAID * _standard(_said(problem, vectors, shown))
    fit /= fit.topk(min(_BEST, len(phrases))).values.mean(1, keepdim=True).clamp(min=1e-6)
    fit -= _FOREIGN_WORD * problem.tensor(wording.foreign_words(_own_words(problem), phrases.texts))
    return Relevance(shown, fit - _DOUBTED_COLOUR * _colour_doubt(problem, phrases, shown, fit))


def _colour_doubt(problem: Problem, phrases: Phrases, shown: Tensor, fit: Tensor) -> Tensor:
    """The encoder binds colours to parts poorly, so only a class's main colours are trusted."""
    named = problem.tensor(wording.colours(phrases.texts))
    voters = Relevance(shown, fit).best(_BEST, named.any(1).expand_as(fit))
    votes = (voters * shown.clamp(min=0) ** 2) @ named
    votes /= votes.amax(1, keepdim=True).clamp(min=1e-6)
    return (1 - (votes / _ENOUGH_VOTES).clamp(max=1)) @ named.T


def _own_words(problem: Problem) -> list[set[str]]:
    """For each class, the words of its name and of its candidates."""
    texts = np.array(problem.data.candidates.texts, object)
    pairs = zip(problem.data.class_names, problem.open_candidates, strict=True)
    return [wording.subject_words([name, *texts[own]]) for name, own in pairs]


def _spreads(problem: Problem, vectors: Tensor, lift: Tensor) -> Tensor:
    """Exact for the phrases that some class raises most, and estimated for the many others."""
    between = problem.moments.shares @ lift.square()
    exact = lift.topk(min(_RAISED_MOST, len(vectors))).indices.unique()
    measured = problem.moments.spread(vectors[exact])
    spreads = (between + (measured.square() - between[exact]).median()).clamp(min=1e-20).sqrt()
    return spreads.index_put((exact,), measured)


def _said(problem: Problem, vectors: Tensor, shown: Tensor) -> Tensor:
    """Likeness to the class's name and to those of its candidates that its pictures bear out."""
    candidates = problem.data.candidates
    described, shown = vectors[: len(candidates)], shown[:, : len(candidates)]
    listed = problem.tensor(candidates.membership(problem.class_count)).bool()
    trusted = Relevance(shown, shown).best(_TRUSTED_CANDIDATES, listed).float()
    gist = (trusted @ described + 2 * problem.class_names) / (trusted.sum(1, keepdim=True) + 2)
    centre = vectors.mean(0)
    direction = F.normalize(gist - centre)
    # Cosines about the centre, without a centred copy of every phrase.
    lengths = (1 - 2 * (vectors @ centre) + centre @ centre).clamp(min=1e-6).sqrt()
    return (direction @ vectors.T - (direction @ centre)[:, None]) / lengths


def _standard(values: Tensor) -> Tensor:
    spread = values.std(1, keepdim=True, correction=0).clamp(min=1e-12)
    return (values - values.mean(1, keepdim=True)) / spread
