"""What the user has (pictures, class names, phrases, or only some), checked and summed up."""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from hybridcbm import limits
from hybridcbm.config import Config
from hybridcbm.data.candidates import ByClass, Candidates
from hybridcbm.data.class_matching import merged_classes
from hybridcbm.data.concept_labels import ConceptLabels
from hybridcbm.data.readers.folders import paired_splits, plain_split, refuse_anomaly_layout
from hybridcbm.data.readers.groups import require_groups_to_hold_out
from hybridcbm.data.readers.listing import Listing, is_none_of_these
from hybridcbm.data.splits import KEPT_FOR_TRAINING, held_out_share, is_large, warn_of_two_classes
from hybridcbm.encoders.embedder import picture_key
from hybridcbm.encoders.pictures import UnreadablePicture, load_picture
from hybridcbm.encoders.space import unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, first_few, shown_names, spelling
from hybridcbm.method.data import ENOUGH_HELD_OUT, FEW_PICTURES, SPLIT_NAMES, SPLITS, TrainingData
from hybridcbm.runtime.progress import Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """The data for a fit, read and checked before the encoder loads, so that bad input fails fast.

    With no examples in `listing`, there are only class names. `embedded` holds the embeddings
    of the examples and then of the `others`, if the caller has them already. `summary` says what
    was understood. `answers` are a table's concept labels.
    """

    listing: Listing
    classes: list[Class]
    candidates: Candidates
    summary: list[str]
    embedded: np.ndarray | None = None
    answers: ConceptLabels | None = None

    @classmethod
    def of(
        cls,
        listing: Listing,
        classes: Sequence[Class],
        config: Config,
        concept_files: Sequence[tuple[object, ByClass]] = (),
    ) -> "Dataset":
        """The data for a new model. What looks wrong is logged, and what cannot be is refused."""
        listing, classes = _with_others_apart(listing, classes)
        limits.require_at_most(len(classes), limits.CLASSES, "classes", listing.source)
        require_groups_to_hold_out(listing)
        listing, trained = keep_trainable(listing, classes)
        candidates = Candidates.match(concept_files, classes)
        _check_names(listing.source, trained)
        summary = _headline(listing, trained)
        if listing.examples:
            summary[1:1] = _splits_and_classes(listing, trained, config)
        return cls(listing, trained, candidates, summary)

    @classmethod
    def adding_to(
        cls,
        earlier: TrainingData,
        listing: Listing,
        classes: Sequence[Class],
        concept_files: Sequence[tuple[object, ByClass]] = (),
    ) -> "Dataset":
        """More data for an earlier model. It may be one class, and its phrases may be for any."""
        listing, classes = _with_others_apart(listing, classes)
        merged, _ = merged_classes(earlier, classes, listing.source)
        limits.require_at_most(len(merged), limits.CLASSES, "classes", listing.source)
        candidates = Candidates.match(concept_files, merged)
        return cls(listing, classes, candidates, _headline(listing, classes))


def keep_trainable(listing: Listing, classes: Sequence[Class]) -> tuple[Listing, list[Class]]:
    """The listing and the classes, without the classes that have no training picture."""
    codes = {example.code for example in listing.examples if example.split in (None, "train")}
    if listing.examples and not codes:
        raise HybridCBMError(f"{listing.source} has held-out pictures, but none to train on.")
    kept = [known for known in classes if known.code in codes or not codes]
    if len(kept) < 2:
        refuse_anomaly_layout(listing.source, {c.name for c in kept}, {c.name for c in classes})
        raise HybridCBMError(
            f"{listing.source} has {'1 class' if kept else '0 classes'}, and training needs two "
            f"or more{listing.skipped_note()}. Each class needs a name, or a folder of its own."
        )
    if lost := [known.name for known in classes if codes and known.code not in codes]:
        log.warning("Left out, for want of a readable training picture: %s.", first_few(lost))
    cause = "its class has no training picture"
    return listing.skipping(None if e.code in codes else cause for e in listing.examples), kept


def without_unreadable(listing: Listing, progress: Progress) -> Listing:
    """The listing without what cannot be opened. Training itself finds those as it encodes."""
    causes, keys = list[str | None](), []
    for done, example in enumerate(listing.examples, 1):
        try:
            load_picture(example.picture)
            keys.append((picture_key(example.picture), example.code, example.picture))
            causes.append(None)
        except UnreadablePicture as error:
            causes.append(error.cause)
        progress("Opening the pictures", done, len(listing.examples))
    kept = listing.skipping(causes)
    if listing.examples and not kept.examples:
        raise HybridCBMError(f"{listing.source} has no readable picture{kept.skipped_note()}.")
    if not listing.is_multi_label:
        warn_of_two_classes(keys)
    return kept


def warn_of_unequal_classes(names: Sequence[str], counts: np.ndarray, config: Config) -> None:
    counts = np.minimum(counts, config.shots or counts.max())
    if counts.max() >= 5 * max(counts.min(), 2) and not config.balanced:
        log.warning(
            "The classes are very unequal: %r has %d training pictures, and %r has %d. The model "
            "will favour the large ones.",
            *(names[counts.argmax()], counts.max(), names[counts.argmin()], counts.min()),
            extra={"advice": "--balanced weights all classes alike."},
        )


