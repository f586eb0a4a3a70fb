"""Accuracy at a fixed number of effective concepts (NEC), by VLG-CBM's procedure.

The bank is frozen and a fresh elastic-net head is fitted on its scores, so the figure judges the
bank alone, and compares with other methods' figures.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.records import FeatureSet

TARGETS = (5, 10, 15, 20, 25, 30)
NON_ZERO = 1e-5
_L1_SHARE = 0.99
_PATH_LENGTH, _PATH_RANGE, _STEPS = 50, 500, 25


def elastic_net(
    scores: Tensor, labels: Tensor, strength: float, start: Tensor, rate: float, steps: int
) -> tuple[Tensor, float]:
    """Accelerated proximal descent. The last column of `scores` is 1s, and is not penalised."""
    penalised = F.pad(torch.ones_like(scores[0, 1:]), (0, 1))
    wanted = F.one_hot(labels, len(start)).float()
    weights, ahead, rate = start, start, 2 * rate
    logits = logits_ahead = scores @ start.T
    for step in range(steps):
        loss = F.cross_entropy(logits_ahead, labels)
        gradient = (logits_ahead.softmax(1) - wanted).T @ scores / len(scores)
        for _ in range(30):
            moved, pull = ahead - rate * gradient, rate * strength * penalised
            new = moved.sign() * (moved.abs() - _L1_SHARE * pull).clamp(min=0)
            new /= 1 + (1 - _L1_SHARE) * pull
            change, new_logits = new - ahead, scores @ new.T
            bound = loss + (gradient * change).sum() + change.square().sum() / (2 * rate)
            if F.cross_entropy(new_logits, labels) <= bound + 1e-6:
                break
            rate /= 2
        momentum = step / (step + 3)
        ahead, weights = new + momentum * (new - weights), new
        logits_ahead, logits = new_logits + momentum * (new_logits - logits), new_logits
    return weights, rate


@torch.no_grad()
def accuracy_by_nec(
    vectors: np.ndarray, train: FeatureSet, test: FeatureSet, class_count: int, device: torch.device
) -> dict[int, tuple[float, float]]:
    """For each target: the accuracy in percent, and the NEC that the path really reached."""
    bank = torch.tensor(vectors, device=device).float()
    scores, test_scores = (
        torch.tensor(part.vectors, device=device).float() @ bank.T for part in (train, test)
    )
    mean, spread = scores.mean(0), scores.std(0).clamp(min=1e-12)
    scores, test_scores = (
        F.pad((s - mean) / spread, (0, 1), value=1) for s in (scores, test_scores)
    )
    labels = torch.tensor(train.labels, device=device).long()
    wanted = F.one_hot(labels, class_count).float()
    strongest = float((wanted.T @ scores[:, :-1]).abs().max()) / len(scores) / _L1_SHARE

    def measure(weights: Tensor, target: int) -> tuple[float, float]:
        sizes = weights[:, :-1].abs()
        kept = torch.zeros_like(sizes, dtype=torch.bool).flatten()
        kept[sizes.flatten().topk(min(target * class_count, sizes.numel())).indices] = True
        kept = kept.view_as(sizes) & (sizes > NON_ZERO)
        predicted = (test_scores @ (weights * F.pad(kept, (0, 1), value=True)).T).argmax(1)
        accuracy = 100 * float((predicted.cpu().numpy() == test.labels).mean())
        return accuracy, float(kept.sum()) / class_count

    weights, rate = scores.new_zeros(class_count, scores.shape[1]), 1.0
    results: dict[int, tuple[float, float]] = {}
    for point in range(1, _PATH_LENGTH + 1):
        strength = strongest * math.pow(_PATH_RANGE, -point / _PATH_LENGTH)
        weights, rate = elastic_net(scores, labels, strength, weights, rate, _STEPS)
        reached = float((weights[:, :-1].abs() > NON_ZERO).sum()) / class_count
        for target in TARGETS:
            if target not in results and (reached >= target or point == _PATH_LENGTH):
                results[target] = measure(weights, target)
        if len(results) == len(TARGETS):
            break
    return results
