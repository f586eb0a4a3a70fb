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
    """A fit, the pictures that it learnt from, and others."""

    fit: Fit
    train: FeatureSet
    pictures: FeatureSet


@dataclass(frozen=True, eq=False)
class HeldOut:
    """`left_out` counts the pictures that were meant for this, but have a copy in training."""

    method: Method
    trials: Sequence[Trial]
    left_out: int = 0

    @cached_property
    def pictures(self) -> FeatureSet:
        return joined([replace(each.pictures, patches=None, blocks=None) for each in self.trials])

    @cached_property
    def chances(self) -> np.ndarray:
        return np.concatenate([softmax(each.fit.logits(each.pictures)) for each in self.trials])

    @property
    def is_right(self) -> np.ndarray:
        return self.chances.argmax(1) == self.pictures.labels


def for_the_figure(model: Model) -> HeldOut | None:
    """The test split, or else all that `for_choosing` has. None if nothing could be held out."""
    test = model.data.unseen("test")
    if (examples := model.decisions.examples) is not None:
        test = test.take(~np.isin(test.ids, examples.ids))
    left_out = int(model.data.splits["test"].is_confirmed.sum()) - len(test)
    if len(test):
        return HeldOut("test", [Trial(model.fit, model.training_pictures, test)], left_out)
    rest = for_choosing(model)
    return rest and replace(rest, left_out=rest.left_out + left_out)


def for_choosing(model: Model) -> HeldOut | None:
    """The folds' pictures and the validation split. Settings may be chosen on these."""
    train, val, trials = model.training_pictures, model.data.unseen("val"), []
    for held_out, fit in model.folds:
        is_held = np.isin(train.ids, held_out)
        learnt_from = replace(train, sketches=None).take(~is_held)
        trials.append(Trial(fit, learnt_from, train.take(is_held & train.is_confirmed)))
    trials += [Trial(model.fit, train, val)] * (len(val) > 0)
    left_out = int(model.data.splits["val"].is_confirmed.sum()) - len(val)
    return (
        HeldOut("cross-validation" if model.folds else "val", trials, left_out) if trials else None
    )
