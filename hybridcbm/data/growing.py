"""Adding pictures or classes to a model's training data, which keeps all that it has."""

import logging
from dataclasses import replace

import numpy as np

from hybridcbm.data.readers.listing import Listing
from hybridcbm.data.splits import draw_splits
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.model.classes import Class, match, shown_names, some
from hybridcbm.model.data import FeatureSet, TrainingData, joined
from hybridcbm.model.space import unit

log = logging.getLogger(__name__)
_SAME_PICTURE = 0.999


def grown(
    data: TrainingData, listing: Listing, classes: list[Class], embedder: Embedder, seed: int
) -> tuple[TrainingData, list[Class]]:
    """Also returns the classes that are new. A known picture keeps its split and its label."""
    found = embedder.readable_pictures([each.picture for each in listing.examples])
    for row, cause in sorted(found.failures.items()):
        log.warning("Skipped %s: %s.", listing.examples[row].picture, cause)
    known = unit(joined(list(data.splits.values())).vectors)
    is_new = [
        row not in found.failures and (known @ own).max() < _SAME_PICTURE
        for row, own in enumerate(unit(found.vectors))
    ]
    rows = np.flatnonzero(is_new)
    examples = [listing.examples[row] for row in rows]
    label_of, added = {}, list[Class]()
    for each, name in zip(classes, shown_names(classes), strict=True):
        label = match(name, data.class_names, listing.source)
        if label is None and each.code in data.class_codes:
            label = data.class_codes.index(each.code)
        if label is None and any(example.code == each.code for example in examples):
            label = len(data.class_names) + len(added)
            added.append(replace(each, name=name))
        label_of[each.code] = label
    log.info(
        "New to the model: %d pictures, and %d classes%s",
        len(rows),
        len(added),
        f": {some([c.name for c in added])}." if added else ".",
    )
    if len(rows) == 0:
        return data, []
    labels, files = (
        np.array([label_of[each.code] for each in examples]),
        np.empty(len(rows), object),
    )
    files[:] = [each.picture for each in examples]
    sides = draw_splits(
        examples, labels, [found.digests[r] for r in rows], listing.wanted_splits, seed
    )
    new = FeatureSet(found.vectors[rows], labels, files)
    splits = {
        name: joined([old, new.take(np.flatnonzero(sides == name))])
        for name, old in data.splits.items()
    }
    vectors = embedder.phrases([each.prompt for each in added])
    return replace(
        data,
        class_names=(*data.class_names, *(each.name for each in added)),
        class_codes=(*(data.class_codes or data.class_names), *(each.code for each in added)),
        class_vectors=np.concatenate([data.class_vectors, vectors]),
        splits=splits,
        labels=() if added else data.labels,
    ), added
