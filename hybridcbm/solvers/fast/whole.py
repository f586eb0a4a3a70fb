"""What the whole picture says, and how a class's *overall look* takes that over.

The overall look is a dynamic concept of the whole picture. With one region, it holds whatever part
of the teacher's logit the other concepts leave unsaid. With regions, it is the teacher's own row,
and a class gets it only where its parts fall short.
"""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.model.bank import combined, concept_id, learned_bank
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import tensor
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Fit, Head
from hybridcbm.solvers.fast.teacher import Teacher, fit_teacher
from hybridcbm.solvers.fast.weights import score_means


def teacher_of(problem: Problem) -> Teacher:
    return problem.once("teacher", lambda: fit_teacher(problem))


def matching_the_teacher(problem: Problem, fit: Fit, may_change_looks: bool) -> Fit:
    """Bring the logits of a model of one region as near to the teacher's as its concepts allow.

    The static concepts say as much as they can, then the discovered ones, and the overall looks
    say the rest. Each group keeps its weights' proportions, and is scaled by least squares.
    """
    if may_change_looks and problem.config.dynamic_per_class:
        fit = _with_a_look_each(problem, fit)
    is_look, is_dynamic = fit.bank.is_overall_look, fit.bank.is_dynamic
    if not is_look.any():
        return fit
    weights, probes = tensor(fit.head.weights), tensor(np.array(fit.bank.probes))
    looks = np.flatnonzero(is_look).tolist()
    classes = [fit.bank[index].classes[0] for index in looks]
    for label, index in zip(classes, looks, strict=True):
        _make_room(weights[label].numpy(), problem.config.nec)
        weights[label, index] = 1

    unsaid, covariance = _teachers_rows(problem), problem.moments.total.cpu()
    for group in map(torch.tensor, (~is_dynamic, is_dynamic & ~is_look, is_look)):
        if may_change_looks:
            probes[looks] = F.normalize(unsaid[classes])
        said = weights[:, group] @ probes[group]
        spread = said @ covariance
        scale = ((spread * unsaid).sum(1) / (spread * said).sum(1).clamp(min=1e-12)).clamp(min=0)
        weights[:, group] *= scale[:, None]
        unsaid = unsaid - scale[:, None] * said

    bank, bias = replace(fit.bank, probes=tuple(probes.numpy())), teacher_of(problem).bias.cpu()
    return Fit(bank, Head(weights.numpy(), bias.numpy(), score_means(problem, bank)))


def may_have_overall_looks(problem: Problem) -> bool:
    """For a model with regions. With one look removed, the others would outweigh its class."""
    has_removed_one = any(_was_removed(problem, label) for label in range(problem.class_count))
    return problem.has_regions and problem.config.dynamic_per_class > 0 and not has_removed_one


def with_overall_looks(problem: Problem, fit: Fit, factor: float, may_add: bool) -> Fit:
    """Add the teacher's logits, times this factor, to those of a model with regions."""
    fit = _with_a_look_each(problem, fit) if may_add else fit
    rows, probes = factor * _teachers_rows(problem), list(fit.bank.probes)
    weights, means = fit.head.weights.copy(), fit.head.score_means.copy()
    for index in np.flatnonzero(fit.bank.is_overall_look):
        (label,) = fit.bank[index].classes
        _make_room(weights[label], problem.config.nec)
        probes[index], weights[label, index] = unit(rows[label].numpy()), rows[label].norm()
        means[index] = probes[index] @ problem.moments.mean.cpu().numpy()
    bias = fit.head.bias + factor * teacher_of(problem).bias.cpu().numpy()
    return Fit(replace(fit.bank, probes=tuple(probes)), Head(weights, bias, means))


def _with_a_look_each(problem: Problem, fit: Fit) -> Fit:
    """A new look is still blank. It takes the place of its class's weakest discovered concept."""
    bank, width, looks, leaving = fit.bank, problem.data.space.width, [], []
    for label, own in enumerate(bank.names.membership(problem.class_count) & bank.is_dynamic):
        dynamic = np.flatnonzero(own).tolist()
        if any(bank[index].is_overall_look for index in dynamic) or _was_removed(problem, label):
            continue
        unedited = [index for index in dynamic if not bank[index].edit]
        if unedited and len(dynamic) >= problem.config.dynamic_per_class:
            leaving.append(min(unedited, key=fit.head.weights[label].__getitem__))
        look = learned_bank(label, np.zeros((1, width), np.float32), "whole", width)
        looks.append(look.changed(0, replace(look[0], id=_look_id(problem, label))))
    weights = np.pad(fit.head.weights, ((0, 0), (0, len(looks))))
    means = np.pad(fit.head.score_means, (0, len(looks)))
    both = Fit(combined([bank, *looks]), Head(weights, fit.head.bias, means))
    return both.take(np.setdiff1d(np.arange(len(both.bank)), leaving))


def _look_id(problem: Problem, label: int) -> str:
    return concept_id("look", problem.data.class_ids[label])


def _was_removed(problem: Problem, label: int) -> bool:
    """Whether the user deleted this class's overall look."""
    return _look_id(problem, label) in {each.concept_id for each in problem.decisions.removals}


def _teachers_rows(problem: Problem) -> Tensor:
    """The teacher's weights, less what all classes share, which changes no probability."""
    rows = teacher_of(problem).weights.cpu()
    return problem.blind(rows - rows.mean(0), "whole")


def _make_room(weights: np.ndarray, nec: int) -> None:
    """If a class has all the weights that it may have, its smallest goes."""
    if len(used := np.flatnonzero(weights)) >= nec:
        weights[used[np.abs(weights[used]).argmin()]] = 0
