"""What held-out pictures decide: how sure a model may be, and how much evidence an answer needs."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from scipy.special import expit
from torch import Tensor

from hybridcbm.budgets import LARGE_SAMPLE, SAMPLE
from hybridcbm.encoders.space import tensor
from hybridcbm.method.held_out import Trial, for_choosing
from hybridcbm.method.model import Fit, Head
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.problem import Problem
from hybridcbm.method.trained import Model

_SCALES = [2 ** (step / 6) for step in range(-24, 19)]
# The most that a class's size adds to its logit or takes from it. Alone, that is never over 73%.
_MOST_BIAS = 0.5
# With no pictures of other things, this share of a model's own may lack the evidence for a class.
_UNFOUNDED = 0.02
# With no picture to hold out, the few that there are will have been fitted far too well.
_UNTRIED_SCALE = 0.5
# Beside a held-out picture. The pull keeps classes that are never mistaken from infinite logits.
_A_TRAINING_PICTURE, _PULL = 0.1, 0.02


def calibrated_heads(problems: Sequence[Problem], fits: Sequence[Fit]) -> list[Head]:
    """The fits' heads, with the scale of logits that suits held-out pictures, and a bounded bias.

    The first is the model's own, and goes by all of those pictures. A fold goes by the other folds'
    pictures and never by its own, so its figure stays fair.
    """
    logits = [tensor(fit.logits(each.held_out)) for each, fit in zip(problems, fits, strict=True)]
    truths = [tensor(each.held_out.truth(each.class_count)) for each in problems]
    results = []
    for at, (problem, fit) in enumerate(zip(problems, fits, strict=True)):
        others = [other for other in range(len(fits)) if problem.left_out is None or other != at]
        seen, truth = (
            torch.cat([each[0][:0], *(each[other] for other in others)])
            for each in (logits, truths)
        )
        if problem.data.is_multi_label:
            scale, bias = _scale_and_thresholds(problem, fit, seen, truth)
        else:
            scale, bias = _scale(seen, truth), _bias_by_size(problem)
        results.append(replace(fit.head, weights=scale * fit.head.weights, bias=bias))
    return results


def least_evidence(model: Model) -> float:
    """What the concepts must add to a class's logit, for the picture to be of that class at all.

    Pictures of no class raise it: to above them, as far as that costs few of the model's own.
    """

    def evidence(fit: Fit, pictures: FeatureSet) -> np.ndarray:
        logits = fit.logits(pictures)
        return logits.max(1) - fit.head.bias[logits.argmax(1)]

    held_out = for_choosing(model)
    trials = (
        held_out.trials
        if held_out
        else [Trial(model.fit, *[model.training_pictures.sample(SAMPLE)] * 2)]
    )
    own = np.concatenate([evidence(e.fit, e.pictures.sample(LARGE_SAMPLE)) for e in trials])
    if not model.data.others:
        return min(0.0, float(np.quantile(own, _UNFOUNDED, method="higher")) - 1e-4)
    # New pictures of no class will score higher than those that the model learnt from.
    others = evidence(model.fit, model.data.others)
    return max(0.0, float(np.quantile(others, 0.9) + np.quantile(own, 0.1)) / 2)


def _scale(logits: Tensor, truth: Tensor) -> float:
    """The factor with the least log loss. A penalty keeps it near 1 if pictures are few."""
    labels = truth.argmax(1)

    def loss(scale: float) -> float:
        errors = F.cross_entropy(scale * logits, labels, reduction="sum")
        return float(errors) + math.log2(scale) ** 2

    return min(_SCALES, key=loss) if len(labels) else _UNTRIED_SCALE


def _bias_by_size(problem: Problem) -> np.ndarray:
    counts = np.log(np.bincount(problem.data.splits["train"].labels))
    bias = (counts - counts.mean()).clip(-_MOST_BIAS, _MOST_BIAS).astype(np.float32)
    return bias * (not problem.config.balanced)


def _scale_and_thresholds(
    problem: Problem, fit: Fit, logits: Tensor, truth: Tensor
) -> tuple[float, np.ndarray]:
    """A factor, and a bias for each class, under which a class is found from a logit of zero up.

    No bias is positive, so a class needs evidence. Training pictures count for a little, which
    decides for a class that has no held-out picture.
    """
    train = problem.train.once_each().sample(SAMPLE)
    evidence = torch.cat([logits, tensor(fit.logits(train))]).numpy()
    is_there = np.concatenate([truth.numpy(), train.truth(problem.class_count)])
    counts = np.repeat([1, _A_TRAINING_PICTURE], [len(logits), len(train)])[:, None]

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        own = values[0] * evidence + values[1:]
        errors, slopes = np.logaddexp(0, own) - is_there * own, counts * (expit(own) - is_there)
        total = (counts * errors).sum() + _PULL * values @ values
        return total, np.append((slopes * evidence).sum(), slopes.sum(0)) + 2 * _PULL * values

    bounds = [(_SCALES[0], _SCALES[-1]), *[(None, -_MOST_BIAS)] * problem.class_count]
    start = np.append(1, -np.ones(problem.class_count))
    best = minimize(loss, start, jac=True, bounds=bounds).x
    return float(best[0]), best[1:].astype(np.float32)
