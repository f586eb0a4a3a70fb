"""What a model learns from, and what it is made of. Rows that belong together travel together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from hybridcbm.config import Config
from hybridcbm.errors import HybridCBMError
from hybridcbm.space import EmbeddingSpace

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}
WEAK_FIDELITY = 0.8
Origin = Literal["phrase", "nearest candidate", "provisional", "checked", "grounded"]


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """Picture embeddings, not normalised, with their class indices."""

    vectors: np.ndarray
    labels: np.ndarray

    def __post_init__(self) -> None:
        if self.vectors.ndim != 2 or self.labels.shape != (len(self.vectors),):
            raise HybridCBMError("Embeddings need one row, and one label, for each picture.")

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "FeatureSet":
        return FeatureSet(self.vectors[rows], self.labels[rows])

    def few_shot(self, shots: int | None, seed: int) -> "FeatureSet":
        """At most `shots` pictures a class. With one seed, fewer shots are a subset of more."""
        return self if shots is None else self.take(np.flatnonzero(self.ranks(seed) < shots))

    def ranks(self, seed: int) -> np.ndarray:
        """Each picture's place in a seeded shuffle of its class."""
        order = np.lexsort((np.random.default_rng(seed).random(len(self)), self.labels))
        ordered = self.labels[order]
        ranks = np.empty(len(self), np.int64)
        ranks[order] = np.arange(len(self)) - np.searchsorted(ordered, ordered)
        return ranks


