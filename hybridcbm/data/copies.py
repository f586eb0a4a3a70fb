"""Which pictures are versions of one photo, so that splits and folds can keep them together."""

import hashlib
import re

import numpy as np

# Roboflow writes NAME_jpg.rf.HASH.jpg. An export that was uploaded again has the mark twice.
_ROBOFLOW_NAME = re.compile(r"(.+?)[.-]rf[.-][0-9a-z]+(?:_.*\.rf\.[0-9a-z]+)?\.[0-9a-z]+")


def family(name: str) -> str | None:
    """The key that Roboflow's versions of one photo share, or None for any other file.

    Folders are no part of it, because versions may lie in several splits. Unrelated photos are
    often all called `1.jpg`, so join only those pictures that have the same class as well.
    """
    match = _ROBOFLOW_NAME.fullmatch(re.split(r"[/\\]", name)[-1].casefold())
    return match[1] if match else None


def copy_pairs(
    embeddings: np.ndarray, sketches: np.ndarray | None, patches: np.ndarray | None
) -> np.ndarray:
    """Pairs of row numbers, M by 2, whose connected components are the groups."""
    first: dict[bytes, int] = {}
    originals = np.array(
        [
            first.setdefault(hashlib.sha256(embedding.tobytes()).digest(), row)
            for row, embedding in enumerate(embeddings)
        ],
        np.int64,
    )
    repeats = np.flatnonzero(originals != np.arange(len(embeddings)))
    return np.stack([originals[repeats], repeats], axis=1)
