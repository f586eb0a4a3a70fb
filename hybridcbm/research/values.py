"""From results to figures: means over seeds, and paired intervals over the held-out pictures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import bootstrap

from hybridcbm.budgets import LARGE_SAMPLE
from hybridcbm.research.results import Result


@dataclass(frozen=True)
class Value:
    """One number a seed, or a `text`, or the reason why there is neither."""

    seeds: tuple[float, ...] = ()
    interval: tuple[float, float] | None = None
    text: str | None = None
    why_not: str | None = None

    @property
    def mean(self) -> float | None:
        return float(np.mean(self.seeds)) if self.seeds else None

    @property
    def spread(self) -> float | None:
        return float(np.std(self.seeds, ddof=1)) if len(self.seeds) > 1 else None


@dataclass(frozen=True, eq=False)
class Outcome:
    """Points scored, out of 100: for each data set, an array of seeds by pictures."""

    sets: tuple[np.ndarray, ...] = ()
    why_not: str | None = None

    @classmethod
    def of(cls, results: Sequence[Result], way: str = "own", lacking: str = "") -> "Outcome":
        """`lacking` says why the results might not have this way of predicting."""
        if why_not := _first_failure(results):
            return cls(why_not=why_not)
        if way not in results[0].right:
            return cls(why_not=lacking)
        return cls((100.0 * np.array([result.right[way] for result in results]),))

    @classmethod
    def averaged(cls, outcomes: Sequence["Outcome"]) -> "Outcome":
        """Over settings, on the same pictures."""
        if why_not := _first_reason(outcomes):
            return cls(why_not=why_not)
        each = zip(*(outcome.sets for outcome in outcomes), strict=True)
        return cls(tuple(np.mean(arrays, 0) for arrays in each))

    @classmethod
    def pooled(cls, outcomes: Sequence["Outcome"]) -> "Outcome":
        """Over data sets, which count alike."""
        if why_not := _first_reason(outcomes):
            return cls(why_not=why_not)
        return cls(tuple(array for outcome in outcomes for array in outcome.sets))

    @property
    def accuracy(self) -> Value:
        if self.why_not:
            return Value(why_not=self.why_not)
        return Value(tuple(np.mean([array.mean(1) for array in self.sets], 0).tolist()))

    def less(self, other: "Outcome") -> Value:
        """The difference, with its 95% interval from resampling each set's pictures."""
        if why_not := _first_reason([self, other]):
            return Value(why_not=why_not)
        gaps = Outcome(tuple(a - b for a, b in zip(self.sets, other.sets, strict=True)))
        if min(array.shape[1] for array in gaps.sets) < 2:
            return gaps.accuracy
        found = bootstrap(
            [array.mean(0) for array in gaps.sets],
            lambda *sets, axis: np.mean([draws.mean(axis) for draws in sets], 0),
            n_resamples=LARGE_SAMPLE,
            batch=100,
            method="percentile",
            rng=np.random.default_rng(0),
        ).confidence_interval
        return Value(gaps.accuracy.seeds, (float(found.low), float(found.high)))


def figure(results: Sequence[Result], name: str, why_not: str) -> Value:
    """One of the results' own figures. `why_not` explains its absence."""
    values = [result.figures.get(name) for result in results]
    if None in values:
        return Value(why_not=_first_failure(results) or why_not)
    return Value(tuple(float(value) for value in values if value is not None))


def _first_failure(results: Sequence[Result]) -> str | None:
    return next((f"it failed: {result.failure}" for result in results if result.failure), None)


def _first_reason(outcomes: Sequence[Outcome]) -> str | None:
    return next((outcome.why_not for outcome in outcomes if outcome.why_not), None)
