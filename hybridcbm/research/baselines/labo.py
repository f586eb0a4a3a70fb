"""LaBo (Yang and others): a submodular bank, and positive weights from a language prior."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.research.baselines.interface import Bottleneck, Fitted, Task
from hybridcbm.research.baselines.tuning import FEWEST_STEPS_AN_EPOCH, Patience, epoch, search

_A_CLASS, _BATCH, _EPOCHS, _PATIENCE, _SCALE = 50, 512, 300, 6, 100.0
_GRIDS = {"scale": (_SCALE, 10.0), "rate": (10**-2.5, 10**0.5)}


def fit(task: Task) -> Fitted:
    chosen = cache(lambda beta: task.submodular(_A_CLASS, beta))

    def train(rate: float, scale: float, beta: float = 1.0) -> Fitted:
        phrases = chosen(beta)
        bank = task.tensor(phrases.vectors)  # Raw dot products: neither side is normalised.

        def fitted(free: Tensor) -> Fitted:
            weights = scale * free.detach().softmax(1)
            folded = weights @ bank
            concepts = Bottleneck(phrases.texts, lambda pictures: pictures @ bank.T, weights)
            return Fitted(lambda pictures: pictures @ folded.T, bottleneck=concepts)

        free = task.tensor(phrases.membership(task.class_count)).requires_grad_()
        # Folding a large bank costs more than a small batch does.
        batch = max(_BATCH, min(len(bank) // 2, len(task.labels) // FEWEST_STEPS_AN_EPOCH))
        # `rate` is for the published scale and batch. At others, an epoch moves the logits as far.
        optimizer = torch.optim.Adam([free], rate * (_SCALE / scale) * (batch / _BATCH), fused=True)
        rng, patience, best = np.random.default_rng(task.seed), Patience(_PATIENCE), fitted(free)
        for _ in range(task.steps(_EPOCHS)):
            for rows in epoch(task, batch, rng):
                logits = task.pictures[rows] @ (scale * (free.softmax(1) @ bank)).T
                optimizer.zero_grad()
                F.cross_entropy(logits, task.labels[rows]).backward()
                optimizer.step()
            tried = fitted(free)
            if patience.is_best(task.merit(tried.logits)):
                best = tried
            if patience.is_spent:
                break
        return best

    selects = task.problem.open_candidates.sum(1).max() > _A_CLASS
    return search(task, train, _GRIDS | ({"beta": (1.0, 10.0)} if selects else {}))
