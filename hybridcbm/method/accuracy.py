"""The one accuracy that every front end shows, and the linear probe's that stands beside it."""

import warnings
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.multiclass import OneVsRestClassifier

from hybridcbm.budgets import VALUES_AT_ONCE
from hybridcbm.language.classes import some
from hybridcbm.method.data import TrainingData, digest_of_data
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
ProbeFigures = float | dict[str, Any] | None
"""Its accuracy or, for pictures of several classes, its `set_figures`."""


@dataclass(frozen=True)
class Accuracy:
    """In percent, with a linear probe's on the same pictures, and the share marked for review.

    `left_out` counts the held-out pictures that the model learnt from, or from whose copies it did.
    `in_no_fold` counts those that cross-validation never held out. The figure says nothing of the
    `unmeasured_classes`. A picture of several classes is right if just those are found, and then
    there is a mean average precision too.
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
    mean_average_precision: float | None = None
    probe_mean_average_precision: float | None = None

    @classmethod
    def from_json(cls, report: dict[str, Any]) -> Self:
        """From a stored figure, or from a report that holds one."""
        own = {each.name: report[each.name] for each in fields(cls) if each.name in report}
        for name in ("accuracy_interval", "unmeasured_classes"):
            own[name] = tuple(own.get(name, ()))
        return cls(**own)

    def beside(self, probe: "ProbeFigures") -> Self:
        if not isinstance(probe, dict):
            return replace(self, probe=probe)
        mean = probe["mean_average_precision"]
        return replace(self, probe=probe["accuracy"], probe_mean_average_precision=mean)

    @property
    def headline(self) -> str:
        low, high = self.accuracy_interval
        which = f"{self.pictures} {_WHICH.get(self.split, 'pictures')}"
        figure = f"{self.accuracy:.1f}% of {which} (95% interval {low:.1f} to {high:.1f})."
        if self.mean_average_precision is None:
            return f"Accuracy: {figure}"
        return f"Mean average precision: {self.mean_average_precision:.1f}%. All right: {figure}"

    @property
    def lines(self) -> list[str]:
        lines = [self.headline]
        if self.probe is not None:
            figures = (self.probe_mean_average_precision, self.probe)
            gets = " and ".join(f"{each:.1f}%" for each in figures if each is not None)
            lines.append(f"A plain linear probe gets {gets} of the same pictures.")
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
    return accuracy_on(model, held_out).beside(probe)


def accuracy_lines(model: Model) -> list[str]:
    accuracy = accuracy_of(model)
    return accuracy.lines if accuracy else [NOT_MEASURED]


def accuracy_on(model: Model, held_out: HeldOut) -> Accuracy:
    """Without the probe's figure."""
    pictures, share = held_out.pictures, float(held_out.is_right.mean())
    to_review = None
    if model.review_below is not None:
        to_review = 100 * float(held_out.judged().needs_review.mean())
    names, is_measured = model.data.class_names, held_out.truth.sum(0)
    by_class = set_figures(held_out.truth, held_out.chances) if model.data.is_multi_label else {}
    return Accuracy(
        split=held_out.method,
        pictures=len(pictures),
        accuracy=100 * share,
        # Copies tell no more than one of them does.
        accuracy_interval=wilson_interval(share, len(np.unique(pictures.groups))),
        to_review=to_review,
        left_out=held_out.left_out,
        in_no_fold=held_out.in_no_fold,
        unmeasured_classes=tuple(name for k, name in enumerate(names) if not is_measured[k]),
        mean_average_precision=by_class.get("mean_average_precision"),
    )


def set_figures(truth: np.ndarray, chances: np.ndarray) -> dict[str, Any]:
    """In percent, for pictures of several classes. What a class has no picture to show is None."""
    found = chances > 0.5
    right = (truth & found).sum(0).tolist()

    def shares_of(counts: np.ndarray) -> list[float | None]:
        pairs = zip(right, counts.tolist(), strict=True)
        return [100 * some / count if count else None for some, count in pairs]

    averages = [
        100 * float(average_precision_score(own, chance)) if own.any() else None
        for own, chance in zip(truth.T, chances.T, strict=True)
    ]
    return {
        "accuracy": 100 * float((truth == found).all(1).mean()),
        "mean_average_precision": float(np.mean([e for e in averages if e is not None] or [0])),
        "average_precision": averages,
        "precision": shares_of(found.sum(0)),
        "recall": shares_of(truth.sum(0)),
    }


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


def probe_accuracy(model: Model, held_out: HeldOut) -> ProbeFigures:
    """In percent, of L2 logistic regression on the embeddings. None for a very large set.

    Its strength is the one that does best on the pictures on which settings may be chosen.
    """
    # Beyond this, the probe would take many times as long as the model.
    if len(model.training_pictures) * len(model.data.class_names) > VALUES_AT_ONCE:
        return None
    if (chooser := for_choosing(model)) is None:
        return _accuracy(held_out, _STRENGTHS[1])
    tried = {strength: _accuracy(chooser, strength) for strength in _STRENGTHS}
    merits = {
        k: v["mean_average_precision"] if isinstance(v, dict) else v for k, v in tried.items()
    }
    best = max(merits, key=merits.__getitem__)
    return _accuracy(held_out, best) if held_out.method == "test" else tried[best]


def own_probe_accuracy(model: Model, held_out: HeldOut) -> ProbeFigures:
    """On the model's own held-out pictures. No edit changes it, so it is worked out only once."""
    key, stored = _key(model, held_out), model.measured.get("probe")
    # A probe of the pictures that a large model carries would be no fair baseline.
    if (stored and stored[0] == key) or model.data.left_behind is not None:
        return stored and stored[1]
    return _recent.get(key, lambda: probe_accuracy(model, held_out))


def with_probe_accuracy(model: Model, held_out: HeldOut) -> Model:
    figure = [_key(model, held_out), own_probe_accuracy(model, held_out)]
    return replace(model, measured={"probe": figure})


def _key(model: Model, held_out: HeldOut) -> str:
    settings = model.config.shots, model.config.seed, len(model.folds), len(held_out.pictures)
    return f"{digest_of_data(model.data, with_phrases=False)} {settings}"


def _accuracy(held_out: HeldOut, strength: float) -> Any:
    data = held_out.model.data
    chances = np.concatenate([_probe_chances(data, trial, strength) for trial in held_out.trials])
    if data.is_multi_label:
        return set_figures(held_out.truth, chances)
    return 100 * float((chances.argmax(1) == held_out.pictures.labels).mean())


def _probe_chances(data: TrainingData, trial: Trial, strength: float) -> np.ndarray:
    train = data.with_others(trial.all_train) if data.is_multi_label else trial.all_train
    train = trial._replace(all_train=train.without_regions()).train.once_each()
    rows = train.vectors.astype(np.float32)
    mean, scale = rows.mean(0), _SPREAD / max(np.sqrt(rows.var(0).sum()), 1e-12)
    with warnings.catch_warnings(action="ignore"):  # It warns of many classes, and of slow ends.
        probe = LogisticRegression(C=strength, max_iter=200)
        probe = OneVsRestClassifier(probe) if data.is_multi_label else probe
        probe.fit((rows - mean) * scale, train.targets if data.is_multi_label else train.labels)
    chances = np.zeros((len(trial.pictures), len(data.class_names)))
    chances[:, probe.classes_] = probe.predict_proba((trial.pictures.vectors - mean) * scale)
    return chances
