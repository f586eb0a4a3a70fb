"""A sparse head, found greedily: each round gives every class its most useful next concept.

Tensors are laid out with pictures last, so that each class's problem is one row of a batch.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.model.problem import Problem
from hybridcbm.solvers.fast.distillation import TEMPERATURE, DistillationSet

_SHORTLIST = 8
# Stronger on a short head, where it keeps one concept from taking all the evidence.
_RIDGE = 0.3
_MOST_ALIKE = 0.75
# Small blocks stay in the processor's cache, and need no fresh memory.
_BLOCK_VALUES = 500_000
_SPARSE = 0.05


@dataclass(frozen=True, eq=False)
class SparseHead:
    """Weights on centred scores, classes by concepts."""

    weights: Tensor
    bias: Tensor


class GreedyHead:
    """Each class has a bias in slot 0, and a concept of fixed sign in each later slot."""

    def __init__(
        self, problem: Problem, distillation: DistillationSet, vectors: Tensor, size: int
    ) -> None:
        self.targets = distillation.targets
        classes, pictures = self.targets.shape
        self.scores = vectors @ distillation.pictures.T
        self.spread = (self.scores.norm(dim=1) / pictures**0.5).clamp(min=1e-12)
        self.scores /= self.spread[:, None]
        # Dot products of these are correlations: with the class means removed, and with them.
        moments = problem.moments
        within, between = vectors @ moments.within_root, vectors @ moments.offsets.T
        self.within = F.normalize(within)
        self.overall = F.normalize(torch.cat([within, between * moments.shares.sqrt()], 1))
        self.ridge = _RIDGE * pictures / classes / size

        self.used = 1
        self.slots = torch.full((classes, size + 1), -1, device=vectors.device)
        self.signs, self.values = vectors.new_zeros(2, classes, size + 1)
        self.features = vectors.new_zeros(classes, size + 1, pictures)
        self.features[:, 0] = 1
        self.logits = torch.zeros_like(self.targets)
        self._alike = self.slots.new_zeros(classes, size + 1, len(vectors), dtype=torch.bool)

    def held(self) -> Tensor:
        """Classes by concepts: those in the class's slots."""
        marks = self.slots.new_zeros(len(self.slots), len(self.scores) + 1, dtype=torch.bool)
        return marks.scatter_(1, self.slots + 1, True)[:, 1:]

    def redundant(self) -> Tensor:
        """Classes by concepts: those held, or too like one that is to add a reason of their own."""
        return self._alike[:, : self.used].view(torch.uint8).amax(1).bool()

    def offers(self, positive: Tensor, negative: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each class's shortlist among the concepts that it may weight so, with their gains.

        A gain has the sign of the weight, and is 0 where the class has nothing to offer.
        """
        chances = self.logits.softmax(0)
        curvature = self._curvature(chances)
        negative = torch.zeros_like(positive) if negative is None else negative
        is_open = (positive | negative) & ~self.redundant()
        pull = _products(self.targets - chances, self.scores, is_open)
        is_open &= (positive & (pull > 0)) | (negative & (pull < 0))
        pull *= is_open
        energy = _products(curvature, self.scores, is_open, squared=True) + self.ridge
        level = _products(curvature, self.scores, is_open).square() / curvature.sum(1, keepdim=True)
        rough = pull.square() / (energy - level).clamp(min=self.ridge)
        shortlist = rough.topk(min(_SHORTLIST, len(self.scores)), dim=1).indices

        # The exact gain discounts whatever the class's present concepts already say.
        explained = []
        for block in self._blocks():
            weighted, hessian = self._hessian(curvature, block)
            shared = weighted @ F.embedding(shortlist[block], self.scores).mT
            explained.append((shared * torch.linalg.solve(hessian, shared)).sum(1))
        novelty = (energy.gather(1, shortlist) - torch.cat(explained)).clamp(min=self.ridge)
        pull = pull.gather(1, shortlist)
        return shortlist, pull * pull.abs() / novelty

    def put(self, slot: int, concepts: Tensor, signs: Tensor) -> None:
        """Fill one slot of every class, at no weight yet. A sign of 0 leaves it empty."""
        at, filled = (slice(None), slot), signs != 0
        self.used = max(self.used, slot + 1)
        self.logits = self.logits - self.values[at][:, None] * self.features[at]
        self.slots[at], self.signs[at] = concepts.where(filled, -1), signs.float()
        self.values[at] = 0
        self.features[at] = self.scores[concepts] * filled[:, None]
        within, overall = (rows[concepts] @ rows.T for rows in (self.within, self.overall))
        self._alike[at] = (within.minimum(overall) > _MOST_ALIKE) & filled[:, None]

    def set_values(self, slot: int, values: Tensor) -> None:
        self.logits = (
            self.logits + (values - self.values[:, slot])[:, None] * self.features[:, slot]
        )
        self.values[:, slot] = values

    def start_from(self, head: SparseHead) -> None:
        """Give the filled slots this head's weights."""
        values = F.pad(head.weights * self.spread, (1, 0)).gather(1, self.slots + 1)
        values[:, 0] = head.bias
        self.values = values / TEMPERATURE
        self.logits = (self.values[:, None] @ self.features)[:, 0]

    def refit(self, steps: int) -> None:
        """Projected Newton steps, with one Hessian block a class."""
        features, signs = self.features[:, : self.used], self.signs[:, : self.used]
        values = self.values[:, : self.used]
        log_chances = self.logits.log_softmax(0)
        loss = self._loss(log_chances, values)
        for _ in range(steps):
            chances = log_chances.exp()
            gradient = ((chances - self.targets)[:, None] @ features.mT)[:, 0]
            gradient[:, 1:] += self.ridge * values[:, 1:]
            free = (values != 0) | (signs * gradient <= 0)
            curvature = self._curvature(chances)
            hessian = torch.cat([self._hessian(curvature, block)[1] for block in self._blocks()])
            hessian = hessian * (free[:, None] & free[..., None]) + (~free).diag_embed()
            step = torch.linalg.solve(hessian, gradient * free)
            for halvings in range(6):
                tried = values - 0.8 * 0.5**halvings * step
                tried = tried.where(tried * signs >= 0, 0)
                logits = (tried[:, None] @ features)[:, 0]
                tried_chances = logits.log_softmax(0)
                if (tried_loss := self._loss(tried_chances, tried)) <= loss:
                    values[:], self.logits = tried, logits
                    log_chances, loss = tried_chances, tried_loss
                    break

    def keep_all(self, least: float = 0.02) -> None:
        """Lift weights that ended at zero, so that the count is the one asked for."""
        self.values = self.values.where(
            self.values * self.signs >= least * self.signs.abs(), least * self.signs
        )

    def head(self) -> SparseHead:
        weights = self.values.new_zeros(len(self.values), len(self.scores) + 1)
        weights.scatter_(1, self.slots + 1, self.values)
        return SparseHead(
            TEMPERATURE * weights[:, 1:] / self.spread, TEMPERATURE * self.values[:, 0]
        )

    def _curvature(self, chances: Tensor) -> Tensor:
        # Halfway to the targets: right at the optimum, and safe for a class that is far from it.
        chances = (chances + self.targets) / 2
        return chances * (1 - chances) + 1e-6

    def _blocks(self) -> list[slice]:
        classes, pictures = self.targets.shape
        size = 100 if self.targets.is_cuda else 1 + _BLOCK_VALUES // (pictures * self.used)
        return [slice(start, start + size) for start in range(0, classes, size)]

    def _hessian(self, curvature: Tensor, classes: slice) -> tuple[Tensor, Tensor]:
        features = self.features[classes, : self.used]
        weighted = features * curvature[classes, None]
        hessian = weighted @ features.mT
        hessian.diagonal(dim1=1, dim2=2).add_(self.ridge)
        return weighted, hessian

    def _loss(self, log_chances: Tensor, values: Tensor) -> float:
        fit = -(self.targets * log_chances).sum()
        return float(fit + self.ridge / 2 * values[:, 1:].square().sum())


def _products(rows: Tensor, columns: Tensor, wanted: Tensor, squared: bool = False) -> Tensor:
    """`rows @ columns.T` where it is wanted, and 0 elsewhere. A class may use few concepts.

    The columns are `squared` here, since with 1,000 classes a stored copy takes 600 MB.
    """
    if rows.is_cuda or wanted.sum() > _SPARSE * wanted.numel():
        return rows @ (columns.square() if squared else columns).T * wanted
    found = rows.new_zeros(wanted.shape)
    at, own = wanted.nonzero()[:, 1].split(wanted.sum(1).tolist()), []
    for row, indices in zip(rows, at, strict=True):
        chosen = columns.index_select(0, indices)
        own.append((chosen.square_() if squared else chosen) @ row)
    return found.masked_scatter_(wanted, torch.cat(own))
