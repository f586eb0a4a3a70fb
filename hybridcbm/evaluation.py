"""Measuring a model: its accuracy, its length, and how much of it the words explain."""

from collections import Counter
from typing import Any

import numpy as np

from hybridcbm import nec
from hybridcbm.backbones import default_device
from hybridcbm.fidelity import name_fidelity, sample, without_class_means
from hybridcbm.records import FeatureSet, Model, softmax, unit

_CALIBRATION_BINS, _Z = 10, 1.96


def accuracy(model: Model, pictures: FeatureSet) -> float:
    return _percent(model.logits(pictures.vectors).argmax(1) == pictures.labels)


def calibration_error(chances: np.ndarray, labels: np.ndarray) -> float:
    """The expected gap between confidence and accuracy, in percent, over equal-width bins."""
    confidence = chances.max(1)
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    gaps = np.bincount(bins, confidence - (chances.argmax(1) == labels))
    return 100 * float(np.abs(gaps).sum()) / len(labels)


def accuracy_report(model: Model, pictures: FeatureSet) -> dict[str, Any]:
    chances, labels = softmax(model.logits(pictures.vectors)), pictures.labels
    right = chances.argmax(1) == labels
    recalls = [right[labels == label].mean() for label in np.unique(labels)]
    return {
        "pictures": len(pictures),
        "accuracy": _percent(right),
        "balanced_accuracy": _percent(np.array(recalls)),
        "calibration_error": calibration_error(chances, labels),
        "nec": float((np.abs(model.head.weights) > nec.NON_ZERO).sum(1).mean()),
    }


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    """The 95% interval of a share, in percent. It stays honest on a dozen pictures."""
    share, pull = right / count, _Z**2 / count
    reach = _Z * np.sqrt(share * (1 - share) / count + pull / (4 * count))
    low, high = ((share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return 100 * max(0.0, float(low)), 100 * min(1.0, float(high))


def classes_report(model: Model, pictures: FeatureSet) -> dict[str, Any]:
    """Each class's recall, and every confusion, the commonest first."""
    names, labels = model.data.class_names, pictures.labels
    predicted = model.logits(pictures.vectors).argmax(1)
    counts = np.bincount(labels, minlength=len(names)).tolist()
    rights = np.bincount(labels[predicted == labels], minlength=len(names)).tolist()
    wrong = Counter(
        zip(*(each[predicted != labels].tolist() for each in (labels, predicted)), strict=True)
    )
    return {
        "accuracy_interval": wilson_interval(sum(rights), len(labels)),
        "out_of_scope": _percent(model.out_of_scope(sample(pictures).vectors)),
        "classes": [
            {
                "class": name,
                "pictures": count,
                "recall": 100 * right / count if count else None,
                "interval": wilson_interval(right, count) if count else None,
            }
            for name, count, right in zip(names, counts, rights, strict=True)
        ],
        "confusions": [
            {"class": names[label], "taken_for": names[other], "pictures": count}
            for (label, other), count in wrong.most_common()
        ],
    }


def contributions(model: Model, embeddings: np.ndarray) -> np.ndarray:
    """Pictures by concepts: the size of each one's contribution to the predicted class."""
    scores = model.scores(embeddings)
    weights = model.head.weights[model.head.logits(scores).argmax(1)]
    return np.abs(weights * (scores - model.head.score_means))


def names_report(model: Model, pictures: FeatureSet) -> dict[str, float | None]:
    """Means are weighted by contribution. A figure that cannot be measured is None."""
    bank, some = model.bank, sample(pictures)
    evidence = contributions(model, some.vectors).sum(0)
    weights = evidence * bank.is_dynamic

    def mean(values: np.ndarray) -> float | None:
        known = np.isfinite(values) & (weights > 0)
        return float(np.average(values[known], weights=weights[known])) if known.any() else None

    return {
        "mean_fidelity": mean(name_fidelity(bank, some.vectors)),
        "within_class_fidelity": mean(name_fidelity(bank, without_class_means(some))),
        "names_only_accuracy": (
            _names_only_accuracy(model, pictures) if model.data.has_pictures else None
        ),
        "dynamic_share": 100 * float(weights.sum() / evidence.sum()) if evidence.any() else None,
    }


def _names_only_accuracy(model: Model, pictures: FeatureSet) -> float:
    """Swap each vector for its name, on the same training mean and spread, and keep the head."""
    train = sample(_training_pictures(model)).vectors.astype(np.float32)
    names = unit(model.bank.name_vectors)
    scores, name_scores = model.scores(train), train @ names.T
    stretch = scores.std(0) / np.maximum(name_scores.std(0), 1e-12)
    constant = model.head.logits(scores.mean(0) - stretch * name_scores.mean(0))
    rows = (model.head.weights * stretch) @ names
    return _percent((pictures.vectors @ rows.T + constant).argmax(1) == pictures.labels)


def sparsity_report(model: Model, pictures: FeatureSet) -> dict[str, dict[str, float]]:
    """The NEC figures of this bank, and of as many random directions."""
    train, classes = sample(_training_pictures(model)), len(model.data.class_names)
    random = np.random.default_rng(model.config.seed).standard_normal(model.bank.vectors.shape)
    report = {}
    for name, vectors in (("bank", model.bank.vectors), ("random_bank", random)):
        found = nec.accuracy_by_nec(vectors, train, pictures, classes, default_device())
        report[name] = {
            "accuracy_at_nec_5": found[5][0],
            "mean_accuracy_nec_5_to_30": float(np.mean([value for value, _ in found.values()])),
            "highest_nec_reached": max(reached for _, reached in found.values()),
        }
    return report


def _training_pictures(model: Model) -> FeatureSet:
    return model.data.splits["train"].few_shot(model.config.shots, model.config.seed)


def _percent(values: np.ndarray) -> float:
    return 100 * float(values.mean())
