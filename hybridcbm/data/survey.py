"""What training has understood of the data, and what looks wrong, before anything is encoded."""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridcbm.budgets import LISTED
from hybridcbm.config import Config
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.data.readers.split_names import paired_splits, plain_split
from hybridcbm.data.splits import draw_splits, is_large
from hybridcbm.encoders.embedder import picture_key
from hybridcbm.encoders.pictures import UnreadablePicture, load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, shown_names, some, spelling
from hybridcbm.method.data import ENOUGH_HELD_OUT, FEW_PICTURES, SPLIT_NAMES, SPLITS
from hybridcbm.method.pictures import id_of
from hybridcbm.runtime.progress import Progress

log = logging.getLogger(__name__)

_UNEQUAL = 5


def without_unreadable(listing: Listing, progress: Progress) -> Listing:
    """Open every picture. Training itself finds the unreadable ones as it encodes."""
    kept = replace(listing, examples=[], skipped=list(listing.skipped))
    for done, example in enumerate(listing.examples):
        progress("Opening the pictures", done, len(listing.examples))
        try:
            load_picture(example.picture)
            kept.examples.append(example)
        except UnreadablePicture as error:
            kept.skip(example.picture, error.cause)
    progress("Opening the pictures", 1, 1)
    if listing.examples and not kept.examples:
        last = "{}: {}".format(*kept.skipped[-1])
        raise HybridCBMError(f"{listing.source} has no readable picture ({last}).")
    return kept


def survey(listing: Listing, classes: Sequence[Class], config: Config) -> list[str]:
    """The summary's lines. What looks wrong is logged, and what cannot be meant is refused."""
    _check_names(listing, classes)
    names = shown_names(classes)
    if not listing.examples:
        return [f"{len(names)} classes and no pictures: {', '.join(names)}"]
    label_of = {each.code: label for label, each in enumerate(classes)}
    examples = [each for each in listing.examples if each.code in label_of]
    labels = np.array([label_of[each.code] for each in examples])
    # A named set comes with its splits, and may be too large to read twice.
    digests = (
        list(map(_digest, examples)) if listing.wanted_splits or listing.is_multi_label else []
    )
    if not listing.is_multi_label:
        _warn_of_copies(examples, digests)
    sides = np.array([each.split or "train" for each in examples], object)
    drawn = [split for split in listing.wanted_splits if split not in set(sides)]
    if drawn and is_large(listing, int((sides == "train").sum())):
        # Copies are known only once they are encoded, so a few pictures may yet change sides.
        groups = [
            id_of(each.group or digest) for each, digest in zip(examples, digests, strict=True)
        ]
        sides = draw_splits(sides, labels, np.array(groups), sides == "train", drawn, config.seed)
    counts = np.array([np.bincount(labels[sides == s], minlength=len(names)) for s in SPLITS])
    warn_of_thin_classes(names, counts)
    if not listing.is_multi_label:
        warn_of_unequal_classes(names, counts[0], config)

    given = {each.split for each in examples}
    sizes = counts.sum(1)
    if listing.is_multi_label:
        sizes = np.array([len(set(np.array(digests, object)[sides == s])) for s in SPLITS])
    lines = [f"{listing.source}: {len(names)} classes, {sizes.sum()} pictures"]
    if listing.is_multi_label:
        several = sum(count > 1 for count in Counter(digests).values())
        lines.append(f"  A picture may have several classes, and {several} do.")
    for split, count in zip(SPLITS, sizes, strict=True):
        if split in given:
            origin = f"from {listing.split_origin}"
        elif split == "train":
            origin = "the rest" if counts[1:].any() else "all of them"
        else:
            origin = f"drawn from the training pictures, with seed {config.seed}"
        lines += [f"  {SPLIT_NAMES[split]}: {count} pictures, {origin}"] * bool(count)
    if counts[1].sum() < ENOUGH_HELD_OUT and not counts[2].any():
        lines.append("  None is set aside for a test: the accuracy will be cross-validated.")
    used = [split for split, own in zip(SPLITS, counts, strict=True) if own.any()]
    lines.append(f"Pictures by class ({' / '.join(SPLIT_NAMES[split] for split in used)}):")
    for each, name, own in zip(classes, names, counts[counts.any(1)].T, strict=True):
        title = name if name == each.code else f"{each.code} -> {name}"
        lines.append(f"  {title}: {' / '.join(map(str, own))}")
    return lines


def warn_of_unequal_classes(names: Sequence[str], counts: np.ndarray, config: Config) -> None:
    counts = np.minimum(counts, config.shots or counts.max())
    if counts.max() >= _UNEQUAL * max(counts.min(), 2) and not config.balanced:
        log.warning(
            "The classes are very unequal: %r has %d training pictures, and %r has %d. The model "
            "will favour the large ones. --balanced weights all classes alike.",
            *(names[int(counts.argmax())], counts.max(), names[int(counts.argmin())], counts.min()),
        )


def _check_names(listing: Listing, classes: Sequence[Class]) -> None:
    for each in classes:
        if re.search("[\ud800-\udfff]", each.prompt):
            name = os.fsencode(each.code).decode(errors="backslashreplace")
            raise HybridCBMError(
                f"{listing.source}: the class name '{name}' is not UTF-8. Rename it."
            )
    own = [each.name for each in classes if not each.chosen]
    paired = paired_splits(own)
    if paired and len(paired) == len(classes):
        raise HybridCBMError(
            f"{listing.source}: the classes would be {some(own)}, which are the names of splits. "
            "Give each picture its class or, if these are meant, list them with --classes."
        )
    if odd := [name for name in own if name in paired or plain_split(name) in ("val", "test")]:
        log.warning("These are named like splits, but are taken as classes: %s.", some(odd))
    twice = [name for name, n in Counter(map(spelling, own)).items() if n > 1]
    if alike := [each.code for each in classes if spelling(each.name) in twice[:1]]:
        log.warning(
            "%d class names occur twice, such as in %s. They stay separate classes. If they are "
            "the same, merge their folders, or name the folders above them train and test.",
            *(len(twice), some(alike)),
        )


def _digest(example: Example) -> bytes:
    try:
        return picture_key(example.picture)
    except UnreadablePicture:  # Or it is only an embedding's number.
        return str(example.picture).encode(errors="replace")


def _warn_of_copies(examples: Sequence[Example], digests: Sequence[bytes]) -> None:
    first: dict[bytes, Example] = {}
    pairs = [
        (first.setdefault(key, each), each) for each, key in zip(examples, digests, strict=False)
    ]
    if torn := [(one, other) for one, other in pairs if one.code != other.code]:
        message = "%d pictures are in two classes at once. If that is meant, give --multi-label:"
        log.warning(message, len(torn))
    for one, other in torn[:LISTED]:
        log.warning("  %s and %s", one.picture, other.picture)


def warn_of_thin_classes(names: Sequence[str], counts: np.ndarray) -> None:
    for split, own in zip(SPLITS, counts, strict=True):
        least = FEW_PICTURES if split == "train" else 1
        thin = [name for name, count in zip(names, own, strict=True) if count < least]
        if thin and own.any():
            how_many = f"under {least}" if split == "train" else "no"
            message = "Classes with %s %s pictures (%d): %s."
            log.warning(message, how_many, SPLIT_NAMES[split], len(thin), some(thin))
