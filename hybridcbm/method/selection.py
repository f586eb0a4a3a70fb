"""The static bank: which phrases earn a place as concepts, and why the others do not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import A_GLANCE, SMALL_SAMPLE
from hybridcbm.encoders.space import Phrases, directions, tensor, unit
from hybridcbm.method.bank import Concept, ConceptBank, combined, concept_id
from hybridcbm.method.data import TrainingData
from hybridcbm.method.decisions import key_of_words
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.presence import LIKELY, credit, stored_chances
from hybridcbm.method.problem import Problem
from hybridcbm.published_settings import Labo

# The correlation of a phrase's score with being of the class must be this many standard errors,
# which chance gives one time in twenty, but within these bounds.
_STANDARD_ERRORS, _TELLING_BOUNDS = 1.64, (0.1, 0.5)
# Cosines between phrases: to the class's name, for one that restates it; and to a twin.
_RESTATES, TWIN = 0.28, 0.7
# A candidate's merit falls by this share of its likeness to one that was picked already.
_VARIETY = 0.25
# A class's name is about all of the subject, and so is scored on more regions than a part is.
_NAME_REACH = 16
# Names that sort the pictures worse than this mean nothing to the encoder, and are no reasons.
_LEAST_SKILL = 0.15


@dataclass(frozen=True, eq=False)
class Assessment:
    """How some `rows` of the candidates fare on one class's pictures.

    `telling` is the correlation of a phrase's score with being of the class. Below
    `least_telling`, it may be chance.
    """

    rows: np.ndarray
    telling: Tensor
    is_found: Tensor
    restates: Tensor
    is_doubtful: Tensor
    directions: Tensor
    least_telling: float

    @property
    def earns_a_place(self) -> Tensor:
        return self.is_found & (self.telling >= self.least_telling)


def static_bank(problem: Problem) -> ConceptBank:
    """Each class's name and phrases. A phrase that two classes choose is one concept of both."""
    candidates, count = problem.data.candidates, problem.config.static_per_class
    if problem.config.solver == "paper":
        chosen = pick_by_class(problem, problem.open_candidates, count)
        listed = dict(zip(candidates.texts, candidates.classes, strict=True))
        pairs = zip(chosen.texts, chosen.classes, strict=True)
        classes = tuple(tuple(sorted({*pickers, *listed[text]})) for text, pickers in pairs)
        return phrase_bank(problem, replace(chosen, classes=classes))
    owners: dict[int, list[int]] = {}
    named = []
    for label, class_id in enumerate(problem.data.class_ids):
        kept = (each.concept for each in problem.decisions.kept if class_id in each.class_ids)
        free = count - sum(each.id.startswith(("phrase", "name")) for each in kept)
        if free > 0 and _may_have_its_name(problem, label):
            named.append(label)
            free -= 1
        for row in _chosen(problem, label, free):
            owners.setdefault(row, []).append(label)
    chosen = replace(candidates.take(list(owners)), classes=tuple(map(tuple, owners.values())))
    return combined([name_bank(problem, named), phrase_bank(problem, chosen)])


def phrase_bank(problem: Problem, phrases: Phrases) -> ConceptBank:
    """These phrases as static concepts, each for the classes that it is listed under."""
    entries = tuple(
        Concept(text, classes, id=concept_id("phrase", text))
        for text, classes in zip(phrases.texts, phrases.classes, strict=True)
    )
    probes = problem.blind(problem.layout.probes_of(phrases.vectors)).numpy()
    return ConceptBank(entries, unit(phrases.vectors), phrases.vectors.astype(np.float16), probes)


def name_bank(problem: Problem, labels: Sequence[int]) -> ConceptBank:
    """The names of these classes, as static concepts."""
    entries = tuple(name_concept(problem.data, label) for label in labels)
    names = Phrases.open_to_all([""] * len(labels), problem.data.class_vectors[list(labels)])
    return replace(phrase_bank(problem, names), entries=entries)


def name_concept(data: TrainingData, label: int) -> Concept:
    text, id = f"looks like {data.class_names[label]}", concept_id("name", data.class_names[label])
    return Concept(text, (label,), id=id, reach=_NAME_REACH)


