"""The concept banks that several rivals start from."""

import numpy as np

from hybridcbm.config import Config
from hybridcbm.errors import HybridCBMError
from hybridcbm.problem import Problem
from hybridcbm.records import Phrases, unit
from hybridcbm.research.baselines.interface import Task
from hybridcbm.solvers.selection import _COVERAGE_WEIGHT, discriminability_scores, greedy_cover

_DISCRIMINABILITY_WEIGHT = 1e7


def all_candidates(task: Task) -> Phrases:
    if len(task.data.candidates) == 0:
        raise HybridCBMError("There are no candidate phrases to choose concepts from.")
    return task.data.candidates


def most_a_class(task: Task) -> int:
    """The longest list of candidates that a class can choose from."""
    return int(_problem(task).open_candidates.sum(1).max())


def submodular(task: Task, count: int, coverage: float = _COVERAGE_WEIGHT) -> Phrases:
    """LaBo's choice of `count` a class. A phrase belongs to the classes that picked it."""
    candidates, problem = all_candidates(task), _problem(task)
    vectors = unit(candidates.vectors)
    merit = _DISCRIMINABILITY_WEIGHT * discriminability_scores(problem.class_means @ vectors.T)
    merit *= _COVERAGE_WEIGHT / coverage  # Only the ratio of the two weights counts.
    owners: dict[int, list[int]] = {}
    for label, row in enumerate(problem.open_candidates):
        own = np.flatnonzero(row)
        for index in own[greedy_cover(merit[own], vectors[own] @ vectors[own].T, count)]:
            owners.setdefault(int(index), []).append(label)
    chosen = candidates.take(list(owners))
    return Phrases(chosen.texts, chosen.vectors, tuple(map(tuple, owners.values())))


def _problem(task: Task) -> Problem:
    return Problem(task.data, Config(), task.device)
