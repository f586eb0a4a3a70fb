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


def pack(patches: Tensor, blocks: Tensor, detail: Tensor, frame: tuple[float, float]) -> bytes:
    """One picture's regions, as the cache keeps them."""
    arrays = {"frame": np.array(frame, np.float32), "detail": detail.float().numpy()}
    for name, regions in (("patches", patches), ("blocks", blocks)):
        levels, offsets, steps = _to_levels(regions)
        parts = {"levels": levels.to(torch.uint8), "offsets": offsets, "steps": steps}
        arrays |= {f"{name}.{part}": each.contiguous().numpy() for part, each in parts.items()}
    return save(arrays)


def unpack(whole: np.ndarray, packed: list[bytes]) -> Encoded:
    """Joins pictures' embeddings with their packed regions. All come back as float32."""
    pictures = [load(each) for each in packed]

    def stacked(key: str) -> np.ndarray:
        return np.stack([picture[key] for picture in pictures])

    patches, blocks = (
        stacked(f"{name}.offsets") + stacked(f"{name}.steps") * stacked(f"{name}.levels")
        for name in ("patches", "blocks")
    )
    return Encoded(whole.astype(np.float32), patches, blocks, stacked("detail"), stacked("frame"))


def _to_levels(regions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    offsets = regions.amin(-2, keepdim=True)
    # A feature that is the same all over the picture has no range to divide by.
    ranges = regions.amax(-2, keepdim=True) - offsets
    steps = (ranges / torch.iinfo(torch.uint8).max).clamp(min=1e-12)
    return ((regions - offsets) / steps).round(), offsets, steps
