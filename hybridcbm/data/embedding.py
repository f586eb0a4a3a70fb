"""From picture files to the rows that a model keeps of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from hybridcbm.budgets import LARGE_SAMPLE, SMALL_SAMPLE
from hybridcbm.data.copies import family
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.encoders.embedder import Embedded, Embedder, Identified
from hybridcbm.encoders.pictures import Picture
from hybridcbm.encoders.space import Reference, as_embeddings
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.data import TrainingData
from hybridcbm.method.pictures import FeatureSet, id_of, objects
from hybridcbm.method.regions import Projection


def unembedded(pictures: Sequence[Picture], digests: Sequence[bytes]) -> FeatureSet:
    """A row for each picture, with only its file, its id and the label 0."""
    ids = np.array(list(map(id_of, digests)), np.int64)
    return FeatureSet(np.empty((len(ids), 0)), np.zeros_like(ids), objects(pictures), ids)


def rows_of(found: Embedded, pictures: Sequence[Picture]) -> FeatureSet:
    """A row for each picture, with the label 0. Those in `found.failures` hold nothing."""
    columns: dict[str, Any] = {"vectors": found.vectors, "sketches": found.sketches} | found.regions
    if found.regions:  # The detail is small, and is often looked at, so it stays in memory.
        columns["detail"] = np.asarray(columns["detail"])
    return replace(unembedded(pictures, found.digests), **columns)


def embedded(
    pictures: Sequence[Picture], embedder: Embedder, projection: Projection | None
) -> FeatureSet:
    """The pictures' rows, with regions if there is a projection. Raises `UnreadablePicture`."""
    found = embedder.readable_pictures(pictures, reduction=projection)
    return rows_of(found.require_all(pictures), pictures)


def readable(
    listing: Listing,
    embedder: Embedder,
    projection: Projection | None,
    embeddings: np.ndarray | None = None,
    identified: Identified | None = None,
) -> tuple[Listing, FeatureSet]:
    """The listing with what cannot be read skipped, and a row for each example that is left.

    With a `projection`, the rows have regions. `embeddings` stand in for the files.
    """
    if embeddings is not None:
        vectors = as_embeddings(embeddings, embedder.encoder.space).astype(np.float16)
        vectors = vectors[: len(listing.examples)]
        return listing, FeatureSet(vectors, np.zeros(len(vectors), np.int64))
    files = [each.picture for each in listing.examples]
    projection = projection if isinstance(projection, Projection) else None  # FORWARD (was a bool)
    found = embedder.readable_pictures(files, reduction=projection, identified=identified)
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
) -> Projection | None:
    """The projection that suits the pictures with the lowest ids. None if none can be read."""
    assert reference is not None and reference.block_centre is not None
    some = pictures.take(np.argsort(pictures.ids)[:SMALL_SAMPLE]).file_list
    found = embedder.readable_pictures(some, "Sampling regions", regions=tiles == 1)
    if not (some := [file for row, file in enumerate(some) if row not in found.failures]):
        return None

    def fit(centre: np.ndarray) -> Projection:
        rng, patches, blocks = np.random.default_rng(0), list[np.ndarray](), list[np.ndarray]()
        for encoded in embedder.regions(some, "Sampling regions", tiles=tiles):
            for sample, regions in ((patches, encoded.patches), (blocks, encoded.blocks)):
                assert regions is not None
                share = LARGE_SAMPLE / (len(some) * regions.shape[1])
                sample.append(regions[rng.random(regions.shape[:2]) < share])
        return Projection.fit(np.concatenate(patches), np.concatenate(blocks), centre)

    return replace(embedder.processes.on_main(partial(fit, reference.block_centre)), tiles=tiles)


def with_regions(
    pictures: FeatureSet, embedder: Embedder, projection: Projection | None
) -> FeatureSet:
    """The same rows, with regions from their files. Raises `UnreadablePicture`."""
    new = embedded(pictures.file_list, embedder, projection)
    return replace(pictures, patches=new.patches, blocks=new.blocks, detail=new.detail)


def with_new_regions(data: TrainingData, embedder: Embedder, tiles: int = 1) -> TrainingData:
    """The data with a new projection, and with all its pictures' regions under that."""
    projection = fit_projection(data.splits["train"], embedder, data.reference, tiles)
    splits = {name: with_regions(own, embedder, projection) for name, own in data.splits.items()}
    others = data.others and with_regions(data.others, embedder, projection)
    return replace(data, projection=projection, splits=splits, others=others)


def _tags(example: Example, class_id: str) -> tuple[int, int]:
    """The user's group, and the photo that the file's name says it is a version of. 0 is none."""
    original = None if isinstance(example.picture, Image.Image) else family(str(example.picture))
    return (
        id_of(example.group) if example.group else 0,
        id_of(f"{class_id}/{original}") if original else 0,
    )
