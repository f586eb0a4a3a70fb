"""The sparse head, learnt together with the parts that were discovered.

Concepts that were found in the training pictures fit those far better than they will fit new ones.
So the scores get noise while they learn, and a class comes to rest on several concepts.
"""

from dataclasses import replace
from itertools import zip_longest

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.concepts.lessons import with_answers
from hybridcbm.model.bank import PATCH_REACH, ConceptBank
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import from_bytes, tensor
from hybridcbm.model.scope import without_directions
from hybridcbm.model.scoring import batches, best_regions, stored_scores
from hybridcbm.model.trained import Fit, Head
from hybridcbm.solvers.fast.discovery import removed_probes

# In standard deviations of a score: with learned concepts in the bank, and with none.
_NOISE, _NOISE_OF_FIXED = 2.0, 0.7
# A round finds each part's best regions in a batch of pictures, and then takes some steps.
_ROUNDS, _MOST_ROUNDS, _STEPS_A_ROUND, _BATCH = 5, 20, 12, 1000
_FIRST_WEIGHT, _WEIGHT_RATE, _PART_RATE = 0.5, 0.04, 0.015
# Penalties on a part's distance from where it was found, and on the weights' squares.
_HOLD, _RIDGE = 0.15, 0.01
_MOST_MEASURED = 2000


