"""Choosing the pictures whose labels would teach a model most."""

import numpy as np

from hybridcbm.model.space import unit
from hybridcbm.sorting.pile import Pile

LIST_LENGTH = 10
# Every pair of pictures is compared, so a large pile is represented by this many.
_MOST_COMPARED = 3000


def to_label_next(pile: Pile, count: int = LIST_LENGTH) -> list[int]:
    """Places in `pile.pictures`, the most useful first. None has a person's label already."""
    model = pile.model
    rows = np.unique(pile.ids, return_index=True)[1]
    rows = rows[(pile.known_labels[rows] < 0) & ~model.out_of_scope(pile.vectors[rows])]
    rows = rows[:_MOST_COMPARED]
    if len(rows) == 0:
        return []
    chances = np.sort(pile.chances[rows])
    doubt = 1 - chances[:, -1] + chances[:, -2]
    vectors = pile.vectors[rows].astype(np.float32)
    looks = unit(vectors - vectors.mean(0))
    likeness, covered, chosen = (looks @ looks.T).clip(min=0), np.zeros(len(rows)), []
    for _ in range(min(count, len(rows))):
        gains = (likeness - covered).clip(min=0) @ doubt
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, likeness[chosen[-1]])
    return np.array(pile.readable)[rows[chosen]].tolist()
