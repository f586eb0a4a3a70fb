"""Whether copies flatter the accuracy: photos get labels by lot, and four altered copies each.

An honest figure is near chance. It stands beside what folds that ignore the copies would report.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from hybridcbm import HybridCBM
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.pictures import SUFFIXES, load_picture
from hybridcbm.method.accuracy import accuracy_lines

CLASSES = ("first", "second", "third")


def altered(photo: Image.Image) -> list[tuple[Image.Image, int]]:
    """Each with its JPEG quality: smaller, saved badly, mirrored, and shifted and brightened."""
    width, height = photo.size
    shifted = photo.crop((width // 25, height // 25, width, height))
    return [
        (photo.resize((width * 2 // 3, height * 2 // 3)), 90),
        (photo, 40),
        (ImageOps.mirror(photo), 90),
        (ImageEnhance.Brightness(shifted).enhance(1.15), 90),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of any photos")
    parser.add_argument("--photos", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    files = sorted(each for each in arguments.folder.rglob("*") if each.suffix.lower() in SUFFIXES)
    with tempfile.TemporaryDirectory() as scratch:
        photo_of = {}
        for number, row in enumerate(rng.permutation(len(files))[: arguments.photos].tolist()):
            for copy, quality in altered(load_picture(files[row])):
                # The names give nothing away.
                path = Path(scratch) / f"{rng.integers(10**12)}.jpg"
                copy.save(path, quality=quality)
                photo_of[path] = number
        labels = [CLASSES[number % len(CLASSES)] for number in photo_of.values()]
        model = HybridCBM(needed_accuracy=0.9, check_names=False).fit(list(photo_of), labels)._model

    train = model.data.splits["train"]
    pairs = set(zip((photo_of[file] for file in train.files), train.groups.tolist(), strict=True))
    groups_of_photo = np.bincount([photo for photo, _ in pairs])
    print(f"{len(groups_of_photo)} photos are in {len(set(train.groups))} groups.", end=" ")
    print(f"{(groups_of_photo > 1).sum()} have a copy astray. Chance is {100 / len(CLASSES):.1f}%.")
    print(*accuracy_lines(model), sep="\n")
    splits = {**model.data.splits, "train": replace(train, groups=train.ids)}
    ungrouped = Pipeline().fit(replace(model.data, splits=splits), model.config)
    print(f"With the copies not kept together: {accuracy_lines(ungrouped)[0]}")


if __name__ == "__main__":
    main()
