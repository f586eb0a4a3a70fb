"""All that `evaluate` reports: mistakes, reasons, names, and the length of the head."""

import json
from collections import Counter
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from hybridcbm.budgets import LARGE_SAMPLE, LEADING_REASONS, SMALL_SAMPLE
from hybridcbm.encoders.space import tensor
from hybridcbm.method.accuracy import Accuracy, ProbeFigures, set_figures, wilson_interval
from hybridcbm.method.bank import ConceptBank
from hybridcbm.method.data import picture_names
from hybridcbm.method.decisions import UNKNOWN, YES, Answers
from hybridcbm.method.explanation import explain, sights
from hybridcbm.method.held_out import HeldOut, Trial
from hybridcbm.method.lessons import chance_of
from hybridcbm.method.model import Fit, scores_of
from hybridcbm.method.pictures import FeatureSet, joined
from hybridcbm.method.trained import Model
from hybridcbm.published_settings import VlgCbm
from hybridcbm.workbench.evaluation import nec

_CALIBRATION_BINS = 10


def full_report(
    model: Model, held_out: HeldOut, accuracy: Accuracy, probe: ProbeFigures
) -> dict[str, Any]:
    """It holds only what JSON can. The NEC figures need the training pictures."""
    report = asdict(accuracy.beside(probe)) | mistakes_report(model, held_out)
    report |= names_report(model, held_out)
    report |= reasons_report(model, held_out) | {"concepts": taught_report(model, held_out)}
    if model.data.is_multi_label:
        own = set_figures(held_out.truth, held_out.chances)
        for label, row in enumerate(report["classes"]):
            for name in ("average_precision", "precision", "recall"):
                row[name] = own[name][label]
                row[f"probe_{name}"] = probe[name][label] if isinstance(probe, dict) else None
    elif model.data.has_pictures:
        report |= sparsity_report(model, held_out)
    return json.loads(json.dumps(report))


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The expected gap between confidence and accuracy, in percent, over equal-width bins."""
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return 100 * float(np.abs(np.bincount(bins, confidence - is_right)).sum()) / len(is_right)


def mistakes_report(model: Model, held_out: HeldOut) -> dict[str, Any]:
    """Each class's recall, every confusion, the commonest first, and every wrong picture."""
    classes, wrong = _recall_by_class(model, held_out), _wrong_pictures(model, held_out)
    confusions = Counter((each["label"], each["taken_for"]) for each in wrong)
    recalls = [each["recall"] for each in classes if each["pictures"]]
    return {
        "balanced_accuracy": float(np.mean(recalls)),
        "calibration_error": calibration_error(held_out.confidence, held_out.is_right),
        "nec": float((np.abs(model.head.weights) > VlgCbm.NON_ZERO).sum(1).mean()),
        "out_of_scope": _percent(held_out.judged().out_of_scope),
        "wrong": wrong,
        "classes": classes,
        "confusions": [
            {"class": name, "taken_for": other, "pictures": count}
            for (name, other), count in confusions.most_common()
        ],
    }


def reasons_report(model: Model, held_out: HeldOut) -> dict[str, float | None]:
    """How far the encoder's own check confirms the reasons for the predicted classes."""
    whys = [explain(sight) for sight in sights(model, _some(held_out, SMALL_SAMPLE))]
    leading = np.array([bool(each.seen) for why in whys for each in why.reasons[:LEADING_REASONS]])
    in_favour = [sum(max(each.contribution, 0) for each in why.evidence) for why in whys]
    absent = [sum(each.contribution for each in why.absent) for why in whys]
    return {
        "confirmed_reasons": _percent(leading) if len(leading) else None,
        "seen_share": 100 * float(np.mean([why.seen_share for why in whys])),
        "absence_share": 100 * float(np.median(absent / np.maximum(in_favour, 1e-12))),
    }


def taught_report(model: Model, held_out: HeldOut) -> list[dict[str, Any]]:
    """Each taught concept's accuracy, on the held-out pictures that have an answer for it."""
    lessons = {each.id: each for each in model.decisions.lessons}
    verdicts: dict[str, list[bool]] = {id: [] for id in lessons}
    for fit, _, pictures in held_out.trials:
        bank = fit.bank.take(at for at, each in enumerate(fit.bank.entries) if each.calibration)
        for concept, scores in zip(
            bank.entries, scores_of(bank, fit.layout, pictures).T, strict=True
        ):
            said = Answers.of(lessons[concept.id].answers).about(pictures.ids)
            is_right = (chance_of(concept, scores) >= 0.5) == (said == YES)
            verdicts[concept.id] += is_right[said != UNKNOWN].tolist()
    return [
        {
            "concept": lessons[id].text,
            "pictures": len(own),
            "accuracy": _percent(np.array(own)) if own else None,
        }
        for id, own in verdicts.items()
    ]


