"""Noticing a picture that shows two of the classes, in different places."""

import numpy as np

from hybridcbm.explain.sights import Sight

# The other class's parts must get this far from their usual absence to their usual presence,
_STRONG = 0.5
# and where they are strongest, the first class must have under this share of its own peak.
_APART = 0.3


def second_subject(sight: Sight, label: int) -> int | None:
    bank, weights = sight.model.bank, sight.model.head.weights
    parts = [at for at, each in enumerate(bank.entries) if each.view == "patches" and each.levels]
    if not parts:
        return None
    absent, present = np.array([bank[at].levels for at in parts]).T
    in_favour = weights[:, parts].clip(min=0)
    strength = (
        in_favour @ (sight.scores[parts] - absent) / (in_favour @ (present - absent)).clip(min=1e-9)
    )
    other = int(np.where(np.arange(len(strength)) == label, -np.inf, strength).argmax())
    if min(strength[other], strength[label]) < _STRONG:
        return None

    def warmth(own: np.ndarray) -> np.ndarray:
        grid = sum(own[at] * sight.heat(parts[at]) for at in np.flatnonzero(own))
        return ((grid - np.min(grid)) / max(np.ptp(grid), 1e-9)).ravel()

    first, second = warmth(in_favour[label]), warmth(in_favour[other])
    return other if max(first[second.argmax()], second[first.argmax()]) < _APART else None
