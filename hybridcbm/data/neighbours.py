"""Each row's nearest rows, without comparing every row with every other."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import SAMPLE, VALUES_AT_ONCE, WIDE_ROWS_AT_ONCE
from hybridcbm.runtime.processes import room_on


@dataclass(frozen=True, eq=False)
class Neighbours:
    """For each row, other rows and their distances, nearest first.

    Where too few were found, the distance is infinite and the row number means nothing.
    """

    rows: Tensor
    distances: Tensor

    def nearest(self, count: int) -> "Neighbours":
        """The `count` nearest, with a row that was listed several times kept once."""
        distances, order = self.distances.sort(stable=True)
        rows, order = self.rows.gather(1, order).sort(stable=True)
        distances = distances.gather(1, order)
        distances[:, 1:][rows[:, 1:] == rows[:, :-1]] = torch.inf
        distances, order = distances.topk(min(count, rows.shape[1]), largest=False)
        return Neighbours(rows.gather(1, order), distances)

    def joined(self, other: "Neighbours") -> "Neighbours":
        return Neighbours(
            torch.cat([self.rows, other.rows], 1), torch.cat([self.distances, other.distances], 1)
        )


class Index:
    """Vectors of unit length, in random order, divided into cells of vectors that are alike.

    A search looks in a few cells only. It may miss a neighbour, but seldom a very near one.
    """

    def __init__(self, vectors: Tensor) -> None:
        self._vectors = vectors
        self._centres = _cell_centres(vectors)
        self._members = self._rows_by_cell(_nearest_centres(vectors, self._centres, 1))

    def search(self, queries: Tensor, count: int, cells: int) -> Neighbours:
        """By one less the cosine. A query stands for the row of its number, and never finds it."""
        count = min(count, len(queries) - 1)
        rows = torch.zeros(len(queries), count, dtype=torch.long)
        cosines = torch.full(rows.shape, -torch.inf)
        visitors = self._rows_by_cell(_nearest_centres(queries, self._centres, cells))
        for members, asking in zip(self._members, visitors, strict=True):
            vectors = self._vectors[members].float()
            for block in _blocks(asking, len(members)):
                products = queries[block].float() @ vectors.T
                # One more than is needed, because the best is often the query's own row.
                best, places = products.topk(min(count + 1, len(members)))
                best[members[places] == block[:, None]] = -torch.inf
                cosines[block], kept = torch.cat([cosines[block], best], 1).topk(count)
                rows[block] = torch.cat([rows[block], members[places]], 1).gather(1, kept)
        return Neighbours(rows, cosines.neg_().add_(1).clamp_(min=0))

    def _rows_by_cell(self, cells: Tensor) -> tuple[Tensor, ...]:
        """`cells` lists, for each row, the cells that it goes to."""
        sizes = cells.flatten().bincount(minlength=len(self._centres))
        return (cells.flatten().argsort(stable=True) // cells.shape[1]).split(sizes.tolist())


def _cell_centres(vectors: Tensor) -> Tensor:
    """One step of k-means on a sample, which is enough to even out the cells."""
    if len(vectors) <= at_once(SAMPLE):  # Comparing all with all is as quick as dividing them.
        return vectors[:1].float()
    count = min(len(vectors) // WIDE_ROWS_AT_ONCE, math.isqrt(len(vectors)))
    sample = vectors[: 64 * count].float()
    cells = _nearest_centres(sample, sample[:count], 1)[:, 0]
    return F.normalize(torch.zeros_like(sample[:count]).index_add_(0, cells, sample))


def _nearest_centres(vectors: Tensor, centres: Tensor, count: int) -> Tensor:
    nearest = torch.empty(len(vectors), min(count, len(centres)), dtype=torch.long)
    for block in _blocks(torch.arange(len(vectors)), max(centres.shape)):
        nearest[block] = (vectors[block].float() @ centres.T).topk(nearest.shape[1]).indices
    return nearest


def at_once(on_a_cpu: int) -> int:
    """How many values or rows the device that is in use should take at once."""
    return on_a_cpu * room_on(torch.get_default_device())


def _blocks(rows: Tensor, width: int) -> Iterator[Tensor]:
    yield from rows.split(at_once(VALUES_AT_ONCE) // max(width, 1024) + 1)
