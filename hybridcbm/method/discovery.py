"""Where the dynamic bank starts: at what recurs in a class's pictures, and is lacking in others."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hybridcbm.budgets import SAMPLE
from hybridcbm.encoders.space import tensor, unit
from hybridcbm.method.bank import ConceptBank
from hybridcbm.method.model import batch_size, best_mean
from hybridcbm.method.problem import Problem
from hybridcbm.method.regions import orthonormal
from hybridcbm.method.selection import name_skill, pick, telling

# A class gets about this many proposals. Among tiles, far fewer of them fall on the thing.
_PROPOSALS, _PROPOSALS_IN_TILES = 120, 360
# A proposal is the mean of this many regions, from each of at least this many pictures.
_REGIONS_A_PICTURE, FEWEST_SOURCES = 3, 3
# With fewer pictures, a whole picture's proposal keeps only this many of its phrases' directions.
_PHRASE_DIRECTIONS = 32
# Two concepts mark one spot if each gets this near to its own peak where the other has its peak.
_ONE_SPOT = 0.85
# Parts are sought in this share of a picture, with this much less of what all its regions share.
_ON_IT, _LESS = 0.2, 0.75
# Where one concept tells a class this well, on this many pictures, the rest may show other parts.
_TELLS_THE_CLASS, _ENOUGH_FOR_PARTS, _MORE_VARIETY = 0.9, 10, 3
# They must tell it nearly as well, or the variety would come from the background.
_NEARLY_AS_WELL = 0.75


def starting_bank(problem: Problem) -> Tensor:
    """Classes by concepts by features. A row of zeros is a place that a kept concept has taken.

    Every ratio takes the first few of the same proposals, so moving the slider finds nothing anew.
    """
    config, decisions = problem.config, problem.decisions
    shape = problem.class_count, config.dynamic_per_class, problem.layout.learnt.stop
    if config.solver == "paper" or not config.dynamic_per_class:
        return tensor(np.random.default_rng(config.seed).standard_normal(shape))
    start = torch.zeros(shape)
    for label in range(problem.class_count):
        known = _kept_probes(problem, label)
        variant = config.per_class, decisions.kept, decisions.removals
        ranked = problem.once(f"parts {label}", partial(_ranked, problem, label, known), variant)
        chosen = ranked[: max(0, config.dynamic_per_class - len(known))]
        start[label, : len(chosen)] = chosen
    return start


def barred_directions(problem: Problem) -> Tensor:
    """Classes by directions by features: what repairs ruled out, and what the user removed."""
    bases = [_barred(problem, label) for label in range(problem.class_count)]
    return pad_sequence(bases, batch_first=True)


@torch.no_grad()
def merged(
    problem: Problem, bank: ConceptBank, weights: np.ndarray
) -> tuple[ConceptBank, np.ndarray]:
    """The bank and its weights, with a class's learned concepts that keep marking one spot as one.

    On the same regions, the weighted sum of two probes scores as the two did together.
    """
    probes, weights, gone = bank.probes.copy(), weights.copy(), list[int]()
    for label, own in learned_by_class(bank).items() if problem.layout.has_places else ():
        own.sort(key=lambda index: -weights[label, index])
        regions = problem.regions(problem.pictures_of(label))
        is_one = _on_one_spot(regions, tensor(probes[own], regions)) >= _ONE_SPOT
        for first, second in is_one.triu(1).nonzero().tolist():
            pair = [own[first], own[second]]
            if not set(pair) & set(gone) and weights[label, pair[0]] > 0:
                total = weights[label, pair] @ probes[pair]
                probes[pair[0]], weights[label, pair[0]] = unit(total), np.linalg.norm(total)
                gone.append(pair[1])
    kept = np.setdiff1d(np.arange(len(bank)), gone)
    return replace(bank, probes=probes).take(kept), weights[:, kept]


def learned_by_class(bank: ConceptBank) -> dict[int, list[int]]:
    """Each class's learned concepts that neither the user nor grounding has named."""
    members: dict[int, list[int]] = {}
    for index, concept in enumerate(bank.entries):
        if concept.is_dynamic and concept.origin != "grounded" and not concept.edit:
            members.setdefault(concept.classes[0], []).append(index)
    return members


