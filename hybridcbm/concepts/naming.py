"""Names for dynamic concepts. Better no word than a wrong one.

A name is chosen on one half of a class's pictures. It stays only if, on the other half, it picks
out the same regions as the concept, and is seen in them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.concepts.phrases import phrase_probes, restates
from hybridcbm.concepts.presence import SEEN_FROM, PresenceCheck, directions
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.model.bank import USUAL_FIDELITY, Concept, ConceptBank, Origin
from hybridcbm.model.classes import words
from hybridcbm.model.data import Phrases
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import Regions, tensor
from hybridcbm.model.space import unit
from hybridcbm.translator.model import Translator
from hybridcbm.translator.spelling import LINKS, joints

_SHORTLIST, _GUESSES, _BEAMS = 20, 3, 2


@dataclass(frozen=True, eq=False)
class _Study:
    """Pictures on which one class's concepts are named. `chooses` marks the half that chooses."""

    problem: Problem
    pictures: FeatureSet
    is_own: np.ndarray

    @classmethod
    def of(cls, problem: Problem, label: int) -> "_Study":
        pictures, is_own = problem.study_of(label)
        if problem.has_regions:  # Where a part lies can be asked only of pictures that have it.
            pictures, is_own = pictures.take(is_own), is_own[is_own]
        return cls(problem, pictures, is_own)

    @cached_property
    def chooses(self) -> Tensor:
        """Every other group of the class's own pictures, and of the rest."""
        turns = np.zeros(len(self.is_own), int)
        for side in (self.is_own, ~self.is_own):
            turns[side] = np.unique(self.pictures.groups[side], return_inverse=True)[1]
        return torch.tensor(turns % 2 == 0)

    @cached_property
    def regions(self) -> Regions:
        return self.pictures.regions()

    def maps(self, concept: Concept, probe: np.ndarray) -> Tensor:
        """Pictures by places: the concept's scores, on the blocks' grid if it has regions."""
        scores = self.regions.of(concept.view) @ tensor(probe)
        if concept.view != "patches":
            return scores
        side, coarse = (
            math.isqrt(self.regions.of(view).shape[1]) for view in ("patches", "blocks")
        )
        return F.adaptive_avg_pool2d(scores.view(-1, side, side), coarse).flatten(1)

    def name_maps(self, concept: Concept, vectors: np.ndarray) -> Tensor:
        """Pictures by places by names."""
        if concept.view == "whole" and self.problem.has_regions:
            return self.regions.of("whole") @ directions(vectors, self.problem.data.reference).T
        view = "blocks" if self.problem.has_regions else "whole"
        return self.regions.of(view) @ phrase_probes(self.problem, vectors).T

    def showing(self, maps: Tensor, among: Tensor) -> tuple[Tensor, Tensor]:
        """The half of these own pictures that show the concept most, and the place in each."""
        rows = (among & torch.tensor(self.is_own)).nonzero()[:, 0]
        peaks, places = maps[rows].max(1)
        best = peaks.topk(math.ceil(len(rows) / 2)).indices
        return rows[best], places[best]

    def described(self, concept: Concept, rows: Tensor, places: Tensor) -> Tensor:
        """These regions, centred, in the space that text shares."""
        projection = self.problem.data.projection
        if concept.view == "whole" or projection is None:
            return F.normalize(self.regions.whole[rows] - self.problem.moments.mean.cpu())
        return projection.restored_blocks(self.regions.of("blocks")[rows, places])


def with_meanings(problem: Problem, bank: ConceptBank) -> ConceptBank:
    """Give each newly learned concept its vector: for a part, the mean of the regions that show it."""
    vectors = bank.vectors.copy()
    for label, own in _by_class(bank, _to_name(bank)).items():
        study = _Study.of(problem, label) if problem.has_regions else None
        for index in own:
            if study and bank[index].view == "patches":
                maps = study.maps(bank[index], bank.probes[index])
                vectors[index] = study.described(
                    bank[index], *study.showing(maps, study.chooses)
                ).mean(0)
            else:
                vectors[index] = bank.probes[index]
    return replace(bank, vectors=unit(vectors))


def written_names(bank: ConceptBank, translator: Translator, embedder: Embedder) -> Phrases:
    """What the translator's decoder calls the learned concepts, embedded so that it can be checked."""

    def write() -> list[str]:
        known = set(translator._memory.texts)
        beams = translator.propose(bank.vectors[_to_name(bank)], _BEAMS)
        written = dict.fromkeys(text for texts in beams for text in texts)
        return [text for text in written if text not in known and _reads_well(text, translator)]

    texts = embedder.processes.on_main(write)  # All must share out one and the same list.
    return Phrases.open_to_all(texts, embedder.phrases(texts, "Checking names"))


