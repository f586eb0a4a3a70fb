"""An answer for every picture, from a fit that did not learn from it."""

from dataclasses import replace

import numpy as np

from hybridcbm.data.pipeline import Pipeline
from hybridcbm.method.held_out import HeldOut, Trial, for_choosing
from hybridcbm.method.problem import FOLDS
from hybridcbm.method.trained import Model


def held_out_answers(model: Model, pipeline: Pipeline) -> HeldOut | None:
    """The model's own held-out answers, and those of new folds for the pictures that these lack.

    The test pictures are left out. None if no picture can be held out.
    """
    own = for_choosing(model)
    answered, trials = (own.pictures.ids, list(own.trials)) if own else (np.zeros(0, np.int64), [])
    # The paper's solver would take hours for this, and the labels need only a good classifier.
    config = replace(model.config, solver="fast", shots=None, regions=model.has_regions)
    problem = pipeline.problem(replace(model, config=config))
    train = problem.data.splits["train"]
    fold_of = train.folds(FOLDS, config.seed)
    is_waiting = (fold_of >= 0) & train.is_confirmed & ~np.isin(train.ids, answered)
    if folds := np.unique(fold_of[is_waiting]).tolist():
        fits = pipeline.solved([problem.without(train.ids[fold_of == fold]) for fold in folds])
        for fold, fit in zip(folds, fits, strict=True):
            learnt_from = train.without_regions().take(fold_of != fold)
            trials.append(Trial(fit, learnt_from, train.take(is_waiting & (fold_of == fold))))
    return HeldOut(model, "cross-validation", trials) if trials else None


def with_test_answers(model: Model, held_out: HeldOut | None) -> HeldOut | None:
    test = model.data.unseen("test")
    if len(test) == 0:
        return held_out
    trial = Trial(model.fit, model.training_pictures, test)
    return HeldOut(model, "cross-validation", [*(held_out.trials if held_out else ()), trial])
