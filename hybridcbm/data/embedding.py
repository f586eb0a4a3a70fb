"""From picture files to the rows that a model keeps of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from hybridcbm.budgets import LARGE_SAMPLE, SMALL_SAMPLE
from hybridcbm.data.copies import family
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.encoders.embedder import Embedded, Embedder
from hybridcbm.encoders.pictures import Picture, UnreadablePicture
from hybridcbm.encoders.space import Encoded, Reference, as_embeddings, tensor
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.pictures import FeatureSet, id_of, objects
from hybridcbm.method.regions import Projection, to_bytes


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


def readable(
    listing: Listing, embedder: Embedder, regions: bool, embeddings: np.ndarray | None = None
) -> tuple[Listing, FeatureSet]:
    """The listing with what cannot be read skipped, and a row for each example that is left.

    With `regions`, the same pass puts those in the cache. `embeddings` stand in for the files.
    """
    if embeddings is not None:
        vectors = as_embeddings(embeddings, embedder.encoder.space).astype(np.float16)
        vectors = vectors[: len(listing.examples)]
        return listing, FeatureSet(vectors, np.zeros(len(vectors), np.int64))
    files = [each.picture for each in listing.examples]
    found = embedder.readable_pictures(files, regions=regions)
    examples = [each for row, each in enumerate(listing.examples) if row not in found.failures]
    listing = replace(listing, examples=examples, skipped=list(listing.skipped))
    for row, cause in sorted(found.failures.items()):
        listing.skip(files[row], cause)
    if files and not examples:
        raise HybridCBMError(f"{listing.source} has no readable picture.{first_skipped(listing)}")
    is_readable = ~np.isin(np.arange(len(files)), list(found.failures))
    return listing, rows_of(found, files).take(is_readable)


def first_skipped(listing: Listing) -> str:
    """A sentence to follow a refusal, or nothing."""
    if not listing.skipped:
        return ""
    file, cause = listing.skipped[-1]
    return f" {len(listing.skipped)} files were skipped, such as {file}: {cause}."


def labelled(
    pictures: FeatureSet,
    examples: Sequence[Example],
    label_of: Mapping[str, int],
    class_ids: Sequence[str],
) -> FeatureSet:
    """With all that the listing says of each picture. `label_of` goes by the classes' codes."""
    labels = np.array([label_of[each.code] for each in examples], np.int64)
    tags = [_tags(each, class_ids[label]) for each, label in zip(examples, labels, strict=True)]
    notes = [each.notes for each in examples]
    return replace(
        pictures,
        labels=labels,
        tags=np.array(tags, np.int64).reshape(-1, 2),
        notes=objects(notes) if any(notes) else None,
        guessed=np.array([each.is_guessed for each in examples], bool),
    )


def fit_projection(
    pictures: FeatureSet, embedder: Embedder, reference: Reference | None, tiles: int = 1
) -> Projection:
    assert reference is not None and reference.block_centre is not None
    some = pictures.take(np.argsort(pictures.ids)[:SMALL_SAMPLE])
    rng, patches, blocks = np.random.default_rng(0), list[np.ndarray](), list[np.ndarray]()
    for encoded in _regions(some, embedder, tiles):
        for sample, regions in ((patches, encoded.patches), (blocks, encoded.blocks)):
            assert regions is not None
            share = LARGE_SAMPLE / (len(some) * regions.shape[1])
            sample.append(regions[rng.random(regions.shape[:2]) < share])
    found = Projection.fit(np.concatenate(patches), np.concatenate(blocks), reference.block_centre)
    return replace(found, tiles=tiles)


def with_regions(
    pictures: FeatureSet, embedder: Embedder, projection: Projection | None
) -> FeatureSet:
    if projection is None:
        return pictures
    stored: dict[str, np.ndarray] = {}
    start = 0
    for encoded in _regions(pictures, embedder, projection.tiles):
        assert encoded.patches is not None and encoded.blocks is not None
        views = {
            "patches": to_bytes(projection.patches(tensor(encoded.patches))),
            "blocks": to_bytes(projection.blocks(tensor(encoded.blocks))),
        }
        # Never zero, which stands for unknown.
        views["detail"] = np.clip(np.asarray(encoded.detail), 1e-6, None).astype(np.float16)
        # They are written into their places, since joining batches would take twice the room.
        for name, batch in views.items():
            if start == 0:
                stored[name] = np.empty((len(pictures), *batch.shape[1:]), batch.dtype)
            stored[name][start : start + len(batch)] = batch
        start += len(encoded)
    return replace(pictures, **stored)


def _regions(pictures: FeatureSet, embedder: Embedder, tiles: int) -> Iterator[Encoded]:
    return embedder.regions(list(map(pictures.file, range(len(pictures)))), tiles=tiles)


def _tags(example: Example, class_id: str) -> tuple[int, int]:
    """The user's group, and the photo that the file's name says it is a version of. 0 is none."""
    original = None if isinstance(example.picture, Image.Image) else family(str(example.picture))
    return (
        id_of(example.group) if example.group else 0,
        id_of(f"{class_id}/{original}") if original else 0,
    )
