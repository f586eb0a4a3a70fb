"""Which phrases earn a place as static concepts, and why the others do not."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import SMALL_SAMPLE
from hybridcbm.concepts.choice import pick, telling
from hybridcbm.concepts.presence import (
    BLOCK_REACH,
    LIKELY,
    PLAUSIBLE,
    SEEN_FROM,
    PresenceCheck,
    credit,
    directions,
)
from hybridcbm.model.bank import Concept, ConceptBank, concept_id
from hybridcbm.model.data import Phrases
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import from_bytes, tensor
from hybridcbm.model.scoring import best_mean, stored_scores
from hybridcbm.model.space import unit

# The least correlation of a phrase's score with being of the class.
_LEAST_TELLING = 0.1
# Cosines between phrases: to the class's name, for one that restates it; and to a twin.
_RESTATES, TWIN = 0.28, 0.7

Verdict = Literal["used", "not found", "true of every class", "twin", "outdone", "removed"]


@dataclass(frozen=True, eq=False)
class Assessment:
    """How some rows of the candidates fare on one class's pictures.

    `telling` is the correlation of a phrase's score with being of the class. `profiles` are the
    scores on the class's study, each at unit length.
    """

    rows: np.ndarray
    telling: Tensor
    is_found: Tensor
    restates: Tensor
    is_doubtful: Tensor
    directions: Tensor
    profiles: Tensor

    @property
    def earns_a_place(self) -> Tensor:
        return self.is_found & (self.telling >= _LEAST_TELLING)


def phrase_bank(problem: Problem, phrases: Phrases) -> ConceptBank:
    """These phrases as static concepts, each for the classes that it is listed under."""
    view, reach = ("blocks", BLOCK_REACH) if problem.has_regions else ("whole", 1)
    entries = tuple(
        Concept(text, classes, id=concept_id("phrase", text), view=view, reach=reach)  # type: ignore[arg-type]
        for text, classes in zip(phrases.texts, phrases.classes, strict=True)
    )
    probes = tuple(phrase_probes(problem, phrases.vectors).numpy())
    return ConceptBank(entries, unit(phrases.vectors), phrases.vectors.astype(np.float16), probes)


def phrase_probes(problem: Problem, vectors: np.ndarray) -> Tensor:
    reference, projection = problem.data.reference, problem.data.projection
    if projection:
        return problem.blind(
            directions(vectors, reference) @ tensor(projection.block_axes), "blocks"
        )
    probes = F.normalize(tensor(vectors))
    if reference and problem.config.solver == "fast":
        # Blurred pictures are nearer to every phrase, which says nothing about any one of them.
        common = F.normalize(tensor(reference.average_phrase), dim=0)
        probes = probes - (probes @ common)[:, None] * common
    return problem.blind(probes, "whole")


def assess(problem: Problem, label: int) -> Assessment:
    variant = hash(problem.open_candidates[label].tobytes())
    return problem.once(f"phrases {label}", lambda: _assess(problem, label), variant)


def choose_static(problem: Problem) -> ConceptBank:
    """Each class's phrases. One that two classes choose is one concept of both."""
    owners: dict[int, list[int]] = {}
    for label in range(problem.class_count):
        for row in _chosen(problem, label):
            owners.setdefault(row, []).append(label)
    chosen = problem.data.candidates.take(list(owners))
    classes = tuple(map(tuple, owners.values()))
    return phrase_bank(problem, Phrases(chosen.texts, chosen.vectors, classes))


def verdicts(problem: Problem, bank: ConceptBank, weights: np.ndarray) -> list[dict[str, str]]:
    """For each phrase that was listed for a class: whether it is used, and if not, why."""
    data, answers = problem.data, []
    listed = data.candidates.membership(problem.class_count)
    is_general = ~listed.any(0)
    for label, name in enumerate(data.class_names):
        used = [at for at in np.flatnonzero(weights[label] > 0) if not bank[at].is_dynamic]
        assessed, texts = assess(problem, label), [bank[at].text for at in used]
        names = {text for at in used for text in (bank[at].text, bank[at].former_text)}
        likeness = assessed.directions @ directions(bank.name_vectors[used], data.reference).T
        place_of = {row: at for at, row in enumerate(assessed.rows.tolist())}
        for row in np.flatnonzero(listed[label] | is_general).tolist():
            answer, at = {"phrase": data.candidates.texts[row], "class": name}, place_of.get(row)
            verdict: Verdict = "outdone"
            if answer["phrase"] in names:
                verdict = "used"
            elif not problem.open_candidates[label, row]:
                verdict = "removed"
            elif at is not None and not assessed.is_found[at]:
                verdict = "not found"
            elif at is not None and not assessed.earns_a_place[at]:
                verdict = "true of every class"
            elif at is not None and used and likeness[at].max() > TWIN:
                verdict, answer["twin_of"] = "twin", texts[int(likeness[at].argmax())]
            answers.append(answer | {"verdict": verdict})
    return answers