def assess(problem: Problem, label: int) -> Assessment:
    variant = hash(problem.open_candidates[label].tobytes())
    return problem.once(f"phrases {label}", lambda: _assess(problem, label), variant)


def restates(problem: Problem, label: int, phrase_directions: Tensor) -> Tensor:
    """Whether each phrase only says the class again, as "huge grey mammal" does of an elephant."""
    name = directions(problem.data.class_vectors[label : label + 1], problem.data.reference)[0]
    return phrase_directions @ name.to(phrase_directions.device) > _RESTATES


def telling(scores: Tensor, is_own: np.ndarray) -> Tensor:
    """Each column's correlation with being of the class."""
    wanted = tensor(is_own, scores)
    return F.normalize(wanted - wanted.mean(), dim=0) @ F.normalize(scores - scores.mean(0), dim=0)


def least_telling(pictures: int) -> float:
    """The correlation over so many pictures that is unlikely to be chance."""
    return float(np.clip(_STANDARD_ERRORS / np.sqrt(pictures), *_TELLING_BOUNDS))


def pick(
    merit: Tensor, likeness: Tensor, tiers: Sequence[Tensor], count: int, twin: float
) -> list[int]:
    """Indices, chosen greedily by merit less `likeness` to those already picked.

    One that is a `twin` of those is never picked. Each of the `tiers` marks what may be picked
    once those before it have run out.
    """
    picks: list[int] = []
    nearest, is_free = torch.zeros(len(merit)), torch.ones(len(merit), dtype=torch.bool)
    for tier in tiers:
        while len(picks) < count and (is_open := tier & is_free).any():
            value = (merit - _VARIETY * nearest).masked_fill(~is_open, -torch.inf)
            picks.append(best := int(value.argmax()))
            nearest = nearest.maximum(likeness[best])
            is_free &= nearest < twin
            is_free[best] = False
    return picks


def _may_have_its_name(problem: Problem, label: int) -> bool:
    """Not if the user removed it or renamed it, nor in the control of random phrases."""
    if _has_only_a_table(problem, label) or name_skill(problem) < _LEAST_SKILL:
        return False
    name, decisions = name_concept(problem.data, label), problem.decisions
    is_barred = key_of_words(name.text) in decisions.barred(problem.data.class_ids[label])
    return not (is_barred or decisions.kept_as(name.id) or problem.config.selection == "random")


def _has_only_a_table(problem: Problem, label: int) -> bool:
    """A table of concept labels takes the place of the phrases that the user did not give."""
    return label in problem.data.suggested and any(e.family for e in problem.decisions.lessons)


def _chosen(problem: Problem, label: int, count: int) -> list[int]:
    """Rows of the candidates: parts and marks, then what restates the class, then the doubtful."""
    config = problem.config
    if count <= 0 or _has_only_a_table(problem, label):
        return []
    if config.selection == "random":
        rng = np.random.default_rng([config.seed, label])
        return rng.permutation(np.flatnonzero(problem.open_candidates[label]))[:count].tolist()
    assessed = assess(problem, label)
    sound = assessed.earns_a_place & ~assessed.is_doubtful
    tiers = [sound & ~assessed.restates, sound, assessed.earns_a_place]
    # With no dynamic concept, a class takes the best phrases that there are.
    if not config.dynamic_per_class:
        tiers = [sound, assessed.earns_a_place, torch.ones_like(sound)]
    likeness = assessed.directions @ assessed.directions.T
    return assessed.rows[pick(assessed.telling, likeness, tiers, count, TWIN)].tolist()


