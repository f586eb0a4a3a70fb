"""One reader for each data set's official layout."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from hybridcbm.data.datasets import lists
from hybridcbm.data.datasets.downloads import (
    download_cub,
    fetched,
    find,
    require,
    through_torchvision,
)
from hybridcbm.data.datasets.splits import (
    coop_shares,
    draw,
    tenths,
    with_validation,
)
from hybridcbm.data.readers.folders import read_class_folders
from hybridcbm.data.readers.listing import Columns, Example, Listing
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.method.data import SPLITS
from hybridcbm.published_settings import Paper

_DIAGNOSES = {
    "akiec": "actinic keratoses",
    "bcc": "basal cell carcinoma",
    "bkl": "benign keratosis-like lesions",
    "df": "dermatofibroma",
    "mel": "melanoma",
    "nv": "melanocytic nevi",
    "vasc": "vascular lesions",
}
_COOP = "https://github.com/KaiyangZhou/CoOp/blob/main/DATASETS.md"


def cifar(root: Path, seed: int, hub_id: str, label: str) -> Listing:
    if base := find(root, "train/*/*.png"):
        listing = read_class_folders(base)
    else:
        listing = _parquet(root, hub_id, Columns("img", label))
    if {each.split for each in listing.examples} != {"train", "test"}:
        raise HybridCBMError(f"{listing.source} should hold a train and a test part, and no other.")
    # The Hub's copy of CIFAR-100 misspells this one.
    names = {code: "crab" if name == "cra" else name for code, name in listing.names.items()}
    examples = with_validation(listing.examples, lambda count: count // 10, seed)
    return replace(listing, examples=examples, names=names)


def resisc45(root: Path, seed: int) -> Listing:
    if base := find(root, "baseball_diamond"):
        listing = read_class_folders(base)
    else:
        listing = _parquet(root, "timm/resisc45", Columns("image", "label"))
    return replace(listing, examples=draw(listing.examples, tenths(1, 1), seed))


def food101(root: Path, seed: int) -> Listing:
    base = fetched(root, "meta/train.json", through_torchvision("Food101"))
    return _as_coop(read_class_folders(base / "images"), base, "Food101", seed)


def dtd(root: Path, seed: int) -> Listing:
    base = fetched(root, "labels/train1.txt", through_torchvision("DTD"))
    return _as_coop(read_class_folders(base / "images"), base, "DescribableTextures", seed)


def flowers102(root: Path, seed: int) -> Listing:
    from scipy.io import loadmat
    from torchvision.datasets import Flowers102

    base = fetched(root, "imagelabels.mat", through_torchvision("Flowers102"))
    path, names = base / "imagelabels.mat", dict(enumerate(Flowers102.classes, 1))
    try:
        labels = loadmat(path)["labels"].ravel().tolist()
        listing = Listing(str(base / "jpg"), names={str(label): names[label] for label in labels})
    except Exception as error:  # SciPy raises all manner of things on damaged files.
        raise HybridCBMError(f"Cannot read the labels in {path}: {first_line(error)}.") from error
    for number, label in enumerate(labels, 1):
        listing.examples.append(Example(base / "jpg" / f"image_{number:05}.jpg", str(label)))
    return _as_coop(listing, base, "OxfordFlowers", seed)


def aircraft(root: Path, seed: int) -> Listing:
    base = fetched(root, "images_variant_train.txt", through_torchvision("FGVCAircraft"))
    examples = [
        Example(base / "images" / f"{stem}.jpg", variant, split)
        for split in SPLITS
        for stem, variant in lists.pairs(base / f"images_variant_{split}.txt").items()
    ]
    return Listing(str(base), examples)


def cub(root: Path, seed: int) -> Listing:
    base = fetched(root, "image_class_labels.txt", download_cub)
    sides = lists.pairs(base / "train_test_split.txt")
    examples = []
    for number, path in lists.pairs(base / "images.txt").items():
        if not (split := {"1": "train", "0": "test"}.get(sides.get(number, ""))):
            raise HybridCBMError(f"{base / 'train_test_split.txt'} has no 0 or 1 for {number}.")
        examples.append(Example(base / "images" / path, path.partition("/")[0], split))
    return Listing(str(base), with_validation(examples, lambda _: Paper.VALIDATION_A_CLASS, seed))


def ucf101(root: Path, seed: int) -> Listing:
    advice = f"Get UCF-101-midframes.zip and split_zhou_UCF101.json as {_COOP} says."
    base = require(root, "UCF-101-midframes", advice)
    listing = read_class_folders(base / "UCF-101-midframes")
    if (splits := lists.coop_splits(base, "UCF101")) is not None:
        return _as_listed(listing, splits)
    folder, splits = require(base, "trainlist01.txt", advice), {}
    for split in ("train", "test"):
        for _, line in lists.lines(folder / f"{split}list01.txt"):
            video = Path(line.split()[0])
            # The frames of ApplyLipstick lie in Apply_Lipstick.
            action = re.sub(r"(?<=.)(?=[A-Z])", "_", video.parent.name)
            splits[f"{action}/{video.stem}.jpg"] = split
    listing = _as_listed(listing, splits)
    examples = with_validation(listing.examples, lambda count: round(count * 0.2), seed)
    return replace(listing, examples=examples)


def ham10000(root: Path, seed: int, by_lesion: bool) -> Listing:
    advice = "Unpack the metadata and both parts from https://doi.org/10.7910/DVN/DBW86T there."
    base = require(root, "HAM10000_metadata*", advice)
    path = min(base.glob("HAM10000_metadata*"))
    # Some copies hold each part twice, under names that differ in case.
    files = {p.stem: p for at in range(3) for p in sorted(base.glob("*/" * at + "ISIC_*.jpg"))}
    examples = []
    for lesion, stem, code in lists.columns(path, ("lesion_id", "image_id", "dx")):
        if code not in _DIAGNOSES:
            raise HybridCBMError(f"{path}: {code!r} is not one of {', '.join(_DIAGNOSES)}.")
        picture = files.get(stem, base / f"{stem}.jpg")
        examples.append(Example(picture, code, group=lesion if by_lesion else None))
    return Listing(str(base), draw(examples, tenths(8, 1), seed), names=dict(_DIAGNOSES))


def _parquet(root: Path, hub_id: str, columns: Columns) -> Listing:
    from hybridcbm.data.readers.parquet import read_hub_dataset, read_parquet

    files = sorted([*root.glob("*.parquet"), *root.glob("*/*.parquet")])
    return read_parquet(files, None, columns) if files else read_hub_dataset(hub_id, columns)


def _as_coop(listing: Listing, base: Path, title: str, seed: int) -> Listing:
    if (splits := lists.coop_splits(base, title)) is not None:
        return _as_listed(listing, splits)
    return replace(listing, examples=draw(listing.examples, coop_shares, seed))


def _as_listed(listing: Listing, splits: Mapping[str, str]) -> Listing:
    """`splits` goes by the pictures' paths, which start from the listing's source."""
    folder, left, examples = Path(listing.source), dict(splits), []
    for each in listing.examples:
        if split := left.pop(Path(str(each.picture)).relative_to(folder).as_posix(), None):
            examples.append(each._replace(split=split))
        else:
            listing.skip(each.picture, "it is in no split")
    for path in left:
        listing.skip(folder / path, "there is no such picture")
    return replace(listing, examples=examples)
