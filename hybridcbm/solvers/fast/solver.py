"""The default solver, step by step. docs/method.md describes it."""

from collections.abc import Sequence

import numpy as np
import torch

from hybridcbm.concepts.lessons import taught_bank
from hybridcbm.concepts.phrases import choose_static
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.bank import ConceptBank, combined
from hybridcbm.model.problem import Problem
from hybridcbm.model.trained import Fit
from hybridcbm.runtime.processes import Runtime
from hybridcbm.runtime.progress import Progress
from hybridcbm.solvers.base import Solver, kept_bank
from hybridcbm.solvers.fast.discovery import discover
from hybridcbm.solvers.fast.weights import learn_weights
from hybridcbm.solvers.fast.whole import calibrated, matching_the_teacher

_STAGE = "Learning concepts and weights"


def solve(problems: Sequence[Problem], runtime: Runtime) -> list[Fit]:
    try:
        return runtime.processes.on_main(lambda: _solve(problems, runtime.progress))
    except torch.linalg.LinAlgError as error:
        raise HybridCBMError("The fit broke down: the embeddings barely vary.") from error


def refit_head(
    problems: Sequence[Problem], banks: Sequence[ConceptBank], runtime: Runtime
) -> list[Fit]:
    return runtime.processes.on_main(lambda: _refit(problems, banks, runtime.progress))


SOLVER = Solver(solve, refit_head)


@torch.no_grad()
def _solve(problems: Sequence[Problem], progress: Progress) -> list[Fit]:
    fits = []
    for done, problem in enumerate(problems):
        progress(_STAGE, done, len(problems))
        static, dynamic, kept = choose_static(problem), discover(problem), kept_bank(problem)
        bank = combined([static, taught_bank(problem), kept, dynamic])
        if len(bank) == 0:
            raise HybridCBMError("No phrase tells these classes apart. Raise the ratio above 0.")
        may_move = np.arange(len(bank)) >= len(bank) - len(dynamic)
        fit = learn_weights(problem, bank, may_move)
        fits.append(fit if problem.has_regions else matching_the_teacher(problem, fit, may_move))
    progress(_STAGE, len(problems), len(problems))
    return calibrated(problems, fits, may_add_whole_looks=True)


@torch.no_grad()
def _refit(
    problems: Sequence[Problem], banks: Sequence[ConceptBank], progress: Progress
) -> list[Fit]:
    fits = []
    for done, (problem, bank) in enumerate(zip(problems, banks, strict=True)):
        progress(_STAGE, done, len(problems))
        fits.append(learn_weights(problem, bank, np.zeros(len(bank), bool)))
    progress(_STAGE, len(problems), len(problems))
    return calibrated(problems, fits, may_add_whole_looks=False)
