"""How far two sketches differ once one is turned, moved and scaled to lie on the other.

Sketches come as bytes, in a tensor of pictures by height by width. A pose is a 3 by 3 matrix that
moves points. Those are as `grid_sample` has them: a picture runs from -1 to 1.
"""

import itertools
import math
from collections.abc import Iterator
from itertools import starmap

import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import WIDE_ROWS_AT_ONCE
from hybridcbm.data.neighbours import Neighbours, at_once
from hybridcbm.encoders.sketch import SKETCH_SIDE

# Each band of detail lies between two blurs, whose widths are in cells of the sketch. A wider
# band bears more misalignment, and a finer one tells more pictures apart.
_LAYOUT, _OUTLINES, _DETAIL = (1.5, 4.0), (1.0, 3.0), (0.5, 1.5)
# Contrast below this many grey levels comes from rounding and compression.
_GREY_NOISE = 2.0
# The poses from which the search starts. Refining reaches about half a step beyond them.
_DEGREES, _ZOOMS, _SHIFTS = (-16, 0, 16), (0.85, 1.0, 1.18), (-0.22, -0.11, 0.0, 0.11, 0.22)
_LAYOUT_SHIFTS = (-0.17, 0.0, 0.17)
_REFINING_STEPS = 4
# Shifts and rotations fill the edges with something else, so this many cells there count less.
_MARGIN = 4
# Outlines and layouts are smooth, so a few points a side in the middle of the picture will do.
_COARSE_SIDE, _COARSE_REACH = 8, 0.72

# The eight ways to turn a square by right angles and to mirror it.
TURNS = range(8)
MIRRORED_TURNS = range(4, 8)


def layouts(sketches: Tensor) -> Iterator[Tensor]:
    """Where the light and dark lie, as unit vectors: first as it is, then turned, then moved."""
    bands = _bands(sketches, _LAYOUT)
    upright = _coarse(bands, torch.eye(3))
    for turn in TURNS:
        yield _turned(upright, turn).flatten(1)
    for x, y in itertools.product(_LAYOUT_SHIFTS, repeat=2):
        # Unmoved it would be the first again, so that one is zoomed.
        pose = torch.tensor(_pose(0, 1 if x or y else min(_ZOOMS), x, y))
        yield _coarse(bands, pose).flatten(1)


def plain_distances(sketches: Tensor, others: Tensor) -> Tensor:
    """From each sketch to its row of `others`: the mean squared difference at the best turn."""
    distances = torch.empty(others.shape)
    for block in _blocks(others):
        own = torch.stack([_turned(sketches[block], turn) for turn in TURNS], 1).flatten(2).float()
        theirs = sketches[others[block]].flatten(2).float()
        distances[block] = torch.cdist(theirs, own).amin(2).square() / own.shape[2]
    return distances


class Overlay:
    """Distances are one less the correlation of fine detail, where the two pictures overlap."""

    def __init__(self, sketches: Tensor) -> None:
        self._outlines, self._detail = _bands(sketches, _OUTLINES), _bands(sketches, _DETAIL)
        self._coarse = _coarse(self._outlines, torch.eye(3))
        self._starts, self._turns = _starting_poses(), _turn_poses()

    def rough_distances(self, others: Tensor) -> Neighbours:
        """From each picture to its row of `others`, by outlines alone, for a shortlist."""
        distances = torch.empty(others.shape)
        for block in _blocks(others):
            distances[block] = 1 - self._pose_scores(block, others[block], TURNS).amax(2)
        return Neighbours(others, distances)

    def distances(self, rows: Tensor, others: Tensor, turns: range = TURNS) -> Tensor:
        """From each of `rows` to the pictures in the same row of `others`."""
        distances = torch.empty(others.shape)
        for block in _blocks(others):
            best = self._pose_scores(rows[block], others[block], turns).argmax(2).flatten()
            turn, start = turns.start + best // len(self._starts), best % len(self._starts)
            poses = self._starts[start] @ self._turns[turn]
            moving = self._detail[rows[block].repeat_interleave(others.shape[1])].float()
            fixed = self._detail[others[block].flatten()].float()
            distances[block] = _refined_distances(moving, fixed, poses).view(len(block), -1)
        return distances

    def _pose_scores(self, rows: Tensor, others: Tensor, turns: range) -> Tensor:
        """Correlations of outlines: rows, by others, by each turn in each starting pose."""
        posed, coarse = _coarse(self._outlines[rows], self._starts), self._coarse[others]
        theirs = torch.stack([_turned(coarse, turn) for turn in turns], 2)
        scores = theirs.flatten(3).flatten(1, 2) @ posed.flatten(2).mT
        return scores.view(*others.shape, -1)