@torch.no_grad()
def _ranked(problem: Problem, label: int, known: Sequence[np.ndarray]) -> Tensor:
    """As many probes as the class may have concepts, the best first."""
    layout, (study, is_own) = problem.layout, problem.study_of(label)
    batches = study.batches(batch_size(study, layout.width, problem.device))
    regions = torch.cat([layout.to_learn_from(problem.regions(batch)) for batch in batches])
    regions = regions - (0 if layout.has_places else tensor(problem.class_means.mean(0), regions))
    own, others = regions[is_own], regions[~is_own]
    seeds = _unlike_the_others(own, others, _PROPOSALS_IN_TILES if layout.is_tiled else _PROPOSALS)
    probes = _where_it_recurs(seeds, own, 0.5)
    if layout.has_places:  # The first mean is a better search for the second.
        probes = _without_what_others_have(_where_it_recurs(probes, own, 0.5), others)
    else:
        probes = _with_the_name(problem, label, probes.cpu()).to(regions.device)
    barred = _barred(problem, label).to(regions.device)

    def judged(probes: Tensor) -> tuple[Tensor, Tensor]:
        probes = F.normalize(probes - probes @ barred.T @ barred)
        return probes, telling(best_mean(regions @ probes.T, layout.reach), is_own).cpu()

    (probes, merit), variety = judged(probes), 1
    if layout.has_places and len(own) >= _ENOUGH_FOR_PARTS and merit.max() > _TELLS_THE_CLASS:
        parts = _without_what_others_have(_its_parts(probes, own), others)
        probes, merit = judged(torch.cat([probes, parts]))
        is_good, variety = merit > _NEARLY_AS_WELL * merit.max(), _MORE_VARIETY
        probes, merit = probes[is_good], merit[is_good]
    likeness = probes @ probes.T
    if layout.has_places:
        likeness = likeness.maximum(_on_one_spot(own, probes))
    is_new = torch.ones(len(probes), dtype=torch.bool)
    for probe in known:
        is_new &= probes.cpu() @ tensor(unit(probe[layout.learnt])) < 0.8
    count, likeness = problem.config.per_class, likeness.cpu()
    picks = pick(merit, variety * likeness, [is_new, ~is_new], count, torch.inf)
    # A class of few pictures has few proposals. The losses move the repeats apart.
    ranked = probes.cpu()[np.resize(picks, count)]
    jitter = torch.randn(ranked.shape, generator=torch.Generator().manual_seed(label))
    return F.normalize(ranked + 0.1 * F.normalize(jitter))


