"""Embeddings, and the identity of the encoder that made them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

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
        """For files that serve every mode."""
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
        raise HybridCBMError(f"The encoder's mode must be exact or fast, not {mode!r}.")


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def has_unit_length(vectors: np.ndarray) -> np.ndarray:
    return np.abs(np.linalg.norm(vectors.astype(np.float32), axis=-1) - 1) < 0.005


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
