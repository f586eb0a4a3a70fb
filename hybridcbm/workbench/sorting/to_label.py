"""Choosing the pictures whose labels would teach a model most.

A label teaches about its own picture and about those that look like it. So each choice is the
picture that stands best for doubtful pictures which no labelled or chosen picture stands for yet.
"""

import numpy as np
from scipy.stats import rankdata

from hybridcbm.budgets import LISTED, SAMPLE
from hybridcbm.encoders.space import tensor, unit
from hybridcbm.workbench.sorting.pile import Pile


def to_label_next(pile: Pile, count: int = LISTED) -> list[int]:
    """Places in `pile.pictures`, the most useful first.

    None has a person's label already, none is out of scope, and no two are the same file.
    """
    # In the order of their ids, which is as good as a random one.
    rows = np.unique(pile.ids, return_index=True)[1]
    is_open = ~pile.known_labels[rows].any(1) & ~pile.judged.out_of_scope[rows]
    rows = rows[is_open][:SAMPLE]  # Every pair is compared, so a sample stands for a large pile.
    if len(rows) == 0:
        return []
    train = pile.model.data.splits["train"]
    labelled = train.vectors[train.is_confirmed]
    labelled = labelled[:: len(labelled) // SAMPLE + 1]
    vectors = np.concatenate([pile.vectors[rows], labelled]).astype(np.float32)
    looks = tensor(unit(vectors - vectors.mean(0)))
    likeness = (looks @ looks[: len(rows)].T).clamp(min=0).numpy()

    # How well some labelled or chosen picture stands for each one.
    covered, among = likeness[len(rows) :].max(0, initial=0), likeness[: len(rows)]
    doubt, chosen = _doubt(pile, rows), list[int]()
    for _ in range(min(count, len(rows))):
        gains = (among - covered).clip(min=0) @ doubt
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, among[chosen[-1]])
    return np.array(pile.readable)[rows[chosen]].tolist()


def _doubt(pile: Pile, rows: np.ndarray) -> np.ndarray:
    """By rank, since a model of few labels is often surer than it should be.

    A model of class names alone may be wrong about anything, so all pictures then count alike.
    """
    if pile.model.is_untested:
        return np.ones(len(rows), np.float32)
    logits = np.sort(pile.model.head.logits(pile.scores[rows]))
    is_multi_label = pile.model.data.is_multi_label
    margins = np.abs(logits).min(1) if is_multi_label else logits[:, -1] - logits[:, -2]
    return rankdata(-margins).astype(np.float32)
