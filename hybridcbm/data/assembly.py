"""From a data set, and perhaps an earlier model's data, to pictures in their splits."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from hybridcbm.config import Config
from hybridcbm.data.class_matching import merged_classes, report_on_classes
from hybridcbm.data.dataset import Dataset, trainable
from hybridcbm.data.embedding import fit_projection, labelled, readable, unembedded
from hybridcbm.data.growing import Twins, joined_to, with_relabels
from hybridcbm.data.name_check import warn_of_contradicted_names
from hybridcbm.data.readers.groups import NO_RULE, with_remembered_groups
from hybridcbm.data.readers.listing import Listing, Skipped
from hybridcbm.data.splits import UNPLACED, Pool, placed, report_copies
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import Phrases
from hybridcbm.encoders.thumbnails import are_thumbnails
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, shown_names, some
from hybridcbm.method.data import SPLITS, TrainingData
from hybridcbm.method.decisions import Decisions
from hybridcbm.method.pictures import FeatureSet, joined
from hybridcbm.method.reference import reference_for
from hybridcbm.method.regions import Projection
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
    """The data, with no candidates yet, and the pictures that turned out to be unreadable.

    The `earlier` data gives its classes' identities, and its pictures if it has any.
    """
    grown = earlier if earlier and earlier.has_pictures else None
    is_of_thumbnails = _are_thumbnails(dataset, grown)
    projection = earlier.projection if earlier else None
    if projection and dataset.embedded is not None:
        raise HybridCBMError("This model's pictures have regions, so it takes no bare embeddings.")
    why_not = (
        None if projection else _why_no_regions(dataset, embedder, config, grown, is_of_thumbnails)
    )
    # Where large photos now outnumber thumbnails, all get their regions once they are joined.
    has_regions = why_not is None and (grown is None or projection is not None)
    if why_not:
        log.info("Each picture is one region, so reasons have no boxes: %s.", why_not)

    remembered = earlier.group_by if earlier else None
    rule = dataset.listing.group_by or remembered
    listing = with_remembered_groups(dataset.listing, rule)
    reference = earlier.reference if earlier and projection else reference_for(embedder)
    identified = None
    if has_regions and projection is None:
        # It comes first, so that each picture's regions can be reduced as soon as it is encoded.
        files = [example.picture for example in listing.examples]
        identified = embedder.identify(files)
        is_seen = np.array([example.split != "test" for example in listing.examples])
        seen = unembedded(files, identified.digests).take(is_seen)
        projection = fit_projection(seen, embedder, reference)
    listing, pictures = readable(listing, embedder, projection, dataset.embedded, identified)
    if not grown:
        listing, pictures = _of_trainable_classes(listing, pictures, dataset.classes)
    elif grown.is_normalised:
        pictures = pictures.normalised()
    twins = Twins.of(grown, pictures) if grown else None
    classes, places = _classes(dataset, listing, earlier, twins, decisions)
    class_ids = [str(each.id) for each in classes]
    if twins:
        decisions = decisions.with_picture_ids(twins.new_ids(pictures))
    pictures = labelled(pictures, listing.examples, places, class_ids)
    pictures, decisions = with_relabels(pictures, listing.examples, classes, decisions)
    sides = np.array([each.split or UNPLACED for each in listing.examples], object)
    pool = Pool(pictures, sides, np.ones(len(sides), bool))
    if grown and twins:
        pool = joined_to(grown, pool, twins, shown_names(classes))
    others, unreadable = _others(dataset, embedder, projection, earlier, pictures)
    if others:  # They leave the class that they were in.
        stays = ~np.isin(pool.pictures.ids, others.ids)
        pool = Pool(
            pool.pictures.take(stays), pool.sides[stays], pool.is_new[stays], pool.earlier_classes
        )
    if len(pool.pictures):
        pool = placed(pool, listing, config.seed, embedder.processes)
        classes, pool = _without_untrained(classes, pool)
    elif earlier:
        classes = [classes[places[each.code]] for each in dataset.classes]

    splits = {split: replace(pool.split(split), targets=None) for split in SPLITS}
    is_multi_label = listing.is_multi_label or bool(grown and grown.is_multi_label)
    if is_multi_label:
        splits = {name: own.with_targets(len(classes)) for name, own in splits.items()}
    prompts = _prompts(classes, earlier, embedder)
    no_phrases = Phrases.open_to_all([], prompts[:0])
    data = TrainingData(
        earlier.space if earlier else embedder.encoder.space,
        shown_names(classes),
        prompts,
        splits,
        candidates=no_phrases,
        proposals=earlier.proposals if earlier else no_phrases,
        class_codes=tuple(each.code for each in classes),
        class_ids=tuple(str(each.id) for each in classes),
        labels=tuple(each.label for each in classes if each.label is not None),
        blanks=_blanks(embedder),
        reference=reference,
        projection=projection,
        is_of_thumbnails=is_of_thumbnails,
        is_public=listing.is_public and earlier is None,
        others=others,
        is_multi_label=is_multi_label,
        group_by=remembered if rule == NO_RULE else rule,
    )
    report_copies(data)
    warn_of_contradicted_names(data)
    return data, decisions, listing.skipped[len(dataset.listing.skipped) :] + unreadable


def _are_thumbnails(dataset: Dataset, grown: TrainingData | None) -> bool:
    """Whether most pictures are, of the earlier model's and the new ones together."""
    pictures = [each.picture for each in dataset.listing.examples]
    if grown and not (grown.is_of_thumbnails and len(pictures) > len(grown.pictures.ids)):
        return grown.is_of_thumbnails
    return dataset.embedded is None and are_thumbnails(pictures)


