"""A dense classifier of whole pictures, quick to fit, which dynamic concepts take after.

It starts from the encoder's zero-shot logits, and adds a linear discriminant and a logistic probe.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import LARGE_SAMPLE, SAMPLE, VALUES_AT_ONCE
from hybridcbm.model.moments import Moments
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.problem import FOLDS, Problem

# The mix before held-out pictures have a say: zero-shot, its constant part, and the discriminant.
_MIX_OF_MANY, _MIX_OF_ONE = (80.0, 40.0, 0.2), (115.0, 70.0, 0.008)
# The longer the embeddings are made, the further the probe may go from zero-shot.
_PROBE_SCALE = 8.0
_PROBE_STEPS = 60


@dataclass(frozen=True, eq=False)
class Teacher:
    """Logits are `(picture - mean) @ weights.T + bias`."""

    weights: Tensor
    bias: Tensor

    def logits(self, centred: Tensor) -> Tensor:
        return F.linear(centred, self.weights, self.bias)


def fit_teacher(problem: Problem) -> Teacher:
    moments = problem.moments
    prior = torch.zeros_like(moments.shares) if problem.config.balanced else moments.shares.log()
    weights, biases = _experts(moments, problem)
    val = problem.validation()
    trials = [(val, weights, biases)]
    if len(val) < SAMPLE:
        trials += [(held_out, *_experts(rest, problem)) for held_out, rest in _folds(problem)]
    mix = _best_mix(problem, trials, prior, _usual_mix(problem), stiffness=1)
    weights, biases = weights * mix[:, None, None], biases * mix[:, None]
    if moments.freedom == 0:
        return Teacher(weights.sum(0), biases.sum(0) + prior)

    # The two make different mistakes, so their mean beats either.
    probe = _shrunk_probe(problem, Teacher(weights[:2].sum(0), biases[:2].sum(0)), prior)
    weights = torch.stack([weights.sum(0), probe.weights])
    biases = torch.stack([biases.sum(0), probe.bias])
    mix = _best_mix(problem, [(val, weights, biases)], prior, (0.5, 0.5), stiffness=20)
    return Teacher(torch.einsum("e,ekd->kd", mix, weights), mix @ biases + prior)


def _usual_mix(problem: Problem) -> tuple[float, ...]:
    """One picture a class says little beside a name, unless the names fail on these pictures."""
    if problem.moments.freedom:
        return _MIX_OF_MANY
    train, classes = problem.train, problem.class_count
    guesses = (problem.tensor(train.vectors) @ problem.class_names.T).argmax(1).cpu().numpy()
    errors = (guesses != train.labels).sum() / (len(train) + 1) * classes / (classes - 1)
    trust = np.clip(2 * (1 - errors), 0.1, 1)
    return tuple(np.multiply(_MIX_OF_ONE, (trust, trust**2, 1)).tolist())


def _shrunk_probe(problem: Problem, zero_shot: Teacher, prior: Tensor) -> Teacher:
    """Logistic regression with its L2 penalty on the distance from the zero-shot classifier."""
    train = problem.train
    if len(train) > (most := max(LARGE_SAMPLE, VALUES_AT_ONCE // problem.class_count)):
        order = np.random.default_rng(problem.config.seed).permutation(len(train))
        train = train.take(np.sort(order[:most]))
    pictures, labels = problem.centred(train), problem.tensor(train.labels).long()
    base, importance = zero_shot.logits(pictures) + prior, problem.importance(labels)
    scale = _PROBE_SCALE / (problem.moments.variance * pictures.shape[1]) ** 0.5
    pictures = F.pad(scale * pictures, (0, 1), value=1)
    change = pictures.new_zeros(problem.class_count, pictures.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([change], max_iter=_PROBE_STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        errors = F.cross_entropy(base + pictures @ change.T, labels, reduction="none")
        value = (importance @ errors + change.square().sum()) / len(labels)
        value.backward()
        return value

    optimizer.step(loss)
    found = change.detach()
    return Teacher(zero_shot.weights + scale * found[:, :-1], zero_shot.bias + found[:, -1])


def _folds(problem: Problem) -> list[tuple[FeatureSet, Moments]]:
    some = problem.train.sample(FOLDS * SAMPLE)
    fold_of = some.folds(FOLDS, problem.config.seed)
    # Each fold costs a pass over the pictures, so only as many are taken as fill a sample.
    count = math.ceil(FOLDS * min(1, SAMPLE / len(some)))
    folds = (some.take(fold_of == fold) for fold in range(count) if (fold_of == fold).any())
    return [(held_out, problem.moments.without(held_out)) for held_out in folds]


def _experts(moments: Moments, problem: Problem) -> tuple[Tensor, Tensor]:
    """Weights and biases of each part of the mix, about the mean of the whole training set."""
    length = (moments.mean.square().sum() + moments.variance * len(moments.mean)).sqrt()
    names = problem.class_names / length
    weights = [names, torch.zeros_like(names)]
    biases = [torch.zeros_like(moments.counts), names @ moments.mean]
    width = len(moments.mean)
    unseen = max(0, 1 - moments.freedom / width)  # Directions not yet seen vary too.
    covariance = moments.scatter / max(moments.freedom, 1)
    covariance.diagonal().add_((1 + unseen) * moments.variance)
    rows = torch.cholesky_solve(moments.offsets.T, torch.linalg.cholesky(covariance)).T
    # A class mean from few pictures lies too far out; this gives that distance back.
    noise = (problem.moments.within.diagonal() / covariance.diagonal()).sum() / moments.counts
    weights.append(rows)
    biases.append(-0.5 * ((rows * moments.offsets).sum(1) - noise + noise.mean()))
    stacked = torch.stack(weights)
    return stacked, torch.stack(biases) + stacked @ (problem.moments.mean - moments.mean)


def _best_mix(
    problem: Problem,
    trials: list[tuple[FeatureSet, Tensor, Tensor]],
    prior: Tensor,
    usual_mix: tuple[float, ...],
    stiffness: float,
) -> Tensor:
    """Newton's method on the held-out log loss, held to the usual mix and above zero.

    A trial is held-out pictures, with the weights and biases of experts that did not see them.
    """
    logits = torch.cat(
        [
            torch.einsum("nd,ekd->nke", problem.centred(pictures), rows) + offsets.T
            for pictures, rows, offsets in trials
        ]
    )
    labels = problem.tensor(np.concatenate([trial[0].labels for trial in trials])).long()
    usual, importance = logits.new_tensor(usual_mix), problem.importance(labels) / stiffness
    logits = (logits - logits.mean(1, keepdim=True)) * usual
    observed = importance @ logits[torch.arange(len(labels)), labels]

    def loss(mix: Tensor) -> Tensor:
        errors = F.cross_entropy(logits @ mix + prior, labels, reduction="none")
        return importance @ errors + 0.5 * (mix - 1).square().sum()

    mix = torch.ones_like(usual)
    for _ in range(8):
        weighted = (logits @ mix + prior).softmax(1)[..., None] * logits
        expected = weighted.sum(1)
        gradient = importance @ expected - observed + mix - 1
        hessian = (weighted * importance[:, None, None]).flatten(0, 1).T @ logits.flatten(0, 1)
        hessian += torch.eye(len(mix), device=mix.device) - (expected.T * importance) @ expected
        free = (mix > 0) | (gradient < 0)
        step = torch.zeros_like(mix)
        step[free] = torch.linalg.solve(hessian[free][:, free], gradient[free])
        before = loss(mix)
        tries = ((mix - step * 0.5**halvings).clamp(min=0) for halvings in range(6))
        mix = next((tried for tried in tries if loss(tried) <= before), mix)
    return mix * usual
