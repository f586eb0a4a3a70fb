"""Which answers to hand to a person, for the rest to be as accurate as the user needs."""

from typing import Any

import numpy as np
from scipy.stats import beta

LEVELS = (0.8, 0.9, 0.95, 0.99)
EVERYTHING = 2.0
"""A threshold that no confidence reaches."""
# How sure it must be that the level is met, and not just met by these few pictures.
_ASSURANCE = 0.8


def threshold(chances: np.ndarray, labels: np.ndarray, needed: float) -> float:
    """The least confidence that needs no review, going by held-out pictures."""
    order = np.argsort(-chances.max(1))
    right, count = np.cumsum((chances.argmax(1) == labels)[order]), np.arange(1, len(labels) + 1)
    enough = np.flatnonzero(beta.ppf(1 - _ASSURANCE, right + 1e-9, count - right + 1) >= needed)
    return float(chances[order[enough[-1]]].max()) if len(enough) else EVERYTHING


def pictures_needed(needed: float) -> int:
    """With fewer, even a model that makes no mistake cannot show that it reaches the level."""
    return int(np.ceil(np.log(1 - _ASSURANCE) / np.log(np.clip(needed, 1e-9, 1 - 1e-9))))


def review_table(
    chances: np.ndarray, labels: np.ndarray, also: float | None
) -> list[dict[str, Any]]:
    rows = []
    for level in sorted({*LEVELS, also or LEVELS[0]}):
        share = 100 * float((chances.max(1) < threshold(chances, labels, level)).mean())
        is_known = len(labels) >= pictures_needed(level)
        rows.append({"accuracy": level, "to_review": share if is_known else None})
    return rows
