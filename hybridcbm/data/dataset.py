"""From what the user has (pictures, class names, phrases, or only some) to training data."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from hybridcbm import limits
from hybridcbm.concepts.candidates import ByClass, Candidates
from hybridcbm.data.readers.listing import Example, Listing, Skipped
from hybridcbm.data.splits import hold_out, report_leaks, straddlers
from hybridcbm.encoders.embedder import Embedded, Embedder
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.classes import Class, shown_names, some
from hybridcbm.model.data import SPLIT_NAMES, SPLITS, FeatureSet, Phrases, TrainingData
from hybridcbm.model.space import as_embeddings

log = logging.getLogger(__name__)
_FEW_PICTURES = 3


@dataclass(frozen=True)
class Dataset:
    """Read and checked before the encoder loads, so that bad input fails at once.

    With no examples in `listing`, there are only class names. `embedded` holds the examples'
    embeddings, if the caller has them already.
    """

    listing: Listing
    classes: list[Class]
    candidates: Candidates
    embedded: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        listing: Listing,
        classes: Sequence[Class],
        concept_files: Sequence[tuple[object, ByClass]] = (),
    ) -> "Dataset":
        limits.require_at_most(len(classes), limits.CLASSES, "classes", listing.source)
        _trained_classes(listing, classes)
        candidates = Candidates.match(concept_files, classes)
        return cls(listing, candidates.respelt(classes), candidates)

    def embed(self, embedder: Embedder, seed: int) -> tuple[TrainingData, list[Skipped]]:
        """The pictures in their splits, and the class names. There are no candidates yet."""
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
        classes = _trained_classes(listing, self.classes)
        if len(classes) < len(self.classes):
            lost = [each.name for each in self.classes if each not in classes]
            log.warning("Left out, for want of a readable training picture: %s.", some(lost))
        splits = _split(listing, classes, found, rows, seed)
        prompts = embedder.phrases([each.prompt for each in classes], "Embedding class names")
        nothing = Phrases.open_to_all([], prompts[:0])
        names, codes = shown_names(classes), tuple(each.code for each in classes)
        data = TrainingData(embedder.encoder.space, names, prompts, splits, nothing, nothing, codes)
        _warn_of_thin_classes(data)
        if self.embedded is not None or any(isinstance(e.picture, Image.Image) for e in examples):
            data = data.without_files()
        return data, listing.skipped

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


def _trained_classes(listing: Listing, classes: Sequence[Class]) -> list[Class]:
    codes = {each.code for each in listing.examples if each.split in (None, "train")}
    kept = [each for each in classes if each.code in codes or not listing.examples]
    if listing.examples and not codes:
        found = " and ".join(sorted({str(each.split) for each in listing.examples}))
        raise HybridCBMError(f"{listing.source} has {found} pictures, but none to train on.")
    if len(kept) < 2:
        advice = " Put each class's pictures in a folder of its own." if listing.examples else ""
        raise HybridCBMError(
            f"{listing.source} has {len(kept)} class{'' if kept else 'es'}, and training needs two "
            f"or more.{_first_skipped(listing) or advice}"
        )
    return kept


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
    pairs: list[tuple[Example, int]] = []
    for example, row in zip(listing.examples, rows, strict=True):
        if example.code in label_of:
            pairs.append((example, row))
        else:
            listing.skip(example.picture, "its class has no training picture")
    # By content, so that neither the files' names nor their order changes the model.
    pairs.sort(key=lambda pair: (label_of[pair[0].code], found.digests[pair[1]]))
    examples, at = [pair[0] for pair in pairs], np.array([pair[1] for pair in pairs], int)
    labels = np.array([label_of[each.code] for each in examples], np.int64)
    groups, digests = [each.group for each in examples], [found.digests[row] for row in at]
    sides = np.array([each.split or "train" for each in examples], object)

    missing = [split for split in listing.wanted_splits if split not in set(sides)]
    pool = np.flatnonzero(sides == "train")
    if missing and len(pool):
        own_digests, own_groups = [digests[row] for row in pool], [groups[row] for row in pool]
        sides[pool] = hold_out(labels[pool], own_digests, own_groups, missing, seed)
        for split in missing:
            message = "There is no %s split, so %d training pictures are set aside."
            log.info(message, SPLIT_NAMES[split], (sides == split).sum())
    for row in np.flatnonzero(leaking := straddlers(sides, groups)).tolist():
        listing.skip(examples[row].picture, f"its group {groups[row]!r} is in an earlier split too")
    sides[leaking] = "none"

    by_split = {split: np.flatnonzero(sides == split) for split in SPLITS}
    files = np.fromiter((each.picture for each in examples), object)
    splits = {
        split: FeatureSet(found.vectors[at[own]], labels[own], files[own])
        for split, own in by_split.items()
    }
    report_leaks(splits, {s: [digests[row] for row in own] for s, own in by_split.items()})
    return splits


def _warn_of_thin_classes(data: TrainingData) -> None:
    for split, pictures in data.splits.items():
        counts = Counter(pictures.labels.tolist())
        least = _FEW_PICTURES if split == "train" else 1
        thin = [name for label, name in enumerate(data.class_names) if counts[label] < least]
        if thin and len(pictures):
            how_many = f"under {least}" if split == "train" else "no"
            message = "Classes with %s %s pictures (%d): %s."
            log.warning(message, how_many, SPLIT_NAMES[split], len(thin), some(thin))
