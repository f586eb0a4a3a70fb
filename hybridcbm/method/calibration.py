"""A model's thresholds: how sure it may be, what is none of its classes, and what to review."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from scipy.special import betaincinv, expit

from hybridcbm.encoders.space import centred, tensor
from hybridcbm.method.accuracy import HeldOut, held_out_for_tuning
from hybridcbm.method.data import ENOUGH_HELD_OUT, TrainingData
from hybridcbm.method.model import Fit
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.problem import Problem
from hybridcbm.method.regions import without_directions
from hybridcbm.method.trained import Model, Scope

log = logging.getLogger(__name__)
# The most that a class's size adds to its logit or takes from it. Alone, that is never over 73%.
_MOST_BIAS = 0.5
# A level of accuracy counts as met if the chance is no greater that only these pictures met it.
_RISK = 0.2
# A threshold that no confidence reaches.
_REVIEW_ALL = 2.0


def calibrate(problems: Sequence[Problem], fits: Sequence[Fit]) -> list[Fit]:
    """The fits, with the scale of logits that suits held-out pictures, and a bounded bias.

    The model's own goes by all of those pictures. A fold goes by the other folds' pictures and
    never by its own, so its figure stays fair.
    """
    pairs, calibrated = list(zip(problems, fits, strict=True)), []
    logits = np.concatenate([fit.logits(problem.held_out) for problem, fit in pairs])
    truth = np.concatenate([problem.held_out.truth(problem.class_count) for problem in problems])
    owners = np.repeat(range(len(fits)), [len(problem.held_out) for problem in problems])
    for index, (problem, fit) in enumerate(pairs):
        is_fair = (owners != index) | (problem.left_out is None)
        if problem.data.is_multi_label:
            scale, bias = _scale_and_thresholds(problem, fit, logits[is_fair], truth[is_fair])
        else:
            scale = _scale(logits[is_fair], truth[is_fair])
            sizes = np.log(np.bincount(problem.data.splits["train"].labels))
            bias = (sizes - sizes.mean()).clip(-_MOST_BIAS, _MOST_BIAS) * (
                not problem.config.balanced
            )
        head = replace(fit.head, weights=scale * fit.head.weights, bias=bias.astype(np.float32))
        calibrated.append(fit._replace(head=head))
    return calibrated


def _scale(logits: np.ndarray, truth: np.ndarray) -> float:
    """The factor with the least log loss. A penalty keeps it near 1 if pictures are few."""
    if len(truth) == 0:  # The few pictures that there are will have been fitted far too well.
        return 0.5
    labels = torch.tensor(truth.argmax(1))

    def loss(scale: float) -> float:
        errors = F.cross_entropy(scale * torch.from_numpy(logits), labels, reduction="sum")
        return float(errors) + math.log2(scale) ** 2

    return min((2 ** (step / 6) for step in range(-24, 19)), key=loss)


def _scale_and_thresholds(
    problem: Problem, fit: Fit, logits: np.ndarray, truth: np.ndarray
) -> tuple[float, np.ndarray]:
    """A factor, and a bias for each class, under which a class is found from a logit of zero up.

    No bias is positive, so a class needs evidence. Training pictures count for a tenth, which
    decides for a class that has no held-out picture.
    """
    train, count = problem.train.once_each().sample(2000), problem.class_count
    weights = np.repeat([1, 0.1], [len(logits), len(train)])[:, None]
    logits, truth = np.vstack([logits, fit.logits(train)]), np.vstack([truth, train.truth(count)])
    pull = 0.02  # It keeps classes that are never mistaken from infinite logits.

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = values[0] * logits + values[1:]
        errors, slopes = np.logaddexp(0, scaled) - truth * scaled, weights * (expit(scaled) - truth)
        loss = (weights * errors).sum() + pull * values @ values
        return loss, np.append((slopes * logits).sum(), slopes.sum(0)) + 2 * pull * values

    bounds = [(1 / 16, 8), *[(None, -_MOST_BIAS)] * count]
    best = minimize(loss_and_gradient, [1, *[-1] * count], jac=True, bounds=bounds).x
    return float(best[0]), best[1:]


def fit_scope(pictures: FeatureSet, data: TrainingData, ignored: Sequence[np.ndarray]) -> Scope:
    """What these training pictures are like, apart from the `ignored` directions."""
    count, reference = len(data.class_names), data.reference
    pictures = pictures.sample(max(10_000, 10 * count))
    centre = reference.whole_centre if reference else np.zeros(data.space.width, np.float32)
    embeddings = without_directions(F.normalize(tensor(pictures.vectors)), ignored)
    rows = centred(embeddings, centre)

    def sums_by(*keys: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        kinds, kind_of = map(torch.tensor, np.unique(keys, axis=1, return_inverse=True))
        return torch.zeros(kinds.shape[1], len(centre)).index_add_(0, kind_of, rows), kind_of

    (sums, labels), (copies, groups) = (
        sums_by(pictures.labels),
        sums_by(pictures.groups, pictures.labels),
    )
    means = F.normalize(sums)
    # A new picture has no part in its class's mean, and neither have its copies.
    to_means, own_means = rows @ means.T, F.normalize(sums[labels] - copies[groups], eps=1e-3)
    to_means[range(len(rows)), labels] = (rows * own_means).sum(1)
    # The line is drawn from the least typical pictures, part of the way to everyday photos.
    untypical = float(to_means.amax(1).quantile(0.05))
    strangers = centred(tensor(reference.photos), centre) if reference else rows * 0
    gap = max(0, untypical - float((strangers @ means.T).amax(1).median()))

    # Names vouch for a picture only if they sort the training pictures well above chance. It must
    # then fit a name better than a quarter of those do. No sharp photo is near the mean of
    # thumbnails, so there the names alone must let nearly all of them in.
    to_names, guesses = (F.normalize(embeddings) @ F.normalize(tensor(data.class_vectors)).T).max(1)
    skill = ((guesses.numpy() == pictures.labels).mean() * count - 1) / (count - 1)
    least_to_name = float(to_names.quantile(0.02 if data.is_of_thumbnails else 0.25))
    return Scope(
        means.half().numpy(),
        untypical - 0.3 * gap,
        least_to_name if skill >= 0.25 else None,
        centre,
    )


def least_evidence(model: Model) -> float:
    """What the concepts must add to a class's logit, for the picture to be of that class at all.

    Pictures of no class raise it: to above them, as far as that costs few of the model's own.
    """

    def evidence(fit: Fit, pictures: FeatureSet) -> np.ndarray:
        return fit.head.evidence(tensor(fit.logits(pictures))).numpy()

    if held_out := held_out_for_tuning(model):
        own = np.concatenate([evidence(t.fit, t.pictures.sample(10_000)) for t in held_out.trials])
    else:
        own = evidence(model.fit, model.training_pictures.sample(2000))
    if not model.data.others:  # One in fifty of its own pictures may then lack the evidence.
        return min(0.0, float(np.quantile(own, 0.02, method="higher")) - 1e-4)
    # New pictures of no class will score higher than those that the model learnt from.
    others = evidence(model.fit, model.data.others)
    return max(0.0, float(np.quantile(others, 0.9) + np.quantile(own, 0.1)) / 2)


def with_review_threshold(model: Model) -> Model:
    """The model with the `review_below` that suits it now. Every fit and edit ends here."""
    if (needed := model.config.needed_accuracy) is None:
        return replace(model, review_below=None)
    held_out = held_out_for_tuning(model)
    below = review_threshold(held_out, needed) if held_out else _REVIEW_ALL
    if below == _REVIEW_ALL:
        count = held_out.distinct if held_out else 0
        message = (
            "%d held-out pictures cannot show %g%% accuracy, so every answer is marked for review."
        )
        if model.data.has_pictures and not model.folds and count < ENOUGH_HELD_OUT:
            message += " `hybridcbm train --data MODEL` cross-validates on all that it can."
        log.warning(message, count, 100 * needed)
    return replace(model, review_below=below)


def review_threshold(held_out: HeldOut, needed: float) -> float:
    """The least confidence that needs no review. A group of copies counts as one picture."""
    _, groups, sizes = np.unique(held_out.pictures.groups, return_inverse=True, return_counts=True)
    # Equally sure answers are all marked, or none is.
    doubts, level_of = np.unique(-held_out.confidence, return_inverse=True)
    right, wrong = (
        np.bincount(level_of, side / sizes[groups]).cumsum()
        for side in (held_out.is_right, ~held_out.is_right)
    )
    is_enough = betaincinv(right + 1e-9, wrong + 1, _RISK) >= needed
    return float(np.min(-doubts[is_enough], initial=_REVIEW_ALL))


def review_table(held_out: HeldOut, also: float | None) -> list[dict[str, Any]]:
    """The share to review at each level. None where even a faultless model could not show it."""
    rows = []
    for level in sorted({0.8, 0.9, 0.95, 0.99, also or 0.8}):
        share = 100 * float((held_out.confidence < review_threshold(held_out, level)).mean())
        could_be_shown = level**held_out.distinct <= _RISK
        rows.append({"accuracy": level, "to_review": share if could_be_shown else None})
    return rows
