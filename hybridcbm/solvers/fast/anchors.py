"""Where each dynamic concept starts: at a phrase that is true of its class, and useful."""

import torch
from torch import Tensor

from hybridcbm.concepts.name_pool import NamePool
from hybridcbm.model.space import unit
from hybridcbm.solvers.fast.distillation import DistillationSet
from hybridcbm.solvers.fast.greedy_head import GreedyHead


def choose_anchors(pool: NamePool, distillation: DistillationSet, fitting: Tensor) -> Tensor:
    """Rows of the pool, classes by concepts. At most one a class holds the class's name."""
    problem, rows = pool.problem, fitting.any(0).nonzero()[:, 0]
    count = problem.config.dynamic_per_class
    vectors = problem.tensor(unit(pool.phrases.vectors[rows.cpu().numpy()]))
    greedy = GreedyHead(problem, distillation, vectors, count)
    fitting, fit, named = fitting[:, rows], pool.support.fit[:, rows], pool.mentions[:, rows]
    for slot in range(1, count + 1):
        held = greedy.held()
        free = fitting & ~held & ~(named & (named & held).any(1, keepdim=True))
        shortlist, gain = greedy.offers(free)
        useful = shortlist.gather(1, gain.argmax(1, keepdim=True))[:, 0]
        # With nothing useful left: the best fit that is free and, if possible, unlike the others.
        spare = (fit + 16 * free + 8 * ~held + 4 * fitting + ~greedy.redundant()).argmax(1)
        picks = useful.where(gain.amax(1) > 0, spare)
        greedy.put(slot, picks, torch.ones_like(picks))
        greedy.refit(3)
    return rows[greedy.slots[:, 1:]]