def names_report(model: Model, held_out: HeldOut) -> dict[str, float | None]:
    """Means are weighted by contribution. A figure that cannot be measured is None."""
    bank, some = model.bank, _some(held_out, LARGE_SAMPLE)
    scores, name_scores = model.scores(some), _as_names(model, model.fit).scores(some)
    weights = model.head.weights[model.head.logits(scores).argmax(1)]
    evidence = np.abs(weights * (scores - model.head.score_means)).sum(0)
    of_named = evidence * [each.is_dynamic and not each.is_unnamed for each in bank.entries]

    def mean_correlation(groups: np.ndarray) -> float | None:
        own, named = (_less_group_means(each, groups) for each in (scores, name_scores))
        scale = np.linalg.norm(own, axis=0) * np.linalg.norm(named, axis=0)
        counts = of_named * (scale > 0)
        values = (own * named).sum(0) / scale.clip(min=1e-20)
        return float(np.average(values, weights=counts)) if counts.any() else None

    names_only = None
    if model.data.has_pictures and not model.data.is_multi_label:
        names_only = _percent(
            np.concatenate([_names_only(model, each) for each in held_out.trials])
        )
    of_dynamic = float(evidence[bank.is_dynamic].sum())
    return {
        "mean_fidelity": mean_correlation(np.zeros(len(some))),
        "within_class_fidelity": mean_correlation(some.labels),
        "names_only_accuracy": names_only,
        "dynamic_share": 100 * of_dynamic / float(evidence.sum()) if evidence.any() else None,
    }


def sparsity_report(model: Model, held_out: HeldOut) -> dict[str, dict[str, float]]:
    """The NEC figures of the model's concepts, and of as many random ones."""
    rng = np.random.default_rng(model.config.seed)

    def at_random(bank: ConceptBank) -> ConceptBank:
        lots = rng.standard_normal(bank.probes.shape, np.float32)
        return replace(bank, probes=lots * (bank.probes != 0))

    banks = [trial.fit.bank for trial in held_out.trials]
    return {
        "bank": _nec_figures(held_out, banks),
        "random_bank": _nec_figures(held_out, list(map(at_random, banks))),
    }


def _nec_figures(held_out: HeldOut, banks: list[ConceptBank]) -> dict[str, float]:
    # Folds share the points of one path, so that they take no longer than a test split does.
    path_length = VlgCbm.PATH_LENGTH // len(banks)
    right, reached = dict.fromkeys(VlgCbm.NECS, 0), [0.0]
    for trial, bank in zip(held_out.trials, banks, strict=True):
        if len(bank) == 0:
            continue
        train = trial.train.sample(LARGE_SAMPLE)
        seen, unseen = (
            tensor(scores_of(bank, trial.fit.layout, each)) for each in (train, trial.pictures)
        )
        labels, as_they_are = torch.tensor(train.labels).long(), torch.eye(len(bank))
        found = nec.predictions_by_nec(seen, labels, as_they_are, unseen, VlgCbm.NECS, path_length)
        for target, (predicted, its_nec) in found.items():
            right[target] += int((predicted == trial.pictures.labels).sum())
            reached.append(its_nec)
    percent = {target: 100 * count / len(held_out.pictures) for target, count in right.items()}
    return {
        "accuracy_at_nec_5": percent[VlgCbm.SHORT_NEC],
        "mean_accuracy_nec_5_to_30": float(np.mean(list(percent.values()))),
        "highest_nec_reached": max(reached),
    }


def _recall_by_class(model: Model, held_out: HeldOut) -> list[dict[str, Any]]:
    rows, pictures = [], held_out.pictures
    for label, name in enumerate(model.data.class_names):
        is_own, is_right = held_out.truth[:, label], held_out.found[:, label]
        row = {"class": name, "pictures": int(is_own.sum()), "recall": None, "interval": None}
        if is_own.any():
            share, distinct = float(is_right[is_own].mean()), len(set(pictures.groups[is_own]))
            row |= {"recall": 100 * share, "interval": wilson_interval(share, distinct)}
        rows.append(row)
    return rows


def _wrong_pictures(model: Model, held_out: HeldOut) -> list[dict[str, str]]:
    """A picture goes by its file, or else by its place in the model."""
    pictures, places = held_out.pictures, picture_names(model.data)
    return [
        {
            "picture": pictures.path(row) or places.get(int(pictures.ids[row]), f"input {row}"),
            **dict(zip(("label", "taken_for"), held_out.given_and_found(row), strict=True)),
        }
        for row in np.flatnonzero(~held_out.is_right).tolist()
    ]


def _as_names(model: Model, fit: Fit) -> Fit:
    """The fit, with each learned concept as the name of the model's concept that it stands for."""
    name_of = dict(zip(model.bank.ids, model.bank.name_vectors, strict=True))
    bank, probes = fit.bank, fit.bank.probes.astype(np.float32)
    rows = [
        i for i in bank.dynamic_indices if bank[i].id in name_of and bank[i].origin != "grounded"
    ]
    if rows:
        names = fit.layout.probes_of(np.stack([name_of[bank[row].id] for row in rows])).numpy()
        probes[rows] = np.pad(names, ((0, 0), (0, probes.shape[1] - names.shape[1])))
    return fit._replace(bank=replace(bank, probes=probes))


def _names_only(model: Model, trial: Trial) -> np.ndarray:
    """Which pictures are right if names stand in for concepts, at their mean and spread."""
    names, train = _as_names(model, trial.fit), trial.train.sample(LARGE_SAMPLE)
    scores, name_scores = trial.fit.scores(train), names.scores(train)
    stretch = scores.std(0) / np.maximum(name_scores.std(0), 1e-12)
    centred = names.scores(trial.pictures) - name_scores.mean(0)
    return names.head.logits(scores.mean(0) + stretch * centred).argmax(1) == trial.pictures.labels


def _some(held_out: HeldOut, most: int) -> FeatureSet:
    share = max(1, most // len(held_out.trials))
    return joined([trial.pictures.sample(share) for trial in held_out.trials])


def _less_group_means(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    scores = scores.copy()
    for group in np.unique(groups):
        scores[groups == group] -= scores[groups == group].mean(0)
    return scores


def _percent(values: np.ndarray) -> float:
    return 100 * float(values.mean())
