"""The default solver, step by step. docs/method.md describes it."""

from collections.abc import Sequence

import torch

from hybridcbm.concepts.lessons import taught_bank
from hybridcbm.concepts.phrases import choose_static
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.bank import ConceptBank, combined
from hybridcbm.model.problem import Problem
from hybridcbm.model.trained import Fit
from hybridcbm.runtime.processes import Runtime
from hybridcbm.solvers.base import Solver, kept_bank
from hybridcbm.solvers.fast.calibration import calibrated
from hybridcbm.solvers.fast.discovery import discover
from hybridcbm.solvers.fast.weights import learn_weights
from hybridcbm.solvers.fast.whole import matching_the_teacher, may_have_overall_looks

_STAGE = "Learning concepts and weights"


def solve(problems: Sequence[Problem], runtime: Runtime) -> list[Fit]:
    @torch.no_grad()
    def work() -> list[Fit]:
        fits: list[Fit] = []
        for problem in problems:
            runtime.progress(_STAGE, len(fits), len(problems))
            fits.append(_fit(problem))
        runtime.progress(_STAGE, len(fits), len(problems))
        return calibrated(problems, fits, may_have_overall_looks(problems[0]))

    try:
        return runtime.processes.on_main(work)
    except torch.linalg.LinAlgError as error:
        raise HybridCBMError("The fit broke down: the embeddings barely vary.") from error


def refit_head(
    problems: Sequence[Problem], banks: Sequence[ConceptBank], runtime: Runtime
) -> list[Fit]:
    @torch.no_grad()
    def work() -> list[Fit]:
        pairs = zip(problems, banks, strict=True)
        fits = [_with_head(problem, bank, may_change_looks=False) for problem, bank in pairs]
        return calibrated(problems, fits, may_add_looks=False)

    return runtime.processes.on_main(work)


SOLVER = Solver(solve, refit_head)


def _fit(problem: Problem) -> Fit:
    static = [choose_static(problem), taught_bank(problem)]
    bank = combined([*static, kept_bank(problem), discover(problem)])
    if len(bank) == 0 and problem.left_out is None:
        raise HybridCBMError("There are no candidate phrases to choose concepts from.")
    return _with_head(problem, bank, may_change_looks=True)


def _with_head(problem: Problem, bank: ConceptBank, may_change_looks: bool) -> Fit:
    fit = learn_weights(problem, bank)
    return fit if problem.has_regions else matching_the_teacher(problem, fit, may_change_looks)
