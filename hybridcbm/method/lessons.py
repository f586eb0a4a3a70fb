"""Concepts that are learnt from a user's answers: "this picture shows it, and that one doesn't"."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import Tensor

from hybridcbm.encoders.space import tensor, unit
from hybridcbm.method.bank import REACH, Concept, ConceptBank, concatenate_banks
from hybridcbm.method.decisions import UNKNOWN, YES, Answers, Box, Decisions, Lesson
from hybridcbm.method.model import best_mean
from hybridcbm.method.pictures import FeatureSet, concatenate
from hybridcbm.method.problem import FOLDS, Problem
from hybridcbm.method.regions import from_bytes

# The most pictures of each answer that a concept is learnt from.
_SAMPLE = 200

# The pictures of each answer in which a small mark is sought.
_COMPARED = 12

# A trait of the subject, such as its shape, is read from this many patches.
_TRAIT_REACH = 32


def taught_bank(problem: Problem, only: Lesson | None = None) -> ConceptBank:
    """A concept for each lesson that has answers of both kinds among the pictures in view.

    Each goes to the classes that mostly show it, or else to the one that does most.
    """
    banks = [problem.empty_bank()]
    for lesson in [only] if only else problem.decisions.lessons:
        answers = lesson.answers
        variant = lesson.text, answers.ids.tobytes(), answers.is_there.tobytes(), str(answers.boxes)
        learn = partial(_learn, problem, lesson)
        banks.append(problem.once(f"lesson {lesson.id}", learn, hash(variant)))
    if bank := concatenate_banks(banks):
        sample = problem.data.splits["train"].even_sample(_SAMPLE)
        scores = problem.scores(bank, sample)
        means = [scores[sample.labels == label].mean(0) for label in range(problem.class_count)]
        for index, own in enumerate(np.transpose(means)):
            classes = np.flatnonzero(own >= min(np.mean(bank[index].levels or 0), own.max()))
            bank = bank.changed(index, replace(bank[index], classes=tuple(classes.tolist())))
    return bank


def was_learnt(concept: Concept) -> bool:
    """Whether it is a taught concept that did better than guessing, as far as is known."""
    return concept.origin == "taught" and (concept.fidelity is None or concept.fidelity >= 0.55)


def chance_of(concept: Concept, scores: np.ndarray) -> np.ndarray:
    """The chance that a taught concept is there, from its scores."""
    assert concept.calibration
    return expit(np.polyval(concept.calibration, scores))


def answers_about(bank: ConceptBank, ids: np.ndarray, decisions: Decisions) -> np.ndarray:
    """The user's `YES`, `NO` or `UNKNOWN`, as pictures by concepts."""
    answers = np.full((len(ids), len(bank)), UNKNOWN, np.int8)
    for column, concept in enumerate(bank.entries):
        if concept.origin == "taught":
            answers[:, column] = decisions.answers(concept.id).about(ids)
    return answers


def scores_for(answers: np.ndarray, bank: ConceptBank) -> np.ndarray:
    """The score that stands for each yes or no. Both are pictures by concepts."""
    absent, present = np.array([entry.levels or (0, 0) for entry in bank.entries], np.float32).T
    return np.where(answers == YES, present, absent)


def middle_and_rim(pictures: FeatureSet) -> np.ndarray:
    """The mean patch in the middle of these pictures, and the mean patch at their rim.

    A patch that is more like the first is on the subject, wherever in its own picture it lies.
    """
    patches = pictures.sample(_SAMPLE).patches
    assert patches is not None
    usual = from_bytes(patches).mean(0).numpy()
    is_middle = _cells_inside((0.29, 0.29, 0.71, 0.71), len(usual))
    is_rim = ~_cells_inside((0.07, 0.07, 0.93, 0.93), len(usual))
    return np.stack([usual[is_middle].mean(0), usual[is_rim].sum(0) / max(1, sum(is_rim))])


def _cells_inside(box: Box, count: int) -> np.ndarray:
    """The cells of a square grid whose middles are in the box, and at least the nearest one."""
    side, (low, high) = math.isqrt(count), np.reshape(box, (2, 2, 1))
    gaps = abs((np.arange(side) + 0.5) / side - (low + high) / 2)
    across, down = gaps <= np.maximum((high - low) / 2, gaps.min(1, keepdims=True))
    return np.outer(down, across).ravel()


class _Attempt(NamedTuple):
    """One way to look for a concept.

    Each of `held_out_scores` comes from a probe that did not see that example, and `area` is under
    their ROC curve. With too few examples for that, they are the plain `scores`, and it is None.
    """

    probe: Tensor
    reach: int
    scores: np.ndarray
    held_out_scores: np.ndarray
    area: float | None