def learn_weights(problem: Problem, bank: ConceptBank, may_move: np.ndarray) -> Fit:
    """Weights for this bank. The parts that `may_move` are refined as well."""
    train, rng = problem.train, np.random.default_rng([problem.config.seed, 2])
    is_part = may_move & np.array([each.view == "patches" for each in bank.entries], bool)
    parts, fixed = np.flatnonzero(is_part), np.flatnonzero(~is_part)
    size = max(_BATCH, 4 * problem.class_count)
    measured = _batch(train, size, rng)
    first_scores = tensor(stored_scores(bank, measured))
    spread = first_scores.std(0, correction=0).clamp(min=1e-6)
    classes, concepts, signs = _slots(problem, bank, first_scores / spread, measured.labels)
    noise = _NOISE if bank.is_dynamic.any() and not problem.config.grounded else _NOISE_OF_FIXED

    start = tensor(
        np.array([bank.probes[at] for at in parts]).reshape(len(parts), -1 if len(parts) else 1)
    )
    probes, weights = start.clone().requires_grad_(), (_FIRST_WEIGHT * (signs > 0)).requires_grad_()
    bias = torch.zeros(problem.class_count, requires_grad=True)
    rates = [{"params": [probes], "lr": _PART_RATE}, {"params": [weights, bias]}]
    optimizer = torch.optim.Adam(rates, lr=_WEIGHT_RATE)
    generator, order = (
        torch.Generator().manual_seed(problem.config.seed),
        np.argsort([*fixed, *parts]),
    )

    def by_class(terms: Tensor) -> Tensor:
        return terms.new_zeros(len(terms), problem.class_count).index_add(1, classes, terms)

    rounds = int(np.clip(2 * len(train) // size, _ROUNDS, _MOST_ROUNDS))
    for _ in range(rounds if len(parts) or noise == _NOISE else 4 * _ROUNDS):
        batch = measured if len(train) <= size else _batch(train, size, rng)
        known = (
            first_scores[:, fixed]
            if batch is measured
            else tensor(stored_scores(bank.take(fixed), batch))
        )
        known = with_answers(known, bank.take(fixed), batch, problem.decisions, rng)
        matched, labels = _matched_regions(batch, probes.detach()), torch.tensor(batch.labels)
        importance = problem.importance(labels)
        for _ in range(_STEPS_A_ROUND):
            with torch.enable_grad():
                learned = (matched @ F.normalize(probes)[..., None])[..., 0].T
                scores = torch.cat([known, learned], 1)[:, order]
                logits = (
                    by_class(((scores - scores.mean(0)) / spread)[:, concepts] * weights) + bias
                )
                jitter = noise * (by_class(weights[None] ** 2) + 1e-9).sqrt()
                logits = logits + jitter * torch.randn(logits.shape, generator=generator)
                loss = (importance * F.cross_entropy(logits, labels, reduction="none")).mean()
                loss = loss + _RIDGE * weights.square().mean()
                loss = loss + _HOLD * (probes - start).square().sum() / max(1, len(parts))
                optimizer.zero_grad()
                loss.backward()
            optimizer.step()
            weights.data[weights * signs < 0] = 0
        probes.data = _allowed(problem, bank, parts, probes.data)

    moved = dict(zip(parts.tolist(), F.normalize(probes.detach()).numpy(), strict=True))
    bank = replace(bank, probes=tuple(moved.get(at, own) for at, own in enumerate(bank.probes)))
    dense = torch.zeros(problem.class_count, len(bank))
    dense[classes, concepts] = weights.detach() / spread[concepts]
    return Fit(bank, Head(dense.numpy(), bias.detach().numpy(), score_means(problem, bank)))


def score_means(problem: Problem, bank: ConceptBank) -> np.ndarray:
    train = problem.data.splits["train"]
    if problem.has_regions:
        return stored_scores(bank, train.sample(_MOST_MEASURED)).mean(0)
    return (tensor(np.array(bank.probes)) @ problem.moments.mean.cpu()).numpy()


def _batch(train: FeatureSet, size: int, rng: np.random.Generator) -> FeatureSet:
    if len(train) <= size:
        return train
    return train.take(np.sort(rng.choice(len(train), size, replace=False)))


def _matched_regions(pictures: FeatureSet, probes: Tensor) -> Tensor:
    """Parts by pictures by features: the mean of the patches that give each part its score."""
    if pictures.patches is None or len(probes) == 0:
        return torch.zeros(0, len(pictures), probes.shape[1])
    some = (from_bytes(each.patches) for each in batches(pictures, len(probes)))  # type: ignore[arg-type]
    return torch.cat([best_regions(each, probes, PATCH_REACH).transpose(0, 1) for each in some], 1)


def _allowed(problem: Problem, bank: ConceptBank, parts: np.ndarray, probes: Tensor) -> Tensor:
    """A part may not drift into what a repair ruled out, or towards one that the user removed."""
    if len(parts) and (problem.decisions.removals or problem.decisions.repairs):
        for row, index in enumerate(parts.tolist()):
            barred = removed_probes(problem, bank[index].classes[0], "patches")
            barred += problem.decisions.ignored("patches")
            probes[row] = without_directions(probes[row], barred)
    return probes


def _slots(
    problem: Problem, bank: ConceptBank, scores: Tensor, labels: np.ndarray
) -> tuple[Tensor, Tensor, Tensor]:
    """The class, the concept and the sign of each weight that may be other than zero.

    A class's own concepts count for it, and what the user taught may count either way. Only where
    no concept can learn to tell look-alikes apart do its rivals' concepts count against it: an
    absence is a reason that nobody can see.
    """
    own = bank.names.membership(problem.class_count)
    members = F.one_hot(torch.tensor(labels), problem.class_count).float()
    lift = ((members / members.sum(0).clamp(min=1)).T @ (scores - scores.mean(0))).numpy()
    is_taught = np.array([each.origin == "taught" for each in bank.entries], bool)
    is_edited = np.array([each.edit is not None for each in bank.entries], bool)
    uses_absence = problem.config.grounded or not bank.is_dynamic.any()
    slots = []
    for label, shown in enumerate(lift):
        strongest = np.argsort(-np.abs(shown), kind="stable")
        kinds = own[label] & is_edited, own[label] & bank.is_dynamic, own[label] & ~bank.is_dynamic
        edited, dynamic, static, taught = (
            strongest[marks[strongest]].tolist() for marks in (*kinds, is_taught)
        )
        # The two kinds take turns, so that a short head has both.
        in_turn = [at for pair in zip_longest(dynamic, static) for at in pair if at is not None]
        wanted = {at: 1.0 for at in (*edited, *in_turn) if not is_taught[at]}
        room = max(problem.config.nec - len(wanted), problem.config.nec // 3)
        wanted = {at: float(np.sign(shown[at])) for at in taught[:room]} | wanted
        if uses_absence:
            theirs = own[problem.rivals[label]].any(0) & ~own[label] & ~is_taught
            wanted |= dict.fromkeys(np.argsort(-shown)[theirs[np.argsort(-shown)]].tolist(), -1.0)
        slots += [(label, at, sign) for at, sign in list(wanted.items())[: problem.config.nec]]
    classes, concepts, signs = torch.tensor(slots).reshape(-1, 3).T
    return classes.long(), concepts.long(), signs
