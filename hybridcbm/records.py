"""What a model learns from, and what it is made of. Rows that belong together travel together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.space import EmbeddingSpace

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}
WEAK_FIDELITY = 0.8
Origin = Literal["phrase", "nearest candidate", "provisional", "translator", "grounded"]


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
    """Distinct phrases with their embeddings. One with no classes is open to every class."""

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
        texts, classes = (tuple(each[row] for row in rows) for each in (self.texts, self.classes))
        return Phrases(texts, self.vectors[list(rows)], classes)  # type: ignore[arg-type]

    def plus(self, other: "Phrases") -> "Phrases":
        known = set(self.texts)
        new = other.take([row for row, text in enumerate(other.texts) if text not in known])
        vectors = np.concatenate([self.vectors, new.vectors])
        return Phrases(self.texts + new.texts, vectors, self.classes + new.classes)

    def membership(self, class_count: int) -> np.ndarray:
        """Classes by phrases: whether the phrase was listed under the class."""
        listed = np.zeros((class_count, len(self)), bool)
        for row, classes in enumerate(self.classes):
            listed[list(classes), row] = True
        return listed


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All that a refit needs. `proposals` are the names that the translator wrote for this data."""

    space: EmbeddingSpace
    class_names: tuple[str, ...]
    class_vectors: np.ndarray
    splits: Mapping[str, FeatureSet]
    candidates: Phrases
    proposals: Phrases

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
        if absent := sorted(set(range(count)) - set(np.unique(self.splits["train"].labels))):
            name = self.class_names[absent[0]]
            raise HybridCBMError(f"The class {name!r} has no training picture.")

    def for_fitting(self, shots: int | None, seed: int) -> "TrainingData":
        """What a solver may see: the sampled training pictures, and none of the test pictures."""
        train = self.splits["train"].few_shot(shots, seed)
        nothing = train.take(np.arange(0))
        return replace(self, splits={"train": train, "val": self.splits["val"], "test": nothing})


@dataclass(frozen=True)
class Concept:
    """One concept's name, and how far it can be believed.

    `fidelity` correlates the name's scores with the vector's over the pictures of
    `fidelity_split`. It is None for a concept that is its phrase, and where it is undefined.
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
