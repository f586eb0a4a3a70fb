"""From a data set, and perhaps an earlier model's data, to pictures in their splits."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from hybridcbm import limits
from hybridcbm.concepts.reference import reference_for
from hybridcbm.config import Config
from hybridcbm.data.copies import family
from hybridcbm.data.dataset import Dataset, first_skipped, trainable
from hybridcbm.data.embedding import fit_projection, rows_of, with_regions
from hybridcbm.data.growing import merged_classes, merged_pictures, with_relabels
from hybridcbm.data.name_check import warn_of_contradicted_names
from hybridcbm.data.readers.listing import Example, Listing, Skipped
from hybridcbm.data.splits import draw_splits, grouped, report_copies, splits_to_draw
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.thumbnails import are_thumbnails
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.classes import Class, shown_names, some
from hybridcbm.model.data import SPLITS, Phrases, TrainingData
from hybridcbm.model.decisions import Decisions
from hybridcbm.model.pictures import FeatureSet, id_of, objects
from hybridcbm.model.space import as_embeddings
from hybridcbm.runtime.progress import silent

log = logging.getLogger(__name__)
_BLANKS = ("white", "black", "gray", "red", "green", "blue", "yellow")


def assemble(
    dataset: Dataset,
    embedder: Embedder,
    config: Config,
    earlier: TrainingData | None,
    decisions: Decisions,
) -> tuple[TrainingData, Decisions, list[Skipped]]:
    """The data, with no candidates yet, and the pictures that turned out to be unreadable."""
    adds = earlier is not None and earlier.has_pictures
    files = [each.picture for each in dataset.listing.examples]
    thumbnails = (
        earlier.is_of_thumbnails
        if earlier and adds
        else dataset.embedded is None and are_thumbnails(files)
    )
    projection = earlier and earlier.projection
    has_regions = projection is not None or (
        not adds and not thumbnails and _may_have_regions(dataset, embedder, config)
    )
    listing, listed = _readable(dataset, embedder, has_regions, must_be_trainable=not adds)

    codes = {each.code for each in listing.examples}
    given = [each for each in dataset.classes if each.code in codes or not listing.examples]
    classes, places = merged_classes(earlier, given, listing.source)
    listed = replace(
        listed, labels=np.array([places[each.code] for each in listing.examples], np.int64)
    )
    listed, decisions = with_relabels(listed, [str(each.id) for each in classes], decisions)
    sides = objects([each.split for each in listing.examples])

    reference = earlier.reference if earlier and projection else reference_for(embedder)
    if has_regions and projection is None:
        assert reference
        training = listed.take(sides != "test")
        projection = embedder.processes.on_main(
            lambda: fit_projection(training, embedder, reference)
        )
    pictures, is_new = with_regions(listed, embedder, projection), np.ones(len(listed), bool)
    if earlier and adds:
        pictures, sides, is_new = merged_pictures(earlier, pictures, sides, shown_names(classes))
    if len(pictures):
        groups, sides = embedder.processes.on_main(
            lambda: _placed(pictures, sides, is_new, listing, config)
        )
        classes, pictures = _without_empty(classes, replace(pictures, groups=groups), sides)
    elif earlier:
        classes = [classes[at] for at in places.values()]

    # By content, so that neither the files' names nor their order changes the model.
    order = np.lexsort((pictures.ids, pictures.labels))
    order = order[pictures.labels[order] >= 0]
    prompts = _prompts(classes, earlier, embedder)
    nothing = Phrases.open_to_all([], prompts[:0])
    blanks = [Image.new("RGB", (32, 32), colour) for colour in _BLANKS]
    data = TrainingData(
        embedder.encoder.space if earlier is None else earlier.space,
        shown_names(classes),
        prompts,
        {split: pictures.take(order[sides[order] == split]) for split in SPLITS},
        candidates=nothing,
        proposals=earlier.proposals if earlier else nothing,
        class_codes=tuple(each.code for each in classes),
        class_ids=tuple(str(each.id) for each in classes),
        labels=tuple(each.label for each in classes if each.label is not None),
        blanks=replace(embedder, progress=silent).pictures(blanks),
        reference=reference,
        projection=projection,
        is_of_thumbnails=thumbnails,
        is_public=listing.is_public and earlier is None,
    )
    report_copies(data)
    warn_of_contradicted_names(data)
    return data, decisions, listing.skipped[len(dataset.listing.skipped) :]


def _may_have_regions(dataset: Dataset, embedder: Embedder, config: Config) -> bool:
    count = len(dataset.listing.examples)
    if not (config.regions and config.solver == "fast" and count and dataset.embedded is None):
        return False
    if count > limits.PICTURES_WITH_REGIONS:
        log.warning(
            "With over %s pictures, each is one region.", f"{limits.PICTURES_WITH_REGIONS:,}"
        )
    return count <= limits.PICTURES_WITH_REGIONS and embedder.encoder.has_regions


def _readable(
    dataset: Dataset, embedder: Embedder, regions: bool, must_be_trainable: bool
) -> tuple[Listing, FeatureSet]:
    """The listing without what cannot be read, and a row for each example that is left."""
    examples = dataset.listing.examples
    listing = replace(dataset.listing, skipped=list(dataset.listing.skipped))
    if dataset.embedded is None:
        found = embedder.readable_pictures([each.picture for each in examples], regions=regions)
        rows, failures = rows_of(found, [each.picture for each in examples]), found.failures
    else:
        vectors = as_embeddings(dataset.embedded, embedder.encoder.space).astype(np.float16)
        rows, failures = FeatureSet(vectors, np.zeros(len(vectors), np.int64)), {}
    for row, cause in sorted(failures.items()):
        listing.skip(examples[row].picture, cause)
    listing.examples = [each for row, each in enumerate(examples) if row not in failures]
    if examples and not listing.examples:
        raise HybridCBMError(f"{listing.source} has no readable picture.{first_skipped(listing)}")
    if must_be_trainable:
        listing, _ = trainable(listing, dataset.classes)
    row_of, kept = {id(each): row for row, each in enumerate(examples)}, listing.examples
    rows = rows.take(np.array([row_of[id(each)] for each in kept], int))
    notes = objects([each.notes for each in kept]) if any(each.notes for each in kept) else None
    guessed = np.array([each.is_guessed for each in kept], bool)
    return listing, replace(rows, tags=tags_of(kept), notes=notes, guessed=guessed)


def tags_of(examples: Sequence[Example]) -> np.ndarray:
    """For each: the user's group, and the photo that its file's name says it is a version of."""
    tags = np.zeros((len(examples), 2), np.int64)
    for own, each in zip(tags, examples, strict=True):
        original = None if isinstance(each.picture, Image.Image) else family(str(each.picture))
        own[:] = (
            id_of(each.group) if each.group else 0,
            id_of(f"{each.code}/{original}") if original else 0,
        )
    return tags


def _placed(
    pictures: FeatureSet, sides: np.ndarray, is_new: np.ndarray, listing: Listing, config: Config
) -> tuple[np.ndarray, np.ndarray]:
    """Each picture's group and split. One with no split joins its group, or else is for training."""
    groups = grouped(pictures, sides == "test").groups
    is_placed = np.array([side is not None for side in sides], bool)
    side_of: dict[int, str] = {}
    for split in reversed(SPLITS):
        side_of |= dict.fromkeys(groups[sides == split].tolist(), split)
    sides = sides.copy()
    sides[~is_placed] = [side_of.get(group, "train") for group in groups[~is_placed].tolist()]
    sides[~pictures.is_confirmed & is_new] = "train"
    may_move = is_new & (sides == "train") & pictures.is_confirmed
    if drawn := splits_to_draw(listing, sides, config, int(may_move.sum())):
        sides = draw_splits(sides, pictures.labels, groups, may_move, drawn, config.seed)
    return groups, sides


