"""Post-hoc CBM (Yuksekgonul, Wang and Zou): an elastic net on raw projections onto phrases."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.model.space import unit
from hybridcbm.research.baselines.elastic import elastic_head
from hybridcbm.research.baselines.interface import Fitted, Task
from hybridcbm.research.baselines.tuning import Patience, epoch, search

_EPOCHS, _BATCH = 20, 64

_GRIDS = {"rate": (0.01, 10**0.5), "penalty": (0.001, 100.0)}


def fit(task: Task) -> Fitted:
    bank = task.candidates
    return elastic_head(task, bank.texts, task.tensor(unit(bank.vectors)), one_against_rest=True)


def fit_hybrid(task: Task) -> Fitted:
    """PCBM-h: a frozen PCBM, plus a linear map that goes round its concepts."""
    assert task.base is not None
    frozen = task.base.logits
    given = frozen(task.pictures)

    def fitted(weights: Tensor, bias: Tensor) -> Fitted:
        weights, bias = weights.detach().clone(), bias.detach().clone()
        return Fitted(lambda pictures: frozen(pictures) + F.linear(pictures, weights, bias))

    def train(rate: float, penalty: float) -> Fitted:
        weights = given.new_zeros(task.class_count, task.pictures.shape[1], requires_grad=True)
        bias = given.new_zeros(task.class_count, requires_grad=True)
        optimizer = torch.optim.Adam([weights, bias], rate, fused=True)
        rng, patience = np.random.default_rng(task.seed), Patience(_EPOCHS)
        best = fitted(weights, bias)
        for _ in range(task.steps(_EPOCHS)):
            for rows in epoch(task, _BATCH, rng):
                logits = given[rows] + F.linear(task.pictures[rows], weights, bias)
                loss = F.cross_entropy(logits, task.labels[rows])
                optimizer.zero_grad()
                (loss + penalty * weights.square().mean()).backward()
                optimizer.step()
            tried = fitted(weights, bias)
            if patience.is_best(task.merit(tried.logits)):
                best = tried
        return best

    return search(task, train, _GRIDS)
