"""The scores that stand for "this is there" and "this is not"."""

from dataclasses import replace

import numpy as np

from hybridcbm.budgets import SAMPLE
from hybridcbm.model.bank import ConceptBank
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.scoring import stored_scores


def with_levels(bank: ConceptBank, train: FeatureSet) -> ConceptBank:
    """Record each concept's mean score on its classes' pictures, and on the others'.

    A taught concept keeps the levels of its examples.
    """
    class_count = int(train.labels.max()) + 1
    some = train.even_sample(SAMPLE)
    scores, own = stored_scores(bank, some), bank.names.membership(class_count)[some.labels]
    # Where every class has a concept, its lower and upper halves stand in.
    own = np.where(own.all(0) | ~own.any(0), scores >= np.median(scores, 0), own)
    present, absent = ((scores * side).sum(0) / side.sum(0).clip(min=1) for side in (own, ~own))
    levels = zip(
        np.minimum(absent, present).tolist(), np.maximum(absent, present).tolist(), strict=True
    )
    entries = (
        each if each.origin == "taught" else replace(each, levels=pair)
        for each, pair in zip(bank.entries, levels, strict=True)
    )
    return replace(bank, entries=tuple(entries))
