"""The model: two banks of concepts, and a linear head over their scores.

    score[concept] = the mean of the best few of (region @ probe[concept]), over a picture's regions
    logit[class]   = weights[class] @ (scores - score_means) + bias[class]

`ConceptLayer` is the first line, `Head` is the second, and a `Fit` is both. `Bottleneck` is the
same model while it learns, by the paper's Equation 1 in `training.py`.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcbm.encoders.space import Encoded, tensor
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.bank import ConceptBank
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.regions import Layout
from hybridcbm.runtime.processes import CPU, room_on

_MATCHES_AT_ONCE = 8_000_000

_SCORED_AT_ONCE = 4096


class ConceptLayer(nn.Module):
    """From regions to the scores of a bank's concepts. Fits, predictions and exports all use it."""

    def __init__(self, bank: ConceptBank) -> None:
        super().__init__()
        # A probe fills only some of the features, so those that are alike are multiplied together.
        members = defaultdict(list)
        for index, concept in enumerate(bank.entries):
            is_used = bank.probes[index] != 0
            start, end = is_used.argmax(), len(is_used) - is_used[::-1].argmax()
            members[int(start), int(end), concept.reach].append(index)
        self.kinds = list(members)
        self.probes = nn.ParameterList(
            nn.Parameter(tensor(bank.probes[rows, start:end]), False)
            for (start, end, _), rows in members.items()
        )
        in_order = [index for rows in members.values() for index in rows]
        self.order = nn.Buffer(torch.tensor(np.argsort(in_order)))

    def forward(self, regions: Tensor) -> Tensor:
        """Pictures by concepts."""
        scores = [
            best_mean(regions[..., start:end] @ probes.T, reach)
            for (start, end, reach), probes in zip(self.kinds, self.probes, strict=True)
        ]
        return torch.cat(scores, 1)[:, self.order] if scores else regions[:, 0, :0]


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
        centred = torch.from_numpy(scores - self.score_means).float()
        return (centred @ tensor(self.weights).T).numpy() + self.bias

    def evidence(self, logits: Tensor) -> Tensor:
        """What the concepts add to each picture's highest logit."""
        return logits.amax(1) - tensor(self.bias, logits)[logits.argmax(1)]


class Fit(NamedTuple):
    """A bank, a head with a column for each of its concepts, and how they see a picture."""

    bank: ConceptBank
    head: Head
    layout: Layout

    def scores(self, pictures: FeatureSet | Encoded) -> np.ndarray:
        return scores_of(self.bank, self.layout, pictures)

    def logits(self, pictures: FeatureSet | Encoded) -> np.ndarray:
        """Pictures by classes. Only a batch's scores are held, since concepts may be many."""
        starts = range(0, len(pictures) or 1, _SCORED_AT_ONCE)
        batches = (pictures.take(slice(start, start + _SCORED_AT_ONCE)) for start in starts)
        return np.concatenate([self.head.logits(self.scores(batch)) for batch in batches])

    def take(self, indices: np.ndarray | list[int]) -> "Fit":
        weights, means = self.head.weights[:, indices], self.head.score_means[indices]
        return Fit(self.bank.take(indices), Head(weights, self.head.bias, means), self.layout)


class Bottleneck(nn.Module):
    """The model while it learns. The `static` concepts are held still, and come first.

    `dynamic` is classes by concepts by features, and each class's stay at right angles to its
    `barred` rows. The `weights` act on scores in units of `scale`. A dynamic concept's mean score
    moves with its probe, so what is kept for it is the mean of the regions that it matches best.
    """

    def __init__(self, static: ConceptBank, dynamic: Tensor, barred: Tensor) -> None:
        super().__init__()
        self.static = ConceptLayer(static)
        self.static_means = nn.Buffer(torch.zeros(len(static)))
        self.dynamic = nn.Parameter(dynamic.clone(), requires_grad=dynamic.numel() > 0)
        self.usual_match = nn.Buffer(torch.zeros_like(dynamic).flatten(0, 1))
        self.barred = nn.Buffer(barred)
        self.scale = nn.Buffer(torch.ones(len(static) + len(self.usual_match)))
        self.weights = nn.Parameter(torch.zeros(len(dynamic), len(self.scale)))
        self.bias = nn.Parameter(torch.zeros(len(dynamic)))

    def forward(self, static_scores: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the region that each dynamic concept matches best."""
        probes = self.dynamic_probes()
        dynamic_scores, places = best_match(regions, probes)
        scores = torch.cat([static_scores, dynamic_scores], 1) - self.score_means(probes)
        return F.linear(scores / self.scale, self.weights, self.bias).float(), places

    def dynamic_probes(self) -> Tensor:
        """One a row, class after class, of unit length."""
        allowed = self.dynamic - self.dynamic @ self.barred.mT @ self.barred
        return F.normalize(allowed.flatten(0, 1))

    def score_means(self, dynamic_probes: Tensor) -> Tensor:
        return torch.cat([self.static_means, (dynamic_probes * self.usual_match).sum(1)])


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
    return max(1, _MATCHES_AT_ONCE * room_on(device) // (regions * columns))


def best_mean(matches: Tensor, reach: int) -> Tensor:
    """Pictures by concepts: the mean of the best `reach` of pictures by regions by concepts."""
    if matches.shape[1] == 1:
        return matches[:, 0]
    reach = min(reach, matches.shape[1])
    is_plain_work = matches.is_cpu and not (matches.requires_grad or torch.compiler.is_exporting())
    if not is_plain_work or len(matches) * matches.shape[2] < 600 * reach:
        return matches.topk(reach, dim=1, sorted=False).values.mean(1)
    # A CPU's topk takes one concept at a time. For many, it pays to keep a sorted few of them all.
    best: list[Tensor] = []
    for region in matches.unbind(1):
        for rank, held in enumerate(best):
            best[rank], region = held.maximum(region), held.minimum(region)
        best = [*best, region][:reach]
    return torch.stack(best).mean(0)


def best_match(regions: Tensor, probes: Tensor) -> tuple[Tensor, Tensor]:
    """Pictures by probes: the best match, and its place."""
    if regions.shape[1] == 1 or len(probes) == 0:
        matches = regions[:, 0] @ probes.T
        return matches, torch.zeros_like(matches, dtype=torch.long)
    return _BestMatch.apply(regions, probes)


class _BestMatch(torch.autograd.Function):
    """Only each probe's best region has a gradient, so no array of all the matches is kept."""

    @staticmethod
    def forward(context: Any, regions: Tensor, probes: Tensor) -> tuple[Tensor, Tensor]:
        size = max(
            1, _MATCHES_AT_ONCE * room_on(regions.device) // (regions.shape[1] * len(probes))
        )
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
        rows = places.T + regions.shape[1] * torch.arange(len(regions), device=places.device)
        weights = slopes[0].T.contiguous()
        return None, F.embedding_bag(
            rows, regions.flatten(0, 1), mode="sum", per_sample_weights=weights
        )
