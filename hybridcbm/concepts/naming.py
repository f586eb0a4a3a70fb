"""Giving each dynamic vector the most faithful of the names that are true of its class."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from hybridcbm.concepts.name_pool import NamePool
from hybridcbm.model.bank import Concept, ConceptBank, Origin
from hybridcbm.model.data import Phrases
from hybridcbm.model.space import unit

_OTHER_NAMES, _LEAST_FIDELITY = 3, 0.5


def named_bank(pool: NamePool, static: Phrases, dynamic: np.ndarray, origin: Origin) -> ConceptBank:
    """`dynamic` holds a solver's vectors: equally many for each class, class by class."""
    count = pool.problem.config.dynamic_per_class
    entries = [Concept(*pair) for pair in zip(static.texts, static.classes, strict=True)]
    entries += [Concept("", (row // count,), origin) for row in range(len(dynamic))]
    vectors = np.concatenate([unit(static.vectors), dynamic])
    name_vectors = np.concatenate([static.vectors, np.zeros_like(dynamic, np.float16)])
    bank = ConceptBank(tuple(entries), vectors, name_vectors.astype(np.float16))
    return choose_names(pool, bank, range(len(static), len(bank)), origin)


@torch.no_grad()
def choose_names(
    pool: NamePool, bank: ConceptBank, indices: Sequence[int], origin: Origin
) -> ConceptBank:
    """Name these concepts anew. No two in a class share a name, and at most one holds its name.

    One that no apt name follows closely is left unnamed.
    """
    if len(indices) == 0:
        return bank
    problem, phrases = pool.problem, pool.phrases
    static = [concept.text for concept in bank.entries if not concept.is_dynamic]
    fitting, mentions = pool.fitting(static).cpu().numpy(), pool.mentions.cpu().numpy()
    apt = pool.apt.cpu().numpy().copy()
    entries, name_vectors = list(bank.entries), bank.name_vectors.copy()
    members: dict[int, list[int]] = {}
    for index in np.flatnonzero(bank.is_dynamic).tolist():
        members.setdefault(bank[index].classes[0], []).append(index)
    for label, own in members.items():  # A name in use has been found fitting before.
        rows_in_use = pool.rows([bank[i].text for i in own if bank[i].text in pool])
        fitting[label, rows_in_use] = apt[label, rows_in_use] = True
    # Correlations over the training pictures, as dot products.
    root = problem.moments.total_root
    needed = np.flatnonzero(fitting.any(0))
    profiles, name_profiles = (
        unit((problem.tensor(vectors) @ root).cpu().numpy())
        for vectors in (bank.vectors, phrases.vectors[needed])
    )

    wanted = set(indices)
    for label, own in members.items():
        if not (todo := [index for index in own if index in wanted]):
            continue
        rows = np.flatnonzero(fitting[label])
        fidelity = profiles[todo] @ name_profiles[np.searchsorted(needed, rows)].T
        kept = np.isin(
            rows, pool.rows([bank[i].text for i in own if i not in wanted and bank[i].text in pool])
        )
        fidelity -= 2 * ~apt[label, rows]
        picks = _assign(fidelity, mentions[label, rows], kept)
        for index, values, pick in zip(todo, fidelity, picks, strict=True):
            runners_up = [
                phrases.texts[rows[column]]
                for column in np.argsort(-values)
                if column not in picks and not kept[column] and values[column] >= _LEAST_FIDELITY
            ]
            others = tuple(runners_up[:_OTHER_NAMES])
            text = phrases.texts[rows[pick]]
            entries[index] = Concept(text, (label,), origin, other_names=others)
            if values[pick] < _LEAST_FIDELITY:
                mark = (
                    f"unnamed concept {own.index(index) + 1} of {problem.data.class_names[label]}"
                )
                entries[index] = Concept(mark, (label,), "unnamed", former_text=text)
            name_vectors[index] = phrases.vectors[rows[pick]]
    return replace(bank, entries=tuple(entries), name_vectors=name_vectors)


def _assign(fidelity: np.ndarray, mentions: np.ndarray, taken: np.ndarray) -> list[int]:
    """Hand out names, the most faithful pair first. A rule bends only when no name obeys it."""
    taken, picks = taken.copy(), [-1] * len(fidelity)
    for _ in picks:
        merit = fidelity - 8 * taken - 4 * (mentions & (mentions & taken).any())
        merit[np.array(picks) >= 0] = -np.inf
        row, column = np.unravel_index(merit.argmax(), merit.shape)
        picks[row], taken[column] = int(column), True
    return picks
