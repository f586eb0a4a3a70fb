"""Choosing a few telling and varied concepts among many."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.config import Config

# At the paper's weight of 0.1, a concept loses this share of its likeness to one that was picked.
_ORTHOGONALITY_SCALE = 2.5


def telling(scores: Tensor, is_own: np.ndarray) -> tuple[Tensor, Tensor]:
    """Each column's correlation with being of the class, and the centred columns at unit length."""
    profiles, wanted = F.normalize(scores - scores.mean(0), dim=0), torch.tensor(is_own).float()
    return F.normalize(wanted - wanted.mean(), dim=0) @ profiles, profiles


def pick(
    merit: Tensor,
    vectors: Tensor,
    tiers: Sequence[Tensor],
    count: int,
    config: Config,
    twin_from: float,
) -> list[int]:
    """Greedily, by merit less likeness to those already picked. A twin of one is never picked.

    Each of the `tiers` marks what may be picked once those before it have run out.
    """
    picks: list[int] = []
    likeness, is_free = torch.zeros(len(merit)), torch.ones(len(merit), dtype=torch.bool)
    for tier in tiers:
        while len(picks) < count and (is_open := tier & is_free).any():
            value = merit - _ORTHOGONALITY_SCALE * config.orthogonality * likeness
            picks.append(best := int(value.masked_fill(~is_open, -torch.inf).argmax()))
            likeness = likeness.maximum(vectors @ vectors[best])
            is_free &= likeness < twin_from
            is_free[best] = False
    return picks
