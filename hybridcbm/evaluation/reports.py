"""All that `evaluate` reports: mistakes, reasons, names, and the length of the head."""

from collections import Counter
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from hybridcbm.concepts.lessons import chance_of
from hybridcbm.concepts.presence import directions
from hybridcbm.evaluation import nec
from hybridcbm.evaluation.accuracy import Accuracy, wilson_interval
from hybridcbm.evaluation.held_out import HeldOut, Trial
from hybridcbm.explain.contributions import explain
from hybridcbm.explain.sights import sights
from hybridcbm.model.bank import ConceptBank
from hybridcbm.model.data import picture_names
from hybridcbm.model.pictures import FeatureSet, joined
from hybridcbm.model.regions import tensor
from hybridcbm.model.scoring import stored_scores
from hybridcbm.model.trained import Model

_CALIBRATION_BINS, _MOST_EXPLAINED, _MOST_SAMPLED = 10, 500, 10_000


def full_report(model: Model, held_out: HeldOut, accuracy: Accuracy) -> dict[str, Any]:
    report = asdict(accuracy) | mistakes_report(model, held_out) | names_report(model, held_out)
    report |= reasons_report(model, held_out) | {"concepts": taught_report(model, held_out)}
    return report | (sparsity_report(model, held_out) if model.data.has_pictures else {})


def calibration_error(chances: np.ndarray, labels: np.ndarray) -> float:
    """The expected gap between confidence and accuracy, in percent, over equal-width bins."""
    confidence = chances.max(1)
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    gaps = np.bincount(bins, confidence - (chances.argmax(1) == labels))
    return 100 * float(np.abs(gaps).sum()) / len(labels)


def mistakes_report(model: Model, held_out: HeldOut) -> dict[str, Any]:
    """Each class's recall, every confusion, the commonest first, and every wrong picture."""
    names, pictures, is_right = model.data.class_names, held_out.pictures, held_out.is_right
    labels, predicted = pictures.labels, held_out.chances.argmax(1)
    counts = np.bincount(labels, minlength=len(names)).tolist()
    rights = np.bincount(labels[is_right], minlength=len(names)).tolist()
    confusions = Counter(
        zip(labels[~is_right].tolist(), predicted[~is_right].tolist(), strict=True)
    )
    places = picture_names(model.data) if pictures.files is None else {}
    return {
        "balanced_accuracy": 100
        * float(np.mean([r / n for r, n in zip(rights, counts, strict=True) if n])),
        "calibration_error": calibration_error(held_out.chances, labels),
        "nec": float((np.abs(model.head.weights) > nec.NON_ZERO).sum(1).mean()),
        "out_of_scope": _percent(model.out_of_scope(pictures.sample(_MOST_SAMPLED))),
        "wrong": [
            {
                "picture": str(pictures.file(row) or places.get(int(pictures.ids[row]), row)),
                "label": names[labels[row]],
                "taken_for": names[predicted[row]],
            }
            for row in np.flatnonzero(~is_right).tolist()
        ],
        "classes": [
            {
                "class": name,
                "pictures": count,
                "recall": 100 * right / count if count else None,
                "interval": wilson_interval(right / count, count) if count else None,
            }
            for name, count, right in zip(names, counts, rights, strict=True)
        ],
        "confusions": [
            {"class": names[label], "taken_for": names[other], "pictures": count}
            for (label, other), count in confusions.most_common()
        ],
    }


def reasons_report(model: Model, held_out: HeldOut) -> dict[str, float | None]:
    """How far the encoder's own check confirms the reasons for the predicted classes."""
    whys = [explain(sight) for sight in sights(model, _some(held_out, _MOST_EXPLAINED))]
    leading = np.array([bool(each.seen) for why in whys for each in why.reasons[:3]])
    in_favour = [sum(max(each.contribution, 0) for each in why.evidence) for why in whys]
    absent = [sum(each.contribution for each in why.absent) for why in whys]
    return {
        "confirmed_reasons": _percent(leading) if len(leading) else None,
        "seen_share": 100 * float(np.mean([why.seen_share for why in whys])),
        "absence_share": 100 * float(np.median(absent / np.maximum(in_favour, 1e-12))),
    }


def taught_report(model: Model, held_out: HeldOut) -> list[dict[str, Any]]:
    """Each taught concept's accuracy, on the held-out pictures for which the user gave an answer."""
    rows = []
    for lesson in model.decisions.lessons:
        verdicts: list[bool] = []
        for fit, _, pictures in held_out.trials:
            answered = pictures.take(np.isin(pictures.ids, list(lesson.answers)))
            if lesson.id in fit.bank.ids:
                bank = fit.bank.take([fit.bank.ids.index(lesson.id)])
                is_there = chance_of(bank[0], stored_scores(bank, answered)[:, 0]) >= 0.5
                verdicts += (
                    is_there == [lesson.answers[id].is_there for id in answered.ids.tolist()]
                ).tolist()
        accuracy = _percent(np.array(verdicts)) if verdicts else None
        rows.append({"concept": lesson.text, "pictures": len(verdicts), "accuracy": accuracy})
    return rows


