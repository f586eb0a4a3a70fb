"""What a model learns from. Rows that belong together travel together."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from hybridcbm.config import Config
from hybridcbm.encoders.space import EmbeddingSpace, Phrases, Reference, has_unit_length
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, Label
from hybridcbm.method.pictures import NO_CLASS, FeatureSet, concatenate
from hybridcbm.method.regions import WIDTH, Grid, Layout, Projection

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}
# A split of fewer pictures gives a figure too rough to go by, so small sets are cross-validated.
ENOUGH_HELD_OUT = 150
# A class with fewer pictures is too thin to learn well, and their mean is much like each of them.
FEW_PICTURES = 5


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The pictures and phrases that a fit starts from.

    A class is known by its `class_ids` entry, which outlasts its name and its place. `class_codes`
    are the folders or labels that it came from, and `labels` the classes as `fit` got them.
    `suggested` are the classes whose candidates came from the bundled vocabulary. `doubtful`
    candidates are true only sometimes, or cannot be seen. `proposals` are the names that the
    translator wrote. `blanks` are the embeddings of pictures of one colour. With a `projection`,
    the pictures have regions. They are `is_public` if all are of a published data set.
    `group_by` is the user's rule for groups, which later pictures follow too. `others` are
    pictures of no class. If it `is_multi_label`, a picture has a set of classes. `left_behind`
    are the ids of training pictures that a large model learnt from, but does not carry.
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
    others: FeatureSet | None = None
    is_multi_label: bool = False
    left_behind: np.ndarray | None = None

    def __post_init__(self) -> None:
        count = len(self.class_names)
        if count < 2:
            raise HybridCBMError(f"Training needs at least two classes, and there is {count}.")
        object.__setattr__(self, "class_codes", self.class_codes or self.class_names)
        object.__setattr__(self, "class_ids", self.class_ids or self.class_codes)
        arrays = [self.candidates.vectors, self.proposals.vectors, self.class_vectors]
        arrays += [split.vectors for split in self.splits.values()]
        if any(array.shape[1:] != (self.space.width,) for array in arrays):
            raise HybridCBMError(f"Embeddings of {self.space.encoder} are {self.space.width} wide.")
        labels = np.concatenate([split.labels for split in self.splits.values()])
        if len(self.class_vectors) != count or not np.isin(labels, range(count)).all():
            raise HybridCBMError(f"The labels do not fit the {count} class names.")
        absent = np.setdiff1d(range(count), self.splits["train"].labels)
        if len(absent) and len(labels):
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
        return concatenate([self.splits[split] for split in SPLITS])

    @property
    def tiles(self) -> int:
        return self.projection.tiles if self.projection else 1

    @property
    def picture_count(self) -> int:
        return sum(len(split.once_each()) for split in self.splits.values())

    @property
    def class_candidates(self) -> np.ndarray:
        """Classes by candidates: whether the phrase is listed under the class, or under none."""
        listed = self.candidates.membership(len(self.class_names))
        return listed | ~listed.any(0)

    def with_splits(self, **splits: FeatureSet) -> "TrainingData":
        return replace(self, splits={**self.splits, **splits})

    def with_others(self, pictures: FeatureSet) -> FeatureSet:
        """These pictures, and then those of no class, which have the label `NO_CLASS`."""
        if not self.others:
            return pictures
        return concatenate(
            [pictures, replace(self.others, labels=np.full(len(self.others), NO_CLASS))]
        )

    def require_one_class_each(self, what: str) -> None:
        if self.is_multi_label:
            raise HybridCBMError(f"{what} needs one class a picture, and these may have several.")

    def require_pictures(self, purpose: str) -> None:
        if not self.has_pictures:
            raise HybridCBMError(f"This model holds no embeddings of pictures, and {purpose}.")

    def without_proposals(self) -> "TrainingData":
        return replace(self, proposals=self.proposals.take([]))

    def without_suggestions(self) -> "TrainingData":
        """The data with only the candidates that the user gave."""
        listed = self.candidates.classes
        own = tuple(tuple(k for k in labels if k not in self.suggested) for labels in listed)
        rows = [row for row, labels in enumerate(listed) if own[row] or not labels]
        candidates = replace(self.candidates, classes=own).take(rows)
        return replace(self, candidates=candidates, suggested=())

    def without_files(self) -> "TrainingData":
        splits = {name: replace(own, files=None, notes=None) for name, own in self.splits.items()}
        others = self.others and replace(self.others, files=None, notes=None)
        return replace(self, splits=splits, others=others)

    def layout(self, config: Config) -> Layout:
        """How a fit with these settings sees a picture."""
        if config.solver == "paper":
            return Layout(self.space.width, None)
        if self.projection is None or not config.regions:
            return Layout(self.space.width, self.reference)
        # Where pictures of an earlier format were joined to new ones, their detail is all zeros.
        splits = filter(len, self.splits.values())
        is_known = all(split.detail is not None and split.detail.any(1).all() for split in splits)
        return Grid(2 * WIDTH, self.reference, self.projection, is_known)

    def unseen(self, split: str) -> FeatureSet:
        """The pictures of a held-out split, less those with a copy in an earlier one."""
        earlier = [self.splits[name].groups for name in SPLITS[: SPLITS.index(split)]]
        return _apart_from(np.concatenate(earlier), self.splits[split])

    def validation(self, shots: int | None, seed: int) -> FeatureSet:
        """The validation split. With none, the training pictures that `shots` leaves over serve."""
        if shots is None or len(self.splits["val"]):
            return self.unseen("val")
        train = self.splits["train"]
        return _apart_from(train.few_shot(shots, seed).groups, train)

    def for_fitting(self, shots: int | None, seed: int) -> "TrainingData":
        """What a solver may see: the sampled training pictures, and no test picture."""
        train = self.splits["train"].few_shot(shots, seed)
        nothing = train.take(slice(0))
        # With no test split, the validation pictures give the accuracy, so they may choose nothing.
        val = self.validation(shots, seed) if self.splits["test"] else nothing
        return self.with_splits(train=train, val=val, test=nothing)


def _apart_from(groups: np.ndarray, pictures: FeatureSet) -> FeatureSet:
    """The pictures that can test a model which has seen these groups."""
    return pictures.take(~np.isin(pictures.groups, groups) & pictures.is_confirmed)


def named_pictures(data: TrainingData) -> list[tuple[int, str]]:
    """Each picture's id, with its file or else its place. Files with equal content share an id."""
    return [
        (id, split.path(row) or f"{SPLIT_NAMES[name]} picture {row}")
        for name, split in data.splits.items()
        for row, id in enumerate(split.ids.tolist())
    ]


def picture_names(data: TrainingData) -> dict[int, str]:
    return dict(named_pictures(data))


def digest_of_data(data: TrainingData, with_phrases: bool = True) -> str:
    """A digest that saving and loading leave the same. Ids stand for the pictures."""
    digest = hashlib.sha256(repr((data.space.signature, data.space.mode, data.class_ids)).encode())
    arrays = [data.projection.patch_axes] if data.projection else []
    for split in data.splits.values():
        arrays += [split.ids, split.labels.astype(np.int64), split.groups, split.is_confirmed]
    arrays += [data.others.ids] if data.others else []
    arrays += [np.ones(1)] * data.is_multi_label
    if with_phrases:
        phrases = data.candidates, data.proposals
        digest.update(repr([(own.texts, own.classes) for own in phrases]).encode())
        digest.update(repr(data.doubtful).encode())
        arrays += [data.class_vectors, *(own.vectors for own in phrases)]
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
