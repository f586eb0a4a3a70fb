"""From picture files to the rows and regions that a model keeps of them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from PIL import Image

from hybridcbm.config import Config
from hybridcbm.data.copies import family
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.encoders.embedder import Embedded, Embedder
from hybridcbm.encoders.pictures import Picture, load_picture, side_for, tile_boxes
from hybridcbm.encoders.space import SAME_IN_ANOTHER_MODE, Reference, as_embeddings, unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.accuracy import held_out_for_tuning, paired_change
from hybridcbm.method.data import FEW_PICTURES, SPLITS, TrainingData
from hybridcbm.method.decisions import Decisions
from hybridcbm.method.fitting import Fitter
from hybridcbm.method.pictures import FeatureSet, id_of, object_array
from hybridcbm.method.presence import reference_for
from hybridcbm.method.regions import Projection
from hybridcbm.runtime.processes import Runtime

log = logging.getLogger(__name__)
# A projection is fitted to about so many regions, of so many pictures.
_PROJECTION_REGIONS, _PROJECTION_PICTURES = 10_000, 200


def embed_pictures(
    pictures: Sequence[Picture], embedder: Embedder, projection: Projection | None
) -> FeatureSet:
    """The pictures' rows, with regions if there is a projection. Raises `UnreadablePicture`."""
    found = embedder.readable_pictures(pictures, reduction=projection)
    return _rows_of(found.require_all(pictures), pictures)


def rows_of_files(pictures: Sequence[Picture], keys: Sequence[bytes]) -> FeatureSet:
    """A row for each picture, with only its file, its id and the label 0."""
    ids = np.array(list(map(id_of, keys)), np.int64)
    return FeatureSet(np.empty((len(ids), 0)), np.zeros_like(ids), object_array(pictures), ids)


def _rows_of(found: Embedded, pictures: Sequence[Picture]) -> FeatureSet:
    """A row for each picture, with the label 0. Those in `found.failures` hold nothing."""
    regions: dict[str, Any] = dict(found.regions)
    if regions:  # The detail is small, and is often looked at, so it stays in memory.
        regions["detail"] = np.asarray(regions["detail"])
    rows = rows_of_files(pictures, found.digests)
    return replace(rows, vectors=found.vectors, sketches=found.sketches, **regions)


def embed_listing(
    listing: Listing,
    embedder: Embedder,
    projection: Projection | None,
    embeddings: np.ndarray | None = None,
    keys: Sequence[bytes] | None = None,
) -> tuple[Listing, FeatureSet]:
    """The listing with what cannot be read skipped, and a row for each example that is left.

    With a `projection`, the rows have regions. `embeddings` stand in for the files.
    """
    if embeddings is not None:
        vectors = as_embeddings(embeddings, embedder.encoder.space).astype(np.float16)
        vectors = vectors[: len(listing.examples)]
        return listing, FeatureSet(vectors, np.zeros(len(vectors), np.int64))
    files = [example.picture for example in listing.examples]
    found = embedder.readable_pictures(files, reduction=projection, keys=keys)
    is_readable = ~np.isin(np.arange(len(files)), list(found.failures))
    examples = list(compress(listing.examples, is_readable))
    listing = replace(listing, examples=examples, skipped=list(listing.skipped))
    for row, cause in found.failures.items():
        listing.skip(files[row], cause)
    if files and not examples:
        raise HybridCBMError(f"{listing.source} has no readable picture{listing.skipped_note()}.")
    return listing, _rows_of(found, files).take(is_readable)


def with_labels(
    pictures: FeatureSet,
    examples: Sequence[Example],
    label_of: Mapping[str, int],
    class_ids: Sequence[str],
) -> FeatureSet:
    """The pictures with what the listing says of them. `label_of` goes by the classes' codes."""
    labels = np.array([label_of[example.code] for example in examples], np.int64)
    tags = [
        _tags(example, class_ids[label]) for example, label in zip(examples, labels, strict=True)
    ]
    notes = [example.notes for example in examples]
    return replace(
        pictures,
        labels=labels,
        tags=np.array(tags, np.int64).reshape(-1, 2),
        notes=object_array(notes) if any(notes) else None,
        guessed=np.array([example.is_guessed for example in examples], bool),
    )


def fit_projection(
    pictures: FeatureSet, embedder: Embedder, reference: Reference | None, tiles: int = 1
) -> Projection | None:
    """The projection that suits the pictures with the lowest ids. None if none can be read."""
    files = pictures.take(np.argsort(pictures.ids)[:_PROJECTION_PICTURES]).file_list
    found = embedder.readable_pictures(files, "Sampling regions", regions=tiles == 1)
    files = [file for row, file in enumerate(files) if row not in found.failures]

    def fit() -> Projection:
        assert reference is not None and reference.block_centre is not None
        rng, patches, blocks = np.random.default_rng(0), list[np.ndarray](), list[np.ndarray]()
        for encoded in embedder.regions(files, "Sampling regions", tiles=tiles):
            for sample, regions in zip((patches, blocks), encoded.grids, strict=False):
                share = _PROJECTION_REGIONS / (len(files) * regions.shape[1])
                sample.append(regions.numpy()[rng.random(regions.shape[:2]) < share])
        return Projection.fit(np.vstack(patches), np.vstack(blocks), reference.block_centre)

    return replace(embedder.processes.on_main(fit), tiles=tiles) if files else None


