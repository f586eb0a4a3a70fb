"""What `evaluate` reports of a model: on its own held-out pictures, or on others."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from hybridcbm.data.class_matching import match_classes
from hybridcbm.data.embedding import embed_listing, with_labels
from hybridcbm.data.readers.folders import plain_split
from hybridcbm.data.readers.groups import with_remembered_groups
from hybridcbm.data.readers.listing import Listing
from hybridcbm.data.splits import with_copy_groups
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import tensor
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, first_few
from hybridcbm.method.accuracy import (
    HeldOut,
    ProbeFigures,
    Trial,
    accuracy_on,
    held_out_for_accuracy,
    own_probe_accuracy,
    probe_accuracy,
    set_figures,
    wilson_interval,
)
from hybridcbm.method.data import SPLITS, picture_names
from hybridcbm.method.decisions import UNKNOWN, YES
from hybridcbm.method.explanation import LEADING_REASONS, explain, sights
from hybridcbm.method.lessons import chance_of
from hybridcbm.method.model import Fit, scores_of
from hybridcbm.method.pictures import NO_CLASS, FeatureSet, concatenate
from hybridcbm.method.trained import Model
from hybridcbm.workbench.evaluation.nec import PATH_LENGTH, effective_concepts, predictions_by_nec

log = logging.getLogger(__name__)
Report = dict[str, Any]
"""Figures by the keys that docs/reference.md lists. Shares are in percent."""
_FITTED_ON = 10_000
_FIGURES = {
    "balanced_accuracy": "Balanced accuracy: {:.1f}%",
    "calibration_error": "Expected calibration error: {:.1f}%",
    "out_of_scope": "Flagged as out of scope: {:.1f}%",
    "confirmed_reasons": "Leading reasons confirmed in the picture: {:.0f}%",
    "seen_share": "Evidence in favour that was seen: {:.0f}%",
    "absence_share": "Evidence in favour from absences (median): {:.0f}%",
    "nec": "Non-zero weights a class (NEC): {:.1f}",
    "mean_fidelity": "Mean fidelity of the learned concepts' names: {:.2f}",
    "within_class_fidelity": "The same within classes: {:.2f}",
    "names_only_accuracy": "Accuracy with each learned concept replaced by its name: {:.1f}%",
    "dynamic_share": "Evidence from learned concepts: {:.0f}%",
}


def evaluate_held_out(model: Model, details: bool) -> Report:
    """The report on the model's own held-out pictures. The `details` take longer."""
    if not model.data.has_pictures or (held_out := held_out_for_accuracy(model)) is None:
        raise HybridCBMError(
            "This model holds no pictures that could be held out, so it has nothing to be "
            "measured on.",
            "Give --data, with other labelled pictures.",
        )
    return _report(held_out, own_probe_accuracy(model, held_out), details)


def evaluate_listing(
    model: Model,
    listing: Listing,
    classes: Sequence[Class],
    embedder: Embedder,
    details: bool,
    embeddings: np.ndarray | None = None,
) -> Report:
    """The report on the listing's most held-out split, or on all of it.

    `embeddings` stand in for its pictures. Files that are skipped are added to the listing.
    """
    splits = {example.split for example in listing.examples if not example.is_guessed}
    if not splits:
        raise HybridCBMError(f"{listing.source} has only a model's guesses, which test nothing.")
    split = next((split for split in reversed(SPLITS) if split in splits), None)
    pictures = _encode_split(model, listing, classes, split, embedder, embeddings)
    unseen = _never_learnt_from(model, pictures)
    if len(unseen) == 0:
        raise HybridCBMError(
            f"The model learnt from all {len(pictures)} pictures of {listing.source}, or from "
            "copies of them, so they cannot test it.",
            "Without --data, `evaluate` gives its accuracy on held-out pictures.",
        )
    trial = Trial(model.fit, model.training_pictures, unseen)
    held_out = HeldOut(model, "test", [trial], left_out=len(pictures) - len(unseen))
    probe = probe_accuracy(model, held_out) if model.data.has_pictures else None
    # Whatever their folder is called, these are no training pictures.
    name = split or plain_split(Path(listing.source).name)
    return _report(held_out, probe, details) | {"split": name if name in ("val", "test") else "all"}


