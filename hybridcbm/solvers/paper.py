"""The paper's model, losses and optimisers. docs/method.md says how the schedule differs."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm import losses
from hybridcbm.concepts.lessons import taught_bank
from hybridcbm.concepts.phrases import phrase_bank
from hybridcbm.config import Config
from hybridcbm.model.bank import ConceptBank, combined, learned_bank
from hybridcbm.model.data import Phrases
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import tensor
from hybridcbm.model.trained import Fit, Head
from hybridcbm.published_settings import Paper
from hybridcbm.runtime.processes import Runtime
from hybridcbm.runtime.training_loop import Run, Task, train
from hybridcbm.solvers.base import Solver, kept_bank
from hybridcbm.solvers.objective import Objective
from hybridcbm.solvers.selection import select_static

# Adam moves a weight by at most its rate a step, so the published rates need over 100,000 steps.
_CONCEPT_PACE, _HEAD_PACE = 5, 1000
_PATIENCE, _PATIENT_EPOCHS = 400, 8
# Orthogonality and alignment take most of a step's time, and their gradient changes slowly.
_STEPS_A_PENALTY = 20


class PaperTask(Task):
    stage = "Training"
    advice_on_nan = "Lower concept_lr, head_lr, score_scale or the loss weights."

    def __init__(self, problem: Problem, static: Phrases, dynamic_per_class: int) -> None:
        super().__init__()
        self.problem, self.config, self.objective = problem, problem.config, Objective(problem)
        self.static = problem.tensor(static.vectors)
        self.targets = problem.tensor(self.objective.alignment_targets(static))
        classes, width = problem.class_names.shape
        shape = (classes, dynamic_per_class, width)
        start = problem.tensor(np.random.default_rng(self.config.seed).standard_normal(shape))
        self.dynamic = torch.nn.Parameter(start, requires_grad=start.numel() > 0)
        concepts = len(static) + classes * shape[1]
        self.weights = torch.nn.Parameter(start.new_zeros(classes, concepts))
        self.bias = torch.nn.Parameter(start.new_zeros(classes))
        # Only the bias takes this up, but without it the head learns many times more slowly.
        self.centre = problem.moments.mean * (not self.config.as_published)
        # A parameter, so that it is saved with the others for a run that resumes.
        self.penalty_slope = torch.nn.Parameter(torch.zeros_like(start), requires_grad=False)
        if not self.config.as_published:
            steps = math.ceil(len(problem.train) / self.config.batch_size)
            self.patience = max(_PATIENCE, _PATIENT_EPOCHS * steps)
            self.steps_between_checks = _STEPS_A_PENALTY

    def bank(self) -> Tensor:
        return F.normalize(torch.cat([self.static, self.dynamic.flatten(0, 1)]), dim=1)

    def logits(self, pictures: Tensor) -> Tensor:
        # Head and bank fold into one row a class, so that no picture is scored on each concept.
        return F.linear(
            pictures - self.centre,
            self.objective.score_scale * self.weights @ self.bank(),
            self.bias,
        )

    def forward(self, rows: np.ndarray, step: int) -> Tensor:
        problem = self.problem
        batch = problem.train.take(rows)
        pictures, labels = problem.tensor(batch.vectors), problem.tensor(batch.labels).long()
        loss = F.cross_entropy(self.logits(pictures).float(), labels)
        loss = loss + Paper.HEAD_PENALTY * losses.head_penalty(self.weights)
        if self.dynamic.numel() == 0:
            return loss
        # Seeded by the step, so that all processes, and a resumed run, draw the same noise.
        rng = np.random.default_rng([self.config.seed, 1, step])
        noise = problem.tensor(rng.standard_normal(problem.class_names.shape))
        with torch.autocast(problem.device.type, enabled=False):  # Sinkhorn needs float32.
            dynamic, unit_pictures = self.dynamic, F.normalize(pictures, dim=1)
            apart = self.objective.discriminability(dynamic, noise, unit_pictures, labels).mean()
            if self.config.as_published or step % _STEPS_A_PENALTY == 0:
                self._measure_penalty()
        return loss + self.config.discriminability * apart + (dynamic * self.penalty_slope).sum()

    def _measure_penalty(self) -> None:
        rows = self.dynamic.detach().requires_grad_()
        penalty = self.objective.bank_penalty(rows, rows.flatten(0, 1), self.static, self.targets)
        self.penalty_slope.data = torch.autograd.grad(penalty, rows)[0]

    def rates(self) -> tuple[float, float]:
        """Of the concepts and the head. One that the user changed is taken as it is."""
        concepts, head, published = self.config.concept_lr, self.config.head_lr, Config()
        if self.config.as_published:
            return concepts, head
        if concepts == published.concept_lr:
            concepts *= _CONCEPT_PACE
        if head == published.head_lr:  # Small scores need large weights.
            head *= _HEAD_PACE * self.objective.usual_scale / self.objective.score_scale
        return concepts, head

    def optimizer(self) -> torch.optim.Optimizer:
        # Adam keeps no state across parameters, so two groups are the paper's two optimisers.
        concepts, head = self.rates()
        return torch.optim.Adam(
            [
                {"params": [self.dynamic], "lr": concepts},
                {"params": [self.weights, self.bias], "lr": head},
            ],
            fused=True,
        )

    def validate(self) -> float:
        val = self.problem.data.splits["val"]
        if len(val) == 0:
            return math.nan
        logits = self.logits(self.problem.tensor(val.vectors)).float()
        labels = self.problem.tensor(val.labels).long()
        # On a small split the accuracy ties for thousands of epochs. The lower loss then wins.
        right = int((logits.argmax(1) == labels).sum())
        return right + 0.5 / (1 + float(F.cross_entropy(logits, labels)))


def solve(problems: Sequence[Problem], runtime: Runtime) -> list[Fit]:
    # Only the model's own fit is saved for resuming.
    others = replace(runtime, resume_dir=None)
    return [_solve(each, others if at else runtime) for at, each in enumerate(problems)]


def refit_head(
    problems: Sequence[Problem], banks: Sequence[ConceptBank], runtime: Runtime
) -> list[Fit]:
    """The same recipe from a zero head, with every concept held still."""
    runtime = replace(runtime, resume_dir=None)
    tasks = (
        PaperTask(own, _as_phrases(bank), 0) for own, bank in zip(problems, banks, strict=True)
    )
    return [_trained(task, bank, runtime) for task, bank in zip(tasks, banks, strict=True)]


SOLVER = Solver(solve, refit_head)


def _solve(problem: Problem, runtime: Runtime) -> Fit:
    def fixed() -> ConceptBank:
        static = phrase_bank(problem, select_static(problem, problem.open_candidates))
        return combined([static, taught_bank(problem), kept_bank(problem)])

    # Chosen once: rounding that differs between processes must not give them different banks.
    bank = runtime.processes.on_main(fixed)
    return _trained(
        PaperTask(problem, _as_phrases(bank), problem.config.dynamic_per_class), bank, runtime
    )


def _as_phrases(bank: ConceptBank) -> Phrases:
    """The losses see a phrase's embedding at its own length, as the authors' code does."""
    lengths = np.linalg.norm(bank.name_vectors.astype(np.float32), axis=1, keepdims=True)
    probes = np.array(bank.probes, np.float32).reshape(
        len(bank), -1 if len(bank) else bank.vectors.shape[1]
    )
    return replace(
        bank.names, vectors=probes * lengths if lengths.shape[0] and lengths.all() else probes
    )


def _trained(task: PaperTask, fixed: ConceptBank, runtime: Runtime) -> Fit:
    problem, config = task.problem, task.config
    run = Run(len(problem.train), config.batch_size, config.epochs, config.seed, _key(problem))
    train(task, run, runtime)
    with torch.no_grad():
        mean, vectors = problem.moments.mean, task.bank()
        weights = task.weights * task.objective.score_scale
        parts = weights, task.bias + weights @ (vectors @ (mean - task.centre)), vectors @ mean
    probes = problem.blind(tensor(vectors.cpu().numpy()), "whole").numpy()
    dynamic = np.split(probes[len(fixed) :], problem.class_count)
    width = fixed.vectors.shape[1]
    learned = [learned_bank(label, own, "whole", width) for label, own in enumerate(dynamic)]
    bank = combined([replace(fixed, probes=tuple(probes[: len(fixed)])), *learned])
    return Fit(bank, Head(*(part.cpu().numpy() for part in parts)))


def _key(problem: Problem) -> str:
    data = problem.data
    digest = hashlib.sha256(repr((problem.config, data.candidates.classes)).encode())
    arrays = [data.class_vectors, data.candidates.vectors]
    for features in (problem.train, data.splits["val"]):
        arrays += [features.vectors, features.labels]
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
