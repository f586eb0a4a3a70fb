"""Dynamic concepts: what recurs in a class's pictures, and is lacking in the others'."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import SAMPLE
from hybridcbm.concepts.choice import pick, telling
from hybridcbm.concepts.phrases import assess
from hybridcbm.model.bank import PATCH_REACH, ConceptBank, combined, empty_bank, learned_bank
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import View, tensor
from hybridcbm.model.scope import without_directions
from hybridcbm.model.scoring import best_mean
from hybridcbm.solvers.fast.refinement import refined

# A class gets about this many proposals.
_PROPOSALS = 120
# At the paper's weight of 0.01, a proposal gains 0.05 in merit for following a phrase exactly.
_ALIGNMENT_SCALE = 5
# Cosines at which a proposal is one that was picked already, or one that the user has dealt with.
_SAME, _KNOWN = 0.995, 0.8


class _Proposals(NamedTuple):
    """`telling` and `profiles` are as `choice.telling` gives them."""

    probes: Tensor
    telling: Tensor
    profiles: Tensor


def discover(problem: Problem) -> ConceptBank:
    """Each class's dynamic concepts, not yet named. Those that the user kept count among them.

    Every ratio takes the first few of the same concepts, so moving the slider finds nothing anew.
    """
    config, banks = problem.config, [empty_bank(problem.data.space.width)]
    if config.dynamic_per_class == 0:
        return banks[0]
    weights = config.discriminability, config.orthogonality, config.alignment
    variant = config.per_class, weights, problem.decisions.kept, problem.decisions.removals
    for label, probes in enumerate(problem.once("parts", lambda: _ranked(problem), variant)):
        count = max(0, config.dynamic_per_class - len(_kept_probes(problem, label)))
        banks.append(
            learned_bank(label, probes[:count].numpy(), _view(problem), problem.data.space.width)
        )
    return combined(banks)


def _removed_probes(problem: Problem, label: int, view: View) -> list[np.ndarray]:
    class_id = problem.data.class_ids[label]
    own = (each for each in problem.decisions.removals if class_id in each.class_ids)
    return [each.probe for each in own if each.view == view and each.probe is not None]


def _ranked(problem: Problem) -> list[Tensor]:
    """For each class, as many probes as it may have concepts, the best first."""
    labels = range(problem.class_count)
    picked = [_picked(problem, label) for label in labels]
    if not problem.has_regions:
        return picked
    ignored = problem.decisions.ignored("patches")
    barred = [_removed_probes(problem, label, "patches") + ignored for label in labels]
    return refined(problem, list(map(without_directions, picked, barred)), barred)


def _picked(problem: Problem, label: int) -> Tensor:
    """The paper's three losses act here: as merit, as variety, and as likeness to a phrase."""
    config = problem.config
    probes, how_telling, profiles = problem.once(
        f"proposals {label}", lambda: _propose(problem, label)
    )
    merit = config.discriminability * how_telling
    if len(phrases := assess(problem, label).profiles.T):
        merit = merit + _ALIGNMENT_SCALE * config.alignment * (phrases @ profiles).amax(0)
    is_new = torch.ones(len(probes), dtype=torch.bool)
    for known in (*_kept_probes(problem, label), *_removed_probes(problem, label, _view(problem))):
        if len(known) == probes.shape[1]:
            is_new &= probes @ F.normalize(tensor(known), dim=0) < _KNOWN
    tiers = [is_new, torch.ones_like(is_new)]
    return probes[pick(merit, probes, tiers, config.per_class, config, twin_from=_SAME)]


def _propose(problem: Problem, label: int) -> _Proposals:
    study, is_own = problem.study_of(label)
    regions = study.regions().of(_view(problem))
    if not problem.has_regions:
        regions = F.normalize(regions - problem.moments.mean.cpu(), dim=2)
    own, others = regions[is_own], regions[~is_own]
    probes = _unlike_other_classes(own, others)
    if problem.has_regions:  # The first mean is a better search for the second.
        probes = _where_it_recurs(_where_it_recurs(probes, own, 0.5), own, 0.5)
    else:  # Whole pictures all match alike, and would merge into one if they were averaged twice.
        probes = torch.cat([_where_it_recurs(probes, own, share) for share in (0.25, 0.5)])
    probes = F.normalize(problem.blind(probes, _view(problem)))
    return _Proposals(probes, *telling(best_mean(regions @ probes.T, PATCH_REACH), is_own))


def _unlike_other_classes(own: Tensor, others: Tensor) -> Tensor:
    """From each picture, the regions that are least like any region of another class."""
    foreign = others.flatten(0, 1)
    lots = torch.randperm(len(foreign), generator=torch.Generator().manual_seed(0))
    likeness = (own @ foreign[lots[:SAMPLE]].T).amax(2)
    count = min(own.shape[1], _PROPOSALS // max(len(own), 10))
    oddest = likeness.topk(count, largest=False).indices
    return own.gather(1, oddest[..., None].expand(-1, -1, own.shape[2])).flatten(0, 1)


def _where_it_recurs(probes: Tensor, own: Tensor, share: float) -> Tensor:
    """Each becomes the mean of its best match in that share of the pictures which match it best."""
    matches, places = (own @ probes.T).max(1)
    pictures = matches.topk(max(1, round(share * len(own))), dim=0).indices
    return F.normalize(own[pictures, places.gather(0, pictures)].mean(0))


def _kept_probes(problem: Problem, label: int) -> list[np.ndarray]:
    """A fold has none. It finds its own, since those that the user kept saw all the pictures."""
    class_id = problem.data.class_ids[label]
    return [
        each.probe
        for each in (problem.decisions.kept if problem.left_out is None else ())
        if each.concept.is_dynamic and class_id in each.class_ids
        if problem.has_regions or each.concept.view != "patches"
    ]


def _view(problem: Problem) -> View:
    return "patches" if problem.has_regions else "whole"
