"""Labelled pictures in class folders, with or without train, val and test folders above them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from hybridcbm.class_names import match
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.records import SPLITS

log = logging.getLogger(__name__)
_SPLIT_OF = dict.fromkeys(("train", "training"), "train") | {"test": "test", "testing": "test"}
_SPLIT_OF |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
_HELD_OUT_SHARE = 0.15
ByClass = Mapping[str, Sequence[Path]]


@dataclass(frozen=True)
class LabelledPictures:
    paths: list[Path]
    labels: np.ndarray

    @classmethod
    def of(cls, by_label: Sequence[Sequence[Path]]) -> "LabelledPictures":
        labels = np.repeat(np.arange(len(by_label)), [len(paths) for paths in by_label])
        return cls([path for paths in by_label for path in paths], labels)


def read_training_folder(root: Path, seed: int) -> tuple[list[str], dict[str, LabelledPictures]]:
    """Return the class folders' names and every split. Missing splits are taken from train."""
    found = _split_folders(root) or {"train": root}
    if "train" not in found:
        raise HybridCBMError(f"{root} has {' and '.join(found)} but no train folder.")
    train = _class_folders(found.pop("train"))
    classes = list(train)
    if len(classes) < 2:
        raise HybridCBMError(
            f"{root} has pictures of {len(classes)} class{'' if classes else 'es'}, and training "
            "needs two or more. Put each class's pictures in a folder of its own."
        )
    splits = {split: _align(_class_folders(path), classes, path) for split, path in found.items()}
    splits["train"] = [list(paths) for paths in train.values()]
    missing = [split for split in SPLITS if split not in splits]
    splits |= _hold_out(splits["train"], missing, seed)
    return classes, {split: LabelledPictures.of(splits[split]) for split in SPLITS}


def read_evaluation_folder(root: Path, classes: Sequence[str]) -> tuple[str, LabelledPictures]:
    """Return the name of the most held-out split there, and its pictures."""
    found = _split_folders(root)
    split = next((split for split in reversed(SPLITS) if split in found), None)
    folder = found[split] if split else root
    pictures = LabelledPictures.of(_align(_class_folders(folder), classes, folder))
    if not pictures.paths:
        raise HybridCBMError(f"{folder} has no pictures in class folders.")
    return split or _SPLIT_OF.get(root.name.casefold(), "all"), pictures


def _subfolders(root: Path) -> list[Path]:
    try:
        return sorted(path for path in root.iterdir() if path.is_dir() and _is_visible(path))
    except OSError as error:
        raise HybridCBMError(f"Cannot read the folder {root}: {first_line(error)}.") from error


def _is_visible(path: Path) -> bool:
    return not path.name.startswith((".", "__MACOSX"))


def _split_folders(root: Path) -> dict[str, Path]:
    folders = _subfolders(root)
    named = [folder for folder in folders if folder.name.casefold() in _SPLIT_OF]
    # CIFAR-100 has a class called "train", so the name alone does not make a split.
    if len(named) < len(folders) and not any(map(_subfolders, named)):
        return {}
    found: dict[str, Path] = {}
    for folder in named:
        other = found.setdefault(_SPLIT_OF[folder.name.casefold()], folder)
        if other != folder:
            raise HybridCBMError(f"{other} and {folder} name the same split. Keep one.")
    for folder in sorted(set(folders) - set(named)):
        log.warning("Ignoring %s: it lies beside the split folders.", folder)
    return found


def _class_folders(root: Path) -> ByClass:
    # HEIC is listed so that it is refused by name, not passed over in silence.
    suffixes = {*Image.registered_extensions(), ".heic", ".heif"} - {".pdf", ".h5", ".hdf"}
    classes = {}
    for folder in _subfolders(root):
        paths = sorted(
            path
            for path in folder.rglob("*")
            if path.suffix.lower() in suffixes
            and not path.is_dir()
            and all(_is_visible(Path(part)) for part in path.relative_to(folder).parts)
        )
        if paths:
            classes[folder.name] = paths
        else:
            log.warning("Ignoring %s: it has no pictures.", folder)
    return classes


def _align(found: ByClass, classes: Sequence[str], where: Path) -> list[list[Path]]:
    by_label: list[list[Path]] = [[] for _ in classes]
    for name, paths in found.items():
        if (label := match(name, classes, where)) is None:
            raise HybridCBMError(f"{where / name} matches none of the training classes.")
        by_label[label] += paths
    return by_label


def _hold_out(
    train: list[list[Path]], splits: Sequence[str], seed: int
) -> dict[str, list[list[Path]]]:
    """Move a seeded share of each class out of `train`, leaving it at least two pictures."""
    rng = np.random.default_rng(seed)
    held: dict[str, list[list[Path]]] = {split: [] for split in splits}
    for paths in train:
        count = max(1, round(_HELD_OUT_SHARE * len(paths)))
        for split in splits:
            rows = rng.permutation(len(paths))[: min(count, max(0, len(paths) - 2))]
            held[split].append([paths.pop(row) for row in sorted(rows, reverse=True)])
    for split, by_label in held.items():
        count = sum(map(len, by_label))
        log.info("There is no %s folder, so %d training pictures are set aside.", split, count)
    return held
