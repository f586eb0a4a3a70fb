"""The dense classifier that the `fast` solver imitates, as a black box of its own."""

import torch

from hybridcbm.config import Config
from hybridcbm.model.problem import Problem
from hybridcbm.research.baselines.interface import Fitted, Task
from hybridcbm.solvers.fast.teacher import fit_teacher


@torch.no_grad()
def fit(task: Task) -> Fitted:
    problem = Problem(task.data, Config(seed=task.seed), task.device)
    teacher, mean = fit_teacher(problem), problem.moments.mean
    return Fitted(lambda pictures: teacher.logits(pictures - mean))
