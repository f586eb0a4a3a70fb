"""Keeping a model's folds in step with it."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from hybridcbm.model.bank import Concept, ConceptBank
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Fit


def standing_for(bank: ConceptBank, fold: Fit) -> Fit:
    """Give each of the fold's concepts the id of the one in `bank` that is most like it."""
    ids = set(bank.ids)
    theirs, ours = _by_kind(fold.bank, besides=ids), _by_kind(bank, besides=set())
    entries, in_fold = list(fold.bank.entries), set(fold.bank.ids)
    for kind, own in theirs.items():
        if not (
            among := [at for at in ours.get(kind, []) if bank[at].id not in in_fold]
            or ours.get(kind)
        ):
            continue
        likeness = np.array(
            [[_likeness(fold.bank.probes[i], bank.probes[j]) for j in among] for i in own]
        )
        nearest = likeness.argmax(1)
        rows, columns = linear_sum_assignment(likeness, maximize=True)
        nearest[rows] = columns
        for index, column in zip(own, nearest, strict=True):
            entries[index] = replace(entries[index], id=bank[among[column]].id)
    return Fit(replace(fold.bank, entries=tuple(entries)), fold.head)


def compact(fold: Fit) -> Fit:
    """With only what scoring needs."""
    probes = tuple(probe.astype(np.float16) for probe in fold.bank.probes)
    return Fit(replace(fold.bank.only_for_scoring(), probes=probes), fold.head)


def _by_kind(bank: ConceptBank, besides: set[str]) -> dict[tuple[bool, int], list[int]]:
    def kind(concept: Concept) -> tuple[bool, int]:
        return concept.is_dynamic, concept.classes[0]

    members: dict[tuple[bool, int], list[int]] = {}
    for index, concept in enumerate(bank.entries):
        if concept.id not in besides and concept.origin != "taught" and concept.classes:
            members.setdefault(kind(concept), []).append(index)
    return members


def _likeness(one: np.ndarray, other: np.ndarray) -> float:
    return float(unit(one) @ unit(other)) if len(one) == len(other) else -1
