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
from hybridcbm.concepts.visibility import unknown_words
from hybridcbm.model.data import Phrases
from hybridcbm.model.problem import Problem

_SAID, _DOUBTED_COLOUR = 1.5, 2.0
_DOUBTFUL, _UNKNOWN_WORD, _FOREIGN_WORD = 2.0, 0.3, 0.4
_BEST, _RAISED_MOST, _TRUSTED_CANDIDATES = 20, 100, 12
_ENOUGH_VOTES, _SHOWN_ENOUGH, _MOST_UNKNOWN_WORDS = 0.6, 0.5, 2


@dataclass(frozen=True, eq=False)
class Relevance:
    """Classes by phrases.

    `shown` is the class's mean score, in standard deviations above all pictures'. `fit` is about 1
    for a phrase that is as well supported as the class's best. `on_subject` marks those made of
    plain words and those of the class's usual candidates. The `vouched` among them claim nothing
    that those do not, or else are all plain and shown more than any of them.
    """

    shown: Tensor
    fit: Tensor
    on_subject: Tensor
    vouched: Tensor

    def take(self, columns: list[int] | slice) -> "Relevance":
        return Relevance(*(each[:, columns] for each in vars(self).values()))


def best(merit: Tensor, count: int, among: Tensor) -> Tensor:
    """Mark each row's `count` highest."""
    top = merit.masked_fill(~among, -torch.inf).topk(min(count, among.shape[1])).indices
    return torch.zeros_like(among).scatter_(1, top, True) & among


def relevance(problem: Problem, phrases: Phrases) -> Relevance:
    """`phrases` begin with the candidates."""
    moments = problem.moments
    vectors = problem.tensor(phrases.vectors)
    vectors /= vectors.norm(dim=1, keepdim=True).clamp(min=1e-12)
    lift = moments.offsets @ vectors.T
    shown = lift / _spreads(problem, vectors, lift)
    fit = _standard(shown) + _SAID * _standard(_said(problem, vectors, shown))
    fit /= fit.topk(min(_BEST, len(phrases))).values.mean(1, keepdim=True).clamp(min=1e-6)
    data, count = problem.data, len(problem.data.candidates)
    is_doubtful = np.fromiter(map(set(data.doubtful).__contains__, phrases.texts), bool)
    unknown = unknown_words(phrases.texts, data.class_names)
    is_sound = ~is_doubtful & (unknown <= _MOST_UNKNOWN_WORDS)
    usual = problem.open_candidates & is_sound[:count]
    listed = np.array(data.candidates.texts, object)
    said = [[name, *listed[own]] for name, own in zip(data.class_names, usual, strict=True)]
    foreign = wording.foreign_words(list(map(wording.subject_words, said)), phrases.texts)
    on_subject = problem.tensor((foreign == 0) & is_sound).bool()
    listed_best = shown[:, :count].where(problem.tensor(usual).bool(), 0).amax(1, keepdim=True)
    vouched = problem.tensor(wording.rewords(said, phrases.texts)).bool()
    vouched |= (shown > listed_best) & problem.tensor(wording.is_plain(phrases.texts)).bool()
    on_subject &= vouched | (shown > _SHOWN_ENOUGH * listed_best)
    fit -= problem.tensor(_DOUBTFUL * is_doubtful + _UNKNOWN_WORD * unknown)
    named = problem.tensor(wording.colours(phrases.texts))
    votes = _colour_votes(named, shown, fit - _FOREIGN_WORD * problem.tensor(foreign))
    doubt = (1 - (votes / _ENOUGH_VOTES).clamp(max=1)) @ named.T
    is_unsaid = (problem.tensor(usual) @ named[:count] == 0) & (votes < 1)
    on_subject &= is_unsaid.float() @ named.T == 0
    return Relevance(shown, fit - _DOUBTED_COLOUR * doubt, on_subject, on_subject & vouched)


def _colour_votes(named: Tensor, shown: Tensor, fit: Tensor) -> Tensor:
    """Classes by colours, up to 1. The encoder binds colours to parts poorly, so only the main
    colours of a class's best phrases are trusted."""
    voters = best(fit, _BEST, named.any(1).expand_as(fit))
    votes = (voters * shown.clamp(min=0) ** 2) @ named
    return votes / votes.amax(1, keepdim=True).clamp(min=1e-6)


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
    trusted = best(shown, _TRUSTED_CANDIDATES, listed).float()
    gist = (trusted @ described + 2 * problem.class_names) / (trusted.sum(1, keepdim=True) + 2)
    centre = vectors.mean(0)
    direction = F.normalize(gist - centre)
    # Cosines about the centre, without a centred copy of every phrase.
    lengths = (1 - 2 * (vectors @ centre) + centre @ centre).clamp(min=1e-6).sqrt()
    return (direction @ vectors.T - (direction @ centre)[:, None]) / lengths


def _standard(values: Tensor) -> Tensor:
    spread = values.std(1, keepdim=True, correction=0).clamp(min=1e-12)
    return (values - values.mean(1, keepdim=True)) / spread
