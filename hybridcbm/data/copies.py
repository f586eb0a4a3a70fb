"""Which pictures are versions of one photo, or show one object, and so belong in one group.

How alike two distinct pictures can be depends on the subject: any two chest films are nearer than
a bird is to its own cropped copy. So a pair is judged against the pictures around it. It is
joined if it *stands out* from both pictures' other neighbours, or lies on an *island* of pictures
that match each other and nothing else.
"""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, product, starmap
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from hybridcbm.encoders.pictures import SKETCH_SIDE
from hybridcbm.encoders.region_tower import BLOCK_GRID
from hybridcbm.method.regions import as_grid
from hybridcbm.runtime.processes import CPU, room_on
from hybridcbm.runtime.rows import Rows

# Roboflow turns NAME.jpg into NAME_jpg.rf.HASH.jpg, and again if an export is uploaded once more.
_ROBOFLOW_NAME = re.compile(r"(.+?_[0-9a-z]+)(?:[.-]rf[.-][0-9a-z]+_[a-z]+)*\.rf\.[0-9a-z]+\.\w+")

# A picture's sixth neighbour shows how near distinct pictures come to it. A later one would
# often belong to another class, in a small set, and make the picture's own class stand out.
_USUAL_RANK = 6
_NEIGHBOURS = 2 * _USUAL_RANK
# Chance may give a picture this many false partners. Long chains need about one.
_FALSE_PARTNERS = 0.05

# The largest share of the usual distance at which a pair stands out: as one file in two sizes, as
# an altered copy, and as another exposure of one object. Beyond that, two birds in one pose match.
_AS_A_REPEAT, _AS_A_COPY, _AS_AN_EXPOSURE = 0.1, 0.5, 0.65
# Distances that are mere noise: one less a cosine, and a squared difference of grey levels.
_COSINE_NOISE, _GREY_NOISE = 1e-3, 1.0

# Laid over each other, altered copies differ by about 0.05, and nearly all by less than this.
_FARTHEST_COPY = 0.3
# Distances at which islands are sought. Beyond the last, distinct aligned subjects begin to match.
_ISLAND_LINKS = (0.02, 0.035, 0.06, 0.1)
_ISLAND_GAP = 2

# Embeddings and patches are folded to these widths, so that a large set's fit in memory.
_EMBEDDING_WIDTH, _PATCH_WIDTH = 128, 1024
# How many cells of an index are searched.
_QUICK_SEARCH, _WIDE_SEARCH = 2, 4
# Another round follows if no more than this share of the pictures is left, which bounds the cost.
_LEFT_FOR_ANOTHER_ROUND = 0.9


def family(name: str) -> str | None:
    """The key that Roboflow's versions of one photo share, or None for any other file.

    Folders are no part of it, because versions may lie in several splits. Unrelated photos are
    often all called `1.jpg`, so join only those pictures that have the same class as well.
    """
    match = _ROBOFLOW_NAME.fullmatch(re.split(r"[/\\]", name)[-1].casefold())
    return match[1] if match else None


def copy_pairs(
    embeddings: np.ndarray,
    sketches: np.ndarray | None,
    patches: np.ndarray | Rows | None,
    device: torch.device = CPU,
) -> np.ndarray:
    """Pairs of row numbers, M by 2, whose connected components are the groups.

    Each pair is a group's first row and another of its rows. A sketch of zeros is unknown. Where
    a picture has only its embedding, just its exact and near-exact repeats are found.
    """
    if len(embeddings) < 2:
        return np.empty((0, 2), np.int64)
    # From here on the rows are in the order of their digests, so that their own has no effect.
    _, rows, groups = np.unique(
        _digests(embeddings, sketches), return_index=True, return_inverse=True
    )
    while len(rows) > 1:
        with device:  # Every tensor of the search is made there.
            merged = components(_matches(rows, embeddings, sketches, patches), len(rows))
        before = len(rows)
        rows, groups = rows[np.unique(merged, return_index=True)[1]], merged[groups]
        # Where copies abound they pass for the usual, so look again with one from each group.
        if len(rows) > _LEFT_FOR_ANOTHER_ROUND * before:
            break
    firsts = np.unique(groups, return_index=True)[1][groups]
    others = np.flatnonzero(firsts != np.arange(len(groups)))
    return np.stack([firsts[others], others], axis=1)


