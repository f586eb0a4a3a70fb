"""How accuracy rises as a person corrects more of each picture's concepts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hybridcbm.budgets import SAMPLE
from hybridcbm.method.bank import ConceptBank, with_levels
from hybridcbm.method.decisions import UNKNOWN, Decisions
from hybridcbm.method.held_out import HeldOut, Trial
from hybridcbm.method.lessons import answers_about, chance_of, scores_for
from hybridcbm.method.model import Fit
from hybridcbm.method.pictures import FeatureSet

Order = Literal["least sure", "random"]
ORDERS: tuple[Order, ...] = ("least sure", "random")


@dataclass(frozen=True, eq=False)
class Corrections:
    """`is_right[n]` says which pictures are right once `n` concepts of each are corrected.

    The `truth` is the user's "answers". Where they gave none for these pictures, it is the
    "classes": a concept then counts as there if it belongs to the picture's true class. That gives
    the class away, so such a curve shows only how the head responds, and not what a person gains.
    """

    truth: Literal["answers", "classes"]
    is_right: np.ndarray

    @property
    def accuracies(self) -> list[float]:
        """In percent, from no correction to all."""
        return (100 * self.is_right.mean(1)).tolist()


def correction_curve(
    held_out: HeldOut, decisions: Decisions, order: Order = "least sure", seed: int = 0
) -> Corrections:
    """Correct one more concept of each picture at every step, as `what_if` with true or false does.

    The columns follow `held_out.pictures`. A picture with no concept left keeps its last answer.
    """
    trials = [(fit, pictures) for fit, _, pictures in held_out.trials if len(pictures)]
    truths = [answers_about(fit.bank, pictures.ids, decisions) for fit, pictures in trials]
    has_answers = any((each != UNKNOWN).any() for each in truths)
    if not has_answers:
        trials = [
            (_with_levels(each), each.pictures) for each in held_out.trials if len(each.pictures)
        ]
        truths = [_by_class(fit, pictures) for fit, pictures in trials]
    steps = max(int((each != UNKNOWN).sum(1).max()) for each in truths)
    rng, is_right = np.random.default_rng(seed), []
    for (fit, pictures), truth in zip(trials, truths, strict=True):
        scores = fit.scores(pictures)
        sureness = rng.random(scores.shape) if order == "random" else _sureness(fit.bank, scores)
        logits = _corrected_logits(fit, scores, truth, sureness, steps)
        is_right.append([each.argmax(1) == pictures.labels for each in logits])
    return Corrections("answers" if has_answers else "classes", np.hstack(is_right))


def _with_levels(trial: Trial) -> Fit:
    """An earlier format stored a fold's concepts without them."""
    fit, train, _ = trial
    some = train.even_sample(SAMPLE)
    return fit._replace(bank=with_levels(fit.bank, fit.scores(some), some.labels)) if some else fit


def _by_class(fit: Fit, pictures: FeatureSet) -> np.ndarray:
    return fit.bank.names.membership(len(fit.head.bias))[pictures.labels].astype(np.int8)


def _sureness(bank: ConceptBank, scores: np.ndarray) -> np.ndarray:
    """How far each chance is from a half. An untaught concept's runs between its two levels."""
    chances = np.empty_like(scores)
    for column, (concept, own) in enumerate(zip(bank.entries, scores.T, strict=True)):
        if concept.calibration:
            chances[:, column] = chance_of(concept, own)
        else:
            absent, present = concept.levels or (0, 1)
            chances[:, column] = (own - absent) / max(present - absent, 1e-9)
    return np.abs(chances - 0.5)


def _corrected_logits(
    fit: Fit, scores: np.ndarray, truth: np.ndarray, sureness: np.ndarray, steps: int
) -> Iterator[np.ndarray]:
    """Pictures by classes, before any correction and after each of the steps."""
    is_known = (truth != UNKNOWN) & [each.levels is not None for each in fit.bank.entries]
    changes = np.where(is_known, scores_for(truth, fit.bank) - scores, 0)
    turns = np.argsort(np.where(is_known, sureness, np.inf), axis=1, kind="stable")
    logits, rows = fit.head.logits(scores), np.arange(len(scores))
    yield logits
    for step in range(steps):
        if step < turns.shape[1]:  # A fold may have fewer concepts than the others.
            concepts = turns[:, step]
            logits = logits + changes[rows, concepts, None] * fit.head.weights.T[concepts]
        yield logits