def _refined_distances(moving: Tensor, fixed: Tensor, poses: Tensor) -> Tensor:
    """Improve each pose by Lucas and Kanade's method, in its inverse compositional form."""
    points = _points(SKETCH_SIDE)
    target, inside = fixed.flatten(1), _inside(points[:, :2].T)
    down, across = torch.gradient(fixed, spacing=2 / SKETCH_SIDE, dim=(1, 2))
    slopes = torch.stack([across, down], 1).flatten(2)
    jacobian = (slopes[:, :, None] * points.T.contiguous()).flatten(1, 2)
    weighted = jacobian * inside
    # Stripes and blank pictures leave some movements open, and the damping holds those still.
    inverse = torch.linalg.inv(weighted @ jacobian.mT + SKETCH_SIDE * torch.eye(6))

    def laid_over(poses: Tensor) -> tuple[Tensor, Tensor]:
        places = poses[:, :2] @ points.T
        values = F.grid_sample(moving[:, None], places.mT[:, None], align_corners=False)
        return values.flatten(1), _inside(places)

    for _ in range(_REFINING_STEPS):
        values, overlap = laid_over(poses)
        step = inverse @ (weighted @ ((values - target) * overlap)[..., None])
        poses = poses @ (torch.eye(3) - F.pad(step.view(-1, 2, 3), (0, 0, 0, 1)))
    values, overlap = laid_over(poses)
    weights = (inside * overlap).sqrt()
    return (1 - F.cosine_similarity(values * weights, target * weights)).clamp(min=0)


def _bands(sketches: Tensor, blurs: tuple[float, float]) -> Tensor:
    """At even contrast, so that an outline which a subject always has cannot drown the rest."""
    bands = torch.empty(sketches.shape, dtype=torch.float16)
    for block in torch.arange(len(sketches)).split(at_once(WIDE_ROWS_AT_ONCE)):
        grey = sketches[block].float()
        band = _blurred(grey, blurs[0]) - _blurred(grey, blurs[1])
        bands[block] = (band / (_blurred(band.square(), blurs[1]) + _GREY_NOISE**2).sqrt()).half()
    return bands


def _blurred(grids: Tensor, width: float) -> Tensor:
    cells = torch.arange(SKETCH_SIDE)
    kernel = (-0.5 * ((cells[:, None] - cells) / width).square()).softmax(1)
    # Denormal weights would slow the product many times over.
    kernel = F.threshold(kernel, 1e-6, 0)
    return kernel @ grids @ kernel.T


def _coarse(bands: Tensor, poses: Tensor) -> Tensor:
    """A small grid of unit length for each picture, in one pose or in each of several."""
    points = (_points(_COARSE_SIDE, _COARSE_REACH) @ poses.mT).view(1, -1, _COARSE_SIDE**2, 3)
    values = [
        F.grid_sample(block[None].float(), points[..., :2], align_corners=False)[0]
        for block in bands.split(at_once(WIDE_ROWS_AT_ONCE))
    ]
    shape = len(bands), *poses.shape[:-2], _COARSE_SIDE, _COARSE_SIDE
    return F.normalize(torch.cat(values), dim=2).view(shape)


def _turned(grids: Tensor, turn: int) -> Tensor:
    return (grids.flip(-1) if turn in MIRRORED_TURNS else grids).rot90(turn % 4, (-2, -1))


def _inside(places: Tensor) -> Tensor:
    """Weights that fall to zero at the picture's edge. `places` has a row of x and a row of y."""
    across, down = ((1 - places.abs()) * (SKETCH_SIDE / 2 / _MARGIN)).clamp_(0, 1).unbind(-2)
    return across * down


def _points(side: int, reach: float = 1.0) -> Tensor:
    """The middles of a grid's cells, row by row, each as x, y and 1."""
    steps = reach * ((2 * torch.arange(side) + 1) / side - 1)
    y, x = torch.meshgrid(steps, steps, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)], -1).flatten(0, 1)


def _starting_poses() -> Tensor:
    return torch.tensor(list(starmap(_pose, itertools.product(_DEGREES, _ZOOMS, _SHIFTS, _SHIFTS))))


def _pose(degrees: float, zoom: float, x: float, y: float) -> list[list[float]]:
    cos, sin = zoom * math.cos(math.radians(degrees)), zoom * math.sin(math.radians(degrees))
    return [[cos, -sin, x], [sin, cos, y], [0, 0, 1]]


def _turn_poses() -> Tensor:
    """For each turn, the matrix that takes a point to where `_turned` puts it."""
    corners = _points(2)
    sources = [_turned(corners.T.reshape(3, 2, 2), turn).flatten(1) for turn in TURNS]
    return corners.T @ torch.linalg.pinv(torch.stack(sources))


def _blocks(others: Tensor) -> tuple[Tensor, ...]:
    return torch.arange(len(others)).split(at_once(WIDE_ROWS_AT_ONCE) // others.shape[1])
