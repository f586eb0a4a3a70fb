"""Which cells of a picture's grid a part or a mark covers. A concept lies on only a few of them."""

import math

import numpy as np
from PIL import Image
from scipy import ndimage

from hybridcbm.budgets import PICTURE_SIDE

# A cell belongs to a thing if it has this share of what the thing's best cells have.
WARM = 0.4
_TOUCHING = np.ones((3, 3), bool)


def likenesses(
    cells: np.ndarray, picture: np.ndarray, with_it: np.ndarray, without_it: np.ndarray
) -> np.ndarray:
    """Two rows, with a column for each of these cells of the picture. All inputs are patches.

    The first is how well the cell recurs in the pictures `with_it`. The second is how like it is to
    the rest of its own picture, plus to the pictures `without_it`. The lower quartile of those
    counts, so that most of the classes may share a mark.
    """

    def best_in(pictures: np.ndarray) -> np.ndarray:
        matches = pictures.reshape(-1, cells.shape[1]) @ cells.T
        return matches.reshape(len(pictures), -1, len(cells)).max(1)

    to_its_picture = np.quantile(picture @ cells.T, 0.75, axis=0)
    to_others = np.quantile(best_in(without_it), 0.25, axis=0)
    return np.stack([np.median(best_in(with_it), 0), to_its_picture + to_others])


def mark_cells(
    image: Image.Image, patches: np.ndarray, with_it: np.ndarray, without_it: np.ndarray
) -> np.ndarray:
    """The cells that are like a mark, less those in which the pixels show nothing.

    The encoder keeps notes on a mark in blank places, which recur just as the mark does.
    """
    strangeness = _strangeness(patches, with_it, without_it)
    contrast = _contrast(image, len(strangeness))
    visible = strangeness * contrast
    is_warm = (strangeness > WARM * strangeness.flat[visible.argmax()]) & (
        contrast > WARM**2 * contrast.flat[visible.argmax()]
    )
    pieces, _ = ndimage.label(is_warm, _TOUCHING)
    weights = np.bincount(pieces.ravel(), (visible * is_warm).ravel())
    kept = is_warm & (weights[pieces] > WARM * weights.max())
    return ndimage.binary_closing(np.pad(kept, 1), _TOUCHING)[1:-1, 1:-1]


def most_like_a_mark(
    image: Image.Image, patches: np.ndarray, with_it: np.ndarray, without_it: np.ndarray
) -> np.ndarray:
    """The one patch from which `mark_cells` would start."""
    strangeness = _strangeness(patches, with_it, without_it)
    return patches[(strangeness * _contrast(image, len(strangeness))).argmax()]


def border_cells(cells: list[np.ndarray]) -> np.ndarray | None:
    """The whole border, if these cells of a mark often lie along all four edges of a picture.

    A border's plain stretches are like nothing in particular, so `mark_cells` misses them.
    """
    often = np.mean(cells, 0) > 1 / 4
    depths = ndimage.distance_transform_cdt(np.pad(np.ones_like(often), 1))[1:-1, 1:-1]
    if not often.any():
        return None
    depth = int(np.median(depths[often]))
    edges = (np.rot90(often, turns)[:depth].any(0) for turns in range(4))
    return (
        depths <= depth
        if min(edge.mean() for edge in edges) > 1 / 4 and depth < len(often) / 4
        else None
    )


def part_cells(patches: np.ndarray, probe: np.ndarray) -> np.ndarray:
    """The warm cells that touch the concept's best one, and their neighbours."""
    side = math.isqrt(len(patches))
    matches = (patches @ probe).reshape(side, side)
    is_best = matches == matches.max()
    cells = ndimage.binary_propagation(is_best, _TOUCHING, matches > WARM * matches.max())
    return widened(cells)


def widened(cells: np.ndarray) -> np.ndarray:
    return ndimage.binary_dilation(cells, _TOUCHING)


def _strangeness(patches: np.ndarray, with_it: np.ndarray, without_it: np.ndarray) -> np.ndarray:
    side = math.isqrt(len(patches))
    to_itself, to_the_rest = likenesses(patches, patches, with_it, without_it)
    # More weight on the rest leaves out the subject's own parts, which recur fairly well too.
    return (to_itself - 1.5 * to_the_rest).reshape(side, side).clip(min=0)


def _contrast(image: Image.Image, side: int) -> np.ndarray:
    """For each cell, the sharpest step of colour in it or at its edge."""
    step = PICTURE_SIDE // 4 // side
    pixels = np.asarray(image.resize((side * step, side * step)), np.float32)
    steps = ndimage.morphological_gradient(pixels, (5, 5, 1)).max(2)
    return steps.reshape(side, step, side, step).max((1, 3))
