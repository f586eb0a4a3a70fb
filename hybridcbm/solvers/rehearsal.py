"""The pictures on which the sparse model imitates the teacher: real ones, and blends of them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hybridcbm.problem import Problem
from hybridcbm.solvers.teacher import Teacher

# Softened targets say which wrong classes come close, which a label alone cannot.
TEMPERATURE = 2.0
_A_CLASS, _FEWEST, _MOST = 30, 1000, 10_000
_BLEND, _NOISE = 0.3, 0.5


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """Centred embeddings, with the class probabilities to reproduce (classes by pictures)."""

    pictures: Tensor
    targets: Tensor
    teacher: Teacher


def rehearse(problem: Problem, teacher: Teacher) -> Rehearsal:
    moments, train = problem.moments, problem.data.splits["train"]
    rng = np.random.default_rng([problem.config.seed, 2])
    count = int(np.clip(_A_CLASS * problem.class_count, _FEWEST, _MOST))
    # Every class gets the same number, so that rare ones are learnt too.
    order = np.lexsort((rng.random(len(train)), train.labels))
    sizes = np.bincount(train.labels)
    turn, label = np.divmod(np.arange(count), len(sizes))
    drawn = train.take(order[(sizes.cumsum() - sizes)[label] + turn % sizes[label]])
    real, labels = problem.centred(drawn), problem.tensor(drawn.labels).long()

    noise = problem.tensor(rng.standard_normal(real.shape, np.float32))
    noise = noise @ moments.within_root.T
    others = real[rng.permutation(count)]
    share = problem.tensor(rng.uniform(0, _BLEND, (count, 1)))
    pictures = torch.lerp(real, others, share) + _NOISE * noise
    targets = (teacher.logits(pictures) / TEMPERATURE).softmax(1).T.contiguous()
    return Rehearsal(pictures, targets, teacher)
