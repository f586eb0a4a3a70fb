"""Which pictures measure a model, the one accuracy that it has on them, and a linear probe's."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import TypeAdapter
from scipy.stats import binomtest, norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, precision_recall_fscore_support
from sklearn.multiclass import OneVsRestClassifier

from hybridcbm.language.classes import first_few
from hybridcbm.method.data import ENOUGH_HELD_OUT, digest_of_data
from hybridcbm.method.model import Fit
from hybridcbm.method.pictures import FeatureSet, concatenate
from hybridcbm.method.trained import Judged, Model
from hybridcbm.runtime.cache import Memo

NOT_MEASURED = (
    "Accuracy: not measured, since no picture could be held out. That takes a class with two "
    "pictures that are not copies or of one group."
)
_WHICH = {
    "test": "test pictures",
    "val": "validation pictures",
    "cross-validation": "pictures, cross-validated",
}
ProbeFigures = float | dict[str, Any] | None
"""Its accuracy or, for pictures of several classes, its `set_figures`."""
_recent_probes = Memo(8)


class Trial(NamedTuple):
    """A fit, all the model's training pictures, and the pictures that this fit is tried on."""

    fit: Fit
    all_train: FeatureSet
    pictures: FeatureSet

    @property
    def train(self) -> FeatureSet:
        """Those that this fit learnt from."""
        return self.all_train.take(~np.isin(self.all_train.groups, self.pictures.groups))


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A model's answers on pictures that it did not learn from. `method` is a key of `_WHICH`.

    `left_out` counts the pictures that were meant for this, but that the model learnt from.
    `in_no_fold` counts the training pictures that cross-validation never held out.
    """

    model: Model
    method: str
    trials: Sequence[Trial]
    left_out: int = 0
    in_no_fold: int = 0

    @cached_property
    def pictures(self) -> FeatureSet:
        return concatenate([trial.pictures for trial in self.trials])

    @property
    def distinct(self) -> int:
        """The number of pictures, with a group of copies as one: they tell no more than it does."""
        return len(set(self.pictures.groups))

    @cached_property
    def logits(self) -> np.ndarray:
        return np.concatenate([trial.fit.logits(trial.pictures) for trial in self.trials])

    @cached_property
    def chances(self) -> np.ndarray:
        return self.model.chances(self.logits)

    @cached_property
    def found(self) -> np.ndarray:
        return self.model.found(self.logits)

    @cached_property
    def truth(self) -> np.ndarray:
        return self.pictures.truth(self.logits.shape[1])

    @property
    def confidence(self) -> np.ndarray:
        return self.model.confidence(self.logits)

    def judged(self) -> Judged:
        return self.model.judged(self.pictures.vectors, self.logits)

    @property
    def is_right(self) -> np.ndarray:
        return (self.found == self.truth).all(1)

    def given_and_found(self, row: int) -> tuple[str, str]:
        """The picture's labels and the model's answers, in words."""
        names = np.array(self.model.data.class_names, object)
        given, found = (" and ".join(names[marks[row]]) for marks in (self.truth, self.found))
        return given or "no class", found or "no class"


def held_out_for_accuracy(model: Model) -> HeldOut | None:
    """The test split, or else the validation pictures and the folds. None if there are none."""
    test, left_out = _never_seen(model, "test", model.data.unseen("test"))
    if test:
        return HeldOut(model, "test", [Trial(model.fit, model.training_pictures, test)], left_out)
    return _without_test(model, with_val=True, left_out=left_out)


def held_out_for_tuning(model: Model) -> HeldOut | None:
    """The pictures on which settings may be chosen: no test picture, nor one that stands for it."""
    return _without_test(model, with_val=bool(model.data.splits["test"] or not model.folds))


def _without_test(model: Model, with_val: bool, left_out: int = 0) -> HeldOut | None:
    """The validation pictures if they are wanted, and the folds' unless those are enough."""
    data, train = model.data, model.training_pictures
    val, seen = _never_seen(model, "val", data.validation(model.config.shots, model.config.seed))
    trials = [Trial(model.fit, train, val)] if val and with_val else []
    if not model.folds or (trials and len(val) >= ENOUGH_HELD_OUT):
        return HeldOut(model, "val", trials, left_out + seen) if trials else None
    known = data.with_others(train) if data.is_multi_label else train
    known = known.take(known.is_confirmed).once_each()
    folds = [Trial(fit, train, known.take(np.isin(known.ids, ids))) for ids, fit in model.folds]
    in_no_fold = len(known) - sum(len(trial.pictures) for trial in folds)
    return HeldOut(model, "cross-validation", folds + trials, left_out + seen, in_no_fold)


