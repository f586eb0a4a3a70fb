"""Grounding: every concept becomes its name."""

from dataclasses import replace

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.method.bank import ConceptBank, combined
from hybridcbm.method.problem import Problem
from hybridcbm.method.selection import phrase_bank


def grounded(
    problem: Problem, bank: ConceptBank, models_own: ConceptBank | None = None
) -> ConceptBank:
    """An unnamed concept becomes its best guess, and goes if there is none.

    A fold's concept takes any name that the user gave to its counterpart in `models_own`.
    """
    renamed = (
        {}
        if models_own is None
        else {each.id: at for at, each in enumerate(models_own.entries) if each.edit == "renamed"}
    )
    parts = []
    for index, concept in enumerate(bank.entries):
        own = bank.take([index])
        named = (
            models_own.take([renamed[concept.id]]) if models_own and concept.id in renamed else own
        )
        is_its_phrase = concept.origin in ("phrase", "grounded") and named[0].edit != "renamed"
        if is_its_phrase or concept.origin == "taught":
            parts.append(own)
        elif np.any(named.name_vectors):
            scored = phrase_bank(problem, named.names)
            new = replace(
                concept,
                text=named[0].phrase,
                origin="grounded" if concept.is_dynamic else "phrase",
                other_names=(),
                likeness=False,
                reach=scored[0].reach,
            )
            parts.append(scored.changed(0, replace(new, fidelity=1.0) if new.edit else new))
        elif concept.edit:
            raise HybridCBMError(f"The name {concept.text!r} was never embedded. Rename it again.")
    if not parts:
        raise HybridCBMError("There is no phrase to ground this model's concepts in.")
    return combined(parts)
