"""The one accuracy that every front end shows."""

import warnings
from dataclasses import asdict, dataclass, replace

import numpy as np
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from hybridcbm.evaluation.held_out import HeldOut, for_choosing, for_the_figure
from hybridcbm.model.memo import Memo, digest_of
from hybridcbm.model.trained import Model

NOT_MEASURED = "Accuracy: not measured, since no picture could be held out."
_Z = float(norm.ppf(0.975))
_PROBE_STRENGTHS = (1.0, 10.0, 100.0)
# Pictures times classes, beyond which the probe would take many times as long as the model.
_MOST_FOR_A_PROBE = 5_000_000
_WHICH = {
    "test": "test pictures",
    "val": "validation pictures",
    "cross-validation": "pictures, cross-validated",
}
_probes = Memo(8)


@dataclass(frozen=True)
class Accuracy:
    """In percent. `probe` is a linear probe's on the same pictures, and `to_review` the share marked.

    `left_out` counts the held-out pictures that were not counted, as copies of training pictures.
    """

    split: str
    pictures: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    probe: float | None = None
    to_review: float | None = None
    left_out: int = 0

    @property
    def headline(self) -> str:
        interval = "95% interval {:.1f} to {:.1f}".format(*self.accuracy_interval)
        return f"Accuracy: {self.accuracy:.1f}% of {self.pictures} {_WHICH.get(self.split, 'pictures')} ({interval})."

    @property
    def lines(self) -> list[str]:
        lines = [self.headline]
        if self.probe is not None:
            lines.append(f"A plain linear probe gets {self.probe:.1f}% of the same pictures.")
        if self.left_out:
            lines.append(f"Left out, as copies or siblings of training pictures: {self.left_out}.")
        if self.to_review is not None:
            lines.append(f"Marked for a person to review: {self.to_review:.0f}% of them.")
        return lines


def accuracy_of(model: Model, with_probe: bool = True) -> Accuracy | None:
    if not model.data.has_pictures:
        stored = model.measured.get("accuracy")
        return stored and Accuracy(
            **stored | {"accuracy_interval": tuple(stored["accuracy_interval"])}
        )
    if (held_out := for_the_figure(model)) is None:
        return None
    return replace(
        accuracy_on(model, held_out), probe=_known_probe(model, held_out) if with_probe else None
    )


def accuracy_lines(model: Model) -> list[str]:
    accuracy = accuracy_of(model)
    return accuracy.lines if accuracy else [NOT_MEASURED]


def accuracy_on(model: Model, held_out: HeldOut) -> Accuracy:
    pictures, share = held_out.pictures, float(held_out.is_right.mean())
    to_review = None
    if model.review_below is not None:
        is_unsure = held_out.chances.max(1) < model.review_below
        to_review = 100 * float((is_unsure | model.out_of_scope(pictures)).mean())
    # Copies tell no more than one of them does.
    interval = wilson_interval(share, len(np.unique(pictures.groups)))
    return Accuracy(
        held_out.method, len(pictures), 100 * share, interval, None, to_review, held_out.left_out
    )


def with_figures(model: Model) -> Model:
    """The model, ready to be stored so that the probe is not fitted again."""
    if not model.data.has_pictures or (accuracy := accuracy_of(model)) is None:
        return model
    return replace(
        model, measured={"probe": [_probe_key(model), accuracy.probe], "accuracy": asdict(accuracy)}
    )


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The 95% interval of a share, in percent. It stays honest on a dozen pictures."""
    middle, reach = (
        share + _Z**2 / (2 * count),
        _Z * np.sqrt(share * (1 - share) / count + (_Z / (2 * count)) ** 2),
    )
    low, high = (np.array([middle - reach, middle + reach]) / (1 + _Z**2 / count)).clip(0, 1)
    return 100 * float(low), 100 * float(high)


def paired_change(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """The change in accuracy on the same pictures, and half its 95% interval, in points.

    The inputs say which pictures were right. This is Agresti and Min's interval, which does not
    shrink to nothing when few pictures change.
    """
    gained, lost, count = (after & ~before).sum(), (before & ~after).sum(), len(before) + 2
    reach = _Z * np.sqrt(gained + lost + 1 - (gained - lost) ** 2 / count) / count
    return 100 * float(gained - lost) / len(before), 100 * float(reach)


def is_measurable_change(before: Model, after: Model) -> bool:
    """Going by the held-out pictures that the two models share."""
    old, new = for_the_figure(before), for_the_figure(after)
    if old is None or new is None:
        return False
    shared, in_old, in_new = np.intersect1d(old.pictures.ids, new.pictures.ids, return_indices=True)
    if len(shared) == 0:
        return False
    change, reach = paired_change(old.is_right[in_old], new.is_right[in_new])
    return abs(change) > reach


def change_line(before: Model, after: Model) -> str:
    old, new = (accuracy_of(each, with_probe=False) for each in (before, after))
    if old is None or new is None:
        return new.headline if new else NOT_MEASURED
    verdict = (
        "a measurable change" if is_measurable_change(before, after) else "no measurable change"
    )
    return f"{new.headline} It was {old.accuracy:.1f}%: {verdict}."


def probe_accuracy(model: Model, held_out: HeldOut) -> float | None:
    """Of L2 logistic regression on the embeddings, with the strength that is best where one may choose."""
    if len(model.training_pictures) * len(model.data.class_names) > _MOST_FOR_A_PROBE:
        return None
    chooser = for_choosing(model)
    if chooser is None:
        return _probe_with(held_out, _PROBE_STRENGTHS[1])
    tried = {strength: _probe_with(chooser, strength) for strength in _PROBE_STRENGTHS}
    best = max(tried, key=tried.__getitem__)
    return _probe_with(held_out, best) if held_out.method == "test" else tried[best]


def _probe_with(held_out: HeldOut, strength: float) -> float:
    right = 0
    for _, train, pictures in held_out.trials:
        rows = train.vectors.astype(np.float32)
        mean, scale = rows.mean(0), np.sqrt(rows.var(0).sum()) / 4
        with warnings.catch_warnings(
            action="ignore"
        ):  # It warns of many classes, and of slow ends.
            probe = LogisticRegression(C=strength, max_iter=200).fit(
                (rows - mean) / scale, train.labels
            )
        if len(pictures):
            right += int(
                (probe.predict((pictures.vectors - mean) / scale) == pictures.labels).sum()
            )
    return 100 * right / len(held_out.pictures)


def _probe_key(model: Model) -> str:
    return f"{digest_of(model.data, with_phrases=False)} {model.config.shots} {model.config.seed} {len(model.folds)}"


def _known_probe(model: Model, held_out: HeldOut) -> float | None:
    key, stored = _probe_key(model), model.measured.get("probe")
    return (
        stored[1]
        if stored and stored[0] == key
        else _probes.get(key, lambda: probe_accuracy(model, held_out))
    )
