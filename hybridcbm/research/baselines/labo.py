"""LaBo (Yang and others): a submodular bank, and positive weights from a language prior."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.published_settings import Labo
from hybridcbm.research.baselines.interface import Bottleneck, Fitted, Task
from hybridcbm.research.baselines.tuning import (
    FEWEST_STEPS_AN_EPOCH,
    Ladder,
    Patience,
    epoch,
    search,
)

# The authors train for thousands of epochs at low rates. We take fewer, at higher ones.
_MOST_EPOCHS = 300


def fit(task: Task) -> Fitted:
    """`beta` weighs how well the chosen phrases cover the candidates."""
    chosen = cache(lambda beta: task.submodular(Labo.PHRASES_A_CLASS, beta))

    def train(rate: float, scale: float, beta: float = 1.0) -> Fitted:
        phrases = chosen(beta)
        bank = task.tensor(phrases.vectors)  # Raw dot products: neither side is normalised.

        def fitted(raw_weights: Tensor) -> Fitted:
            weights = scale * raw_weights.detach().softmax(1)
            folded = weights @ bank
            concepts = Bottleneck(phrases.texts, lambda pictures: pictures @ bank.T, weights)
            return Fitted(lambda pictures: pictures @ folded.T, bottleneck=concepts)

        raw_weights = task.tensor(phrases.membership(task.class_count)).requires_grad_()
        # Folding a large bank costs more than a small batch does.
        batch = max(Labo.BATCH, min(len(bank) // 2, len(task.labels) // FEWEST_STEPS_AN_EPOCH))
        # `rate` is for the published scale and batch. At others, an epoch moves the logits as far.
        adjusted_rate = rate * (Labo.LOGIT_SCALE / scale) * (batch / Labo.BATCH)
        optimizer = torch.optim.Adam([raw_weights], adjusted_rate, fused=True)
        rng, patience = np.random.default_rng(task.seed), Patience(checks=6)
        best = fitted(raw_weights)
        for _ in range(task.steps(_MOST_EPOCHS)):
            for rows in epoch(task, batch, rng):
                logits = task.pictures[rows] @ (scale * (raw_weights.softmax(1) @ bank)).T
                optimizer.zero_grad()
                F.cross_entropy(logits, task.labels[rows]).backward()
                optimizer.step()
            tried = fitted(raw_weights)
            if patience.is_best(task.merit(tried.logits)):
                best = tried
            if patience.is_spent:
                break
        return best

    ladders = {
        "scale": Ladder(Labo.LOGIT_SCALE, factor=10),
        "rate": Ladder(10**-2.5, factor=10**0.5),
    }
    if (
        task.problem.open_candidates.sum(1).max() > Labo.PHRASES_A_CLASS
    ):  # Otherwise every phrase is taken.
        ladders["beta"] = Ladder(1.0, factor=10)
    return search(task, train, ladders)
