"""Which pictures are versions of one photo, or show one object, and so belong in one group.

How alike two distinct pictures can be depends on the subject: any two chest films are nearer than
a bird is to its own cropped copy. So a pair is judged against the pictures around it. It is
joined if it *stands out* from both pictures' other neighbours, or lies on an *island* of pictures
that match each other and nothing else.
"""

import hashlib
import math
import re
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from hybridcbm.data import overlay
from hybridcbm.data.neighbours import Index, Neighbours, at_once
from hybridcbm.encoders.region_tower import BLOCK_GRID
from hybridcbm.encoders.sketch import SKETCH_SIDE
from hybridcbm.runtime.processes import CPU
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
            merged = _components(_matches(rows, embeddings, sketches, patches), len(rows))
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
        grids = torch.as_tensor(sketches[rows[known.cpu().numpy()]]).view(
            -1, SKETCH_SIDE, SKETCH_SIDE
        )
        pairs.append(known.nonzero()[:, 0][_altered_copies(grids, vectors[known])])
    if patches is not None:
        places = _folded(lambda block: _places(patches[block]), rows, _PATCH_WIDTH)
        near = Index(places).search(places, _NEIGHBOURS, _WIDE_SEARCH)
        pairs.append(_standing_out(near, _AS_AN_EXPOSURE))
    return torch.cat(pairs)


def _altered_copies(sketches: Tensor, vectors: Tensor) -> Tensor:
    candidates = _candidates(sketches, vectors)
    # Simple drawings all match once they are aligned, but their resized copies still show here.
    plain = Neighbours(candidates, overlay.plain_distances(sketches, candidates))
    overlaid, mirror_distances = _overlaid(sketches, candidates)
    return torch.cat(
        [
            _standing_out(plain.nearest(_NEIGHBOURS), _AS_A_REPEAT, _GREY_NOISE),
            _standing_out(overlaid, _AS_A_COPY),
            _islands(overlaid, mirror_distances),
        ]
    )


def _candidates(sketches: Tensor, vectors: Tensor) -> Tensor:
    """For each picture, those nearest in embedding, and those nearest in layout in any pose."""
    layouts = overlay.layouts(sketches)
    upright = next(layouts)
    index = Index(upright)
    near = index.search(upright, 2 * _NEIGHBOURS, _WIDE_SEARCH)
    for posed in layouts:
        near = near.joined(index.search(posed, _NEIGHBOURS, _QUICK_SEARCH)).nearest(2 * _NEIGHBOURS)
    return near.joined(Index(vectors).search(vectors, _NEIGHBOURS, _WIDE_SEARCH)).rows


def _overlaid(sketches: Tensor, candidates: Tensor) -> tuple[Neighbours, Tensor]:
    """Each picture's best candidates when laid over it, and its distance from its mirror image."""
    pictures = overlay.Overlay(sketches)
    count, everyone = min(_NEIGHBOURS, len(sketches) - 1), torch.arange(len(sketches))
    others = pictures.rough_distances(candidates).nearest(count).rows
    # Aligning is the dear step. If the likeliest is no copy, its distance stands for the others'.
    distances = pictures.distances(everyone, others[:, :1]).repeat(1, count)
    hopeful = everyone[distances[:, 0] < _FARTHEST_COPY]
    mirror_distances = torch.zeros(len(sketches))
    if len(hopeful):
        distances[hopeful] = pictures.distances(hopeful, others[hopeful])
        mirrored = pictures.distances(hopeful, hopeful[:, None], overlay.MIRRORED_TURNS)
        mirror_distances[hopeful] = mirrored[:, 0]
    return Neighbours(others, distances).nearest(count), mirror_distances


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


def _islands(near: Neighbours, mirror_distances: Tensor) -> Tensor:
    """The pairs within groups of any size that gain no member when the tolerance is doubled.

    These are bursts, and photos in so many versions that all their neighbours are copies.
    """
    total, found = len(near.rows), []
    for link in _ISLAND_LINKS:
        pairs = _pairs(near, near.distances < link)
        groups = _components(pairs, total)
        wider = _components(_pairs(near, near.distances < _ISLAND_GAP * link), total)
        sizes = np.bincount(groups)[groups]
        isolated = sizes == np.bincount(wider)[wider]
        # A match that a picture's own mirror image nearly equals shows only a symmetrical subject.
        symmetrical = np.bincount(groups, mirror_distances.cpu().numpy() < _ISLAND_GAP * link)[
            groups
        ]
        # What much of a set shares is its subject, or the view from a fixed camera.
        small = sizes <= max(_USUAL_RANK, total / 3)
        on_island = torch.as_tensor(isolated & small & (symmetrical < sizes / 2))
        found.append(pairs[on_island[pairs[:, 0]]])
    return torch.cat(found)


def _places(patches: np.ndarray | Rows) -> Tensor:
    """What is where in each picture, less what is everywhere in it, which its class shares."""
    side = math.isqrt(patches.shape[1])
    grids = (
        torch.as_tensor(np.array(patches)).float().unflatten(1, (side, side)).permute(0, 3, 1, 2)
    )
    # On a coarser grid, an object may lie a little differently.
    grids = F.adaptive_avg_pool2d(grids, min(side, BLOCK_GRID))
    return (grids - grids.mean((2, 3), keepdim=True)).flatten(1)


def _folded(read: Callable[[np.ndarray], Tensor], rows: np.ndarray, width: int) -> Tensor:
    """Directions from the set's mean, narrowed by adding up columns with random signs."""
    columns = read(rows[:1]).shape[1]
    signs = torch.as_tensor(np.random.default_rng(0).choice([-1, 1], columns)).float()
    width = min(width, columns)
    blocks = torch.arange(len(rows)).split(at_once(256))
    folded = torch.empty(len(rows), width, dtype=torch.float16)
    total = torch.zeros(width)
    for block in blocks:
        signed = F.pad(F.normalize(read(rows[block.cpu().numpy()])) * signs, (0, -columns % width))
        narrow = signed.view(len(block), -1, width).sum(1)
        folded[block], total = narrow.half(), total + narrow.sum(0)
    for block in blocks:
        # Blank rows stay blank, or they would all point one way and match each other.
        directions = F.normalize(folded[block] - total / len(rows))
        folded[block] = (directions * folded[block].any(1, keepdim=True)).half()
    return folded


def _pairs(near: Neighbours, chosen: Tensor) -> Tensor:
    return torch.stack([chosen.nonzero()[:, 0], near.rows[chosen]], 1)


def _components(pairs: Tensor, total: int) -> np.ndarray:
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T.cpu().numpy())), (total, total))
    return connected_components(links, directed=False)[1]