def why_it_cannot_count(problem: Problem, label: int, concept: ConceptBank) -> Verdict:
    """For one phrase that the user added, and that got no weight."""
    study, is_own = problem.study_of(label)
    how_telling = float(telling(tensor(stored_scores(concept, study)), is_own)[0])
    if how_telling < 0 or not _is_found(problem, label, concept.names, False).all():
        return "not found"
    return "true of every class" if how_telling < _LEAST_TELLING else "outdone"


def restates(problem: Problem, label: int, phrase_directions: Tensor) -> Tensor:
    """Whether each phrase only says the class again, as "huge grey mammal" does of an elephant."""
    name = directions(problem.data.class_vectors[label : label + 1], problem.data.reference)[0]
    return phrase_directions @ name > _RESTATES


def _is_found(problem: Problem, label: int, phrases: Phrases, are_suggested: bool) -> Tensor:
    """Whether each phrase is in the class's pictures. One region gives nowhere to look.

    The user knows their subject, so their phrase passes if it is plausible in a third of them.
    One from the vocabulary must be seen in most of them, and not in most of the others.
    """
    projection, reference = problem.data.projection, problem.data.reference
    if projection is None or reference is None or len(phrases) == 0:
        return torch.ones(len(phrases), dtype=torch.bool)
    study, is_own = problem.study_of(label)
    looked_at = np.flatnonzero(is_own | (are_suggested & (np.arange(len(study)) % 3 == 0)))
    some, is_own = study.take(looked_at), is_own[looked_at]
    assert some.blocks is not None
    blocks = projection.restored_blocks(from_bytes(some.blocks))
    chances = PresenceCheck(reference, phrases.vectors)(tensor(some.vectors), blocks)
    if not are_suggested:
        return chances.quantile(2 / 3, dim=0) >= PLAUSIBLE
    own, others = (
        (chances[side] * credit(phrases.texts)).quantile(0.5, dim=0) for side in (is_own, ~is_own)
    )
    return (own >= SEEN_FROM) & (others < LIKELY)


def _assess(problem: Problem, label: int) -> Assessment:
    data, rows = problem.data, np.flatnonzero(problem.open_candidates[label])
    if len(rows) > SMALL_SAMPLE:  # Only those that its whole pictures raise most are looked for.
        every = problem.once(
            "directions", lambda: directions(data.candidates.vectors, data.reference)
        )
        lift = every[rows] @ problem.moments.offsets[label].cpu()
        rows = np.sort(rows[lift.topk(SMALL_SAMPLE).indices.numpy()])
    phrases, (study, is_own) = data.candidates.take(rows.tolist()), problem.study_of(label)
    regions = tensor(study.vectors)[:, None] if study.blocks is None else from_bytes(study.blocks)
    scores = best_mean(regions @ phrase_probes(problem, phrases.vectors).T, BLOCK_REACH)
    how_telling, profiles = telling(scores, is_own)
    is_found = _is_found(problem, label, phrases, label in data.suggested)
    own = directions(phrases.vectors, data.reference)
    return Assessment(
        rows=rows,
        telling=how_telling,
        is_found=is_found if problem.has_regions else how_telling > 0,
        restates=restates(problem, label, own),
        is_doubtful=torch.tensor(np.isin(phrases.texts, data.doubtful)),
        directions=own,
        profiles=profiles,
    )


def _chosen(problem: Problem, label: int) -> list[int]:
    """Parts and marks first, then what restates the class, and doubtful phrases last."""
    config, class_id = problem.config, problem.data.class_ids[label]
    own = [each for each in problem.decisions.kept if class_id in each.class_ids]
    count = config.static_per_class - sum(each.concept.id.startswith("phrase") for each in own)
    # A table of concept labels takes the place of the vocabulary.
    has_table = any(lesson.family for lesson in problem.decisions.lessons)
    if count <= 0 or (has_table and label in problem.data.suggested):
        return []
    if config.selection == "random":  # It keeps its whole choice, as a control should.
        rng = np.random.default_rng([config.seed, label])
        return rng.permutation(np.flatnonzero(problem.open_candidates[label]))[:count].tolist()
    assessed = assess(problem, label)
    sound = assessed.earns_a_place & ~assessed.is_doubtful
    tiers = [sound & ~assessed.restates, sound, assessed.earns_a_place]
    # With no dynamic concept, a class takes the best phrases that there are.
    if not config.dynamic_per_class:
        tiers = [sound, assessed.earns_a_place, torch.ones_like(sound)]
    picks = pick(assessed.telling, assessed.directions, tiers, count, config, twin_from=TWIN)
    return assessed.rows[picks].tolist()
