"""A trained model: its concepts, its linear layer, all that it came from, and its folds."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch.nn.functional as F
from scipy.special import expit
from scipy.special import softmax as _softmax
from torch import Tensor

from hybridcbm.config import Config
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.space import Encoded, centred, has_unit_length, tensor, unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.bank import ConceptBank, concatenate_banks
from hybridcbm.method.data import TrainingData
from hybridcbm.method.decisions import Decisions
from hybridcbm.method.model import Fit, Head, scores_of
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.regions import Layout, without_directions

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
class Scope:
    """What a model's training pictures were like, so that it can say "none of these".

    A picture is in scope if, seen from `centre`, it is near enough to a class's mean. So is one
    that fits a class's name well, which lets a sharp photo past a model of blurred ones. Either
    way, its concepts must add more than `least_evidence` to its class's logit.
    """

    class_means: np.ndarray
    least_to_mean: float
    least_to_name: float | None
    centre: np.ndarray
    least_evidence: float | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """A fit, with its data, its settings, the user's decisions and its thresholds.

    `translator` says where its translator is. A model of class names alone has no `scope`. One
    that learnt from embeddings of unit length `normalises` all others. An answer less sure than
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
        return self.fit.logits(self.prepared(pictures))

    def chances(self, logits: np.ndarray) -> np.ndarray:
        """The classes' probabilities. They add up to 1, unless a picture may have several."""
        return expit(logits) if self.data.is_multi_label else softmax(logits)

    def found(self, logits: np.ndarray) -> np.ndarray:
        """For each class, whether it is among the answers."""
        if self.data.is_multi_label:
            return logits > 0
        return np.arange(logits.shape[-1]) == logits.argmax(-1)[..., None]

    def confidence(self, logits: np.ndarray) -> np.ndarray:
        """For each picture, the chance of its class, or of its least sure yes or no."""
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
        scope, is_blank = self.scope, self._is_blank(embeddings)
        if scope is None:
            return is_blank
        seen = without_directions(F.normalize(embeddings), self.decisions.ignored("whole"))
        to_a_class = _nearest(centred(seen, scope.centre), scope.class_means)
        is_out = to_a_class < scope.least_to_mean
        if scope.least_to_name is not None:
            is_out = is_out & (_nearest(seen, self.data.class_vectors) < scope.least_to_name)
        if scope.least_evidence is not None:
            is_out = is_out | (self.head.evidence(logits) <= scope.least_evidence)
        if self.data.blanks is not None:  # A class may be nearly blank itself, as a clear sky is.
            blanks = centred(tensor(self.data.blanks), scope.centre)
            is_blank = is_blank & (
                (centred(embeddings, scope.centre) @ blanks.T).amax(1) > to_a_class
            )
        return is_out | is_blank

    def _is_blank(self, embeddings: Tensor) -> Tensor:
        blanks, reference = self.data.blanks, self.data.reference
        # Tiles are for small things, whose picture may well look blank as a whole.
        if blanks is None or self.data.tiles > 1:
            return embeddings[:, 0].isnan()
        # Some encoders find every picture much like a blank one. In NumPy, an export can trace it.
        usual = float((unit(reference.photos) @ unit(blanks).T).max()) if reference else 0
        return _nearest(embeddings, blanks) > max(0.86, (1 + usual) / 2)

    @property
    def sure_evidence(self) -> float:
        """What a sure answer needs: some, and twice what sets a class apart from no class."""
        return 2 * max(0.0, self.scope.least_evidence or 0) if self.scope else -np.inf

    def judged(self, embeddings: np.ndarray, logits: np.ndarray) -> Judged:
        """Which pictures are out of scope, and which answers have little evidence or are unsure."""
        is_out = self.is_out_of_scope(tensor(embeddings), tensor(logits)).numpy()
        is_unsure = self.confidence(logits) < (self.review_below or 0)
        is_unfounded = self.head.evidence(tensor(logits)).numpy() <= self.sure_evidence
        return Judged(is_out, is_out | is_unsure | is_unfounded)

    def out_of_scope(self, pictures: Inputs) -> np.ndarray:
        return self.judged(embeddings_of(pictures), self.logits(pictures)).out_of_scope

    def needs_review(self, pictures: Inputs) -> np.ndarray:
        return self.judged(embeddings_of(pictures), self.logits(pictures)).needs_review

    def require_usual_length(self, embeddings: np.ndarray) -> None:
        """Refuse normalised embeddings: scores grow with the length, which cannot be restored."""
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


def _nearest(rows: Tensor, vectors: np.ndarray) -> Tensor:
    """Each row's greatest cosine with any of the vectors."""
    return (F.normalize(rows) @ F.normalize(tensor(vectors, rows)).T).amax(1)


def embeddings_of(pictures: Inputs) -> np.ndarray:
    if isinstance(pictures, np.ndarray):
        return pictures
    return pictures.vectors if isinstance(pictures, FeatureSet) else pictures.whole


def softmax(logits: np.ndarray) -> np.ndarray:
    return _softmax(logits, axis=-1) if len(logits) else logits


# Changes to a fit. An edit makes the same one in every fold, so that they measure the edited model.


def in_every_fit(model: Model, change: Callable[[Fit], Fit]) -> Model:
    folds = tuple(Fold(held_out, change(fit)) for held_out, fit in model.folds)
    return replace(model, **change(model.fit)._asdict(), folds=folds)


def without_concepts(fit: Fit, ids: Collection[str]) -> Fit:
    return fit.take(np.flatnonzero(fit.bank.where(lambda concept: concept.id not in ids)))


def taken_from_class(fit: Fit, ids: Collection[str], label: int) -> Fit:
    """The fit in which the class no longer has these concepts. One that is then nobody's goes."""
    fit, weights = _with_classes(fit, ids, lambda own: own - {label}), fit.head.weights.copy()
    weights[label, fit.bank.where(lambda concept: concept.id in ids)] = 0
    stays = fit.bank.where(lambda concept: concept.classes or concept.id not in ids)
    return fit._replace(head=replace(fit.head, weights=weights)).take(np.flatnonzero(stays))


def given_to_classes(fit: Fit, id: str, labels: Collection[int]) -> Fit:
    """The fit in which these classes have the concept too, with no weight yet."""
    return _with_classes(fit, [id], set(labels).union)


def _with_classes(fit: Fit, ids: Collection[str], change: Callable[[set[int]], set[int]]) -> Fit:
    entries = tuple(
        replace(old, classes=tuple(sorted(change(set(old.classes))))) if old.id in ids else old
        for old in fit.bank.entries
    )
    return fit._replace(bank=replace(fit.bank, entries=entries))


def with_one_more(fit: Fit, new: ConceptBank, train: FeatureSet) -> Fit:
    """The fit with the concept of `new`, which has no weight yet. It replaces any with its id."""
    if not new:
        return fit
    bank, head, layout = without_concepts(fit, new.ids)
    weights = np.pad(head.weights, ((0, 0), (0, 1)))
    means = np.append(head.score_means, scores_of(new, layout, train).mean(0))
    return static_first(
        Fit(concatenate_banks([bank, new]), Head(weights, head.bias, means), layout)
    )


def static_first(fit: Fit) -> Fit:
    return fit.take(np.argsort(fit.bank.is_dynamic, kind="stable"))


def compact(fold: Fit) -> Fit:
    """The fit with only what scoring needs. Meanings and names take most of the room."""
    bank, nothing = fold.bank, fold.bank.vectors[:, :0].copy()
    return fold._replace(
        bank=ConceptBank(bank.entries, nothing, nothing, bank.probes.astype(np.float16))
    )