def _encode_split(
    model: Model,
    listing: Listing,
    classes: Sequence[Class],
    split: str | None,
    embedder: Embedder,
    embeddings: np.ndarray | None,
) -> FeatureSet:
    """The split's pictures that a person put into one of the model's classes."""
    data, rows = model.data, []
    label_of = match_classes(classes, data, listing.source) | {"": NO_CLASS}
    # Where a picture may have several classes, to find none is an answer too.
    examples = listing.examples + (listing.others if data.is_multi_label else [])
    for row, example in enumerate(examples):
        if example.split != split or example.is_guessed:
            continue
        if example.code in label_of:
            rows.append(row)
        else:
            listing.skip(example.picture, f"the model has no class {example.code!r}")
    if guessed := sum(example.is_guessed for example in examples):
        log.warning("%d pictures are where a model put them, so they are left out.", guessed)
    if unknown := [entry.name for entry in classes if entry.code not in label_of]:
        log.warning("Unknown to the model, and left out of the figures: %s.", first_few(unknown))
    if not any(examples[row].code for row in rows):
        raise HybridCBMError(
            f"{listing.source} has none of the model's classes, which are "
            f"{first_few(data.class_names)}."
        )
    chosen = replace(listing, examples=[examples[row] for row in rows])
    chosen = with_remembered_groups(chosen, data.group_by)
    given = None if embeddings is None else embeddings[rows]
    projection = data.projection if model.has_regions else None
    chosen, pictures = embed_listing(chosen, embedder, projection, given)
    listing.skipped = chosen.skipped
    pictures = with_labels(pictures, chosen.examples, label_of, data.class_ids)
    if data.is_multi_label:
        pictures = pictures.with_targets(len(data.class_names)).once_each()
    return pictures.normalised() if model.normalises else pictures


def _never_learnt_from(model: Model, pictures: FeatureSet) -> FeatureSet:
    """The pictures that neither are nor belong with a training picture or a concept's example."""
    train = model.training_pictures
    learnt = [part for part in (train, model.decisions.examples) if part is not None]
    if not model.has_regions:
        learnt = [part.without_regions() for part in learnt]
    together = concatenate([*learnt, pictures])
    groups = with_copy_groups(together, np.zeros(len(together), bool)).groups
    learnt_groups, groups = np.split(groups, [len(together) - len(pictures)])
    # The model's own held-out pictures may be known to belong with one through a third.
    known = model.data.pictures
    tainted = known.ids[np.isin(known.groups, train.groups)]
    if model.data.left_behind is not None:
        tainted = np.append(tainted, model.data.left_behind)
    is_seen = np.isin(groups, learnt_groups) | np.isin(pictures.ids, tainted)
    return replace(pictures, groups=groups).take(~is_seen)


def _report(held_out: HeldOut, probe: ProbeFigures, details: bool) -> Report:
    data = held_out.model.data
    report = asdict(accuracy_on(held_out.model, held_out).beside(probe))
    report |= mistakes(held_out) | {"concepts": _taught_concepts(held_out)}
    if data.is_multi_label:
        figures = set_figures(held_out.truth, held_out.chances)
        for label, row in enumerate(report["classes"]):
            for key in ("average_precision", "precision", "recall"):
                row[key] = figures[key][label]
                row[f"probe_{key}"] = probe[key][label] if isinstance(probe, dict) else None
    if details:
        report |= detailed_figures(held_out)
        if data.has_pictures and not data.is_multi_label:
            report |= {
                "bank": _at_fixed_nec(held_out),
                "random_bank": _at_fixed_nec(held_out, True),
            }
    return json.loads(json.dumps(report))  # Tuples become lists, as in `--json`.


