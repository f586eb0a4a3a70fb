"""Where the tiles of a large picture lie. Exported models carry this file, so it needs no torch."""

import math

import numpy as np
from PIL import Image

from hybridcbm.budgets import AMPLE_SIDE

# Neighbours share this much of their side, so that a thing on one's border is inside the other.
_OVERLAP = 0.15


def tile_boxes(size: tuple[int, int], count: int) -> np.ndarray:
    """Rows of left, top, right and bottom shares, with `count` along the picture's longer side.

    A tile is square, unless the picture is too narrow for that.
    """
    side = max(size) / (count - (count - 1) * _OVERLAP)

    def along(length: int) -> list[tuple[float, float]]:
        share = min(1, side / length)
        steps = math.ceil((1 - share) / (share * (1 - _OVERLAP)) - 0.1)
        if steps < 1:
            return [(0, 1)]
        return [(start, start + share) for start in np.linspace(0, 1 - share, steps + 1).tolist()]

    across, down = map(along, size)
    boxes = [(left, top, right, bottom) for top, bottom in down for left, right in across]
    return np.array(boxes, np.float32)


def tiles_of(picture: Image.Image, boxes: np.ndarray) -> list[Image.Image]:
    """Each is made square, so that no encoder cuts anything off it."""
    tiles = map(picture.crop, np.round(boxes * (picture.size * 2)).astype(int).tolist())
    return [tile.resize((max(tile.size),) * 2) for tile in tiles]


def side_for(count: int) -> int:
    """The size at which to decode a picture that is read in so many tiles."""
    return count * AMPLE_SIDE // 2
