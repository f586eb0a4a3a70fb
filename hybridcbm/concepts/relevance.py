"""Which phrases are true of which class.

The encoder's score rises with a phrase for many reasons besides the thing being there. So a
phrase needs two kinds of support: the class's pictures must show it, and it must agree with what
the class's name and candidates say, which keeps it to the user's subject.
"""

from collections import Counter
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.concepts import wording
from hybridcbm.model.data import Phrases
from hybridcbm.model.problem import Problem

_LEAST_SHOWN = 0.5
_LEVEL, _SAID = 0.5, 1.5
_FOREIGN, _COLOUR = 0.4, 0.5
_STRICTNESS, RULED_OUT = 20, -4
_BENCHMARK, _RAISED_MOST = 20, 100
_VOTERS, _ENOUGH_VOTES = 20, 0.6
_SMALL_PART = 0.5
_PLAIN_FIT, _PLAIN_PHRASES = 1.0, 1
_ANY_SUBJECTS_VOTE = 0.3
_TRUSTED_CANDIDATES = 12
_WIDESPREAD = 0.25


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

    @property
    def is_shown(self) -> Tensor:
        return self.shown > _LEAST_SHOWN

    def take(self, columns: list[int] | slice) -> "Relevance":
        return Relevance(self.shown[:, columns], self.fit[:, columns])


def relevance(problem: Problem, phrases: Phrases) -> Relevance:
    """`phrases` begin with the candidates."""
    moments = problem.moments
    vectors = problem.tensor(phrases.vectors)
    vectors /= vectors.norm(dim=1, keepdim=True).clamp(min=1e-12)
    lift = moments.offsets @ vectors.T
    shown = lift / _spreads(problem, vectors, lift)
    level = lift + vectors @ moments.mean
    fit = _standard(shown) + _LEVEL * _standard(level)
    fit += _SAID * _standard(_said(problem, vectors, shown))
    fit /= fit.topk(min(_BENCHMARK, len(phrases))).values.mean(1, keepdim=True).clamp(min=1e-6)
    fit -= _foreignness(problem, phrases, level)
    doubt = _COLOUR * _colour_doubt(problem, phrases, shown, fit)
    # A bare colour suits any subject, so the pictures alone may vouch for it. This is how one
    # that no candidate mentions is found.
    plain = problem.tensor(wording.is_only_a_colour(phrases.texts)).bool()
    seen = _PLAIN_FIT * shown / shown.amax(1, keepdim=True).clamp(min=1e-6) - doubt
    vouched = Relevance(shown, seen).best(_PLAIN_PHRASES, plain.expand_as(seen))
    vouched[list(problem.data.suggested)] = False
    return Relevance(shown, torch.maximum(fit - doubt, seen.where(vouched, -torch.inf)))


def _foreignness(problem: Problem, phrases: Phrases, level: Tensor) -> Tensor:
    """Suggested candidates are a weak guide, so they are held to strictly: a phrase may use only
    their words, and must describe the pictures as well as the least of them."""
    foreign = problem.tensor(wording.foreign_words(_familiar_words(problem), phrases.texts))
    if suggested := list(problem.data.suggested):
        own = problem.tensor(problem.data.candidates.membership(problem.class_count)).bool()
        least = level[:, : own.shape[1]].masked_fill(~own, torch.inf).amin(1, keepdim=True)
        foreign[suggested] = _STRICTNESS * (foreign + (level < least))[suggested]
    return _FOREIGN * foreign


def _colour_doubt(problem: Problem, phrases: Phrases, shown: Tensor, fit: Tensor) -> Tensor:
    """The encoder binds colours to parts poorly, so only a class's main colours are trusted.

    Even those are doubted on a small part, unless a candidate says so: any red bird has "red legs".
    """
    named = problem.tensor(wording.colours(phrases.texts))
    coloured = named.any(1).expand_as(fit)
    most_shown, best_fitting = (
        Relevance(shown, by).best(_VOTERS, coloured) * shown.clamp(min=0) ** 2
        for by in (shown, fit)
    )
    votes = (_ANY_SUBJECTS_VOTE * most_shown + best_fitting) @ named
    votes /= votes.amax(1, keepdim=True).clamp(min=1e-6)
    small = problem.tensor(wording.names_a_small_part(phrases.texts)) * named.amax(1)
    small[: len(problem.data.candidates)] = 0
    return (1 - (votes / _ENOUGH_VOTES).clamp(max=1)) @ named.T + _SMALL_PART * small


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


def _familiar_words(problem: Problem) -> list[set[str]]:
    """For each class: the words of its name and candidates, and those that many classes use."""
    candidates, names = problem.data.candidates, problem.data.class_names
    own = [[name] for name in names]
    for text, classes in zip(candidates.texts, candidates.classes, strict=True):
        for label in classes or range(len(names)):
            own[label].append(text)
    used = [wording.subject_words(texts) for texts in own]
    counts = Counter(word for each in used for word in each)
    shared = {word for word, count in counts.items() if count >= max(3, _WIDESPREAD * len(names))}
    suggested = set(problem.data.suggested)
    return [each if label in suggested else each | shared for label, each in enumerate(used)]


def _standard(values: Tensor) -> Tensor:
    spread = values.std(1, keepdim=True, correction=0).clamp(min=1e-12)
    return (values - values.mean(1, keepdim=True)) / spread