def mistakes(held_out: HeldOut) -> Report:
    """Each class's recall, every confusion with the commonest first, and every wrong picture."""
    data, pictures = held_out.model.data, held_out.pictures
    classes, wrong, places = [], [], picture_names(data)
    for name, truth, found in zip(
        data.class_names, held_out.truth.T, held_out.found.T, strict=True
    ):
        recall = _percent(found[truth])
        distinct = len(set(pictures.groups[truth]))
        interval = None if recall is None else wilson_interval(recall / 100, distinct)
        classes.append(
            {"class": name, "pictures": int(truth.sum()), "recall": recall, "interval": interval}
        )
    confusions = Counter[tuple[str, str]]()
    for row in np.flatnonzero(~held_out.is_right).tolist():
        picture = pictures.path(row) or places.get(pictures.ids[row], f"input {row}")
        label, answer = held_out.given_and_found(row)
        wrong.append({"picture": picture, "label": label, "taken_for": answer})
        confusions[label, answer] += 1
    return {
        "classes": classes,
        "balanced_accuracy": pd.DataFrame(classes)["recall"].mean(),
        "wrong": wrong,
        "confusions": [
            {"class": label, "taken_for": answer, "pictures": count}
            for (label, answer), count in confusions.most_common()
        ],
    }


def _taught_concepts(held_out: HeldOut) -> list[Report]:
    """Each taught concept's accuracy, on the held-out pictures that have an answer for it."""
    rows = []
    for lesson in held_out.model.decisions.lessons:
        is_right = []
        for fit, _, pictures in held_out.trials:
            if lesson.id in fit.bank.ids:
                alone = fit.take([fit.bank.ids.index(lesson.id)])
                is_found = chance_of(alone.bank[0], alone.scores(pictures)[:, 0]) >= 0.5
                answers = lesson.answers.about(pictures.ids)
                is_right += list((is_found == (answers == YES))[answers != UNKNOWN])
        rows.append(
            {"concept": lesson.text, "pictures": len(is_right), "accuracy": _percent(is_right)}
        )
    return rows


def detailed_figures(held_out: HeldOut) -> Report:
    """Calibration, sparsity, and how far the reasons and their names can be trusted."""
    model = held_out.model
    whys = list(map(explain, sights(model, _sample(held_out, 200))))
    absence_shares = [
        sum(term.contribution for term in why.absent)
        / max(sum(term.contribution for term in why.evidence if term.contribution > 0), 1e-12)
        for why in whys
    ]
    return name_figures(held_out) | {
        "calibration_error": calibration_error(held_out.confidence, held_out.is_right),
        "nec": effective_concepts(model.head.weights),
        "out_of_scope": _percent(held_out.judged().out_of_scope),
        "confirmed_reasons": _percent(
            [bool(term.seen) for why in whys for term in why.reasons[:LEADING_REASONS]]
        ),
        "seen_share": _percent([why.seen_share for why in whys]),
        "absence_share": 100 * float(np.median(absence_shares)),
    }


def figure_lines(report: Report) -> list[str]:
    """A line for each of the `detailed_figures` that could be measured."""
    return [line.format(report[key]) for key, line in _FIGURES.items() if report[key] is not None]


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The expected gap between confidence and accuracy, in percent, over ten equal bins."""
    bins = np.minimum(10 * confidence, 9).astype(int)
    return 100 * float(abs(np.bincount(bins, confidence - is_right)).sum()) / len(is_right)


def name_figures(held_out: HeldOut) -> Report:
    """How well the learned concepts' names follow them, weighted by contribution."""
    model, pictures = held_out.model, _sample(held_out, _FITTED_ON)
    bank, head, scores = model.bank, model.head, model.scores(pictures)
    name_scores = _names_for_concepts(model, model.fit).scores(pictures)
    evidence = abs(head.weights[head.logits(scores).argmax(1)] * (scores - head.score_means)).sum(0)
    is_named = [concept.is_dynamic and not concept.is_unnamed for concept in bank.entries]

    def fidelity(groups: np.ndarray) -> float | None:
        frames = map(pd.DataFrame, (scores, name_scores))
        own, named = (frame - frame.groupby(groups).transform("mean") for frame in frames)
        correlations = own.corrwith(named)
        weights = evidence * is_named * correlations.notna()
        return float((correlations * weights).sum() / weights.sum()) if weights.any() else None

    can_swap = model.data.has_pictures and not model.data.is_multi_label
    return {
        "mean_fidelity": fidelity(np.zeros(len(pictures))),
        "within_class_fidelity": fidelity(pictures.labels),
        "names_only_accuracy": _names_only_accuracy(held_out) if can_swap else None,
        "dynamic_share": _percent(bank.is_dynamic, evidence) if evidence.any() else None,
    }


