"""Choosing the static bank from the candidates."""

from dataclasses import replace

import numpy as np
import torch

from hybridcbm.model.data import Phrases
from hybridcbm.model.problem import Problem
from hybridcbm.model.space import unit
from hybridcbm.published_settings import Labo


def select_static(problem: Problem, eligible: np.ndarray) -> Phrases:
    """Pick each class's phrases among its `eligible` ones. One picked twice belongs to both."""
    chosen = pick_by_class(problem, eligible, problem.config.static_per_class)
    listed = dict(zip(problem.data.candidates.texts, problem.data.candidates.classes, strict=True))
    pairs = zip(chosen.texts, chosen.classes, strict=True)
    return replace(chosen, classes=tuple(tuple(sorted({*by, *listed[t]})) for t, by in pairs))


def pick_by_class(
    problem: Problem, eligible: np.ndarray, count: int, coverage: float = Labo.COVERAGE_WEIGHT
) -> Phrases:
    """LaBo's choice, or a random one. A phrase belongs to the classes that picked it."""
    candidates, config = problem.data.candidates, problem.config
    if count == 0 or len(candidates) == 0:
        return candidates.take([])
    vectors = unit(candidates.vectors)
    similarity = (torch.tensor(problem.class_means) @ torch.tensor(vectors).T).numpy()
    merit = Labo.DISCRIMINABILITY_WEIGHT / coverage * discriminability_scores(similarity)
    rng = np.random.default_rng(config.seed)
    owners: dict[int, list[int]] = {}
    for label, row in enumerate(eligible):
        own = np.flatnonzero(row)
        if config.selection == "random":
            picked = rng.permutation(own)[:count]
        else:
            picked = own[greedy_cover(merit[own], vectors[own] @ vectors[own].T, count)]
        for index in picked:
            owners.setdefault(int(index), []).append(label)
    return replace(candidates.take(list(owners)), classes=tuple(map(tuple, owners.values())))


def discriminability_scores(similarity: np.ndarray) -> np.ndarray:
    """LaBo's D(c), from mean similarities (classes by phrases): high when few classes show c."""
    similarity = similarity.astype(np.float64)
    # D takes logarithms. CLIP's similarities are positive, but SigLIP's lie around zero.
    if (lowest := similarity.min()) <= 0:
        similarity = similarity - lowest + 1e-6
    count = len(similarity)
    share = similarity / (count * similarity.sum(1, keepdims=True))
    return (share * np.log(count * share / share.sum(0))).sum(0)


def greedy_cover(merit: np.ndarray, similarity: np.ndarray, count: int) -> list[int]:
    """Greedily maximise the picks' merit plus how closely they cover all the candidates."""
    picked: list[int] = []
    covered = np.full(len(merit), -1.0, similarity.dtype)
    for _ in range(min(count, len(merit))):
        value = merit + np.maximum(similarity, covered).sum(1, dtype=float)
        value[picked] = -np.inf
        picked.append(int(value.argmax()))
        covered = np.maximum(covered, similarity[picked[-1]])
    return picked
