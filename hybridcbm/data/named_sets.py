"""The paper's data sets, each read from its official layout and split as the paper does."""

import io
import logging
import random
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock
from scipy.io import loadmat
from torchvision import datasets

from hybridcbm.data.catalogue import ANYTHING, named_set
from hybridcbm.data.readers import tables
from hybridcbm.data.readers.folders import read_class_folders
from hybridcbm.data.readers.listing import Columns, Example, Listing
from hybridcbm.data.readers.source import DataSource
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.language.classes import readable_names
from hybridcbm.method.data import SPLITS
from hybridcbm.runtime.files import cache_dir

log = logging.getLogger(__name__)
# The paper takes this many of each class's training pictures, for CUB and ImageNet.
_VALIDATION_A_CLASS = 10
Sizes = Callable[[int], tuple[int, int]]
"""From a class's size to its training and validation sizes. The rest is for testing."""


def read_named_set(name: str, root: Path | None = None, seed: int = 0) -> Listing:
    """The set's pictures in the paper's splits. `root` holds the set, or receives its download."""
    known = named_set(name)
    root = root or cache_dir() / "data-sets" / name.partition("-")[0]
    if root.is_file():
        raise HybridCBMError(f"{root} is a file. Give the folder that {name} is unpacked in.")
    listing = _READERS[name](root, seed)
    is_missing = (isinstance(e.picture, Path) and not e.picture.is_file() for e in listing.examples)
    listing = listing.skipping("there is no such picture" * missing for missing in is_missing)
    if {"train", "test"} - {example.split for example in listing.examples}:
        note = listing.skipped_note()
        raise HybridCBMError(f"{listing.source} has no training or no test pictures{note}.")
    codes = listing.codes()
    if (len(codes), len(listing.examples)) != (known.classes, known.pictures):
        log.warning(
            "%s has %d classes and %d pictures, where all of %s has %d and %d.",
            *(listing.source, len(codes), len(listing.examples)),
            *(known.title, known.classes, known.pictures),
        )
    names = dict(zip(codes, readable_names(list(map(listing.name, codes))), strict=True))
    # "707-320" and "banded" mean little to an encoder until it is told what they are.
    parents = {} if known.super_class == ANYTHING else dict.fromkeys(codes, known.super_class)
    return replace(listing, names=names, parents=parents, wanted_splits=())