def _why_no_regions(
    dataset: Dataset,
    embedder: Embedder,
    config: Config,
    grown: TrainingData | None,
    are_small: bool,
) -> str | None:
    """None if the pictures get regions, and empty if the user has asked for none."""
    if not (config.regions and config.solver == "fast" and dataset.listing.examples):
        return ""
    encoder = embedder.encoder
    causes = {
        "they were given as embeddings": dataset.embedded is not None,
        f"the encoder {encoder.name} cannot divide a picture": not encoder.has_regions,
        "most pictures are too small to have parts, at under 112 by 112 pixels": are_small,
        "the model was trained without regions": grown is not None and not grown.is_of_thumbnails,
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def _others(
    dataset: Dataset,
    embedder: Embedder,
    projection: Projection | None,
    earlier: TrainingData | None,
    listed: FeatureSet,
) -> tuple[FeatureSet | None, list[Skipped]]:
    """The pictures of no class: the new ones, and the earlier ones that were not given a class."""
    parts, skipped = [], list[Skipped]()
    if earlier and earlier.others:
        parts.append(
            earlier.others.take(~np.isin(earlier.others.ids, listed.ids[listed.is_confirmed]))
        )
    if dataset.listing.others:
        listing = Listing(dataset.listing.source, dataset.listing.others)
        given = None if dataset.embedded is None else dataset.embedded[-len(listing.examples) :]
        listing, pictures = readable(listing, embedder, projection, given)
        parts.append(pictures)
        skipped = listing.skipped
    if not any(parts):
        return None, skipped
    others = joined(parts)
    return others.take(np.unique(others.ids, return_index=True)[1]), skipped


def _of_trainable_classes(
    listing: Listing, pictures: FeatureSet, classes: Sequence[Class]
) -> tuple[Listing, FeatureSet]:
    """A class may have lost its last training picture, as unreadable."""
    usable, kept = trainable(listing, classes)
    codes = {each.code for each in kept}
    return usable, pictures.take(np.array([each.code in codes for each in listing.examples], bool))


def _classes(
    dataset: Dataset,
    listing: Listing,
    earlier: TrainingData | None,
    twins: Twins | None,
    decisions: Decisions,
) -> tuple[list[Class], dict[str, int]]:
    """All the classes, and the place of each listed code among them."""
    codes = [each.code for each in listing.examples]
    in_use = set(codes)
    listed = [each for each in dataset.classes if each.code in in_use or not codes]
    shares = twins.shares(codes, list(decisions.relabels)) if twins else {}
    classes, places = merged_classes(earlier, listed, listing.source, shares)
    if earlier and twins:
        report_on_classes(earlier, listed, classes, shares)
    return classes, places


def _without_untrained(classes: Sequence[Class], pool: Pool) -> tuple[list[Class], Pool]:
    """Without the classes that have no training picture, and without their other pictures."""
    labels = pool.pictures.labels
    is_trained = np.bincount(labels[pool.sides == "train"], minlength=len(classes)) > 0
    if lost := [each.name for label, each in enumerate(classes) if not is_trained[label]]:
        log.warning("Left out, for want of a training picture: %s.", some(lost))
    pictures = replace(pool.pictures, labels=(is_trained.cumsum() - 1)[labels])
    sides = np.where(is_trained[labels], pool.sides, UNPLACED)
    kept = [each for label, each in enumerate(classes) if is_trained[label]]
    return kept, replace(pool, pictures=pictures, sides=sides)


def _prompts(
    classes: Sequence[Class], earlier: TrainingData | None, embedder: Embedder
) -> np.ndarray:
    """An earlier class keeps its prompt, which may name its parent, unless it has been renamed."""
    known = {}
    if earlier:
        for each, vector in zip(earlier.classes, earlier.class_vectors, strict=True):
            known[each.id, each.name] = vector
    new = [each for each in classes if (each.id, each.name) not in known]
    vectors = embedder.phrases([each.prompt for each in new], "Embedding class names")
    known |= {(each.id, each.name): vector for each, vector in zip(new, vectors, strict=True)}
    return np.stack([known[each.id, each.name] for each in classes])


def _blanks(embedder: Embedder) -> np.ndarray:
    pictures = [Image.new("RGB", (32, 32), colour) for colour in _BLANKS]
    return replace(embedder, progress=silent).pictures(pictures)
