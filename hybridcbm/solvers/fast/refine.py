"""Learning the dynamic vectors: each moves from its anchor phrase, within a bound.

If the shift's scores vary by at most `sqrt(1 - f²)` of the anchor's, the vector's scores correlate
with the anchor's by at least `f`, the minimum fidelity.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.model.moments import Moments
from hybridcbm.model.problem import Problem
from hybridcbm.runtime.progress import Progress
from hybridcbm.solvers.fast.distillation import DistillationSet
from hybridcbm.solvers.fast.greedy_head import SparseHead
from hybridcbm.solvers.objective import Objective

# Steps, the first one's size, and how many share one gradient of the three losses.
_SHORT_WAY, _LONG_WAY, _SHORT_FROM = (15, 0.25, 15), (30, 0.15, 10), 0.85
_MOST_IN_A_BLOCK = 1000
_WITHIN_SLACK, _ISOTROPY = 1.5, 0.6
_FREE_REACH = 3.0
_STAGE = "Learning dynamic concepts"


@dataclass(frozen=True, eq=False)
class Start:
    """The bank and head before any vector has moved. `targets` are what alignment pulls towards."""

    static: Tensor
    anchors: Tensor
    targets: Tensor
    head: SparseHead


class _FidelityBound:
    """Shifts are kept in whitened coordinates, which precondition the steps as well."""

    def __init__(self, problem: Problem, anchors: Tensor, fidelity: float) -> None:
        moments = problem.moments
        self.unwhiten = problem.once("unwhiten", lambda: _unwhitening(problem.moments))
        self.class_means = moments.offsets @ self.unwhiten.T * moments.shares.sqrt()[:, None]
        reach = math.sqrt(1 - fidelity**2) if fidelity else _FREE_REACH
        self.total = reach * moments.spread(anchors)[:, None]
        self.within = _WITHIN_SLACK * reach * (anchors @ moments.within_root).norm(dim=1)[:, None]

    def clip(self, shift: Tensor) -> Tensor:
        within = shift.norm(dim=1, keepdim=True)
        total = within.hypot((shift @ self.class_means.T).norm(dim=1, keepdim=True))
        room = torch.minimum(self.within / (within + 1e-20), self.total / (total + 1e-20))
        return shift * room.clamp(max=1)


def _unwhitening(moments: Moments) -> Tensor:
    identity = torch.eye(len(moments.mean), device=moments.mean.device)
    root = torch.linalg.cholesky(moments.within + _ISOTROPY * moments.variance * identity)
    return torch.linalg.solve_triangular(root, identity, upper=False)


def learn_dynamic(
    problem: Problem,
    distillation: DistillationSet,
    start: Start,
    fidelity: float,
    effort: int,
    progress: Progress,
) -> tuple[Tensor, SparseHead]:
    """Descend on cross-entropy and the three losses. Returns unit vectors, and their head.

    `effort` multiplies the number of steps.
    """
    bound = _FidelityBound(problem, start.anchors, fidelity)
    generator = torch.Generator().manual_seed(problem.config.seed)
    dynamic_weights = start.head.weights[:, len(start.static) :]

    # Head and bank fold into one row a class, so no step scores pictures against concepts.
    rows = first_rows = start.head.weights @ torch.cat([start.static, start.anchors])
    shift, bias = torch.zeros_like(start.anchors), start.head.bias
    steps, first_rate, refresh_every = _SHORT_WAY if fidelity >= _SHORT_FROM else _LONG_WAY
    steps, refresh_every = effort * steps, effort * refresh_every
    first_rate /= math.sqrt(effort)
    for step in range(steps):
        progress(_STAGE, step, steps)
        if step % refresh_every == 0:  # The three losses change slowly, and cost the most.
            vectors = start.anchors + shift @ bound.unwhiten
            penalty = _penalty_gradient(problem, start, vectors, generator) @ bound.unwhiten.T
        row_gradient = distillation.gradient(rows, bias, generator, effort)
        gradient = penalty + dynamic_weights.T @ (row_gradient @ bound.unwhiten.T)
        rate = first_rate * (1 - step / steps)
        shift = bound.clip(shift - rate * bound.within * F.normalize(gradient, dim=1, eps=1e-30))
        rows = first_rows + dynamic_weights @ shift @ bound.unwhiten
        if effort > 1 and (step + 1) % effort == 0:  # A long run goes far from the first bias.
            bias = distillation.matched_bias(rows, bias)
    progress(_STAGE, steps, steps)

    vectors = start.anchors + shift @ bound.unwhiten
    lengths = F.pad(vectors.norm(dim=1), (len(start.static), 0), value=1)
    return F.normalize(vectors, dim=1), SparseHead(start.head.weights * lengths, bias)


def _penalty_gradient(
    problem: Problem, start: Start, vectors: Tensor, generator: torch.Generator
) -> Tensor:
    def block(rows: Tensor) -> Tensor:
        """Pairwise terms grow with the square of the bank, so a large one is sampled."""
        if len(rows) <= _MOST_IN_A_BLOCK:
            return rows
        chosen = torch.randperm(len(rows), generator=generator)[:_MOST_IN_A_BLOCK]
        return rows[chosen.to(rows.device)]

    moments, classes = problem.moments, problem.class_count
    noise = torch.randn(problem.class_names.shape, generator=generator).to(problem.device)
    labels = torch.arange(classes, device=problem.device)
    with torch.enable_grad():
        unit = F.normalize(vectors.requires_grad_(), dim=1)
        dynamic = unit.unflatten(0, (classes, -1))
        apart = Objective(problem).discriminability(dynamic, noise, moments.unit_means, labels)
        bank = Objective(problem).bank_penalty(
            dynamic, block(unit), block(start.static), block(start.targets)
        )
        penalty = problem.config.discriminability * (moments.shares @ apart) + bank
    return torch.autograd.grad(penalty, vectors)[0]
