"""What a solver is given, and what it returns. `config.SOLVERS` lists them."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hybridcbm.concepts.name_pool import NamePool
from hybridcbm.config import SOLVERS, Config
from hybridcbm.model.bank import ConceptBank
from hybridcbm.model.data import Phrases
from hybridcbm.model.trained import Head
from hybridcbm.runtime.processes import Runtime


@dataclass(frozen=True, eq=False)
class Solution:
    """`dynamic` holds unit vectors, class by class. The head's columns are static, then these."""

    static: Phrases
    dynamic: np.ndarray
    head: Head


@dataclass(frozen=True)
class Solver:
    """`refit_head` keeps the bank as it is. It gets the old head too, unless the vectors changed.

    One that `starts_from_names` is run again when the translator has written new ones.
    """

    solve: Callable[[NamePool, Runtime], Solution]
    refit_head: Callable[[NamePool, ConceptBank, Head | None, Runtime], Head]
    starts_from_names: bool = False


def solver_for(config: Config) -> Solver:
    return pkgutil.resolve_name(SOLVERS[config.solver])
