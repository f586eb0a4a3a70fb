"""The pictures on which the sparse model imitates the teacher: real ones, blended and shaken."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.model.problem import Problem
from hybridcbm.model.space import unit
from hybridcbm.solvers.fast.teacher import Teacher

# Softened targets say which wrong classes come close, which a label alone cannot.
TEMPERATURE = 2.0
_A_CLASS, _FEWEST, _MOST = 25, 1000, 10_000
_FEWEST_GROUNDED = 3000  # There, the head's choice of phrases is final.
_BLEND, _NOISE, _WORDS = 0.4, 0.6, 0.3
# Drifting vectors have many more free values than the head, so they need a wider view.
_WIDER, _STEADY, _BATCH = 2.5, 20, 256


@dataclass(frozen=True, eq=False)
class DistillationSet:
    """A rehearsed picture is a row of `blends`, centred, plus any row of `noise`."""

    blends: Tensor
    noise: Tensor
    teacher: Teacher

    @cached_property
    def pictures(self) -> Tensor:
        return self.blends + self.noise

    @cached_property
    def targets(self) -> Tensor:
        """The probabilities to reproduce on `pictures`: classes by pictures."""
        return self.targets_for(self.pictures).T.contiguous()

    def targets_for(self, pictures: Tensor) -> Tensor:
        return (self.teacher.logits(pictures) / TEMPERATURE).softmax(1)

    def gradient(
        self, rows: Tensor, bias: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Of the cross-entropy of a folded classifier, on pictures that it has not seen before.

        A small batch alone is too noisy. The second term is the loss's quadratic expansion around
        the teacher, taken over all the noise at once.
        """
        shape = (2, max(_BATCH, 3 * len(rows)))
        picks = torch.randint(len(self.blends), shape, generator=generator).to(rows.device)
        pictures = self.blends.index_select(0, picks[0])
        pictures.add_(self.noise.index_select(0, picks[1]), alpha=_WIDER)
        chances = (F.linear(pictures, rows, bias) / TEMPERATURE).softmax(1)
        errors = (chances - self.targets_for(pictures)) * TEMPERATURE / len(pictures)
        confusion, covariance = self._curvature
        steady = confusion @ (rows - self.teacher.weights) @ covariance
        return errors.T @ pictures + _STEADY * steady, errors.sum(0)

    @cached_property
    def _curvature(self) -> tuple[Tensor, Tensor]:
        confusion = self.targets.sum(1).diag() - self.targets @ self.targets.T
        return confusion / len(self.noise), self.noise.T @ self.noise / len(self.noise)


def distillation_set(problem: Problem, teacher: Teacher, fewest: int = _FEWEST) -> DistillationSet:
    moments, train = problem.moments, problem.data.splits["train"]
    rng = np.random.default_rng([problem.config.seed, 2])
    fewest = max(fewest, _FEWEST_GROUNDED if problem.config.grounded else 0)
    count = int(np.clip(_A_CLASS * problem.class_count, fewest, _MOST))
    # Every class gets the same number, so that rare ones are learnt too.
    order = np.lexsort((rng.random(len(train)), train.labels))
    sizes = np.bincount(train.labels)
    turn, label = np.divmod(np.arange(count), len(sizes))
    real = problem.centred(train.take(order[(sizes.cumsum() - sizes)[label] + turn % sizes[label]]))
    share = problem.tensor(rng.uniform(0, _BLEND, (count, 1)))
    blends = torch.lerp(real, real[rng.permutation(count)], share)

    noise = problem.tensor(rng.standard_normal(real.shape, np.float32)) @ moments.within_root.T
    # Pictures differ most in ways that words can tell, which a few of them do not reveal.
    phrases = unit(np.concatenate([problem.data.candidates.vectors, problem.data.class_vectors]))
    first, second = (problem.tensor(phrases[rng.integers(len(phrases), size=count)]) for _ in "12")
    wordy = first - second
    wordy *= noise.norm() / wordy.norm().clamp(min=1e-12)
    return DistillationSet(blends, _NOISE * noise + _WORDS * wordy, teacher)
