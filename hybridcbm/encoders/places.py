"""From a concept's scores over a grid of regions, to a box on the picture.

Exported models carry this file, so it needs only NumPy.
"""

import math

import numpy as np

# The most patches along a side, which is what the default encoder has.
GRID = 14
# A box takes in the cells beside the best ones that get this far from the median to the peak.
_WARM = 0.6
_MOST_CELLS = 7


def heat(matches: np.ndarray) -> np.ndarray:
    """A square map of one picture's matches, of at least `GRID` cells a side."""
    side = math.isqrt(len(matches))
    cells = max(GRID, side)
    places = ((np.arange(cells) + 0.5) * side / cells - 0.5).clip(0, side - 1)
    stretch = (1 - np.abs(places[:, None] - np.arange(side))).clip(min=0)
    return (stretch @ matches.reshape(side, side) @ stretch.T).astype(np.float32)


def box_of_best(
    matches: np.ndarray, reach: int, frame: tuple[float, float] = (1, 1)
) -> tuple[float, ...] | None:
    """Left, top, right and bottom of the place that gave a concept most of its score.

    That is the largest cluster of the `reach` best regions. `frame` is the share of the picture
    that the grid covers. None if all regions match alike, as a picture's only region does.
    """
    if np.ptp(matches) <= 1e-6 * np.abs(matches).max():
        return None
    side, usual = math.isqrt(len(matches)), np.median(matches)
    best = np.argsort(-matches, kind="stable")[: max(1, reach * min(side, GRID) ** 2 // GRID**2)]
    cells = np.stack([np.arange(len(matches)) % side, np.arange(len(matches)) // side], 1)
    gaps = np.abs(cells[best, None] - cells).max(2)
    middle = ((gaps[:, best] <= 2) @ (matches[best] - usual) + 1e-3 * matches[best]).argmax()
    is_warm = matches >= min(matches[best[-1]], usual + _WARM * (matches[best[middle]] - usual))
    is_inside = np.arange(len(matches)) == best[middle]
    for _ in range(max(1, _MOST_CELLS * side // GRID // 2)):
        is_inside = is_warm & (np.abs(cells[is_inside, None] - cells).max(2) <= 1).any(0)
    # A region is a window around its cell, so half of each neighbour belongs to it.
    rim = 0.5 / max(GRID, side)
    corners = cells[is_inside].min(0) / side - rim, (cells[is_inside].max(0) + 1) / side + rim
    edges = np.concatenate(corners).clip(0, 1)
    return tuple(((edges - 0.5) * np.tile(frame, 2) + 0.5).round(4).tolist())


def over_the_whole(grid: np.ndarray, frame: tuple[float, float]) -> np.ndarray:
    """The grid, widened to cover the picture. What the encoder cut off is as cold as can be."""
    across, down = (round(GRID * (1 / share - 1) / 2) for share in frame)
    return np.pad(grid, ((down, down), (across, across)), constant_values=grid.min())
