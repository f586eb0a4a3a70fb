"""How accuracy rises as a person corrects more of each picture's concepts."""

from typing import Literal, NamedTuple

import numpy as np

from hybridcbm.method.accuracy import HeldOut
from hybridcbm.method.bank import ConceptBank
from hybridcbm.method.decisions import UNKNOWN, Decisions
from hybridcbm.method.lessons import answers_about, chance_of, scores_for

ORDERS = ("least sure", "random")


class Corrections(NamedTuple):
    """`is_right[n]` says which pictures are right once `n` concepts of each are corrected.

    The `truth` is the user's "answers". Where they gave none for these pictures, it is the
    "classes": a concept then counts as there if it belongs to the picture's true class. That gives
    the class away, so such a curve shows only how the head responds, and not what a person gains.
    """

    truth: Literal["answers", "classes"]
    is_right: np.ndarray

    @property
    def accuracies(self) -> list[float]:
        """The accuracies in percent, from no correction to all."""
        return (100 * self.is_right.mean(1)).tolist()


def correction_curve(
    held_out: HeldOut, decisions: Decisions, order: str = "least sure", seed: int = 0
) -> Corrections:
    """Which pictures are right as their concepts are corrected one by one, as by `what_if`.

    The columns follow `held_out.pictures`. A picture with no concept left keeps its last answer.
    """
    trials = [(fit, pictures) for fit, _, pictures in held_out.trials if len(pictures)]
    truths = [answers_about(fit.bank, pictures.ids, decisions) for fit, pictures in trials]
    has_answers = any((truth != UNKNOWN).any() for truth in truths)
    if not has_answers:
        truths = [
            fit.bank.names.membership(len(fit.head.bias))[pictures.labels].astype(np.int8)
            for fit, pictures in trials
        ]
    steps = max((truth != UNKNOWN).sum(1).max() for truth in truths)
    rng, curves = np.random.default_rng(seed), []
    for (fit, pictures), truth in zip(trials, truths, strict=True):
        scores = fit.scores(pictures)
        sureness = rng.random(scores.shape) if order == "random" else _sureness(fit.bank, scores)
        is_known = (truth != UNKNOWN) & [concept.levels is not None for concept in fit.bank.entries]
        changes = np.where(is_known, scores_for(truth, fit.bank) - scores, 0)
        turns = np.argsort(np.where(is_known, sureness, np.inf), axis=1, kind="stable")
        logits, rows = fit.head.logits(scores), np.arange(len(scores))
        curve = [logits.argmax(1) == pictures.labels]
        for concepts in turns.T[:steps]:
            logits = logits + changes[rows, concepts, None] * fit.head.weights.T[concepts]
            curve.append(logits.argmax(1) == pictures.labels)
        # A fold may have fewer concepts than the others.
        curves.append(curve + curve[-1:] * (steps + 1 - len(curve)))
    return Corrections("answers" if has_answers else "classes", np.hstack(curves))


def _sureness(bank: ConceptBank, scores: np.ndarray) -> np.ndarray:
    """How far each chance is from a half. An untaught concept's runs between its two levels."""
    chances = np.empty_like(scores)
    for column, concept in enumerate(bank.entries):
        if concept.calibration:
            chances[:, column] = chance_of(concept, scores[:, column])
        else:
            absent, present = concept.levels or (0, 1)
            chances[:, column] = (scores[:, column] - absent) / max(present - absent, 1e-9)
    return np.abs(chances - 0.5)
