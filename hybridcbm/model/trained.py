"""A trained model, and its linear layer."""

from dataclasses import dataclass

import numpy as np

from hybridcbm.config import Config
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.bank import ConceptBank
from hybridcbm.model.data import FeatureSet, TrainingData
from hybridcbm.model.space import has_unit_length, unit

BLANK = 0.86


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
        return (scores - self.score_means) @ self.weights.T + self.bias


@dataclass(frozen=True, eq=False)
class OutOfScopeCheck:
    """A picture is in scope if it is as near as training pictures get to a class's mean, or to a
    class's name. The second is what lets a sharp photo past a model of blurred ones."""

    class_means: np.ndarray
    least_to_mean: float
    least_to_name: float | None

    def excludes(self, embeddings: np.ndarray, class_vectors: np.ndarray) -> np.ndarray:
        rows = unit(embeddings)
        far = (rows @ unit(self.class_means).T).max(1) < self.least_to_mean
        if self.least_to_name is None:
            return far
        return far & ((rows @ unit(class_vectors).T).max(1) < self.least_to_name)


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model with all that it came from. `translator` says where its translator is.

    One that was made from class names alone has no `scope_check`. One that learnt from embeddings
    of unit length `normalises` all others. An answer less sure than `review_below` is for a person.
    """

    data: TrainingData
    config: Config
    bank: ConceptBank
    head: Head
    translator: str | None
    scope_check: OutOfScopeCheck | None = None
    normalises: bool = False
    review_below: float | None = None

    def __post_init__(self) -> None:
        expected = (len(self.data.class_names), len(self.bank)), self.data.space.width
        if (self.head.weights.shape, self.bank.vectors.shape[1]) != expected:
            raise HybridCBMError("The weights do not fit the classes and the concepts.")
        parts = (self.bank.vectors, self.head.weights, self.head.bias, self.head.score_means)
        if not all(np.isfinite(part).all() for part in parts):
            raise HybridCBMError("Training gave NaN or infinite weights. Lower the loss weights.")

    @property
    def is_untested(self) -> bool:
        return self.scope_check is None

    @property
    def is_grounded(self) -> bool:
        """Whether it was grounded, and no concept has been renamed since."""
        return self.config.grounded and all(each.edit != "renamed" for each in self.bank.entries)

    @property
    def training_pictures(self) -> FeatureSet:
        return self.data.splits["train"].few_shot(self.config.shots, self.config.seed)

    def out_of_scope(self, embeddings: np.ndarray) -> np.ndarray:
        rows, scope = unit(embeddings), self.scope_check
        is_out = np.zeros(len(rows), bool)
        if self.data.blanks is not None:
            to_a_class = (rows @ unit(scope.class_means).T).max(1) if scope else 0
            is_out = (rows @ unit(self.data.blanks).T).max(1) > np.maximum(BLANK, to_a_class)
        if scope:
            rows = self.data.repairs.blind(rows) if self.data.repairs else rows
            is_out |= scope.excludes(rows, self.data.class_vectors)
        return is_out

    def needs_review(self, embeddings: np.ndarray) -> np.ndarray:
        """Out of scope, or not sure enough for the accuracy that the user needs."""
        is_unsure = softmax(self.logits(embeddings)).max(1) < (self.review_below or 0)
        return is_unsure | self.out_of_scope(embeddings)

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

    def scores(self, embeddings: np.ndarray) -> np.ndarray:
        rows = embeddings.astype(np.float32)
        if self.normalises:
            rows = np.where(has_unit_length(rows)[..., None], rows, unit(rows))
        return rows @ self.bank.vectors.T

    def logits(self, embeddings: np.ndarray) -> np.ndarray:
        parts = np.array_split(embeddings, len(embeddings) // 4096 + 1)
        return np.concatenate([self.head.logits(self.scores(part)) for part in parts])


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)
