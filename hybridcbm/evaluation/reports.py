"""Measuring a model: its accuracy, its length, and how much of it the words explain."""

from collections import Counter
from typing import Any

import numpy as np
from scipy.stats import binomtest

from hybridcbm.evaluation import nec
from hybridcbm.explain.contributions import explain
from hybridcbm.model.data import FeatureSet
from hybridcbm.model.fidelity import name_fidelity, sample, without_class_means
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Model, softmax
from hybridcbm.runtime.processes import default_device

_CALIBRATION_BINS, _Z, _MOST_EXPLAINED = 10, 1.96, 1500


def is_right(model: Model, pictures: FeatureSet) -> np.ndarray:
    return model.logits(pictures.vectors).argmax(1) == pictures.labels


def accuracy(model: Model, pictures: FeatureSet) -> float:
    return _percent(is_right(model, pictures))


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
    low, high = binomtest(right, count).proportion_ci(method="wilson")
    return 100 * float(low), 100 * float(high)


def paired_change(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """The change in accuracy on the same pictures, and half its 95% interval, in points.

    The inputs say which pictures were right. This is Agresti and Min's interval, which does not
    shrink to nothing when few pictures change.
    """
    gained, lost, count = (after & ~before).sum(), (before & ~after).sum(), len(before) + 2
    reach = _Z * np.sqrt(gained + lost + 1 - (gained - lost) ** 2 / count) / count
    return 100 * float(gained - lost) / len(before), 100 * float(reach)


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
        "wrong": [
            {
                "picture": str(pictures.file(row) or row),
                "label": names[labels[row]],
                "taken_for": names[predicted[row]],
            }
            for row in np.flatnonzero(predicted != labels).tolist()
        ],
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


def absences(model: Model, pictures: FeatureSet) -> float:
    """The median share of the evidence for the predicted class that is something's absence."""
    scores = model.scores(sample(pictures).vectors)
    weights = model.head.weights[model.head.logits(scores).argmax(1)]
    in_favour = (weights * (scores - model.head.score_means)).clip(min=0)
    shares = (in_favour * (weights < 0)).sum(1) / in_favour.sum(1).clip(min=1e-12)
    return 100 * float(np.median(shares))


def reasons_report(model: Model, pictures: FeatureSet) -> dict[str, float | None]:
    """How far the encoder's own check confirms the reasons for the predicted classes."""
    step = len(pictures) // _MOST_EXPLAINED + 1
    whys = [explain(model, row, 5) for row in pictures.vectors[::step]]
    leading = np.array([bool(each.seen) for why in whys for each in why.reasons[:3]])
    return {
        "confirmed_reasons": _percent(leading) if len(leading) else None,
        "seen_share": 100 * float(np.mean([why.seen_share for why in whys])),
        "absence_share": absences(model, pictures),
    }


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
    train = sample(model.training_pictures).vectors.astype(np.float32)
    names = unit(model.bank.name_vectors)
    scores, name_scores = model.scores(train), train @ names.T
    stretch = scores.std(0) / np.maximum(name_scores.std(0), 1e-12)
    constant = model.head.logits(scores.mean(0) - stretch * name_scores.mean(0))
    rows = (model.head.weights * stretch) @ names
    return _percent((pictures.vectors @ rows.T + constant).argmax(1) == pictures.labels)


def sparsity_report(model: Model, pictures: FeatureSet) -> dict[str, dict[str, float]]:
    """The NEC figures of this bank, and of as many random directions."""
    train = sample(model.training_pictures)
    random = np.random.default_rng(model.config.seed).standard_normal(model.bank.vectors.shape)
    report = {}
    for name, vectors in (("bank", model.bank.vectors), ("random_bank", random)):
        found = nec.accuracy_by_nec(vectors, train, pictures, default_device())
        report[name] = {
            "accuracy_at_nec_5": found[5][0],
            "mean_accuracy_nec_5_to_30": float(np.mean([value for value, _ in found.values()])),
            "highest_nec_reached": max(reached for _, reached in found.values()),
        }
    return report


def _percent(values: np.ndarray) -> float:
    return 100 * float(values.mean())