def warn_of_contradicted_names(data: TrainingData) -> None:
    """Warn of class names that seem swapped or shifted.

    The encoder also confuses classes, and knows no SKU. So a name is doubted only if it fits
    another class's pictures and not its own, and that class's name does not fit those either.
    """
    if not data.has_pictures:
        return
    pictures, count = data.splits["train"].sample(10_000), len(data.class_names)
    guesses = (unit(pictures.vectors) @ unit(data.class_vectors).T).argmax(1)
    votes = np.zeros((count, count))
    np.add.at(votes, (pictures.labels, guesses), 1)
    shares = votes / votes.sum(1, keepdims=True).clip(min=1)
    own, best = linear_sum_assignment(shares, maximize=True)
    is_misnamed = (shares[own, best] >= 0.6) & (shares.diagonal() <= 0.2)
    doubted = np.flatnonzero(is_misnamed & is_misnamed[best] & (votes.sum(1) > 1))
    if len(doubted):
        log.warning("%d class names contradict their pictures. Are they swapped?", len(doubted))
    for label in doubted[:10]:
        names = data.class_names[label], data.class_names[best[label]]
        log.warning("  The pictures of %r look like %r.", *names)


def _with_others_apart(listing: Listing, classes: Sequence[Class]) -> tuple[Listing, list[Class]]:
    """Both without the class `_none of these`, whose pictures become the listing's `others`."""
    codes = {c.code for c in classes if is_none_of_these(c.name) or is_none_of_these(c.code)}
    others = listing.others + [example for example in listing.examples if example.code in codes]
    examples = [example for example in listing.examples if example.code not in codes]
    listing = replace(listing, examples=examples, others=[e for e in others if e.split != "test"])
    return listing, [known for known in classes if known.code not in codes]


def _check_names(source: str, classes: Sequence[Class]) -> None:
    """Refuse names that are no text, or are those of splits. Warn of those that occur twice."""
    for known in classes:
        if re.search("[\ud800-\udfff]", known.name + known.parent):
            name = os.fsencode(known.code).decode(errors="backslashreplace")
            raise HybridCBMError(f"{source}: the class name '{name}' is not UTF-8. Rename it.")
    own = [known.name for known in classes if not known.chosen]
    if len(paired := paired_splits(own)) == len(classes):
        raise HybridCBMError(
            f"{source}: the classes would be {first_few(own)}, which are the names of splits. "
            "Give each picture its class.",
            "If these are meant, list them with --classes.",
        )
    if odd := [name for name in own if name in paired or plain_split(name) in ("val", "test")]:
        log.warning("These are named like splits, but are taken as classes: %s.", first_few(odd))
    if twice := [name for name, count in Counter(map(spelling, own)).items() if count > 1]:
        log.warning(
            "%d class names occur twice, such as in %s. They stay separate classes. If they are "
            "the same, merge their folders, or name the folders above them train and test.",
            len(twice),
            first_few([known.code for known in classes if spelling(known.name) == twice[0]]),
        )


def _headline(listing: Listing, classes: Sequence[Class]) -> list[str]:
    if not (listing.examples or listing.others):
        return [f"{len(classes)} classes and no pictures: {', '.join(shown_names(classes))}"]
    count = len(listing.examples)
    if listing.is_multi_label:
        count = len({str(example.picture) for example in listing.examples})
    lines = [f"{listing.source}: {len(classes)} classes, {count} pictures"]
    return lines + [f"Pictures of no class: {len(listing.others)}"] * bool(listing.others)


def _splits_and_classes(listing: Listing, classes: Sequence[Class], config: Config) -> list[str]:
    """The lines that count the pictures of each split and class. Thin classes get a warning."""
    names, lines = pd.Index(shown_names(classes)), []
    given = {example.split for example in listing.examples}
    tally = Counter((example.code, example.split or "train") for example in listing.examples)
    counts = pd.DataFrame({split: [tally[c.code, split] for c in classes] for split in SPLITS})
    # Copies are known only once they are encoded, so drawn splits have only about these sizes.
    wanted = (held_out_share(counts["train"].sum()) * counts["train"]).round().clip(1).astype(int)
    for split in listing.wanted_splits if is_large(listing, counts["train"].sum()) else ():
        if split not in given:
            counts[split] = wanted.clip(upper=counts["train"] - KEPT_FOR_TRAINING).clip(0)
            counts["train"] -= counts[split]
    if listing.is_multi_label:
        per_picture = Counter(str(example.picture) for example in listing.examples)
        several = sum(count > 1 for count in per_picture.values())
        lines.append(f"  A picture may have several classes, and {several} do. Each counts below.")
    else:
        warn_of_unequal_classes(names, counts["train"].to_numpy(), config)
    is_cross_validated = counts["val"].sum() < ENOUGH_HELD_OUT and not counts["test"].any()
    counts = counts.loc[:, counts.any()]
    for split, own in counts.items():
        if split in given:
            origin = f"from {listing.split_origin}"
        elif split == "train":
            origin = "the rest" if counts.shape[1] > 1 else "all of them"
        else:
            origin = f"drawn from the training pictures with seed {config.seed}, as groups allow"
        lines.append(f"  {SPLIT_NAMES[split]}: {own.sum()} pictures, {origin}")
        least, how_many = (FEW_PICTURES, f"under {FEW_PICTURES}") if split == "train" else (1, "no")
        if thin := list(names[own < least]):
            message = "Classes with %s %s pictures (%d): %s."
            log.warning(message, how_many, SPLIT_NAMES[split], len(thin), first_few(thin))
    if is_cross_validated:
        lines.append("  None is set aside for a test: the accuracy will be cross-validated.")
    lines.append(f"Pictures by class ({' / '.join(SPLIT_NAMES[split] for split in counts)}):")
    for known, name, own in zip(classes, names, counts.to_numpy(str), strict=True):
        title = name if name == known.code else f"{known.code} -> {name}"
        lines.append(f"  {title}: {' / '.join(own)}")
    return lines
