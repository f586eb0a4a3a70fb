"""What held-out pictures decide: how sure the model may be, and whether parts are enough."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.model.data import FEW_PICTURES
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import tensor
from hybridcbm.model.trained import Fit
from hybridcbm.solvers.fast.whole import teacher_of, with_overall_looks

_SCALES = [2 ** (step / 3) for step in range(-12, 7)]
# The share of the logits that the overall looks may have, the least first.
_SHARES = (0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)


class _Answers(NamedTuple):
    """Logits on held-out pictures: the concepts', and the teacher's if it may have a say."""

    own: Tensor
    teachers: Tensor
    labels: Tensor

    def mixed(self, share: float) -> Tensor:
        return torch.lerp(self.own, self.teachers, share)

    def right(self, share: float) -> Tensor:
        return self.mixed(share).argmax(1) == self.labels


def calibrated(problems: Sequence[Problem], fits: Sequence[Fit], may_add_looks: bool) -> list[Fit]:
    """The first problem is the model's own, and goes by all the held-out pictures.

    A fold goes by the other folds' pictures and never by its own, so its figure stays fair.
    """
    pairs = list(zip(problems, fits, strict=True))
    has_looks = [problem.has_regions and fit.bank.is_overall_look.any() for problem, fit in pairs]
    answers = [_answers(*pair, with_teacher=may_add_looks or any(has_looks)) for pair in pairs]
    results = []
    for at, (problem, (bank, head)) in enumerate(pairs):
        others = (each for other, each in enumerate(answers) if at == 0 or other != at)
        evidence = _Answers(*map(torch.cat, zip(*others, strict=True)))
        share = 0.0
        if may_add_looks or has_looks[at]:
            share = _share_of_looks(problem, evidence, _SHARES[1:] if has_looks[at] else _SHARES)
        scale, _ = _scale(problem, evidence, share)
        own = scale * (1 - share)
        fit = Fit(bank, replace(head, weights=own * head.weights, bias=own * head.bias))
        results.append(
            with_overall_looks(problem, fit, scale * share, may_add_looks) if share else fit
        )
    return results


def _answers(problem: Problem, fit: Fit, with_teacher: bool) -> _Answers:
    pictures = problem.held_out
    own = tensor(fit.logits(pictures))
    teachers = teacher_of(problem).logits(problem.centred(pictures)).cpu() if with_teacher else own
    return _Answers(own, teachers, torch.tensor(pictures.labels).long())


def _share_of_looks(problem: Problem, answers: _Answers, shares: Sequence[float]) -> float:
    """A part can be checked by eye and a look cannot, so looks get the least share that will do.

    That is the least one which is not measurably less accurate than the best.
    """
    shots = float(np.median(np.bincount(problem.data.splits["train"].labels)))
    # With few pictures, parts cannot be judged, and the classes' names know more than they do.
    shares = [share for share in shares if share >= 1 - shots / FEW_PICTURES]
    best = answers.right(min(shares, key=lambda share: _scale(problem, answers, share)[1]))

    def will_do(share: float) -> bool:
        right = answers.right(share)
        lost, gained = int((best & ~right).sum()), int((right & ~best).sum())
        return lost - gained <= 2 * math.sqrt(lost + gained)

    return next(filter(will_do, shares))


def _scale(problem: Problem, answers: _Answers, share: float) -> tuple[float, float]:
    """The factor on the logits with the least log loss, and that loss.

    A penalty keeps the factor near 1 when there are few pictures to judge by.
    """
    if len(answers.labels) == 0:
        return 1, 0
    logits, importance = answers.mixed(share), problem.importance(answers.labels)
    losses = {
        scale: float(importance @ F.cross_entropy(scale * logits, answers.labels, reduction="none"))
        + math.log2(scale) ** 2
        for scale in _SCALES
    }
    return min(losses.items(), key=lambda pair: pair[1])