def _learn(problem: Problem, lesson: Lesson) -> ConceptBank:
    """A bank of the one concept, with no classes yet. Empty if the answers are of one kind."""
    pictures, counts = _answered(problem, lesson.answers)
    if not counts.all():
        return problem.empty_bank()
    best, is_there = _best_attempt(problem, lesson, pictures), pictures.labels == YES
    # Platt's scaling, for all the answers that these stand for. It never turns the scores over.
    mean, spread = best.held_out_scores.mean(), best.held_out_scores.std() + 1e-9
    platt = LogisticRegression(class_weight=dict(enumerate(counts / np.bincount(is_there))))
    platt.fit((best.held_out_scores[:, None] - mean) / spread, is_there)
    slope = max(platt.coef_.item(), 0.01) / spread
    concept = Concept(
        lesson.text,
        classes=(),
        origin="taught",
        fidelity=best.area,
        fidelity_split=None if best.area is None else "examples",
        id=lesson.id,
        reach=best.reach,
        levels=(best.scores[~is_there].mean().item(), best.scores[is_there].mean().item()),
        calibration=(float(slope), float(platt.intercept_[0] - slope * mean)),
    )
    name = lesson.name_vector[None]
    probe = F.pad(best.probe, (0, problem.layout.width - len(best.probe)))
    return ConceptBank((concept,), unit(name), name.astype(np.float16), probe[None].numpy())


def _answered(problem: Problem, answers: Answers) -> tuple[FeatureSet, np.ndarray]:
    """A sample of the answered pictures in view, labelled by their answers, and the full counts.

    What a fold holds out is not in view.
    """
    sets = [problem.data.splits["train"]]
    if extra := problem.decisions.examples:
        known = np.concatenate([own.ids for own in (*sets, problem.left_out) if own])
        sets.append(extra.take(~np.isin(extra.ids, known)))
    sets = [replace(own, labels=answers.about(own.ids), guessed=None) for own in sets]
    samples = [own.take((own.labels != UNKNOWN) & (own.ranks(0) < _SAMPLE)) for own in sets]
    labels = np.concatenate([own.labels for own in sets])
    return concatenate(samples), np.bincount(labels[labels != UNKNOWN], minlength=2)


def _best_attempt(problem: Problem, lesson: Lesson, pictures: FeatureSet) -> _Attempt:
    """The concept as a trait of the subject, unless a small mark explains the answers better.

    A box, or a discovered part that is being corrected, makes the mark the likelier one.
    """
    layout, start = problem.layout, torch.zeros(problem.layout.width)
    if lesson.starts_from is not None and len(lesson.starts_from) == layout.width:
        start = problem.blind(tensor(lesson.starts_from))
    start = 2 * F.normalize(start[layout.learnt], dim=0)
    regions = problem.blind(layout.regions(pictures))[..., layout.learnt].contiguous()
    inside = torch.ones(regions.shape[:2], dtype=torch.bool)
    for id, box in lesson.answers.boxes.items():
        inside[pictures.ids == id] = torch.tensor(_cells_inside(box, regions.shape[1]))
    # Groups are dealt to folds whole. The first probe studies all, and each other leaves one out.
    _, firsts, groups = np.unique(pictures.groups, return_index=True, return_inverse=True)
    folds = pictures.labels[firsts].argsort(stable=True).argsort()[groups] % FOLDS
    studied = folds != np.unique([-1, *folds])[:, None]
    if any(len(set(pictures.labels[rows])) < 2 for rows in studied):
        studied = studied[:1]
    examples = _Examples(regions, inside, pictures.labels == YES, studied)

    by_means = examples.ridge((F.normalize(inside.float(), p=1)[:, None] @ regions)[:, 0])
    corrected = F.normalize(by_means + start)
    if not layout.has_places:
        return examples.attempt(corrected, 1)

    def as_a_mark() -> _Attempt:
        """The mean of a picture hardly shows something small that may lie anywhere."""
        probes = F.normalize(corrected + 2 * examples.recurring_oddities())
        return examples.attempt(examples.refine(probes, REACH), REACH)

    def as_a_trait() -> _Attempt:
        """The probes lean towards the subject, so that the background cannot answer for it."""
        train = problem.data.splits["train"]
        middle, rim = problem.once("subject", lambda: middle_and_rim(train))
        subject = problem.blind(F.pad(tensor(unit(middle - rim)), (0, layout.width - len(rim))))
        subject = subject[None, layout.learnt]
        on_subject = examples.ridge(examples.best_regions(subject, _TRAIT_REACH))
        anywhere = examples.refine(by_means, _TRAIT_REACH)
        return examples.attempt(F.normalize(on_subject + anywhere + subject), _TRAIT_REACH)

    ways = (as_a_mark, as_a_trait) if start.any() or not inside.all() else (as_a_trait, as_a_mark)
    first = ways[0]()
    needed = (first.area or 0) + 0.05  # The less likely way must do clearly better.
    if first.area is not None and needed < 1 and ((second := ways[1]()).area or 0) > needed:
        return second
    return first


