"""A trained model: its concepts, its linear layer, and all that it came from."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from scipy.special import softmax as _softmax
from torch import Tensor

from hybridcbm.config import Config
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.space import Encoded, has_unit_length, tensor, unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.bank import ConceptBank
from hybridcbm.method.data import TrainingData
from hybridcbm.method.decisions import Decisions
from hybridcbm.method.model import Fit, Head
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.regions import Layout
from hybridcbm.method.scope import Scope, unlike_every_class

Inputs = FeatureSet | Encoded | np.ndarray
"""Stored pictures, new ones from the encoder, or bare embeddings."""


# Unless the model has a needed accuracy, an answer is sure from odds of four to one.
SURE_FROM = 0.8


class Judged(NamedTuple):
    out_of_scope: np.ndarray
    needs_review: np.ndarray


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
    layout: Layout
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
        return Fit(self.bank, self.head, self.layout)

    @property
    def has_regions(self) -> bool:
        """Whether it scores regions, and so needs pictures and not bare embeddings."""
        return self.layout.has_places

    @property
    def is_untested(self) -> bool:
        return self.scope is None

    @property
    def training_pictures(self) -> FeatureSet:
        return self.data.splits["train"].few_shot(self.config.shots, self.config.seed)

    def prepared(self, pictures: Inputs) -> FeatureSet | Encoded:
        """The inputs as the layout takes them."""
        if isinstance(pictures, FeatureSet):
            return pictures
        whole = embeddings_of(pictures).astype(np.float32)
        if self.normalises:
            whole = np.where(has_unit_length(whole)[:, None], whole, unit(whole))
        return replace(pictures, whole=whole) if isinstance(pictures, Encoded) else Encoded(whole)

    def scores(self, pictures: Inputs) -> np.ndarray:
        """Pictures by concepts, not centred."""
        return self.fit.scores(self.prepared(pictures))

    def logits(self, pictures: Inputs) -> np.ndarray:
        return self.head.logits(self.scores(pictures))

    def chances(self, logits: np.ndarray) -> np.ndarray:
        """They add up to 1, unless a picture may have several classes."""
        return expit(logits) if self.data.is_multi_label else softmax(logits)

    def found(self, logits: np.ndarray) -> np.ndarray:
        """For each class, whether it is among the answers."""
        if self.data.is_multi_label:
            return logits > 0
        return np.arange(logits.shape[-1]) == logits.argmax(-1)[..., None]

    def confidence(self, logits: np.ndarray) -> np.ndarray:
        """For each picture: of its class, or of the least sure of its yeses and noes."""
        if self.data.is_multi_label:
            return expit(np.abs(logits)).min(1)
        return softmax(logits).max(1, initial=0)

    @property
    def tiles(self) -> int:
        return self.data.tiles if self.has_regions else 1

    def frame(self, encoder: Encoder | None, size: tuple[int, int]) -> tuple[float, float]:
        """The shares of a picture's width and height that its regions cover."""
        return encoder.seen_box(size) if encoder and self.tiles == 1 else (1, 1)

    @property
    def ordinary_region(self) -> np.ndarray | None:
        """The mean of the training pictures' centred blocks, or of their classes' means."""
        if self.data.projection:
            return self.data.projection.block_mean
        if self.scope is None or not self.scope.centre.any():
            return None
        return self.scope.class_means.mean(0, dtype=np.float32)

    def is_out_of_scope(self, embeddings: Tensor, logits: Tensor) -> Tensor:
        """Whether each picture is unlike every class, or has too little in favour of any."""
        if self.data.is_multi_label:
            return logits.amax(1) <= 0
        is_unlike = unlike_every_class(
            embeddings, self.scope, self.data, self.decisions.ignored("whole")
        )
        if self.scope is None or self.scope.least_evidence is None:
            return is_unlike
        return is_unlike | (self.evidence(logits) <= self.scope.least_evidence)

    def evidence(self, logits: Tensor) -> Tensor:
        """What the concepts add to each picture's highest logit."""
        return logits.amax(1) - tensor(self.head.bias, logits)[logits.argmax(1)]

    @property
    def sure_evidence(self) -> float:
        """What a sure answer needs: some, and twice what sets a class apart from no class."""
        return 2 * max(0.0, self.scope.least_evidence or 0) if self.scope else -np.inf

    def judged(self, embeddings: np.ndarray, logits: np.ndarray) -> "Judged":
        """An answer needs review if it has little evidence, or is too unsure for the user."""
        is_out = self.is_out_of_scope(tensor(embeddings), tensor(logits)).numpy()
        is_unsure = self.confidence(logits) < (self.review_below or 0)
        is_unfounded = self.evidence(tensor(logits)).numpy() <= self.sure_evidence
        return Judged(is_out, is_out | is_unsure | is_unfounded)

    def out_of_scope(self, pictures: Inputs) -> np.ndarray:
        return self.judged(embeddings_of(pictures), self.logits(pictures)).out_of_scope

    def needs_review(self, pictures: Inputs) -> np.ndarray:
        return self.judged(embeddings_of(pictures), self.logits(pictures)).needs_review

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


def embeddings_of(pictures: Inputs) -> np.ndarray:
    if isinstance(pictures, np.ndarray):
        return pictures
    return pictures.vectors if isinstance(pictures, FeatureSet) else pictures.whole


def softmax(logits: np.ndarray) -> np.ndarray:
    return _softmax(logits, axis=-1) if len(logits) else logits
