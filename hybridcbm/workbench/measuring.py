"""Measuring a model: on its own held-out pictures, or on others that a user gives."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.data.class_matching import known_as
from hybridcbm.data.embedding import labelled, readable, with_regions
from hybridcbm.data.readers.groups import with_remembered_groups
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.data.readers.split_names import plain_split
from hybridcbm.data.splits import grouped
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, some
from hybridcbm.method.accuracy import accuracy_on, own_probe_accuracy, probe_accuracy
from hybridcbm.method.data import SPLITS
from hybridcbm.method.held_out import HeldOut, Trial, for_the_figure
from hybridcbm.method.pictures import NO_CLASS, FeatureSet, joined
from hybridcbm.method.trained import Model
from hybridcbm.workbench.evaluation.reports import full_report

log = logging.getLogger(__name__)


def report_of(model: Model) -> dict[str, Any]:
    """What `evaluate` says of the model's own held-out pictures."""
    model.data.require_pictures("has nothing to be measured on. Give --data")
    if (held_out := for_the_figure(model)) is None:
        raise HybridCBMError(
            "No picture of this model could be held out, so it has nothing to be measured on. "
            "Give --data, with other labelled pictures."
        )
    probe = own_probe_accuracy(model, held_out)
    return full_report(model, held_out, accuracy_on(model, held_out), probe)


def report_on(
    model: Model,
    listing: Listing,
    classes: Sequence[Class],
    embedder: Embedder,
    embeddings: np.ndarray | None = None,
) -> dict[str, Any]:
    """On the listing's most held-out split, or all of it. Skipped files are added to the listing.

    `embeddings` stand in for the listing's pictures.
    """
    given = {example.split for example in listing.examples if not example.is_guessed}
    if not given:
        raise HybridCBMError(f"{listing.source} has only a model's guesses, which test nothing.")
    split = next((split for split in reversed(SPLITS) if split in given), None)
    label_of = known_as(classes, model.data, listing.source)
    rows = _rows_to_measure(model, listing, classes, label_of, split)
    if model.data.is_multi_label:  # To find no class is an answer too.
        first, listing.examples = len(listing.examples), listing.examples + listing.others
        rows += [first + at for at, each in enumerate(listing.others) if each.split == split]
    pictures = _embedded(model, listing, rows, label_of | {"": NO_CLASS}, embedder, embeddings)
    unseen = _never_learnt_from(model, pictures)
    if len(unseen) == 0:
        raise HybridCBMError(
            f"The model learnt from all {len(pictures)} pictures of {listing.source}, or from "
            "copies of them, so they cannot test it. Without --data, `evaluate` gives its accuracy "
            "on held-out pictures."
        )
    trial = Trial(model.fit, model.training_pictures, unseen)
    held_out = HeldOut(model, "test", [trial], left_out=len(pictures) - len(unseen))
    probe = probe_accuracy(model, held_out) if model.data.has_pictures else None
    name = split or plain_split(Path(listing.source).name)
    # Whatever their folder is called, these are no training pictures.
    name = name if name in ("val", "test") else "all"
    return full_report(model, held_out, replace(accuracy_on(model, held_out), split=name), probe)


def _rows_to_measure(
    model: Model,
    listing: Listing,
    classes: Sequence[Class],
    label_of: dict[str, int],
    split: str | None,
) -> list[int]:
    """Of the examples in this split that a person put into one of the model's classes."""

    def counts(example: Example) -> bool:
        if example.split == split and example.code not in label_of:
            listing.skip(example.picture, f"the model has no class {example.code!r}")
        return example.split == split and example.code in label_of and not example.is_guessed

    if unknown := [each.name for each in classes if each.code not in label_of]:
        log.warning("Unknown to the model, and left out of the figures: %s.", some(unknown))
    if guessed := sum(example.is_guessed for example in listing.examples):
        log.warning("%d pictures are where a model put them, so they are left out.", guessed)
    if not (rows := [row for row, example in enumerate(listing.examples) if counts(example)]):
        raise HybridCBMError(
            f"{listing.source} has none of the model's classes: it has "
            f"{some([each.name for each in classes])}, and they are {some(model.data.class_names)}."
        )
    return rows


def _embedded(
    model: Model,
    listing: Listing,
    rows: list[int],
    label_of: dict[str, int],
    embedder: Embedder,
    embeddings: np.ndarray | None,
) -> FeatureSet:
    chosen = replace(listing, examples=[listing.examples[row] for row in rows])
    chosen = with_remembered_groups(chosen, model.data.group_by)
    given = None if embeddings is None else embeddings[rows]
    chosen, pictures = readable(chosen, embedder, model.has_regions, given)
    listing.skipped = chosen.skipped
    pictures = labelled(pictures, chosen.examples, label_of, model.data.class_ids)
    if model.data.is_multi_label:
        pictures = pictures.with_targets(len(model.data.class_names)).once_each()
    if model.normalises:
        pictures = pictures.normalised()
    return with_regions(pictures, embedder, model.data.projection if model.has_regions else None)


def _never_learnt_from(model: Model, pictures: FeatureSet) -> FeatureSet:
    """Without those that are, or belong with, a training picture or an example of a concept."""
    examples = model.decisions.examples
    learnt = [model.training_pictures, *([] if examples is None else [examples])]
    if not model.has_regions:
        learnt = [each.without_regions() for each in learnt]
    together = joined([*learnt, pictures])
    groups = grouped(together, np.zeros(len(together), bool)).groups
    of_learnt, own = np.split(groups, [len(together) - len(pictures)])
    # The model's own held-out pictures may be known to belong with one through a third.
    data = model.data
    known = joined([data.splits[split].without_regions() for split in SPLITS])
    tainted = known.ids[np.isin(known.groups, model.training_pictures.groups)]
    is_unseen = ~np.isin(own, of_learnt) & ~np.isin(pictures.ids, tainted)
    return replace(pictures, groups=own).take(is_unseen)
