"""Refitting a head after concepts were removed or added. The bank stays as it is."""

import torch
from torch import Tensor

from hybridcbm.concepts.name_pool import NamePool
from hybridcbm.model.bank import ConceptBank
from hybridcbm.model.trained import Head
from hybridcbm.runtime.progress import Progress
from hybridcbm.solvers.fast.distillation import distillation_set
from hybridcbm.solvers.fast.greedy_head import GreedyHead, SparseHead
from hybridcbm.solvers.fast.sparse_head import allowed_signs, calibrated

# When no vector may move, the head alone must match the teacher, and needs more samples.
REFIT_SAMPLES = 5000


@torch.no_grad()
def refill_head(pool: NamePool, bank: ConceptBank, head: Head, progress: Progress) -> Head:
    """Each class keeps the concepts that it has, takes those edited for it, and fills its gaps."""
    problem, nec = pool.problem, min(pool.problem.config.nec, len(bank))
    vectors, weights = problem.tensor(bank.vectors), problem.tensor(head.weights)
    distillation = distillation_set(problem, REFIT_SAMPLES)
    greedy = GreedyHead(problem, distillation, vectors, nec)
    support = pool.support.take(pool.rows(bank.names.texts))
    positive, negative = allowed_signs(problem, bank.names, support)

    own = problem.tensor(bank.names.membership(problem.class_count)).bool()
    by_hand = torch.tensor(
        [concept.edit is not None for concept in bank.entries], device=own.device
    )
    is_new = own & by_hand & (weights == 0) & (support.shown > 0)
    sizes = (weights.abs() * greedy.spread).masked_fill(is_new, torch.inf)
    kept = sizes.topk(nec).indices
    for slot, concepts in enumerate(kept.T, 1):
        greedy.put(slot, concepts, _at(weights.sign() + is_new, concepts))
    greedy.start_from(SparseHead(weights, problem.tensor(head.bias)))
    greedy.refit(4)

    for slot in range(1, nec + 1):
        progress("Choosing weights", slot, nec)
        if (is_empty := greedy.signs[:, slot] == 0).any():
            shortlist, gain = greedy.offers(positive, negative)
            best = gain.abs().argmax(1)
            concepts = _at(shortlist, best).where(is_empty, greedy.slots[:, slot])
            values = greedy.values[:, slot].clone()
            greedy.put(
                slot, concepts, _at(gain, best).sign().where(is_empty, greedy.signs[:, slot])
            )
            greedy.set_values(slot, values)
            greedy.refit(2)
    greedy.refit(3)
    greedy.keep_all()
    return calibrated(problem, vectors, greedy.head())


def _at(rows: Tensor, columns: Tensor) -> Tensor:
    return rows.gather(1, columns[:, None])[:, 0]
