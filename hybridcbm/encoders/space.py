"""Embeddings, and the identity of the encoder that made them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.config import ENCODER_MODES
from hybridcbm.errors import HybridCBMError

# Wide enough for another device's arithmetic, narrow enough to notice fine-tuned weights.
_SIGNATURE_TOLERANCE = 0.02
# The least cosine between the fast and the exact embedding of one picture.
SAME_IN_ANOTHER_MODE = 0.98


@dataclass(frozen=True)
class EmbeddingSpace:
    """An encoder, known by what it computes: a copy matches, other weights by one name do not.

    `signature` holds the first values of its embeddings of one fixed picture and one phrase.
    It is the same in every `mode`, since one mode's embeddings can stand in for another's.
    """

    encoder: str
    width: int
    signature: tuple[float, ...]
    mode: str = "exact"

    def __post_init__(self) -> None:
        object.__setattr__(self, "signature", tuple(map(float, self.signature)))
        require_mode(self.mode)

    @property
    def identity(self) -> dict[str, Any]:
        """The fields without the mode, for files that serve every mode."""
        return {"encoder": self.encoder, "width": self.width, "signature": self.signature}

    def matches(self, other: "EmbeddingSpace") -> bool:
        if (self.width, len(self.signature)) != (other.width, len(other.signature)):
            return False
        gap = np.linalg.norm(np.subtract(self.signature, other.signature))
        return bool(gap <= _SIGNATURE_TOLERANCE * np.linalg.norm(self.signature))

    def require(self, other: "EmbeddingSpace", what: str) -> None:
        """Refuse `what`, which was made with `other`, unless that is this same encoder."""
        if self.matches(other):
            return
        detail = " (same name, other weights)" if self.encoder == other.encoder else ""
        raise HybridCBMError(
            f"{what} belongs to the encoder {other.encoder}, but this model uses "
            f"{self.encoder}{detail}. Their embeddings cannot be mixed."
        )


def require_mode(mode: str) -> None:
    if mode not in ENCODER_MODES:
        raise HybridCBMError(f"The encoder's mode must be exact, fast or half, not {mode!r}.")


def unit(vectors: np.ndarray) -> np.ndarray:
    """The vectors at unit length, in float32."""
    vectors = vectors.astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def has_unit_length(vectors: np.ndarray) -> np.ndarray:
    return np.abs(np.linalg.norm(vectors.astype(np.float32), axis=-1) - 1) < 0.005


def as_embeddings(vectors: Any, space: EmbeddingSpace) -> np.ndarray:
    """A caller's array or tensor as float32 rows, once it is checked."""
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
class Encoded:
    """Pictures as they come from the encoder, one a row.

    `patches` and `blocks` are pictures by regions by features, and each grid is square, row by row.
    `frames` are the shares of each picture's width and height that the encoder saw, about its
    middle. `detail` says how much the pixels vary in each patch. These four are None where only
    the whole pictures' embeddings are known.
    """

    whole: np.ndarray
    patches: np.ndarray | None = None
    blocks: np.ndarray | None = None
    detail: np.ndarray | None = None
    frames: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.whole)

    @property
    def grids(self) -> list[Tensor]:
        """The patches, blocks and detail as tensors."""
        return list(map(torch.from_numpy, (self.patches, self.blocks, self.detail)))

    def take(self, rows: slice | Sequence[int]) -> "Encoded":
        parts = (self.patches, self.blocks, self.detail, self.frames)
        return Encoded(self.whole[rows], *(part if part is None else part[rows] for part in parts))


def centred(embeddings: Tensor, centre: np.ndarray) -> Tensor:
    """Unit directions from a centre. Pictures lie in one narrow cone, and phrases in another."""
    return F.normalize(F.normalize(embeddings, dim=-1) - tensor(centre, embeddings), dim=-1)


def tensor(array: np.ndarray, beside: Tensor | None = None) -> Tensor:
    """A float32 copy, on the device of `beside`."""
    copy = torch.from_numpy(np.array(array, np.float32, order="C"))
    return copy if beside is None else copy.to(beside.device)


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

    @cached_property
    def average_phrase(self) -> np.ndarray:
        return self.rivals.mean(0, dtype=np.float32)

    @property
    def whole_centre(self) -> np.ndarray:
        return self.photos.mean(0, dtype=np.float32)


def directions(phrase_vectors: np.ndarray, reference: Reference | None) -> Tensor:
    """What sets each phrase apart from phrases in general, at unit length."""
    if reference is None:
        return F.normalize(tensor(phrase_vectors))
    return centred(tensor(phrase_vectors), reference.average_phrase)
