"""From a concept's scores over a grid of regions, to a box on the picture.

Exported models carry this file, so it needs only NumPy.
"""

import math

import numpy as np

# The most patches along a side, which is what the default encoder has.
GRID = 14
# A box takes in the nearby cells that reach this share of the way from the median to the peak.
_WARM = 0.6
_LEAST_CELLS, _MOST_CELLS = 3, 7


def heat(scores: np.ndarray) -> np.ndarray:
    """A `GRID` by `GRID` map of one picture's region scores.

    Single cells in plain backgrounds often match, as the encoder keeps notes on the whole picture
    there. A real thing warms its neighbours too, so a fine grid is smoothed.
    """
    side = math.isqrt(len(scores))
    places = ((np.arange(GRID) + 0.5) * side / GRID - 0.5).clip(0, side - 1)
    stretch = (1 - np.abs(places[:, None] - np.arange(side))).clip(min=0)
    grid = stretch @ scores.reshape(side, side) @ stretch.T
    usual = np.median(grid)
    gaps = np.abs(np.arange(GRID)[:, None] - np.arange(GRID))
    blur = np.where(gaps == 0, 0.4, np.where(gaps == 1, 0.3, 0))
    return (usual + blur @ (grid - usual).clip(min=0) @ blur).astype(np.float32)


def peak_box(grid: np.ndarray, frame: tuple[float, float] = (1, 1)) -> tuple[float, ...]:
    """Left, top, right and bottom. `frame` is the share of the picture that the grid covers."""
    row, column = np.unravel_index(grid.argmax(), grid.shape)
    level = grid.min() + _WARM * (grid.max() - grid.min())
    left, right = _span(grid[row] >= level, int(column))
    top, bottom = _span(grid[:, column] >= level, int(row))
    edges = np.array([left, top, right, bottom]) / GRID
    return tuple(((edges - 0.5) * np.tile(frame, 2) + 0.5).round(4).tolist())


def _span(is_warm: np.ndarray, peak: int) -> tuple[int, int]:
    """The warm cells on either side of the peak, and at least its neighbours."""
    low, high = peak - _LEAST_CELLS // 2, peak + _LEAST_CELLS // 2
    while low > max(0, peak - _MOST_CELLS // 2) and is_warm[low - 1]:
        low -= 1
    while high < min(GRID - 1, peak + _MOST_CELLS // 2) and is_warm[high + 1]:
        high += 1
    return max(low, 0), min(high + 1, GRID)


def over_the_whole(grid: np.ndarray, frame: tuple[float, float]) -> np.ndarray:
    """The grid, widened to cover the picture. What the encoder cut off is as cold as can be."""
    across, down = (round(GRID * (1 / share - 1) / 2) for share in frame)
    return np.pad(grid, ((down, down), (across, across)), constant_values=grid.min())
