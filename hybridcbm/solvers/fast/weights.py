"""The sparse head: which concepts may count for or against each class, and by how much."""

from itertools import zip_longest

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import SAMPLE
from hybridcbm.concepts.lessons import with_answers
from hybridcbm.model.bank import ConceptBank
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import tensor
from hybridcbm.model.scoring import stored_scores
from hybridcbm.model.trained import Fit, Head
from hybridcbm.solvers.fast.noisy_head import NOISE, NoisyHead, training_batches

_STEPS = 30
# Phrases fit new pictures about as well as the training ones, so a head of them needs less noise.
_NOISE_OF_PHRASES = 0.7


def learn_weights(problem: Problem, bank: ConceptBank) -> Fit:
    """At most `nec` weights a class, for this bank as it is. Overall looks get theirs later."""
    rng, batch = np.random.default_rng(problem.config.seed), next(training_batches(problem))
    scores = tensor(stored_scores(bank, batch))
    mean, spread = scores.mean(0), scores.std(0, correction=0).clamp(min=1e-6)
    has_learned = bool(bank.dynamic_indices) and not problem.config.grounded
    concepts, signs = _slots(
        problem, bank, _lifts(problem, (scores - mean) / spread, batch.labels), has_learned
    )

    head = NoisyHead(problem, signs, NOISE if has_learned else _NOISE_OF_PHRASES)
    # A head of phrases has further to go, since its weights against a class start at zero.
    for pictures in [batch] if has_learned else training_batches(problem):
        own = (
            scores
            if np.array_equal(pictures.ids, batch.ids)
            else tensor(stored_scores(bank, pictures))
        )
        own = (with_answers(own, bank, pictures, problem.decisions, rng) - mean) / spread
        by_class, labels = (
            own[:, concepts].transpose(0, 1).contiguous(),
            torch.tensor(pictures.labels),
        )
        for _ in range(_STEPS):
            with torch.enable_grad():
                head.step(head.loss(by_class, labels))

    weights = torch.zeros(problem.class_count, len(bank))
    weights.scatter_add_(1, concepts, head.weights.detach() / spread[concepts])
    means = mean.numpy() if batch is problem.data.splits["train"] else score_means(problem, bank)
    return Fit(bank, Head(weights.numpy(), head.bias.detach().numpy(), means))


def score_means(problem: Problem, bank: ConceptBank) -> np.ndarray:
    """Over the training pictures."""
    if any(concept.view != "whole" for concept in bank.entries):
        return stored_scores(bank, problem.data.splits["train"].sample(SAMPLE)).mean(0)
    probes = tensor(np.array(bank.probes).reshape(len(bank), problem.data.space.width))
    return (probes @ problem.moments.mean.cpu()).numpy()


def _lifts(problem: Problem, scores: Tensor, labels: np.ndarray) -> np.ndarray:
    """Classes by concepts: the class's mean standardised score."""
    members = F.one_hot(torch.tensor(labels), problem.class_count).float()
    return (F.normalize(members, p=1, dim=0).T @ scores).numpy()


def _slots(
    problem: Problem, bank: ConceptBank, lifts: np.ndarray, has_learned: bool
) -> tuple[Tensor, Tensor]:
    """Classes by slots: the concept in each, and the sign that its weight may have, or 0.

    A class's own concepts count for it, and what the user taught may count either way. Its rivals'
    concepts count against it only where no learned concept can tell look-alikes apart, for an
    absence is a reason that nobody can see.
    """
    nec, is_dynamic = min(problem.config.nec, len(bank)), bank.is_dynamic
    is_taught = np.array([each.origin == "taught" for each in bank.entries], bool)
    is_edited = np.array([each.edit is not None for each in bank.entries], bool)
    owners = bank.names.membership(problem.class_count) & ~is_taught & ~bank.is_overall_look
    concepts, signs = torch.zeros(len(owners), nec, dtype=torch.long), torch.zeros(len(owners), nec)
    for label, (own, lift) in enumerate(zip(owners, lifts, strict=True)):
        # The two kinds take turns, so that a short head has both.
        turns = zip_longest(_ranked(own & is_dynamic, lift), _ranked(own & ~is_dynamic, lift))
        in_turn = [index for pair in turns for index in pair if index is not None]
        in_favour = dict.fromkeys(_ranked(own & is_edited, lift) + in_turn, 1.0)
        taught = _ranked(is_taught, np.abs(lift))[: max(nec - len(in_favour), nec // 3)]
        wanted = {index: float(np.sign(lift[index])) for index in taught} | in_favour
        if not has_learned:
            wanted |= dict.fromkeys(
                _ranked(owners[problem.rivals[label]].any(0) & ~own, lift), -1.0
            )
        chosen = list(wanted)[:nec]
        concepts[label, : len(chosen)] = torch.tensor(chosen, dtype=torch.long)
        signs[label, : len(chosen)] = torch.tensor([wanted[index] for index in chosen])
    return concepts, signs


def _ranked(marks: np.ndarray, merit: np.ndarray) -> list[int]:
    marked = np.flatnonzero(marks)
    return marked[np.argsort(-merit[marked], kind="stable")].tolist()
