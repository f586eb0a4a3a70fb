"""Names for dynamic concepts. Better no word than a wrong one.

A name is chosen on one half of a class's pictures. It stays only if, on the other half, it picks
out the same regions as the concept, and is seen in them.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np
import torch
from torch import Tensor

from hybridcbm.concepts import vocabulary
from hybridcbm.concepts.name_trial import NameTrial
from hybridcbm.concepts.phrases import TWIN, assess, restates
from hybridcbm.concepts.presence import LIKELY, credit, directions
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.model.bank import USUAL_FIDELITY, Concept, ConceptBank, Origin
from hybridcbm.model.classes import words
from hybridcbm.model.data import Phrases
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import tensor
from hybridcbm.model.space import unit
from hybridcbm.translator.model import Translator
from hybridcbm.translator.spelling import LINKS, joints

_SHORTLIST, _GUESSES, _BEAMS = 30, 3, 2
# The cosine to one of the class's phrases that keeps a rose's petals from being "folded ears".
_ON_THE_SUBJECT = 0.55


def with_meanings(problem: Problem, bank: ConceptBank) -> ConceptBank:
    """Give each new concept a vector in the space of text: for a part, its regions' mean."""
    vectors = bank.vectors.copy()
    for label, own in _by_class(bank):
        parts = [index for index in own if bank[index].view == "patches"]
        for index in set(own) - set(parts):
            vectors[index] = bank.probes[index]
        trial = NameTrial(problem, label)
        for index in parts:
            vectors[index] = trial.meaning(trial.maps(bank[index], bank.probes[index]))
    return replace(bank, vectors=unit(vectors))


def written_names(bank: ConceptBank, translator: Translator, embedder: Embedder) -> Phrases:
    """What the translator's decoder calls the learned concepts, embedded for checking."""

    def write() -> list[str]:
        known = set(translator._memory.texts)
        beams = translator.propose(
            bank.vectors[[index for _, own in _by_class(bank) for index in own]], _BEAMS
        )
        written = dict.fromkeys(text for texts in beams for text in texts)
        return [text for text in written if text not in known and _reads_well(text, translator)]

    texts = embedder.processes.on_main(write)  # All must share out one and the same list.
    return Phrases.open_to_all(texts, embedder.phrases(texts, "Checking names"))


@torch.no_grad()
def named(problem: Problem, bank: ConceptBank, names: Phrases, origin: Origin) -> ConceptBank:
    """Name the learned concepts from the candidates and the translator's `names`.

    A name that the user gave stays, and no two concepts of a class get the same one.
    """
    pool, pool_directions = problem.once("names", lambda: _pool(problem, names), names.texts)
    # A fold does not keep its concepts' meanings.
    meanings = bank.vectors if bank.vectors.any() else with_meanings(problem, bank).vectors
    nearest = (tensor(meanings) @ pool_directions.T).topk(min(_SHORTLIST, len(pool))).indices
    static_of = bank.names.membership(problem.class_count) & ~bank.is_dynamic

    entries, name_vectors = list(bank.entries), bank.name_vectors.copy()
    for label, own in _by_class(bank):
        rows = _shortlist(problem, label, nearest[own].flatten(), pool, pool_directions)
        trial, shortlist = NameTrial(problem, label), pool.take(rows.tolist())
        is_a_part = ~restates(problem, label, pool_directions[rows])
        taken = problem.decisions.barred(problem.data.class_ids[label])
        taken |= {bank[index].text.casefold() for index in np.flatnonzero(static_of[label])}
        for index in own:
            is_free = torch.tensor(
                [text.casefold() not in taken for text in shortlist.texts]
            ).bool()
            guesses, fidelity = _guesses(trial, bank.take([index]), shortlist, is_free & is_a_part)
            if len(guesses) == 0:  # What restates the class may be a guess, but never a name.
                guesses, _ = _guesses(trial, bank.take([index]), shortlist, is_free)
            if fidelity is None:
                entries[index] = _unnamed(problem, bank[index], guesses, taken)
            else:
                first, *others = guesses.texts
                entries[index] = replace(
                    bank[index],
                    text=first,
                    other_names=tuple(others),
                    origin=origin,
                    fidelity=fidelity,
                    fidelity_split="train",
                )
            name_vectors[index] = guesses.vectors[0] if len(guesses) else 0
            taken |= {entries[index].text.casefold(), entries[index].phrase.casefold()}
    return replace(bank, entries=tuple(entries), name_vectors=name_vectors)


