"""The paper's losses with their weights and constants, as both solvers use them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from hybridcbm import losses
from hybridcbm.config import PAPER_BACKBONE, PAPER_BACKBONES
from hybridcbm.model.data import Phrases
from hybridcbm.model.problem import Problem
from hybridcbm.model.space import unit
from hybridcbm.published_settings import Paper

_SCORE_SPREAD = 0.05


@dataclass(frozen=True, eq=False)
class Objective:
    problem: Problem

    @cached_property
    def margin(self) -> float:
        """Off the paper's encoders: as near to the class's name as its nearest candidates get."""
        if self.problem.config.margin is not None:
            return self.problem.config.margin
        if (
            self.problem.data.space.encoder in PAPER_BACKBONES
            or len(self.problem.data.candidates) == 0
        ):
            return Paper.MARGIN
        return self.problem.once("margin", self._nearest_candidates)

    def _nearest_candidates(self) -> float:
        candidates = self.problem.tensor(unit(self.problem.data.candidates.vectors))
        return float((self.problem.class_names @ candidates.T).amax(1).median())

    @cached_property
    def score_scale(self) -> float:
        """Where the paper's does not suit: what gives the class names' scores a fixed spread."""
        config, encoder = self.problem.config, self.problem.data.space.encoder
        if config.score_scale is not None:
            return config.score_scale
        # RN50's embeddings are so short that at this scale the head's penalty holds the fit back.
        if encoder == PAPER_BACKBONE or (config.as_published and encoder in PAPER_BACKBONES):
            return Paper.SCORE_SCALE
        return self.usual_scale

    @cached_property
    def usual_scale(self) -> float:
        return _SCORE_SPREAD / float(self.problem.moments.spread(self.problem.class_names).mean())

    def alignment_targets(self, static: Phrases) -> np.ndarray:
        return (static if len(static) else self.problem.data.candidates).vectors

    def discriminability(
        self, dynamic: Tensor, noise: Tensor, unit_pictures: Tensor, labels: Tensor
    ) -> Tensor:
        return losses.discriminability(
            unit_pictures,
            labels,
            losses.sample_class_concepts(dynamic, noise),
            self.problem.class_names,
            alpha=self.problem.config.alpha,
            beta=self.problem.config.beta,
            margin=self.margin,
        )

    def bank_penalty(self, dynamic: Tensor, block: Tensor, static: Tensor, to: Tensor) -> Tensor:
        """Weighted orthogonality and alignment. `block` is the dynamic rows, or a sample."""
        overlap = losses.orthogonality_within(dynamic) + losses.orthogonality_between(block, static)
        penalty = self.problem.config.orthogonality * overlap
        if self.problem.config.alignment:
            penalty = penalty + self.problem.config.alignment * losses.alignment(block, to)
        return penalty
