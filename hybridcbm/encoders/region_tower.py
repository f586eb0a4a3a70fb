"""What the regions of all encoders share: their grids, the joining of tiles, and their 8 bits."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.numpy import load, save
from torch import Tensor, nn

from hybridcbm.encoders.space import Encoded

# The most patches along a side, which is what the default encoder has.
GRID = 14
# The most blocks along a side. A phrase is found best in 2 by 2 of the default encoder's patches.
BLOCK_GRID = 7
_SAMPLES_A_PATCH = 4
# However many tiles a picture has, its grid has at most this many regions along a side.
MOST_SIDE = 3 * GRID


class RegionTower(nn.Module, ABC):
    """From a batch of pixels to the whole pictures' embeddings, patches, blocks and detail.

    Patches and blocks are pictures by regions by features. They are rounded to 8 bits, as the
    cache keeps them, so a picture gets the same scores wherever it is encoded. `visual` is
    the encoder's own picture tower, whose layers `describe` runs.
    """

    def __init__(self, visual: Any = None) -> None:
        super().__init__()
        self.visual = visual

    @abstractmethod
    def describe(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The embeddings, patches and blocks, before rounding.

        For N pictures and a space of width d, they are N by d, N by P by any width, and N by B
        by d. P and B are squares, whose sides are at most `GRID` and `BLOCK_GRID`.
        """

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        described = self.describe(pixels.to(next(self.parameters()).dtype))
        # Weights in half precision still give their regions in the pixels' precision.
        whole, patches, blocks = (output.to(pixels.dtype) for output in described)
        return whole, rounded(patches), rounded(blocks), detail_of(pixels, patches.shape[1])


