"""The identity of the encoder that produced a set of vectors."""

from dataclasses import dataclass

import numpy as np

from hybridcbm.errors import HybridCBMError

# Wide enough for another device's arithmetic, narrow enough to notice fine-tuned weights.
_SIGNATURE_TOLERANCE = 0.02


@dataclass(frozen=True)
class EmbeddingSpace:
    """An encoder, known by what it computes: a copy matches, other weights by one name do not.

    `signature` holds the first values of its embeddings of one fixed picture and one phrase.
    """

    encoder: str
    width: int
    signature: tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "signature", tuple(map(float, self.signature)))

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
