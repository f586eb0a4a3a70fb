"""The protocol of a check: it takes the `Evidence`, and yields findings and notes.

Neither holds any words. Each names its sentences in `wording.py`, and has the fields to fill them.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hybridcbm.data.pipeline import Pipeline
from hybridcbm.method.accuracy import HeldOut, Trial, held_out_for_tuning
from hybridcbm.method.decisions import Box
from hybridcbm.method.problem import FOLDS
from hybridcbm.method.trained import Model
from hybridcbm.workbench.audit.study import Study, Suspect

# How seldom luck may give a result that is reported.
BY_CHANCE = 0.01
# A value stands out if it is above this share of those that it is compared with.
STANDS_OUT = 0.95


@dataclass(frozen=True, eq=False)
class Evidence:
    """What checks look at. Each costly part is worked out once, when a check first asks for it."""

    model: Model
    pipeline: Pipeline
    suspicions: list[str]

    @cached_property
    def study(self) -> Study | None:
        return Study.of(self.model, self.pipeline)

    @cached_property
    def held_out(self) -> HeldOut | None:
        """An answer for every picture that can be held out, from a fit that did not learn it.

        The model's own folds and splits give most. New folds are fitted for the rest.
        """
        model, own = self.model, held_out_for_tuning(self.model)
        trials, answered = (list(own.trials), own.pictures.ids) if own else ([], np.zeros(0, int))
        # The paper's solver would take hours, and the labels need only a good classifier.
        config = replace(model.config, solver="fast", shots=None, regions=model.has_regions)
        problem = self.pipeline.problem(replace(model, config=config))
        train = problem.data.splits["train"]
        fold_of = train.folds(FOLDS, config.seed)
        is_waiting = (fold_of >= 0) & train.is_confirmed & ~np.isin(train.ids, answered)
        if folds := [fold_of == fold for fold in np.unique(fold_of[is_waiting])]:
            fits = self.pipeline.solved([problem.without(train.ids[fold]) for fold in folds])
            for fit, fold in zip(fits, folds, strict=True):
                trials.append(Trial(fit, train, train.take(fold & is_waiting)))
        trials.append(Trial(model.fit, model.training_pictures, model.data.unseen("test")))
        trials = [trial for trial in trials if trial.pictures]
        return HeldOut(model, "cross-validation", trials) if trials else None


class Illustration(NamedTuple):
    """`picture` is a file or an image, or None if the model does not know its file."""

    picture: Any
    box: Box | None
    caption: str


class Finding(NamedTuple):
    """One thing that a check found. `section` is its key in the JSON, which also gets its `fields`.

    Its `remedy` is a suspect to ignore, or a picture's id with a better label.
    """

    section: str
    id: str
    sentences: list[str]
    fields: dict[str, Any]
    illustrations: Sequence[Illustration] = ()
    remedy: Suspect | tuple[int, int] | None = None


class Note(NamedTuple):
    """What a check found clean, or could not check."""

    sentence: str
    fields: dict[str, Any] = {}  # noqa: RUF012


Results = Iterator[Finding | Note]
Check = Callable[[Evidence], Results]


def finding_id(kind: str, *about: object) -> str:
    """An id that depends only on what is found, so that a later fit's audit gives the same."""
    return f"{kind.replace(' ', '-')}-{hashlib.sha256(ascii(about).encode()).hexdigest()[:8]}"