def _digests(embeddings: np.ndarray, sketches: np.ndarray | None) -> np.ndarray:
    digests = np.empty(len(embeddings), "S16")
    for row, embedding in enumerate(embeddings):
        content = embedding.tobytes() + (b"" if sketches is None else sketches[row].tobytes())
        digests[row] = hashlib.sha256(content).digest()[:16]
    return digests


def _matches(
    rows: np.ndarray,
    embeddings: np.ndarray,
    sketches: np.ndarray | None,
    patches: np.ndarray | Rows | None,
) -> Tensor:
    """Pairs of places in `rows`, from every way of comparing that the inputs allow."""
    vectors = _folded(lambda block: torch.tensor(embeddings[block]).float(), rows, _EMBEDDING_WIDTH)
    known = torch.zeros(len(rows), dtype=torch.bool)
    if sketches is not None:
        known = torch.as_tensor(sketches.max(1)[rows] > 0)
    pairs = [torch.empty(0, 2, dtype=torch.long)]
    if not known.all():
        # There may be a million such rows. The quick search misses a few near-exact repeats.
        near = Index(vectors).search(vectors, _NEIGHBOURS, _QUICK_SEARCH)
        repeats = _standing_out(near, _AS_A_REPEAT)
        pairs.append(repeats[~known[repeats].all(1)])
    if sketches is not None and known.sum() > 1:
        grids = torch.as_tensor(sketches[rows])[known].view(-1, SKETCH_SIDE, SKETCH_SIDE)
        pairs.append(known.nonzero()[:, 0][_altered_copies(grids, vectors[known])])
    if patches is not None:
        places = _folded(lambda block: _places(patches[block]), rows, _PATCH_WIDTH)
        near = Index(places).search(places, _NEIGHBOURS, _WIDE_SEARCH)
        pairs.append(_standing_out(near, _AS_AN_EXPOSURE))
    return torch.cat(pairs)


def _altered_copies(sketches: Tensor, vectors: Tensor) -> Tensor:
    """The pairs whose sketches match, as they are or once one is laid over the other."""
    candidates, overlay = _candidates(sketches, vectors), Overlay(sketches)
    count, everyone = min(_NEIGHBOURS, len(sketches) - 1), torch.arange(len(sketches))
    plain, rough = (
        Neighbours(candidates, _for_pairs(distance, everyone, candidates))
        for distance in (overlay.plain, overlay.rough)
    )
    others = rough.nearest(count).rows
    # Aligning is the dear step. If the likeliest is no copy, its distance stands for the others'.
    distances = _for_pairs(overlay.aligned, everyone, others[:, :1]).repeat(1, count)
    hopeful = everyone[distances[:, 0] < _FARTHEST_COPY]
    mirror_distances = torch.zeros(len(sketches))
    if len(hopeful):
        distances[hopeful] = _for_pairs(overlay.aligned, hopeful, others[hopeful])
        mirrored = partial(overlay.aligned, turns=MIRRORED_TURNS)
        mirror_distances[hopeful] = _for_pairs(mirrored, hopeful, hopeful[:, None])[:, 0]
    aligned = Neighbours(others, distances).nearest(count)
    return torch.cat(
        [
            # Simple drawings all match once they are aligned, but resized copies still show here.
            _standing_out(plain.nearest(_NEIGHBOURS), _AS_A_REPEAT, _GREY_NOISE),
            _standing_out(aligned, _AS_A_COPY),
            _islands(aligned, mirror_distances.cpu().numpy()),
        ]
    )


