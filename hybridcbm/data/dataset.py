"""What the user has (pictures, class names, phrases, or only some), read and checked."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hybridcbm import limits
from hybridcbm.config import Config
from hybridcbm.data.candidates import ByClass, Candidates
from hybridcbm.data.class_matching import merged_classes
from hybridcbm.data.embedding import first_skipped
from hybridcbm.data.readers.concept_labels import ConceptLabels
from hybridcbm.data.readers.groups import require_groups_to_hold_out
from hybridcbm.data.readers.labels import says_no_class
from hybridcbm.data.readers.listing import Listing
from hybridcbm.data.readers.other_tasks import anomaly_layout
from hybridcbm.data.survey import survey
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, some
from hybridcbm.method.data import TrainingData

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """Read and checked before the encoder loads, so that bad input fails at once.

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
        listing, classes = _with_others_apart(listing, classes)
        limits.require_at_most(len(classes), limits.CLASSES, "classes", listing.source)
        require_groups_to_hold_out(listing)
        listing, trained = trainable(listing, classes)
        candidates = Candidates.match(concept_files, classes)
        return cls(
            listing, trained, candidates, survey(listing, trained, config) + _others_line(listing)
        )

    @classmethod
    def adding_to(
        cls,
        earlier: TrainingData,
        listing: Listing,
        classes: Sequence[Class],
        concept_files: Sequence[tuple[object, ByClass]] = (),
    ) -> "Dataset":
        """More for an earlier model. It may be one class, and its phrases may be for any."""
        listing, classes = _with_others_apart(listing, classes)
        merged, _ = merged_classes(earlier, classes, listing.source)
        limits.require_at_most(len(merged), limits.CLASSES, "classes", listing.source)
        summary = [
            f"{listing.source}: {len(classes)} classes, {len(listing.examples)} pictures",
            *_others_line(listing),
        ]
        return cls(listing, list(classes), Candidates.match(concept_files, merged), summary)


def trainable(listing: Listing, classes: Sequence[Class]) -> tuple[Listing, list[Class]]:
    """Without the classes that have no training picture."""
    codes = {each.code for each in listing.examples if each.split in (None, "train")}
    kept = [each for each in classes if each.code in codes or not listing.examples]
    if listing.examples and not codes:
        found = " and ".join(sorted({str(each.split) for each in listing.examples}))
        raise HybridCBMError(f"{listing.source} has {found} pictures, but none to train on.")
    if len(kept) < 2:
        names = [each.name for each in classes]
        if cause := anomaly_layout(listing.source, [each.name for each in kept], names):
            raise HybridCBMError(cause)
        advice = " Put each class's pictures in a folder of its own." if listing.examples else ""
        raise HybridCBMError(
            f"{listing.source} has {len(kept)} class{'' if kept else 'es'}, and training needs two "
            f"or more.{first_skipped(listing) or advice}"
        )
    if lost := [each.name for each in classes if each.code not in codes and listing.examples]:
        log.warning("Left out, for want of a readable training picture: %s.", some(lost))
    usable = replace(listing, examples=[], skipped=list(listing.skipped))
    for example in listing.examples:
        if example.code in codes:
            usable.examples.append(example)
        else:
            usable.skip(example.picture, "its class has no training picture")
    return usable, kept


def _with_others_apart(listing: Listing, classes: Sequence[Class]) -> tuple[Listing, list[Class]]:
    """Without the class `_none of these`, whose pictures become the listing's `others`."""
    codes = {each.code for each in classes if says_no_class(each.name) or says_no_class(each.code)}
    others = [*listing.others, *(each for each in listing.examples if each.code in codes)]
    examples = [each for each in listing.examples if each.code not in codes]
    listing = replace(listing, examples=examples, others=[e for e in others if e.split != "test"])
    return listing, [each for each in classes if each.code not in codes]


def _others_line(listing: Listing) -> list[str]:
    return [f"Pictures of no class: {len(listing.others)}"] * bool(listing.others)
