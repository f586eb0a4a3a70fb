"""From a user's data to a named model. Python, the command line and the app all call this."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from PIL import Image

from hybridcbm.config import Config
from hybridcbm.data.class_matching import merged_classes, report_on_classes
from hybridcbm.data.concept_labels import with_lessons
from hybridcbm.data.dataset import Dataset, keep_trainable, warn_of_contradicted_names
from hybridcbm.data.embedding import (
    embed_listing,
    fit_projection,
    rows_of_files,
    with_labels,
    with_regions_added,
    with_tiles,
)
from hybridcbm.data.gathering import with_candidates, with_earlier_phrases
from hybridcbm.data.growing import Twins, joined_to, with_relabels
from hybridcbm.data.readers.groups import NO_RULE, with_remembered_groups
from hybridcbm.data.readers.listing import Listing, Skipped
from hybridcbm.data.splits import UNPLACED, Pool, assign_splits, report_copies
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import are_thumbnails
from hybridcbm.encoders.space import Phrases
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, first_few, shown_names
from hybridcbm.language.translator.model import Translator, find_translator
from hybridcbm.method.accuracy import with_figures
from hybridcbm.method.data import SPLITS, TrainingData
from hybridcbm.method.decisions import Decisions
from hybridcbm.method.fitting import Fitter, warn_of_pictures_left_behind, zero_shot_model
from hybridcbm.method.pictures import FeatureSet, concatenate
from hybridcbm.method.presence import reference_for
from hybridcbm.method.regions import Projection
from hybridcbm.method.trained import Model
from hybridcbm.method.wording import report_on_phrases
from hybridcbm.runtime.progress import silent

log = logging.getLogger(__name__)
# Regions take 30 KB a picture. With more training pictures than this, a model carries a sample.
_MOST_CARRIED, _SAMPLE_CARRIED = 50_000, 20_000


def log_skipped(skipped: Sequence[Skipped]) -> None:
    for file, cause in skipped:
        log.warning("Skipped %s: %s.", file, cause)


@dataclass(frozen=True)
class Pipeline(Fitter):
    """A `Fitter` that can start from a data set's files."""

    report_skipped: Callable[[Sequence[Skipped]], object] = log_skipped

    def train(
        self,
        dataset: Dataset,
        config: Config,
        earlier: Model | None = None,
        check_names: bool | None = None,
    ) -> Model:
        """A model of the data set, whose pictures are encoded into regions.

        An `earlier` model gives its pictures, its phrases and its user's decisions as well.

        `check_names` has the translator's decoder write names beside those that it remembers. That
        needs the encoder, and so is the default only if there are pictures.
        """
        data, decisions = self.prepare(dataset, config, earlier)
        if not data.has_pictures:
            return zero_shot_model(data, config, self.embedder)
        if check_names is None:
            check_names = dataset.embedded is None
        model = self.fit(data, config, decisions, check_names)
        report_on_phrases(self.problem(model), model)
        return _with_fewer_pictures(model)

    def prepare(
        self, dataset: Dataset, config: Config, earlier: Model | None = None
    ) -> tuple[TrainingData, Decisions]:
        """The embedded pictures, class names and candidate phrases, and the user's decisions."""
        known, decisions = (earlier.data, earlier.decisions) if earlier else (None, Decisions())
        if known:
            warn_of_pictures_left_behind(known)
        data, decisions, skipped = assemble(dataset, self.embedder, config, known, decisions)
        self.runtime.processes.on_main(lambda: self.report_skipped(skipped))
        if known and known.is_of_thumbnails and not data.is_of_thumbnails and config.regions:
            try:
                data = with_regions_added(data, decisions, lambda: self.embedder)
            except HybridCBMError as error:
                log.warning("%s", error)
        if data.has_pictures and not (known and (known.projection or known.has_pictures)):
            data = with_tiles(data, config, self.embedder)
        if dataset.answers:
            decisions = with_lessons(decisions, dataset.answers, data, self.embedder)
        if earlier and earlier.is_untested:  # Its suggestions were made without seeing a picture.
            known = earlier.data.without_suggestions()
        elif not (known and known.has_pictures):
            return with_candidates(data, dataset.candidates, self.embedder, config), decisions
        data = with_earlier_phrases(data, known, dataset.candidates, self.embedder, config)
        return data, decisions


