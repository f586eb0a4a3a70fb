"""Choosing settings, and when to stop, on the validation pictures."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from hybridcbm.research.baselines.interface import Fitted, Merit, Task

Result = TypeVar("Result", bound=Fitted)
_MOST_WIDENINGS = 6
# The published schedules count epochs of large sets. A small set is passed over more often.
_FEWEST_STEPS_AN_EPOCH = 16
_REAL_GAIN = 0.99


def search(
    task: Task, fit: Callable[..., Result], grids: Mapping[str, tuple[float, float]]
) -> Result:
    """Tune each setting in turn, from its (first value, factor), until the best is not an edge."""
    chosen = {name: first for name, (first, _) in grids.items()}
    best = fit(**chosen)
    merit = task.merit(best.logits)
    for name, (first, factor) in grids.items():
        for direction in (-1, 1):
            for step in range(1, 1 if task.quick else _MOST_WIDENINGS + 1):
                settings = chosen | {name: first * factor ** (direction * step)}
                tried = fit(**settings)
                if (found := task.merit(tried.logits)) <= merit:
                    break
                best, merit, chosen = tried, found, settings
    return replace(best, settings={**best.settings, **chosen})


class Patience:
    """Follows a run's merit. It is spent when neither accuracy nor loss has gained for a while."""

    def __init__(self, checks: int) -> None:
        self._checks, self._idle = checks, 0
        self._best: Merit = (-math.inf, -math.inf)
        self._least_loss = math.inf

    def is_best(self, merit: Merit) -> bool:
        accuracy, loss = merit[0], -merit[1]
        gained = accuracy > self._best[0] or loss < _REAL_GAIN * self._least_loss
        self._idle = 0 if gained else self._idle + 1
        if gained:
            self._least_loss = min(loss, self._least_loss)
        better, self._best = merit > self._best, max(merit, self._best)
        return better

    @property
    def is_spent(self) -> bool:
        return self._idle >= self._checks


def epoch(task: Task, size: int, rng: np.random.Generator) -> Iterator[Tensor]:
    """The training rows in shuffled batches of nearly one size."""
    count = len(task.labels)
    batches = math.ceil(count / size)
    for _ in range(math.ceil(_FEWEST_STEPS_AN_EPOCH / batches)):
        yield from torch.tensor(rng.permutation(count), device=task.device).tensor_split(batches)
