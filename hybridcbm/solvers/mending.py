"""Refitting a head after concepts were removed or added. The bank stays as it is."""

import torch
from torch import Tensor

from hybridcbm.naming.lexicon import Lexicon
from hybridcbm.progress import Progress
from hybridcbm.records import ConceptBank, Head
from hybridcbm.solvers.pursuit import Pursuit, SparseHead
from hybridcbm.solvers.rehearsal import rehearse
from hybridcbm.solvers.sparse_head import allowed_signs, calibrated
from hybridcbm.solvers.teacher import fit_teacher

_LEAST_WEIGHT = 0.02
# The vectors were learnt on far more rehearsal than a fresh head gets, so this one needs more too.
_REHEARSED = 5000


@torch.no_grad()
def mend_head(lexicon: Lexicon, bank: ConceptBank, head: Head, progress: Progress) -> Head:
    """Each class keeps the concepts that it has, takes those added for it, and fills its gaps."""
    problem, nec = lexicon.problem, lexicon.problem.config.nec
    vectors, weights = problem.tensor(bank.vectors), problem.tensor(head.weights)
    rehearsal = rehearse(problem, fit_teacher(problem), _REHEARSED)
    pursuit = Pursuit(problem, rehearsal, vectors, nec)
    support = lexicon.support.take(lexicon.rows(bank.texts))
    positive, negative = allowed_signs(problem, bank.names, support)

    own = problem.tensor(bank.names.membership(problem.class_count)).bool()
    by_hand = torch.tensor([concept.edit == "added" for concept in bank.entries], device=own.device)
    is_new = own & by_hand & (weights == 0) & (support.shown > 0)
    sizes = (weights.abs() * pursuit.spread).masked_fill(is_new, torch.inf)
    kept = sizes.topk(min(nec, len(bank))).indices
    for slot, concepts in enumerate(kept.T, 1):
        pursuit.put(slot, concepts, _at(weights.sign() + is_new, concepts))
    pursuit.start_from(SparseHead(weights, problem.tensor(head.bias)))
    pursuit.refit(4)

    for slot in range(1, nec + 1):
        progress("Choosing weights", slot, nec)
        if (is_empty := pursuit.signs[:, slot] == 0).any():
            shortlist, gain = pursuit.offers(positive, negative)
            best = gain.abs().argmax(1)
            concepts = _at(shortlist, best).where(is_empty, pursuit.slots[:, slot])
            values = pursuit.values[:, slot].clone()
            pursuit.put(
                slot, concepts, _at(gain, best).sign().where(is_empty, pursuit.signs[:, slot])
            )
            pursuit.set_values(slot, values)
            pursuit.refit(2)
    pursuit.refit(3)
    pursuit.keep_all(_LEAST_WEIGHT)
    return calibrated(problem, vectors, pursuit.head())


def _at(rows: Tensor, columns: Tensor) -> Tensor:
    return rows.gather(1, columns[:, None])[:, 0]
