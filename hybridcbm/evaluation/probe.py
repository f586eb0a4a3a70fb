"""The plain linear probe whose accuracy stands beside a model's."""

import warnings
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from hybridcbm.budgets import VALUES_AT_ONCE
from hybridcbm.evaluation.held_out import HeldOut, Trial, for_choosing
from hybridcbm.model.memo import Memo, digest_of
from hybridcbm.model.trained import Model

# scikit-learn's C, on embeddings whose spread has been brought to `_SPREAD`.
_STRENGTHS, _SPREAD = (1.0, 10.0, 100.0), 4
_recent = Memo(8)


def probe_accuracy(model: Model, held_out: HeldOut) -> float | None:
    """In percent, of L2 logistic regression on the embeddings. None for a very large set.

    Its strength is the one that does best on the pictures on which settings may be chosen.
    """
    # Beyond this, the probe would take many times as long as the model.
    if len(model.training_pictures) * len(model.data.class_names) > VALUES_AT_ONCE:
        return None
    if (chooser := for_choosing(model)) is None:
        return _accuracy(held_out, _STRENGTHS[1])
    tried = {strength: _accuracy(chooser, strength) for strength in _STRENGTHS}
    best = max(tried, key=tried.__getitem__)
    return _accuracy(held_out, best) if held_out.method == "test" else tried[best]


def own_probe_accuracy(model: Model, held_out: HeldOut) -> float | None:
    """On the model's own held-out pictures. No edit changes it, so it is worked out only once."""
    key, stored = _key(model, held_out), model.measured.get("probe")
    if stored and stored[0] == key:
        return stored[1]
    return _recent.get(key, lambda: probe_accuracy(model, held_out))


def with_probe_accuracy(model: Model, held_out: HeldOut) -> Model:
    figure = [_key(model, held_out), own_probe_accuracy(model, held_out)]
    return replace(model, measured={"probe": figure})


def _key(model: Model, held_out: HeldOut) -> str:
    settings = model.config.shots, model.config.seed, len(model.folds), len(held_out.pictures)
    return f"{digest_of(model.data, with_phrases=False)} {settings}"


def _accuracy(held_out: HeldOut, strength: float) -> float:
    right = sum(_count_right(trial, strength) for trial in held_out.trials)
    return 100 * right / len(held_out.pictures)


def _count_right(trial: Trial, strength: float) -> int:
    train = trial._replace(all_train=trial.all_train.without_regions()).train
    rows = train.vectors.astype(np.float32)
    mean, scale = rows.mean(0), _SPREAD / max(np.sqrt(rows.var(0).sum()), 1e-12)
    with warnings.catch_warnings(action="ignore"):  # It warns of many classes, and of slow ends.
        probe = LogisticRegression(C=strength, max_iter=200)
        probe.fit((rows - mean) * scale, train.labels)
    predicted = probe.predict((trial.pictures.vectors - mean) * scale)
    return int((predicted == trial.pictures.labels).sum())
