"""The samples on which the sparse model imitates the teacher: training pictures with noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.model.problem import Problem
from hybridcbm.solvers.fast.teacher import Teacher, fit_teacher

# Softened targets say which wrong classes come close, which a label alone cannot.
TEMPERATURE = 2.0
_A_CLASS, _MOST = 12, 10_000
_QUADRATIC_WEIGHT, _BATCH = 20, 256


@dataclass(frozen=True, eq=False)
class DistillationSet:
    """A sample is a row of `real`, centred, plus any row of `noise`."""

    real: Tensor
    noise: Tensor
    teacher: Teacher

    @cached_property
    def pictures(self) -> Tensor:
        return self.real + self.noise

    @cached_property
    def targets(self) -> Tensor:
        """The probabilities to reproduce on `pictures`: classes by pictures."""
        return self.targets_for(self.pictures).T.contiguous()

    def targets_for(self, pictures: Tensor) -> Tensor:
        return (self.teacher.logits(pictures) / TEMPERATURE).softmax(1)

    def gradient(
        self, rows: Tensor, bias: Tensor, generator: torch.Generator, effort: int
    ) -> Tensor:
        """Of the cross-entropy of a folded classifier, on pictures that it has not seen before.

        A small batch alone is too noisy. The second term is the loss's quadratic expansion around
        the teacher, taken over all the noise at once. It is biased, so long runs use less of it.
        """
        shape = (2, max(_BATCH, 3 * len(rows)))
        picks = torch.randint(len(self.real), shape, generator=generator).to(rows.device)
        pictures = self.real.index_select(0, picks[0])
        pictures.add_(self.noise.index_select(0, picks[1]))
        chances = (F.linear(pictures, rows, bias) / TEMPERATURE).softmax(1)
        errors = (chances - self.targets_for(pictures)) * TEMPERATURE / len(pictures)
        confusion, covariance = self._curvature
        quadratic = confusion @ (rows - self.teacher.weights) @ covariance
        return errors.T @ pictures + _QUADRATIC_WEIGHT / effort * quadratic

    def matched_bias(self, rows: Tensor, bias: Tensor) -> Tensor:
        """A step towards the bias at which each class is as likely as the teacher finds it."""
        chances = (F.linear(self.pictures, rows, bias) / TEMPERATURE).softmax(1)
        return bias + TEMPERATURE * (self.targets.sum(1) / chances.sum(0)).log()

    @cached_property
    def _curvature(self) -> tuple[Tensor, Tensor]:
        confusion = self.targets.sum(1).diag() - self.targets @ self.targets.T
        return confusion / len(self.noise), self.noise.T @ self.noise / len(self.noise)


def distillation_set(problem: Problem, fewest: int) -> DistillationSet:
    count = int(np.clip(_A_CLASS * problem.class_count, fewest, _MOST))
    return problem.once("distillation", lambda: _drawn(problem, count), count)


def _drawn(problem: Problem, count: int) -> DistillationSet:
    train = problem.data.splits["train"]
    rng = np.random.default_rng([problem.config.seed, 2])

    # Every class gets the same number, so that rare ones are learnt too.
    order = np.lexsort((rng.random(len(train)), train.labels))
    sizes = np.bincount(train.labels)
    turn, label = np.divmod(np.arange(count), len(sizes))
    real = problem.centred(train.take(order[(sizes.cumsum() - sizes)[label] + turn % sizes[label]]))
    if problem.moments.freedom == 0:  # New pictures lie nearer the middle than a class's only one.
        real *= 0.5
    noise = problem.tensor(rng.standard_normal(real.shape, np.float32))
    teacher = problem.once("teacher", lambda: fit_teacher(problem))
    return DistillationSet(real, noise @ problem.moments.within_root.T, teacher)