@dataclass(frozen=True, eq=False)
class Phrases:
    """Phrases with their embeddings. One with no classes is open to every class."""

    texts: tuple[str, ...]
    vectors: np.ndarray
    classes: tuple[tuple[int, ...], ...]

    def __post_init__(self) -> None:
        if not len(self.texts) == len(self.vectors) == len(self.classes):
            raise HybridCBMError("Phrases need one embedding, and one list of classes, each.")

    @classmethod
    def open_to_all(cls, texts: Sequence[str], vectors: np.ndarray) -> "Phrases":
        return cls(tuple(texts), vectors, ((),) * len(texts))

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Sequence[int]) -> "Phrases":
        texts, classes = [self.texts[row] for row in rows], [self.classes[row] for row in rows]
        return Phrases(tuple(texts), self.vectors[np.array(rows, int)], tuple(classes))

    def plus(self, other: "Phrases") -> "Phrases":
        """These phrases, then one row for each of the other texts."""
        known = set(self.texts)
        rows = {text: row for row, text in enumerate(other.texts) if text not in known}
        new = other.take(list(rows.values()))
        vectors = np.concatenate([self.vectors, new.vectors]) if rows else self.vectors
        return Phrases(self.texts + new.texts, vectors, self.classes + new.classes)

    def membership(self, class_count: int) -> np.ndarray:
        """Classes by phrases: whether the phrase was listed under the class."""
        listed = np.zeros((class_count, len(self)), bool)
        for row, classes in enumerate(self.classes):
            listed[list(classes), row] = True
        return listed


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All that a refit needs. `proposals` are the names that the translator wrote for this data.

    `class_codes` are the folders or labels that the classes came from, where those are known.
    `suggested` are the classes whose candidates came from the bundled vocabulary.
    """

    space: EmbeddingSpace
    class_names: tuple[str, ...]
    class_vectors: np.ndarray
    splits: Mapping[str, FeatureSet]
    candidates: Phrases
    proposals: Phrases
    class_codes: tuple[str, ...] = ()
    suggested: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        count = len(self.class_names)
        if count < 2:
            raise HybridCBMError(f"Training needs at least two classes, and there is {count}.")
        arrays = [self.candidates.vectors, self.proposals.vectors, self.class_vectors]
        arrays += [self.splits[split].vectors for split in SPLITS]
        if any(array.shape[1:] != (self.space.width,) for array in arrays):
            raise HybridCBMError(f"Embeddings of {self.space.encoder} are {self.space.width} wide.")
        labels = np.concatenate([self.splits[split].labels for split in SPLITS])
        if len(self.class_vectors) != count or not np.isin(labels, range(count)).all():
            raise HybridCBMError(f"The labels do not fit the {count} class names.")
        absent = sorted(set(range(count)) - set(np.unique(self.splits["train"].labels)))
        if absent and len(labels):
            name = self.class_names[absent[0]]
            raise HybridCBMError(f"The class {name!r} has no training picture.")

    @property
    def has_pictures(self) -> bool:
        return len(self.splits["train"]) > 0

    def require_pictures(self, purpose: str) -> None:
        if not self.has_pictures:
            raise HybridCBMError(f"This model holds no embeddings of pictures, and {purpose}.")

    def without_proposals(self) -> "TrainingData":
        return replace(self, proposals=self.proposals.take([]))

    def most_held_out(self, least: int = 1) -> str:
        """The split to report on: test, unless it has under `least` pictures, and so on."""
        return next(
            (split for split in ("test", "val") if len(self.splits[split]) >= least), "train"
        )

    def for_fitting(self, shots: int | None, seed: int) -> "TrainingData":
        """What a solver may see: the sampled training pictures, and none of the test pictures."""
        train = self.splits["train"].few_shot(shots, seed)
        nothing = train.take(np.arange(0))
        return replace(self, splits={"train": train, "val": self.splits["val"], "test": nothing})


@dataclass(frozen=True)
class Concept:
    """One concept's name, and how far it can be believed.

    `fidelity` correlates the name's scores with the vector's over the pictures of
    `fidelity_split`. It is None for a static concept; for a grounded one, it dates from before.
    """

    text: str
    classes: tuple[int, ...]
    origin: Origin = "phrase"
    fidelity: float | None = None
    fidelity_split: str | None = None
    other_names: tuple[str, ...] = ()

    @property
    def is_dynamic(self) -> bool:
        return self.origin != "phrase"

    @property
    def is_weak(self) -> bool:
        if self.origin in ("phrase", "grounded"):
            return False
        return self.fidelity is None or self.fidelity < WEAK_FIDELITY


@dataclass(frozen=True, eq=False)
class ConceptBank:
    """Concepts, static ones first, with their unit vectors and their names' embeddings."""

    entries: tuple[Concept, ...]
    vectors: np.ndarray
    name_vectors: np.ndarray

    def __post_init__(self) -> None:
        if len(self.entries) != len(self.vectors) or self.vectors.shape != self.name_vectors.shape:
            raise HybridCBMError("A bank needs one vector, and one name, for each concept.")

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Concept:
        return self.entries[index]

    @property
    def texts(self) -> list[str]:
        return [concept.text for concept in self.entries]

    @property
    def is_dynamic(self) -> np.ndarray:
        return np.array([concept.is_dynamic for concept in self.entries], bool)

    @property
    def names(self) -> Phrases:
        classes = tuple(concept.classes for concept in self.entries)
        return Phrases(tuple(self.texts), self.name_vectors, classes)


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
class Scope:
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

    One that was made from class names alone has no `scope`.
    """

    data: TrainingData
    config: Config
    bank: ConceptBank
    head: Head
    translator: str | None
    scope: Scope | None = None

    def __post_init__(self) -> None:
        expected = (len(self.data.class_names), len(self.bank)), self.data.space.width
        if (self.head.weights.shape, self.bank.vectors.shape[1]) != expected:
            raise HybridCBMError("The weights do not fit the classes and the concepts.")
        parts = (self.bank.vectors, self.head.weights, self.head.bias, self.head.score_means)
        if not all(np.isfinite(part).all() for part in parts):
            raise HybridCBMError("Training gave NaN or infinite weights. Lower the loss weights.")

    @property
    def is_untested(self) -> bool:
        return self.scope is None

    def out_of_scope(self, embeddings: np.ndarray) -> np.ndarray:
        if self.scope is None:
            return np.zeros(len(embeddings), bool)
        return self.scope.excludes(embeddings, self.data.class_vectors)

    def scores(self, embeddings: np.ndarray) -> np.ndarray:
        return embeddings.astype(np.float32) @ self.bank.vectors.T

    def logits(self, embeddings: np.ndarray) -> np.ndarray:
        parts = np.array_split(embeddings, len(embeddings) // 4096 + 1)
        return np.concatenate([self.head.logits(self.scores(part)) for part in parts])


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def as_embeddings(vectors: Any, space: EmbeddingSpace) -> np.ndarray:
    """Check a caller's array or tensor, and return it as float32 rows."""
    if hasattr(vectors, "detach"):
        vectors = vectors.detach().float().cpu()
    try:
        rows = np.atleast_2d(np.asarray(vectors, np.float32))
    except (TypeError, ValueError) as error:
        raise HybridCBMError(f"Embeddings must be an array of numbers: {error}.") from error
    if np.shape(vectors) == (0,):
        return rows.reshape(0, space.width)
    if rows.ndim != 2 or rows.shape[1] != space.width:
        raise HybridCBMError(
            f"Embeddings of {space.encoder} form an N by {space.width} array, "
            f"and this one has shape {rows.shape}."
        )
    if len(bad := np.flatnonzero(~np.isfinite(rows).all(1))):
        raise HybridCBMError(f"Embedding {bad[0]} holds NaN or infinity.")
    return rows
