"""What a solver is given, and what it returns. `config.SOLVERS` lists them."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from hybridcbm.concepts.phrases import phrase_bank
from hybridcbm.config import SOLVERS, Config
from hybridcbm.model.bank import ConceptBank, combined, empty_bank
from hybridcbm.model.decisions import Kept
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import tensor
from hybridcbm.model.trained import Fit
from hybridcbm.runtime.processes import Runtime


@dataclass(frozen=True)
class Solver:
    """Both take the model's own problem and then its folds', and return a fit for each.

    `solve` leaves the dynamic concepts unnamed. `refit_head` keeps the banks as they are.
    """

    solve: Callable[[Sequence[Problem], Runtime], list[Fit]]
    refit_head: Callable[[Sequence[Problem], Sequence[ConceptBank], Runtime], list[Fit]]


def solver_for(config: Config) -> Solver:
    return pkgutil.resolve_name(SOLVERS[config.solver])


def why_not_kept(problem: Problem, kept: Kept) -> str | None:
    """Why this fit must do without a concept that the user kept. The record still holds it."""
    if not set(kept.class_ids) & set(problem.data.class_ids):
        return "its class is gone"
    if kept.concept.is_dynamic and not problem.config.dynamic_per_class:
        return "this ratio leaves no dynamic concept"
    if kept.concept.view == "patches" and not problem.has_regions:
        return "it is a part of a picture, and this model has no regions"
    return None


def kept_bank(problem: Problem) -> ConceptBank:
    """The concepts that the user added or renamed. A fold gets no learned one: that saw it all."""
    banks = [empty_bank(problem.data.space.width)]
    for kept in problem.decisions.kept:
        if why_not_kept(problem, kept) or (
            kept.concept.is_dynamic and problem.left_out is not None
        ):
            continue
        bank = kept.bank(problem.data.class_ids)
        if kept.concept.origin in (
            "phrase",
            "grounded",
        ):  # It is scored as this model scores phrases.
            scored = phrase_bank(problem, replace(bank.names, vectors=bank.vectors))
            concept = replace(bank[0], view=scored[0].view, reach=scored[0].reach)
            bank = replace(bank, entries=(concept,), probes=scored.probes)
        else:
            probe = problem.blind(tensor(kept.probe), kept.concept.view)
            bank = replace(bank, probes=(probe.numpy(),))
        banks.append(bank)
    return combined(banks)
