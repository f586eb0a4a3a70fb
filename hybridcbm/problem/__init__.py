"""What both solvers are given, what they return, and the regulariser that they share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hybridcbm.config import PAPER_BACKBONES, Config
from hybridcbm.problem import losses
from hybridcbm.problem.moments import Moments
from hybridcbm.records import FeatureSet, Head, Phrases, TrainingData, unit

_PAPER_MARGIN, _PAPER_SCALE = 0.85, 0.1
_SCORE_SPREAD = 0.05
_MOST_VALIDATION = 5000


@dataclass(frozen=True, eq=False)
class Solution:
    """`dynamic` holds unit vectors, class by class. The head's columns are static, then these."""

    static: Phrases
    dynamic: np.ndarray
    head: Head


@dataclass(frozen=True, eq=False)
class Problem:
    data: TrainingData
    config: Config
    device: torch.device

    @property
    def class_count(self) -> int:
        return len(self.data.class_names)

    @cached_property
    def moments(self) -> Moments:
        return Moments.of(self.data.splits["train"], self.class_count, self.device)

    @cached_property
    def class_names(self) -> Tensor:
        return self.tensor(unit(self.data.class_vectors))

    @cached_property
    def class_means(self) -> np.ndarray:
        return (self.moments.mean + self.moments.offsets).cpu().numpy()

    @cached_property
    def open_candidates(self) -> np.ndarray:
        """Classes by candidates: those listed under the class, or under none."""
        listed = self.data.candidates.membership(self.class_count)
        return listed | ~listed.any(0)

    @cached_property
    def margin(self) -> float:
        """Off the paper's encoders: as near to the class's name as its nearest candidates get."""
        if self.config.margin is not None:
            return self.config.margin
        if self.data.space.encoder in PAPER_BACKBONES or len(self.data.candidates) == 0:
            return _PAPER_MARGIN
        candidates = self.tensor(unit(self.data.candidates.vectors))
        return float((self.class_names @ candidates.T).amax(1).median())

    @cached_property
    def score_scale(self) -> float:
        """Off the paper's encoders: whatever gives the class names' scores a fixed spread."""
        if self.config.score_scale is not None:
            return self.config.score_scale
        if self.data.space.encoder in PAPER_BACKBONES:
            return _PAPER_SCALE
        return _SCORE_SPREAD / float(self.moments.spread(self.class_names).mean())

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def centred(self, pictures: FeatureSet) -> Tensor:
        return self.tensor(pictures.vectors) - self.moments.mean

    def validation(self) -> FeatureSet:
        """The validation pictures, or a seeded sample of them."""
        val = self.data.splits["val"]
        return val.take(np.sort(np.random.default_rng(0).permutation(len(val))[:_MOST_VALIDATION]))

    def importance(self, labels: Tensor) -> Tensor:
        """How much each picture counts: alike, or so that each class counts alike."""
        if not self.config.balanced:
            return torch.ones(len(labels), device=self.device)
        inverse = 1 / labels.bincount()[labels]
        return inverse / inverse.mean()

    def alignment_targets(self, static: Phrases) -> np.ndarray:
        return (static if len(static) else self.data.candidates).vectors

    def discriminability(
        self, dynamic: Tensor, noise: Tensor, unit_pictures: Tensor, labels: Tensor
    ) -> Tensor:
        return losses.discriminability(
            unit_pictures,
            labels,
            losses.sample_class_concepts(dynamic, noise),
            self.class_names,
            alpha=self.config.alpha,
            beta=self.config.beta,
            margin=self.margin,
        )

    def bank_penalty(self, dynamic: Tensor, block: Tensor, static: Tensor, to: Tensor) -> Tensor:
        """Weighted orthogonality and alignment. `block` is the dynamic rows, or a sample."""
        overlap = losses.orthogonality_within(dynamic) + losses.orthogonality_between(block, static)
        penalty = self.config.orthogonality * overlap
        if self.config.alignment:
            penalty = penalty + self.config.alignment * losses.alignment(block, to)
        return penalty
