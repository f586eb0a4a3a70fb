"""Res-CBM (Shang and others): residual vectors beside a base bank, then swapped for phrases.

The numbers are those of the authors' code, HelloSCM/Res-CBM, unless a comment says otherwise.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.encoders.space import unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.research.tuning import Fitted, Task, best_checkpoint, search

_RESIDUALS = 10
_PUBLISHED = {"rate": 0.01, "l1": 1e-5}
# The authors' base banks are fixed lists. Ours is LaBo's choice of this many phrases a class.
_BASE_A_CLASS = 25


class Group(NamedTuple):
    """Learnable vectors, and a linear head on their scores."""

    vectors: Tensor
    weights: Tensor
    bias: Tensor

    def copy(self, learning: bool = False) -> "Group":
        return Group(*(part.detach().clone().requires_grad_(learning) for part in self))


class Network(NamedTuple):
    """The base group's head covers the `bank` of phrases, and then that group's own vectors."""

    bank: Tensor
    base: Group
    residual: Group

    def __call__(self, embeddings: Tensor) -> Tensor:
        pictures = F.normalize(embeddings)
        return _logits(pictures, pictures @ self.bank.T, [self.base, self.residual])

    def scores(self, embeddings: Tensor) -> Tensor:
        """The bank's scores, standardised as for a network with no learnable vectors."""
        return _across_concepts(F.normalize(embeddings) @ self.bank.T)


def _logits(pictures: Tensor, bank_scores: Tensor, groups: Sequence[Group]) -> Tensor:
    vectors, weights, biases = zip(*groups, strict=True)
    scores = torch.cat([bank_scores, pictures @ F.normalize(torch.cat(vectors)).T], 1)
    return F.linear(_across_concepts(scores), torch.cat(weights, 1), torch.stack(biases).sum(0))


def _across_concepts(scores: Tensor) -> Tensor:
    """Each picture's scores, standardised across its concepts."""
    return F.layer_norm(scores, scores.shape[1:], eps=1e-12)


def with_residuals(task: Task) -> Fitted:
    """The first stage, whose residual vectors have no names."""
    ladders = {"rate": (_PUBLISHED["rate"], 10**0.5), "l1": (_PUBLISHED["l1"], 10)}
    return search(task, partial(_first_stage, task), **ladders)


def with_discovery(task: Task, base: Fitted) -> Fitted:
    """Both stages, after which every concept is a phrase.

    Tuned settings may lean on the residual vectors. So if discovery loses accuracy, the published
    settings are tried too, and the better fit is returned.
    """
    fits = [_discover(task, base)]
    if task.merit(fits[0])[0] < task.merit(base)[0] and base.settings != _PUBLISHED:
        fits.append(_discover(task, _first_stage(task, **_PUBLISHED)._replace(settings=_PUBLISHED)))
    return max(fits, key=task.merit)


def _first_stage(task: Task, rate: float, l1: float) -> Fitted:
    bank, classes = task.tensor(unit(task.submodular(_BASE_A_CLASS).vectors)), task.class_count
    noise = np.random.default_rng(task.seed).standard_normal((_RESIDUALS, bank.shape[1]))
    base = Group(bank[:0], bank.new_zeros(classes, len(bank)), bank.new_zeros(classes))
    residual = Group(task.tensor(noise), bank.new_zeros(classes, _RESIDUALS), base.bias)
    rates = [rate * 0.6 ** (epoch // 10) for epoch in range(task.budget(50))]
    return Fitted(_train(task, Network(bank, base, residual), rates, l1, patience=12)[0])


def _discover(task: Task, fitted: Any) -> Fitted:
    """The first stage's fit, after each round has swapped one residual vector for a phrase."""
    phrases, settings = task.submodular(_BASE_A_CLASS), fitted.settings
    pool = phrases.plus(task.candidates)
    if translator := task.pipeline.translator:
        pool = pool.plus(translator._memory)
    unused = task.tensor(unit(pool.vectors[len(phrases) :]))
    if len(unused) < _RESIDUALS:
        raise HybridCBMError(
            f"Discovery needs a translator, or {_RESIDUALS} candidates beyond {_BASE_A_CLASS} a "
            "class."
        )
    names, rng = task.tensor(unit(task.data.class_vectors)), np.random.default_rng([task.seed, 1])
    rates = [settings["rate"] * 0.5 ** (epoch // 3) for epoch in range(task.budget(20))]

    def pull(learner: Tensor) -> Tensor:
        """A loss that draws the new vector towards its five nearest unused phrases."""
        direction = F.normalize(learner)[0]
        nearest = (unused @ direction.detach()).topk(min(5, len(unused))).indices
        return 0.1 * (1 - unused[nearest] @ direction).sum()

    bank, base, residual = fitted.logits
    for _ in range(_RESIDUALS):
        learner = bank.mean(0) + 0.1 * task.tensor(rng.standard_normal((1, bank.shape[1])))
        weights = torch.cat([base.weights, names @ F.normalize(learner).T], 1)
        fewer = Group(residual.vectors[:-1], residual.weights[:, :-1], residual.bias)
        start = Network(bank, Group(learner, weights, base.bias), fewer)
        (_, base, residual), learner = _train(task, start, rates, settings["l1"], 4, pull)
        found = int((unused @ learner[0]).argmax())
        bank = torch.cat([bank, unused[found, None]])
        unused = torch.cat([unused[:found], unused[found + 1 :]])
    network = Network(bank, base._replace(vectors=bank[:0]), residual)
    return Fitted(network, network.scores, base.weights, settings)  # type: ignore[arg-type]


def _train(
    task: Task,
    start: Network,
    rates: Sequence[float],
    l1: float,
    patience: int,
    pull: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Any, Tensor]:
    """The best `Network` on validation, and the base's vectors at the lowest training loss.

    Each batch takes a step for the base alone, and then one for the residual group beside it.
    `rates` has one for each epoch. In discovery, where there is a `pull`, the base learns slower.
    """
    bank, pictures = start.bank, F.normalize(task.embeddings)
    groups = start.base.copy(learning=True), start.residual.copy(learning=True)
    optimizers = [torch.optim.Adam(group, fused=True) for group in groups]
    # Up to half a gigabyte of scores is worked out once, and not again in each epoch.
    kept = pictures @ bank.T if len(pictures) * len(bank) <= 2**27 else None
    rng, learners = np.random.default_rng([task.seed, 2, len(bank)]), {}

    def checkpoints() -> Iterator[Fitted]:
        for rate in rates:
            total = 0.0
            for rows in task.batches(256, rng):
                batch = pictures[rows]
                scores = batch @ bank.T if kept is None else kept[rows]
                for step, (group, optimizer) in enumerate(zip(groups, optimizers, strict=True)):
                    logits = _logits(batch, scores, groups[: step + 1])
                    loss = F.cross_entropy(logits, task.labels[rows])
                    loss += l1 * (group.weights.abs().sum() + group.bias.abs().sum())
                    optimizer.param_groups[0]["lr"] = rate
                    if pull and step == 0:
                        loss += pull(group.vectors)
                        optimizer.param_groups[0]["lr"] = rate / 10
                    optimizer.zero_grad()
                    loss.backward(inputs=[part for part in group if part.numel()])
                    optimizer.step()
                    total += loss.item()
            base, residual = (group.copy() for group in groups)
            learners[total] = base.vectors
            yield Fitted(Network(bank, base, residual))  # type: ignore[arg-type]

    return best_checkpoint(task, checkpoints(), patience).logits, learners[min(learners)]
