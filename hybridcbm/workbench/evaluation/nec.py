"""Elastic-net heads, and accuracy at a fixed number of effective concepts (NEC).

NEC is the mean number of non-zero weights a class, from VLG-CBM (Srivastava, Yan and Weng). Its
procedure fits a fresh head on a frozen bank's scores, so the figure judges the bank alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

NON_ZERO = 1e-5
PATH_LENGTH = 50


class ElasticNet:
    """Logistic regression on the scores `embeddings @ bank.T`, under an elastic-net penalty.

    It has the objective of scikit-learn's `saga`. But it folds head and bank into one matrix, so
    that a step costs the same for any number of concepts, and it runs on the embeddings' device.
    Weights are classes by concepts, with the unpenalised bias in one more column.
    """

    def __init__(
        self,
        embeddings: Tensor,
        labels: Tensor,
        bank: Tensor,
        l1_share: float = 0.99,
        one_against_rest: bool = False,
    ) -> None:
        self._l1_share, self._one_against_rest = l1_share, one_against_rest
        self._mean = embeddings.mean(0)
        self._inputs = F.pad(embeddings - self._mean, (0, 1), value=1)
        self._targets = F.one_hot(labels).float()
        self._bank = F.pad(bank, (0, 1, 0, 1))
        # As large as a strong direction of the scores, so that one step size suits the bias too.
        self._bank[-1, -1] = _deviations(embeddings, bank).norm() / 3
        self._rate = 1.0

    def path(self, factor: float, steps: int) -> Iterator[tuple[float, Tensor]]:
        """Strengths and their weights, falling by `factor` from the last that leaves all zero."""
        pull = self._gradient(self._targets)
        strength, weights = float(pull[:, :-1].abs().max()) / self._l1_share, torch.zeros_like(pull)
        while True:
            strength /= factor
            weights = self.solve(strength, weights, steps)
            yield strength, weights

    def readout(self, weights: Tensor) -> Callable[[Tensor], Tensor]:
        """The function from embeddings to logits."""
        folded = weights @ self._bank
        matrix = folded[:, :-1]
        return partial(F.linear, weight=matrix, bias=folded[:, -1] - matrix @ self._mean)

    def solve(self, strength: float, weights: Tensor, steps: int) -> Tensor:
        """The weights after accelerated proximal descent from these, for `steps` at most."""
        l1 = F.pad(torch.full_like(weights[0, 1:], strength * self._l1_share), (0, 1))
        l2 = l1 * (1 / self._l1_share - 1)
        ahead, previous_objective = weights, math.inf
        logits = logits_ahead = self._logits(weights)
        for step in range(steps):
            chances = logits_ahead.sigmoid() if self._one_against_rest else logits_ahead.softmax(1)
            gradient, loss = self._gradient(chances - self._targets), self._loss(logits_ahead)
            self._rate *= 1.1  # Try a longer step, and halve it until the loss falls as it should.
            for _ in range(60):
                rate = self._rate
                moved = ahead - rate * gradient
                new = (moved - moved.clamp(-rate * l1, rate * l1)) / (1 + rate * l2)
                change, new_logits = new - ahead, self._logits(new)
                bound = 1.000001 * loss + (change * (gradient + change / (2 * rate))).sum()
                if (new_loss := self._loss(new_logits)) <= bound:
                    break
                self._rate /= 2
            momentum = step / (step + 3)
            ahead, weights = new + momentum * (new - weights), new
            logits_ahead, logits = new_logits + momentum * (new_logits - logits), new_logits
            if step % 10 == 9:
                objective = float(new_loss + (l1 * new.abs() + l2 / 2 * new**2).sum())
                if step > 30 and math.isclose(objective, previous_objective, rel_tol=2e-3):
                    break
                previous_objective = objective
        return weights

    def _logits(self, weights: Tensor) -> Tensor:
        return self._inputs @ (weights @ self._bank).T

    def _gradient(self, errors: Tensor) -> Tensor:
        return errors.T @ self._inputs @ self._bank.T / len(errors)

    def _loss(self, logits: Tensor) -> Tensor:
        loss = F.binary_cross_entropy_with_logits if self._one_against_rest else F.cross_entropy
        return loss(logits, self._targets, reduction="sum") / len(logits)


def standardised(embeddings: Tensor, bank: Tensor) -> Tensor:
    """The bank, scaled so that its scores have deviation 1. A constant concept becomes 0."""
    deviations = _deviations(embeddings, bank)
    return torch.where(deviations > 1e-6 * deviations.max(), bank / deviations, 0)


def _deviations(embeddings: Tensor, bank: Tensor) -> Tensor:
    """Each concept's standard deviation, as a column."""
    covariance = torch.atleast_2d(embeddings.T.cov())
    return (bank @ covariance * bank).sum(1, keepdim=True).clamp(min=0).sqrt()


def effective_concepts(weights: Any) -> float:
    """The NEC of a head's weights: an array or a tensor, of classes by concepts."""
    return int((abs(weights) > NON_ZERO).sum()) / len(weights)


def predictions_by_nec(
    embeddings: Tensor,
    labels: Tensor,
    bank: Tensor,
    held_out: Tensor,
    targets: Sequence[int],
    path_length: int = PATH_LENGTH,
) -> dict[int, tuple[np.ndarray, float]]:
    """For each target NEC: the classes predicted for `held_out`, and the NEC really reached."""
    net = ElasticNet(embeddings, labels, standardised(embeddings, bank))
    # Along the path, the penalty falls to a 500th. A target that it never meets gets its end.
    path = islice(net.path(500 ** (1 / path_length), steps=25), path_length)
    results, (_, weights) = {}, next(path)
    for target in sorted(targets):
        while effective_concepts(weights[:, :-1]) < target and (point := next(path, None)):
            _, weights = point
        sizes = weights[:, :-1].abs()
        is_kept = sizes.flatten().argsort(descending=True).argsort() < target * len(weights)
        pruned = weights * F.pad(is_kept.view_as(sizes), (0, 1), value=True)
        predicted = net.readout(pruned)(held_out).argmax(1).cpu().numpy()
        results[target] = predicted, effective_concepts(pruned[:, :-1])
    return results
