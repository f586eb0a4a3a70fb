"""From regions to concept scores. Prediction, training and exports all use this one layer."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcbm.budgets import VALUES_AT_ONCE
from hybridcbm.model.bank import ConceptBank
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.regions import Regions, View, tensor


class ConceptLayer(nn.Module):
    """A concept's score is the mean match of the regions that match it best."""

    def __init__(self, bank: ConceptBank) -> None:
        super().__init__()
        members: dict[tuple[View, int], list[int]] = {}
        for index, concept in enumerate(bank.entries):
            members.setdefault((concept.view, concept.reach), []).append(index)
        self.kinds = list(members)
        self.probes = nn.ParameterList(
            nn.Parameter(tensor(np.stack([bank.probes[index] for index in own])), False)
            for own in members.values()
        )
        in_order = [index for own in members.values() for index in own]
        self.order = nn.Buffer(torch.tensor(np.argsort(in_order)))

    def forward(self, regions: Regions) -> Tensor:
        """Pictures by concepts."""
        scores = [
            best_mean(regions.of(view) @ probes.T, reach)
            for (view, reach), probes in zip(self.kinds, self.probes, strict=True)
        ]
        return torch.cat(scores, 1)[:, self.order]


def best_mean(matches: Tensor, reach: int) -> Tensor:
    """From pictures by regions by concepts, to pictures by concepts."""
    if matches.shape[1] == 1:
        return matches[:, 0]
    return matches.topk(min(reach, matches.shape[1]), dim=1, sorted=False).values.mean(1)


def best_regions(regions: Tensor, probes: Tensor, reach: int) -> Tensor:
    """Pictures by probes by features: the mean of the regions that match each probe best."""
    pictures, places = regions.shape[:2]
    best = (probes @ regions.mT).topk(min(reach, places), sorted=False).indices
    rows = best + places * torch.arange(pictures)[:, None, None]
    return F.embedding_bag(rows.flatten(0, 1), regions.flatten(0, 1)).view(
        pictures, len(probes), -1
    )


def stored_scores(bank: ConceptBank, pictures: FeatureSet) -> np.ndarray:
    """Pictures by concepts."""
    if len(bank) == 0 or len(pictures) == 0:
        return np.zeros((len(pictures), len(bank)), np.float32)
    layer = ConceptLayer(bank)
    return torch.cat([layer(part.regions()) for part in batches(pictures, len(bank))]).numpy()


def batches(pictures: FeatureSet, concept_count: int) -> Sequence[FeatureSet]:
    regions, width = 1, pictures.vectors.shape[1]
    if pictures.patches is not None:
        regions, width = pictures.patches.shape[1:]
    size = max(1, VALUES_AT_ONCE // (regions * max(concept_count, width)))
    return [pictures.take(slice(start, start + size)) for start in range(0, len(pictures), size)]
