"""Dynamic concepts: what recurs in a class's pictures, and is lacking in the others'."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.concepts.choice import pick, telling
from hybridcbm.concepts.phrases import assess
from hybridcbm.model.bank import PATCH_REACH, ConceptBank, combined, empty_bank, learned_bank
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import View, from_bytes, tensor
from hybridcbm.model.scope import without_directions
from hybridcbm.model.scoring import best_mean

_PROPOSALS, _FOREIGN_REGIONS = 120, 1500
# At the paper's weight of 0.01, a concept gains this much for following a phrase exactly.
_ALIGNMENT_SCALE = 5
_SAME, _LIKE_A_REMOVED_ONE = 0.995, 0.8


def discover(problem: Problem) -> ConceptBank:
    """Each class's concepts, not yet refined or named."""
    banks = [_of_class(problem, label) for label in range(problem.class_count)]
    return combined([empty_bank(problem.data.space.width), *banks])


def removed_probes(problem: Problem, label: int, view: View) -> list[np.ndarray]:
    class_id = problem.data.class_ids[label]
    own = (each for each in problem.decisions.removals if class_id in each.class_ids)
    return [each.probe for each in own if each.view == view and each.probe is not None]


def _of_class(problem: Problem, label: int) -> ConceptBank:
    config, class_id = problem.config, problem.data.class_ids[label]
    view: View = "patches" if problem.has_regions else "whole"
    # A fold finds its own in place of those that the user kept, which saw all the pictures.
    kept = [
        each.probe
        for each in problem.decisions.kept
        if each.concept.is_dynamic and class_id in each.class_ids and problem.left_out is None
        if each.concept.view in (view, "whole")
    ]
    if (count := config.dynamic_per_class - len(kept)) <= 0:
        return empty_bank(problem.data.space.width)
    probes, how_telling, profiles = problem.once(f"parts {label}", lambda: _propose(problem, label))
    merit = config.discriminability * how_telling
    if config.alignment and len(phrases := assess(problem, label).profiles.T):
        merit = merit + _ALIGNMENT_SCALE * config.alignment * (phrases @ profiles).amax(0)
    is_new = torch.ones(len(probes), dtype=torch.bool)
    for known in (*kept, *removed_probes(problem, label, view)):
        if len(known) == probes.shape[1]:
            is_new &= probes @ F.normalize(tensor(known), dim=0) < _LIKE_A_REMOVED_ONE
    picks = pick(merit, probes, [is_new, torch.ones_like(is_new)], count, config, twin_from=_SAME)
    chosen = probes[picks]
    if view == "patches":
        chosen = F.normalize(without_directions(chosen, removed_probes(problem, label, view)))
    return learned_bank(label, chosen.numpy(), view, problem.data.space.width)


def _propose(problem: Problem, label: int) -> tuple[Tensor, Tensor, Tensor]:
    """Probes, with how telling each is and its scores, as `telling` gives them."""
    study, is_own = problem.study_of(label)
    view: View = "patches" if problem.has_regions else "whole"
    if study.patches is None:
        regions = F.normalize(tensor(study.vectors) - problem.moments.mean.cpu())[:, None]
    else:
        regions = from_bytes(study.patches)
    own = regions[: is_own.sum()]
    probes = _unlike_other_classes(own, regions[len(own) :])
    if view == "patches":
        for _ in range(2):
            probes = _where_it_recurs(probes, own, 0.5)
    else:  # Whole pictures all match alike, and would merge into one if they were averaged again.
        probes = torch.cat([_where_it_recurs(probes, own, share) for share in (0.25, 0.5)])
    probes = F.normalize(problem.blind(probes, view))
    return probes, *telling(best_mean(regions @ probes.T, PATCH_REACH), is_own)


def _unlike_other_classes(own: Tensor, others: Tensor) -> Tensor:
    """From each picture, the regions that are least like any region of another class."""
    foreign = others.flatten(0, 1)
    lots = torch.randperm(len(foreign), generator=torch.Generator().manual_seed(0))
    likeness = (own @ foreign[lots[:_FOREIGN_REGIONS]].T).amax(2)
    count = min(own.shape[1], max(1, _PROPOSALS // len(own)), 12)
    oddest = likeness.topk(count, largest=False).indices
    return own.gather(1, oddest[..., None].expand(-1, -1, own.shape[2])).flatten(0, 1)


def _where_it_recurs(probes: Tensor, own: Tensor, share: float) -> Tensor:
    """Each becomes the mean of its best match in that share of the pictures which match it best."""
    matches, places = (own @ probes.T).max(1)
    pictures = matches.topk(max(1, round(share * len(own))), dim=0).indices
    return F.normalize(own[pictures, places.gather(0, pictures)].mean(0))
