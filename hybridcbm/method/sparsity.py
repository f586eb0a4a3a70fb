"""Which weights a sparse head may have, and how much a class's name counts for."""

from collections.abc import Callable
from itertools import zip_longest

import numpy as np

from hybridcbm.method.bank import Concept, ConceptBank
from hybridcbm.method.lessons import was_learnt
from hybridcbm.method.problem import Problem
from hybridcbm.method.selection import name_skill

# A name's weight when its class has no picture. It is down to half of that at `_FEW` a class.
_SAY_OF_A_NAME, _FEW = 20, 4


def allowed_signs(
    problem: Problem, static: ConceptBank, is_in_use: np.ndarray, lifts: np.ndarray
) -> np.ndarray:
    """Classes by concepts: the sign that a weight may have, or 0. A class has at most `nec`.

    `lifts` are the classes' mean standardised scores. A class's own concepts count for it, and what
    the user taught may count either way. Its neighbours' concepts count against it only where no
    learned concept can tell look-alikes apart, for nobody can see an absence.
    """
    count, nec = problem.class_count, problem.config.nec
    owners = np.concatenate(
        [
            static.names.membership(count),
            np.repeat(np.eye(count, dtype=bool), is_in_use.shape[1], 1) & is_in_use.ravel(),
        ],
        1,
    )

    def where(test: Callable[[Concept], bool], of_learned: bool = False) -> np.ndarray:
        return np.array([*map(test, static.entries), *[of_learned] * is_in_use.size], bool)

    is_dynamic, is_edited = where(lambda c: c.is_dynamic, True), where(lambda c: bool(c.edit))
    owners &= ~where(lambda concept: concept.origin == "taught")
    is_name = where(lambda concept: concept.is_class_name)
    has_learned = is_dynamic.any() and not problem.config.grounded
    is_learnt, signs = where(was_learnt), np.zeros(owners.shape, np.float32)
    for label, (own, lift) in enumerate(zip(owners, lifts, strict=True)):
        # The two kinds take turns, so that a short head has both.
        static_first = _ranked(own & is_name, lift) + _ranked(own & ~is_dynamic & ~is_name, lift)
        turns = zip_longest(_ranked(own & is_dynamic, lift), static_first)
        in_turn = [index for pair in turns for index in pair if index is not None]
        in_favour = dict.fromkeys(_ranked(own & is_edited, lift) + in_turn, 1.0)
        taught = _ranked(is_learnt, np.abs(lift))[: max(nec - len(in_favour), nec // 3)]
        wanted = {index: float(np.sign(lift[index])) for index in taught} | in_favour
        if not has_learned:
            theirs = owners[problem.neighbours[label]].any(0) & ~own
            wanted |= dict.fromkeys(_ranked(theirs, lift), -1.0)
        chosen = list(wanted)[:nec]
        signs[label, chosen] = [wanted[index] for index in chosen]
    return signs


def say_of_names(problem: Problem) -> float:
    """More weight for each class's name, if classes have few pictures and names sort them well.

    Those few pictures cannot show that their own parts will mislead, so no loss would give it.
    """
    pictures_a_class = len(problem.data.splits["train"]) / problem.class_count
    return _SAY_OF_A_NAME * name_skill(problem) ** 3 / (1 + (pictures_a_class / _FEW) ** 3)


def _ranked(marks: np.ndarray, merit: np.ndarray) -> list[int]:
    marked = np.flatnonzero(marks)
    return marked[np.argsort(-merit[marked], kind="stable")].tolist()
