"""A model's answers on pictures that it did not learn from. Every figure rests on these."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from hybridcbm.model.pictures import FeatureSet, joined
from hybridcbm.model.trained import Fit, Model, softmax

Method = Literal["test", "val", "cross-validation"]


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

    method: Method
    trials: Sequence[Trial]
    left_out: int = 0
    in_no_fold: int = 0

    @cached_property
    def pictures(self) -> FeatureSet:
        return joined([trial.pictures.without_regions() for trial in self.trials])

    @cached_property
    def chances(self) -> np.ndarray:
        return np.concatenate([softmax(trial.fit.logits(trial.pictures)) for trial in self.trials])

    @property
    def is_right(self) -> np.ndarray:
        return self.chances.argmax(1) == self.pictures.labels


def for_the_figure(model: Model) -> HeldOut | None:
    """The test split, or else all that `for_choosing` has. None if nothing could be held out."""
    test = _never_taught_from(model, model.data.unseen("test"))
    left_out = len(model.data.splits["test"]) - len(test)
    if len(test):
        return HeldOut("test", [Trial(model.fit, model.training_pictures, test)], left_out)
    rest = for_choosing(model)
    return rest and replace(rest, left_out=rest.left_out + left_out)


def for_choosing(model: Model) -> HeldOut | None:
    """The folds' pictures and the validation pictures. Settings may be chosen on these."""
    train, config = model.training_pictures, model.config
    trials = [
        Trial(fit, train, train.take(np.isin(train.ids, held_out) & train.is_confirmed))
        for held_out, fit in model.folds
    ]
    in_no_fold = int(train.is_confirmed.sum()) - sum(len(trial.pictures) for trial in trials)
    val = _never_taught_from(model, model.data.validation(config.shots, config.seed))
    left_out = max(0, len(model.data.splits["val"]) - len(val))
    if len(val):
        trials.append(Trial(model.fit, train, val))
    if model.folds:
        return HeldOut("cross-validation", trials, left_out, in_no_fold)
    return HeldOut("val", trials, left_out) if trials else None


def _never_taught_from(model: Model, pictures: FeatureSet) -> FeatureSet:
    """Without the groups of those that the user gave as examples of a concept."""
    if (examples := model.decisions.examples) is None:
        return pictures
    used = pictures.groups[np.isin(pictures.ids, examples.ids)]
    return pictures.take(~np.isin(pictures.groups, used))
