"""The default solver: the paper's model and losses, fitted in seconds. See docs/method.md."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.naming.lexicon import Lexicon
from hybridcbm.problem import Problem, Solution
from hybridcbm.progress import Progress
from hybridcbm.records import Head, Phrases, unit
from hybridcbm.solvers.anchors import choose_anchors
from hybridcbm.solvers.drift import Start, learn_dynamic
from hybridcbm.solvers.pursuit import Pursuit, SparseHead
from hybridcbm.solvers.rehearsal import Rehearsal, rehearse
from hybridcbm.solvers.selection import select_static
from hybridcbm.solvers.sparse_head import calibrated, grow_head, reserved_slots
from hybridcbm.solvers.teacher import fit_teacher

# Where words cannot carry the task, the leash is let out, and the names are marked as weak.
_LEASHES, _MOST_REGRET = (0.92, 0.75, 0.0), 0.04
_FEWEST_TO_JUDGE = 50
_ELIGIBLE_A_PICK = 1.5
_LEAST_WEIGHT = 0.1


@torch.no_grad()
def solve(lexicon: Lexicon, progress: Progress) -> Solution:
    problem, config = lexicon.problem, lexicon.problem.config
    rehearsal = rehearse(problem, fit_teacher(problem))
    static = _true_static(lexicon)
    rows, classes = lexicon.rows(static.texts), list(static.classes)
    if config.dynamic_per_class:
        anchors = choose_anchors(problem, rehearsal, lexicon, lexicon.fitting(static.texts))
        rows += anchors.flatten().tolist()
        classes += [(label,) for label, row in enumerate(anchors) for _ in row]
    names = replace(lexicon.phrases.take(rows), classes=tuple(classes))
    bank = problem.tensor(unit(names.vectors))
    is_dynamic = torch.arange(len(bank), device=problem.device) >= len(static)
    pursuit = grow_head(problem, rehearsal, names, lexicon.support.take(rows), is_dynamic, progress)
    head = pursuit.head()
    if config.dynamic_per_class:
        targets = problem.tensor(unit(problem.alignment_targets(static)))
        start = Start(bank[~is_dynamic], bank[is_dynamic], targets, head)
        bank, head = _on_shortest_leash(problem, rehearsal, start, pursuit, progress)
    return Solution(static, bank[is_dynamic].cpu().numpy(), calibrated(problem, bank, head))


@torch.no_grad()
def refit_head(lexicon: Lexicon, names: Phrases, progress: Progress) -> Head:
    """A new head for a bank in which every concept is its phrase."""
    problem = lexicon.problem
    rehearsal = rehearse(problem, fit_teacher(problem))
    support = lexicon.support.take(lexicon.rows(names.texts))
    is_dynamic = torch.zeros(len(names), dtype=torch.bool, device=problem.device)
    head = grow_head(problem, rehearsal, names, support, is_dynamic, progress).head()
    return calibrated(problem, problem.tensor(unit(names.vectors)), head)


def _true_static(lexicon: Lexicon) -> Phrases:
    """Select among the candidates that the class's pictures bear out best."""
    problem, candidates = lexicon.problem, lexicon.problem.data.candidates
    support = lexicon.support.take(slice(len(candidates)))
    listed = problem.tensor(problem.open_candidates).bool()
    if problem.config.selection == "random":  # It keeps its whole choice, as a control should.
        count = len(candidates)
    else:
        count = math.ceil(_ELIGIBLE_A_PICK * problem.config.static_per_class)
    shown = listed & (support.shown > 0)
    eligible = support.best(count, shown if shown.any() else listed).cpu().numpy()
    return select_static(candidates, eligible, problem.class_means, problem.config)


def _on_shortest_leash(
    problem: Problem, rehearsal: Rehearsal, start: Start, pursuit: Pursuit, progress: Progress
) -> tuple[Tensor, SparseHead]:
    chosen, config = problem.config.min_fidelity, problem.config
    leashes = _LEASHES[:1] if config.grounded else _LEASHES
    tries = []
    for fidelity in leashes if chosen is None else (chosen,):
        # A vector learns through its weight, so one that may go far needs a fair weight.
        least = _LEAST_WEIGHT if fidelity >= _LEASHES[0] else 1 - fidelity
        for slot, is_dynamic in enumerate(reserved_slots(problem), 1):
            pursuit.values[:, slot].clamp_(min=least if is_dynamic else _LEAST_WEIGHT)
        start = replace(start, head=pursuit.head())
        dynamic, head = learn_dynamic(problem, rehearsal, start, fidelity, progress)
        bank = torch.cat([start.static, dynamic])
        tries.append((_regret(problem, rehearsal, bank, head), bank, head))
        if tries[-1][0] <= _MOST_REGRET:
            break
    least_regret = min(regret for regret, _, _ in tries)
    near_best = (each for each in tries if not each[0] > least_regret + _MOST_REGRET / 2)
    return next(near_best)[1:]


def _regret(problem: Problem, rehearsal: Rehearsal, bank: Tensor, head: SparseHead) -> float:
    """The accuracy lost against the teacher, if the teacher's probabilities are right."""
    # Rehearsed pictures flatter the model, but a handful of fresh ones would say too little.
    val = problem.validation()
    pictures = problem.centred(val) if len(val) >= _FEWEST_TO_JUDGE else rehearsal.pictures
    chances = rehearsal.teacher.logits(pictures).softmax(1)
    picked = F.linear(pictures, head.weights @ bank, head.bias).argmax(1, keepdim=True)
    return float((chances.amax(1, keepdim=True) - chances.gather(1, picked)).mean())
