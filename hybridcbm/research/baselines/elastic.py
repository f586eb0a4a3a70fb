"""An elastic-net head on a linear concept layer, with its strength chosen on validation data."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.research.baselines.interface import Bottleneck, Fitted, Task
from hybridcbm.research.baselines.tuning import Patience
from hybridcbm.workbench.evaluation.elastic_net import ElasticNet

# This only bounds the time: the objective usually stops a descent sooner.
_MOST_STEPS = 150


@torch.no_grad()
def elastic_head(
    task: Task,
    texts: tuple[str, ...],
    bank: Tensor,
    l1_share: float,
    *,
    one_against_rest: bool = False,
) -> Fitted:
    """Halve the strength, from an empty head, until the validation pictures stop gaining."""
    net = ElasticNet.of(task.pictures, task.labels, bank, l1_share, one_against_rest)
    mean = task.pictures.mean(0)

    def fitted(weights: Tensor, strength: float) -> Fitted:
        folded = weights @ net.bank
        return Fitted(
            lambda pictures: F.linear(pictures - mean, folded[:, :-1], folded[:, -1]),
            {"strength": strength},
            Bottleneck(texts, lambda pictures: pictures @ bank.T, weights[:, :-1]),
        )

    weights = bank.new_zeros(task.class_count, len(bank) + 1)
    rate, strength = 1.0, net.strongest
    best, patience = fitted(weights, strength), Patience(checks=3)
    while not patience.is_spent:
        strength /= 2
        weights, rate = net.solve(strength, weights, rate, task.steps(_MOST_STEPS))
        tried = fitted(weights, strength)
        if patience.is_best(task.merit(tried.logits)):
            best = tried
    return best
