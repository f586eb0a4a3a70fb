"""How closely a name's scores follow its vector's, over real pictures."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import torch

from hybridcbm.model.bank import ConceptBank
from hybridcbm.model.data import FeatureSet, TrainingData

_FEWEST_PICTURES, _MOST_PICTURES = 8, 10_000


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pearson's r of each column with its twin. NaN where either does not vary."""
    first, second = first - first.mean(0), second - second.mean(0)
    scale = np.sqrt((first**2).sum(0) * (second**2).sum(0))
    return ((first * second).sum(0) / np.where(scale > 0, scale, np.nan)).clip(-1, 1)


def without_class_means(pictures: FeatureSet) -> np.ndarray:
    vectors = pictures.vectors.astype(np.float32)
    for label in np.unique(pictures.labels):
        vectors[pictures.labels == label] -= vectors[pictures.labels == label].mean(0)
    return vectors


def name_fidelity(bank: ConceptBank, embeddings: np.ndarray) -> np.ndarray:
    # In torch: NumPy's BLAS threads would go on spinning, and slow the next fit down.
    rows, vectors, names = (
        torch.from_numpy(np.array(part, np.float32, order="C"))
        for part in (embeddings, bank.vectors, bank.name_vectors)
    )
    return correlations((rows @ vectors.T).numpy(), (rows @ names.T).numpy())


def sample(pictures: FeatureSet) -> FeatureSet:
    """Enough pictures for a correlation, evenly spaced."""
    return pictures.take(np.arange(0, len(pictures), len(pictures) // _MOST_PICTURES + 1))


def with_fidelity(bank: ConceptBank, data: TrainingData, indices: Collection[int]) -> ConceptBank:
    """Record these names' fidelity, on pictures that had no say in choosing them."""
    split = data.most_held_out(_FEWEST_PICTURES)
    values = name_fidelity(bank, sample(data.splits[split]).vectors)
    indices = set(indices)
    entries = (
        replace(concept, fidelity=round(float(value), 4), fidelity_split=split)
        if index in indices and np.isfinite(value)
        else concept
        for index, (concept, value) in enumerate(zip(bank.entries, values, strict=True))
    )
    return replace(bank, entries=tuple(entries))
