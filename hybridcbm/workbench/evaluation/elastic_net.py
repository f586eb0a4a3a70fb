"""Logistic regression under an elastic-net penalty, for NEC and for the rivals' heads."""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

# The descent stops once this many steps change the objective by less than this share of it.
STEPS_A_CHECK, _TOLERANCE = 10, 2e-3


@dataclass(frozen=True, eq=False)
class ElasticNet:
    """Head and bank are folded into one matrix, so no pictures-by-concepts product is formed.

    The last column of `pictures`, and the last row of `bank`, carry the unpenalised bias.
    """

    pictures: Tensor
    wanted: Tensor
    bank: Tensor
    l1_share: float
    one_against_rest: bool

    @classmethod
    def of(
        cls,
        pictures: Tensor,
        labels: Tensor,
        bank: Tensor,
        l1_share: float,
        one_against_rest: bool = False,
    ) -> Self:
        """The head sits on the scores `pictures @ bank.T`, less their means."""
        centred, padded = pictures - pictures.mean(0), F.pad(bank, (0, 1, 0, 1))
        # As large as a strong direction of the scores, so that one step size suits the bias too.
        padded[-1, -1] = _variances(centred, bank).sum().sqrt() / 3
        wanted = F.one_hot(labels).float()
        return cls(F.pad(centred, (0, 1), value=1), wanted, padded, l1_share, one_against_rest)

    @property
    def strongest(self) -> float:
        """The strength from which on every weight is zero."""
        pull = self.wanted.T @ self.pictures @ self.bank[:-1].T / len(self.pictures)
        return float(pull.abs().max()) / self.l1_share

    def solve(
        self, strength: float, start: Tensor, rate: float, steps: int
    ) -> tuple[Tensor, float]:
        """Accelerated proximal descent. Returns the weights, and a step size for the next call."""
        penalised = F.pad(torch.ones_like(start[0, 1:]), (0, 1))
        weights = ahead = start
        logits = logits_ahead = self._logits(start)
        last = math.inf
        for step in range(steps):
            rate *= 1.1  # Try a longer step first, and halve it until the loss falls as it should.
            chances = logits_ahead.sigmoid() if self.one_against_rest else logits_ahead.softmax(1)
            gradient = (chances - self.wanted).T @ self.pictures @ self.bank.T / len(chances)
            loss = self._loss(logits_ahead)
            for _ in range(60):
                new = self._shrunk(ahead - rate * gradient, rate * strength * penalised)
                change, new_logits = new - ahead, self._logits(new)
                bound = loss + float((change * (gradient + change / (2 * rate))).sum())
                if (new_loss := self._loss(new_logits)) <= bound + 1e-6 * loss:
                    break
                rate /= 2
            momentum = step / (step + 3)
            ahead, weights = new + momentum * (new - weights), new
            logits_ahead, logits = new_logits + momentum * (new_logits - logits), new_logits
            if (step + 1) % STEPS_A_CHECK == 0:
                value = new_loss + strength * self._penalty(new)
                if abs(last - value) < _TOLERANCE * value and step > 3 * STEPS_A_CHECK:
                    break
                last = value
        return weights, rate

    def _shrunk(self, weights: Tensor, pull: Tensor) -> Tensor:
        """The proximal step: L1 moves each weight towards zero, and L2 scales it down."""
        moved = weights - weights.clamp(-self.l1_share * pull, self.l1_share * pull)
        return moved / (1 + (1 - self.l1_share) * pull)

    def _penalty(self, weights: Tensor) -> float:
        sizes = weights[:, :-1].abs()
        return float((sizes * (self.l1_share + (1 - self.l1_share) / 2 * sizes)).sum())

    def _logits(self, weights: Tensor) -> Tensor:
        return self.pictures @ (weights @ self.bank).T

    def _loss(self, logits: Tensor) -> float:
        if self.one_against_rest:
            total = F.binary_cross_entropy_with_logits(logits, self.wanted, reduction="sum")
            return float(total) / len(logits)
        return float(F.cross_entropy(logits, self.wanted))


def standardised(pictures: Tensor, bank: Tensor) -> Tensor:
    """The bank scaled so that its scores have deviation 1. A constant one becomes 0."""
    spread = _variances(pictures, bank).sqrt()
    return torch.where(spread > 1e-6 * spread.max(), bank / spread, 0)


def _variances(pictures: Tensor, bank: Tensor) -> Tensor:
    """Of each concept's scores, as a column."""
    return ((bank @ torch.atleast_2d(pictures.T.cov())) * bank).sum(1, keepdim=True).clamp(min=0)