def names_report(model: Model, held_out: HeldOut) -> dict[str, float | None]:
    """Means are weighted by contribution. A figure that cannot be measured is None."""
    bank, some = model.bank, _some(held_out, _MOST_SAMPLED)
    scores, name_scores = model.scores(some), stored_scores(_as_names(model, bank), some)
    weights = model.head.weights[model.head.logits(scores).argmax(1)]
    evidence = np.abs(weights * (scores - model.head.score_means)).sum(0)
    of_named = evidence * [each.is_dynamic and not each.is_unnamed for each in bank.entries]

    def mean_correlation(groups: np.ndarray) -> float | None:
        own, named = (_less_group_means(each, groups) for each in (scores, name_scores))
        scale = np.linalg.norm(own, axis=0) * np.linalg.norm(named, axis=0)
        counts = of_named * (scale > 0)
        values = (own * named).sum(0) / scale.clip(min=1e-20)
        return float(np.average(values, weights=counts)) if counts.any() else None

    names_only = [_names_only(model, each) for each in held_out.trials if len(each.train)]
    return {
        "mean_fidelity": mean_correlation(np.zeros(len(some))),
        "within_class_fidelity": mean_correlation(some.labels),
        "names_only_accuracy": _percent(np.concatenate(names_only)) if names_only else None,
        "dynamic_share": 100 * float(evidence @ bank.is_dynamic / evidence.sum())
        if evidence.any()
        else None,
    }


def sparsity_report(model: Model, held_out: HeldOut) -> dict[str, dict[str, float]]:
    """The NEC figures of this bank, and of as many random concepts."""
    rng, report = np.random.default_rng(model.config.seed), {}
    for name in ("bank", "random_bank"):
        right, reached = dict.fromkeys(nec.TARGETS, 0), []
        for (bank, _), train, pictures in held_out.trials:
            if name == "random_bank":
                bank = replace(
                    bank,
                    probes=tuple(
                        rng.standard_normal(len(each), np.float32) for each in bank.probes
                    ),
                )
            train = train.sample(_MOST_SAMPLED)
            seen, unseen = (tensor(stored_scores(bank, each)) for each in (train, pictures))
            found = nec.predictions_by_nec(
                seen, torch.tensor(train.labels).long(), torch.eye(len(bank)), unseen, nec.TARGETS
            )
            for target, (predicted, own) in found.items():
                right[target] += int((predicted == pictures.labels).sum())
                reached.append(own)
        percent = {target: 100 * count / len(held_out.pictures) for target, count in right.items()}
        report[name] = {
            "accuracy_at_nec_5": percent[nec.SHORT],
            "mean_accuracy_nec_5_to_30": float(np.mean(list(percent.values()))),
            "highest_nec_reached": max(reached),
        }
    return report


def _as_names(model: Model, bank: ConceptBank) -> ConceptBank:
    """Each learned concept becomes the name of the model's concept that it stands for."""
    projection = model.data.projection if model.has_regions else None
    names = directions(model.bank.name_vectors, model.data.reference).numpy()
    names = names @ projection.block_axes if projection else names
    name_of = dict(zip(model.bank.ids, names, strict=True))
    entries, probes = list(bank.entries), list(bank.probes)
    for at in bank.dynamic_indices:
        if bank[at].id in name_of and bank[at].origin != "grounded":
            entries[at] = replace(
                bank[at], view="blocks" if projection else "whole", reach=2 if projection else 1
            )
            probes[at] = name_of[bank[at].id]
    return replace(bank, entries=tuple(entries), probes=tuple(probes))


def _names_only(model: Model, trial: Trial) -> np.ndarray:
    """Which pictures are right with each concept swapped for its name, at the same mean and spread."""
    (bank, head), train = trial.fit, trial.train.sample(_MOST_SAMPLED)
    names = _as_names(model, bank)
    scores, name_scores = stored_scores(bank, train), stored_scores(names, train)
    stretch = scores.std(0) / np.maximum(name_scores.std(0), 1e-12)
    swapped = scores.mean(0) + stretch * (
        stored_scores(names, trial.pictures) - name_scores.mean(0)
    )
    return head.logits(swapped).argmax(1) == trial.pictures.labels


def _some(held_out: HeldOut, most: int) -> FeatureSet:
    return joined(
        [each.pictures.sample(max(1, most // len(held_out.trials))) for each in held_out.trials]
    )


def _less_group_means(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    scores = scores.copy()
    for group in np.unique(groups):
        scores[groups == group] -= scores[groups == group].mean(0)
    return scores


def _percent(values: np.ndarray) -> float:
    return 100 * float(values.mean())
