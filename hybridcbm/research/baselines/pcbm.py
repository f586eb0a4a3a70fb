"""Post-hoc CBM (Yuksekgonul, Wang and Zou): an elastic net on raw projections onto phrases."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.encoders.space import unit
from hybridcbm.published_settings import Pcbm
from hybridcbm.research.baselines.elastic import elastic_head
from hybridcbm.research.baselines.interface import Fitted, Task
from hybridcbm.research.baselines.tuning import Ladder, Patience, epoch, search


def fit(task: Task) -> Fitted:
    bank = task.tensor(unit(task.candidates.vectors))
    return elastic_head(task, task.candidates.texts, bank, Pcbm.L1_SHARE, one_against_rest=True)


def fit_hybrid(task: Task) -> Fitted:
    """PCBM-h: a frozen PCBM, plus a linear map that goes round its concepts."""
    assert task.base is not None
    frozen = task.base.logits
    base_logits = frozen(task.pictures)

    def fitted(weights: Tensor, bias: Tensor) -> Fitted:
        weights, bias = weights.detach().clone(), bias.detach().clone()
        return Fitted(lambda pictures: frozen(pictures) + F.linear(pictures, weights, bias))

    def train(rate: float, penalty: float) -> Fitted:
        weights = base_logits.new_zeros(
            task.class_count, task.pictures.shape[1], requires_grad=True
        )
        bias = base_logits.new_zeros(task.class_count, requires_grad=True)
        optimizer = torch.optim.Adam([weights, bias], rate, fused=True)
        rng, patience = np.random.default_rng(task.seed), Patience(Pcbm.EPOCHS)
        best = fitted(weights, bias)
        for _ in range(task.steps(Pcbm.EPOCHS)):
            for rows in epoch(task, Pcbm.BATCH, rng):
                logits = base_logits[rows] + F.linear(task.pictures[rows], weights, bias)
                loss = F.cross_entropy(logits, task.labels[rows])
                optimizer.zero_grad()
                (loss + penalty * weights.square().mean()).backward()
                optimizer.step()
            tried = fitted(weights, bias)
            if patience.is_best(task.merit(tried.logits)):
                best = tried
        return best

    ladders = {
        "rate": Ladder(Pcbm.RATE, factor=10**0.5),
        "penalty": Ladder(Pcbm.PENALTY, factor=100),
    }
    return search(task, train, ladders)
