"""Concepts that are learnt from a user's answers: "this picture shows it, and that one doesn't"."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit
from torch import Tensor

from hybridcbm.budgets import SMALL_SAMPLE
from hybridcbm.encoders.space import tensor, unit
from hybridcbm.method.bank import REACH, Concept, ConceptBank, combined
from hybridcbm.method.decisions import UNKNOWN, YES, Answers, Decisions, Lesson
from hybridcbm.method.lesson_probes import (
    TRAIT_REACH,
    Examples,
    mark_probes,
    regions_inside,
    subject_direction,
    trait_probes,
    whole_probes,
)
from hybridcbm.method.pictures import FeatureSet, joined
from hybridcbm.method.problem import FOLDS, Problem

# The less likely way to look for a concept must gain this much area under the ROC curve.
_CLEARLY_BETTER = 0.05
# Below this area, a concept is little more than a guess, and gets no weight.
_LEARNT_FROM = 0.55


class _Attempt(NamedTuple):
    """One way to look for a concept.

    Each of `left_out_scores` comes from a probe that did not see that example, and `area` is under
    their ROC curve. With too few examples for that, they are the plain `scores`, and it is None.
    """

    probe: np.ndarray
    reach: int
    scores: np.ndarray
    left_out_scores: np.ndarray
    area: float | None


def taught_bank(problem: Problem) -> ConceptBank:
    """A concept for each lesson that has answers of both kinds among the pictures in view."""
    banks = [learn_lesson(problem, lesson) for lesson in problem.decisions.lessons]
    return _with_classes(problem, combined([problem.empty_bank(), *banks]))


def taught_concept(problem: Problem, lesson: Lesson) -> ConceptBank:
    """A bank of this one concept, or an empty one if the answers in view are all of one kind."""
    return _with_classes(problem, learn_lesson(problem, lesson))


def learn_lesson(problem: Problem, lesson: Lesson) -> ConceptBank:
    """The concept, with no classes yet. Its `fidelity` is the area on examples left out."""
    answers = Answers.of(lesson.answers)
    content = answers.ids.tobytes(), answers.is_there.tobytes(), *answers.boxes.items()
    variant = lesson.text, hash(content)
    return problem.once(f"lesson {lesson.id}", lambda: _learn(problem, lesson, answers), variant)


def was_learnt(concept: Concept) -> bool:
    """Whether it is a taught concept that did better than guessing, as far as is known."""
    return concept.origin == "taught" and (
        concept.fidelity is None or concept.fidelity >= _LEARNT_FROM
    )


def chance_of(concept: Concept, scores: np.ndarray) -> np.ndarray:
    """The chance that a taught concept is there, from its scores."""
    assert concept.calibration
    slope, offset = concept.calibration
    return expit(slope * scores + offset)


def answers_about(bank: ConceptBank, ids: np.ndarray, decisions: Decisions) -> np.ndarray:
    """Pictures by concepts: the user's `YES` or `NO`, or `UNKNOWN`."""
    lessons = {each.id: each for each in decisions.lessons}
    answers = np.full((len(ids), len(bank)), UNKNOWN, np.int8)
    for column, concept in enumerate(bank.entries):
        if concept.origin == "taught" and concept.id in lessons:
            answers[:, column] = Answers.of(lessons[concept.id].answers).about(ids)
    return answers


def scores_for(answers: np.ndarray, bank: ConceptBank) -> np.ndarray:
    """The score that stands for each yes or no. Both are pictures by concepts."""
    absent, present = np.array([each.levels or (0, 0) for each in bank.entries], np.float32).T
    return np.where(answers == YES, present, absent)


def _learn(problem: Problem, lesson: Lesson, answers: Answers) -> ConceptBank:
    pictures, counts = _answered(problem, answers)
    if not counts.all():
        return problem.empty_bank()
    examples = _examples(problem, pictures, answers)
    best, is_there = _best_attempt(problem, lesson, examples), examples.is_there
    concept = Concept(
        lesson.text,
        classes=(),
        origin="taught",
        fidelity=best.area,
        fidelity_split=None if best.area is None else "examples",
        id=lesson.id,
        reach=best.reach,
        levels=(float(best.scores[~is_there].mean()), float(best.scores[is_there].mean())),
        calibration=_calibration(best.left_out_scores, is_there, counts),
    )
    name = lesson.name_vector[None]
    probe = np.pad(best.probe, (0, problem.layout.width - len(best.probe)))
    return ConceptBank((concept,), unit(name), name.astype(np.float16), probe[None])


def _answered(problem: Problem, answers: Answers) -> tuple[FeatureSet, np.ndarray]:
    """A sample of the answered pictures in view, labelled by their answers, and the full counts.

    What a fold or the validation split holds out is not in view.
    """
    train, extra = problem.data.splits["train"], problem.decisions.examples
    sets = [train]
    if extra is not None:
        hidden = train.ids[:0] if problem.left_out is None else problem.left_out.ids
        extra = extra.take(~np.isin(extra.ids, np.concatenate([hidden, train.ids])))
        sets.append(extra)
    samples, counts = [], np.zeros(2, int)
    for each in sets:
        said = answers.about(each.ids)
        each = replace(each, labels=said, guessed=None)
        samples.append(each.take((said != UNKNOWN) & (each.ranks(0) < SMALL_SAMPLE)))
        counts += np.bincount(said[said != UNKNOWN], minlength=2)
    return joined(samples), counts


