"""What held-out pictures decide: how sure the model may be, and whether parts are enough."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import tensor
from hybridcbm.model.trained import Fit
from hybridcbm.solvers.fast.weights import overall_looks
from hybridcbm.solvers.fast.whole import teacher_of, with_overall_looks

_FACTORS = [2 ** (step / 3) for step in range(-12, 7)]
# With fewer pictures a class, parts cannot be judged, and the classes' names know more than they.
_FEWEST_FOR_PARTS = 6


class _Answers(NamedTuple):
    """Logits on held-out pictures: the concepts', and the teacher's if it may have a say."""

    own: Tensor
    teachers: Tensor
    labels: Tensor


class _Factors(NamedTuple):
    own: float
    teachers: float

    def logits(self, answers: _Answers) -> Tensor:
        return self.own * answers.own + self.teachers * answers.teachers


def calibrated(problems: Sequence[Problem], fits: Sequence[Fit], may_add_looks: bool) -> list[Fit]:
    """The first problem is the model's own, and goes by all the held-out pictures.

    A fold goes by the other folds' pictures and never by its own, so its figure stays fair.
    """
    has_looks = [
        overall_looks(problem, fit.bank).any() for problem, fit in zip(problems, fits, strict=True)
    ]
    asks_teacher = may_add_looks or any(has_looks)
    answers = [_answers(*pair, asks_teacher) for pair in zip(problems, fits, strict=True)]
    results = []
    for at, (problem, (bank, head)) in enumerate(zip(problems, fits, strict=True)):
        others = (each for other, each in enumerate(answers) if at == 0 or other != at)
        evidence = _Answers(*map(torch.cat, zip(*others, strict=True)))
        factors = _best(problem, evidence, [_Factors(own, 0) for own in _FACTORS], _Factors(1, 0))
        if may_add_looks or has_looks[at]:
            both = _best_mix(problem, evidence)
            factors = (
                both if has_looks[at] or _needs_looks(problem, evidence, factors, both) else factors
            )
        fit = Fit(
            bank, replace(head, weights=factors.own * head.weights, bias=factors.own * head.bias)
        )
        results.append(
            with_overall_looks(problem, fit, factors.teachers, may_add_looks)
            if factors.teachers
            else fit
        )
    return results


def _answers(problem: Problem, fit: Fit, with_teacher: bool) -> _Answers:
    pictures = problem.held_out
    own = tensor(fit.logits(pictures))
    teachers = teacher_of(problem).logits(problem.centred(pictures)).cpu() if with_teacher else own
    return _Answers(own, teachers, torch.tensor(pictures.labels).long())


def _trust_in_parts(problem: Problem) -> float:
    shots = float(np.median(np.bincount(problem.data.splits["train"].labels)))
    return min(1, shots / _FEWEST_FOR_PARTS)


def _best_mix(problem: Problem, answers: _Answers) -> _Factors:
    trust, mixes = (
        _trust_in_parts(problem),
        [_Factors(*pair) for pair in product(_FACTORS[::2], repeat=2)],
    )
    return _best(problem, answers, mixes, usual=_Factors(trust**2 / 2, 1 - trust / 2))


def _needs_looks(problem: Problem, answers: _Answers, alone: _Factors, both: _Factors) -> bool:
    """A part can be checked by eye and a look cannot, so looks must gain more than chance would."""
    if _trust_in_parts(problem) < 1 or len(answers.labels) == 0:
        return True
    before, after = (each.logits(answers).argmax(1) == answers.labels for each in (alone, both))
    gained, lost = int((after & ~before).sum()), int((before & ~after).sum())
    return gained - lost > 2 * math.sqrt(gained + lost)


def _best(
    problem: Problem, answers: _Answers, choices: Sequence[_Factors], usual: _Factors
) -> _Factors:
    """By log loss. Few pictures leave the factors near their usual values."""
    if len(answers.labels) == 0:
        return usual
    importance = problem.importance(answers.labels)

    def loss(factors: _Factors) -> float:
        errors = F.cross_entropy(factors.logits(answers), answers.labels, reduction="none")
        doublings = (math.log2(own / its) for own, its in zip(factors, usual, strict=True) if its)
        return float(importance @ errors) + sum(each**2 for each in doublings)

    return min(choices, key=loss)
