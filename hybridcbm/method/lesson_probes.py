"""Finding the probe that tells pictures with a concept from pictures without it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import A_GLANCE, SMALL_SAMPLE
from hybridcbm.encoders.space import tensor
from hybridcbm.method.bank import REACH
from hybridcbm.method.decisions import Box
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.regions import from_bytes

# A trait of the subject, such as its shape, is read from this many patches.
TRAIT_REACH = 32
# Probes change little after this many rounds of looking and learning.
_ROUNDS = 2


@dataclass(frozen=True, eq=False)
class Examples:
    """Answered pictures. `inside` marks the regions in which each answer is to be looked for.

    Several probes are found at once. `studied` is probes by pictures: who learns from which.
    """

    regions: Tensor
    inside: Tensor
    is_there: np.ndarray
    studied: np.ndarray

    def scores(self, probes: Tensor, reach: int) -> np.ndarray:
        """Probes by pictures, as a model would score them: with no box to go by."""
        matches = self._matches(probes)
        return matches.topk(min(reach, matches.shape[2]), sorted=False).values.mean(2).numpy()

    def best_regions(self, probes: Tensor, reach: int) -> Tensor:
        """Probes by pictures by features: the mean of the regions inside that match best."""
        count, regions, width = self.regions.shape
        matches = self._matches(probes).masked_fill_(~self.inside, -torch.inf)
        best, places = matches.topk(min(reach, regions), sorted=False)
        rows = (places + regions * torch.arange(count)[:, None]).flatten(0, 1)
        shares = F.normalize(best.isfinite().float(), p=1, dim=2).flatten(0, 1)
        means = F.embedding_bag(
            rows, self.regions.flatten(0, 1), mode="sum", per_sample_weights=shares
        )
        return means.view(len(probes), count, width)

    def _matches(self, probes: Tensor) -> Tensor:
        """Probes by pictures by regions."""
        return (probes @ self.regions.flatten(0, 1).T).view(len(probes), *self.inside.shape)

    def all_regions(self) -> Tensor:
        """One by pictures by features: the mean of the regions inside."""
        return (F.normalize(self.inside.float(), p=1)[:, None] @ self.regions).transpose(0, 1)

    def differences(self, features: Tensor) -> Tensor:
        """For each probe, the unit direction of a ridge regression from features to answers."""
        studied = tensor(self.studied)[..., None]

        def centred(values: Tensor) -> Tensor:
            mean = (studied * values).sum(1, keepdim=True) / studied.sum(1, keepdim=True)
            return studied * (values - mean)

        rows, answers = centred(features), centred(tensor(self.is_there)[:, None])
        # The two forms give one result, and the smaller system is the quicker.
        is_wide = rows.shape[1] < rows.shape[2]
        products = rows @ rows.mT if is_wide else rows.mT @ rows
        ridge = rows.square().sum((1, 2)) / studied.sum((1, 2)) + 1e-9
        products.diagonal(dim1=1, dim2=2).add_(ridge[:, None])
        solved = torch.linalg.solve(products, answers if is_wide else rows.mT @ answers)
        return F.normalize((rows.mT @ solved if is_wide else solved)[..., 0])


def whole_probes(examples: Examples, start: Tensor | None) -> Tensor:
    """For pictures that are one region. `start` is the probe of a concept that is corrected."""
    probes = examples.differences(examples.all_regions())
    return probes if start is None else F.normalize(probes + 2 * F.normalize(start, dim=0))


def mark_probes(examples: Examples, start: Tensor | None) -> Tensor:
    """For something small that may lie anywhere. The mean of a picture hardly shows it."""
    probes = F.normalize(whole_probes(examples, start) + 2 * _recurring_oddities(examples))
    return _refined(examples, probes, REACH)


def trait_probes(examples: Examples, subject: Tensor) -> Tensor:
    """For something about the pictures' subject: how its patches differ, and how all others do.

    The probes lean towards the subject itself, so that the background cannot answer for it.
    """
    on_subject = examples.differences(examples.best_regions(subject[None], TRAIT_REACH))
    anywhere = _refined(examples, whole_probes(examples, None), TRAIT_REACH)
    return F.normalize(on_subject + anywhere + subject)


def _refined(examples: Examples, probes: Tensor, reach: int) -> Tensor:
    """Each round learns from the regions that the last one matched best."""
    for _ in range(_ROUNDS):
        probes = F.normalize(probes + examples.differences(examples.best_regions(probes, reach)))
    return probes


def _recurring_oddities(examples: Examples) -> Tensor:
    """For each probe, what the pictures with the concept share and those without it never show."""
    sides = np.flatnonzero(examples.is_there), np.flatnonzero(~examples.is_there)
    with_it, without = (rows[:: -(-len(rows) // A_GLANCE)] for rows in sides)
    own, others = examples.regions[with_it], examples.regions[without]
    # Each picture proposes the patches that are least like any patch of the pictures without it.
    sampled = others[:, :: 3 if others.shape[1] > 100 else 1]  # A fine grid repeats itself.
    likeness = torch.einsum("prd,nsd->nprs", own, sampled).amax(3)
    likeness[:, ~examples.inside[with_it]] = torch.inf
    probes = []
    for studied in examples.studied:
        is_own, is_other = torch.tensor(studied[with_it]), torch.tensor(studied[without])
        if not (is_own.any() and is_other.any()):
            probes.append(own.new_zeros(own.shape[2]))
            continue
        oddness, places = (-likeness[is_other].amax(0)[is_own]).topk(min(REACH, own.shape[1]))
        proposals = own[is_own][torch.arange(len(places))[:, None], places][oddness.isfinite()]
        # The best proposals recur in the pictures with it, and in no others.
        found, false = ((proposals @ each.mT).amax(2) for each in (own[is_own], others[is_other]))
        merit = found.mean(0) - false.mean(0)
        probes.append(proposals[merit.topk(min(REACH, len(merit))).indices].mean(0))
    return F.normalize(torch.stack(probes))


def subject_direction(pictures: FeatureSet) -> Tensor:
    """What the patches in the middle of these pictures have, and those at their rim lack.

    A patch that matches it is on the subject, wherever in its own picture it lies.
    """
    patches = pictures.sample(SMALL_SAMPLE).patches
    assert patches is not None
    usual = from_bytes(patches).mean(0)
    is_middle = regions_inside((0.29, 0.29, 0.71, 0.71), len(usual))
    is_rim = ~regions_inside((0.07, 0.07, 0.93, 0.93), len(usual))
    rim = usual[is_rim].sum(0) / is_rim.sum().clamp(min=1)
    return F.normalize(usual[is_middle].mean(0) - rim, dim=0)


def regions_inside(box: Box, count: int) -> Tensor:
    """The cells of a square grid whose middles are in the box, and at least the nearest one."""
    side = math.isqrt(count)
    middles = (torch.arange(side) + 0.5) / side
    left, top, right, bottom = box

    def between(low: float, high: float) -> Tensor:
        gaps = (middles - (low + high) / 2).abs()
        return gaps <= max((high - low) / 2, float(gaps.min()))

    return (between(top, bottom)[:, None] & between(left, right)).flatten()
