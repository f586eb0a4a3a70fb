"""Concepts that are learnt from a user's answers: "this picture shows it, and that one does not"."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import Tensor

from hybridcbm.model.bank import PATCH_REACH, Concept, ConceptBank, combined, empty_bank
from hybridcbm.model.decisions import Box, Decisions, Lesson
from hybridcbm.model.pictures import FeatureSet, joined
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import View, from_bytes, tensor
from hybridcbm.model.scoring import best_mean, stored_scores
from hybridcbm.model.space import unit

# A trait of the subject as a whole is read from this many patches, and leans this far towards it.
_TRAIT_REACH, _TOWARDS_SUBJECT = 32, 0.6
# A small mark is assumed only if it does this much better on the examples that are left out.
_CLEARLY_BETTER = 0.05
_MOST_OF_A_KIND, _TRIALS, _ROUNDS_OF_A_MARK = 150, 4, 3


@dataclass(frozen=True, eq=False)
class _Examples:
    """`inside` marks the regions in which each picture's answer is to be looked for."""

    regions: Tensor
    inside: Tensor
    is_there: np.ndarray

    def take(self, rows: np.ndarray) -> "_Examples":
        return _Examples(self.regions[rows], self.inside[rows], self.is_there[rows])

    def pooled(self, probe: Tensor, reach: int) -> Tensor:
        """Each picture's mean of the regions that match best."""
        matches = (self.regions @ probe).masked_fill(~self.inside, -torch.inf)
        best = torch.zeros_like(self.inside).scatter_(
            1, matches.topk(min(reach, matches.shape[1])).indices, True
        )
        shares = F.normalize((best & self.inside).float(), p=1)
        return (shares[:, None] @ self.regions)[:, 0]


def taught_bank(problem: Problem) -> ConceptBank:
    """A concept for each lesson that has answers of both kinds among the pictures in view."""
    banks = [learn_lesson(problem, lesson) for lesson in problem.decisions.lessons]
    return combined([empty_bank(problem.data.space.width), *banks])


def learn_lesson(problem: Problem, lesson: Lesson) -> ConceptBank:
    """Its `fidelity` is the area under the ROC curve on examples that were left out."""
    variant = lesson.text, tuple(lesson.answers.items())
    return problem.once(f"lesson {lesson.id}", lambda: _learn(problem, lesson), variant)


