"""The model: two banks of concepts, and a linear head over their scores (the paper's Equation 1).

A concept's score is the mean match of the regions that match it best. A class's logit is the sum
of its weights times the scores, each less its mean.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcbm.budgets import VALUES_AT_ONCE
from hybridcbm.encoders.space import Encoded, tensor
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.bank import ConceptBank
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.regions import Layout
from hybridcbm.runtime.processes import CPU, room_on

# With fewer scores for each region kept, Python's own time outweighs what sorting by hand saves.
_SCORES_TO_SORT = 600


class Bottleneck(nn.Module):
    """The model while it learns. `static` is a row for each concept that is held still.

    `dynamic` is classes by concepts by features, and each class's stay at right angles to its
    `barred` rows. `weights` is classes by concepts, with the static ones first. It acts on scores
    in units of `scale`, and has the `signs` that are given, if any are.
    """

    signs: Tensor | None

    def __init__(self, static: ConceptBank, dynamic: Tensor, barred: Tensor) -> None:
        super().__init__()
        count = len(static) + dynamic.shape[0] * dynamic.shape[1]
        self.static = ConceptLayer(static)
        self.dynamic = nn.Parameter(dynamic.clone(), requires_grad=dynamic.numel() > 0)
        self.weights = nn.Parameter(torch.zeros(len(dynamic), count))
        self.bias = nn.Parameter(torch.zeros(len(dynamic)))
        self.barred = nn.Buffer(barred)
        self.register_buffer("signs", None)
        self.scale = nn.Buffer(torch.ones(count))

    def dynamic_probes(self) -> Tensor:
        """Classes by concepts by features, of unit length."""
        return F.normalize(self.dynamic - self.dynamic @ self.barred.mT @ self.barred, dim=2)

    def forward(self, centred_scores: Tensor) -> Tensor:
        return F.linear(centred_scores / self.scale, self.weights, self.bias)

    @torch.no_grad()
    def keep_signs(self) -> None:
        if self.signs is not None:
            self.weights.masked_fill_(self.weights * self.signs <= 0, 0)


class ConceptLayer(nn.Module):
    """From regions to the scores of a bank's concepts. Fits, predictions and exports all use it."""

    def __init__(self, bank: ConceptBank) -> None:
        super().__init__()
        # A probe fills only some of the features, so those that are alike are multiplied together.
        members: dict[tuple[int, int, int], list[int]] = {}
        is_used, width = bank.probes != 0, bank.probes.shape[1]
        starts, ends = is_used.argmax(1).tolist(), (width - is_used[:, ::-1].argmax(1)).tolist()
        for index, concept in enumerate(bank.entries):
            members.setdefault((starts[index], ends[index], concept.reach), []).append(index)
        self.kinds = list(members)
        self.probes = nn.ParameterList(
            nn.Parameter(tensor(bank.probes[own, start:end]), False)
            for (start, end, _), own in members.items()
        )
        in_order = np.array([index for own in members.values() for index in own], int)
        self.order = nn.Buffer(torch.tensor(np.argsort(in_order)))

    def forward(self, regions: Tensor) -> Tensor:
        """Pictures by concepts."""
        scores = [
            best_mean(regions[..., start:end] @ probes.T, reach)
            for (start, end, reach), probes in zip(self.kinds, self.probes, strict=True)
        ]
        return torch.cat(scores, 1)[:, self.order] if scores else regions[:, 0, :0]


def best_mean(matches: Tensor, reach: int) -> Tensor:
    """From pictures by regions by concepts, to pictures by concepts."""
    if matches.shape[1] == 1:
        return matches[:, 0]
    reach = min(reach, matches.shape[1])
    is_plain_work = matches.is_cpu and not (matches.requires_grad or torch.compiler.is_exporting())
    if not (is_plain_work and len(matches) * matches.shape[2] >= _SCORES_TO_SORT * reach):
        return matches.topk(reach, dim=1, sorted=False).values.mean(1)
    # A CPU's topk takes one concept at a time. Keeping a sorted few does them all at once.
    best: list[Tensor] = []
    for region in matches.unbind(1):
        for rank, held in enumerate(best):
            best[rank], region = held.maximum(region), held.minimum(region)
        best = [*best, region][:reach]
    return torch.stack(best).mean(0)


