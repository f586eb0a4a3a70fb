"""Where each dynamic concept starts: at a phrase that is true of its class, and useful."""

import torch
from torch import Tensor

from hybridcbm.naming.lexicon import Lexicon
from hybridcbm.problem import Problem
from hybridcbm.records import unit
from hybridcbm.solvers.pursuit import Pursuit
from hybridcbm.solvers.rehearsal import Rehearsal

# How strongly a better-supported phrase is preferred to a more useful one.
_TRUTH_POWER = 2


def choose_anchors(
    problem: Problem, rehearsal: Rehearsal, lexicon: Lexicon, fitting: Tensor
) -> Tensor:
    """Rows of the lexicon, classes by concepts. At most one a class holds the class's name."""
    rows = fitting.any(0).nonzero()[:, 0]
    count = problem.config.dynamic_per_class
    vectors = problem.tensor(unit(lexicon.phrases.vectors[rows.cpu().numpy()]))
    pursuit = Pursuit(problem, rehearsal, vectors, count)
    fitting, fit = fitting[:, rows], lexicon.support.fit[:, rows]
    named = lexicon.mentions[:, rows]
    heads = lexicon.heads[rows]
    for slot in range(1, count + 1):
        held = pursuit.held()
        free = fitting & ~held & ~(named & (named & held).any(1, keepdim=True))
        slots = pursuit.slots[:, 1:slot, None]
        new_thing = free & ~(heads[slots] == heads).any(1)
        shortlist, gain = pursuit.offers(new_thing)
        merit = gain * fit.gather(1, shortlist).clamp(min=0.05) ** _TRUTH_POWER
        useful = shortlist.gather(1, merit.argmax(1, keepdim=True))[:, 0]
        # With nothing useful left: the best fit that is free and, if possible, unlike the others.
        unlike = new_thing / 2 + ~pursuit.redundant() / 2
        spare = (fit + 16 * free + 8 * ~held + 4 * fitting + unlike).argmax(1)
        picks = useful.where(gain.amax(1) > 0, spare)
        pursuit.put(slot, picks, torch.ones_like(picks))
        pursuit.refit(3)
    return rows[pursuit.slots[:, 1:]]
