"""The one accuracy that every front end shows, and the linear probe's that stands beside it."""

import warnings
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from hybridcbm.budgets import VALUES_AT_ONCE
from hybridcbm.language.classes import some
from hybridcbm.method.data import digest_of_data
from hybridcbm.method.held_out import HeldOut, Trial, for_choosing, for_the_figure
from hybridcbm.method.trained import Model
from hybridcbm.runtime.memo import Memo

NOT_MEASURED = (
    "Accuracy: not measured, since no picture could be held out. That takes a class with two "
    "pictures that are not copies or of one group."
)
_Z = float(norm.ppf(0.975))
_WHICH = {
    "test": "test pictures",
    "val": "validation pictures",
    "cross-validation": "pictures, cross-validated",
}
# scikit-learn's C, on embeddings whose spread has been brought to `_SPREAD`.
_STRENGTHS, _SPREAD = (1.0, 10.0, 100.0), 4
_recent = Memo(8)


@dataclass(frozen=True)
class Accuracy:
    """In percent, with a linear probe's on the same pictures, and the share marked for review.

    `left_out` counts the held-out pictures that the model learnt from, or from whose copies it did.
    `in_no_fold` counts those that cross-validation never held out. The figure says nothing of the
    `unmeasured_classes`.
    """

    split: str
    pictures: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    probe: float | None = None
    to_review: float | None = None
    left_out: int = 0
    in_no_fold: int = 0
    unmeasured_classes: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, report: dict[str, Any]) -> Self:
        """From a stored figure, or from a report that holds one."""
        own = {each.name: report[each.name] for each in fields(cls) if each.name in report}
        for name in ("accuracy_interval", "unmeasured_classes"):
            own[name] = tuple(own.get(name, ()))
        return cls(**own)

    @property
    def headline(self) -> str:
        low, high = self.accuracy_interval
        which = f"{self.pictures} {_WHICH.get(self.split, 'pictures')}"
        return f"Accuracy: {self.accuracy:.1f}% of {which} (95% interval {low:.1f} to {high:.1f})."

    @property
    def lines(self) -> list[str]:
        lines = [self.headline]
        if self.probe is not None:
            lines.append(f"A plain linear probe gets {self.probe:.1f}% of the same pictures.")
        if self.left_out:
            lines.append(
                f"Left out, as training pictures or their copies or siblings: {self.left_out}."
            )
        if self.in_no_fold:
            lines.append(
                f"Pictures that no fold held out, and that do not count: {self.in_no_fold}."
            )
        if names := self.unmeasured_classes:
            which = f"{len(names)} classes: {some(names)}" if len(names) > 1 else some(names)
            lines.append(f"With no held-out picture, the figure says nothing of {which}.")
        if self.to_review is not None:
            lines.append(f"Marked for a person to review: {self.to_review:.0f}% of the pictures.")
        return lines


def accuracy_of(model: Model, with_probe: bool = True) -> Accuracy | None:
    """None if no picture could be held out. A model without pictures may carry its figure."""
    if not model.data.has_pictures:
        stored = model.measured.get("accuracy")
        return Accuracy.from_json(stored) if stored else None
    if (held_out := for_the_figure(model)) is None:
        return None
    probe = own_probe_accuracy(model, held_out) if with_probe else None
    return replace(accuracy_on(model, held_out), probe=probe)


def accuracy_lines(model: Model) -> list[str]:
    accuracy = accuracy_of(model)
    return accuracy.lines if accuracy else [NOT_MEASURED]


def accuracy_on(model: Model, held_out: HeldOut) -> Accuracy:
    """Without the probe's figure."""
    pictures, share = held_out.pictures, float(held_out.is_right.mean())
    to_review = None
    if model.review_below is not None:
        to_review = 100 * float(held_out.judged(model).needs_review.mean())
    names, measured = model.data.class_names, set(pictures.labels.tolist())
    return Accuracy(
        split=held_out.method,
        pictures=len(pictures),
        accuracy=100 * share,
        # Copies tell no more than one of them does.
        accuracy_interval=wilson_interval(share, len(np.unique(pictures.groups))),
        to_review=to_review,
        left_out=held_out.left_out,
        in_no_fold=held_out.in_no_fold,
        unmeasured_classes=tuple(name for k, name in enumerate(names) if k not in measured),
    )


def with_figures(model: Model) -> Model:
    """The model, ready to be stored so that the probe is not fitted again."""
    held_out = for_the_figure(model) if model.data.has_pictures else None
    return with_probe_accuracy(model, held_out) if held_out else model


def as_stored(accuracy: Accuracy | None) -> dict[str, Any]:
    """The `measured` of a model that is about to lose its pictures."""
    return {"accuracy": asdict(accuracy)} if accuracy else {}


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The 95% interval of a share, in percent. It stays honest on a dozen pictures."""
    middle = share + _Z**2 / (2 * count)
    reach = _Z * np.sqrt(share * (1 - share) / count + (_Z / (2 * count)) ** 2)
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
    """The new accuracy, and whether it differs from the old by more than chance."""
    old, new = (accuracy_of(each, with_probe=False) for each in (before, after))
    if old is None or new is None:
        return new.headline if new else NOT_MEASURED
    verdict = "a" if is_measurable_change(before, after) else "no"
    return f"{new.headline} It was {old.accuracy:.1f}%: {verdict} measurable change."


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
    return f"{digest_of_data(model.data, with_phrases=False)} {settings}"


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
