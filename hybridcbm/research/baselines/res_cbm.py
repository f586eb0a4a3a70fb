"""Res-CBM (Shang and others): residual vectors beside a base bank, then swapped for phrases."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.encoders.space import Phrases, unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.published_settings import ResCbm
from hybridcbm.research.baselines.interface import Bottleneck, Fitted, Task
from hybridcbm.research.baselines.tuning import Ladder, Patience, epoch, search

# The authors' base banks are fixed lists. Ours is LaBo's choice of this many phrases a class.
_BASE_A_CLASS = 25
# Up to this many scores (half a gigabyte) are worked out once, and not again in each epoch.
_MOST_KEPT_SCORES = 2**27


@dataclass(frozen=True, eq=False)
class Group:
    """Learnable vectors, and a linear head on their scores."""

    vectors: Tensor
    weights: Tensor
    bias: Tensor

    @property
    def parts(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.vectors, self.weights, self.bias

    def copy(self, *, learning: bool = False) -> "Group":
        return Group(*(part.detach().clone().requires_grad_(learning) for part in self.parts))


@dataclass(frozen=True, eq=False)
class Network:
    """The base head covers the `bank` of phrases, and then the base group's own vectors."""

    bank: Tensor
    base: Group
    residual: Group

    def __call__(self, pictures: Tensor) -> Tensor:
        pictures = F.normalize(pictures, dim=1)
        return self.logits(pictures, pictures @ self.bank.T, joint=True)

    def logits(self, pictures: Tensor, scores: Tensor, *, joint: bool) -> Tensor:
        """The heads' output, on each picture's scores standardised across its concepts.

        `scores` are those of the bank. A `joint` pass adds the residual group, and holds the base
        still. Any other pass uses the base alone.
        """
        vectors, weights, bias = (part.detach() if joint else part for part in self.base.parts)
        fixed, free = weights[:, : len(self.bank)], weights[:, len(self.bank) :]
        if joint:
            vectors = torch.cat([vectors, self.residual.vectors])
            free, bias = torch.cat([free, self.residual.weights], 1), bias + self.residual.bias
        # Written by sums, so that no gradient passes through the many fixed scores.
        centre = scores.mean(1, keepdim=True)
        scores, extra = scores - centre, pictures @ F.normalize(vectors, dim=1).T - centre
        count = scores.shape[1] + extra.shape[1]
        mean = extra.sum(1, keepdim=True) / count
        squares = scores.square().sum(1, keepdim=True) + extra.square().sum(1, keepdim=True)
        spread = ((squares - count * mean**2) / max(count - 1, 1)).clamp(min=1e-12).sqrt()
        raw = scores @ fixed.T + extra @ free.T - mean * (fixed.sum(1) + free.sum(1))
        return raw / spread + bias


def fit_residual(task: Task) -> Fitted:
    """The first stage, whose residual vectors have no names."""
    bank, classes = task.tensor(unit(task.submodular(_BASE_A_CLASS).vectors)), task.class_count
    noise = np.random.default_rng(task.seed).standard_normal((ResCbm.RESIDUALS, bank.shape[1]))
    start = Network(
        bank,
        Group(bank[:0], bank.new_zeros(classes, len(bank)), bank.new_zeros(classes)),
        Group(
            task.tensor(noise), bank.new_zeros(classes, ResCbm.RESIDUALS), bank.new_zeros(classes)
        ),
    )

    def train(rate: float, l1: float) -> Fitted:
        decays = _decays(task.steps(ResCbm.EPOCHS), ResCbm.DECAY, ResCbm.EPOCHS_A_DECAY)
        rates = [(rate * decay, rate * decay) for decay in decays]
        network, _ = _train(task, start, rates, l1, Patience(checks=12))
        return Fitted(network)

    ladders = {"rate": Ladder(ResCbm.RATE, factor=10**0.5), "l1": Ladder(ResCbm.L1, factor=10)}
    return search(task, train, ladders)


def fit(task: Task) -> Fitted:
    """Both stages, after which every concept is a phrase.

    Tuned settings may lean on the residual vectors. So if discovery loses accuracy, the published
    settings are tried too, and the better fit is returned.
    """
    assert task.base is not None
    found = _discover(task, task.base)
    published = {"rate": ResCbm.RATE, "l1": ResCbm.L1}
    lost = task.merit(found.logits)[0] < task.merit(task.base.logits)[0]
    if not lost or task.base.settings == published:
        return found
    other = _discover(task, fit_residual(replace(task, settings=published)))
    return max(found, other, key=lambda fitted: task.merit(fitted.logits))


