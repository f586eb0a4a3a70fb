"""What the whole picture says, and how dynamic concepts take that over.

With one region, a class's dynamic concepts together say what the teacher says. With regions, a
class gets the teacher's row as one more concept, its overall look, only where parts fall short.
"""

from dataclasses import replace

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.model.bank import combined, concept_id, learned_bank
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import tensor
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Fit, Head
from hybridcbm.solvers.fast.discovery import removed_probes
from hybridcbm.solvers.fast.teacher import Teacher, fit_teacher
from hybridcbm.solvers.fast.weights import overall_looks, score_means


def teacher_of(problem: Problem) -> Teacher:
    return problem.once("teacher", lambda: fit_teacher(problem))


def matching_the_teacher(problem: Problem, fit: Fit, may_move: np.ndarray) -> Fit:
    """Move the concepts that `may_move` until a model of one region gives the teacher's logits."""
    if not may_move.any():
        return fit
    wanted, probes = _teachers_rows(problem), tensor(np.array(fit.bank.probes))
    weights = tensor(fit.head.weights)

    # First, each class's weights are scaled to say as much of the teacher's logit as they can.
    said = weights @ probes
    spread_out = said @ problem.moments.total.cpu()
    scale = (spread_out * wanted).sum(1) / (spread_out * said).sum(1).clamp(min=1e-12)
    weights *= scale.clamp(min=0)[:, None]

    # Then each of its dynamic concepts takes an equal share of the rest.
    owned = fit.bank.names.membership(problem.class_count) & may_move
    is_used = owned & (fit.head.weights > 0)
    for label in np.flatnonzero(owned.any(1) & ~is_used.any(1)):
        is_used[label, owned[label].argmax()] = True
        _make_room(weights[label].numpy(), problem.config.nec)
    shares = (wanted - weights @ probes) / tensor(is_used.sum(1, keepdims=True)).clamp(min=1)
    classes, concepts = is_used.nonzero()
    moved = weights[classes, concepts, None] * probes[concepts] + shares[classes]
    probes[concepts], weights[classes, concepts] = F.normalize(moved), moved.norm(dim=1)

    bank, bias = replace(fit.bank, probes=tuple(probes.numpy())), teacher_of(problem).bias.cpu()
    return Fit(bank, Head(weights.numpy(), bias.numpy(), score_means(problem, bank)))


def may_have_overall_looks(problem: Problem) -> bool:
    """Not if the user has removed one: the others would then outweigh its class."""
    removed = (removed_probes(problem, label, "whole") for label in range(problem.class_count))
    return problem.has_regions and problem.config.dynamic_per_class > 0 and not any(removed)


def with_overall_looks(problem: Problem, fit: Fit, factor: float, may_add: bool) -> Fit:
    """Add the teacher's logits, times this factor, through each class's overall look."""
    fit = _with_a_look_each(problem, fit) if may_add else fit
    rows, probes = factor * _teachers_rows(problem), list(fit.bank.probes)
    weights, means = fit.head.weights.copy(), fit.head.score_means.copy()
    for index in np.flatnonzero(overall_looks(problem, fit.bank)):
        (label,) = fit.bank[index].classes
        _make_room(weights[label], problem.config.nec)
        probes[index], weights[label, index] = unit(rows[label].numpy()), rows[label].norm()
        means[index] = probes[index] @ problem.moments.mean.cpu().numpy()
    bias = fit.head.bias + factor * teacher_of(problem).bias.cpu().numpy()
    return Fit(replace(fit.bank, probes=tuple(probes)), Head(weights, bias, means))


def _with_a_look_each(problem: Problem, fit: Fit) -> Fit:
    """A new look is still blank. It takes the place of its class's weakest part."""
    bank, width, looks, leaving = fit.bank, problem.data.space.width, [], []
    for label, own in enumerate(bank.names.membership(problem.class_count) & bank.is_dynamic):
        dynamic = np.flatnonzero(own).tolist()
        if any(bank[index].is_overall_look for index in dynamic):
            continue
        parts = [index for index in dynamic if not bank[index].edit]
        if parts and len(dynamic) >= problem.config.dynamic_per_class:
            leaving.append(min(parts, key=fit.head.weights[label].__getitem__))
        look = learned_bank(label, np.zeros((1, width), np.float32), "whole", width)
        looks.append(
            look.changed(0, replace(look[0], id=concept_id("look", problem.data.class_ids[label])))
        )
    weights, means = (
        np.pad(fit.head.weights, ((0, 0), (0, len(looks)))),
        np.pad(fit.head.score_means, (0, len(looks))),
    )
    both = Fit(combined([bank, *looks]), Head(weights, fit.head.bias, means))
    return both.take(np.setdiff1d(np.arange(len(both.bank)), leaving))


def _teachers_rows(problem: Problem) -> Tensor:
    """Less what all classes share, which changes no probability."""
    rows = teacher_of(problem).weights.cpu()
    return problem.blind(rows - rows.mean(0), "whole")


def _make_room(weights: np.ndarray, nec: int) -> None:
    """If a class has all the weights that it may have, its smallest goes."""
    if len(used := np.flatnonzero(weights)) >= nec:
        weights[used[np.abs(weights[used]).argmin()]] = 0