def _examples(problem: Problem, pictures: FeatureSet, answers: Answers) -> Examples:
    regions = problem.blind(problem.layout.regions(pictures))[
        ..., problem.layout.learnt
    ].contiguous()
    inside = torch.ones(regions.shape[:2], dtype=torch.bool)
    for row, id in enumerate(pictures.ids.tolist()):
        if box := answers.boxes.get(id):
            inside[row] = regions_inside(box, regions.shape[1])
    return Examples(regions, inside, pictures.labels == YES, _studied(pictures))


def _studied(pictures: FeatureSet) -> np.ndarray:
    """Probes by pictures. The first probe studies them all, and each other leaves a fold out.

    Groups are dealt to the folds whole. There are no folds if one would leave nothing of a kind.
    """
    _, firsts, group_of = np.unique(pictures.groups, return_index=True, return_inverse=True)
    turns = np.argsort(np.argsort(pictures.labels[firsts], kind="stable"))
    folds = turns[group_of] % FOLDS
    studied = np.array([folds != fold for fold in (-1, *np.unique(folds))])
    has_both_kinds = all(np.ptp(pictures.labels[own]) if own.any() else False for own in studied)
    return studied if has_both_kinds else studied[:1]


def _best_attempt(problem: Problem, lesson: Lesson, examples: Examples) -> _Attempt:
    """A concept is taken for a trait of the subject, unless a small mark explains it better.

    A box, or a discovered part that is being corrected, makes the mark the likelier one.
    """
    start, layout = None, problem.layout
    if lesson.starts_from is not None and len(lesson.starts_from) == layout.width:
        start = problem.blind(tensor(lesson.starts_from))[layout.learnt]
    if not layout.has_places:
        return _attempt(examples, whole_probes(examples, start), 1)
    subject = problem.once("subject", lambda: subject_direction(problem.data.splits["train"]))
    subject = problem.blind(F.pad(subject, (0, layout.width - len(subject))))[layout.learnt]

    def as_a_trait() -> _Attempt:
        return _attempt(examples, trait_probes(examples, subject), TRAIT_REACH)

    def as_a_mark() -> _Attempt:
        return _attempt(examples, mark_probes(examples, start), REACH)

    has_a_place = start is not None or not examples.inside.all()
    likelier, other = (as_a_mark, as_a_trait) if has_a_place else (as_a_trait, as_a_mark)
    first = likelier()
    if first.area is None or first.area + _CLEARLY_BETTER >= 1:
        return first
    second = other()
    return second if (second.area or 0) > first.area + _CLEARLY_BETTER else first


def _attempt(examples: Examples, probes: Tensor, reach: int) -> _Attempt:
    scores = examples.scores(probes, reach)
    if len(probes) == 1:
        return _Attempt(probes[0].numpy(), reach, scores[0], scores[0], None)
    # Probes differ in their level, which must not pass for a difference between pictures.
    levelled = scores - scores.mean(1, keepdims=True) + scores[0].mean()
    left_out = (levelled * ~examples.studied).sum(0)
    gaps = left_out[examples.is_there, None] - left_out[~examples.is_there]
    area = float(np.sign(gaps).mean() + 1) / 2
    return _Attempt(probes[0].numpy(), reach, scores[0], left_out, area)


def _calibration(
    scores: np.ndarray, is_there: np.ndarray, counts: np.ndarray
) -> tuple[float, float]:
    """Platt's scaling, for the `counts` that the examples were sampled from.

    It never turns the scores over, however badly they did.
    """
    mean, spread = float(scores.mean()), float(scores.std()) + 1e-9
    stands_for = (counts / np.bincount(is_there))[is_there.astype(int)]
    inputs = np.stack([(scores - mean) / spread, np.ones(len(scores))])
    # Newton's method, with a penalty on the slope. A library's fit would take most of a lesson.
    line, penalty = np.zeros(2), np.diag([1, 1e-6])
    for _ in range(12):
        chances = expit(line @ inputs)
        curvature = (inputs * stands_for * chances * (1 - chances)) @ inputs.T + penalty
        gradient = inputs @ (stands_for * (chances - is_there)) + penalty @ line
        line -= np.linalg.solve(curvature, gradient)
    slope = max(float(line[0]), 0.01) / spread
    return slope, float(line[1]) - slope * mean


def _with_classes(problem: Problem, bank: ConceptBank) -> ConceptBank:
    """Each concept goes to the classes that mostly show it, or else to the one that does most."""
    if len(bank) == 0:
        return bank
    some = problem.data.splits["train"].even_sample(SMALL_SAMPLE)
    members = np.eye(problem.class_count, dtype=np.float32)[some.labels].T
    class_means = members @ problem.scores(bank, some) / members.sum(1, keepdims=True).clip(min=1)
    entries = []
    for concept, means in zip(bank.entries, class_means.T, strict=True):
        shows_it = means >= min(np.mean(concept.levels or 0), means.max())
        entries.append(replace(concept, classes=tuple(np.flatnonzero(shows_it).tolist())))
    return replace(bank, entries=tuple(entries))