@dataclass(frozen=True, eq=False)
class _Examples:
    """Answered pictures. `inside` marks the regions in which each answer is to be looked for.

    Several probes are found at once. `studied` is probes by pictures: who learns from which.
    """

    regions: Tensor
    inside: Tensor
    is_there: np.ndarray
    studied: np.ndarray

    def ridge(self, features: Tensor) -> Tensor:
        """For each probe, the unit direction of a ridge regression from features to answers."""
        studied, answers = tensor(self.studied)[..., None], tensor(self.is_there)[:, None]
        count = studied.sum(1, keepdim=True)
        rows = studied * (features - (studied * features).sum(1, keepdim=True) / count)
        # The two forms give one result, and the smaller system is the quicker.
        is_wide = rows.shape[1] < rows.shape[2]
        products = rows @ rows.mT if is_wide else rows.mT @ rows
        penalty = rows.square().sum((1, 2), keepdim=True) / count + 1e-9
        products += penalty * torch.eye(products.shape[1])
        solved = torch.linalg.solve(
            products, answers.expand_as(studied) if is_wide else rows.mT @ answers
        )
        weights = rows.mT @ solved if is_wide else solved
        return F.normalize(weights[..., 0])

    def best_regions(self, probes: Tensor, reach: int) -> Tensor:
        """The mean of the regions inside that match best, as probes by pictures by features."""
        count, cells = self.inside.shape
        regions = self.regions.flatten(0, 1)
        matches = (probes @ regions.T).view(-1, count, cells).masked_fill_(~self.inside, -torch.inf)
        best, places = matches.topk(min(reach, cells), sorted=False)
        rows = (places + cells * torch.arange(count)[:, None]).flatten(0, 1)
        shares = F.normalize(best.isfinite().float(), p=1, dim=2).flatten(0, 1)
        means = F.embedding_bag(rows, regions, mode="sum", per_sample_weights=shares)
        return means.view(len(probes), count, -1)

    def refine(self, probes: Tensor, reach: int) -> Tensor:
        """The probes after two rounds, each of which learns from the regions that match best."""
        for _ in range(2):
            probes = F.normalize(probes + self.ridge(self.best_regions(probes, reach)))
        return probes

    def recurring_oddities(self) -> Tensor:
        """For each probe, what the pictures with the concept share and the others never show."""
        sides = np.flatnonzero(self.is_there), np.flatnonzero(~self.is_there)
        with_it, without = (rows[:: math.ceil(len(rows) / _COMPARED)] for rows in sides)
        own, others = self.regions[with_it], self.regions[without]
        sampled = others[:, :: 3 if others.shape[1] > 100 else 1]  # A fine grid repeats itself.
        likeness = torch.einsum("prd,nsd->nprs", own, sampled).amax(3)
        likeness[:, ~self.inside[with_it]] = torch.inf
        probes = torch.zeros(len(self.studied), own.shape[2])
        for probe, studied in zip(probes, torch.tensor(self.studied), strict=True):
            is_own, is_other = studied[with_it], studied[without]
            if is_own.any() and is_other.any():
                # Each picture proposes the patches that are least like any of the others'.
                oddness, places = (-likeness[is_other].amax(0)[is_own]).topk(REACH)
                proposals = own[is_own].take_along_dim(places[..., None], 1)[oddness.isfinite()]
                true, false = (
                    (proposals @ side.mT).amax(2).mean(0)
                    for side in (own[is_own], others[is_other])
                )
                probe += proposals[(false - true).argsort()[:REACH]].mean(0)
        return F.normalize(probes)

    def attempt(self, probes: Tensor, reach: int) -> _Attempt:
        """How the probes score the examples, as a model would: with no box to go by."""
        scores = best_mean(self.regions @ probes.T, reach).T.numpy()
        if len(probes) == 1:
            return _Attempt(probes[0], reach, scores[0], scores[0], None)
        # Probes differ in their level, which must not pass for a difference between pictures.
        held_out = (scores - scores.mean(1, keepdims=True) + scores[0].mean()).T[~self.studied.T]
        area = float(roc_auc_score(self.is_there, held_out))
        return _Attempt(probes[0], reach, scores[0], held_out, area)