def tenths(train: int, val: int) -> Sizes:
    """Sizes in tenths, rounded so as to give those in the paper's Table 6."""
    return lambda n: (n * train // 10, n * (train + val) // 10 - n * train // 10)


def draw(examples: Iterable[Example], sizes: Sizes, seed: int) -> list[Example]:
    """The examples split afresh, class by class. A group stays whole, and order changes nothing."""
    units: dict[str, dict[str, list[Example]]] = {}
    for example in sorted(examples, key=lambda example: str(example.picture)):
        key = example.group or str(example.picture)
        units.setdefault(example.code, {}).setdefault(key, []).append(example)
    drawn: list[Example] = []
    for code, by_group in sorted(units.items()):
        groups, start = list(by_group.values()), len(drawn)
        random.Random(f"{seed} {code}").shuffle(groups)
        train, val = sizes(sum(map(len, groups)))
        for group in groups:
            place = len(drawn) - start
            split = "train" if place < max(1, train) else "val" if place < train + val else "test"
            drawn += [example._replace(split=split) for example in group]
    return drawn


def _with_validation(listing: Listing, size: Callable[[int], int], seed: int) -> Listing:
    """The listing with `size` of each class's training pictures, up to half, for validation."""

    def sizes(count: int) -> tuple[int, int]:
        taken = min(size(count), count // 2)
        return count - taken, taken

    training = [example for example in listing.examples if example.split == "train"]
    others = [example for example in listing.examples if example.split != "train"]
    return replace(listing, examples=draw(training, sizes, seed) + others)


def _find(root: Path, marker: str) -> Path | None:
    """The topmost folder in which the pattern matches. Archives wrap a set in up to three."""
    for depth in range(4):
        found = {path.parents[marker.count("/")] for path in root.glob("*/" * depth + marker)}
        # These mirror the folders of pictures, and hold none.
        found = {
            p for p in found if {"__MACOSX", "Annotations"}.isdisjoint(p.parts[len(root.parts) :])
        }
        if len(set(map(Path.resolve, found))) > 1:
            raise HybridCBMError(f"Both {min(found)} and {max(found)} have {marker}. Name one.")
        if found:
            return min(found)
    return None


def _require(root: Path, marker: str, remedy: str) -> Path:
    if (base := _find(root, marker)) is None:
        raise HybridCBMError(f"{root} has no {marker}. {remedy}")
    return base


@contextmanager
def _failing_with(message: str) -> Iterator[None]:
    """Turn any error into ours: networks, archives and SciPy's reader share no narrower type."""
    try:
        yield
    except HybridCBMError:
        raise
    except Exception as error:
        raise HybridCBMError(f"{message}: {first_line(error)}.") from error


def _fetched(root: Path, marker: str, download: Callable[..., object]) -> Path:
    """The set's folder, downloaded if need be. Of several processes, one does that."""
    cache_dir().mkdir(parents=True, exist_ok=True)
    with FileLock(cache_dir() / "data-sets.lock"):
        if _find(root, marker) is None:
            log.info("%s has no %s, so the data set is downloaded there.", root, marker)
            with _failing_with(f"Cannot download the data set to {root}, so unpack it there"):
                download(root, download=True)
    return _require(root, marker, "The download is incomplete: delete it, and try again.")


def _columns(path: Path, *headings: str) -> Iterable[tuple[str, ...]]:
    """Each row's cells under these headings."""
    table = tables.parse_table(path, tables.read_text(path)).with_header(headings, str.isdecimal)
    if len(columns := table.headed(headings)) != len(headings):
        raise table.refusal(f"needs the columns {', '.join(headings)}")
    return table.cells[columns].itertuples(index=False)


def _folders_or_parquet(root: Path, marker: str, hub_id: str, label: str) -> Listing:
    if base := _find(root, marker):
        return read_class_folders(base)
    files = sorted(map(str, [*root.glob("*.parquet"), *root.glob("*/*.parquet")]))
    return DataSource(files or [hub_id], columns=Columns(label=label)).read()


def _coop_splits(base: Path, title: str) -> dict[str, str] | None:
    """Each picture's split in CoOp's file, by its path, if that file lies in `base`."""
    if not (path := base / f"split_zhou_{title}.json").is_file():
        log.info("Without %s, the splits have the paper's sizes but are drawn anew.", path)
        return None
    with _failing_with(f"{path} is not a CoOp split file"):
        listed = tables.parse_json(path, tables.read_text(path))
        rows = {(picture, split) for split in SPLITS for picture, _, _ in listed[split]}
    if len(dict(rows)) < len(rows):
        raise HybridCBMError(f"{path} lists a picture in two splits.")
    return dict(sorted(rows))


def _as_listed(listing: Listing, splits: Mapping[str, str]) -> Listing:
    """The listing in these splits, which go by the pictures' paths from its source."""
    left = {Path(listing.source, path): split for path, split in splits.items()}
    examples = [e._replace(split=left.pop(Path(str(e.picture)), None)) for e in listing.examples]
    listing = replace(listing, examples=examples)
    listing = listing.skipping("it is in no split" * (not example.split) for example in examples)
    for path in left:
        listing.skip(path, "there is no such picture")
    return listing


def _as_coop(listing: Listing, base: Path, title: str, seed: int) -> Listing:
    if splits := _coop_splits(base, title):
        return _as_listed(listing, splits)
    examples = draw(listing.examples, lambda n: (round(n * 0.5), round(n * 0.2)), seed)
    return replace(listing, examples=examples)


def _cifar(root: Path, seed: int, hub_id: str, label: str) -> Listing:
    listing = _folders_or_parquet(root, "train/*/*.png", hub_id, label)
    if {example.split for example in listing.examples} != {"train", "test"}:
        raise HybridCBMError(f"{listing.source} should hold a train and a test part, and no other.")
    # The Hub's copy of CIFAR-100 misspells this one.
    listing.names |= {code: "crab" for code, name in listing.names.items() if name == "cra"}
    return _with_validation(listing, lambda count: count // 10, seed)


def _resisc45(root: Path, seed: int) -> Listing:
    listing = _folders_or_parquet(root, "baseball_diamond", "timm/resisc45", "label")
    return replace(listing, examples=draw(listing.examples, tenths(1, 1), seed))


def _food101(root: Path, seed: int) -> Listing:
    base = _fetched(root, "meta/train.json", datasets.Food101)
    return _as_coop(read_class_folders(base / "images"), base, "Food101", seed)


def _dtd(root: Path, seed: int) -> Listing:
    base = _fetched(root, "labels/train1.txt", datasets.DTD)
    return _as_coop(read_class_folders(base / "images"), base, "DescribableTextures", seed)


def _flowers102(root: Path, seed: int) -> Listing:
    base = _fetched(root, "imagelabels.mat", datasets.Flowers102)
    listing = Listing(str(base / "jpg"))
    with _failing_with(f"Cannot read the labels in {base / 'imagelabels.mat'}"):
        for number, label in enumerate(loadmat(base / "imagelabels.mat")["labels"].ravel(), 1):
            listing.names[str(label)] = datasets.Flowers102.classes[label - 1]
            listing.examples.append(Example(base / f"jpg/image_{number:05}.jpg", str(label)))
    return _as_coop(listing, base, "OxfordFlowers", seed)


def _aircraft(root: Path, seed: int) -> Listing:
    base = _fetched(root, "images_variant_train.txt", datasets.FGVCAircraft)
    examples = [
        Example(base / f"images/{stem}.jpg", variant, split)
        for split in SPLITS
        for stem, variant in tables.read_pairs(base / f"images_variant_{split}.txt").items()
    ]
    return Listing(str(base), examples)


def _download_cub(root: Path, download: bool) -> None:
    url = "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz"
    datasets.utils.download_and_extract_archive(url, root, md5="97eceeb196236b17998738112f37df78")


def _cub(root: Path, seed: int) -> Listing:
    base = _fetched(root, "image_class_labels.txt", _download_cub)
    sides, listing = tables.read_pairs(base / "train_test_split.txt"), Listing(str(base))
    for number, path in tables.read_pairs(base / "images.txt").items():
        if not (split := {"1": "train", "0": "test"}.get(sides.get(number, ""))):
            raise HybridCBMError(f"{base / 'train_test_split.txt'} has no 0 or 1 for {number}.")
        listing.examples.append(Example(base / "images" / path, path.partition("/")[0], split))
    return _with_validation(listing, lambda _: _VALIDATION_A_CLASS, seed)


def _ucf101(root: Path, seed: int) -> Listing:
    remedy = (
        "Get UCF-101-midframes.zip and split_zhou_UCF101.json as "
        "https://github.com/KaiyangZhou/CoOp/blob/main/DATASETS.md says."
    )
    base = _require(root, "UCF-101-midframes", remedy)
    listing = read_class_folders(base / "UCF-101-midframes")
    if splits := _coop_splits(base, "UCF101"):
        return _as_listed(listing, splits)
    folder, splits = _require(base, "trainlist01.txt", remedy), {}
    for split in ("train", "test"):
        videos = re.findall(r"(\w+)/(\w+)", tables.read_text(folder / f"{split}list01.txt"))
        for action, stem in videos:  # The frames of ApplyLipstick lie in Apply_Lipstick.
            splits[f"{re.sub(r'(?<=.)(?=[A-Z])', '_', action)}/{stem}.jpg"] = split
    return _with_validation(_as_listed(listing, splits), lambda count: round(count * 0.2), seed)


def _ham10000(root: Path, seed: int, by_lesion: bool = False) -> Listing:
    diagnoses = {
        "akiec": "actinic keratoses",
        "bcc": "basal cell carcinoma",
        "bkl": "benign keratosis-like lesions",
        "df": "dermatofibroma",
        "mel": "melanoma",
        "nv": "melanocytic nevi",
        "vasc": "vascular lesions",
    }
    remedy = "Unpack the metadata and both parts from https://doi.org/10.7910/DVN/DBW86T there."
    base = _require(root, "HAM10000_metadata*", remedy)
    path = min(base.glob("HAM10000_metadata*"))
    # Some copies hold each part twice, under names that differ in case.
    files = {p.stem: p for at in range(3) for p in sorted(base.glob("*/" * at + "ISIC_*.jpg"))}
    examples = []
    for lesion, stem, code in _columns(path, "lesionid", "imageid", "dx"):
        if code not in diagnoses or not lesion:
            raise HybridCBMError(
                f"{path}: {stem} needs a lesion, and one of {', '.join(diagnoses)}."
            )
        picture = files.get(stem, base / f"{stem}.jpg")
        examples.append(Example(picture, code, group=lesion if by_lesion else None))
    return Listing(str(base), draw(examples, tenths(8, 1), seed), names=diagnoses)


def _imagenet(root: Path, seed: int) -> Listing:
    """ImageNet as Kaggle or image-net.org ships it. Its validation set is the test split here."""
    from open_clip import IMAGENET_CLASSNAMES

    remedy = "Get ILSVRC2012 from https://image-net.org, and unpack val, train and its tar files."
    prefix = "ILSVRC2012_img_" if _find(root, "ILSVRC2012_img_train/n[0-9]*[0-9]") else ""
    base = _require(root, f"{prefix}train/n[0-9]*[0-9]", remedy)
    listing = read_class_folders(base / f"{prefix}train")
    val, codes = (
        base / ("val" if (base / "val").is_dir() else "ILSVRC2012_img_val"),
        listing.codes(),
    )
    if any(val.glob("n[0-9]*[0-9]")):
        test = [(example.picture, example.code) for example in read_class_folders(val).examples]
    elif path := _kaggles(root, "LOC_val_solution.csv"):
        rows = _columns(path, "imageid", "predictionstring")
        test = [(val / f"{stem}.JPEG", boxes.partition(" ")[0]) for stem, boxes in rows]
    else:
        truth = enumerate(_devkit(root)[1], 1)
        test = [(val / f"ILSVRC2012_val_{number:08}.JPEG", code) for number, code in truth]
    examples = [example._replace(split="train") for example in listing.examples]
    examples += [Example(picture, code, "test") for picture, code in test if code in listing.names]
    # CLIP's names, which published concept files use, follow the order of the ids.
    if len(codes) == len(IMAGENET_CLASSNAMES):
        names = dict(zip(codes, IMAGENET_CLASSNAMES, strict=True))
    else:
        path = _kaggles(root, "LOC_synset_mapping.txt")
        synonyms = tables.read_pairs(path) if path else _devkit(root)[0]
        names = {code: words.split(",")[0] for code, words in synonyms.items()}
    listing = replace(listing, source=str(base), examples=examples, names=names)
    return _with_validation(listing, lambda _: _VALIDATION_A_CLASS, seed)


def _kaggles(root: Path, name: str) -> Path | None:
    """One of Kaggle's lists. They lie three folders above the pictures, so perhaps above `root`."""
    above = (folder for folder in root.resolve().parents[:3] if (folder / name).is_file())
    folder = _find(root, name) or next(above, None)
    return folder and folder / name


def _devkit(root: Path) -> tuple[dict[str, str], list[str]]:
    """Each class's synonyms, and each validation picture's class. The kit may still be packed."""
    kit, names = "ILSVRC2012_devkit_t12", ("meta.mat", "ILSVRC2012_validation_ground_truth.txt")
    remedy = "Put it there, or Kaggle's LOC_val_solution.csv and LOC_synset_mapping.txt."
    with _failing_with(f"Cannot read the devkit in {root}"):
        if folder := _find(root, "data/meta.mat"):
            meta, truth = ((folder / "data" / name).read_bytes() for name in names)
        else:
            with tarfile.open(_require(root, f"{kit}.tar.gz", remedy) / f"{kit}.tar.gz") as archive:
                files = (archive.extractfile(f"{kit}/data/{name}") for name in names)
                meta, truth = (file.read() for file in files if file)
        synsets = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
        # Its numbers are in an order of their own, which is not that of the ids.
        code_of = dict(zip(synsets["ILSVRC2012_ID"], synsets["WNID"], strict=True))
        synonyms = dict(zip(synsets["WNID"], synsets["words"], strict=True))
        return synonyms, [code_of[int(number)] for number in truth.split()]


_READERS: dict[str, Callable[[Path, int], Listing]] = {
    "imagenet": _imagenet,
    "cifar10": partial(_cifar, hub_id="uoft-cs/cifar10", label="label"),
    "cifar100": partial(_cifar, hub_id="uoft-cs/cifar100", label="fine_label"),
    "food101": _food101,
    "aircraft": _aircraft,
    "flowers102": _flowers102,
    "cub": _cub,
    "ucf101": _ucf101,
    "dtd": _dtd,
    "ham10000": _ham10000,
    "ham10000-lesion": partial(_ham10000, by_lesion=True),
    "resisc45": _resisc45,
}