def _unlike_the_others(own: Tensor, others: Tensor, count: int) -> Tensor:
    """From each picture, the regions that are least like any region of the other pictures."""
    foreign = others.flatten(0, 1)
    lots = torch.randperm(len(foreign), generator=torch.Generator().manual_seed(0))
    oddness = own.norm(dim=2) - (own @ F.normalize(foreign[lots[:SAMPLE]]).T).amax(2)
    oddest = oddness.topk(min(own.shape[1], count // max(len(own), 10))).indices
    return F.normalize(own.take_along_dim(oddest[..., None], 1).flatten(0, 1))


def _where_it_recurs(probes: Tensor, own: Tensor, share: float) -> Tensor:
    """Each becomes the mean of its best matches, in that share of the pictures which match best."""
    matched = _best_regions(own, probes)
    count = min(len(own), max(FEWEST_SOURCES, round(share * len(own))))
    pictures = (matched * probes).sum(2).topk(count, dim=0).indices
    return F.normalize(matched.take_along_dim(pictures[..., None], 0).mean(0))


def _its_parts(probes: Tensor, own: Tensor) -> Tensor:
    """Proposals among the regions that the first ones find, with less of what those all share.

    Every region of a lion is first of all a lion's, so the first proposals meet at its face.
    """
    shared = F.normalize(probes.mean(0), dim=0)
    along = own @ shared
    rest = own - _LESS * along[..., None] * shared
    on_it = along.topk(math.ceil(own.shape[1] * _ON_IT)).indices
    seeds = rest.take_along_dim(on_it[..., None], 1).flatten(0, 1)
    seeds = F.normalize(seeds[:: math.ceil(len(seeds) / _PROPOSALS)])
    return _where_it_recurs(_where_it_recurs(seeds, rest, 0.5), rest, 0.5)


def _without_what_others_have(probes: Tensor, others: Tensor) -> Tensor:
    """A beak matches every bird's. What is left without their mean says which beak it is."""
    common = F.normalize(_best_regions(others, probes).mean(0))
    return F.normalize(probes - (probes * common).sum(1, keepdim=True).clamp(min=0) * common)


def _with_the_name(problem: Problem, label: int, probes: Tensor) -> Tensor:
    """Whole pictures share their space with text, so their proposals start near the class's name.

    The mean of one or two pictures would be those pictures, so only what words say of it is kept.
    """
    names = problem.layout.probes_of(problem.data.class_vectors)
    if len(np.unique(problem.pictures_of(label).groups)) < FEWEST_SOURCES:
        words = problem.once("words", lambda: _main_directions_of_words(problem))
        probes = F.normalize(probes @ words.T @ words)
    return F.normalize(
        probes + name_skill(problem) * F.normalize(names[label] - names.mean(0), dim=0)
    )


def _main_directions_of_words(problem: Problem) -> Tensor:
    data = problem.data
    vectors = np.concatenate([data.class_vectors, data.candidates.vectors[:SAMPLE]])
    axes = torch.linalg.svd(problem.layout.probes_of(vectors), full_matrices=False).Vh
    return axes[: min(_PHRASE_DIRECTIONS, data.space.width // 2)]


def _best_regions(regions: Tensor, probes: Tensor) -> Tensor:
    """Pictures by probes by features: the mean of the regions that match each probe best."""
    count, places = regions.shape[:2]
    best = (probes @ regions.mT).topk(min(_REGIONS_A_PICTURE, places), sorted=False).indices
    rows = best + places * torch.arange(count, device=best.device)[:, None, None]
    return F.embedding_bag(rows.flatten(0, 1), regions.flatten(0, 1)).view(count, len(probes), -1)


def _on_one_spot(regions: Tensor, probes: Tensor) -> Tensor:
    """Probes by probes: how warm each usually is at the other's best region, from 0 to its peak."""
    matches = regions @ probes.T
    peaks, best = matches.max(1, keepdim=True)
    usual = matches.mean(1, keepdim=True)
    warmth = (matches.take_along_dim(best.mT, 1) - usual) / (peaks - usual).clamp(min=1e-6)
    return warmth.mean(0).minimum(warmth.mean(0).T)


def _barred(problem: Problem, label: int) -> Tensor:
    layout, class_id = problem.layout, problem.data.class_ids[label]
    removed = (each.probe for each in problem.decisions.removals if class_id in each.class_ids)
    rows = [*layout.ignored(problem.decisions), *(each for each in removed if each is not None)]
    rows = [
        row[layout.learnt] for row in rows if len(row) == layout.width and row[layout.learnt].any()
    ]
    return tensor(orthonormal(rows)) if rows else torch.zeros(0, layout.learnt.stop)


def _kept_probes(problem: Problem, label: int) -> list[np.ndarray]:
    """Of the learned concepts that the user renamed. A fold has none, since they saw it all."""
    class_id = problem.data.class_ids[label]
    return [
        each.probe
        for each in (problem.decisions.kept if problem.left_out is None else ())
        if each.concept.is_dynamic and class_id in each.class_ids
        if len(each.probe) == problem.layout.width
    ]
