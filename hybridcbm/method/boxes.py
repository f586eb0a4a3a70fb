"""How a reason gets its box: it is drawn around the regions that gave the concept its score.

`Sight.box` in `explanation.py` supplies the matches, which are each region times the concept's
probe. Exported models carry this file, so it needs only NumPy.
"""

import math

import numpy as np

# A concept's reach is counted in cells of a grid with this side, which the default encoder has.
GRID = 14


def box_of_best(
    matches: np.ndarray, reach: int, frame: tuple[float, float] = (1, 1)
) -> tuple[float, ...] | None:
    """The box that gave a concept most of its score: left, top, right and bottom, from 0 to 1.

    `matches` are the concept's with each region of a square grid, row by row, and its score is the
    mean of the best `reach`. `frame` holds the shares of the width and height that the grid covers,
    about the centre. There is no box if all regions match alike, as a picture's only region does.
    """
    if np.ptp(matches) <= 1e-6 * np.abs(matches).max():
        return None
    side, usual, regions = math.isqrt(len(matches)), np.median(matches), np.arange(len(matches))
    cells = np.stack([regions % side, regions // side], 1)

    def are_near(some: np.ndarray, steps: int) -> np.ndarray:
        return np.abs(cells[some, None] - cells).max(2) <= steps

    # Start from the best region that has most of the other best ones near it.
    best = np.argsort(-matches, kind="stable")[: max(1, reach * min(side, GRID) ** 2 // GRID**2)]
    support = are_near(best, 2)[:, best] @ (matches[best] - usual)
    peak = best[(support + 1e-3 * matches[best]).argmax()]

    # Grow over neighbours that are among the best, or 0.6 of the way from the median to the peak.
    is_strong = matches >= min(matches[best[-1]], usual + 0.6 * (matches[peak] - usual))
    is_inside = regions == peak
    for _ in range(max(1, side // 4)):
        is_inside = is_strong & are_near(is_inside, 1).any(0)

    # A region is a window around its cell, so half of each neighbour belongs to it.
    rim = 0.5 / max(GRID, side)
    corners = cells[is_inside].min(0) / side - rim, (cells[is_inside].max(0) + 1) / side + rim
    edges = np.concatenate(corners).clip(0, 1)
    return tuple(((edges - 0.5) * np.tile(frame, 2) + 0.5).round(4).tolist())


def over_the_whole(grid: np.ndarray, frame: tuple[float, float]) -> np.ndarray:
    """The heat map, widened to cover the picture. What the encoder cut off is as cold as can be."""
    across, down = (round(GRID * (1 / share - 1) / 2) for share in frame)
    return np.pad(grid, ((down, down), (across, across)), constant_values=grid.min())