def _candidates(sketches: Tensor, vectors: Tensor) -> Tensor:
    """For each picture, those nearest in embedding, and those nearest in layout in any pose."""
    layouts = _layouts(sketches)
    upright = next(layouts)
    index = Index(upright)
    near = index.search(upright, 2 * _NEIGHBOURS, _WIDE_SEARCH)
    for posed in layouts:
        near = near.joined(index.search(posed, _NEIGHBOURS, _QUICK_SEARCH)).nearest(2 * _NEIGHBOURS)
    return near.joined(Index(vectors).search(vectors, _NEIGHBOURS, _WIDE_SEARCH)).rows


def _standing_out(near: Neighbours, share: float, noise: float = _COSINE_NOISE) -> Tensor:
    """The pairs that are much nearer than is usual for either picture, and than chance allows.

    Among distinct pictures, the distance to the k-th neighbour grows as a power of k. Following
    that law down to a fraction of one neighbour gives a distance that chance seldom reaches. The
    power is large where pictures vary in few ways, and there a pair must be far nearer.
    """
    count = near.rows.shape[1]
    if count < 2:
        return torch.empty(0, 2, dtype=torch.long)
    rank = min(_USUAL_RANK, count - 1)
    distances = near.distances + noise
    usual = distances[:, rank - 1]
    powers = (distances[:, -1] / usual).log() / math.log(count / rank)
    # A picture's own estimate is noisy, and the set's is blind to a crowd within the set.
    powers = (powers + powers.nanmedian()) / 2
    limits = usual * ((_FALSE_PARTNERS / rank) ** powers).clamp(max=share)
    return _pairs(near, (distances < limits[:, None]) & (distances < limits[near.rows]))


def _islands(near: Neighbours, mirror_distances: np.ndarray) -> Tensor:
    """The pairs within groups of any size that gain no member when the tolerance is doubled.

    These are bursts, and photos in so many versions that all their neighbours are copies.
    """
    total, found = len(near.rows), []
    for link in _ISLAND_LINKS:
        pairs = _pairs(near, near.distances < link)
        groups = components(pairs, total)
        wider = components(_pairs(near, near.distances < _ISLAND_GAP * link), total)
        sizes = np.bincount(groups)[groups]
        isolated = sizes == np.bincount(wider)[wider]
        # A match that a picture's own mirror image nearly equals shows only a symmetrical subject.
        symmetrical = np.bincount(groups, mirror_distances < _ISLAND_GAP * link)[groups]
        # What much of a set shares is its subject, or the view from a fixed camera.
        small = sizes <= max(_USUAL_RANK, total / 3)
        on_island = torch.as_tensor(isolated & small & (symmetrical < sizes / 2))
        found.append(pairs[on_island[pairs[:, 0]]])
    return torch.cat(found)


def _places(patches: np.ndarray | Rows) -> Tensor:
    """What is where in each picture, less what is everywhere in it, which its class shares."""
    grids = as_grid(torch.as_tensor(np.array(patches)).float())
    # On a coarser grid, an object may lie a little differently.
    grids = F.adaptive_avg_pool2d(grids, min(grids.shape[2], BLOCK_GRID))
    return (grids - grids.mean((2, 3), keepdim=True)).flatten(1)


def _folded(read: Callable[[np.ndarray], Tensor], rows: np.ndarray, width: int) -> Tensor:
    """Directions from the set's mean, narrowed by adding up columns with random signs."""
    columns = read(rows[:1]).shape[1]
    signs = torch.as_tensor(np.random.default_rng(0).choice([-1, 1], columns)).float()
    width = min(width, columns)
    size = _at_once(256)
    blocks = [slice(start, start + size) for start in range(0, len(rows), size)]
    folded = torch.empty(len(rows), width, dtype=torch.float16)
    total = torch.zeros(width)
    for block in blocks:
        signed = F.pad(F.normalize(read(rows[block])) * signs, (0, -columns % width))
        narrow = signed.unflatten(1, (-1, width)).sum(1)
        folded[block], total = narrow.half(), total + narrow.sum(0)
    for block in blocks:
        # Blank rows stay blank, or they would all point one way and match each other.
        directions = F.normalize(folded[block] - total / len(rows))
        folded[block] = (directions * folded[block].any(1, keepdim=True)).half()
    return folded


