"""Which answers to hand to a person, for the rest to be as accurate as the user needs."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import beta

from hybridcbm.evaluation.held_out import HeldOut, for_choosing
from hybridcbm.model.data import ENOUGH_HELD_OUT
from hybridcbm.model.trained import Model

log = logging.getLogger(__name__)
LEVELS = (0.8, 0.9, 0.95, 0.99)
EVERYTHING = 2.0
"""A threshold that no confidence reaches."""
# How sure it must be that the level is met, and not just met by these few pictures.
_ASSURANCE = 0.8


def reviewed(model: Model) -> Model:
    """With the threshold that belongs to the model as it is now. Every fit and edit ends here."""
    if (needed := model.config.needed_accuracy) is None:
        return replace(model, review_below=None)
    held_out = for_choosing(model)
    below = threshold(held_out, needed) if held_out else EVERYTHING
    if below == EVERYTHING:
        count = len(np.unique(held_out.pictures.groups)) if held_out else 0
        message = (
            "%d held-out pictures cannot show %g%% accuracy, so every answer is marked for review."
        )
        if model.data.has_pictures and not model.folds and count < ENOUGH_HELD_OUT:
            message += " `hybridcbm train --data MODEL` cross-validates on all that it can."
        log.warning(message, count, 100 * needed)
    return replace(model, review_below=below)


def threshold(held_out: HeldOut, needed: float) -> float:
    """The least confidence that needs no review. A group of copies counts as one picture."""
    confidence = held_out.chances.max(1)
    _, groups, sizes = np.unique(held_out.pictures.groups, return_inverse=True, return_counts=True)
    order = np.argsort(-confidence)
    counts = 1 / sizes[groups][order]
    is_right = held_out.is_right[order]
    right, wrong = np.cumsum(counts * is_right), np.cumsum(counts * ~is_right)
    is_enough = beta.ppf(1 - _ASSURANCE, right + 1e-9, wrong + 1) >= needed
    # Equally sure answers are all marked, or none is.
    is_enough[:-1] &= np.diff(confidence[order]) < 0
    return float(confidence[order][is_enough][-1]) if is_enough.any() else EVERYTHING


def review_table(held_out: HeldOut, also: float | None) -> list[dict[str, Any]]:
    """The share to review at each level. None where even a faultless model could not show it."""
    rows, count = [], len(np.unique(held_out.pictures.groups))
    for level in sorted({*LEVELS, also or LEVELS[0]}):
        share = 100 * float((held_out.chances.max(1) < threshold(held_out, level)).mean())
        could_be_shown = level**count <= 1 - _ASSURANCE
        rows.append({"accuracy": level, "to_review": share if could_be_shown else None})
    return rows
