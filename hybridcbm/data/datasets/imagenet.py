"""ImageNet, as Kaggle ships it and as image-net.org does."""

import io
import tarfile
from dataclasses import replace
from pathlib import Path

from hybridcbm.data.datasets import lists
from hybridcbm.data.datasets.downloads import find, require
from hybridcbm.data.datasets.splits import with_validation
from hybridcbm.data.readers.folders import read_class_folders
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.published_settings import Paper

_CLASS = "n[0-9]*[0-9]"
_SOLUTION, _NAMES, _DEVKIT = (
    "LOC_val_solution.csv",
    "LOC_synset_mapping.txt",
    "ILSVRC2012_devkit_t12",
)
_DEVKIT_FILES = ("meta.mat", "ILSVRC2012_validation_ground_truth.txt")


def read_imagenet(root: Path, seed: int) -> Listing:
    """The paper reports on the official validation set, so that is the test split here."""
    advice = "Get ILSVRC2012 from https://image-net.org, and unpack val, train and its tar files."
    base = find(root, f"ILSVRC2012_img_train/{_CLASS}") or require(root, f"train/{_CLASS}", advice)
    listing, val = read_class_folders(_part(base, "train")), _part(base, "val")
    if any(val.glob(_CLASS)):
        held_out = read_class_folders(val)
        listing.skipped += held_out.skipped
        test = [each._replace(split="test") for each in held_out.examples]
    else:
        test = [Example(val / f"{stem}.JPEG", code, "test") for stem, code in _labels(root, val)]
    train = [each._replace(split="train") for each in listing.examples]
    codes = set(listing.codes())
    examples = train + [each for each in test if each.code in codes]
    examples = with_validation(examples, lambda _: Paper.VALIDATION_A_CLASS, seed)
    return replace(listing, source=str(base), examples=examples, names=_names(root, sorted(codes)))


def _part(base: Path, name: str) -> Path:
    return base / name if (base / name).is_dir() else base / f"ILSVRC2012_img_{name}"


def _labels(root: Path, val: Path) -> list[tuple[str, str]]:
    if path := _kaggles(root, _SOLUTION):
        rows = lists.columns(path, ("ImageId", "PredictionString"))
        return [(stem, boxes.split()[0]) for stem, boxes in rows]
    if devkit := _devkit(root):
        return [(f"ILSVRC2012_val_{at:08}", code) for at, code in enumerate(devkit[1], 1)]
    raise HybridCBMError(
        f"{root} has neither {_DEVKIT} nor {_SOLUTION}. Put one there, or the pictures of {val} in "
        "class folders."
    )


def _names(root: Path, codes: list[str]) -> dict[str, str]:
    from open_clip import IMAGENET_CLASSNAMES

    # CLIP's names, which published concept files use, follow the order of the ids.
    if len(codes) == len(IMAGENET_CLASSNAMES):
        return dict(zip(codes, IMAGENET_CLASSNAMES, strict=True))
    if path := _kaggles(root, _NAMES):
        synonyms = lists.pairs(path)
    elif devkit := _devkit(root):
        synonyms = devkit[0]
    else:
        raise HybridCBMError(
            f"{root} has neither {_DEVKIT} nor {_NAMES}. One is needed for the names, as there are "
            f"{len(codes)} classes and not all 1,000."
        )
    return {code: words.split(",")[0] for code, words in synonyms.items()}


def _kaggles(root: Path, name: str) -> Path | None:
    """They lie three folders above the pictures, and the user may name any folder on the way."""
    near = (root, *root.resolve().parents[:3])
    folder = next((each for each in near if (each / name).is_file()), None) or find(root, name)
    return folder and folder / name


def _devkit(root: Path) -> tuple[dict[str, str], list[str]] | None:
    """Each class's synonyms, and each validation picture's class. It may still be packed."""
    from scipy.io import loadmat

    unpacked = find(root, f"data/{_DEVKIT_FILES[0]}")
    if not (folder := unpacked or find(root, f"{_DEVKIT}.tar.gz")):
        return None
    try:
        if unpacked:
            meta, truth = ((folder / "data" / name).read_bytes() for name in _DEVKIT_FILES)
        else:
            with tarfile.open(folder / f"{_DEVKIT}.tar.gz") as archive:
                files = (archive.extractfile(f"{_DEVKIT}/data/{name}") for name in _DEVKIT_FILES)
                meta, truth = (file.read() for file in files if file)
        synsets = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
        # Its numbers are in an order of their own, which is not that of the ids.
        code_of = {int(each["ILSVRC2012_ID"]): str(each["WNID"]) for each in synsets}
        synonyms = {str(each["WNID"]): str(each["words"]) for each in synsets}
        return synonyms, [code_of[int(number)] for number in truth.split()]
    except Exception as error:  # SciPy and tarfile raise all manner of things on damaged files.
        raise HybridCBMError(f"Cannot read the devkit in {folder}: {first_line(error)}.") from error
