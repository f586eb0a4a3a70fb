"""A model's answers on pictures that it did not learn from, and which answers need review."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.stats import beta

from hybridcbm.method.data import ENOUGH_HELD_OUT
from hybridcbm.method.model import Fit
from hybridcbm.method.pictures import FeatureSet, joined
from hybridcbm.method.trained import Judged, Model

Method = Literal["test", "val", "cross-validation"]
log = logging.getLogger(__name__)
LEVELS = (0.8, 0.9, 0.95, 0.99)
EVERYTHING = 2.0
"""A threshold that no confidence reaches."""
# How sure it must be that the level is met, and not just met by these few pictures.
_ASSURANCE = 0.8


class Trial(NamedTuple):
    """A fit, all the model's training pictures, and the pictures that this fit is tried on."""

    fit: Fit
    all_train: FeatureSet
    pictures: FeatureSet

    @property
    def train(self) -> FeatureSet:
        """Those that this fit learnt from. For a fold this is a copy, so ask only when need be."""
        return self.all_train.take(~np.isin(self.all_train.groups, self.pictures.groups))


@dataclass(frozen=True, eq=False)
class HeldOut:
    """`left_out` counts the pictures that were meant for this, but that the model learnt from.

    `in_no_fold` counts the training pictures that cross-validation never held out.
    """

    model: Model
    method: Method
    trials: Sequence[Trial]
    left_out: int = 0
    in_no_fold: int = 0

    @cached_property
    def pictures(self) -> FeatureSet:
        return joined([trial.pictures.without_regions() for trial in self.trials])

    @cached_property
    def logits(self) -> np.ndarray:
        return np.concatenate([trial.fit.logits(trial.pictures) for trial in self.trials])

    @cached_property
    def chances(self) -> np.ndarray:
        return self.model.chances(self.logits)

    @cached_property
    def found(self) -> np.ndarray:
        return self.model.found(self.logits)

    @cached_property
    def truth(self) -> np.ndarray:
        return self.pictures.truth(self.logits.shape[1])

    @property
    def confidence(self) -> np.ndarray:
        return self.model.confidence(self.logits)

    def judged(self) -> Judged:
        return self.model.judged(self.pictures.vectors, self.logits)

    @property
    def is_right(self) -> np.ndarray:
        return (self.found == self.truth).all(1)

    def given_and_found(self, row: int) -> tuple[str, str]:
        """The picture's labels and the model's answers, in words."""
        names = np.array(self.model.data.class_names, object)
        given, found = (" and ".join(names[each[row]]) for each in (self.truth, self.found))
        return given or "no class", found or "no class"


def for_the_figure(model: Model) -> HeldOut | None:
    """The test split, or else the validation pictures and the folds. None if there are none."""
    test = _never_taught_from(model, model.data.unseen("test"))
    left_out = len(model.data.splits["test"].without_regions().once_each()) - len(test)
    if len(test):
        return HeldOut(model, "test", [Trial(model.fit, model.training_pictures, test)], left_out)
    rest = _without_test(model, with_val=True)
    return rest and replace(rest, left_out=rest.left_out + left_out)


def for_choosing(model: Model) -> HeldOut | None:
    """The pictures on which settings may be chosen: no test picture, nor one that stands for it."""
    return _without_test(model, with_val=len(model.data.splits["test"]) > 0 or not model.folds)


def _without_test(model: Model, with_val: bool) -> HeldOut | None:
    """The folds' pictures, and perhaps the validation pictures."""
    train, config = model.training_pictures, model.config
    known = model.data.with_others(train) if model.data.is_multi_label else train
    trials = [
        Trial(fit, train, known.take(np.isin(known.ids, ids) & known.is_confirmed).once_each())
        for ids, fit in model.folds
    ]
    confirmed = known.without_regions().take(known.is_confirmed).once_each()
    in_no_fold = len(confirmed) - sum(len(trial.pictures) for trial in trials)
    val = _never_taught_from(model, model.data.validation(config.shots, config.seed))
    left_out = max(0, len(model.data.splits["val"].without_regions().once_each()) - len(val))
    val = val.take(slice(None if with_val else 0))
    if len(val) >= ENOUGH_HELD_OUT:
        return HeldOut(model, "val", [Trial(model.fit, train, val)], left_out)
    if len(val):
        trials.append(Trial(model.fit, train, val))
    if model.folds:
        return HeldOut(model, "cross-validation", trials, left_out, in_no_fold)
    return HeldOut(model, "val", trials, left_out) if trials else None


def _never_taught_from(model: Model, pictures: FeatureSet) -> FeatureSet:
    """Each once, and without the groups of those that the user gave as examples of a concept."""
    pictures = pictures.once_each()
    if (examples := model.decisions.examples) is None:
        return pictures
    used = pictures.groups[np.isin(pictures.ids, examples.ids)]
    return pictures.take(~np.isin(pictures.groups, used))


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
    confidence = held_out.confidence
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
        share = 100 * float((held_out.confidence < threshold(held_out, level)).mean())
        could_be_shown = level**count <= 1 - _ASSURANCE
        rows.append({"accuracy": level, "to_review": share if could_be_shown else None})
    return rows