def _names_for_concepts(model: Model, fit: Fit) -> Fit:
    """The fit, with each learned concept replaced by its name in the model."""
    name_of = dict(zip(model.bank.ids, model.bank.name_vectors, strict=True))
    probes = fit.bank.probes.astype(np.float32)
    for probe, concept in zip(probes, fit.bank.entries, strict=True):
        if concept.is_dynamic and concept.id in name_of and concept.origin != "grounded":
            (name,) = fit.layout.probes_of(name_of[concept.id][None]).numpy()
            probe[:] = np.pad(name, (0, len(probe) - len(name)))
    return fit._replace(bank=replace(fit.bank, probes=probes))


def _names_only_accuracy(held_out: HeldOut) -> float | None:
    """The accuracy if names stand in for the concepts, at their mean and spread."""
    predicted = []
    for trial in held_out.trials:
        names, train = (
            _names_for_concepts(held_out.model, trial.fit),
            trial.train.sample(_FITTED_ON),
        )
        scores, name_scores = trial.fit.scores(train), names.scores(train)
        stretch = scores.std(0) / np.maximum(name_scores.std(0), 1e-12)
        centred = names.scores(trial.pictures) - name_scores.mean(0)
        predicted.extend(names.head.logits(scores.mean(0) + stretch * centred).argmax(1))
    return _percent(held_out.pictures.labels == predicted)


def _at_fixed_nec(held_out: HeldOut, at_random: bool = False) -> Report:
    """VLG-CBM's figures for the model's concepts, or for as many random ones."""
    rng = np.random.default_rng(held_out.model.config.seed)
    # Folds share the points of one path, so that they take no longer than a test split does.
    path_length = PATH_LENGTH // len(held_out.trials)
    targets, right, reached = range(5, 31, 5), np.zeros(6), 0.0
    for trial in held_out.trials:
        bank, train, test = trial.fit.bank, trial.train.sample(_FITTED_ON), trial.pictures
        if len(bank) == 0:
            continue
        if at_random:
            probes = rng.standard_normal(bank.probes.shape, np.float32)
            bank = replace(bank, probes=probes * (bank.probes != 0))
        seen, unseen = (tensor(scores_of(bank, trial.fit.layout, part)) for part in (train, test))
        labels, identity = torch.tensor(train.labels).long(), torch.eye(len(bank))
        found = predictions_by_nec(seen, labels, identity, unseen, targets, path_length)
        predicted, necs = zip(*found.values(), strict=True)
        right, reached = right + (test.labels == predicted).sum(1), max(reached, *necs)
    accuracies = 100 * right / len(held_out.pictures)
    return {
        "accuracy_at_nec_5": accuracies[0],
        "mean_accuracy_nec_5_to_30": accuracies.mean(),
        "highest_nec_reached": reached,
    }


def _sample(held_out: HeldOut, most: int) -> FeatureSet:
    return concatenate(
        [trial.pictures.sample(most // len(held_out.trials)) for trial in held_out.trials]
    )


def _percent(values: Any, weights: np.ndarray | None = None) -> float | None:
    """The mean in percent, or None if there are no values."""
    return 100 * float(np.average(values, weights=weights)) if len(values) else None
