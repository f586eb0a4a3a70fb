"""Choosing settings, and when to stop, on the validation pictures."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from hybridcbm.research.baselines.interface import Fitted, Merit, Task

# How many factors each setting is from its first value.
Point = tuple[int, ...]
_MOST_STEPS = 6
# The published schedules count epochs of large sets. A small set is passed over more often.
FEWEST_STEPS_AN_EPOCH = 16
_REAL_GAIN = 0.99


def search(
    task: Task, fit: Callable[..., Fitted], grids: Mapping[str, tuple[float, float]]
) -> Fitted:
    """Tune each setting from its (first value, factor), in rounds until one brings no real gain.

    A setting is followed while either accuracy or loss gains, so that one noisy accuracy does not
    end the search. Short of the limit on its steps, the best is thus never at a grid's edge.
    """
    if task.settings is not None:
        return replace(fit(**task.settings), settings=task.settings)
    merits: dict[Point, Merit] = {}
    fits: dict[Point, Fitted] = {}

    def best() -> Point:
        return max(merits, key=merits.__getitem__)

    def merit(point: Point) -> Merit:
        if point not in merits:
            pairs = zip(grids.items(), point, strict=True)
            settings = {name: first * factor**step for (name, (first, factor)), step in pairs}
            fits[point] = replace(fit(**settings), settings=settings)
            merits[point] = task.merit(fits[point].logits)
            for other in fits.keys() - {best()}:
                del fits[other]
        return merits[point]

    merit((0,) * len(grids))
    settled: Merit = (-math.inf, -math.inf)
    while _gains(merits[best()], settled) and not task.quick:
        settled = merits[best()]
        for axis, direction in product(range(len(grids)), (-1, 1)):
            point = best()
            while abs(point[axis] + direction) <= _MOST_STEPS:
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
