"""Measuring a model: on its own held-out pictures, or on others that a user gives."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.data.assembly import tags_of
from hybridcbm.data.embedding import rows_of, with_regions
from hybridcbm.data.growing import known_as
from hybridcbm.data.readers.listing import Listing
from hybridcbm.data.readers.split_names import plain_split
from hybridcbm.data.splits import grouped
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.accuracy import accuracy_of, accuracy_on, probe_accuracy
from hybridcbm.evaluation.held_out import HeldOut, Trial, for_the_figure
from hybridcbm.evaluation.reports import full_report
from hybridcbm.model.classes import Class, shown_names, some
from hybridcbm.model.data import SPLITS
from hybridcbm.model.pictures import FeatureSet, joined
from hybridcbm.model.trained import Model

log = logging.getLogger(__name__)


def report_of(model: Model) -> dict[str, Any]:
    model.data.require_pictures("has nothing to be measured on. Give it labelled pictures (--data)")
    held_out, accuracy = for_the_figure(model), accuracy_of(model)
    if held_out is None or accuracy is None:
        raise HybridCBMError(
            "No picture of this model could be held out, so it has nothing to be measured on. "
            "Give it other labelled pictures (--data)."
        )
    return full_report(model, held_out, accuracy)


def report_on(
    model: Model, listing: Listing, classes: Sequence[Class], embedder: Embedder
) -> dict[str, Any]:
    """On the listing's most held-out split, or all of it. Skipped files are added to the listing."""
    given = {example.split for example in listing.examples}
    split = next((split for split in reversed(SPLITS) if split in given), None)
    pictures = _embedded(
        model,
        replace(listing, examples=[e for e in listing.examples if e.split == split]),
        classes,
        embedder,
    )
    unseen = _never_learnt_from(model, pictures)
    if len(unseen) == 0:
        raise HybridCBMError(
            f"The model learnt from all {len(pictures)} pictures of {listing.source}, or from copies "
            "of them, so they cannot test it. Without --data, `evaluate` gives its held-out figure."
        )
    held_out = HeldOut(
        "test", [Trial(model.fit, model.training_pictures, unseen)], len(pictures) - len(unseen)
    )
    probe = probe_accuracy(model, held_out) if model.data.has_pictures else None
    report = full_report(model, held_out, replace(accuracy_on(model, held_out), probe=probe))
    return report | {"split": split or plain_split(Path(listing.source).name) or "all"}


def _embedded(
    model: Model, listing: Listing, classes: Sequence[Class], embedder: Embedder
) -> FeatureSet:
    data, names = model.data, shown_names(classes)
    label_of = {
        each.code: known_as(each, name, data, listing.source)
        for each, name in zip(classes, names, strict=True)
    }
    if unknown := [each.name for each in classes if label_of[each.code] is None]:
        log.warning("Unknown to the model, and left out of the figures: %s.", some(unknown))
    examples = [each for each in listing.examples if label_of[each.code] is not None]
    for each in (each for each in listing.examples if label_of[each.code] is None):
        listing.skip(each.picture, f"the model has no class {each.code!r}")
    if not examples:
        raise HybridCBMError(
            f"{listing.source} has none of the model's classes: it has {some(names)}, and they are "
            f"{some(data.class_names)}."
        )
    files, projection = (
        [each.picture for each in examples],
        data.projection if model.has_regions else None,
    )
    found = embedder.readable_pictures(files, regions=projection is not None)
    for row, cause in sorted(found.failures.items()):
        listing.skip(files[row], cause)
    readable = np.setdiff1d(np.arange(len(files)), list(found.failures))
    if len(readable) == 0:
        raise HybridCBMError(f"{listing.source} has no readable picture.")
    labels = np.array([label_of[each.code] for each in examples], np.int64)
    pictures = replace(rows_of(found, files), labels=labels, tags=tags_of(examples)).take(readable)
    return with_regions(pictures, embedder, projection)


def _never_learnt_from(model: Model, pictures: FeatureSet) -> FeatureSet:
    known = joined([model.data.splits["train"], model.data.splits["val"]])
    if pictures.patches is None:
        known = replace(known, patches=None, blocks=None)
    groups = grouped(joined([known, pictures]), np.zeros(len(known) + len(pictures), bool)).groups
    learnt_from, own = groups[: len(model.data.splits["train"])], groups[len(known) :]
    return replace(pictures, groups=own).take(~np.isin(own, learnt_from))
