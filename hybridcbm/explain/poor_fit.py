"""Telling the user when the phrases do not describe the pictures."""

import logging

import numpy as np

from hybridcbm.explain.presence import can_be_checked, presence
from hybridcbm.model.classes import some
from hybridcbm.model.trained import Model

log = logging.getLogger(__name__)
_PICTURES_A_CLASS, _LIKELY = 20, 0.42


def warn_of_poor_phrases(model: Model) -> None:
    bank, names = model.bank, model.data.class_names
    train, poor = model.data.splits["train"].few_shot(_PICTURES_A_CLASS, 0), []
    for label, weights in enumerate(model.head.weights):
        own = [at for at in np.flatnonzero(weights > 0).tolist() if can_be_checked(bank[at])]
        texts, pictures = [bank[at].text for at in own], train.vectors[train.labels == label]
        chances = presence(model, pictures, texts, bank.name_vectors[own])
        if np.median(chances.max(1, initial=0)) < _LIKELY:
            poor.append(names[label])
    if poor:
        log.warning(
            "The phrases fit %d of the %d classes badly: %s. Most of their pictures show none, so "
            "their reasons will be unconfirmed. Give phrases that say what sets them apart. A "
            "vision model can write some: `hybridcbm concepts --samples 4`.",
            *(len(poor), len(names), some(poor)),
        )
    if unnamed := sum(concept.is_unnamed for concept in bank.entries):
        log.info("No name fits %d learned concepts. They are shown by their top pictures.", unnamed)
