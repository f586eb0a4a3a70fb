"""Moving the discovered parts a little, so that together they tell the classes apart."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hybridcbm.model.bank import PATCH_REACH
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.problem import Problem
from hybridcbm.model.scope import without_directions
from hybridcbm.model.scoring import batches, best_regions
from hybridcbm.solvers.fast.noisy_head import NoisyHead, training_batches

# A round finds each part's best patches in a batch of pictures, and then takes these steps.
_STEPS_A_ROUND = 12
# At the head's own rate, parts leave the places where they were found.
_RATE = 0.015
# Times the weight of orthogonality. Without it, a class's parts all drift to its one best place.
_OVERLAP_SCALE = 10
# The penalty on a part's squared distance from where it was found. Without it, a class that has
# only one real part gets others that fit noise, and those give false reasons.
_HOLD = 0.05


def refined(
    problem: Problem, parts: Sequence[Tensor], barred: Sequence[Sequence[np.ndarray]]
) -> list[Tensor]:
    """Each class's probes, the most useful first. They keep clear of its `barred` directions."""
    start = pad_sequence(list(parts), batch_first=True)
    head, probes = NoisyHead(problem, start.any(2).float()), start.clone().requires_grad_()
    head.optimizer.add_param_group({"params": [probes], "lr": _RATE})
    spread = None
    for batch in training_batches(problem):
        patches, labels = (
            _matched_patches(batch, probes.detach().flatten(0, 1)),
            torch.tensor(batch.labels),
        )
        patches -= patches.mean(1, keepdim=True)
        for _ in range(_STEPS_A_ROUND):
            with torch.enable_grad():
                scores = patches @ F.normalize(probes, dim=2).flatten(0, 1)[..., None]
                scores = scores.view(*start.shape[:2], -1).mT
                if spread is None:
                    spread = scores.detach().std(1, correction=0, keepdim=True).clamp(min=1e-3)
                overlap = _OVERLAP_SCALE * problem.config.orthogonality * _overlap(probes)
                straying = _HOLD * (probes - start).square().sum(2).mean()
                head.step(head.loss(scores / spread, labels) + overlap + straying)
        for own, directions in zip(probes.data, barred, strict=True):
            own.copy_(without_directions(own, directions))
    return [
        F.normalize(own[: len(found)][weights[: len(found)].argsort(descending=True, stable=True)])
        for own, weights, found in zip(probes.detach(), head.weights.detach(), parts, strict=True)
    ]


def _overlap(probes: Tensor) -> Tensor:
    """The mean squared cosine between two parts of one class, where it is positive."""
    directions = F.normalize(probes, dim=2)
    return (directions @ directions.mT).triu(1).clamp(min=0).square().mean()


def _matched_patches(pictures: FeatureSet, probes: Tensor) -> Tensor:
    """Parts by pictures by features: the mean of the patches that give each part its score."""
    some = (each.regions().of("patches") for each in batches(pictures, len(probes)))
    return torch.cat([best_regions(each, probes, PATCH_REACH).transpose(0, 1) for each in some], 1)
