"""Labelled pictures as a model keeps them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from PIL import Image

from hybridcbm.budgets import FEWEST_A_CLASS, ROWS_AT_ONCE
from hybridcbm.encoders.embedder import picture_key
from hybridcbm.encoders.pictures import Picture, UnreadablePicture
from hybridcbm.encoders.space import unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.rows import Rows

NO_CLASS = -1
"""The label of a picture that is none of the classes."""


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """One row a picture. Only the embeddings (not normalised) and the class indices are needed.

    `ids` identify the pictures by content. Pictures with equal `groups` are copies, or show one
    object, and are never on two sides of a split. `tags` are hashes of the groups that the user or
    the file names gave, and `sketches` are tiny copies: both serve to group pictures that come
    later. `patches`, `blocks` and `detail` are what regions are made of, and the first two may lie
    on disk. A `guessed` label is a
    model's, which no person has confirmed. `files` and `notes` (the other cells of a label table's
    row) never leave this machine.

    Where a picture may have several classes, it has a row for each of them, and each of those rows
    has all of them marked in `targets`.
    """

    vectors: np.ndarray
    labels: np.ndarray
    files: np.ndarray | None = None
    ids: np.ndarray = None  # type: ignore[assignment]
    groups: np.ndarray = None  # type: ignore[assignment]
    tags: np.ndarray | None = None
    sketches: np.ndarray | None = None
    patches: Rows | np.ndarray | None = None
    blocks: Rows | np.ndarray | None = None
    detail: np.ndarray | None = None
    guessed: np.ndarray | None = None
    notes: np.ndarray | None = None
    targets: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.vectors.ndim != 2 or self.labels.shape != (len(self.vectors),):
            raise HybridCBMError("Embeddings need one row, and one label, for each picture.")
        if self.ids is None:
            object.__setattr__(self, "ids", _ids_of_embeddings(self.vectors))
        if self.groups is None:
            object.__setattr__(self, "groups", self.ids)
        for name in ("patches", "blocks"):
            if isinstance(array := getattr(self, name), np.ndarray):
                object.__setattr__(self, name, Rows([array]))

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray | slice) -> "FeatureSet":
        """`rows` are numbers, a mask or a slice. A slice, or a mask of all, copies nothing."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self
        columns = {name: each[rows] for name, each in vars(self).items() if each is not None}
        return FeatureSet(**columns)

    def truth(self, class_count: int) -> np.ndarray:
        """Pictures by classes: whether the picture is of the class."""
        return (
            self.labels[:, None] == np.arange(class_count) if self.targets is None else self.targets
        )

    def are_of(self, label: int) -> np.ndarray:
        return self.labels == label if self.targets is None else self.targets[:, label]

    def with_targets(self, class_count: int) -> "FeatureSet":
        """With the rows of one picture taken as its several classes."""
        ids, picture_of = np.unique(self.ids, return_inverse=True)
        targets, has_class = np.zeros((len(ids), class_count), bool), self.labels != NO_CLASS
        targets[picture_of[has_class], self.labels[has_class]] = True
        return replace(self, targets=targets[picture_of])

    def once_each(self) -> "FeatureSet":
        """With one row for a picture of several classes."""
        if self.targets is None:
            return self
        return self.take(np.sort(np.unique(self.ids, return_index=True)[1]))

    def without_regions(self) -> "FeatureSet":
        """Light to copy, for work that needs only the embeddings and the labels."""
        return replace(self, patches=None, blocks=None, detail=None)

    def normalised(self) -> "FeatureSet":
        """For a model that learnt from embeddings of unit length."""
        return replace(self, vectors=unit(self.vectors).astype(self.vectors.dtype))

    def file(self, row: int) -> Any:
        return None if self.files is None else self.files[row]

    @property
    def file_list(self) -> list[Any]:
        return list(map(self.file, range(len(self))))

    def path(self, row: int) -> str | None:
        """None for a picture that was given in memory, or whose file is not known."""
        file = self.file(row)
        return None if file is None or isinstance(file, Image.Image) else str(file)

    @property
    def is_confirmed(self) -> np.ndarray:
        return np.ones(len(self), bool) if self.guessed is None else ~self.guessed

    def few_shot(self, shots: int | None, seed: int) -> "FeatureSet":
        """At most `shots` pictures a class. With one seed, fewer shots are a subset of more."""
        return self if shots is None else self.take(self.ranks(seed) < shots)

    def even_sample(self, size: int) -> "FeatureSet":
        """About that many pictures, with the same share for each class."""
        return self.few_shot(max(FEWEST_A_CLASS, size // max(1, len(np.unique(self.labels)))), 0)

    def ranks(self, seed: int) -> np.ndarray:
        """Each picture's place in a seeded shuffle of its class."""
        order = np.lexsort((np.random.default_rng(seed).random(len(self)), self.labels))
        ordered = self.labels[order]
        ranks = np.empty(len(self), np.int64)
        ranks[order] = np.arange(len(self)) - np.searchsorted(ordered, ordered)
        return ranks

    def batches(self, size: int) -> list["FeatureSet"]:
        return [self.take(slice(start, start + size)) for start in range(0, len(self), size)]

    def sample(self, most: int) -> "FeatureSet":
        """At most that many, evenly spaced."""
        return self.take(slice(None, None, max(1, -(-len(self) // most))))

    def folds(self, count: int, seed: int) -> np.ndarray:
        """Each picture's fold. A group stays together, and each class is spread evenly.

        A group without which some class would have nothing to learn from is in no fold, and gets
        -1. So does a guessed label, since it cannot test anything.
        """
        _, group_of = np.unique(self.groups, return_inverse=True)
        members = np.split(np.argsort(group_of, kind="stable"), np.bincount(group_of).cumsum()[:-1])
        shuffled = [members[at] for at in np.random.default_rng(seed).permutation(len(members))]
        sizes = np.bincount(self.labels)
        held = np.zeros((count, len(sizes)), np.int64)
        folds = np.full(len(self), -1)
        for rows in sorted(shuffled, key=len, reverse=True):
            classes, counts = np.unique(self.labels[rows], return_counts=True)
            fold = np.lexsort((held.sum(1), held[:, classes] @ counts))[0]
            leaves_some = (held[fold, classes] + counts < sizes[classes]).all()
            if leaves_some and (self.guessed is None or not self.guessed[rows].all()):
                folds[rows] = fold
                held[fold, classes] += counts
        return folds


def joined(sets: Sequence[FeatureSet]) -> FeatureSet:
    """Where only some have a column, the others get zeros in it, or None."""
    sets = [each for each in sets if len(each)] or list(sets[:1])
    if len(sets) == 1:
        return sets[0]

    def column(name: str) -> np.ndarray | Rows | None:
        parts = [getattr(each, name) for each in sets]
        if (known := next((part for part in parts if part is not None), None)) is None:
            return None
        blank = np.array(None if known.dtype == object else 0, known.dtype)
        parts = [
            np.broadcast_to(blank, (len(each), *known.shape[1:])) if part is None else part
            for each, part in zip(sets, parts, strict=True)
        ]
        if isinstance(known, Rows):
            return Rows.concatenate([p if isinstance(p, Rows) else Rows([p]) for p in parts])
        return np.concatenate(parts)

    return FeatureSet(*(column(each.name) for each in fields(FeatureSet)))  # type: ignore[arg-type]


def id_of(content: bytes | str) -> int:
    """A picture's id from its file's digest, or a tag from a group's name."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little", signed=True)


def objects(items: Sequence[Any]) -> np.ndarray:
    """A column of paths or pictures, which NumPy must not look into."""
    return np.fromiter(items, object, len(items))


def _ids_of_embeddings(vectors: np.ndarray) -> np.ndarray:
    """For pictures whose files were never seen. A row's bits are mixed by odd multipliers."""
    mixers = 2 * np.arange(1, vectors.shape[1] + 1, dtype=np.int64) ** 5 * 0x2545F4914F6CDD1D + 1
    parts = np.array_split(vectors, len(vectors) // ROWS_AT_ONCE + 1)
    return np.concatenate([part.astype(np.float16).view(np.int16) @ mixers for part in parts])


def original(pictures: FeatureSet, row: int) -> Picture | None:
    """The picture that a row was made from. None if its file is unknown, gone or changed."""
    if (file := pictures.file(row)) is None:
        return None
    try:
        id = id_of(picture_key(file))
    except UnreadablePicture:
        return None
    # A row with no sketch is of an earlier format, whose ids do not come from the files.
    has_its_files_id = pictures.sketches is not None and pictures.sketches[row].any()
    return file if id == pictures.ids[row] or not has_its_files_id else None