def _never_seen(model: Model, split: str, pictures: FeatureSet) -> tuple[FeatureSet, int]:
    """The pictures, less the groups that taught a concept, and how many of the split are lost."""
    pictures = pictures.once_each()
    if examples := model.decisions.examples:
        used = pictures.groups[np.isin(pictures.ids, examples.ids)]
        pictures = pictures.take(~np.isin(pictures.groups, used))
    return pictures, max(0, len(model.data.splits[split].once_each()) - len(pictures))


@dataclass(frozen=True)
class Accuracy:
    """An accuracy in percent, a linear probe's on the same pictures, and the share to review.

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
        """The accuracy of a stored figure, or of a report that holds one."""
        return TypeAdapter(cls).validate_python(report)

    def beside(self, probe: ProbeFigures) -> Self:
        """The accuracy with the probe's figures."""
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
            gets = " and ".join(f"{share:.1f}%" for share in figures if share is not None)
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
            which = (
                f"{len(names)} classes: {first_few(names)}" if len(names) > 1 else first_few(names)
            )
            lines.append(f"With no held-out picture, the figure says nothing of {which}.")
        if self.to_review is not None:
            lines.append(f"Marked for a person to review: {self.to_review:.0f}% of the pictures.")
        return lines


def accuracy_of(model: Model, with_probe: bool = True) -> Accuracy | None:
    """The model's accuracy, which one without pictures may carry. None if it is not measured."""
    if not model.data.has_pictures:
        stored = model.measured.get("accuracy")
        return Accuracy.from_json(stored) if stored else None
    if (held_out := held_out_for_accuracy(model)) is None:
        return None
    probe = own_probe_accuracy(model, held_out) if with_probe else None
    return accuracy_on(model, held_out).beside(probe)


def accuracy_lines(model: Model) -> list[str]:
    accuracy = accuracy_of(model)
    return accuracy.lines if accuracy else [NOT_MEASURED]


def accuracy_on(model: Model, held_out: HeldOut) -> Accuracy:
    """The accuracy on these pictures, without the probe's."""
    share, names = float(held_out.is_right.mean()), np.array(model.data.class_names, object)
    to_review = None
    if model.review_below is not None:
        to_review = 100 * float(held_out.judged().needs_review.mean())
    by_class = set_figures(held_out.truth, held_out.chances) if model.data.is_multi_label else {}
    return Accuracy(
        split=held_out.method,
        pictures=len(held_out.pictures),
        accuracy=100 * share,
        accuracy_interval=wilson_interval(share, held_out.distinct),
        to_review=to_review,
        left_out=held_out.left_out,
        in_no_fold=held_out.in_no_fold,
        unmeasured_classes=tuple(names[~held_out.truth.any(0)]),
        mean_average_precision=by_class.get("mean_average_precision"),
    )


def set_figures(truth: np.ndarray, chances: np.ndarray) -> dict[str, Any]:
    """Figures in percent, for pictures of several classes. What no picture can show is None."""
    found = chances > 0.5
    precision, recall, *_ = precision_recall_fscore_support(truth, found, zero_division=np.nan)
    with warnings.catch_warnings(action="ignore"):  # It warns of a class that has no picture.
        averages = average_precision_score(truth, chances, average=None)
    averages[~truth.any(0)] = np.nan
    by_class = {"average_precision": averages, "precision": precision, "recall": recall}
    return {
        "accuracy": 100 * float((truth == found).all(1).mean()),
        "mean_average_precision": 100 * float(np.nanmean(averages)) if truth.any() else 0.0,
        **{name: np.ma.masked_invalid(100 * own).tolist() for name, own in by_class.items()},
    }