@torch.no_grad()
def fidelity_of(problem: Problem, bank: ConceptBank, index: int) -> float | None:
    """How closely the concept's present name follows it."""
    if not bank[index].classes:
        return None
    trial = NameTrial(problem, bank[index].classes[0])
    maps = trial.maps(bank[index], bank.probes[index])
    everywhere = torch.ones(len(maps), dtype=torch.bool)
    return round(
        float(trial.fidelities(bank[index], maps, bank.names.take([index]), everywhere)), 4
    )


def _pool(problem: Problem, names: Phrases) -> tuple[Phrases, Tensor]:
    """All that may be a name, with the candidates first, and the direction of each."""
    pool = problem.data.candidates.plus(names)
    return pool, directions(pool.vectors, problem.data.reference)


def _shortlist(
    problem: Problem, label: int, nearest: Tensor, pool: Phrases, pool_directions: Tensor
) -> Tensor:
    """Rows of the pool to try: the class's own phrases, and those `nearest` on its subject."""
    assessed = assess(problem, label)
    own = torch.tensor(assessed.rows)[~assessed.is_doubtful]
    likeness = pool_directions[nearest] @ pool_directions[own].T
    if problem.has_regions:
        is_plain = [pool.texts[row] in vocabulary.plain_texts() for row in nearest.tolist()]
        suits = (likeness > _ON_THE_SUBJECT).any(1) | torch.tensor(is_plain).bool()
    else:  # With no place in which to check it, a name must say what one of those phrases says.
        suits = (likeness > TWIN).any(1)
    return torch.cat([own, nearest[suits]]).unique()


def _guesses(
    trial: NameTrial, one: ConceptBank, shortlist: Phrases, among: Tensor
) -> tuple[Phrases, float | None]:
    """The best few names for this one concept, and the first's fidelity if it passes the check."""
    if not among.any():
        return shortlist.take([]), None
    concept, maps = one[0], trial.maps(one[0], one.probes[0])

    def tried_on(half: Tensor) -> tuple[Tensor, Tensor]:
        """Each name's fidelity, and its chance to be true of the concept's regions."""
        fidelities = trial.fidelities(concept, maps, shortlist, half)
        if concept.view != "patches":
            return fidelities, torch.ones(len(shortlist))
        return fidelities, trial.chances(maps, shortlist, half) * credit(shortlist.texts)

    merit = torch.mul(*tried_on(trial.chooses)).masked_fill(~among, -torch.inf)
    best = merit.topk(min(_GUESSES, int(among.sum()))).indices.tolist()
    if concept.is_overall_look or not trial.can_check:
        return shortlist.take(best), None
    fidelity, chance = (float(each[best[0]]) for each in tried_on(~trial.chooses))
    least = trial.problem.config.min_fidelity
    passes = chance >= LIKELY and fidelity >= (USUAL_FIDELITY if least is None else least)
    return shortlist.take(best), round(fidelity, 4) if passes else None


def _unnamed(problem: Problem, concept: Concept, guesses: Phrases, taken: set[str]) -> Concept:
    """Its text says what it is. A number that the user has dealt with is not used again."""
    class_name = problem.data.class_names[concept.classes[0]]
    titles = (f"unnamed concept {number} of {class_name}" for number in count(1))
    title = next(each for each in titles if each.casefold() not in taken)
    return replace(
        concept,
        text=f"overall look of {class_name}" if concept.is_overall_look else title,
        origin="unnamed",
        other_names=guesses.texts,
        fidelity=None,
        fidelity_split=None,
    )


def _by_class(bank: ConceptBank) -> Iterator[tuple[int, list[int]]]:
    """Each class, with its learned concepts that neither the user nor grounding has named."""
    members: dict[int, list[int]] = {}
    for index, concept in enumerate(bank.entries):
        if concept.is_dynamic and concept.origin != "grounded" and not concept.edit:
            members.setdefault(concept.classes[0], []).append(index)
    return iter(members.items())


def _reads_well(text: str, translator: Translator) -> bool:
    """Each joint must occur in the corpus. This weeds out "car of parking" and "tail bill"."""
    parts = text.replace("-", " ").split()
    content = words(" ".join(part for part in parts if part not in LINKS))
    if not content or len(set(content)) < len(content) or parts[0] in LINKS:
        return False
    return bool(np.isin(joints(text), translator._phrasing.joints).all())
