"""Where the dynamic bank starts: at what recurs in a class's pictures, and is lacking in others.

`own` and `others` are the regions of a class's pictures and of some others, as pictures by regions
by features. `probes` are unit vectors, one a row.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hybridcbm.encoders.space import tensor, unit
from hybridcbm.method.bank import ConceptBank
from hybridcbm.method.model import batch_size, best_mean
from hybridcbm.method.problem import Problem
from hybridcbm.method.regions import Layout, orthonormal
from hybridcbm.method.selection import class_correlation, name_skill, pick_diverse

# A class gets about this many proposals, and each is a mean over at least this many pictures.
_PROPOSALS, _FEWEST_SOURCES = 120, 3


@torch.no_grad()
def starting_bank(problem: Problem) -> Tensor:
    """Classes by concepts by features. A row of zeros is a place that a kept concept has taken.

    Every ratio takes the first few of the same proposals, so moving the slider finds nothing anew.
    """
    config, decisions, width = problem.config, problem.decisions, problem.layout.learnt.stop
    if config.solver == "paper" or not config.dynamic_per_class:
        shape = problem.class_count, config.dynamic_per_class, width
        return tensor(np.random.default_rng(config.seed).standard_normal(shape))

    def for_every_class() -> Tensor:
        start = torch.zeros(problem.class_count, config.per_class, width)
        for label, barred in enumerate(barred_directions(problem).to(problem.device)):
            start[label] = _best_proposals(problem, label, barred)
        return start

    variant = config.per_class, decisions.kept, decisions.removals
    return problem.once("proposals", for_every_class, variant)[:, : config.dynamic_per_class]


def _best_proposals(problem: Problem, label: int, barred: Tensor) -> Tensor:
    """As many probes as the class may have concepts: zeros for those it keeps, then the best."""
    layout, (study, is_own) = problem.layout, problem.study_of(label)
    batches = study.batches(batch_size(study, layout.width, problem.device))
    regions = torch.cat([layout.to_learn_from(problem.regions(batch)) for batch in batches])
    if not layout.has_places:
        regions -= tensor(problem.class_means.mean(0), regions)
    own, others = regions[is_own], regions[~is_own]

    def judge(probes: Tensor) -> tuple[Tensor, np.ndarray]:
        probes = F.normalize(probes - probes @ barred.T @ barred)
        return probes, class_correlation(
            best_mean(regions @ probes.T, layout.reach), is_own
        ).cpu().numpy()

    # Among tiles, far fewer proposals fall on the thing.
    seeds = _oddest_regions(own, others, _PROPOSALS * (3 if layout.is_tiled else 1))
    if layout.has_places:
        probes, merits = judge(_without_common(_recurring(seeds, own, 2), others))
        variety = 1
        # Where one concept tells the class, on enough pictures, the rest may show other parts.
        if len(own) >= 10 and merits.max() > 0.9:
            parts = _without_common(_further_parts(probes, own), others)
            probes, merits = judge(torch.cat([probes, parts]))
            # They must tell it nearly as well, or the variety would come from the background.
            is_good, variety = merits > 0.75 * merits.max(), 3
            probes, merits = probes[is_good], merits[is_good]
        likeness = variety * _same_spot(own, probes).maximum(probes @ probes.T)
    else:
        probes = _near_the_name(problem, label, _recurring(seeds, own, 1).cpu())
        probes, merits = judge(probes.to(regions.device))
        likeness = probes @ probes.T

    probes, count, kept = probes.cpu(), problem.config.per_class, _kept_probes(problem, label)
    is_new = (probes.numpy() @ kept.T < 0.8).all(1)
    picks = pick_diverse(merits, likeness.cpu().numpy(), [is_new, ~is_new], count, np.inf)
    # A class of few pictures has few proposals. The losses move the repeats apart.
    best = probes[np.resize(picks, count)]
    jitter = torch.randn(best.shape, generator=torch.Generator().manual_seed(label))
    return F.pad(F.normalize(best + 0.1 * F.normalize(jitter)), (0, 0, len(kept), 0))[:count]


def _oddest_regions(own: Tensor, others: Tensor, count: int) -> Tensor:
    """From each picture, the regions that are least like any region of the other pictures."""
    foreign = others.flatten(0, 1)
    lots = torch.randperm(len(foreign), generator=torch.Generator().manual_seed(0))
    oddness = own.norm(dim=2) - (own @ F.normalize(foreign[lots[:2000]]).T).amax(2)
    return _top_regions(own, oddness, min(own.shape[1], count // max(len(own), 10)))


def _recurring(probes: Tensor, own: Tensor, rounds: int) -> Tensor:
    """For each probe, the mean of its best matches in the half of the pictures that match best.

    One round's mean is a better search for the next.
    """
    count = min(len(own), max(_FEWEST_SOURCES, round(len(own) / 2)))
    for _ in range(rounds):
        matched = _matched_regions(own, probes)
        pictures = (matched * probes).sum(2).topk(count, dim=0).indices
        probes = F.normalize(matched.take_along_dim(pictures[..., None], 0).mean(0))
    return probes


def _without_common(probes: Tensor, others: Tensor) -> Tensor:
    """The probes, less what they match in other classes too: not any beak, but this bird's."""
    common = F.normalize(_matched_regions(others, probes).mean(0))
    return F.normalize(probes - (probes * common).sum(1, keepdim=True).clamp(min=0) * common)


