"""Changes to the concepts of one fit. They go by id, so the same change serves a model's folds."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from hybridcbm.model.bank import ConceptBank, combined
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.scoring import stored_scores
from hybridcbm.model.trained import Fit, Fold, Head, Model


def in_every_fit(model: Model, change: Callable[[Fit], Fit]) -> Model:
    bank, head = change(model.fit)
    folds = tuple(Fold(held_out, change(fit)) for held_out, fit in model.folds)
    return replace(model, bank=bank, head=head, folds=folds)


def without_concepts(fit: Fit, ids: Collection[str]) -> Fit:
    return fit.take([index for index, id in enumerate(fit.bank.ids) if id not in ids])


def taken_from_class(fit: Fit, ids: Collection[str], label: int) -> Fit:
    """The class no longer has these concepts. One that is then nobody's goes."""
    bank, weights, remaining = fit.bank, fit.head.weights.copy(), []
    for index, concept in enumerate(fit.bank.entries):
        others = tuple(each for each in concept.classes if each != label)
        if concept.id in ids:
            bank = bank.changed(index, replace(concept, classes=others))
            weights[label, index] = 0
        if others or concept.id not in ids:
            remaining.append(index)
    return Fit(bank, replace(fit.head, weights=weights)).take(remaining)


def given_to_classes(fit: Fit, id: str, labels: Collection[int]) -> Fit:
    """These classes have the concept too, with no weight yet."""
    entries = tuple(
        replace(each, classes=tuple(sorted({*each.classes, *labels}))) if each.id == id else each
        for each in fit.bank.entries
    )
    return Fit(replace(fit.bank, entries=entries), fit.head)


def with_one_more(fit: Fit, new: ConceptBank, train: FeatureSet) -> Fit:
    """With the one concept of `new`, which has no weight yet. It replaces any with its id."""
    if len(new) == 0:
        return fit
    bank, head = without_concepts(fit, new.ids)
    is_a_folds = bank.vectors.shape[1] == 0
    bank = combined([bank, new.only_for_scoring() if is_a_folds else new])
    weights = np.pad(head.weights, ((0, 0), (0, 1)))
    means = np.concatenate([head.score_means, stored_scores(new, train).mean(0)])
    return static_first(Fit(bank, Head(weights, head.bias, means)))


def static_first(fit: Fit) -> Fit:
    return fit.take(np.argsort(fit.bank.is_dynamic, kind="stable"))


def with_distinct_ids(fit: Fit) -> Fit:
    """A fit may discover again the very part from which a concept that the user kept began."""
    taken = {concept.id for concept in fit.bank.entries if concept.edit or not concept.is_dynamic}
    entries = []
    for concept in fit.bank.entries:
        while concept.is_dynamic and not concept.edit and concept.id in taken:
            concept = replace(concept, id=f"{concept.id}+")
        taken.add(concept.id)
        entries.append(concept)
    return Fit(replace(fit.bank, entries=tuple(entries)), fit.head)