def _with_fewer_pictures(model: Model) -> Model:
    """A large model with a sample of its training pictures. Its figures stay as they were."""
    data, train = model.data, model.data.splits["train"]
    if not model.has_regions or len(train) <= _MOST_CARRIED:
        return model
    held_out = np.concatenate([data.splits[split].groups for split in ("val", "test")])
    ids = [train.even_sample(_SAMPLE_CARRIED).ids, *(fold.held_out for fold in model.folds)]
    # A held-out picture's copy stays, since it keeps that picture out of the accuracy.
    stays = np.isin(train.ids, np.concatenate(ids)) | np.isin(train.groups, held_out)
    log.info("The model carries %d of its %d training pictures.", stays.sum(), len(train))
    splits = {**data.splits, "train": train.take(stays)}
    data = replace(data, splits=splits, left_behind=train.ids[~stays])
    return replace(with_figures(model), data=data)


def translator_of(model: Model) -> Translator | None:
    """The translator that a model was trained with. The model itself is whole without it."""
    try:
        return find_translator(model.data.space, model.translator)
    except HybridCBMError as error:
        log.warning("Going on without this model's translator. %s", error)
        return find_translator(model.data.space, None)


# From a data set, and perhaps an earlier model's data, to pictures in their splits.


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
        say = log.warning if dataset.embedded is None else log.info  # Pictures promise boxes.
        say("Each picture is one region, so reasons have no boxes: %s.", why_not)

    remembered = earlier.group_by if earlier else None
    rule = dataset.listing.group_by or remembered
    listing = with_remembered_groups(dataset.listing, rule)
    reference = earlier.reference if earlier and projection else reference_for(embedder)
    keys = None
    if has_regions and projection is None:
        # It comes first, so that each picture's regions can be reduced as soon as it is encoded.
        files = [example.picture for example in listing.examples]
        keys = embedder.identify(files)
        is_seen = np.array([example.split != "test" for example in listing.examples])
        seen = rows_of_files(files, keys).take(is_seen)
        projection = fit_projection(seen, embedder, reference)
    listing, pictures = embed_listing(listing, embedder, projection, dataset.embedded, keys)
    if not grown:
        listing, pictures = _of_trainable_classes(listing, pictures, dataset.classes)
    elif grown.is_normalised:
        pictures = pictures.normalised()
    twins = Twins.of(grown, pictures) if grown else None
    classes, places = _classes(dataset, listing, earlier, twins, decisions)
    class_ids = [str(class_.id) for class_ in classes]
    if twins:
        decisions = decisions.with_picture_ids(twins.new_ids(pictures))
    pictures = with_labels(pictures, listing.examples, places, class_ids)
    pictures, decisions = with_relabels(pictures, listing.examples, classes, decisions)
    sides = np.array([example.split or UNPLACED for example in listing.examples], object)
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
        pool = assign_splits(pool, listing, config.seed, embedder)
        classes, pool = _without_untrained(classes, pool)
    elif earlier:
        classes = [classes[places[class_.code]] for class_ in dataset.classes]

    splits = {split: replace(pool.split(split), targets=None) for split in SPLITS}
    is_multi_label = listing.is_multi_label or bool(grown and grown.is_multi_label)
    if is_multi_label:
        splits = {name: own.with_targets(len(classes)) for name, own in splits.items()}
    prompts = _prompts(classes, earlier, embedder)
    blanks = [Image.new("RGB", (32, 32), colour) for colour in _BLANKS]
    no_phrases = Phrases.open_to_all([], prompts[:0])
    data = TrainingData(
        earlier.space if earlier else embedder.encoder.space,
        shown_names(classes),
        prompts,
        splits,
        candidates=no_phrases,
        proposals=earlier.proposals if earlier else no_phrases,
        class_codes=tuple(class_.code for class_ in classes),
        class_ids=tuple(str(class_.id) for class_ in classes),
        labels=tuple(class_.label for class_ in classes if class_.label is not None),
        blanks=replace(embedder, progress=silent).pictures(blanks),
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
    pictures = [example.picture for example in dataset.listing.examples]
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
    """Why the pictures get no regions: empty if the user asked for none, and None if they do."""
    if not (config.regions and config.solver == "fast" and dataset.listing.examples):
        return ""
    if dataset.embedded is not None:
        return "they were given as embeddings"
    if not embedder.encoder.has_regions:
        return f"the encoder {embedder.encoder.name} cannot divide a picture"
    if are_small:
        return "most pictures are too small to have parts, at under 112 by 112 pixels"
    return "the model was trained without regions" if grown and not grown.is_of_thumbnails else None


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
        listing, pictures = embed_listing(listing, embedder, projection, given)
        parts.append(pictures)
        skipped = listing.skipped
    if not any(parts):
        return None, skipped
    others = concatenate(parts)
    return others.take(np.unique(others.ids, return_index=True)[1]), skipped


def _of_trainable_classes(
    listing: Listing, pictures: FeatureSet, classes: Sequence[Class]
) -> tuple[Listing, FeatureSet]:
    """The listing and its rows, less any class whose training pictures were all unreadable."""
    usable, kept = keep_trainable(listing, classes)
    codes = {class_.code for class_ in kept}
    return usable, pictures.take(
        np.array([example.code in codes for example in listing.examples], bool)
    )


def _classes(
    dataset: Dataset,
    listing: Listing,
    earlier: TrainingData | None,
    twins: Twins | None,
    decisions: Decisions,
) -> tuple[list[Class], dict[str, int]]:
    """All the classes, and the place of each listed code among them."""
    codes = [example.code for example in listing.examples]
    in_use = set(codes)
    listed = [class_ for class_ in dataset.classes if class_.code in in_use or not codes]
    shares = twins.shares(codes, list(decisions.relabels)) if twins else {}
    classes, places = merged_classes(earlier, listed, listing.source, shares)
    if earlier and twins:
        report_on_classes(earlier, listed, classes, shares)
    return classes, places


def _without_untrained(classes: Sequence[Class], pool: Pool) -> tuple[list[Class], Pool]:
    """The classes that have a training picture, and the pool with only their pictures placed."""
    labels = pool.pictures.labels
    is_trained = np.bincount(labels[pool.sides == "train"], minlength=len(classes)) > 0
    if lost := [class_.name for class_ in compress(classes, ~is_trained)]:
        log.warning("Left out, for want of a training picture: %s.", first_few(lost))
    pictures = replace(pool.pictures, labels=(is_trained.cumsum() - 1)[labels])
    sides = np.where(is_trained[labels], pool.sides, UNPLACED)
    return list(compress(classes, is_trained)), replace(pool, pictures=pictures, sides=sides)


def _prompts(
    classes: Sequence[Class], earlier: TrainingData | None, embedder: Embedder
) -> np.ndarray:
    """The embeddings of the classes' prompts. An earlier class keeps its own until renamed."""
    known = {}
    if earlier:
        for class_, vector in zip(earlier.classes, earlier.class_vectors, strict=True):
            known[class_.id, class_.name] = vector
    new = [class_ for class_ in classes if (class_.id, class_.name) not in known]
    vectors = embedder.phrases([class_.prompt for class_ in new], "Embedding class names")
    known |= {(class_.id, class_.name): vector for class_, vector in zip(new, vectors, strict=True)}
    return np.stack([known[class_.id, class_.name] for class_ in classes])