@dataclass(frozen=True, eq=False)
class Head:
    """The linear layer. Scores are centred, so a contribution is the picture's own."""

    weights: np.ndarray
    bias: np.ndarray
    score_means: np.ndarray

    def __post_init__(self) -> None:
        if self.weights.shape != (len(self.bias), len(self.score_means)):
            raise HybridCBMError("A head needs one weight for each class and concept.")

    def logits(self, scores: np.ndarray) -> np.ndarray:
        # In torch: NumPy's BLAS threads would go on spinning, and slow the next fit down.
        return (tensor(scores - self.score_means) @ tensor(self.weights).T).numpy() + self.bias


class Fit(NamedTuple):
    """A bank, a head with a column for each of its concepts, and how they see a picture."""

    bank: ConceptBank
    head: Head
    layout: Layout

    def scores(self, pictures: FeatureSet | Encoded) -> np.ndarray:
        return scores_of(self.bank, self.layout, pictures)

    def logits(self, pictures: FeatureSet | Encoded) -> np.ndarray:
        return self.head.logits(self.scores(pictures))

    def take(self, indices: np.ndarray | list[int]) -> "Fit":
        weights, means = self.head.weights[:, indices], self.head.score_means[indices]
        return Fit(self.bank.take(indices), Head(weights, self.head.bias, means), self.layout)


@torch.no_grad()
def scores_of(bank: ConceptBank, layout: Layout, pictures: FeatureSet | Encoded) -> np.ndarray:
    """Pictures by concepts, not centred. They are worked out on the layout's device."""
    scores = np.zeros((len(pictures), len(bank)), np.float32)
    layer = ConceptLayer(bank).to(layout.device)
    size = batch_size(pictures, max(bank.probes.shape), layout.device)
    for start in range(0, len(pictures) if len(bank) else 0, size):
        rows = slice(start, start + size)
        scores[rows] = layer(layout.regions(pictures.take(rows), layout.device)).cpu().numpy()
    return scores


def batch_size(pictures: FeatureSet | Encoded, columns: int, device: torch.device = CPU) -> int:
    """How many of these pictures' regions may be multiplied by so many concepts at once."""
    regions = 1 if pictures.patches is None else pictures.patches.shape[1]
    return max(1, VALUES_AT_ONCE * room_on(device) // (regions * columns))


class _BestMatch(torch.autograd.Function):
    """Only each probe's best region has a gradient, so no array of all the matches is kept."""

    @staticmethod
    def forward(context: Any, regions: Tensor, probes: Tensor) -> tuple[Tensor, Tensor]:
        size = max(1, VALUES_AT_ONCE * room_on(regions.device) // (regions.shape[1] * len(probes)))
        # Filled in place: small results that lay between the large ones would pin the heap.
        matches = regions.new_empty(len(regions), len(probes))
        places = torch.empty_like(matches, dtype=torch.long)
        for start in range(0, len(regions), size):
            some = slice(start, start + size)
            matches[some], places[some] = (probes @ regions[some].mT).max(2)
        context.save_for_backward(regions, places)
        return matches.float(), places

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[None, Tensor]:
        regions, places = context.saved_tensors
        return None, weighted_matches(regions, places, slopes[0])


def best_match(regions: Tensor, probes: Tensor) -> tuple[Tensor, Tensor]:
    """Pictures by probes: the best match, and its place."""
    if regions.shape[1] == 1 or len(probes) == 0:
        matches = regions[:, 0] @ probes.T
        return matches, torch.zeros_like(matches, dtype=torch.long)
    return _BestMatch.apply(regions, probes)


def weighted_matches(regions: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    """Probes by features: the weighted sum over pictures of the region at each probe's place."""
    if regions.shape[1] == 1 or places.numel() == 0:
        return weights.T @ regions[:, 0]
    rows = places + regions.shape[1] * torch.arange(len(regions), device=places.device)[:, None]
    return F.embedding_bag(
        rows.T, regions.flatten(0, 1), mode="sum", per_sample_weights=weights.T.contiguous()
    )
