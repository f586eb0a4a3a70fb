"""What a model learns from. Rows that belong together travel together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.model.classes import Label
from hybridcbm.model.space import EmbeddingSpace, has_unit_length

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """Picture embeddings, not normalised, with their class indices.

    `files` holds the pictures' paths, or their places in a zip, where those are known.
    """

    vectors: np.ndarray
    labels: np.ndarray
    files: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.vectors.ndim != 2 or self.labels.shape != (len(self.vectors),):
            raise HybridCBMError("Embeddings need one row, and one label, for each picture.")

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "FeatureSet":
        files = None if self.files is None else self.files[rows]
        return FeatureSet(self.vectors[rows], self.labels[rows], files)

    def file(self, row: int) -> Any:
        return None if self.files is None else self.files[row]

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


def joined(sets: Sequence[FeatureSet]) -> FeatureSet:
    """A picture whose file is not known has None for it."""
    files = [np.full(len(each), None) if each.files is None else each.files for each in sets]
    vectors, labels = ([getattr(each, name) for each in sets] for name in ("vectors", "labels"))
    return FeatureSet(*map(np.concatenate, (vectors, labels, files)))


@dataclass(frozen=True, eq=False)
class Repairs:
    """Altered pictures to learn from as well, and orthonormal directions that no score may use."""

    pictures: FeatureSet
    ignored: np.ndarray

    def blind(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors - vectors @ self.ignored.T @ self.ignored).astype(vectors.dtype)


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

    def less(self, texts: Sequence[str]) -> "Phrases":
        if not (gone := set(map(str.casefold, texts))):
            return self
        return self.take([at for at, text in enumerate(self.texts) if text.casefold() not in gone])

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
    `suggested` are the classes whose candidates came from the bundled vocabulary. `banned`
    are the phrases of concepts that a user removed. `labels` are the classes as `fit` got them.
    `doubtful` candidates are true only sometimes, or cannot be seen. `average_phrase` is the mean
    embedding of phrases on every subject, and `blanks` are those of pictures of one colour.
    """

    space: EmbeddingSpace
    class_names: tuple[str, ...]
    class_vectors: np.ndarray
    splits: Mapping[str, FeatureSet]
    candidates: Phrases
    proposals: Phrases
    class_codes: tuple[str, ...] = ()
    suggested: tuple[int, ...] = ()
    banned: tuple[str, ...] = ()
    labels: tuple[Label, ...] = ()
    doubtful: tuple[str, ...] = ()
    average_phrase: np.ndarray | None = None
    repairs: Repairs | None = None
    blanks: np.ndarray | None = None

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

    @property
    def is_normalised(self) -> bool:
        """Whether the pictures' embeddings were scaled to unit length by whoever gave them."""
        return self.has_pictures and bool(has_unit_length(self.splits["train"].vectors[:50]).all())

    def require_pictures(self, purpose: str) -> None:
        if not self.has_pictures:
            raise HybridCBMError(f"This model holds no embeddings of pictures, and {purpose}.")

    def without_proposals(self) -> "TrainingData":
        return replace(self, proposals=self.proposals.take([]))

    def without_files(self) -> "TrainingData":
        return replace(self, splits={k: replace(v, files=None) for k, v in self.splits.items()})

    def most_held_out(self, least: int = 1) -> str:
        """The split to report on: test, unless it has under `least` pictures, and so on."""
        return next(
            (split for split in ("test", "val") if len(self.splits[split]) >= least), "train"
        )

    def for_fitting(self, shots: int | None, seed: int) -> "TrainingData":
        """What a solver may see: the sampled training pictures, and nothing tested or banned."""
        train = self.splits["train"].few_shot(shots, seed)
        nothing = train.take(np.arange(0))
        splits = {"train": train, "val": self.splits["val"], "test": nothing}
        if self.repairs:
            splits["train"] = joined([train, self.repairs.pictures])
            splits = {
                k: replace(v, vectors=self.repairs.blind(v.vectors)) for k, v in splits.items()
            }
        return replace(self, splits=splits, candidates=self.candidates.less(self.banned))


def picture_names(data: TrainingData) -> list[str]:
    """Split by split: each picture's file, or else its place."""
    return [
        f"{SPLIT_NAMES[name]} picture {row}" if split.file(row) is None else str(split.file(row))
        for name, split in data.splits.items()
        for row in range(len(split))
    ]
