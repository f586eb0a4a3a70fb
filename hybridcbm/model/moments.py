"""Means and covariances of the training pictures: most of what a fit needs from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import ROWS_AT_ONCE
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.pictures import FeatureSet


def chunks(features: FeatureSet, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """Float32 slices, so that memory-mapped embeddings are never read whole."""
    for start in range(0, len(features), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        vectors = torch.tensor(features.vectors[rows], device=device).float()
        yield vectors, torch.tensor(features.labels[rows], device=device).long()


def require_finite(features: FeatureSet, what: str) -> None:
    for index, (vectors, _) in enumerate(chunks(features, torch.device("cpu"))):
        if len(bad := (~vectors.sum(1).isfinite()).nonzero()):
            row = index * ROWS_AT_ONCE + int(bad[0])
            raise HybridCBMError(f"The embedding of {what} picture {row} holds NaN or infinity.")


@dataclass(frozen=True, eq=False)
class Moments:
    """`offsets` are the class means less the mean; `scatter` sums the within-class products."""

    counts: Tensor
    mean: Tensor
    offsets: Tensor
    unit_means: Tensor
    scatter: Tensor

    @classmethod
    def of(cls, features: FeatureSet, class_count: int, device: torch.device) -> "Moments":
        width = features.vectors.shape[1]
        counts = torch.tensor(np.bincount(features.labels, minlength=class_count), device=device)
        sums, unit_sums = torch.zeros(2, class_count, width, device=device)
        for vectors, labels in chunks(features, device):
            # A product, because index_add_ sums in no fixed order on a GPU.
            member = F.one_hot(labels, class_count).T.float().to_sparse()
            sums += member @ vectors
            unit_sums += member @ F.normalize(vectors, dim=1)
        sizes = counts.clamp(min=1)[:, None]
        means, mean = sums / sizes, sums.sum(0) / len(features)
        scatter = torch.zeros(width, width, device=device)
        for vectors, labels in chunks(features, device):
            vectors -= means[labels]
            scatter.addmm_(vectors.T, vectors)
        moments = cls(counts.float(), mean, means - mean, unit_sums / sizes, scatter)
        if moments.variance <= 1e-10 * float(mean.square().mean()):
            raise HybridCBMError("All training pictures have one embedding: nothing to learn from.")
        return moments

    def without(self, held_out: FeatureSet) -> "Moments":
        """The moments of the other pictures, without another pass over them."""
        vectors = torch.tensor(held_out.vectors, device=self.mean.device).float()
        labels = torch.tensor(held_out.labels, device=self.mean.device).long()
        member = F.one_hot(labels, len(self.counts)).T.float()
        deviations = vectors - self.mean - self.offsets[labels]
        counts = self.counts - member.sum(1)
        shifts = -(member @ deviations) / counts[:, None]
        scatter = self.scatter - deviations.T @ deviations - (shifts.T * counts) @ shifts
        drift = counts @ (self.offsets + shifts) / counts.sum()
        offsets = self.offsets + shifts - drift
        return Moments(counts, self.mean + drift, offsets, self.unit_means, scatter)

    @cached_property
    def shares(self) -> Tensor:
        return self.counts / self.counts.sum()

    @cached_property
    def between(self) -> Tensor:
        return (self.offsets.T * self.shares) @ self.offsets

    @cached_property
    def variance(self) -> float:
        """The mean variance of one coordinate."""
        total = self.scatter.trace() / self.counts.sum() + self.shares @ self.offsets.square().sum(
            1
        )
        return float(total) / len(self.mean)

    @cached_property
    def freedom(self) -> float:
        return float(self.counts.sum()) - len(self.counts)

    @cached_property
    def within(self) -> Tensor:
        """The within-class covariance, with a guess filling in for the pictures not seen."""
        width = len(self.mean)
        identity = torch.eye(width, device=self.mean.device)
        guess = 0.25 * self.between + 0.4 * self.variance * identity
        return (self.scatter + width / 4 * guess) / (self.freedom + width / 4)

    @cached_property
    def total(self) -> Tensor:
        return self.within + self.between

    def spread(self, vectors: Tensor) -> Tensor:
        """The standard deviation of each row's scores over pictures."""
        return ((vectors @ self.total) * vectors).sum(-1).clamp(min=1e-20).sqrt()
