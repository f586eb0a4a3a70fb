"""Wrong labels, classes that the model cannot tell apart, and classes that need pictures."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

from hybridcbm.budgets import LARGE_SAMPLE, PICTURES_SHOWN, SAMPLE
from hybridcbm.encoders.space import unit
from hybridcbm.method.data import FEW_PICTURES, picture_names
from hybridcbm.method.held_out import HeldOut, Trial
from hybridcbm.method.pictures import original
from hybridcbm.method.trained import Model
from hybridcbm.workbench.audit.finding import Check, Finding, Shown, counted, finding_id, short_name

# Two classes cannot be told apart if this share of their pictures is taken for the other one.
_CONFUSED_FROM = 0.1
# A label is doubted if another class is this many times as likely.
_ODDS = 3
_POOR_RECALL = 0.7


def check_labels(
    model: Model, held_out: HeldOut | None
) -> tuple[Check, dict[str, tuple[int, int]]]:
    """The check, and by finding's id each doubted picture's id with the class suggested for it."""
    if held_out is None:
        return Check(not_checked=["Labels: no picture can be held out to check them."]), {}
    pictures, chances, data = held_out.pictures, held_out.chances, model.data
    labels, answers, names = pictures.labels, chances.argmax(1), picture_names(data)
    confusions = _confusions(held_out)
    is_confused = _cannot_tell_apart(confusions)
    odds = _evidence(held_out)
    is_doubted = (odds > np.log(_ODDS)) & ~is_confused[labels, answers]
    is_doubted &= ~np.isin(pictures.ids, list(model.decisions.relabels))

    check, suggestions = Check(), {}
    for row in np.flatnonzero(is_doubted)[np.argsort(-odds[is_doubted])][:SAMPLE].tolist():
        id, label, answer = int(pictures.ids[row]), labels[row], int(answers[row])
        name, was, suggested = names[id], data.class_names[label], data.class_names[answer]
        fields = {"picture": name, "label": was, "suggested": suggested}
        text = f"{short_name(name)} is labelled {was}, but looks like {suggested}."
        finding = Finding(
            "mislabelled",
            finding_id("label", id, data.class_ids[label]),
            text,
            fields | {"probability": round(float(chances[row, answer]), 3)},
            [Shown(original(pictures, row), None, text)],
        )
        check.findings.append(finding)
        suggestions[finding.id] = id, answer
    if not suggestions:
        check.clean.append(f"No label is in doubt, of the {len(labels)} that were checked.")
    check.findings += _confused_pairs(model, held_out, is_confused) + _thin_classes(model, held_out)
    if is_confused.any():
        check.not_checked.append(
            "Whether labels are swapped between classes that the model cannot tell apart."
        )
    if unanswered := len(
        np.setdiff1d(
            np.concatenate([own.ids[own.is_confirmed] for own in data.splits.values()]),
            pictures.ids,
        )
    ):
        check.not_checked.append(
            f"The labels of {counted(unanswered, 'picture')} that cannot be held out, as a copy of "
            "a training picture or all that its class has."
        )
    return check, suggestions


def _confusions(held_out: HeldOut) -> np.ndarray:
    """Labels by answers. A group of copies counts as one picture."""
    pictures, class_count = held_out.pictures, held_out.chances.shape[1]
    _, groups, sizes = np.unique(pictures.groups, return_inverse=True, return_counts=True)
    counts = np.zeros((class_count, class_count))
    np.add.at(counts, (pictures.labels, held_out.chances.argmax(1)), 1 / sizes[groups])
    return counts


def _cannot_tell_apart(confusions: np.ndarray) -> np.ndarray:
    """Classes by classes. A wrong label or two makes no pair confused, however small it is."""
    mixed_up, right = confusions + confusions.T, confusions.diagonal()
    np.fill_diagonal(mixed_up, 0)
    return mixed_up - 2 > _CONFUSED_FROM * (mixed_up + right + right[:, None])


def _evidence(held_out: HeldOut) -> np.ndarray:
    """For each picture, the log odds that the model's answer is right and the label is wrong.

    A linear probe is asked too, since it makes other mistakes than the model. Both must prefer the
    answer, and their odds count for less the more often they are wrong.
    """
    labels, answers = held_out.pictures.labels, held_out.chances.argmax(1)
    rows, odds, trust = np.arange(len(labels)), [], 1.0
    for chances in (held_out.chances, np.concatenate(list(map(_probe_chances, held_out.trials)))):
        logs = np.log(chances + 1e-30)
        odds.append(logs[rows, answers] - logs[rows, labels])
        trust *= float((chances.argmax(1) == labels).mean())
    return np.where(np.min(odds, 0) > 0, trust * np.mean(odds, 0), 0)


def _probe_chances(trial: Trial) -> np.ndarray:
    class_count = len(trial.fit.head.bias)
    if len(trial.pictures) == 0:
        return np.zeros((0, class_count))
    train = trial.train.without_regions().even_sample(LARGE_SAMPLE)
    rows = unit(train.vectors)
    mean, scale = rows.mean(0), np.sqrt(rows.var(0).sum()) + 1e-9
    with warnings.catch_warnings(action="ignore"):  # It warns of many classes, and of slow ends.
        probe = LogisticRegression(C=5, class_weight="balanced")
        probe.fit((rows - mean) / scale, train.labels)
    return probe.predict_proba((unit(trial.pictures.vectors) - mean) / scale)


def _confused_pairs(model: Model, held_out: HeldOut, is_confused: np.ndarray) -> list[Finding]:
    data, pictures, found = model.data, held_out.pictures, []
    answers, names = held_out.chances.argmax(1), data.class_names
    for pair in np.argwhere(np.triu(is_confused)).tolist():
        one, other = (data.class_names[label] for label in pair)
        is_theirs = np.isin(pictures.labels, pair)
        wrong = np.flatnonzero(is_theirs & np.isin(answers, pair) & ~held_out.is_right)
        text = (
            f"The model cannot tell {one} from {other}: it takes {len(wrong)} of their "
            f"{is_theirs.sum()} pictures for the other class."
        )
        fields = {"classes": [one, other], "pictures": int(is_theirs.sum()), "mistakes": len(wrong)}
        shown = [
            Shown(
                original(pictures, row),
                None,
                f"{names[pictures.labels[row]]}, taken for {names[answers[row]]}",
            )
            for row in wrong[:PICTURES_SHOWN]
        ]
        id = finding_id("confused", sorted(data.class_ids[label] for label in pair))
        found.append(Finding("confused", id, text, fields, shown))
    return sorted(found, key=lambda each: -each.fields["mistakes"] / each.fields["pictures"])


def _thin_classes(model: Model, held_out: HeldOut) -> list[Finding]:
    data, is_right, found = model.data, held_out.is_right, []
    for label, count in enumerate(np.bincount(model.training_pictures.labels).tolist()):
        own, name = is_right[held_out.pictures.labels == label], data.class_names[label]
        recall = round(100 * float(own.mean())) if len(own) else None
        if count < FEW_PICTURES or (recall is not None and recall < 100 * _POOR_RECALL):
            right = "none could be held out" if recall is None else f"{recall}% of them are right"
            text = f"{name} has {counted(count, 'training picture')}, and {right}."
            fields = {"class": name, "pictures": count, "recall": recall}
            found.append(
                Finding("needs_pictures", finding_id("thin", data.class_ids[label]), text, fields)
            )
    return sorted(found, key=lambda each: (each.fields["recall"] or 0, each.fields["pictures"]))