def _pairs(near: Neighbours, chosen: Tensor) -> Tensor:
    return torch.stack([chosen.nonzero()[:, 0], near.rows[chosen]], 1)


def components(pairs: Tensor, total: int) -> np.ndarray:
    """For each of `total` rows, a number that it shares with all that these pairs join it to."""
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T.cpu().numpy())), (total, total))
    return connected_components(links, directed=False)[1]


# How far two sketches differ once one is turned, moved and scaled to lie on the other. Sketches are
# bytes, as pictures by height by width. A pose is a 3 by 3 matrix that moves points, which are as
# `grid_sample` has them: a picture runs from -1 to 1.


# Each band of detail lies between two blurs, whose widths are in cells of the sketch. A wider
# band bears more misalignment, and a finer one tells more pictures apart.
_LAYOUT, _OUTLINES, _DETAIL = (1.5, 4.0), (1.0, 3.0), (0.5, 1.5)
# Contrast below this many grey levels comes from rounding and compression.
_LEAST_CONTRAST = 2.0
# The poses from which the search starts. Refining reaches about half a step beyond them.
_DEGREES, _ZOOMS, _SHIFTS = (-16, 0, 16), (0.85, 1.0, 1.18), (-0.22, -0.11, 0.0, 0.11, 0.22)
_LAYOUT_SHIFTS = (-0.17, 0.0, 0.17)
_REFINING_STEPS = 4
# Shifts and rotations fill the edges with something else, so this many cells there count less.
_MARGIN = 4
# Outlines and layouts are smooth, so a few points a side in the middle of the picture will do.
_COARSE_SIDE, _COARSE_REACH = 8, 0.72

_SKETCHES_AT_ONCE = 512

# The eight ways to turn a square by right angles and to mirror it.
TURNS = range(8)
MIRRORED_TURNS = range(4, 8)


def _layouts(sketches: Tensor) -> Iterator[Tensor]:
    """Where the light and dark lie, as unit vectors: first as it is, then turned, then moved."""
    bands = _bands(sketches, _LAYOUT)
    upright = _coarse(bands, torch.eye(3))
    for turn in TURNS:
        yield _turned(upright, turn).flatten(1)
    for x, y in product(_LAYOUT_SHIFTS, repeat=2):
        # Unmoved it would be the first again, so that one is zoomed.
        pose = torch.tensor(_pose(0, 1 if x or y else min(_ZOOMS), x, y))
        yield _coarse(bands, pose).flatten(1)


class Overlay:
    """Distances from the sketches in some `rows`, to those in the same row of `others`."""

    def __init__(self, sketches: Tensor) -> None:
        self._sketches = sketches
        self._outlines, self._detail = _bands(sketches, _OUTLINES), _bands(sketches, _DETAIL)
        self._coarse = _coarse(self._outlines, torch.eye(3))
        starts = product(_DEGREES, _ZOOMS, _SHIFTS, _SHIFTS)
        self._starts, self._turns = torch.tensor(list(starmap(_pose, starts))), _turn_poses()

    def plain(self, rows: Tensor, others: Tensor) -> Tensor:
        """The mean squared difference of grey levels, at the best turn."""
        own = torch.stack([_turned(self._sketches[rows], turn) for turn in TURNS], 1).flatten(2)
        theirs = self._sketches[others].flatten(2)
        return torch.cdist(theirs.float(), own.float()).amin(2).square() / own.shape[2]

    def rough(self, rows: Tensor, others: Tensor) -> Tensor:
        """One less the correlation of outlines, for a shortlist."""
        return 1 - self._pose_scores(rows, others, TURNS).amax(2)

    def aligned(self, rows: Tensor, others: Tensor, turns: range = TURNS) -> Tensor:
        """One less the correlation of fine detail, where the two overlap once they are aligned."""
        best = self._pose_scores(rows, others, turns).argmax(2).flatten()
        turn, start = turns.start + best // len(self._starts), best % len(self._starts)
        moving = self._detail[rows.repeat_interleave(others.shape[1])].float()
        fixed = self._detail[others.flatten()].float()
        poses = self._starts[start] @ self._turns[turn]
        return _refined_distances(moving, fixed, poses).view(others.shape)

    def _pose_scores(self, rows: Tensor, others: Tensor, turns: range) -> Tensor:
        """Correlations of outlines: rows, by others, by each turn in each starting pose."""
        posed, coarse = _coarse(self._outlines[rows], self._starts), self._coarse[others]
        theirs = torch.stack([_turned(coarse, turn) for turn in turns], 2)
        scores = theirs.flatten(3).flatten(1, 2) @ posed.flatten(2).mT
        return scores.view(*others.shape, -1)


