"""The one accuracy that every front end shows."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np
from scipy.stats import norm

from hybridcbm.evaluation.held_out import HeldOut, for_the_figure
from hybridcbm.evaluation.probe import own_probe_accuracy, with_probe_accuracy
from hybridcbm.model.classes import some
from hybridcbm.model.trained import Model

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
        is_unsure = held_out.chances.max(1) < model.review_below
        to_review = 100 * float((is_unsure | model.out_of_scope(pictures)).mean())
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