@torch.no_grad()
def named(problem: Problem, bank: ConceptBank, names: Phrases, origin: Origin) -> ConceptBank:
    """Name the learned concepts from the candidates and these `names`. A user's names stay."""
    pool = problem.once("names", lambda: problem.data.candidates.plus(names), names.texts)
    every = problem.once(
        "name directions", lambda: directions(pool.vectors, problem.data.reference), names.texts
    )
    entries, name_vectors = list(bank.entries), bank.name_vectors.copy()
    for label, own in _by_class(bank, _to_name(bank)).items():
        study = _Study.of(problem, label)
        taken = problem.decisions.barred(problem.data.class_ids[label])
        taken |= {
            each.text.casefold()
            for each in bank.entries
            if not each.is_dynamic and label in each.classes
        }
        maps = [study.maps(bank[index], bank.probes[index]) for index in own]
        looks = [
            study.described(bank[index], *study.showing(each, study.chooses)).mean(0)
            for index, each in zip(own, maps, strict=True)
        ]
        nearest = (torch.stack(looks) @ every.T).topk(min(3 * _SHORTLIST, len(pool))).indices
        for number, (index, scores, rows) in enumerate(zip(own, maps, nearest, strict=True), 1):
            rows = rows[~restates(problem, label, every[rows])].tolist()
            shortlist = pool.take(
                [row for row in rows if pool.texts[row].casefold() not in taken][:_SHORTLIST]
            )
            guesses, fidelity = _guesses(study, bank[index], scores, shortlist)
            title = f"unnamed concept {number} of {problem.data.class_names[label]}"
            concept = replace(
                bank[index],
                text=title,
                origin="unnamed",
                other_names=guesses.texts[:_GUESSES],
                fidelity=None,
                fidelity_split=None,
            )
            if concept.view == "whole" and problem.has_regions:
                concept = replace(
                    concept, text=f"overall look of {problem.data.class_names[label]}"
                )
            elif fidelity is not None:
                concept = replace(
                    concept,
                    text=guesses.texts[0],
                    origin=origin,
                    other_names=guesses.texts[1 : 1 + _GUESSES],
                    fidelity=fidelity,
                    fidelity_split="train",
                )
            entries[index], name_vectors[index] = concept, guesses.vectors[0] if len(guesses) else 0
            taken.add(concept.phrase.casefold())
    return replace(bank, entries=tuple(entries), name_vectors=name_vectors)


@torch.no_grad()
def fidelity_of(problem: Problem, bank: ConceptBank, index: int) -> float | None:
    """How closely the concept's present name follows it."""
    concept = bank[index]
    if not concept.classes:
        return None
    study = _Study.of(problem, concept.classes[0])
    name_maps = study.name_maps(concept, bank.name_vectors[index : index + 1])
    return round(float(_correlations(study.maps(concept, bank.probes[index]), name_maps)[0]), 4)


def _guesses(
    study: _Study, concept: Concept, maps: Tensor, shortlist: Phrases
) -> tuple[Phrases, float | None]:
    """The names, best first, and the first one's fidelity if it passes the check."""
    if len(shortlist) == 0:
        return shortlist, None
    chooses, name_maps = study.chooses, study.name_maps(concept, shortlist.vectors)
    merit = _correlations(maps[chooses], name_maps[chooses])
    order = (merit * _chances_there(study, concept, maps, shortlist, chooses)).argsort(
        descending=True, stable=True
    )
    guesses, best = shortlist.take(order.tolist()), int(order[0])
    if not study.is_own[~chooses.numpy()].any():
        return guesses, None
    fidelity = float(_correlations(maps[~chooses], name_maps[~chooses])[best])
    is_there = _chances_there(study, concept, maps, shortlist, ~chooses)[best] >= SEEN_FROM
    least = study.problem.config.min_fidelity
    passes = is_there and fidelity >= (USUAL_FIDELITY if least is None else least)
    return guesses, round(fidelity, 4) if passes else None


def _chances_there(
    study: _Study, concept: Concept, maps: Tensor, names: Phrases, among: Tensor
) -> Tensor:
    """That each name is seen where the concept is. With one region there is no such place."""
    reference = study.problem.data.reference
    if concept.view == "whole" or reference is None:
        return torch.ones(len(names))
    check = PresenceCheck(reference, names.vectors)
    return check.in_blocks(
        check.margins(study.described(concept, *study.showing(maps, among)))
    ).mean(0)


def _correlations(maps: Tensor, name_maps: Tensor) -> Tensor:
    """Over places within each picture, if it has several, and else over pictures."""
    axis = 1 if maps.shape[1] > 1 else 0
    own, theirs = (
        maps - maps.mean(axis, keepdim=True),
        name_maps - name_maps.mean(axis, keepdim=True),
    )
    return F.normalize(own.flatten(), dim=0) @ F.normalize(theirs.flatten(0, 1), dim=0)


def _to_name(bank: ConceptBank) -> list[int]:
    return [
        at
        for at, each in enumerate(bank.entries)
        if each.is_dynamic and each.origin != "grounded" and not each.edit
    ]


def _by_class(bank: ConceptBank, indices: Sequence[int]) -> dict[int, list[int]]:
    members: dict[int, list[int]] = {}
    for index in indices:
        members.setdefault(bank[index].classes[0], []).append(index)
    return members


def _reads_well(text: str, translator: Translator) -> bool:
    """Each joint must occur in the corpus. This weeds out "car of parking" and "tail bill"."""
    parts = text.replace("-", " ").split()
    content = words(" ".join(part for part in parts if part not in LINKS))
    if not content or len(set(content)) < len(content) or parts[0] in LINKS:
        return False
    return bool(np.isin(joints(text), translator._phrasing.joints).all())
