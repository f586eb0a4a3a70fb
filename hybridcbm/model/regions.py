"""A picture as a set of regions, and the projection that makes those small enough to keep.

The encoder describes a picture three times. The *whole* picture has one embedding. *Blocks* are a
coarse grid in the space that text shares, so phrases are scored on them. *Patches* are a fine grid
of the encoder's inner features, which know texture and shape but no words.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# With 196 patches and 49 blocks of one byte a value, a picture then takes under 30 KB.
WIDTH = 112
TOP_LEVEL = torch.iinfo(torch.int8).max
# Between none (0) and full whitening (0.5), so that rare marks count without the noise doing so.
_WHITENING = 0.25

View = Literal["whole", "blocks", "patches"]


class Regions(NamedTuple):
    """What concepts are scored on: the embeddings, and the projected regions if there are any."""

    whole: Tensor
    patches: Tensor | None = None
    blocks: Tensor | None = None

    def of(self, view: View) -> Tensor:
        """Pictures by regions by features. The whole picture is one region."""
        return self.whole[:, None] if view == "whole" else getattr(self, view)


@dataclass(frozen=True, eq=False)
class Encoded:
    """Pictures as they come from the encoder, one a row.

    `patches` and `blocks` are pictures by regions by features, and each grid is square, row by row.
    `frames` are the shares of each picture's width and height that the encoder saw, about its
    middle. These three are None where only the whole pictures' embeddings are known.
    """

    whole: np.ndarray
    patches: np.ndarray | None = None
    blocks: np.ndarray | None = None
    frames: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.whole)

    def take(self, rows: slice | Sequence[int]) -> "Encoded":
        parts = (self.patches, self.blocks, self.frames)
        return Encoded(self.whole[rows], *(part if part is None else part[rows] for part in parts))


@dataclass(frozen=True, eq=False)
class Projection:
    """The directions in which one subject's regions vary most.

    `block_centre` is what blocks of any subject share, and `block_mean` what this subject's do.
    """

    patch_mean: np.ndarray
    patch_axes: np.ndarray
    block_centre: np.ndarray
    block_mean: np.ndarray
    block_axes: np.ndarray

    @classmethod
    def fit(cls, patches: np.ndarray, blocks: np.ndarray, block_centre: np.ndarray) -> "Projection":
        """`patches` and `blocks` are a sample of regions, one a row."""
        features = tensor(patches)
        # A few channels are many times larger than the rest, and would take all the axes.
        patch_mean, spread = features.mean(0), features.std(0).clamp(min=1e-6)
        variances, axes = _principal_axes(F.normalize((features - patch_mean) / spread))
        patch_axes = axes / spread[:, None] / variances**_WHITENING
        directions = centred(tensor(blocks), block_centre)
        block_mean = directions.mean(0)
        block_axes = _principal_axes(directions - block_mean)[1]
        parts = patch_mean, patch_axes, tensor(block_centre), block_mean, block_axes
        return cls(*(part.contiguous().numpy() for part in parts))

    def regions(self, whole: Tensor, patches: Tensor, blocks: Tensor) -> Regions:
        return Regions(whole, self.patches(patches), self.blocks(blocks))

    def patches(self, patches: Tensor) -> Tensor:
        """Of unit length."""
        axes, mean = tensor(self.patch_axes, patches), tensor(self.patch_mean, patches)
        return F.normalize((patches - mean) @ axes, dim=-1)

    def blocks(self, blocks: Tensor) -> Tensor:
        axes, mean = tensor(self.block_axes, blocks), tensor(self.block_mean, blocks)
        return (centred(blocks, self.block_centre) - mean) @ axes

    def restored_blocks(self, projected: Tensor) -> Tensor:
        """Back in the space that text shares, less `block_centre`."""
        axes, mean = tensor(self.block_axes, projected), tensor(self.block_mean, projected)
        return projected @ axes.T + mean


def to_bytes(projected: Tensor) -> np.ndarray:
    return (projected * TOP_LEVEL).round().clamp(-TOP_LEVEL, TOP_LEVEL).to(torch.int8).numpy()


def from_bytes(stored: np.ndarray) -> Tensor:
    return tensor(stored).div_(TOP_LEVEL)


def centred(embeddings: Tensor, centre: np.ndarray) -> Tensor:
    """Unit directions from a centre. Pictures lie in one narrow cone, and phrases in another."""
    return F.normalize(F.normalize(embeddings, dim=-1) - tensor(centre, embeddings), dim=-1)


def tensor(array: np.ndarray, beside: Tensor | None = None) -> Tensor:
    """A float32 copy, on the device of `beside`."""
    copy = torch.from_numpy(np.array(array, np.float32, order="C"))
    return copy if beside is None else copy.to(beside.device)


def _principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The largest variances, and their axes as columns. Too few are padded with zeros."""
    variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
    variances, axes = variances.flip(0)[:WIDTH], axes.flip(1)[:, :WIDTH]
    spare = WIDTH - len(variances)
    floor = 1e-4 * float(variances[0]) + 1e-12
    return F.pad(variances, (0, spare)).clamp(min=floor), F.pad(axes, (0, spare))
