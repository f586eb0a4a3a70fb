"""A trained model: its concepts, its linear layer, and all that it came from."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import softmax as _softmax

from hybridcbm.config import Config
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.bank import ConceptBank
from hybridcbm.model.data import TrainingData
from hybridcbm.model.decisions import Decisions
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.regions import Encoded, Regions, tensor
from hybridcbm.model.scope import Scope, out_of_scope
from hybridcbm.model.scoring import ConceptLayer, batches, stored_scores
from hybridcbm.model.space import has_unit_length, unit

Inputs = FeatureSet | Encoded | np.ndarray
"""Stored pictures, new ones from the encoder, or bare embeddings."""


@dataclass(frozen=True, eq=False)
class Head:
    """The linear layer. Scores are centred, so a contribution is the picture's own."""

    weights: np.ndarray
    bias: np.ndarray
    score_means: np.ndarray

    def __post_init__(self) -> None:
        if self.weights.shape != (len(self.bias), len(self.score_means)):
            raise HybridCBMError("A head needs one weight for each class and concept.")

    def logits(self, scores: np.ndarray) -> np.ndarray:
        # In torch: NumPy's BLAS threads would go on spinning, and slow the next fit down.
        return (tensor(scores - self.score_means) @ tensor(self.weights).T).numpy() + self.bias


class Fit(NamedTuple):
    """What a solver returns. The head has a column for each concept of the bank."""

    bank: ConceptBank
    head: Head

    def logits(self, pictures: FeatureSet) -> np.ndarray:
        parts = batches(pictures, len(self.bank)) or [pictures]
        return np.concatenate([self.head.logits(stored_scores(self.bank, part)) for part in parts])

    def take(self, indices: np.ndarray | list[int]) -> "Fit":
        weights, means = self.head.weights[:, indices], self.head.score_means[indices]
        return Fit(self.bank.take(indices), Head(weights, self.head.bias, means))


class Fold(NamedTuple):
    """The same model, fitted without the training pictures that have these ids.

    Each of its concepts has the id of the model's concept that it stands for, so edits reach it.
    """

    held_out: np.ndarray
    fit: Fit


@dataclass(frozen=True, eq=False)
class Model:
    """`translator` says where its translator is. A model of class names alone has no `scope`.

    One that learnt from embeddings of unit length `normalises` all others. An answer less sure than
    `review_below` is for a person. `measured` keeps figures that are slow to work out, or that
    need pictures which the model no longer holds.
    """

    data: TrainingData
    config: Config
    bank: ConceptBank
    head: Head
    translator: str | None
    scope: Scope | None = None
    normalises: bool = False
    review_below: float | None = None
    decisions: Decisions = field(default_factory=Decisions)
    folds: tuple[Fold, ...] = ()
    measured: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        expected = (len(self.data.class_names), len(self.bank)), self.data.space.width
        if (self.head.weights.shape, self.bank.vectors.shape[1]) != expected:
            raise HybridCBMError("The weights do not fit the classes and the concepts.")
        parts = (self.bank.vectors, self.head.weights, self.head.bias, self.head.score_means)
        if not all(np.isfinite(part).all() for part in parts):
            raise HybridCBMError("Training gave NaN or infinite weights. Lower the loss weights.")

    @property
    def fit(self) -> Fit:
        return Fit(self.bank, self.head)

    @property
    def has_regions(self) -> bool:
        """Whether it scores regions, and so needs pictures and not bare embeddings."""
        return uses_regions(self.data, self.config)

    @property
    def is_untested(self) -> bool:
        return self.scope is None

    @property
    def training_pictures(self) -> FeatureSet:
        return self.data.splits["train"].few_shot(self.config.shots, self.config.seed)

    @cached_property
    def layer(self) -> ConceptLayer:
        return ConceptLayer(self.bank)

    def regions(self, pictures: Inputs) -> Regions:
        if isinstance(pictures, FeatureSet):
            return pictures.regions()
        whole = embeddings_of(pictures).astype(np.float32)
        if self.normalises:
            whole = np.where(has_unit_length(whole)[:, None], whole, unit(whole))
        if not (self.has_regions and self.data.projection):
            return Regions(tensor(whole))
        if not isinstance(pictures, Encoded) or pictures.patches is None or pictures.blocks is None:
            raise HybridCBMError(
                "This model looks at the regions of a picture, which an embedding does not have. "
                "Give it pictures, or train a model with regions=False (--no-regions)."
            )
        parts = whole, pictures.patches, pictures.blocks
        return self.data.projection.regions(*map(tensor, parts))

    def scores(self, pictures: Inputs) -> np.ndarray:
        """Pictures by concepts, not centred."""
        if isinstance(pictures, FeatureSet):
            return stored_scores(self.bank, pictures)
        return self.layer(self.regions(pictures)).numpy()

    def logits(self, pictures: Inputs) -> np.ndarray:
        if isinstance(pictures, FeatureSet):
            return self.fit.logits(pictures)
        return self.head.logits(self.scores(pictures))

    @property
    def ordinary_region(self) -> np.ndarray | None:
        """The mean of the training pictures' centred blocks, or of their classes' means."""
        if self.data.projection:
            return self.data.projection.block_mean
        if self.scope is None or not self.scope.centre.any():
            return None
        return self.scope.class_means.mean(0, dtype=np.float32)

    def is_out_of_scope(self, embeddings: torch.Tensor) -> torch.Tensor:
        ignored = self.decisions.ignored("whole")
        return out_of_scope(embeddings, self.scope, self.data, ignored)

    def out_of_scope(self, pictures: Inputs) -> np.ndarray:
        return self.is_out_of_scope(tensor(embeddings_of(pictures))).numpy()

    def needs_review(self, pictures: Inputs) -> np.ndarray:
        """Out of scope, or not sure enough for the accuracy that the user needs."""
        is_unsure = softmax(self.logits(pictures)).max(1) < (self.review_below or 0)
        return is_unsure | self.out_of_scope(pictures)

    def require_usual_length(self, embeddings: np.ndarray) -> None:
        """Scores grow with an embedding's length, and that cannot be restored once it is lost."""
        if self.normalises or not (is_unit := has_unit_length(embeddings)).any():
            return
        usual = (
            self.data.splits["train"].vectors if self.data.has_pictures else self.data.class_vectors
        )
        length = np.linalg.norm(usual[:50].astype(np.float32), axis=1).mean()
        if abs(length - 1) > 0.25:
            raise HybridCBMError(
                f"Embedding {is_unit.argmax()} is normalised to unit length, and this model's are "
                f"about {length:.0f} long. Give the encoder's embeddings as they come."
            )


def uses_regions(data: TrainingData, config: Config) -> bool:
    return config.regions and config.solver == "fast" and data.projection is not None


def embeddings_of(pictures: Inputs) -> np.ndarray:
    if isinstance(pictures, np.ndarray):
        return pictures
    return pictures.vectors if isinstance(pictures, FeatureSet) else pictures.whole


def softmax(logits: np.ndarray) -> np.ndarray:
    return _softmax(logits, axis=-1) if len(logits) else logits
