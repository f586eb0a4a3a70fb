"""Cross-validation: the problems of a model's folds, and keeping their fits in step with it."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from hybridcbm.budgets import SAMPLE
from hybridcbm.model.bank import ConceptBank
from hybridcbm.model.data import ENOUGH_HELD_OUT
from hybridcbm.model.problem import FOLDS, Problem
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Fit


def folds_of(problem: Problem) -> list[Problem]:
    """The problem without each fold in turn. Enough validation pictures make folds needless."""
    if len(problem.data.splits["val"]) >= ENOUGH_HELD_OUT:
        return []
    train, problems, counted = problem.data.splits["train"], [], 0
    fold_of = train.folds(FOLDS, problem.config.seed)
    for fold in np.unique(fold_of[fold_of >= 0]):
        problems.append(problem.without(fold_of == fold))
        counted += int(train.is_confirmed[fold_of == fold].sum())
        if counted >= SAMPLE:  # Another fold would add a whole fit, and little knowledge.
            break
    return problems


def with_pictures_to_stop_by(problem: Problem) -> Problem:
    """The paper's solver stops by validation pictures. If there are none, it sets some aside."""
    splits = problem.data.splits
    if problem.config.solver != "paper" or len(splits["val"]):
        return problem
    train = splits["train"]
    is_aside = train.folds(FOLDS + 1, problem.config.seed) == 0
    splits = {**splits, "train": train.take(~is_aside), "val": train.take(is_aside)}
    data = replace(problem.data, splits=splits)
    return replace(problem, data=data, shared=problem.once("without those to stop by", dict))


def standing_for(bank: ConceptBank, fold: Fit) -> Fit:
    """Give each of the fold's concepts the id of the one in `bank` that is most like it.

    An edit to that concept then reaches the fold too, so the fold measures the edited model.
    """
    entries = list(fold.bank.entries)
    for (label, is_dynamic), theirs in _unmatched(fold.bank, bank).items():
        ours = _counterparts(bank, fold.bank, label, is_dynamic)
        if not ours:
            continue
        likeness = np.array(
            [[_likeness(fold.bank.probes[i], bank.probes[j]) for j in ours] for i in theirs]
        )
        # They are paired off as far as they go, and any left over share a partner.
        partners = likeness.argmax(1)
        rows, columns = linear_sum_assignment(likeness, maximize=True)
        partners[rows] = columns
        for index, partner in zip(theirs, partners, strict=True):
            entries[index] = replace(entries[index], id=bank[ours[partner]].id)
    return Fit(replace(fold.bank, entries=tuple(entries)), fold.head)


def compact(fold: Fit) -> Fit:
    """With only what scoring needs."""
    probes = tuple(probe.astype(np.float16) for probe in fold.bank.probes)
    return Fit(replace(fold.bank.only_for_scoring(), probes=probes), fold.head)


def _unmatched(fold: ConceptBank, bank: ConceptBank) -> dict[tuple[int, bool], list[int]]:
    """The fold's concepts that the model lacks, by their class and whether they are dynamic."""
    known, members = set(bank.ids), dict[tuple[int, bool], list[int]]()
    for index, concept in enumerate(fold.entries):
        if concept.id not in known and concept.origin != "taught" and concept.classes:
            members.setdefault((concept.classes[0], concept.is_dynamic), []).append(index)
    return members


def _counterparts(bank: ConceptBank, fold: ConceptBank, label: int, is_dynamic: bool) -> list[int]:
    """The class's concepts of that kind which the fold lacks. Failing those, any of its own."""
    in_fold = set(fold.ids)
    of_class = [
        index
        for index, concept in enumerate(bank.entries)
        if label in concept.classes and concept.origin != "taught"
    ]
    of_kind = [index for index in of_class if bank[index].is_dynamic == is_dynamic]
    return [index for index in of_kind if bank[index].id not in in_fold] or of_kind or of_class


def _likeness(one: np.ndarray, other: np.ndarray) -> float:
    return float(unit(one) @ unit(other)) if len(one) == len(other) else -1
