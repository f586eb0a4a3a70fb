"""The default solver: the paper's model and losses, fitted in seconds. See docs/method.md."""

import math
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.concepts.name_pool import NamePool
from hybridcbm.concepts.relevance import best
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.bank import ConceptBank
from hybridcbm.model.data import Phrases
from hybridcbm.model.problem import Problem
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Head
from hybridcbm.runtime.processes import Runtime
from hybridcbm.runtime.progress import Progress
from hybridcbm.solvers.base import Solution, Solver
from hybridcbm.solvers.fast.anchors import choose_anchors
from hybridcbm.solvers.fast.distillation import DistillationSet, distillation_set
from hybridcbm.solvers.fast.greedy_head import GreedyHead, SparseHead
from hybridcbm.solvers.fast.refine import Start, learn_dynamic
from hybridcbm.solvers.fast.refit import REFIT_SAMPLES, refill_head
from hybridcbm.solvers.fast.sparse_head import calibrated, grow_head, reserved_slots
from hybridcbm.solvers.objective import Objective
from hybridcbm.solvers.selection import select_static

# Where words cannot carry the task, the minimum fidelity is lowered, and names are marked weak.
_FIDELITIES, _MOST_REGRET = (0.88, 0.75, 0.6, 0.0), 0.04
# Beyond this many validation pictures a smaller loss can be told from none, and earns more steps.
_SMALL_VALIDATION, _MOST_EFFORT = 400, 8
# A step's cost grows with the square of the classes, so that many of them get no more steps.
_CLASSES_FOR_ONE_EFFORT = 1000
_FEWEST_SAMPLES, _FEWEST_TO_JUDGE = 1000, 50
# With one picture a class, the vectors must take over what the class names say.
_FIDELITY_OF_ONE = 0.65
_ELIGIBLE_A_PICK = 1.5
_LEAST_WEIGHT = 0.1


def solve(pool: NamePool, runtime: Runtime) -> Solution:
    try:
        return runtime.processes.on_main(lambda: _solve(pool, runtime.progress))
    except torch.linalg.LinAlgError as error:
        raise HybridCBMError("The fit broke down: the embeddings barely vary.") from error


def refit_head(pool: NamePool, bank: ConceptBank, old: Head | None, runtime: Runtime) -> Head:
    return runtime.processes.on_main(lambda: _refit_head(pool, bank, old, runtime.progress))


SOLVER = Solver(solve, refit_head, starts_from_names=True)


@torch.no_grad()
def _solve(pool: NamePool, progress: Progress) -> Solution:
    problem, config = pool.problem, pool.problem.config
    distillation = distillation_set(problem, _effort(problem) * _FEWEST_SAMPLES)
    static = _true_static(pool)
    rows, classes = pool.rows(static.texts), list(static.classes)
    if config.dynamic_per_class:
        anchors = choose_anchors(pool, distillation, pool.fitting(static.texts))
        rows += anchors.flatten().tolist()
        classes += [(label,) for label, row in enumerate(anchors) for _ in row]
    names = replace(pool.phrases.take(rows), classes=tuple(classes))
    bank = problem.tensor(unit(names.vectors))
    is_dynamic = torch.arange(len(bank), device=problem.device) >= len(static)
    greedy = grow_head(problem, distillation, names, pool.support.take(rows), is_dynamic, progress)
    head = greedy.head()
    if config.dynamic_per_class:
        targets = problem.tensor(unit(Objective(problem).alignment_targets(static)))
        start = Start(bank[~is_dynamic], bank[is_dynamic], targets, head)
        bank, head = _most_faithful(problem, distillation, start, greedy, progress)
    return Solution(static, bank[is_dynamic].cpu().numpy(), calibrated(problem, bank, head))