def _discover(task: Task, start_from: Fitted) -> Fitted:
    """Each round gives up one residual vector, and finds one phrase."""
    assert isinstance(start_from.logits, Network)
    network, settings = start_from.logits, start_from.settings
    phrases = task.submodular(_BASE_A_CLASS)
    texts, pool = list(phrases.texts), _pool(task, phrases)
    unused_texts, unused = list(pool.texts), task.tensor(unit(pool.vectors))
    names = task.tensor(unit(task.data.class_vectors))
    rng = np.random.default_rng([task.seed, 1])
    decays = _decays(
        task.steps(ResCbm.ROUND_EPOCHS), ResCbm.ROUND_DECAY, ResCbm.ROUND_EPOCHS_A_DECAY
    )
    rate = settings["rate"]
    rates = [(rate * decay / ResCbm.BASE_SLOWER_BY, rate * decay) for decay in decays]

    def pull(learner: Tensor) -> Tensor:
        """A loss that draws the new vector towards its nearest unused phrases."""
        learner = F.normalize(learner, dim=1)[0]
        nearest = (unused @ learner.detach()).topk(min(ResCbm.NEIGHBOURS, len(unused))).indices
        return ResCbm.PULL * (1 - unused[nearest] @ learner).sum()

    for _ in range(ResCbm.RESIDUALS):
        bank, base, residual = network.bank, network.base, network.residual
        learner = bank.mean(0) + ResCbm.NOISE * task.tensor(rng.standard_normal((1, bank.shape[1])))
        weights = torch.cat([base.weights, names @ F.normalize(learner, dim=1).T], 1)
        fewer = Group(residual.vectors[:-1], residual.weights[:, :-1], residual.bias)
        start = Network(bank, Group(learner, weights, base.bias), fewer)
        network, learner = _train(task, start, rates, settings["l1"], Patience(checks=4), pull)
        found = int((unused @ learner[0]).argmax())
        bank = torch.cat([bank, unused[found, None]])
        network = Network(bank, replace(network.base, vectors=bank[:0]), network.residual)
        texts.append(unused_texts.pop(found))
        unused = torch.cat([unused[:found], unused[found + 1 :]])

    def scores(pictures: Tensor) -> Tensor:
        raw = F.normalize(pictures, dim=1) @ bank.T
        return (raw - raw.mean(1, keepdim=True)) / raw.std(1, keepdim=True).clamp(min=1e-6)

    return Fitted(network, settings, Bottleneck(tuple(texts), scores, network.base.weights))


def _decays(epochs: int, factor: float, every: int) -> list[float]:
    """What the rate is multiplied by in each epoch."""
    return [factor ** (done // every) for done in range(epochs)]


def _pool(task: Task, bank: Phrases) -> Phrases:
    """The phrases outside the bank: the other candidates, and those that the translator knows."""
    known = bank.plus(task.data.candidates)
    known = known.plus(task.translator._memory) if task.translator else known
    if len(known) - len(bank) < ResCbm.RESIDUALS:
        raise HybridCBMError(
            f"Discovery needs a translator, or {ResCbm.RESIDUALS} candidates "
            f"beyond {_BASE_A_CLASS} a class."
        )
    return known.take(range(len(bank), len(known)))


def _train(
    task: Task,
    start: Network,
    rates: Sequence[tuple[float, float]],
    l1: float,
    patience: Patience,
    pull: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Network, Tensor]:
    """Each batch takes a step for the base, and then one for the residual group.

    `rates` holds those two steps' rates, for each epoch.
    Returns the best network on validation, and the base vectors at the lowest training loss.
    """
    groups = start.base.copy(learning=True), start.residual.copy(learning=True)
    network, pictures = Network(start.bank, *groups), F.normalize(task.pictures, dim=1)
    optimizers = [torch.optim.Adam(group.parts, fused=True) for group in groups]
    fits_in_memory = len(pictures) * len(start.bank) <= _MOST_KEPT_SCORES
    kept = pictures @ start.bank.T if fits_in_memory else None
    rng = np.random.default_rng([task.seed, 2, len(start.bank)])
    best, learner, least = start, start.base.vectors, math.inf
    for pair in rates:
        total = 0.0
        for rows in epoch(task, ResCbm.BATCH, rng):
            batch = pictures[rows]
            scores = batch @ start.bank.T if kept is None else kept[rows]
            for group, optimizer, rate in zip(groups, optimizers, pair, strict=True):
                joint = group is network.residual
                loss = F.cross_entropy(
                    network.logits(batch, scores, joint=joint), task.labels[rows]
                )
                loss = loss + l1 * (group.weights.abs().sum() + group.bias.abs().sum())
                if pull and not joint:
                    loss = loss + pull(group.vectors)
                optimizer.param_groups[0]["lr"] = rate
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total += loss.item()
        if total < least:
            learner, least = network.base.vectors.detach().clone(), total
        if patience.is_best(task.merit(network)):
            best = Network(start.bank, *(group.copy() for group in groups))
        if patience.is_spent:
            break
    return best, learner
