"""Accuracy at a fixed number of effective concepts (NEC), by VLG-CBM's procedure.

The bank is frozen and a fresh elastic-net head is fitted on its scores, so the figure judges the
bank alone, and compares with other methods' figures.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.published_settings import VlgCbm
from hybridcbm.workbench.evaluation.elastic_net import ElasticNet, standardised

_STEPS_A_POINT = 25


@torch.no_grad()
def predictions_by_nec(
    pictures: Tensor,
    labels: Tensor,
    bank: Tensor,
    held_out: Tensor,
    targets: Sequence[int],
    path_length: int = VlgCbm.PATH_LENGTH,
) -> dict[int, tuple[np.ndarray, float]]:
    """For each target: the classes predicted for `held_out`, and the NEC really reached."""
    net = ElasticNet.of(pictures, labels, standardised(pictures, bank), VlgCbm.L1_SHARE)
    held_out = F.pad(held_out - pictures.mean(0), (0, 1), value=1)
    classes, strongest = net.wanted.shape[1], net.strongest

    def pruned(weights: Tensor, target: int) -> tuple[np.ndarray, float]:
        sizes = weights[:, :-1].abs()
        kept = torch.zeros_like(sizes, dtype=torch.bool).flatten()
        kept[sizes.flatten().topk(min(target * classes, sizes.numel())).indices] = True
        kept = kept.view_as(sizes) & (sizes > VlgCbm.NON_ZERO)
        rows = (weights * F.pad(kept, (0, 1), value=True)) @ net.bank
        return (held_out @ rows.T).argmax(1).cpu().numpy(), float(kept.sum()) / classes

    weights, rate = bank.new_zeros(classes, len(bank) + 1), 1.0
    results: dict[int, tuple[np.ndarray, float]] = {}
    for point in range(1, path_length + 1):
        strength = strongest * math.pow(VlgCbm.PATH_RANGE, -point / path_length)
        weights, rate = net.solve(strength, weights, rate, _STEPS_A_POINT)
        reached = float((weights[:, :-1].abs() > VlgCbm.NON_ZERO).sum()) / classes
        for target in targets:
            if target not in results and (reached >= target or point == path_length):
                results[target] = pruned(weights, target)
        if len(results) == len(targets):
            break
    return results
