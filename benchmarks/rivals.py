"""The black boxes to beat, and the interval that says whether we did."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from hybridcbm.model.data import TrainingData
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.space import unit
from hybridcbm.research.baselines.interface import Task
from hybridcbm.research.baselines.registry import METHODS
from hybridcbm.research.values import Outcome


def zero_shot(data: TrainingData, pictures: FeatureSet) -> np.ndarray:
    return (pictures.vectors @ unit(data.class_vectors).T).argmax(1)


def linear_probe(data: TrainingData) -> tuple[np.ndarray, float]:
    """Which test pictures the probe of `reproduce` gets right, and the C that it chose."""
    task = Task(data.for_fitting(None, 0), 0, torch.device("cpu"), None, lambda _: np.empty(0))
    probe, test = METHODS["probe"].fit(task), data.splits["test"]
    predicted = probe.logits(task.tensor(test.vectors)).argmax(1).numpy()
    return predicted == test.labels, probe.settings["C"]


def scikit_learns_probe(data: TrainingData, strength: float, *splits: str) -> np.ndarray:
    """Which test pictures it gets right, after a fit on `splits`."""
    seen, test = [data.splits[name] for name in splits], data.splits["test"]
    probe = LogisticRegression(C=strength, tol=1e-10, max_iter=5000).fit(
        np.concatenate([each.vectors for each in seen], dtype=float),
        np.concatenate([each.labels for each in seen]),
    )
    return probe.predict(test.vectors) == test.labels


def paired(ours: np.ndarray, theirs: np.ndarray) -> str:
    """The difference in accuracy with its 95% bootstrap interval. Rows are seeds."""
    first, second = (Outcome((100.0 * np.atleast_2d(each),)) for each in (ours, theirs))
    gap = first.less(second)
    return "{:+.1f} [{:+.1f}, {:+.1f}]".format(gap.mean, *gap.interval)


def print_table(header: list[str], rows: Iterable[list[object]]) -> None:
    for row in chain([header, ["---"] * len(header)], rows):
        cells = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
