"""What a rival is given and returns, and how its settings are chosen on the validation pictures."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.config import Config
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.space import Phrases
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.data import TrainingData
from hybridcbm.method.problem import Problem
from hybridcbm.method.selection import pick_by_class

# From picture embeddings, one a row, to one row of numbers each.
Readout = Callable[[Tensor], Tensor]
# Validation accuracy, then minus the validation loss: a small split ties on accuracy.
Merit = tuple[float, float]
_WORST: Merit = (-math.inf, -math.inf)
# The published schedules count epochs of large sets. A small set is passed over more often.
FEWEST_STEPS_AN_EPOCH = 16


class Fitted(NamedTuple):
    """A trained rival, and the `settings` that validation chose.

    A bottleneck also has concept `scores`, and its head's `weights`: classes by concepts.
    """

    logits: Readout
    scores: Readout | None = None
    weights: Tensor | None = None
    settings: Mapping[str, float] = {}


@dataclass(eq=False)
class Task:
    """A rival's input. `data` has no test picture, and `pipeline` has the translator and encoder.

    A `quick` fit only shows that the code works.
    """

    data: TrainingData
    pipeline: Pipeline
    seed: int = 0
    quick: bool = False

    def __post_init__(self) -> None:
        train, val = self.data.splits["train"], self.data.splits["val"]
        self.embeddings, self.labels = self.tensor(train.vectors), self.tensor(train.labels).long()
        self.val_embeddings = self.tensor(val.vectors)
        self.val_labels = self.tensor(val.labels).long()
        self.class_count = len(self.data.class_names)

    @property
    def candidates(self) -> Phrases:
        if not self.data.candidates:
            raise HybridCBMError("There are no candidate phrases to choose concepts from.")
        return self.data.candidates

    @cached_property
    def problem(self) -> Problem:
        return Problem(
            replace(self.data, candidates=self.candidates), Config(), self.embeddings.device
        )

    def submodular(self, count: int, coverage: float = 0.1) -> Phrases:
        """LaBo's choice of `count` candidates a class."""
        return pick_by_class(self.problem, self.problem.open_candidates, count, coverage)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.pipeline.runtime.device)

    def budget(self, steps: int) -> int:
        """That many steps or epochs, or a tenth of them for a quick fit."""
        return max(2, steps // 10) if self.quick else steps

    def batches(self, size: int, rng: np.random.Generator) -> Iterator[Tensor]:
        """One epoch's training rows, in shuffled batches of nearly one size."""
        count = math.ceil(len(self.labels) / size)
        for _ in range(math.ceil(FEWEST_STEPS_AN_EPOCH / count)):
            yield from self.labels.new_tensor(rng.permutation(len(self.labels))).tensor_split(count)

    @torch.no_grad()
    def merit(self, fitted: Fitted) -> Merit:
        """How well a fit does on the validation pictures. One that gives NaN is the worst."""
        logits = fitted.logits(self.val_embeddings)
        if not logits.isfinite().all():
            return -1, -math.inf
        accuracy = (logits.argmax(1) == self.val_labels).float().mean()
        return float(accuracy), -float(F.cross_entropy(logits, self.val_labels))


def train_epochs(
    task: Task,
    parameters: Sequence[Tensor],
    loss: Callable[[Tensor], Tensor],
    rate: float,
    batch_size: int,
    epochs: int,
) -> Iterator[None]:
    """Yields after each epoch of Adam on `loss`, which is given a batch's rows."""
    optimizer = torch.optim.Adam(parameters, rate, fused=True)
    rng = np.random.default_rng(task.seed)
    for _ in range(task.budget(epochs)):
        for rows in task.batches(batch_size, rng):
            optimizer.zero_grad()
            loss(rows).backward()
            optimizer.step()
        yield


def best_checkpoint(task: Task, fits: Iterable[Fitted], patience: float = math.inf) -> Fitted:
    """The best of a run's fits. The run ends after `patience` that gain in no way."""
    best_merit, least_loss, idle = _WORST, math.inf, 0
    for fitted in fits:
        merit, idle = task.merit(fitted), idle + 1
        if _gains(merit, (best_merit[0], -least_loss)):
            least_loss, idle = min(least_loss, -merit[1]), 0
        if merit > best_merit:
            best, best_merit = fitted, merit
        if idle >= patience:
            break
    return best


def search(task: Task, train: Callable[..., Fitted], **ladders: tuple[float, float]) -> Fitted:
    """The best fit. A setting's ladder is a first value and a factor, with six rungs either way.

    Each setting moves along its ladder in turn, until a round brings no gain. It is followed while
    either accuracy or loss gains, so that one noisy accuracy does not end the search.
    """
    best_point, best_merit, best = (0,) * len(ladders), _WORST, None

    @cache
    def merit_at(*point: int) -> Merit:
        nonlocal best_point, best_merit, best
        settings = {
            name: first * factor**rung
            for (name, (first, factor)), rung in zip(ladders.items(), point, strict=True)
        }
        fitted = train(**settings)._replace(settings=settings)
        if (merit := task.merit(fitted)) > best_merit:
            best_point, best_merit, best = point, merit, fitted
        return merit

    merit_at(*best_point)
    settled = _WORST
    while _gains(best_merit, settled) and not task.quick:
        settled = best_merit
        for axis, direction in product(range(len(ladders)), (-1, 1)):
            point = list(best_point)
            while abs(point[axis] + direction) <= 6:
                before = merit_at(*point)
                point[axis] += direction
                if not _gains(merit_at(*point), before):
                    break
    assert best
    return best


def _gains(new: Merit, old: Merit) -> bool:
    """Whether accuracy rose, or the loss fell by a hundredth. For less, a run would creep on."""
    return new[0] > old[0] or new[1] > 0.99 * old[1]