def detail_of(pixels: Tensor, places: int) -> Tensor:
    """Pictures by patches: how much the pixels vary there, once their grain is averaged away."""
    side = math.isqrt(places)
    small = F.avg_pool2d(pixels.detach(), max(1, pixels.shape[2] // (_SAMPLES_A_PATCH * side)))
    across, down = small[..., 1:] - small[..., :-1], small[:, :, 1:] - small[:, :, :-1]
    variances = (
        _overlaps(steps.shape[2], side, steps)
        @ steps.square().mean(1)
        @ _overlaps(steps.shape[3], side, steps).T
        for steps in (across, down)
    )
    return torch.add(*variances).sqrt().flatten(1)


def run_layers(layers: Sequence[Callable[[Tensor], Tensor]], tokens: Tensor) -> list[Tensor]:
    """The tokens that go in, and then those that come out of each layer."""
    states = [tokens]
    for layer in layers:
        states.append(layer(states[-1]))
    return states


def mixed_patches(states: Sequence[Tensor], last: Tensor, skipped: int = 0) -> Tensor:
    """The sum of the unit tokens at a half, three quarters and all of a transformer's depth.

    Middle layers know textures best, and the last one kinds of thing. `states` come from
    `run_layers`, and `last` from the final norm. The first `skipped` tokens are not places.
    """
    depth = len(states) - 1
    chosen = states[math.ceil(depth / 2)], states[math.ceil(3 * depth / 4)], last
    half, three_quarters, full = (F.normalize(tokens, dim=-1) for tokens in chosen)
    return pooled((half + three_quarters + full)[:, skipped:], GRID)


def pooled(tokens: Tensor, most: int) -> Tensor:
    """A square grid of tokens, averaged down to at most `most` along a side."""
    side = math.isqrt(tokens.shape[1])
    if side <= most:
        return tokens
    shares = _overlaps(side, most, tokens)
    return (shares[:, None, :, None] * shares[None, :, None, :]).reshape(most**2, -1) @ tokens


def mosaic(grids: Tensor, boxes: Tensor, side: int) -> Tensor:
    """One square grid over a whole picture, from those of its tiles, which lie in these `boxes`.

    `grids` is tiles by regions by features. Where tiles overlap, each counts less towards its rim.
    """
    fine = math.isqrt(grids.shape[1])
    steps, edges = (torch.arange(n + 1, device=grids.device) / n for n in (fine, side))
    edges = edges[:, None]
    inward = torch.minimum(steps[1:], 1 - steps[:-1])

    def shares(starts: Tensor, ends: Tensor) -> Tensor:
        cells = (starts[:, None] + (ends - starts)[:, None] * steps)[:, None]
        shared = torch.minimum(edges[1:], cells[..., 1:]) - torch.maximum(
            edges[:-1], cells[..., :-1]
        )
        return shared.clamp(min=0) * inward

    across, down = shares(boxes[:, 0], boxes[:, 2]), shares(boxes[:, 1], boxes[:, 3])
    rows = (across[:, None] @ grids.unflatten(1, (fine, fine))).flatten(0, 1).flatten(1)
    total = (down.transpose(0, 1).flatten(1) @ rows).view(side * side, -1)
    return total / (down.sum(2).T @ across.sum(2)).view(-1, 1)


def mosaic_side(patches: int, tiles: int) -> int:
    """How many regions lie along a picture's side, if each of its tiles has so many patches."""
    return min(tiles * math.isqrt(patches), MOST_SIDE)


def joined_tiles(grids: Sequence[Tensor], boxes: Tensor, count: int) -> tuple[Tensor, ...]:
    """One picture's patches, blocks and detail, from those of its tiles."""
    patches, blocks, detail = grids
    side = mosaic_side(patches.shape[1], count)
    return (
        rounded(mosaic(patches, boxes, side)),
        rounded(mosaic(blocks, boxes, side // 2)),
        mosaic(detail[..., None], boxes, side)[:, 0],
    )


def values_in_place(queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
    """The values of a CLIP transformer's last attention, without its mixing of the places.

    Each token attends to those that are like itself (as in SCLIP and ClearCLIP).
    """
    queries, keys, values = (
        part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (queries, keys, values)
    )
    by_queries = F.scaled_dot_product_attention(queries, queries, values)
    by_keys = F.scaled_dot_product_attention(keys, keys, values)
    return ((by_queries + by_keys) / 2).transpose(1, 2).flatten(2)


def _overlaps(fine: int, coarse: int, like: Tensor) -> Tensor:
    """The matrix that averages a row of cells. ONNX and Apple's GPU pool only by whole factors."""
    edges = torch.arange(coarse + 1, device=like.device)[:, None] * (fine / coarse)
    covered = (edges - torch.arange(fine, device=like.device)).clamp(0, 1)
    return ((covered[1:] - covered[:-1]) * (coarse / fine)).to(like.dtype)


# Regions in one byte a value, with an offset and a step for each picture and feature.


def rounded(regions: Tensor) -> Tensor:
    """The nearest values that `pack` keeps. Gradients pass as if nothing were rounded."""
    fixed = regions.detach()
    levels, offsets, steps = _to_levels(fixed)
    return offsets + steps * levels + (regions - fixed)


def pack(grids: Sequence[Tensor], frames: Tensor) -> list[bytes]:
    """Each picture's patches, blocks and detail, as the cache keeps them."""
    patches, blocks, detail = grids
    tensors = {"frame": frames, "detail": detail}
    for name, regions in (("patches", patches), ("blocks", blocks)):
        levels, tensors[f"{name}.offsets"], tensors[f"{name}.steps"] = _to_levels(regions)
        tensors[f"{name}.levels"] = levels.to(torch.uint8)
    arrays = {name: batch.contiguous().cpu().numpy() for name, batch in tensors.items()}
    return [save({name: arrays[name][row] for name in arrays}) for row in range(len(detail))]


def unpack(whole: np.ndarray, packed: list[bytes]) -> Encoded:
    """Pictures' embeddings with their packed regions, if they have any, all as float32."""
    whole, pictures = whole.astype(np.float32), list(map(load, packed))
    if not pictures:
        return Encoded(whole)

    def stacked(key: str) -> np.ndarray:
        return np.stack([picture[key] for picture in pictures])

    patches, blocks = (
        stacked(f"{name}.offsets") + stacked(f"{name}.steps") * stacked(f"{name}.levels")
        for name in ("patches", "blocks")
    )
    return Encoded(whole, patches, blocks, stacked("detail"), stacked("frame"))


def _to_levels(regions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    offsets = regions.amin(-2, keepdim=True)
    # A feature that is the same all over the picture has no range to divide by.
    ranges = regions.amax(-2, keepdim=True) - offsets
    steps = (ranges / torch.iinfo(torch.uint8).max).clamp(min=1e-12)
    return ((regions - offsets) / steps).round(), offsets, steps
