"""Wrong labels, classes that cannot be told apart or need pictures, copies and stray pictures."""

import warnings
from itertools import compress

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix

from hybridcbm.data.copies import copy_pairs
from hybridcbm.encoders.space import unit
from hybridcbm.limits import PICTURES_SHOWN
from hybridcbm.method.accuracy import HeldOut, Trial
from hybridcbm.method.data import FEW_PICTURES, SPLIT_NAMES, named_pictures, picture_names
from hybridcbm.method.pictures import original_file
from hybridcbm.workbench.audit.checks import (
    Evidence,
    Finding,
    Illustration,
    Note,
    Results,
    finding_id,
)
from hybridcbm.workbench.audit.wording import say

_MOST_FINDINGS = 2000


def find_wrong_labels(evidence: Evidence) -> Results:
    """Doubted labels, the likeliest first, and then the confused and the thin classes."""
    if (held_out := evidence.held_out) is None:
        yield Note("few for labels")
        return
    data, pictures, chances = evidence.model.data, held_out.pictures, held_out.chances
    labels, answers, names = pictures.labels, chances.argmax(1), picture_names(data)
    is_confused, odds = _cannot_tell_apart(held_out), _log_odds(held_out)
    is_doubted = (odds > np.log(3)) & ~is_confused[labels, answers]
    is_doubted &= ~np.isin(pictures.ids, list(evidence.model.decisions.relabels))
    for row in np.flatnonzero(is_doubted)[np.argsort(-odds[is_doubted])][:_MOST_FINDINGS]:
        id, label, answer = int(pictures.ids[row]), labels[row], int(answers[row])
        fields = {
            "picture": names[id],
            "label": data.class_names[label],
            "suggested": data.class_names[answer],
            "probability": round(float(chances[row, answer]), 3),
        }
        shown = Illustration(original_file(pictures, row), None, say("mislabelled", **fields))
        finding = finding_id("label", id, data.class_ids[label])
        yield Finding("mislabelled", finding, ["mislabelled"], fields, [shown], (id, answer))
    if not is_doubted.any():
        yield Note("no doubt", {"count": len(labels)})

    pairs = [_confused_pair(held_out, pair) for pair in np.argwhere(np.triu(is_confused))]
    yield from sorted(pairs, key=lambda pair: -pair.fields["mistakes"] / pair.fields["pictures"])
    if pairs:
        yield Note("swapped")
    yield from _thin_classes(held_out)
    confirmed = np.concatenate([split.ids[split.is_confirmed] for split in data.splits.values()])
    if count := len(np.setdiff1d(confirmed, pictures.ids)):
        yield Note("unanswered", {"count": count})


def _cannot_tell_apart(held_out: HeldOut) -> np.ndarray:
    """Classes by classes: whether a tenth of their pictures are taken for the other one.

    A group of copies counts as one picture, and a wrong label or two makes no pair confused.
    """
    pictures, chances = held_out.pictures, held_out.chances
    _, groups, sizes = np.unique(pictures.groups, return_inverse=True, return_counts=True)
    counts = confusion_matrix(
        pictures.labels,
        chances.argmax(1),
        labels=range(chances.shape[1]),
        sample_weight=1 / sizes[groups],
    )
    mixed_up, right = counts + counts.T, counts.diagonal()
    np.fill_diagonal(mixed_up, 0)
    return mixed_up - 2 > 0.1 * (mixed_up + right + right[:, None])


def _log_odds(held_out: HeldOut) -> np.ndarray:
    """For each picture, the log odds that the model's answer is right and the label is wrong.

    A linear probe is asked too, since it makes other mistakes than the model. Both must prefer the
    answer, and their odds count for less the more often they are wrong.
    """
    labels, answers = held_out.pictures.labels, held_out.chances.argmax(1)
    by_probe = np.concatenate(list(map(_probe_chances, held_out.trials)))
    logs, rows = np.log(np.stack([held_out.chances, by_probe]) + 1e-30), range(len(labels))
    odds = logs[:, rows, answers] - logs[:, rows, labels]
    trust = (logs.argmax(2) == labels).mean(1).prod()
    return trust * odds.mean(0) * (odds.min(0) > 0)


def _probe_chances(trial: Trial) -> np.ndarray:
    train = trial.train.even_sample(10_000)
    rows = unit(train.vectors)
    mean, scale = rows.mean(0), np.sqrt(rows.var(0).sum()) + 1e-9
    with warnings.catch_warnings(action="ignore"):  # It warns of many classes, and of slow ends.
        probe = LogisticRegression(C=5, class_weight="balanced")
        probe.fit((rows - mean) / scale, train.labels)
    return probe.predict_proba((unit(trial.pictures.vectors) - mean) / scale)


