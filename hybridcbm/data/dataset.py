"""From what the user has (pictures, class names, phrases, or only some) to training data."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from hybridcbm import limits
from hybridcbm.concepts.candidates import ByClass, Candidates
from hybridcbm.config import Config
from hybridcbm.data.name_check import warn_of_contradicted_names
from hybridcbm.data.readers.listing import Listing, Skipped
from hybridcbm.data.readers.other_tasks import anomaly_layout
from hybridcbm.data.splits import draw_splits, report_leaks
from hybridcbm.data.survey import survey, warn_of_thin_classes
from hybridcbm.encoders.embedder import Embedded, Embedder
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.classes import Class, shown_names, some
from hybridcbm.model.data import SPLITS, FeatureSet, Phrases, TrainingData
from hybridcbm.model.space import as_embeddings
from hybridcbm.runtime.progress import silent

log = logging.getLogger(__name__)
_BLANKS = ("white", "black", "gray", "red", "green", "blue", "yellow")


@dataclass(frozen=True)
class Dataset:
    """Read and checked before the encoder loads, so that bad input fails at once.

    With no examples in `listing`, there are only class names. `embedded` holds the examples'
    embeddings, if the caller has them already. `summary` says what was understood.
    """

    listing: Listing
    classes: list[Class]
    candidates: Candidates
    summary: list[str]
    embedded: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        listing: Listing,
        classes: Sequence[Class],
        config: Config,
        concept_files: Sequence[tuple[object, ByClass]] = (),
    ) -> "Dataset":
        limits.require_at_most(len(classes), limits.CLASSES, "classes", listing.source)
        listing, trained = _trainable(listing, classes)
        candidates = Candidates.match(concept_files, classes)
        return cls(listing, trained, candidates, survey(listing, trained, config))

    def embed(self, embedder: Embedder, seed: int) -> tuple[TrainingData, list[Skipped]]:
        """The pictures in their splits, with no candidates yet, and what else had to be skipped."""
        examples, found = self.listing.examples, self._embeddings(embedder)
        listing = replace(self.listing, skipped=list(self.listing.skipped))
        for row, cause in sorted(found.failures.items()):
            listing.skip(examples[row].picture, cause)
        rows = [row for row in range(len(examples)) if row not in found.failures]
        listing.examples = [examples[row] for row in rows]
        if examples and not rows:
            raise HybridCBMError(
                f"{listing.source} has no readable picture.{_first_skipped(listing)}"
            )
        row_of = {id(examples[row]): row for row in rows}
        listing, classes = _trainable(listing, self.classes)
        rows = [row_of[id(example)] for example in listing.examples]
        splits = _split(listing, classes, found, rows, seed)
        prompts = embedder.phrases([each.prompt for each in classes], "Embedding class names")
        nothing = Phrases.open_to_all([], prompts[:0])
        names, codes = shown_names(classes), tuple(each.code for each in classes)
        labels = tuple(each.label for each in classes if each.label is not None)
        data = TrainingData(
            embedder.encoder.space, names, prompts, splits, nothing, nothing, codes, labels=labels
        )
        blanks = [Image.new("RGB", (32, 32), colour) for colour in _BLANKS]
        data = replace(data, blanks=replace(embedder, progress=silent).pictures(blanks))
        if found.failures:
            counts = [np.bincount(own.labels, minlength=len(names)) for own in splits.values()]
            warn_of_thin_classes(names, np.array(counts))
        warn_of_contradicted_names(data)
        if self.embedded is not None or any(isinstance(e.picture, Image.Image) for e in examples):
            data = data.without_files()
        return data, listing.skipped[len(self.listing.skipped) :]

    def _embeddings(self, embedder: Embedder) -> Embedded:
        if self.embedded is None:
            return embedder.readable_pictures([each.picture for each in self.listing.examples])
        vectors = as_embeddings(self.embedded, embedder.encoder.space).astype(np.float16)
        return Embedded(vectors, [hashlib.sha256(row.tobytes()).digest() for row in vectors])


@dataclass(frozen=True)
class StoredDataset:
    """A model's embeddings, used again. With no `candidates`, it keeps its own."""

    data: TrainingData
    candidates: Candidates | None = None

    @property
    def classes(self) -> list[Class]:
        return classes_in(self.data)


def classes_in(data: TrainingData) -> list[Class]:
    codes = data.class_codes or data.class_names
    return [Class(*pair, chosen=True) for pair in zip(codes, data.class_names, strict=True)]


def _trainable(listing: Listing, classes: Sequence[Class]) -> tuple[Listing, list[Class]]:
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
            f"or more.{_first_skipped(listing) or advice}"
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


def _first_skipped(listing: Listing) -> str:
    if not listing.skipped:
        return ""
    return " {} files were skipped, such as {}: {}.".format(
        len(listing.skipped), *listing.skipped[-1]
    )


def _split(
    listing: Listing, classes: Sequence[Class], found: Embedded, rows: list[int], seed: int
) -> dict[str, FeatureSet]:
    """`rows` are the places of the listing's examples in `found`."""
    label_of = {each.code: label for label, each in enumerate(classes)}
    pairs = list(zip(listing.examples, rows, strict=True))
    # By content, so that neither the files' names nor their order changes the model.
    pairs.sort(key=lambda pair: (label_of[pair[0].code], found.digests[pair[1]]))
    examples, at = [pair[0] for pair in pairs], np.array([pair[1] for pair in pairs], int)
    labels = np.array([label_of[each.code] for each in examples], np.int64)
    digests = [found.digests[row] for row in at]
    sides = draw_splits(examples, labels, digests, listing.wanted_splits, seed)
    for each in (examples[row] for row in np.flatnonzero(sides == "none")):
        listing.skip(each.picture, f"its group {each.group!r} is in an earlier split too")
    by_split = {split: np.flatnonzero(sides == split) for split in SPLITS}
    files = np.fromiter((each.picture for each in examples), object)
    splits = {
        split: FeatureSet(found.vectors[at[own]], labels[own], files[own])
        for split, own in by_split.items()
    }
    report_leaks(splits, {s: [digests[row] for row in own] for s, own in by_split.items()})
    return splits
