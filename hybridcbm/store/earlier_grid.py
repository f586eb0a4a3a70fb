"""The regions of a model of format 3, which is how such a model predicts as it did."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.encoders.space import tensor
from hybridcbm.method.regions import Grid

# Lower than any match.
_LOW = 4.0


@dataclass(frozen=True, eq=False)
class EarlierGrid(Grid):
    """Patches and blocks as they are, with no windows and no scaling by detail.

    A block fills several cells, and a further feature keeps all but one out of a phrase's score.
    Concepts of the whole picture, the rows of `looks`, each have a feature that holds their score.
    """

    looks: np.ndarray = field(kw_only=True)

    def joined(self, whole: Tensor, patches: Tensor, blocks: Tensor, detail: Tensor) -> Tensor:
        count, fine, coarse = (
            patches.shape[1],
            math.isqrt(patches.shape[1]),
            math.isqrt(blocks.shape[1]),
        )
        along = torch.arange(fine, device=whole.device) * coarse // fine
        is_first = F.pad(along.diff(), (1, 0), value=1) > 0
        repeats = -_LOW * ~(is_first[:, None] & is_first).view(1, count, 1).expand(
            whole.shape[0], -1, -1
        )
        looks = (whole @ tensor(self.looks, whole).T)[:, None].expand(-1, count, -1)
        return torch.cat(
            [patches, blocks[:, (coarse * along[:, None] + along).flatten()], repeats, looks], 2
        )