def _further_parts(probes: Tensor, own: Tensor) -> Tensor:
    """Proposals in the fifth of each picture that the first ones find, less what those share.

    Every region of a lion is first of all a lion's, so the first proposals meet at its face.
    """
    shared = F.normalize(probes.mean(0), dim=0)
    along = own @ shared
    rest = own - 0.75 * along[..., None] * shared
    seeds = _top_regions(rest, along, math.ceil(own.shape[1] * 0.2))
    return _recurring(seeds[:: math.ceil(len(seeds) / _PROPOSALS)], rest, 2)


def _near_the_name(problem: Problem, label: int, probes: Tensor) -> Tensor:
    """Proposals of whole pictures, which share their space with text, moved to the class's name.

    The mean of one or two pictures would be those pictures, so only what words say of it is kept.
    """
    data, layout = problem.data, problem.layout

    def main_directions_of_words() -> Tensor:
        words = layout.probes_of(
            np.concatenate([data.class_vectors, data.candidates.vectors[:2000]])
        )
        return torch.linalg.svd(words, full_matrices=False).Vh[: min(32, layout.width // 2)]

    if len(set(problem.pictures_of(label).groups)) < _FEWEST_SOURCES:
        axes = problem.once("words", main_directions_of_words)
        probes = F.normalize(probes @ axes.T @ axes)
    names = layout.probes_of(data.class_vectors)
    name = F.normalize(names[label] - names.mean(0), dim=0)
    return F.normalize(probes + name_skill(problem) * name)


def _top_regions(regions: Tensor, values: Tensor, count: int) -> Tensor:
    """Each picture's `count` regions with the highest values, as probes."""
    places = values.topk(count).indices
    return F.normalize(regions.take_along_dim(places[..., None], 1).flatten(0, 1))


def _matched_regions(regions: Tensor, probes: Tensor) -> Tensor:
    """Pictures by probes by features: the mean of the three regions that match the probe best."""
    count, places = regions.shape[:2]
    best = (probes @ regions.mT).topk(min(3, places), sorted=False).indices
    rows = best + places * torch.arange(count, device=best.device)[:, None, None]
    return F.embedding_bag(rows.flatten(0, 1), regions.flatten(0, 1)).view(count, len(probes), -1)


def _same_spot(regions: Tensor, probes: Tensor) -> Tensor:
    """Probes by probes: how warm each usually is at the other's best region, from 0 to its peak."""
    matches = regions @ probes.T
    peaks, best = matches.max(1, keepdim=True)
    usual = matches.mean(1, keepdim=True)
    warmth = ((matches.take_along_dim(best.mT, 1) - usual) / (peaks - usual).clamp(min=1e-6)).mean(
        0
    )
    return warmth.minimum(warmth.T)


@torch.no_grad()
def merge_twins(
    problem: Problem, bank: ConceptBank, weights: np.ndarray
) -> tuple[ConceptBank, np.ndarray]:
    """The bank and its weights, with a class's learned concepts that keep marking one spot as one.

    On the same regions, the weighted sum of two probes scores as the two did together.
    """
    probes, stays = bank.probes.copy(), np.ones(len(bank), bool)
    for label, own in learned_by_class(bank).items() if problem.layout.has_places else ():
        own.sort(key=lambda index: -weights[label, index])
        regions = problem.regions(problem.pictures_of(label))
        are_twins = _same_spot(regions, tensor(probes[own], regions)) >= 0.85
        for pair in np.array(own)[are_twins.triu(1).nonzero().cpu().numpy()]:
            first, second = pair
            if stays[pair].all() and weights[label, first] > 0:
                total = weights[label, pair] @ probes[pair]
                probes[first], weights[label, first] = unit(total), np.linalg.norm(total)
                stays[second] = False
    return replace(bank, probes=probes).take(np.flatnonzero(stays)), weights[:, stays]


def learned_by_class(bank: ConceptBank) -> dict[int, list[int]]:
    """Each class's learned concepts that neither the user nor grounding has named."""
    members = defaultdict(list)
    for index, concept in enumerate(bank.entries):
        if concept.is_dynamic and not (concept.is_phrase or concept.edit):
            members[concept.classes[0]].append(index)
    return members


def barred_directions(problem: Problem) -> Tensor:
    """Classes by directions by features: what repairs ruled out, and what the user removed."""
    layout, decisions, bases = problem.layout, problem.decisions, []
    for class_id in problem.data.class_ids:
        removed = (gone.probe for gone in decisions.removals if class_id in gone.class_ids)
        bases.append(
            tensor(orthonormal(_learnt_parts(layout, [*layout.ignored(decisions), *removed])))
        )
    return pad_sequence(bases, batch_first=True)


def _kept_probes(problem: Problem, label: int) -> np.ndarray:
    """Those of the class's dynamic concepts that the user renamed."""
    class_id = problem.data.class_ids[label]
    own = (kept for kept in problem.kept if class_id in kept.class_ids and kept.concept.is_dynamic)
    return unit(_learnt_parts(problem.layout, (kept.probe for kept in own)))


def _learnt_parts(layout: Layout, probes: Iterable[np.ndarray | None]) -> np.ndarray:
    """The features in which concepts are learnt, of those probes that were made for this layout."""
    rows = [probe for probe in probes if probe is not None and len(probe) == layout.width]
    return np.reshape(rows, (-1, layout.width))[:, layout.learnt]
