"""The loss under which parts and weights are learnt.

Concepts that were found in the training pictures fit those far better than they will fit new ones.
So their scores get noise while they learn, and a class comes to rest on several concepts.
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import FEWEST_A_CLASS, LARGE_SAMPLE
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.problem import Problem

# In standard deviations of a score.
NOISE = 2.0
# A weight starts low enough for a few steps to take it to zero, if its concept is false.
_FIRST_WEIGHT, _RATE = 0.5, 0.04
_BATCH, _FEWEST_ROUNDS = 1000, 6


class NoisyHead:
    """Each class has a row of weights. One has the sign that `signs` gives it, or stays at zero."""

    def __init__(self, problem: Problem, signs: Tensor, noise: float = NOISE) -> None:
        self.problem, self.signs, self.noise = problem, signs, noise
        self.weights = (_FIRST_WEIGHT * (signs > 0)).requires_grad_()
        self.bias = torch.zeros(len(signs), requires_grad=True)
        self.optimizer = torch.optim.Adam([self.weights, self.bias], _RATE, fused=True)
        self._generator = torch.Generator().manual_seed(problem.config.seed)

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        """`scores` are standardised, and are classes by pictures by the class's weights."""
        logits = (scores @ self.weights[..., None])[..., 0].T + self.bias
        # Independent noise on each score adds up to this much on its class's logit.
        spread = self.noise * self.weights.norm(dim=1)
        logits = logits + spread * torch.randn(logits.shape, generator=self._generator)
        errors = F.cross_entropy(logits, labels, reduction="none")
        return (self.problem.importance(labels) * errors).mean()

    def step(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.weights.data[self.weights * self.signs <= 0] = 0


def training_batches(problem: Problem) -> Iterator[FeatureSet]:
    """One for each round. A small set is one batch, and a large one gets more rounds to be seen."""
    train, rng = problem.train, np.random.default_rng([problem.config.seed, 2])
    size = max(_BATCH, FEWEST_A_CLASS * problem.class_count)
    for _ in range(max(_FEWEST_ROUNDS, min(len(train), LARGE_SAMPLE) // size)):
        if len(train) <= size:
            yield train
        else:
            yield train.take(np.sort(rng.choice(len(train), size, replace=False)))
