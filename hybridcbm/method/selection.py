"""The static bank: which phrases earn a place as concepts, and why the others do not."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.encoders.space import Phrases, directions, tensor, unit
from hybridcbm.method.bank import Concept, ConceptBank, concatenate_banks, concept_id
from hybridcbm.method.data import TrainingData
from hybridcbm.method.presence import length_discount, stored_chances
from hybridcbm.method.problem import Problem, means_by_class

# Two phrases with a higher cosine say the same thing.
TWIN = 0.7
# A phrase's grade for a class: how far it gets on the class's pictures.
UNTRIED, NOT_FOUND, TRUE_OF_ALL, TELLING = range(4)


def static_bank(problem: Problem) -> ConceptBank:
    """Each class's name and phrases. A phrase that two classes choose is one concept of both."""
    data, config, decisions = problem.data, problem.config, problem.decisions
    if config.solver == "paper":
        chosen = pick_by_class(problem, problem.open_candidates, config.static_per_class)
        listed = dict(zip(data.candidates.texts, data.candidates.classes, strict=True))
        pairs = zip(chosen.texts, chosen.classes, strict=True)
        classes = tuple(tuple(sorted({*pickers, *listed[text]})) for text, pickers in pairs)
        return phrase_bank(problem, replace(chosen, classes=classes))
    named, picks = [], []
    has_table = any(lesson.family for lesson in decisions.lessons)
    for label, class_id in enumerate(data.class_ids):
        kept = (kept.concept.id for kept in decisions.kept if class_id in kept.class_ids)
        free = config.static_per_class - sum(id.startswith(("phrase", "name")) for id in kept)
        # A table of concept labels takes the place of the phrases that the user did not give.
        if has_table and label in data.suggested:
            free = 0
        if free > 0 and _may_have_its_name(problem, label):
            named.append(label)
            free -= 1
        picks.append(_choose_phrases(problem, label, free) if free > 0 else [])
    chosen = picked_phrases(data.candidates, picks)
    return concatenate_banks([name_bank(problem, named), phrase_bank(problem, chosen)])


def _may_have_its_name(problem: Problem, label: int) -> bool:
    """Whether the class's name means something to the encoder, and the user has left it alone."""
    name = name_concept(problem.data, label)
    is_free = all(problem.allows(label, [name.text])) and not problem.decisions.kept_as(name.id)
    return is_free and problem.config.selection != "random" and name_skill(problem) >= 0.15


def _choose_phrases(problem: Problem, label: int, count: int) -> list[int]:
    """Rows of the candidates: parts and marks, then what restates the class, then the doubtful."""
    data, config, is_open = problem.data, problem.config, problem.open_candidates[label]
    if config.selection == "random":
        rng = np.random.default_rng([config.seed, label])
        return rng.permutation(np.flatnonzero(is_open))[:count].tolist()
    merits, grades = (table[label] for table in graded_candidates(problem))
    rows = np.flatnonzero(is_open & (grades != UNTRIED))
    phrases, is_telling = data.candidates.take(rows.tolist()), grades[rows] == TELLING
    meanings = directions(phrases.vectors, data.reference)
    is_sound = is_telling & ~np.isin(phrases.texts, data.doubtful)
    tiers = [is_sound & ~restates_class(problem, label, meanings).numpy(), is_sound, is_telling]
    if not config.dynamic_per_class:  # With nothing else, a class takes the best that there are.
        tiers = [is_sound, is_telling, is_open[rows]]
    return rows[
        pick_diverse(merits[rows], (meanings @ meanings.T).numpy(), tiers, count, TWIN)
    ].tolist()


