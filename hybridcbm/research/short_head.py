"""Predictions at NEC 5, by the procedure of `hybridcbm.nec`, for any concept layer."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm import nec

TARGET = 5


@torch.no_grad()
def short_head(scores: Tensor, labels: Tensor, held_out: Tensor) -> tuple[Tensor, float]:
    """The classes predicted from the `held_out` scores, and the NEC that the path reached."""
    mean, spread = scores.mean(0), scores.std(0).clamp(min=1e-12)
    scores, held_out = (F.pad((s - mean) / spread, (0, 1), value=1) for s in (scores, held_out))
    wanted = F.one_hot(labels).float()
    count = wanted.shape[1]
    strongest = float((wanted.T @ scores[:, :-1]).abs().max()) / len(scores) / nec._L1_SHARE
    weights, rate = scores.new_zeros(count, scores.shape[1]), 1.0
    for point in range(1, nec._PATH_LENGTH + 1):
        strength = strongest * math.pow(nec._PATH_RANGE, -point / nec._PATH_LENGTH)
        weights, rate = nec.elastic_net(scores, labels, strength, weights, rate, nec._STEPS)
        if (weights[:, :-1].abs() > nec.NON_ZERO).sum() >= TARGET * count:
            break
    sizes = weights[:, :-1].abs()
    kept = torch.zeros_like(sizes, dtype=torch.bool).flatten()
    kept[sizes.flatten().topk(min(TARGET * count, sizes.numel())).indices] = True
    kept = kept.view_as(sizes) & (sizes > nec.NON_ZERO)
    logits = held_out @ (weights * F.pad(kept, (0, 1), value=True)).T
    return logits.argmax(1), float(kept.sum()) / count
