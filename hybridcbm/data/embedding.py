"""From picture files to the rows that a model keeps of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridcbm.encoders.embedder import Embedded, Embedder
from hybridcbm.encoders.pictures import Picture, UnreadablePicture
from hybridcbm.model.data import Reference
from hybridcbm.model.pictures import FeatureSet, id_of, objects
from hybridcbm.model.regions import Projection, tensor, to_bytes

# The projection is fitted to about this many patches, from at most this many pictures.
_SAMPLED_PATCHES, _SAMPLED_PICTURES = 20_000, 400


def rows_of(found: Embedded, pictures: Sequence[Picture]) -> FeatureSet:
    """A row for each picture, with the label 0. Those in `found.failures` hold nothing."""
    ids = np.array(list(map(id_of, found.digests)), np.int64)
    labels = np.zeros(len(ids), np.int64)
    return FeatureSet(found.vectors, labels, objects(pictures), ids, sketches=found.sketches)


def embedded(
    pictures: Sequence[Picture], embedder: Embedder, projection: Projection | None
) -> FeatureSet:
    """With regions, if there is a projection. Raises `UnreadablePicture`."""
    found = embedder.readable_pictures(pictures, regions=projection is not None)
    for row, cause in sorted(found.failures.items()):
        raise UnreadablePicture(pictures[row], cause)
    return with_regions(rows_of(found, pictures), embedder, projection)


def fit_projection(pictures: FeatureSet, embedder: Embedder, reference: Reference) -> Projection:
    assert reference.block_centre is not None
    some = pictures.take(np.argsort(pictures.ids)[:_SAMPLED_PICTURES])
    rng, patches, blocks = np.random.default_rng(0), [], []
    for encoded in embedder.regions(list(map(some.file, range(len(some)))), "Reading regions"):
        for sample, regions in ((patches, encoded.patches), (blocks, encoded.blocks)):
            assert regions is not None
            share = _SAMPLED_PATCHES / (len(some) * regions.shape[1])
            sample.append(regions[rng.random(regions.shape[:2]) < share])
    return Projection.fit(np.concatenate(patches), np.concatenate(blocks), reference.block_centre)


def with_regions(
    pictures: FeatureSet, embedder: Embedder, projection: Projection | None
) -> FeatureSet:
    if projection is None or len(pictures) == 0:
        return pictures
    patches, blocks = [], []
    for encoded in embedder.regions(
        list(map(pictures.file, range(len(pictures)))), "Reading regions"
    ):
        assert encoded.patches is not None and encoded.blocks is not None
        patches.append(to_bytes(projection.patches(tensor(encoded.patches))))
        blocks.append(to_bytes(projection.blocks(tensor(encoded.blocks))))
    return replace(pictures, patches=np.concatenate(patches), blocks=np.concatenate(blocks))