@torch.no_grad()
def _refit_head(pool: NamePool, bank: ConceptBank, old: Head | None, progress: Progress) -> Head:
    if old:
        return refill_head(pool, bank, old, progress)
    problem, names = pool.problem, bank.names
    distillation = distillation_set(problem, REFIT_SAMPLES)
    support = pool.support.take(pool.rows(names.texts))
    is_dynamic = torch.zeros(len(names), dtype=torch.bool, device=problem.device)
    head = grow_head(problem, distillation, names, support, is_dynamic, progress).head()
    return calibrated(problem, problem.tensor(bank.vectors), head)


def _true_static(pool: NamePool) -> Phrases:
    """Select among the candidates that the class's pictures bear out best."""
    problem, candidates = pool.problem, pool.problem.data.candidates
    support = pool.support.take(slice(len(candidates)))
    listed = problem.tensor(problem.open_candidates).bool()
    if problem.config.selection == "random":  # It keeps its whole choice, as a control should.
        count = len(candidates)
    else:
        count = math.ceil(_ELIGIBLE_A_PICK * problem.config.static_per_class)
    shown = listed & (support.shown > 0)
    shown = shown if shown.any() else listed
    is_sound = problem.tensor(~np.isin(candidates.texts, problem.data.doubtful)).bool()
    eligible = best(support.fit, count, shown & is_sound)
    eligible |= best(support.fit + 100 * eligible, problem.config.static_per_class, shown)
    return select_static(problem, eligible.cpu().numpy())


def _most_faithful(
    problem: Problem,
    distillation: DistillationSet,
    start: Start,
    greedy: GreedyHead,
    progress: Progress,
) -> tuple[Tensor, SparseHead]:
    chosen, config = problem.config.min_fidelity, problem.config
    first = _FIDELITIES[0] if problem.moments.freedom else _FIDELITY_OF_ONE
    fidelities = (first,) if config.grounded else (first, *(f for f in _FIDELITIES if f < first))
    most_regret, effort = _MOST_REGRET / _validation_size(problem), _effort(problem)
    tries = []
    for fidelity in fidelities if chosen is None else (chosen,):
        # A vector learns through its weight, so one that may go far needs a fair weight.
        least = _LEAST_WEIGHT if fidelity >= _FIDELITIES[0] else 1 - fidelity
        for slot, is_dynamic in enumerate(reserved_slots(problem, greedy.slots.shape[1] - 1), 1):
            greedy.values[:, slot].clamp_(min=least if is_dynamic else _LEAST_WEIGHT)
        start = replace(start, head=greedy.head())
        dynamic, head = learn_dynamic(problem, distillation, start, fidelity, effort, progress)
        bank = torch.cat([start.static, dynamic])
        tries.append((_regret(problem, distillation, bank, head), bank, head))
        if tries[-1][0] <= most_regret:
            break
    least_regret = min(regret for regret, _, _ in tries)
    near_best = (each for each in tries if not each[0] > least_regret + most_regret / 2)
    return next(near_best)[1:]


def _validation_size(problem: Problem) -> float:
    return max(1, len(problem.validation()) / _SMALL_VALIDATION)


def _effort(problem: Problem) -> int:
    """A factor on the fewest samples, and on the steps."""
    size = int(_validation_size(problem))
    return math.ceil(min(size, _MOST_EFFORT, _CLASSES_FOR_ONE_EFFORT / problem.class_count))


def _regret(
    problem: Problem, distillation: DistillationSet, bank: Tensor, head: SparseHead
) -> float:
    """The accuracy lost against the teacher, if the teacher's probabilities are right."""
    # Distilled samples flatter the model, but a handful of fresh ones would say too little.
    val = problem.validation()
    pictures = problem.centred(val) if len(val) >= _FEWEST_TO_JUDGE else distillation.pictures
    chances = distillation.teacher.logits(pictures).softmax(1)
    picked = F.linear(pictures, head.weights @ bank, head.bias).argmax(1, keepdim=True)
    return float((chances.amax(1, keepdim=True) - chances.gather(1, picked)).mean())
