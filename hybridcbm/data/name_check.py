"""Noticing class names that were swapped or shifted."""

import logging

import numpy as np
from scipy.optimize import linear_sum_assignment

from hybridcbm.budgets import LISTED
from hybridcbm.encoders.space import unit
from hybridcbm.method.data import TrainingData

log = logging.getLogger(__name__)

_MOST, _FEW = 0.6, 0.2


def warn_of_contradicted_names(data: TrainingData) -> None:
    """The encoder also confuses classes, and knows no SKU. So a name is doubted only if it fits
    another class's pictures and not its own, and that class's name does not fit those either."""
    if not data.has_pictures:
        return
    pictures, count = data.splits["train"].sample(10_000), len(data.class_names)
    guesses = (unit(pictures.vectors) @ unit(data.class_vectors).T).argmax(1)
    votes = np.zeros((count, count))
    np.add.at(votes, (pictures.labels, guesses), 1)
    shares = votes / votes.sum(1, keepdims=True).clip(min=1)
    _, best = linear_sum_assignment(shares, maximize=True)
    is_misnamed = (shares[np.arange(count), best] >= _MOST) & (shares.diagonal() <= _FEW)
    doubted = np.flatnonzero(is_misnamed & is_misnamed[best] & (votes.sum(1) > 1))
    if len(doubted):
        log.warning("%d class names contradict their pictures. Are they swapped?", len(doubted))
    for label in doubted[:LISTED]:
        names = data.class_names[label], data.class_names[best[label]]
        log.warning("  The pictures of %r look like %r.", *names)
