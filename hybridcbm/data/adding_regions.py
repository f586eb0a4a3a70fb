"""Giving regions to the pictures of a model that was trained without them."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hybridcbm.data.embedding import with_new_regions
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import SAME_IN_ANOTHER_MODE, unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.data import TrainingData
from hybridcbm.method.decisions import Decisions
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.reference import reference_for

log = logging.getLogger(__name__)
_CANNOT = "This model has no regions, and cannot be given them:"
_INSTEAD = "Train a new model from the pictures."


def with_regions_added(
    data: TrainingData, decisions: Decisions, load_embedder: Callable[[], Embedder]
) -> TrainingData:
    """The data with regions, for which its pictures are read again from their files."""
    if data.projection is not None or not data.has_pictures:
        return data
    if data.is_of_thumbnails or data.splits["train"].files is None:
        log.warning("This model has only thumbnails or embeddings, so it stays without regions.")
        return data
    embedder = load_embedder()
    if not embedder.encoder.has_regions:
        raise HybridCBMError(f"{_CANNOT} the encoder {data.space.encoder} has none.")
    if decisions.repairs or decisions.examples is not None or data.others:
        cause = "its repairs, taught concepts or pictures of no class would be lost"
        raise HybridCBMError(f"{_CANNOT} {cause}. {_INSTEAD}")
    _require_unchanged(data.pictures, embedder)
    return with_new_regions(replace(data, reference=reference_for(embedder)), embedder)


def _require_unchanged(pictures: FeatureSet, embedder: Embedder) -> None:
    """Each file must still be the picture that it was."""
    files = pictures.file_list
    if any(file is None for file in files):
        raise HybridCBMError(f"{_CANNOT} it does not know where its pictures are. {_INSTEAD}")
    found = embedder.readable_pictures(files)
    is_same = (unit(found.vectors) * unit(pictures.vectors)).sum(1) > SAME_IN_ANOTHER_MODE
    for row in sorted({*found.failures, *np.flatnonzero(~is_same).tolist()}):
        raise HybridCBMError(f"{_CANNOT} {files[row]} is gone or has changed. {_INSTEAD}")