def _confused_pair(held_out: HeldOut, pair: np.ndarray) -> Finding:
    data, pictures = held_out.model.data, held_out.pictures
    is_theirs = np.isin(pictures.labels, pair)
    wrong = np.flatnonzero(is_theirs & held_out.found[:, pair].any(1) & ~held_out.is_right)
    fields = {
        "classes": [data.class_names[label] for label in pair],
        "pictures": int(is_theirs.sum()),
        "mistakes": len(wrong),
    }
    shown = [
        Illustration(
            original_file(pictures, row), None, say("mistake", names=held_out.given_and_found(row))
        )
        for row in wrong[:PICTURES_SHOWN]
    ]
    id = finding_id("confused", sorted(data.class_ids[label] for label in pair))
    return Finding("confused", id, ["confused"], fields, shown)


def _thin_classes(held_out: HeldOut) -> list[Finding]:
    """The classes with few pictures or under 70% right, the worst first."""
    data, is_right, findings = held_out.model.data, held_out.is_right, []
    for label, count in enumerate(np.bincount(held_out.model.training_pictures.labels).tolist()):
        own = is_right[held_out.pictures.labels == label]
        recall = round(100 * own.mean()) if len(own) else None
        if count < FEW_PICTURES or (recall is not None and recall < 70):
            fields = {"class": data.class_names[label], "pictures": count, "recall": recall}
            sentences = ["thin", "recall" if len(own) else "no recall"]
            id = finding_id("thin", data.class_ids[label])
            findings.append(Finding("needs_pictures", id, sentences, fields))
    return sorted(findings, key=lambda thin: (thin.fields["recall"] or 0, thin.fields["pictures"]))


def find_duplicates(evidence: Evidence) -> Results:
    """Pairs of copies, those across classes or splits first. The others flatter no figure."""
    data, findings = evidence.model.data, []
    pictures, names = data.pictures, named_pictures(data)
    splits = [name for name, split in data.splits.items() for _ in split.ids]
    truth = pictures.truth(len(data.class_names))
    is_first = pictures.labels == truth.argmax(1)  # A picture has a row for each of its classes.
    once = pictures.take(is_first)
    pairs = copy_pairs(once.vectors, once.sketches, once.patches, evidence.pipeline.runtime.device)
    for pair in np.flatnonzero(is_first)[pairs]:
        fields = {
            "pictures": [names[row][1] for row in pair],
            "labels": [" and ".join(compress(data.class_names, truth[row])) for row in pair],
            "splits": [splits[row] for row in pair],
        }
        shown = [
            Illustration(
                original_file(pictures, row),
                None,
                say("copy", picture=name, label=label, split=SPLIT_NAMES[split]),
            )
            for row, name, label, split in zip(pair, *fields.values(), strict=True)
        ]
        fields["captions"] = captions = [picture.caption for picture in shown]
        id = finding_id("copy", sorted(pictures.ids[pair].tolist()), sorted(captions))
        sentences = ["duplicate", "leak"] if any(_crossings(fields)) else ["duplicate"]
        findings.append(Finding("duplicates", id, sentences, fields, shown))
    findings.sort(key=lambda finding: _crossings(finding.fields), reverse=True)
    yield from findings[:_MOST_FINDINGS]
    if not findings:
        yield Note("no duplicate")
    elif "leak" not in findings[0].sentences:
        yield Note("no leak", {"count": len(findings)})


def _crossings(pair: dict[str, list[str]]) -> list[bool]:
    """Whether two copies differ in their labels, and in their splits."""
    return [len(set(pair[name])) > 1 for name in ("labels", "splits")]


def find_outliers(evidence: Evidence) -> Results:
    """The pictures to which the model itself would answer "none of these"."""
    data = evidence.model.data
    pictures, names = data.pictures, named_pictures(data)
    rows = np.flatnonzero(evidence.model.out_of_scope(pictures))
    for row in rows[:_MOST_FINDINGS]:
        id, name = names[row]
        fields = {"picture": name, "label": data.class_names[pictures.labels[row]]}
        shown = Illustration(original_file(pictures, row), None, say("outlier", **fields))
        yield Finding("outliers", finding_id("stray", id), ["outlier"], fields, [shown])
    if len(rows) == 0:
        yield Note("no outlier")