def as_stored(accuracy: Accuracy | None) -> dict[str, Any]:
    """The `measured` of a model that is about to lose its pictures."""
    return {"accuracy": asdict(accuracy)} if accuracy else {}


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The 95% interval of a share, in percent. It stays honest on a dozen pictures."""
    low, high = binomtest(round(share * count), count).proportion_ci(method="wilson")
    return 100 * float(low), 100 * float(high)


def paired_change(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """The change in accuracy on the same pictures, and half its 95% interval, in points.

    The inputs say which pictures were right. This is Agresti and Min's interval, which does not
    shrink to nothing when few pictures change.
    """
    gained, lost, count = (after & ~before).sum(), (before & ~after).sum(), len(before) + 2
    reach = norm.ppf(0.975) * np.sqrt(gained + lost + 1 - (gained - lost) ** 2 / count) / count
    return 100 * float(gained - lost) / len(before), 100 * float(reach)


def is_measurable_change(before: Model, after: Model) -> bool:
    """Whether the accuracies differ by more than chance, on the held-out pictures of both."""
    old, new = held_out_for_accuracy(before), held_out_for_accuracy(after)
    if old is None or new is None:
        return False
    shared, in_old, in_new = np.intersect1d(old.pictures.ids, new.pictures.ids, return_indices=True)
    if len(shared) == 0:
        return False
    change, reach = paired_change(old.is_right[in_old], new.is_right[in_new])
    return abs(change) > reach


def change_line(before: Model, after: Model) -> str:
    """The new accuracy, and whether it differs from the old by more than chance."""
    old, new = (accuracy_of(model, with_probe=False) for model in (before, after))
    if old is None or new is None:
        return new.headline if new else NOT_MEASURED
    verdict = "a" if is_measurable_change(before, after) else "no"
    return f"{new.headline} It was {old.accuracy:.1f}%: {verdict} measurable change."


def probe_accuracy(model: Model, held_out: HeldOut) -> ProbeFigures:
    """In percent, that of L2 logistic regression on the embeddings. None for a very large set.

    Its strength is the one that does best on the pictures on which settings may be chosen.
    """
    # Beyond this, the probe would take many times as long as the model.
    if len(model.training_pictures) * len(model.data.class_names) > 8_000_000:
        return None
    if (chooser := held_out_for_tuning(model)) is None:
        return _probe_figures(held_out, 10)
    tried = {strength: _probe_figures(chooser, strength) for strength in (1, 10, 100)}
    is_multi_label = model.data.is_multi_label
    best = max(
        tried, key=lambda c: tried[c]["mean_average_precision"] if is_multi_label else tried[c]
    )
    return _probe_figures(held_out, best) if held_out.method == "test" else tried[best]


def own_probe_accuracy(model: Model, held_out: HeldOut) -> ProbeFigures:
    """The probe's on the model's own held-out pictures. No edit changes it, so it is kept."""
    return _keyed_probe_accuracy(model, held_out)[1]


def with_figures(model: Model) -> Model:
    """The model, ready to be stored so that the probe is not fitted again."""
    if model.data.has_pictures and (held_out := held_out_for_accuracy(model)):
        return replace(model, measured={"probe": _keyed_probe_accuracy(model, held_out)})
    return model


def _keyed_probe_accuracy(model: Model, held_out: HeldOut) -> list[Any]:
    """A key of all that the probe depends on, and its figures."""
    settings = model.config.shots, model.config.seed, len(model.folds), len(held_out.pictures)
    key = f"{digest_of_data(model.data, with_phrases=False)} {settings}"
    stored_key, figures = model.measured.get("probe") or (None, None)
    # A probe of only the pictures that a large model carries would be no fair baseline.
    if stored_key != key and model.data.left_behind is None:
        figures = _recent_probes.get(key, lambda: probe_accuracy(model, held_out))
    return [key, figures]


def _probe_figures(held_out: HeldOut, strength: float) -> Any:
    """`strength` is scikit-learn's C, on embeddings whose spread has been brought to 4."""
    data, chances = held_out.model.data, []
    for trial in held_out.trials:
        probe = LogisticRegression(C=strength, max_iter=200)
        if data.is_multi_label:
            probe = OneVsRestClassifier(probe)
            trial = trial._replace(all_train=data.with_others(trial.all_train))
        train = trial.train.once_each()
        rows = train.vectors.astype(np.float32)
        mean, scale = rows.mean(0), 4 / max(np.sqrt(rows.var(0).sum()), 1e-12)
        with warnings.catch_warnings(action="ignore"):  # It warns of many classes, and slow ends.
            probe.fit((rows - mean) * scale, train.targets if data.is_multi_label else train.labels)
        chances.append(own := np.zeros((len(trial.pictures), len(data.class_names))))
        own[:, probe.classes_] = probe.predict_proba((trial.pictures.vectors - mean) * scale)
    if data.is_multi_label:
        return set_figures(held_out.truth, np.vstack(chances))
    return 100 * float((np.vstack(chances).argmax(1) == held_out.pictures.labels).mean())
