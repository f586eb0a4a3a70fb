"""What the whole picture adds, and how sure the model may be."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.model.bank import combined, learned_bank
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import tensor
from hybridcbm.model.trained import Fit, Head
from hybridcbm.solvers.fast.discovery import removed_probes
from hybridcbm.solvers.fast.teacher import Teacher, fit_teacher
from hybridcbm.solvers.fast.weights import score_means

_FACTORS = 2 ** np.linspace(-4, 2, 19)
# Parts do without the whole look if they lose under this share of the held-out pictures by it.
_NEGLIGIBLE = 0.02
# With fewer pictures a class, parts cannot be judged, and the classes' names know more than they.
_FEWEST_FOR_PARTS = 6


def matching_the_teacher(problem: Problem, fit: Fit, may_move: np.ndarray) -> Fit:
    """With one region the model is linear, so its dynamic concepts can make up what it lacks.

    Each class's weights are first scaled to say as much of the teacher's logit as they can.
    """
    if not may_move.any():
        return fit
    teacher, moments = _teacher(problem), problem.moments
    probes, weights = tensor(np.array(fit.bank.probes)), tensor(fit.head.weights)
    wanted = problem.blind(teacher.weights.cpu() - teacher.weights.cpu().mean(0), "whole")
    said, covariance = weights @ probes, moments.total.cpu()
    scale = ((said @ covariance) * wanted).sum(1) / ((said @ covariance) * said).sum(1).clamp(
        min=1e-12
    )
    weights *= scale.clamp(min=0)[:, None]

    # Each of a class's concepts takes an equal part of what is lacking.
    owners = tensor(fit.bank.names.membership(problem.class_count) & may_move)
    is_used = (owners * (weights > 0)).bool() | (
        owners.bool() & ~(owners * weights).any(1, keepdim=True)
    )
    is_used &= is_used.cumsum(1) <= (
        problem.config.nec - ((weights != 0) & ~is_used).sum(1, keepdim=True)
    ).clamp(min=1)
    lacking = (wanted - weights @ probes) / is_used.sum(1, keepdim=True).clamp(min=1)
    classes, concepts = is_used.nonzero().T
    moved = weights[classes, concepts, None] * probes[concepts] + lacking[classes]
    probes[concepts], weights[classes, concepts] = F.normalize(moved), moved.norm(dim=1)
    bank = replace(fit.bank, probes=tuple(probes.numpy()))
    return Fit(bank, Head(weights.numpy(), teacher.bias.cpu().numpy(), score_means(problem, bank)))


def calibrated(
    problems: Sequence[Problem], fits: Sequence[Fit], may_add_whole_looks: bool
) -> list[Fit]:
    """Scale each fit by what suits the held-out pictures, and add the whole look where it helps.

    The first problem is the model's own. A fold goes by the other folds' pictures, never its own.
    """
    first = problems[0]
    adds_looks = may_add_whole_looks and first.has_regions and _may_have_whole_looks(first)
    trials = [_trial(problem, fit, adds_looks) for problem, fit in zip(problems, fits, strict=True)]
    results = []
    for at, (problem, fit) in enumerate(zip(problems, fits, strict=True)):
        others = [trial for other, trial in enumerate(trials) if other != at or at == 0]
        logits, teachers, labels = map(torch.cat, zip(*others, strict=True))
        own, whole = _factors(problem, logits, teachers if adds_looks else None, labels)
        fit = Fit(
            fit.bank, replace(fit.head, weights=own * fit.head.weights, bias=own * fit.head.bias)
        )
        results.append(_with_whole_looks(problem, fit, whole) if whole else fit)
    return results


def _teacher(problem: Problem) -> Teacher:
    return problem.once("teacher", lambda: fit_teacher(problem))


def _may_have_whole_looks(problem: Problem) -> bool:
    removed = (removed_probes(problem, label, "whole") for label in range(problem.class_count))
    return problem.config.dynamic_per_class > 0 and not any(removed)


def _trial(problem: Problem, fit: Fit, with_teacher: bool) -> tuple[Tensor, Tensor, Tensor]:
    pictures = problem.held_out
    logits = tensor(fit.logits(pictures))
    teachers = _teacher(problem).logits(problem.centred(pictures)).cpu() if with_teacher else logits
    return logits, teachers, torch.tensor(pictures.labels).long()


def _factors(
    problem: Problem, logits: Tensor, teachers: Tensor | None, labels: Tensor
) -> tuple[float, float]:
    """On the fit's logits and on the teacher's. Few pictures leave them near their usual values."""
    importance = problem.importance(labels) if len(labels) else torch.zeros(0)

    def loss(factors: tuple[float, float], usual: tuple[float, float]) -> float:
        mixed = factors[0] * logits + (0 if teachers is None else factors[1] * teachers)
        errors = F.cross_entropy(mixed, labels, reduction="none")
        straying = sum(
            np.log2(own / one) ** 2 for own, one in zip(factors, usual, strict=True) if one
        )
        return float(importance @ errors) + straying

    alone = min(((own, 0.0) for own in _FACTORS.tolist()), key=lambda pair: loss(pair, (1, 0)))
    if teachers is None:
        return alone
    shots = float(np.median(np.bincount(problem.data.splits["train"].labels)))
    trust = min(1, shots / _FEWEST_FOR_PARTS)
    usual = 0.5 * trust**2, 1 - 0.5 * trust
    both = (
        min(
            product(_FACTORS[::2].tolist(), _FACTORS[::2].tolist()),
            key=lambda pair: loss(pair, usual),
        )
        if len(labels)
        else usual
    )
    mixed = both[0] * logits + both[1] * teachers
    gain = int((mixed.argmax(1) == labels).sum() - (logits.argmax(1) == labels).sum())
    return alone if trust == 1 and len(labels) and gain <= _NEGLIGIBLE * len(labels) else both


def _with_whole_looks(problem: Problem, fit: Fit, factor: float) -> Fit:
    """Each class gets the teacher's row as a dynamic concept, in place of its weakest part."""
    teacher, config = _teacher(problem), problem.config
    rows = factor * problem.blind(teacher.weights.cpu() - teacher.weights.cpu().mean(0), "whole")
    weights, leaving = fit.head.weights.copy(), []
    looks, look_weights = [], []
    for label, own in enumerate(fit.bank.names.membership(problem.class_count)):
        dynamic = np.flatnonzero(own & fit.bank.is_dynamic).tolist()
        if kept := [at for at in dynamic if fit.bank[at].view == "whole"]:
            weights[label, kept] = float(rows[label].norm()) / len(kept)  # The user has named it.
            continue
        parts = [at for at in dynamic if not fit.bank[at].edit]
        if parts and len(dynamic) >= config.dynamic_per_class:
            leaving.append(min(parts, key=lambda at: weights[label, at]))
            weights[label, leaving[-1]] = 0
        if np.count_nonzero(weights[label]) >= config.nec:
            weights[label, np.where(weights[label], np.abs(weights[label]), np.inf).argmin()] = 0
        looks.append(
            learned_bank(
                label, F.normalize(rows)[label : label + 1].numpy(), "whole", rows.shape[1]
            )
        )
        look_weights.append(np.eye(len(rows), 1, -label, np.float32) * float(rows[label].norm()))
    bank = combined([fit.bank, *looks])
    head = Head(
        np.hstack([weights, *look_weights]),
        fit.head.bias + factor * teacher.bias.cpu().numpy(),
        score_means(problem, bank),
    )
    return Fit(bank, head).take(np.setdiff1d(np.arange(len(bank)), leaving))
