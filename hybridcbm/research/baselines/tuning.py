"""Choosing settings, and when to stop, on the validation pictures."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybridcbm.research.baselines.interface import Fitted, Merit, Task

# For each setting, how many rungs it is above its first value.
Point = tuple[int, ...]
# A search ends this far from a first value, even if it would go on gaining.
_MOST_RUNGS = 6
# The published schedules count epochs of large sets. A small set is passed over more often.
FEWEST_STEPS_AN_EPOCH = 16
# A loss counts as lower only under this share of the last one, or a run would creep on for ever.
_REAL_GAIN = 0.99


class Ladder(NamedTuple):
    """The values that a setting may take: the `first`, times any whole power of `factor`."""

    first: float
    factor: float


def search(task: Task, fit: Callable[..., Fitted], ladders: Mapping[str, Ladder]) -> Fitted:
    """The best fit. Each setting moves along its ladder in turn, until a round brings no real gain.

    A setting is followed while either accuracy or loss gains, so that one noisy accuracy does not
    end the search. The best thus lies between two worse values, unless its ladder has ended.
    """
    if task.settings is not None:
        return replace(fit(**task.settings), settings=task.settings)
    merits: dict[Point, Merit] = {}
    fits: dict[Point, Fitted] = {}

    def best() -> Point:
        return max(merits, key=merits.__getitem__)

    def merit(point: Point) -> Merit:
        """Fits the point if it is new. Only the best fit so far is kept."""
        if point not in merits:
            pairs = zip(ladders.items(), point, strict=True)
            settings = {name: first * factor**step for (name, (first, factor)), step in pairs}
            fits[point] = replace(fit(**settings), settings=settings)
            merits[point] = task.merit(fits[point].logits)
            for other in fits.keys() - {best()}:
                del fits[other]
        return merits[point]

    merit((0,) * len(ladders))
    settled: Merit = (-math.inf, -math.inf)
    while _gains(merits[best()], settled) and not task.quick:
        settled = merits[best()]
        for axis, direction in product(range(len(ladders)), (-1, 1)):
            point = best()
            while abs(point[axis] + direction) <= _MOST_RUNGS:
                before = merit(point)
                point = (*point[:axis], point[axis] + direction, *point[axis + 1 :])
                if not _gains(merit(point), before):
                    break
    return fits[best()]


def _gains(new: Merit, old: Merit) -> bool:
    return new[0] > old[0] or new[1] > _REAL_GAIN * old[1]


class Patience:
    """Follows a run's merit. It is spent when neither accuracy nor loss has gained for a while."""

    def __init__(self, checks: int) -> None:
        self._checks, self._idle = checks, 0
        self._best: Merit = (-math.inf, -math.inf)
        self._least_loss = math.inf

    def is_best(self, merit: Merit) -> bool:
        """Note one more check, and say whether it is the best so far."""
        gained = _gains(merit, (self._best[0], -self._least_loss))
        self._idle = 0 if gained else self._idle + 1
        if gained:
            self._least_loss = min(-merit[1], self._least_loss)
        better, self._best = merit > self._best, max(merit, self._best)
        return better

    @property
    def is_spent(self) -> bool:
        return self._idle >= self._checks


def epoch(task: Task, size: int, rng: np.random.Generator) -> Iterator[Tensor]:
    """The training rows in shuffled batches of nearly one size."""
    count = len(task.labels)
    batches = math.ceil(count / size)
    for _ in range(math.ceil(FEWEST_STEPS_AN_EPOCH / batches)):
        yield from torch.tensor(rng.permutation(count), device=task.device).tensor_split(batches)
