"""Fitting a short head to a given bank, under the rule that evidence must be true."""

import math
from itertools import zip_longest

import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.concepts.relevance import Relevance
from hybridcbm.model.data import Phrases
from hybridcbm.model.problem import Problem
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Head
from hybridcbm.runtime.progress import Progress
from hybridcbm.solvers.fast.distillation import DistillationSet
from hybridcbm.solvers.fast.greedy_head import GreedyHead, SparseHead

# The share of a class's weights that must count for it, and how many classes count as its rivals.
_IN_FAVOUR, _RIVALS = 0.4, 6


def grow_head(
    problem: Problem,
    distillation: DistillationSet,
    names: Phrases,
    support: Relevance,
    is_dynamic: Tensor,
    progress: Progress,
) -> GreedyHead:
    """Give each class `nec` weights on these phrases, or as many as it may use.

    A class's first slots go to its own concepts: a dynamic one is learnt only if it is used, and
    an explanation made of other classes' absences would say little.
    """
    nec = min(problem.config.nec, len(names))
    own = problem.tensor(names.membership(problem.class_count)).bool()
    positive, negative = allowed_signs(problem, names, support)
    # A class that shows none of its dynamic concepts keeps them, or it would have none to learn.
    positive |= own & is_dynamic & ~(positive & own & is_dynamic).any(1, keepdim=True)
    reserved = reserved_slots(problem, nec)
    greedy = GreedyHead(problem, distillation, problem.tensor(unit(names.vectors)), nec)
    for slot in range(1, nec + 1):
        progress("Choosing weights", slot - 1, nec)
        is_reserved = slot <= len(reserved)
        allowed = positive & (is_dynamic == reserved[slot - 1]) if is_reserved else positive
        may_be_against = not is_reserved and slot > math.ceil(_IN_FAVOUR * nec)
        shortlist, gain = greedy.offers(allowed, negative if may_be_against else None)
        best = gain.abs().argmax(1, keepdim=True)
        concepts, signs = shortlist.gather(1, best)[:, 0], gain.gather(1, best)[:, 0].sign()
        spare = allowed & ~greedy.redundant()
        stuck = (signs == 0) & spare.any(1) & is_reserved
        greedy.put(slot, concepts.where(~stuck, spare.byte().argmax(1)), signs + stuck)
        greedy.refit(2)
    greedy.refit(3)
    greedy.keep_all()
    progress("Choosing weights", nec, nec)
    return greedy


def allowed_signs(problem: Problem, names: Phrases, support: Relevance) -> tuple[Tensor, Tensor]:
    """Classes by concepts: those that may count for the class, and those that may count against."""
    own = problem.tensor(names.membership(problem.class_count)).bool()
    of_rivals = ~own & (_rivals(problem) @ own.float() > 0)
    # What a class's pictures lack in any case would count for it all the time, as an absence.
    return own & (support.shown > 0), of_rivals & (support.shown > 0)


def _rivals(problem: Problem) -> Tensor:
    """Classes by classes: 1 for the nearest ones. Only their concepts may count against a class.

    "Unlike a bowl" says something about a cup, and "unlike a mountain" does not.
    """
    directions = F.normalize(problem.moments.offsets)
    likeness = (directions @ directions.T).fill_diagonal_(-2)
    nearest = likeness.topk(min(_RIVALS, problem.class_count - 1)).indices
    return torch.zeros_like(likeness).scatter_(1, nearest, 1.0)


def reserved_slots(problem: Problem, nec: int) -> list[bool]:
    """For each of a class's first slots, whether it is kept for a dynamic or a static concept."""
    config = problem.config
    if config.grounded:
        return []
    dynamic = [True] * min(3, config.dynamic_per_class)
    static = [False] * min(2, config.static_per_class)
    alternating = [
        kind for pair in zip_longest(dynamic, static) for kind in pair if kind is not None
    ]
    return alternating[: math.ceil(0.6 * nec)]


def calibrated(problem: Problem, vectors: Tensor, head: SparseHead) -> Head:
    """Scale the logits by the factor that suits the validation pictures, held loosely to 1."""
    val = problem.validation()
    labels = problem.tensor(val.labels).long()
    logits = F.linear(problem.centred(val), head.weights @ vectors, head.bias)
    importance = problem.importance(labels)

    def loss(exponent: float) -> float:
        errors = F.cross_entropy(logits * 2**exponent, labels, reduction="none")
        return float(importance @ errors) + 4 * exponent**2

    factor = 2 ** min((step / 16 for step in range(-16, 25)), key=loss)
    parts = (head.weights * factor, head.bias * factor, vectors @ problem.moments.mean)
    return Head(*(part.cpu().numpy() for part in parts))
