"""The black boxes to beat, and the interval that says whether we did."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from hybridcbm.records import FeatureSet, TrainingData, unit

# At one shot, scikit-learn suspects that the labels are a regression target.
warnings.filterwarnings("ignore", "The number of unique classes")
STRENGTHS = (0.1, 1, 10, 30, 100, 300, 1000, 10_000)


def zero_shot(data: TrainingData, pictures: FeatureSet) -> np.ndarray:
    return (pictures.vectors @ unit(data.class_vectors).T).argmax(1)


def linear_probe(train: FeatureSet, val: FeatureSet) -> LogisticRegression:
    """L2 logistic regression on unit embeddings. Validation accuracy, then loss, chooses C."""
    probes = [
        LogisticRegression(C=strength, max_iter=1000).fit(unit(train.vectors), train.labels)
        for strength in STRENGTHS
    ]
    rows = unit(val.vectors)

    def merit(probe: LogisticRegression) -> tuple[float, float]:
        return probe.score(rows, val.labels), -log_loss(val.labels, probe.predict_proba(rows))

    return max(probes, key=merit)


def paired(ours: np.ndarray, theirs: np.ndarray) -> str:
    """The difference in accuracy with its 95% bootstrap interval. Rows are seeds."""
    gaps = 100 * (np.mean(ours, 0) - np.mean(theirs, 0))
    draws = np.random.default_rng(0).choice(gaps, (5000, len(gaps))).mean(1)
    low, high = np.percentile(draws, [2.5, 97.5])
    return f"{gaps.mean():+.1f} [{low:+.1f}, {high:+.1f}]"


def print_table(header: list[str], rows: list[list[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
