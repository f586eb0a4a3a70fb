"""Choosing the static bank from the candidates."""

from dataclasses import replace

import numpy as np
import torch

from hybridcbm.config import Config
from hybridcbm.records import Phrases, unit

_DISCRIMINABILITY_WEIGHT, _COVERAGE_WEIGHT = 1e7, 0.1


def select_static(
    candidates: Phrases, eligible: np.ndarray, class_means: np.ndarray, config: Config
) -> Phrases:
    """Pick each class's phrases among its `eligible` ones. One picked twice belongs to both."""
    count = config.static_per_class
    if count == 0 or len(candidates) == 0:
        return candidates.take([])
    vectors = unit(candidates.vectors)
    similarity = (torch.tensor(class_means).float() @ torch.tensor(vectors).T).numpy()
    merit = _DISCRIMINABILITY_WEIGHT * discriminability_scores(similarity)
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
    chosen = candidates.take(list(owners))
    listed = zip(owners.values(), chosen.classes, strict=True)
    return replace(chosen, classes=tuple(tuple(sorted({*by, *under})) for by, under in listed))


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
        value = merit + _COVERAGE_WEIGHT * np.maximum(similarity, covered).sum(1, dtype=float)
        value[picked] = -np.inf
        picked.append(int(value.argmax()))
        covered = np.maximum(covered, similarity[picked[-1]])
    return picked
