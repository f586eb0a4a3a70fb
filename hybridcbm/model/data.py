"""What a model learns from. Rows that belong together travel together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.model.classes import Class, Label
from hybridcbm.model.pictures import FeatureSet, joined
from hybridcbm.model.regions import Projection
from hybridcbm.model.space import EmbeddingSpace, has_unit_length

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}
# A split of fewer pictures gives a figure too rough to go by, so small sets are cross-validated.
ENOUGH_HELD_OUT = 150
# A class with fewer pictures is too thin to learn well, and their mean is much like each of them.
FEW_PICTURES = 5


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
class Reference:
    """What is ordinary for one encoder, so that a phrase's score can be read as a chance.

    `rivals` are unit embeddings of phrases on every subject, and `photos` those of everyday photos.
    `block_centre` is the mean of such photos' blocks. Each calibration is the slope and the offset
    that turn a margin into log odds.
    """

    rivals: np.ndarray
    photos: np.ndarray
    whole_calibration: np.ndarray
    block_centre: np.ndarray | None = None
    block_calibration: np.ndarray | None = None

    @property
    def average_phrase(self) -> np.ndarray:
        return self.rivals.mean(0, dtype=np.float32)

    @property
    def whole_centre(self) -> np.ndarray:
        return self.photos.mean(0, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The pictures and phrases that a fit starts from.

    A class is known by its `class_ids` entry, which outlasts its name and its place. `class_codes`
    are the folders or labels that it came from, and `labels` the classes as `fit` got them.
    `suggested` are the classes whose candidates came from the bundled vocabulary. `doubtful`
    candidates are true only sometimes, or cannot be seen. `proposals` are the names that the
    translator wrote. `blanks` are the embeddings of pictures of one colour. With a `projection`,
    the pictures have regions. They are `is_public` if all are of a published data set.
    `group_by` is the user's rule for groups, which later pictures follow too.
    """

    space: EmbeddingSpace
    class_names: tuple[str, ...]
    class_vectors: np.ndarray
    splits: Mapping[str, FeatureSet]
    candidates: Phrases
    proposals: Phrases
    class_codes: tuple[str, ...] = ()
    class_ids: tuple[str, ...] = ()
    labels: tuple[Label, ...] = ()
    suggested: tuple[int, ...] = ()
    doubtful: tuple[str, ...] = ()
    blanks: np.ndarray | None = None
    reference: Reference | None = None
    projection: Projection | None = None
    is_of_thumbnails: bool = False
    is_public: bool = False
    group_by: str | None = None

    def __post_init__(self) -> None:
        count = len(self.class_names)
        if count < 2:
            raise HybridCBMError(f"Training needs at least two classes, and there is {count}.")
        object.__setattr__(self, "class_codes", self.class_codes or self.class_names)
        object.__setattr__(self, "class_ids", self.class_ids or self.class_codes)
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

    @property
    def classes(self) -> list[Class]:
        labels = self.labels or (None,) * len(self.class_names)
        rows = zip(self.class_codes, self.class_names, labels, self.class_ids, strict=True)
        return [Class(code, name, "", True, label, id) for code, name, label, id in rows]

    @property
    def pictures(self) -> FeatureSet:
        """All of them, split by split."""
        return joined([self.splits[split] for split in SPLITS])

    def require_pictures(self, purpose: str) -> None:
        if not self.has_pictures:
            raise HybridCBMError(f"This model holds no embeddings of pictures, and {purpose}.")

    def without_proposals(self) -> "TrainingData":
        return replace(self, proposals=self.proposals.take([]))

    def without_suggestions(self) -> "TrainingData":
        """With only the candidates that the user gave."""
        listed = self.candidates.classes
        own = tuple(tuple(k for k in labels if k not in self.suggested) for labels in listed)
        rows = [row for row, labels in enumerate(listed) if own[row] or not labels]
        candidates = replace(self.candidates, classes=own).take(rows)
        return replace(self, candidates=candidates, suggested=())

    def without_files(self) -> "TrainingData":
        splits = {name: replace(own, files=None, notes=None) for name, own in self.splits.items()}
        return replace(self, splits=splits)

    def most_held_out(self) -> str:
        """The last of the splits that has pictures."""
        return next((split for split in ("test", "val") if len(self.splits[split])), "train")

    def unseen(self, split: str) -> FeatureSet:
        """The pictures of a held-out split, less those with a copy in an earlier one."""
        earlier = [self.splits[each].groups for each in SPLITS[: SPLITS.index(split)]]
        own = self.splits[split]
        is_unseen = ~np.isin(own.groups, np.concatenate(earlier)) & own.is_confirmed
        return own.take(is_unseen)

    def validation(self, shots: int | None, seed: int) -> FeatureSet:
        """The validation split. With none, the training pictures that `shots` leaves over serve."""
        if shots is None or len(self.splits["val"]):
            return self.unseen("val")
        train = self.splits["train"]
        used = train.groups[train.ranks(seed) < shots]
        return train.take(~np.isin(train.groups, used) & train.is_confirmed)

    def for_fitting(self, shots: int | None, seed: int) -> "TrainingData":
        """What a solver may see: the sampled training pictures, and no test picture."""
        train = self.splits["train"].few_shot(shots, seed)
        splits = {"train": train, "val": self.validation(shots, seed), "test": train.take(slice(0))}
        return replace(self, splits=splits)


def named_pictures(data: TrainingData) -> list[tuple[int, str]]:
    """Each picture's id, with its file or else its place. Files with equal content share an id."""
    return [
        (id, split.path(row) or f"{SPLIT_NAMES[name]} picture {row}")
        for name, split in data.splits.items()
        for row, id in enumerate(split.ids.tolist())
    ]


def picture_names(data: TrainingData) -> dict[int, str]:
    return dict(named_pictures(data))
