"""From a data set's name to its pictures, with the paper's splits."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from hybridcbm.data.datasets import layouts
from hybridcbm.data.datasets.catalogue import ANYTHING, named_set
from hybridcbm.data.datasets.imagenet import read_imagenet
from hybridcbm.data.readers.listing import Listing
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import readable
from hybridcbm.method.data import SPLIT_NAMES
from hybridcbm.runtime.files import cache_dir

log = logging.getLogger(__name__)
_READERS: dict[str, Callable[[Path, int], Listing]] = {
    "imagenet": read_imagenet,
    "cifar10": partial(layouts.cifar, hub_id="uoft-cs/cifar10", label="label"),
    "cifar100": partial(layouts.cifar, hub_id="uoft-cs/cifar100", label="fine_label"),
    "food101": layouts.food101,
    "aircraft": layouts.aircraft,
    "flowers102": layouts.flowers102,
    "cub": layouts.cub,
    "ucf101": layouts.ucf101,
    "dtd": layouts.dtd,
    "ham10000": partial(layouts.ham10000, by_lesion=False),
    "ham10000-lesion": partial(layouts.ham10000, by_lesion=True),
    "resisc45": layouts.resisc45,
}


def read_named_set(name: str, root: Path | None = None, seed: int = 0) -> Listing:
    """`root` holds the set, or receives its download. By default it is a folder in the cache."""
    known = named_set(name)
    root = root or cache_dir() / "data-sets" / name.partition("-")[0]
    if root.is_file():
        raise HybridCBMError(
            f"{root} is a file. Give the folder that {known.title} is unpacked in."
        )
    listing = _READERS[name](root, seed)
    _drop_missing(listing)
    for split in ("train", "test"):
        if not any(each.split == split for each in listing.examples):
            example = " ({}: {})".format(*listing.skipped[0]) if listing.skipped else ""
            raise HybridCBMError(f"{listing.source} has no {SPLIT_NAMES[split]} pictures{example}.")
    codes = listing.codes()
    names = readable([listing.names.get(code, code) for code in codes])
    listing.names = dict(zip(codes, names, strict=True))
    # "707-320" and "banded" mean little to an encoder until it is told what they are.
    listing.parents = (
        {} if known.super_class == ANYTHING else dict.fromkeys(codes, known.super_class)
    )
    listing.wanted_splits = ()
    if (len(codes), len(listing.examples)) != (known.classes, known.pictures):
        log.warning(
            "%s has %d classes and %d pictures, where all of %s has %d and %d.",
            *(listing.source, len(codes), len(listing.examples)),
            *(known.title, known.classes, known.pictures),
        )
    return listing


def _drop_missing(listing: Listing) -> None:
    listed, listing.examples = listing.examples, []
    for each in listed:
        if isinstance(each.picture, Path) and not each.picture.is_file():
            listing.skip(each.picture, "there is no such picture")
        else:
            listing.examples.append(each)