def _without_empty(
    classes: Sequence[Class], pictures: FeatureSet, sides: np.ndarray
) -> tuple[list[Class], FeatureSet]:
    """Without the classes that have no training picture. Their other pictures get the label -1."""
    is_kept = np.bincount(pictures.labels[sides == "train"], minlength=len(classes)) > 0
    if lost := [each.name for each, kept in zip(classes, is_kept, strict=True) if not kept]:
        log.warning("Left out, for want of a training picture: %s.", some(lost))
    places = np.where(is_kept, is_kept.cumsum() - 1, -1)
    kept = [each for each, kept in zip(classes, is_kept, strict=True) if kept]
    return kept, replace(pictures, labels=places[pictures.labels])


def _prompts(
    classes: Sequence[Class], earlier: TrainingData | None, embedder: Embedder
) -> np.ndarray:
    """An earlier class keeps its prompt, which may name its parent, unless it has been renamed."""
    known = (
        {}
        if earlier is None
        else dict(
            zip(
                zip(earlier.class_ids, earlier.class_names, strict=True),
                earlier.class_vectors,
                strict=True,
            )
        )
    )
    keys = [(str(each.id), each.name) for each in classes]
    new = [each.prompt for each, key in zip(classes, keys, strict=True) if key not in known]
    vectors = iter(embedder.phrases(new, "Embedding class names"))
    return np.stack([known[key] if key in known else next(vectors) for key in keys])