def graded_candidates(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Classes by candidates: how telling each phrase is, and its grade."""

    def grade_all() -> tuple[np.ndarray, np.ndarray]:
        data, listed = problem.data, problem.data.class_candidates
        merits, grades = np.zeros(listed.shape, np.float32), np.zeros(listed.shape, np.int8)
        meanings = directions(data.candidates.vectors, data.reference)
        for label, rows in enumerate(map(np.flatnonzero, listed)):
            # Of a long list, only the phrases that the whole pictures raise most are looked for.
            lift = (meanings[rows] @ problem.class_offsets[label]).numpy()
            rows = np.sort(rows[np.argsort(-lift)[:200]])
            # The user knows their subject. Nobody vouches for the vocabulary, so it must be seen.
            must_be_seen = label in data.suggested and problem.layout.has_places
            bank = phrase_bank(problem, data.candidates.take(rows.tolist()))
            merits[label, rows], grades[label, rows] = grade(problem, label, bank, must_be_seen)
        return merits, grades

    return problem.once("grades", grade_all)


def grade(
    problem: Problem, label: int, phrases: ConceptBank, must_be_seen: bool = False
) -> tuple[Tensor, Tensor]:
    """For each phrase: how well its score tells the class from the others, and its grade."""
    study, is_own = problem.study_of(label)
    merits = class_correlation(tensor(problem.scores(phrases, study)), is_own)
    is_found = merits > 0
    if must_be_seen:  # It must be more likely than not, in most of the pictures.
        pictures = study.take(is_own).sample(12)
        chances = stored_chances(problem.data, pictures, phrases.name_vectors, problem.device)
        is_found &= (chances * length_discount(phrases.texts)).median(0).values >= 0.5
    # Chance gives a correlation of 1.64 standard errors one time in twenty.
    least = np.clip(1.64 / len(study) ** 0.5, 0.1, 0.5)
    return merits, torch.where(merits >= least, TELLING, TRUE_OF_ALL).where(is_found, NOT_FOUND)


def class_correlation(scores: Tensor, is_own: np.ndarray) -> Tensor:
    """Each column's correlation with being of the class."""
    wanted = tensor(is_own, scores)
    return F.normalize(wanted - wanted.mean(), dim=0) @ F.normalize(scores - scores.mean(0), dim=0)


def restates_class(problem: Problem, label: int, phrase_directions: Tensor) -> Tensor:
    """Whether each phrase only says the class again, as "huge grey mammal" does of an elephant."""
    name = directions(problem.data.class_vectors[[label]], problem.data.reference)[0]
    return phrase_directions @ name.to(phrase_directions.device) > 0.28


def pick_diverse(
    merits: np.ndarray, likeness: np.ndarray, tiers: Sequence[np.ndarray], count: int, twin: float
) -> list[int]:
    """Indices, chosen greedily by merit less a quarter of the `likeness` to those already picked.

    One that is a `twin` of those is never picked. Each of the `tiers` marks what may be picked
    once those before it have run out.
    """
    picks: list[int] = []
    nearest = np.zeros_like(merits)
    for tier in tiers:
        while len(picks) < count and (is_open := tier & (nearest < twin)).any():
            picks.append(best := int(np.where(is_open, merits - nearest / 4, -np.inf).argmax()))
            nearest = np.maximum(nearest, likeness[best])
            nearest[best] = np.inf
    return picks


def name_skill(problem: Problem) -> float:
    """How well the classes' names alone sort the training pictures, from 0 (chance) to 1."""

    def measure() -> float:
        sample, count = problem.sample, problem.class_count
        scores = problem.scores(name_bank(problem, range(count)), sample)
        guesses = (scores - means_by_class(scores, sample.labels).mean(0)).argmax(1)
        right = sample.truth(count)[range(len(sample)), guesses].sum()
        # One more picture, guessed by chance, so that a lucky few prove little.
        return max(0.0, float(right * count - len(sample)) / (len(sample) + 1) / (count - 1))

    return problem.once("skill", measure)


def phrase_bank(problem: Problem, phrases: Phrases) -> ConceptBank:
    """These phrases as static concepts, each for the classes that it is listed under."""
    probes = problem.blind(problem.layout.probes_of(phrases.vectors)).numpy()
    vectors = unit(phrases.vectors), phrases.vectors.astype(np.float16)
    return ConceptBank(tuple(map(phrase_concept, phrases.texts, phrases.classes)), *vectors, probes)


def name_bank(problem: Problem, labels: Sequence[int]) -> ConceptBank:
    """The names of these classes, as static concepts."""
    entries = tuple(name_concept(problem.data, label) for label in labels)
    names = Phrases.open_to_all([""] * len(labels), problem.data.class_vectors[list(labels)])
    return replace(phrase_bank(problem, names), entries=entries)


def phrase_concept(text: str, classes: tuple[int, ...]) -> Concept:
    return Concept(text, classes, id=concept_id("phrase", text))


def name_concept(data: TrainingData, label: int) -> Concept:
    """The class's name. It is about all of the subject, so it takes more regions than a part."""
    name = data.class_names[label]
    return Concept(f"looks like {name}", (label,), id=concept_id("name", name), reach=16)


def picked_phrases(candidates: Phrases, picks: Iterable[Iterable[int]]) -> Phrases:
    """The rows that each class picked, once each, listed under the classes that picked them."""
    owners = defaultdict(list)
    for label, rows in enumerate(picks):
        for row in rows:
            owners[row].append(label)
    return replace(candidates.take(list(owners)), classes=tuple(map(tuple, owners.values())))


# The paper's own selection is that of LaBo (Yang and others), with its published weights.


def pick_by_class(
    problem: Problem, eligible: np.ndarray, count: int, coverage: float = 0.1
) -> Phrases:
    """LaBo's choice of `count` of the `eligible` candidates for each class, or a random one."""
    candidates, rng = problem.data.candidates, np.random.default_rng(problem.config.seed)
    if count == 0 or len(candidates) == 0:
        return candidates.take([])
    vectors = unit(candidates.vectors)
    similarity = (tensor(problem.class_means) @ tensor(vectors).T).numpy()
    merits = 1e7 / coverage * discriminability_scores(similarity)

    def choose(rows: np.ndarray) -> np.ndarray:
        if problem.config.selection == "random":
            return rng.permutation(rows)[:count]
        return rows[greedy_cover(merits[rows], vectors[rows] @ vectors[rows].T, count)]

    return picked_phrases(candidates, (choose(np.flatnonzero(row)) for row in eligible))


def discriminability_scores(similarity: np.ndarray) -> np.ndarray:
    """LaBo's D(c), from mean similarities (classes by phrases): high when few classes show c."""
    similarity = similarity.astype(np.float64)
    # D takes logarithms. CLIP's similarities are positive, but SigLIP's lie around zero.
    if (lowest := similarity.min()) <= 0:
        similarity = similarity - lowest + 1e-6
    share = similarity / similarity.sum(1, keepdims=True)
    return (share * np.log(share / share.mean(0))).mean(0)


def greedy_cover(merits: np.ndarray, similarity: np.ndarray, count: int) -> list[int]:
    """Indices that greedily maximise their merits plus how closely they cover all the rest."""
    picked: list[int] = []
    for _ in range(min(count, len(merits))):
        covered = similarity[picked].max(0, initial=-1)
        value = merits + np.maximum(similarity, covered).sum(1, dtype=float)
        value[picked] = -np.inf
        picked.append(int(value.argmax()))
    return picked
