"""Regions in one byte a value, with an offset and a step for each picture and feature."""

import numpy as np
import torch
from safetensors.numpy import load, save
from torch import Tensor

from hybridcbm.encoders.space import Encoded


def rounded(regions: Tensor) -> Tensor:
    """The nearest values that `pack` keeps. Gradients pass as if nothing were rounded."""
    fixed = regions.detach()
    levels, offsets, steps = _to_levels(fixed)
    return offsets + steps * levels + (regions - fixed)


def pack(patches: Tensor, blocks: Tensor, detail: Tensor, frames: Tensor) -> list[bytes]:
    """Each picture's regions, as the cache keeps them."""
    tensors = {"frame": frames, "detail": detail}
    for name, regions in (("patches", patches), ("blocks", blocks)):
        levels, tensors[f"{name}.offsets"], tensors[f"{name}.steps"] = _to_levels(regions)
        tensors[f"{name}.levels"] = levels.to(torch.uint8)
    arrays = {name: batch.contiguous().cpu().numpy() for name, batch in tensors.items()}
    return [save({name: arrays[name][row] for name in arrays}) for row in range(len(frames))]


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
