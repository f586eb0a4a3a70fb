"""Labelled pictures as a model keeps them."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from hybridcbm.encoders.embedder import picture_key
from hybridcbm.encoders.pictures import Picture, UnreadablePicture
from hybridcbm.encoders.space import unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.rows import Rows

ROWS_AT_ONCE = 8192
NO_CLASS = -1
"""The label of a picture that is none of the classes."""


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """One row a picture. Only the embeddings (not normalised) and the class indices are needed.

    `ids` identify the pictures by content. Pictures with equal `groups` are copies, or show one
    object, and are never on two sides of a split. `tags` are hashes of the groups that the user or
    the file names gave, and `sketches` are tiny copies: both serve to group pictures that come
    later. `patches`, `blocks` and `detail` are what regions are made of, and the first two may lie
    on disk. A `guessed` label is a model's, which no person has confirmed. `files` and `notes` (the
    other cells of a label table's row) never leave this machine.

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
            object.__setattr__(self, name, _lazy(getattr(self, name)))

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray | slice) -> "FeatureSet":
        """These rows: numbers, a mask or a slice. Regions are never copied."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self
        return FeatureSet(
            **{name: own[rows] for name, own in vars(self).items() if own is not None}
        )

    def truth(self, class_count: int) -> np.ndarray:
        """Pictures by classes: whether the picture is of the class."""
        if self.targets is None:
            return self.labels[:, None] == np.arange(class_count)
        return self.targets

    def with_targets(self, class_count: int) -> "FeatureSet":
        """The set, with the rows of one picture taken as its several classes."""
        ids, picture_of = np.unique(self.ids, return_inverse=True)
        targets, has_class = np.zeros((len(ids), class_count), bool), self.labels != NO_CLASS
        targets[picture_of[has_class], self.labels[has_class]] = True
        return replace(self, targets=targets[picture_of])

    def once_each(self) -> "FeatureSet":
        """The set, with only one row for a picture of several classes."""
        if self.targets is None:
            return self
        return self.take(np.sort(np.unique(self.ids, return_index=True)[1]))

    def without_regions(self) -> "FeatureSet":
        """The set with only the whole pictures' embeddings."""
        return replace(self, patches=None, blocks=None, detail=None)

    def normalised(self) -> "FeatureSet":
        """The set with embeddings of unit length."""
        return replace(self, vectors=unit(self.vectors).astype(self.vectors.dtype))

    def file(self, row: int) -> Any:
        return None if self.files is None else self.files[row]

    @property
    def file_list(self) -> list[Any]:
        return list(map(self.file, range(len(self))))

    def path(self, row: int) -> str | None:
        """The picture's path. None if it was given in memory, or its file is not known."""
        file = self.file(row)
        return None if file is None or isinstance(file, Image.Image) else str(file)

    @property
    def is_confirmed(self) -> np.ndarray:
        return np.ones(len(self), bool) if self.guessed is None else ~self.guessed

    def few_shot(self, shots: int | None, seed: int) -> "FeatureSet":
        """At most `shots` pictures a class. With one seed, fewer shots are a subset of more."""
        return self if shots is None else self.take(self.ranks(seed) < shots)

    def even_sample(self, size: int) -> "FeatureSet":
        """About that many pictures, with the same share for each class, and at least four."""
        return self.few_shot(max(4, size // max(1, len(np.unique(self.labels)))), 0)

    def ranks(self, seed: int) -> np.ndarray:
        """Each picture's place in a seeded shuffle of its class."""
        order = np.lexsort((np.random.default_rng(seed).random(len(self)), self.labels))
        return order.argsort() - np.searchsorted(self.labels[order], self.labels)

    def batches(self, size: int) -> list["FeatureSet"]:
        return [self.take(slice(start, start + size)) for start in range(0, len(self), size)]

    def sample(self, most: int) -> "FeatureSet":
        """At most that many, evenly spaced."""
        return self.take(slice(None, None, math.ceil(len(self) / most) or 1))

    def folds(self, count: int, seed: int) -> np.ndarray:
        """Each picture's fold. A group stays together, and each class is spread evenly.

        A group without which some class would have nothing to learn from is in no fold, and gets
        -1. So does a guessed label, since it cannot test anything.
        """
        ends = np.unique(self.groups, return_counts=True)[1].cumsum()
        groups = np.split(np.argsort(self.groups, kind="stable"), ends[:-1])
        np.random.default_rng(seed).shuffle(groups)
        sizes = np.bincount(self.labels)
        held = np.zeros((count, len(sizes)), np.int64)
        folds, is_confirmed = np.full(len(self), -1), self.is_confirmed
        for rows in sorted(groups, key=len, reverse=True):
            classes, counts = np.unique(self.labels[rows], return_counts=True)
            fold = np.lexsort((held.sum(1), held[:, classes] @ counts))[0]
            leaves_some = (held[fold, classes] + counts < sizes[classes]).all()
            if leaves_some and is_confirmed[rows].any():
                folds[rows] = fold
                held[fold, classes] += counts
        return folds


def concatenate(sets: Sequence[FeatureSet]) -> FeatureSet:
    """The sets, one after another. Where only some have a column, the others get zeros, or None."""
    sets = [pictures for pictures in sets if len(pictures)] or sets[:1]
    if len(sets) == 1:
        return sets[0]
    examples = {name: own for s in sets for name, own in vars(s).items() if own is not None}
    columns: dict[str, Any] = {}
    for name, example in examples.items():
        blank, parts = np.array(None if example.dtype == object else 0, example.dtype), []
        for pictures in sets:
            if (part := getattr(pictures, name)) is None:
                part = np.broadcast_to(blank, (len(pictures), *example.shape[1:]))
            parts.append(part)
        is_lazy = isinstance(example, Rows)
        columns[name] = (
            Rows.concatenate(list(map(_lazy, parts))) if is_lazy else np.concatenate(parts)
        )
    return FeatureSet(**columns)


def _lazy(regions: Any) -> Any:
    return Rows([regions]) if isinstance(regions, np.ndarray) else regions


def id_of(content: bytes | str) -> int:
    """A picture's id from its file's digest, or a tag from a group's name."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little", signed=True)


def object_array(items: Sequence[Any]) -> np.ndarray:
    """A column of paths or pictures, which NumPy must not look into."""
    return np.fromiter(items, object, len(items))


def _ids_of_embeddings(vectors: np.ndarray) -> np.ndarray:
    """Ids for pictures whose files were never seen: a row's bits, mixed by odd multipliers."""
    mixers = 2 * np.arange(1, vectors.shape[1] + 1, dtype=np.int64) ** 5 * 0x2545F4914F6CDD1D + 1
    parts = np.array_split(vectors, len(vectors) // ROWS_AT_ONCE + 1)
    return np.concatenate([part.astype(np.float16).view(np.int16) @ mixers for part in parts])


def original_file(pictures: FeatureSet, row: int) -> Picture | None:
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