def subject_direction(pictures: FeatureSet) -> Tensor:
    """What the patches in the middle of these pictures have, and those at their rim lack.

    A patch that matches it is on the subject, wherever in its own picture it lies.
    """
    assert pictures.patches is not None
    usual = from_bytes(pictures.patches[:: len(pictures) // _MOST_OF_A_KIND + 1]).mean(0)
    is_middle = _inside((0.29, 0.29, 0.71, 0.71), len(usual))
    is_rim = ~_inside((0.07, 0.07, 0.93, 0.93), len(usual))
    return F.normalize(
        usual[is_middle].mean(0) - usual[is_rim].sum(0) / is_rim.sum().clamp(min=1), dim=0
    )


def chance_of(concept: Concept, scores: np.ndarray) -> np.ndarray:
    """That a taught concept is there, from its scores."""
    assert concept.calibration
    return expit(concept.calibration[0] * scores + concept.calibration[1])


def with_answers(
    scores: Tensor,
    bank: ConceptBank,
    pictures: FeatureSet,
    decisions: Decisions,
    rng: np.random.Generator,
) -> Tensor:
    """In half of the pictures, the user's answers replace the scores, as a correction will."""
    lessons, scores = {each.id: each for each in decisions.lessons}, scores.clone()
    corrected = (
        [(row, id) for row, id in enumerate(pictures.ids.tolist()) if rng.random() < 0.5]
        if lessons
        else []
    )
    for column, concept in enumerate(bank.entries):
        if concept.id in lessons and concept.levels:
            answers = lessons[concept.id].answers
            known = [
                (row, concept.levels[answers[id].is_there])
                for row, id in corrected
                if id in answers
            ]
            if known:
                rows, levels = zip(*known, strict=True)
                scores[list(rows), column] = torch.tensor(levels)
    return scores


def _learn(problem: Problem, lesson: Lesson) -> ConceptBank:
    pictures = _answered(problem, lesson)
    answers = [lesson.answers[id] for id in pictures.ids.tolist()]
    is_there = np.array([answer.is_there for answer in answers], bool)
    if is_there.all() or not is_there.any():
        return empty_bank(problem.data.space.width)
    view: View = "patches" if problem.has_regions else "whole"
    regions = problem.blind(pictures.regions().of(view), view)
    inside = torch.stack([_inside(answer.box, regions.shape[1]) for answer in answers])
    examples = _Examples(regions, inside, is_there)

    reaches = [_TRAIT_REACH, PATCH_REACH] if problem.has_regions else [1]
    if problem.has_regions and (lesson.starts_from is not None or not inside.all()):
        reaches.reverse()  # A box, or a discovered part, says that it is in one place.
    trials = [_left_out_scores(problem, lesson, examples, pictures, reach) for reach in reaches]
    areas = [None if each is None else float(roc_auc_score(is_there, each)) for each in trials]
    best = -1 if (areas[-1] or 0) > (areas[0] or 0) + _CLEARLY_BETTER else 0
    probe = _probe(problem, lesson, examples, reaches[best])
    scores = trials[best]
    if scores is None:
        scores = best_mean(regions @ probe[:, None], reaches[best])[:, 0].numpy()
    concept = Concept(
        lesson.text,
        (),
        "taught",
        areas[best],
        None if areas[best] is None else "examples",
        id=lesson.id,
        view=view,
        reach=reaches[best],
        calibration=_calibration(scores, is_there),
    )
    name = lesson.name_vector[None]
    bank = ConceptBank((concept,), unit(name), name.astype(np.float16), (probe.numpy(),))
    fitted = stored_scores(bank, pictures)[:, 0]
    levels = float(fitted[~is_there].mean()), float(fitted[is_there].mean())
    return bank.changed(0, replace(concept, levels=levels, classes=_showing(problem, bank, levels)))


def _answered(problem: Problem, lesson: Lesson) -> FeatureSet:
    """The pictures in view that have an answer: not those that a fold holds out."""
    ids, extra = np.fromiter(lesson.answers, np.int64), problem.decisions.examples
    sets = [problem.data.splits["train"]]
    if extra is not None:
        hidden = [] if problem.left_out is None else problem.left_out.ids
        extra = extra.take(~np.isin(extra.ids, [*hidden, *sets[0].ids[np.isin(sets[0].ids, ids)]]))
        sets.append(extra if problem.has_regions else replace(extra, patches=None, blocks=None))
    pictures = joined([each.take(np.isin(each.ids, ids)) for each in sets])
    kinds = np.array([lesson.answers[id].is_there for id in pictures.ids.tolist()], np.int64)
    return replace(pictures, labels=kinds, guessed=None).few_shot(_MOST_OF_A_KIND, 0)


def _probe(problem: Problem, lesson: Lesson, examples: _Examples, reach: int) -> Tensor:
    if reach == _TRAIT_REACH:
        subject = problem.once("subject", lambda: subject_direction(problem.data.splits["train"]))
        trait = _difference(examples.pooled(subject, reach), examples.is_there)
        return F.normalize(problem.blind(trait + _TOWARDS_SUBJECT * subject, "patches"), dim=0)
    probe = _difference(
        examples.pooled(examples.regions[0, 0], len(examples.inside.T)), examples.is_there
    )
    if lesson.starts_from is not None and len(lesson.starts_from) == len(probe):
        probe = F.normalize(probe + 2 * F.normalize(tensor(lesson.starts_from), dim=0), dim=0)
    for _ in range(_ROUNDS_OF_A_MARK if reach > 1 else 0):
        probe = F.normalize(
            probe + _difference(examples.pooled(probe, reach), examples.is_there), dim=0
        )
    return probe


def _difference(features: Tensor, is_there: np.ndarray) -> Tensor:
    """The unit direction of a ridge regression from the features to the answers."""
    features, wanted = features - features.mean(0), tensor(is_there) - float(is_there.mean())
    products = features @ features.T
    products.diagonal().add_(products.diagonal().mean() + 1e-9)
    return F.normalize(features.T @ torch.linalg.solve(products, wanted), dim=0)


def _left_out_scores(
    problem: Problem, lesson: Lesson, examples: _Examples, pictures: FeatureSet, reach: int
) -> np.ndarray | None:
    """Each example's score by a probe that did not see it. None if there are too few to tell."""
    folds = pictures.folds(_TRIALS, 0)
    if (folds < 0).any():
        return None

    def scores_by(probe: Tensor) -> np.ndarray:
        return best_mean(examples.regions @ probe[:, None], reach)[:, 0].numpy()

    usual, scores = scores_by(_probe(problem, lesson, examples, reach)), np.zeros(len(folds))
    for fold in np.unique(folds):
        own = scores_by(_probe(problem, lesson, examples.take(folds != fold), reach))
        # Probes differ in their level, which must not pass for a difference between pictures.
        scores[folds == fold] = (own - own.mean() + usual.mean())[folds == fold]
    return scores


def _calibration(scores: np.ndarray, is_there: np.ndarray) -> tuple[float, float]:
    """Platt's scaling. It never turns the scores over, however badly they did."""
    mean, spread = float(scores.mean()), float(scores.std()) + 1e-9
    fitted = LogisticRegression().fit((scores[:, None] - mean) / spread, is_there)
    slope = max(float(fitted.coef_[0, 0]), 0.01) / spread
    return slope, float(fitted.intercept_[0]) - slope * mean


def _showing(problem: Problem, bank: ConceptBank, levels: tuple[float, float]) -> tuple[int, ...]:
    """The classes whose pictures mostly show the concept, or else the one that shows it most."""
    some = problem.data.splits["train"].few_shot(max(1, _MOST_OF_A_KIND // problem.class_count), 0)
    means = np.bincount(some.labels, stored_scores(bank, some)[:, 0]) / np.bincount(some.labels)
    return tuple(np.flatnonzero(means >= min(np.mean(levels), means.max())).tolist())


def _inside(box: Box | None, regions: int) -> Tensor:
    """The cells of a square grid whose middles are in the box, and at least the nearest one."""
    side = math.isqrt(regions)
    middles = (torch.arange(side) + 0.5) / side
    left, top, right, bottom = box or (0, 0, 1, 1)

    def between(low: float, high: float) -> Tensor:
        gaps = (middles - (low + high) / 2).abs()
        return gaps <= max((high - low) / 2, float(gaps.min()))

    return (between(top, bottom)[:, None] & between(left, right)).flatten()
