"""Where each dynamic concept starts: at a phrase that is true of its class, and useful."""

import torch
from torch import Tensor

from hybridcbm.concepts.name_pool import NamePool
from hybridcbm.model.problem import Problem
from hybridcbm.model.space import unit
from hybridcbm.solvers.fast.distillation import DistillationSet
from hybridcbm.solvers.fast.greedy_head import GreedyHead

# How strongly a better-supported phrase is preferred to a more useful one.
_TRUTH_POWER = 2


def choose_anchors(
    problem: Problem, distillation: DistillationSet, pool: NamePool, fitting: Tensor
) -> Tensor:
    """Rows of the pool, classes by concepts. At most one a class holds the class's name."""
    rows = fitting.any(0).nonzero()[:, 0]
    count = problem.config.dynamic_per_class
    vectors = problem.tensor(unit(pool.phrases.vectors[rows.cpu().numpy()]))
    greedy = GreedyHead(problem, distillation, vectors, count)
    fitting, fit = fitting[:, rows], pool.support.fit[:, rows]
    named = pool.mentions[:, rows]
    heads = pool.heads[rows]
    for slot in range(1, count + 1):
        held = greedy.held()
        free = fitting & ~held & ~(named & (named & held).any(1, keepdim=True))
        slots = greedy.slots[:, 1:slot, None]
        new_thing = free & ~(heads[slots] == heads).any(1)
        shortlist, gain = greedy.offers(new_thing)
        merit = gain * fit.gather(1, shortlist).clamp(min=0.05) ** _TRUTH_POWER
        useful = shortlist.gather(1, merit.argmax(1, keepdim=True))[:, 0]
        # With nothing useful left: the best fit that is free and, if possible, unlike the others.
        unlike = new_thing / 2 + ~greedy.redundant() / 2
        spare = (fit + 16 * free + 8 * ~held + 4 * fitting + unlike).argmax(1)
        picks = useful.where(gain.amax(1) > 0, spare)
        greedy.put(slot, picks, torch.ones_like(picks))
        greedy.refit(3)
    return rows[greedy.slots[:, 1:]]
