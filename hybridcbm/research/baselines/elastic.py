"""An elastic-net head on a linear concept layer, with its strength chosen on validation data."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.research.baselines.interface import Bottleneck, Fitted, Task
from hybridcbm.research.baselines.tuning import Patience

_HALVINGS, _PATIENCE = 24, 3
_STEPS, _STEPS_A_CHECK, _TOLERANCE = 150, 10, 2e-3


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
    def of(cls, task: Task, bank: Tensor, l1_share: float, one_against_rest: bool) -> "ElasticNet":
        centred = task.pictures - task.pictures.mean(0)
        padded = F.pad(bank, (0, 1, 0, 1))
        # As large as a strong direction of the scores, so that one step size suits the bias too.
        padded[-1, -1] = _spread(task, bank).norm() / 3
        wanted = F.one_hot(task.labels, task.class_count).float()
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
            rate *= 1.1
            chances = logits_ahead.sigmoid() if self.one_against_rest else logits_ahead.softmax(1)
            gradient = (chances - self.wanted).T @ self.pictures @ self.bank.T / len(chances)
            loss = self._loss(logits_ahead)
            for _ in range(60):
                moved, pull = ahead - rate * gradient, rate * strength * penalised
                shrunk = moved - moved.clamp(-self.l1_share * pull, self.l1_share * pull)
                new = shrunk / (1 + (1 - self.l1_share) * pull)
                change, new_logits = new - ahead, self._logits(new)
                bound = loss + float((change * (gradient + change / (2 * rate))).sum())
                if (new_loss := self._loss(new_logits)) <= bound + 1e-6 * loss:
                    break
                rate /= 2
            momentum = step / (step + 3)
            ahead, weights = new + momentum * (new - weights), new
            logits_ahead, logits = new_logits + momentum * (new_logits - logits), new_logits
            if (step + 1) % _STEPS_A_CHECK == 0:
                sizes = new[:, :-1].abs()
                penalty = sizes * (self.l1_share + (1 - self.l1_share) / 2 * sizes)
                value = new_loss + strength * float(penalty.sum())
                if abs(last - value) < _TOLERANCE * value and step > 3 * _STEPS_A_CHECK:
                    break
                last = value
        return weights, rate

    def _logits(self, weights: Tensor) -> Tensor:
        return self.pictures @ (weights @ self.bank).T

    def _loss(self, logits: Tensor) -> float:
        if self.one_against_rest:
            total = F.binary_cross_entropy_with_logits(logits, self.wanted, reduction="sum")
            return float(total) / len(logits)
        return float(F.cross_entropy(logits, self.wanted))


def standardised(task: Task, bank: Tensor) -> Tensor:
    """The bank scaled so that its training scores have deviation 1. A constant one becomes 0."""
    spread = _spread(task, bank)[:, None]
    return torch.where(spread > 1e-6 * spread.max(), bank / spread, 0)


@torch.no_grad()
def elastic_head(
    task: Task,
    texts: tuple[str, ...],
    bank: Tensor,
    *,
    l1_share: float = 0.99,
    one_against_rest: bool = False,
) -> Fitted:
    """Halve the strength, from an empty head, until the validation pictures stop gaining."""
    net, mean = ElasticNet.of(task, bank, l1_share, one_against_rest), task.pictures.mean(0)

    def fitted(weights: Tensor, strength: float) -> Fitted:
        folded = weights @ net.bank
        return Fitted(
            lambda pictures: F.linear(pictures - mean, folded[:, :-1], folded[:, -1]),
            {"strength": strength},
            Bottleneck(texts, lambda pictures: pictures @ bank.T, weights[:, :-1]),
        )

    weights, rate, strength = bank.new_zeros(task.class_count, len(bank) + 1), 1.0, net.strongest
    best, patience = fitted(weights, strength), Patience(_PATIENCE)
    for _ in range(_HALVINGS):
        strength /= 2
        weights, rate = net.solve(strength, weights, rate, task.steps(_STEPS))
        tried = fitted(weights, strength)
        if patience.is_best(task.merit(tried.logits)):
            best = tried
        if patience.is_spent:
            break
    return best


def _spread(task: Task, bank: Tensor) -> Tensor:
    return ((bank @ task.pictures.T.cov()) * bank).sum(1).clamp(min=0).sqrt()