def with_regions(
    pictures: FeatureSet, embedder: Embedder, projection: Projection | None
) -> FeatureSet:
    """The same rows, with regions from their files. Raises `UnreadablePicture`."""
    new = embed_pictures(pictures.file_list, embedder, projection)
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


# Regions for a model that was trained without them.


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
    files = data.pictures.file_list
    if any(file is None for file in files):
        raise HybridCBMError(f"{_CANNOT} it does not know where its pictures are. {_INSTEAD}")
    # The embedding of a file that cannot be read is zero, and so matches nothing.
    cosines = (unit(embedder.readable_pictures(files).vectors) * unit(data.pictures.vectors)).sum(1)
    for row in np.flatnonzero(cosines <= SAME_IN_ANOTHER_MODE):
        raise HybridCBMError(f"{_CANNOT} {files[row]} is gone or has changed. {_INSTEAD}")
    return with_new_regions(replace(data, reference=reference_for(embedder)), embedder)


# Reading large pictures in tiles, if the user asks for that or held-out pictures gain by it.


_MOST_TILES, _SIZES_LOOKED_AT = 4, 12
# The trial takes about so many pictures, of at most so many classes.
_TRIAL_PICTURES, _TRIAL_CLASSES = 96, 8
# With more than this right, so few pictures could not show a gain.
_LITTLE_TO_GAIN = 0.9
# The gain must be this much of its 95% interval's half, which chance gives about one time in ten.
_ASSURANCE = 0.65
# An encoder that crops the middle misses a fifth of a picture that is this much longer than wide.
_WIDE = 1.25


def with_tiles(data: TrainingData, config: Config, embedder: Embedder) -> TrainingData:
    """A new model's data, with its regions read from as many tiles as suit it."""
    if data.projection is None:
        if (config.tiles or 1) > 1:
            raise HybridCBMError("Tiles need a model with regions, and this one has none.")
        return data
    if config.tiles == 1:
        return data
    some = data.splits["train"].sample(_SIZES_LOOKED_AT)
    sizes = [load_picture(file, side_for(_MOST_TILES)).size for file in some.file_list]
    size = sorted(sizes, key=max)[len(sizes) // 2]
    count = config.tiles or _helpful_count(data, size, config, embedder)
    if count == 1:
        return data
    passes = len(tile_boxes(size, count))
    log.info(
        "Reading each picture in about %d tiles, %d along its longer side. Encoding then takes %d "
        "times as long, in training and for each answer.",
        *(passes, count, passes + 1),
        extra={"advice": "--tiles 1 reads a picture whole."},
    )
    return with_new_regions(data, embedder, count)


def _helpful_count(
    data: TrainingData, size: tuple[int, int], config: Config, embedder: Embedder
) -> int:
    """As many tiles as pictures of this size have detail for, if a trial shows a gain."""
    encoder = embedder.encoder
    count = min(_MOST_TILES, max(size) // encoder.preprocess(Image.new("RGB", size)).shape[2])
    count = count if count > 2 else 1 + (encoder.crops and max(size) >= _WIDE * min(size))
    if count == 1 or (trial := _trial_data(data, config.seed)) is None:
        return 1
    settings = Config(ratio=1, per_class=5, seed=config.seed)

    def is_right(data: TrainingData) -> np.ndarray:
        held_out = held_out_for_tuning(
            Fitter(runtime=Runtime(device=embedder.device)).fit(data, settings)
        )
        return held_out.is_right if held_out else np.ones(1, bool)

    whole = embedder.processes.on_main(partial(is_right, trial))
    if whole.mean() > _LITTLE_TO_GAIN:
        log.info("No tiles: whole pictures already get %.0f%% in a trial.", 100 * whole.mean())
        return 1
    log.info(
        "Trying tiles on %d pictures, which takes as long as encoding %d.",
        *(trial.picture_count, trial.picture_count * len(tile_boxes(size, count))),
        extra={"advice": "--tiles skips this."},
    )
    tiled = embedder.processes.on_main(partial(is_right, with_new_regions(trial, embedder, count)))
    gain, reach = paired_change(whole, tiled)
    do_help = gain > _ASSURANCE * reach
    log.info(
        "Held-out pictures were right %.0f%% of the time in tiles, and %.0f%% whole: %s.",
        *(100 * tiled.mean(), 100 * whole.mean(), "tiles help" if do_help else "no tiles"),
    )
    return count if do_help else 1


def _trial_data(data: TrainingData, seed: int) -> TrainingData | None:
    """Some training pictures of a few classes. None if too few classes have enough."""
    train, rng = data.splits["train"], np.random.default_rng(seed)
    enough = np.flatnonzero(np.bincount(train.labels) >= FEW_PICTURES)
    if len(chosen := np.sort(rng.permutation(enough)[:_TRIAL_CLASSES])) < 2:
        return None
    some = train.take(
        np.isin(train.labels, chosen) & (train.ranks(seed) < _TRIAL_PICTURES // len(chosen))
    )
    targets = None if some.targets is None else some.targets[:, chosen]
    some = replace(some, labels=np.searchsorted(chosen, some.labels), targets=targets)
    return TrainingData(
        data.space,
        tuple(data.class_names[label] for label in chosen),
        data.class_vectors[chosen],
        dict.fromkeys(SPLITS, some.take(slice(0))) | {"train": some},
        data.candidates,
        data.candidates,
        reference=data.reference,
        projection=data.projection,
        is_multi_label=data.is_multi_label,
    )
