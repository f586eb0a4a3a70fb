"""From what the user has (pictures, class names, phrases, or only some) to training data."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hybridcbm import limits
from hybridcbm.class_names import some
from hybridcbm.config import Config
from hybridcbm.data import vocabulary
from hybridcbm.data.candidates import Candidates
from hybridcbm.data.suggestions import suggest
from hybridcbm.errors import HybridCBMError
from hybridcbm.features import Embedded, Embedder
from hybridcbm.images import Picture
from hybridcbm.inputs.classes import Class, shown_names
from hybridcbm.inputs.concept_files import ByClass
from hybridcbm.inputs.listing import Example, Listing, Skipped
from hybridcbm.inputs.splits import hold_out, report_leaks, straddlers
from hybridcbm.records import SPLIT_NAMES, SPLITS, FeatureSet, Phrases, TrainingData

log = logging.getLogger(__name__)
_FEW_PICTURES = 3


@dataclass(frozen=True)
class Prepared:
    """`pictures` holds each split's files, in the order of its embeddings."""

    data: TrainingData
    pictures: dict[str, list[Picture]]
    skipped: list[Skipped]


@dataclass(frozen=True)
class Dataset:
    """Read and checked before the encoder loads, so that bad input fails at once.

    With no examples in `listing`, there are only class names.
    """

    listing: Listing
    classes: list[Class]
    candidates: Candidates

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

    def embed(self, embedder: Embedder, config: Config, found: Embedded | None = None) -> Prepared:
        """`found` are the examples' embeddings, if the caller has them already."""
        examples = self.listing.examples
        found = found or embedder.readable_pictures([example.picture for example in examples])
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
        splits, pictures = _split(listing, classes, found, rows, config.seed)
        prompts = embedder.phrases([each.prompt for each in classes], "Embedding class names")
        nothing = Phrases.open_to_all([], prompts[:0])
        names, codes = shown_names(classes), tuple(each.code for each in classes)
        data = TrainingData(
            embedder.backbone.space, names, prompts, splits, nothing, nothing, codes
        )
        _warn_of_thin_classes(data)
        data = with_candidates(data, classes, self.candidates, embedder, config)
        return Prepared(data, pictures, listing.skipped)


def classes_in(data: TrainingData) -> list[Class]:
    codes = data.class_codes or data.class_names
    return [Class(*pair, chosen=True) for pair in zip(codes, data.class_names, strict=True)]


def with_candidates(
    data: TrainingData,
    classes: Sequence[Class],
    candidates: Candidates,
    embedder: Embedder,
    config: Config,
) -> TrainingData:
    """Give the data these candidates. A class that has none draws on the bundled vocabulary."""
    counts = [len(set(candidates.by_code.get(each.code, ()))) for each in classes]
    bare = [] if candidates.general else [label for label, n in enumerate(counts) if n == 0]
    ahead = vocabulary.embedded_ahead(data.space) if bare else None
    if bare and ahead is None and any(counts):  # Too few to be worth embedding the vocabulary.
        bare = []
    if bare:
        if ahead is None:
            log.info("The vocabulary must be embedded once for this encoder.")
        embedder = replace(embedder, known=ahead or embedder.known)
        about = [f"{each.name} {each.parent}" for each in classes]
        texts = vocabulary.texts()
        pool = Phrases.open_to_all(texts, embedder.phrases(texts, "Embedding the vocabulary"))
        phrases = embedder.processes.on_main(lambda: suggest(data, about, pool, config))
        by_code = candidates.by_code | {classes[label].code: phrases[label] for label in bare}
        candidates = replace(candidates, by_code=by_code)
    _describe(data, classes, counts, bare, len(candidates.general), config)
    return replace(data, candidates=candidates.embed(classes, embedder), suggested=tuple(bare))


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
) -> tuple[dict[str, FeatureSet], dict[str, list[Picture]]]:
    """`rows` are the places of the listing's examples in `found`."""
    label_of = {each.code: label for label, each in enumerate(classes)}
    pairs: list[tuple[Example, int]] = []
    for example, row in zip(listing.examples, rows, strict=True):
        if example.code in label_of:
            pairs.append((example, row))
        else:
            listing.skip(example.picture, "its class has no training picture")
    pairs.sort(key=lambda pair: label_of[pair[0].code])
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
    splits = {s: FeatureSet(found.vectors[at[own]], labels[own]) for s, own in by_split.items()}
    pictures: dict[str, list[Picture]] = {
        split: [examples[row].picture for row in own] for split, own in by_split.items()
    }
    report_leaks(
        splits, pictures, {s: [digests[row] for row in own] for s, own in by_split.items()}
    )
    return splits, pictures


def _warn_of_thin_classes(data: TrainingData) -> None:
    for split, pictures in data.splits.items():
        counts = Counter(pictures.labels.tolist())
        least = _FEW_PICTURES if split == "train" else 1
        thin = [name for label, name in enumerate(data.class_names) if counts[label] < least]
        if thin and len(pictures):
            how_many = f"under {least}" if split == "train" else "no"
            message = "Classes with %s %s pictures (%d): %s."
            log.warning(message, how_many, SPLIT_NAMES[split], len(thin), some(thin))


def _describe(
    data: TrainingData,
    classes: Sequence[Class],
    counts: list[int],
    suggested: list[int],
    general: int,
    config: Config,
) -> None:
    log.info("Classes:")
    for label, (each, name) in enumerate(zip(classes, data.class_names, strict=True)):
        own = f"{counts[label] or 'no'} phrases" if label not in suggested else "vocabulary"
        log.info("  %s -> %s%s", each.code, name, "" if general else f" ({own})")
    if general:
        log.info("%d phrases are open to every class.", general)
    elif len(suggested) == len(classes):
        log.info("With no concept file, the phrases come from the bundled vocabulary.")
    else:
        names, least = data.class_names, max(1, config.static_per_class)
        few = [names[k] for k, n in enumerate(counts) if n < least and k not in suggested]
        if suggested:
            message = "No phrases for %s: the bundled vocabulary fills in."
            log.warning(message, some([names[label] for label in suggested]))
        if few:
            log.warning("Few or no phrases for %s: they get fewer static concepts.", some(few))