def _assess(problem: Problem, label: int) -> Assessment:
    data, rows = problem.data, np.flatnonzero(problem.open_candidates[label])
    if len(rows) > SMALL_SAMPLE:  # Only those that its whole pictures raise most are looked for.
        every = problem.once(
            "directions", lambda: directions(data.candidates.vectors, data.reference)
        )
        lift = every[rows] @ tensor(problem.class_means[label] - problem.class_means.mean(0))
        rows = np.sort(rows[lift.topk(SMALL_SAMPLE).indices.numpy()])
    phrases, (study, is_own) = data.candidates.take(rows.tolist()), problem.study_of(label)
    how_telling = telling(tensor(problem.scores(phrase_bank(problem, phrases), study)), is_own)
    is_found = how_telling > 0
    # The user knows their subject. Nobody vouches for the vocabulary, so its phrases must be seen.
    if label in data.suggested and problem.layout.has_places:
        is_found &= _are_seen(problem, study.take(is_own), phrases)
    own = directions(phrases.vectors, data.reference)
    is_doubtful = torch.tensor(np.isin(phrases.texts, data.doubtful))
    restating, least = restates(problem, label, own), least_telling(len(study))
    return Assessment(rows, how_telling, is_found, restating, is_doubtful, own, least)


def _are_seen(problem: Problem, pictures: FeatureSet, phrases: Phrases) -> Tensor:
    """Whether each phrase is seen in most of the pictures."""
    chances = stored_chances(
        problem.data, pictures.sample(A_GLANCE), phrases.vectors, problem.device
    )
    return (chances * credit(phrases.texts)).median(0).values >= LIKELY


def pick_by_class(
    problem: Problem, eligible: np.ndarray, count: int, coverage: float = Labo.COVERAGE_WEIGHT
) -> Phrases:
    """LaBo's choice, or a random one. A phrase belongs to the classes that picked it."""
    candidates, config = problem.data.candidates, problem.config
    if count == 0 or len(candidates) == 0:
        return candidates.take([])
    vectors = unit(candidates.vectors)
    similarity = (torch.tensor(problem.class_means) @ torch.tensor(vectors).T).numpy()
    merit = Labo.DISCRIMINABILITY_WEIGHT / coverage * discriminability_scores(similarity)
    rng = np.random.default_rng(config.seed)
    owners: dict[int, list[int]] = {}
    for label, row in enumerate(eligible):
        own = np.flatnonzero(row)
        if config.selection == "random":
            picked = rng.permutation(own)[:count]
        else:
            picked = own[greedy_cover(merit[own], vectors[own] @ vectors[own].T, count)]
        for index in picked:
            owners.setdefault(int(index), []).append(label)
    return replace(candidates.take(list(owners)), classes=tuple(map(tuple, owners.values())))


def discriminability_scores(similarity: np.ndarray) -> np.ndarray:
    """LaBo's D(c), from mean similarities (classes by phrases): high when few classes show c."""
    similarity = similarity.astype(np.float64)
    # D takes logarithms. CLIP's similarities are positive, but SigLIP's lie around zero.
    if (lowest := similarity.min()) <= 0:
        similarity = similarity - lowest + 1e-6
    count = len(similarity)
    share = similarity / (count * similarity.sum(1, keepdims=True))
    return (share * np.log(count * share / share.sum(0))).sum(0)


def greedy_cover(merit: np.ndarray, similarity: np.ndarray, count: int) -> list[int]:
    """Greedily maximise the picks' merit plus how closely they cover all the candidates."""
    picked: list[int] = []
    covered = np.full(len(merit), -1.0, similarity.dtype)
    for _ in range(min(count, len(merit))):
        value = merit + np.maximum(similarity, covered).sum(1, dtype=float)
        value[picked] = -np.inf
        picked.append(int(value.argmax()))
        covered = np.maximum(covered, similarity[picked[-1]])
    return picked


def name_skill(problem: Problem) -> float:
    """How well the classes' names alone sort the training pictures, from 0 (chance) to 1."""

    def measure() -> float:
        some, chance = problem.sample, 1 / problem.class_count
        scores = problem.scores(name_bank(problem, range(problem.class_count)), some)
        guesses = (scores - class_balanced_mean(scores, some.labels)).argmax(1)
        # One more picture, guessed by chance, so that a lucky few prove little.
        is_right = some.truth(problem.class_count)[np.arange(len(some)), guesses]
        right = (is_right.sum() + chance) / (len(some) + 1)
        return max(0.0, float(right - chance) / (1 - chance))

    return problem.once("skill", measure)


def class_balanced_mean(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The mean of the rows, with each class counting alike."""
    return np.average(values, 0, 1 / np.bincount(labels)[labels]).astype(np.float32)