def _refined_distances(moving: Tensor, fixed: Tensor, poses: Tensor) -> Tensor:
    """The distances once Lucas and Kanade's inverse compositional method has improved each pose."""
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
    """The detail between two blurs, at even contrast, so that no strong outline drowns the rest."""

    def of_block(grey: Tensor) -> Tensor:
        band = _blurred(grey, blurs[0]) - _blurred(grey, blurs[1])
        return (band / (_blurred(band.square(), blurs[1]) + _LEAST_CONTRAST**2).sqrt()).half()

    return _in_blocks(of_block, _at_once(_SKETCHES_AT_ONCE), sketches)


def _blurred(grids: Tensor, width: float) -> Tensor:
    cells = torch.arange(SKETCH_SIDE)
    kernel = (-0.5 * ((cells[:, None] - cells) / width).square()).softmax(1)
    # Denormal weights would slow the product many times over.
    kernel = F.threshold(kernel, 1e-6, 0)
    return kernel @ grids.float() @ kernel.T


def _coarse(bands: Tensor, poses: Tensor) -> Tensor:
    """A small grid of unit length for each picture, in one pose or in each of several."""
    points = (_points(_COARSE_SIDE, _COARSE_REACH) @ poses.mT).view(1, -1, _COARSE_SIDE**2, 3)
    values = [
        F.grid_sample(block[None].float(), points[..., :2], align_corners=False)[0]
        for block in bands.split(_at_once(_SKETCHES_AT_ONCE))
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


def _pose(degrees: float, zoom: float, x: float, y: float) -> list[list[float]]:
    cos, sin = zoom * math.cos(math.radians(degrees)), zoom * math.sin(math.radians(degrees))
    return [[cos, -sin, x], [sin, cos, y], [0, 0, 1]]


def _turn_poses() -> Tensor:
    """For each turn, the matrix that takes a point to where `_turned` puts it."""
    corners = _points(2)
    sources = [_turned(corners.T.reshape(3, 2, 2), turn).flatten(1) for turn in TURNS]
    return corners.T @ torch.linalg.pinv(torch.stack(sources))


def _for_pairs(work: Callable[[Tensor, Tensor], Tensor], rows: Tensor, others: Tensor) -> Tensor:
    """What `work` gives for each of `rows`, with the pictures in the same row of `others`."""
    return _in_blocks(work, _at_once(_SKETCHES_AT_ONCE) // others.shape[1], rows, others)


# Each row's nearest rows, without comparing every row with every other.


# A set of up to this many rows is searched whole, and a larger one in cells of at least this many.
_UNDIVIDED, _ROWS_A_CELL = 2000, 512
_PRODUCTS_AT_ONCE = 8_000_000


class Neighbours(NamedTuple):
    """For each row, other rows and their distances, nearest first.

    Where too few were found, the distance is infinite and the row number means nothing.
    """

    rows: Tensor
    distances: Tensor

    def nearest(self, count: int) -> Neighbours:
        """The `count` nearest, with a row that was listed several times kept once."""
        distances, order = self.distances.sort(stable=True)
        rows, order = self.rows.gather(1, order).sort(stable=True)
        distances = distances.gather(1, order)
        distances[:, 1:][rows[:, 1:] == rows[:, :-1]] = torch.inf
        distances, order = distances.topk(min(count, rows.shape[1]), largest=False)
        return Neighbours(rows.gather(1, order), distances)

    def joined(self, other: Neighbours) -> Neighbours:
        return Neighbours(*map(torch.hstack, zip(self, other, strict=True)))


class Index:
    """Vectors of unit length, in random order, divided into cells of vectors that are alike.

    A search looks in a few cells only. It may miss a neighbour, but seldom a very near one.
    """

    def __init__(self, vectors: Tensor) -> None:
        self._vectors = vectors
        self._centres = _cell_centres(vectors)
        self._members = self._rows_by_cell(_nearest_centres(vectors, self._centres, 1))

    def search(self, queries: Tensor, count: int, cells: int) -> Neighbours:
        """The nearest by one less the cosine. A query never finds the row of its own number."""
        count = min(count, len(queries) - 1)
        rows = torch.zeros(len(queries), count, dtype=torch.long)
        cosines = torch.full(rows.shape, -torch.inf)
        visitors = self._rows_by_cell(_nearest_centres(queries, self._centres, cells))
        for members, asking in zip(self._members, visitors, strict=True):
            vectors = self._vectors[members].float()
            for block in asking.split(_rows_at_once(len(members))):
                products = queries[block].float() @ vectors.T
                # One more than is needed, because the best is often the query's own row.
                best, places = products.topk(min(count + 1, len(members)))
                best[members[places] == block[:, None]] = -torch.inf
                cosines[block], kept = torch.cat([cosines[block], best], 1).topk(count)
                rows[block] = torch.cat([rows[block], members[places]], 1).gather(1, kept)
        return Neighbours(rows, cosines.neg_().add_(1).clamp_(min=0))

    def _rows_by_cell(self, cells: Tensor) -> tuple[Tensor, ...]:
        """Each cell's rows, given the `cells` that each row goes to."""
        sizes = cells.flatten().bincount(minlength=len(self._centres))
        return (cells.flatten().argsort(stable=True) // cells.shape[1]).split(sizes.tolist())


def _cell_centres(vectors: Tensor) -> Tensor:
    """The centres after one step of k-means on a sample, which evens out the cells."""
    if len(vectors) <= _at_once(_UNDIVIDED):  # Comparing all with all is as quick as dividing them.
        return vectors[:1].float()
    count = min(len(vectors) // _ROWS_A_CELL, math.isqrt(len(vectors)))
    sample = vectors[: 64 * count].float()
    cells = _nearest_centres(sample, sample[:count], 1)[:, 0]
    return F.normalize(torch.zeros_like(sample[:count]).index_add_(0, cells, sample))


def _nearest_centres(vectors: Tensor, centres: Tensor, count: int) -> Tensor:
    return _in_blocks(
        lambda block: (block.float() @ centres.T).topk(min(count, len(centres))).indices,
        _rows_at_once(max(centres.shape)),
        vectors,
    )


def _at_once(on_a_cpu: int) -> int:
    """How many values or rows the device that is in use should take at once."""
    return on_a_cpu * room_on(torch.get_default_device())


def _rows_at_once(width: int) -> int:
    """How many rows are multiplied by so many others at once."""
    return _at_once(_PRODUCTS_AT_ONCE) // max(width, 1024) + 1


def _in_blocks(work: Callable[..., Tensor], size: int, *tensors: Tensor) -> Tensor:
    """What `work` gives for the rows of these tensors, of which it takes `size` at a time."""
    results = starmap(work, zip(*(tensor.split(size) for tensor in tensors), strict=True))
    first = next(results)
    # A list of results would pin the freed memory between them.
    whole = first.new_empty(len(tensors[0]), *first.shape[1:])
    for block, result in zip(whole.split(size), chain([first], results), strict=True):
        block.copy_(result)
    return whole
