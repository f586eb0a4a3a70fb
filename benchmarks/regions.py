"""What regions buy, by people's labels: accuracy, the check of "seen", and true places.

DATA holds the sets `coffee`, `tiles`, `blood`, `flowers`, `birds` and `coco`, as
docs/results.md describes them.
"""

import argparse
import csv
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from fields import FIVE, field, in_folds, pipeline, print_rows
from PIL import Image, ImageFilter
from scipy import ndimage
from sklearn.metrics import average_precision_score

from hybridcbm import Config, HybridCBM
from hybridcbm.concepts.presence import SEEN_FROM
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.source import DataSource
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.evaluation.accuracy import accuracy_of
from hybridcbm.explain.contributions import Evidence, explain
from hybridcbm.explain.sights import sights
from hybridcbm.loading import load_model
from hybridcbm.model.decisions import Box
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Model, softmax

sys.path.append(str(Path(__file__).resolve().parents[1] / "recipes"))
from calibrate_presence import THERE_FROM, labelled

NEAR_A_DEFECT, NEAR_A_PART, HIDDEN_A_SET = 0.07, 0.12, 40
BLOOD = {
    "segmented nucleus": ("nucleus_shape", "segmented-bilobed", "segmented-multilobed"),
    "round nucleus": ("nucleus_shape", "unsegmented-round"),
    "big cell": ("cell_size", "big"),
    "irregular cell shape": ("cell_shape", "irregular"),
    "vacuoles in the cytoplasm": ("cytoplasm_vacuole", "yes"),
    "red granules": ("granule_colour", "red"),
    "purple granules": ("granule_colour", "purple"),
    "blue cytoplasm": ("cytoplasm_colour", "blue"),
    "frosted cytoplasm": ("cytoplasm_texture", "frosted"),
    "loose chromatin": ("chromatin_density", "loosely"),
    "granular cytoplasm": ("granularity", "yes"),
}


@cache
def fold_models(folder: Path, seed: int) -> list[Model]:
    """The product's default fit on each fold's training pictures."""
    return [pipeline().fit(data, Config(seed=seed)) for data in in_folds(field(folder), seed)]


def accuracy(arguments: argparse.Namespace) -> None:
    def row(folder: Path) -> list[object]:
        models = [model for seed in range(arguments.seeds) for model in fold_models(folder, seed)]
        figures = list(map(accuracy_of, models))
        counts = [each.pictures for each in figures]
        ours, probe = np.average([(each.accuracy, each.probe) for each in figures], 0, counts)
        gains.append(ours - probe)
        return [
            folder.name,
            len(field(folder).splits["train"]),
            probe,
            ours,
            f"{ours - probe:+.1f}",
        ]

    gains: list[float] = []
    folders = arguments.sets or [arguments.data / name for name in FIVE]
    print_rows(["set", "pictures", "probe", "HybridCBM", "gain"], map(row, folders))
    print(f"Mean gain: {np.mean(gains):+.1f}\n")


def presence(arguments: argparse.Namespace) -> None:
    files, names, areas = labelled(arguments.data / "coco")
    chances = HybridCBM.from_pretrained("cifar100").presence(files, names)
    rows = []
    for title, part in (("not calibrated on", slice(1, None, 2)), ("all", slice(None))):
        is_clear = (areas[part] >= THERE_FROM) | (areas[part] == 0)
        is_there, own = areas[part][is_clear] > 0, chances[part][is_clear]
        seen = own >= SEEN_FROM
        figures = 100 * is_there[seen].mean(), 100 * seen[is_there].mean()
        rows.append([title, f"{average_precision_score(is_there, own):.3f}", *figures])
    print_rows(
        [
            f"COCO's pictures, {len(names)} names",
            "average precision",
            "seen is right",
            "share seen",
        ],
        rows,
    )

    data = field(arguments.data / "blood")
    with (arguments.data / "blood" / "attributes.csv").open() as table:
        cells = {Path(row["file"]).name: row for row in csv.DictReader(table)}
    files = list(data.splits["train"].files)
    is_true = np.array(
        [[cells[f.name][column] in values for column, *values in BLOOD.values()] for f in files]
    )
    model = HybridCBM._of(pipeline().fit(data, Config()))
    seen = model.presence(files, list(BLOOD)) >= SEEN_FROM
    print(f"\nBlood attributes marked seen: {seen.sum()} of {seen.size}")
    print(f"Of those, true: {(seen & is_true).sum()}")


def largest_reasons(folder: Path, seeds: int) -> Iterator[tuple[Model, Path, Evidence]]:
    """Of every picture, by a model that never saw it."""
    for model in (model for seed in range(seeds) for model in fold_models(folder, seed)):
        test = model.data.splits["test"]
        for file, sight in zip(test.files, sights(model, test), strict=True):
            yield model, file, max(explain(sight).evidence, key=lambda each: each.contribution)


def centre(box: Box | None) -> np.ndarray:
    """A reason with no box is near nothing."""
    return np.reshape(box, (2, 2)).mean(0) if box else np.full(2, np.inf)


def is_near_the_defect(file: Path, box: Box | None) -> bool | None:
    path = file.parents[2] / "masks" / file.parent.name / f"{file.stem}.png"
    if not path.is_file() or not (mask := np.asarray(Image.open(path).convert("L")) > 127).any():
        return None
    if box is None:
        return False
    gaps = ndimage.distance_transform_edt(~mask, sampling=1 / np.array(mask.shape))
    column, row = (centre(box) * mask.shape[::-1]).astype(int)
    return bool(gaps[row, column] <= NEAR_A_DEFECT)


@cache
def labelled_parts(folder: Path) -> dict[str, list[tuple[float, float]]]:
    parts: dict[str, list[tuple[float, float]]] = {}
    with (folder / "parts.csv").open() as table:
        for row in (row for row in csv.DictReader(table) if row["visible"] == "1"):
            place = float(row["x"]), float(row["y"])
            parts.setdefault(Path(row["picture"]).name, []).append(place)
    return parts


def is_near_a_part(file: Path, box: Box | None) -> bool:
    folder = next(each for each in file.parents if (each / "parts.csv").is_file())
    gaps = np.linalg.norm(labelled_parts(folder)[file.name] - centre(box), axis=1)
    return bool(gaps.min() <= NEAR_A_PART)


def hidden(picture: Image.Image, box: np.ndarray) -> Image.Image:
    """With the box blurred beyond recognition."""
    edges = tuple((box * (picture.size * 2)).round().astype(int).tolist())
    covered = picture.copy()
    covered.paste(
        picture.filter(ImageFilter.GaussianBlur(max(picture.size) / 6)).crop(edges), edges
    )
    return covered


def hiding_counts(model: Model, file: Path, evidence: Evidence, rng: np.random.Generator) -> bool:
    """Whether hiding the box lowers the score more than hiding a like box elsewhere."""
    if evidence.box is None:
        return False
    box = np.array(evidence.box)
    size = box[2:] - box[:2]
    corners = rng.random((200, 2)) * (1 - size)
    overlaps = (size - np.abs(corners - box[:2])).clip(min=0).prod(1)
    other = np.tile(corners[overlaps.argmin()], 2) + np.r_[0, 0, size]
    pictures = [hidden(load_picture(file), each) for each in (box, other)]
    (encoded,) = pipeline().embedder.regions(pictures)
    here, elsewhere = model.scores(encoded)[:, evidence.index]
    return bool(here < elsewhere)


def places(arguments: argparse.Namespace) -> None:
    tiles = [
        is_near_the_defect(file, why.box)
        for _, file, why in largest_reasons(arguments.data / "tiles", arguments.seeds)
    ]
    are_near = [each for each in tiles if each is not None]
    print(f"Tiles, largest reason near the defect: {np.mean(are_near):.0%}")
    birds = list(largest_reasons(arguments.data / "birds", arguments.seeds))
    are_near = [is_near_a_part(file, why.box) for _, file, why in birds]
    print(f"Birds, largest reason near a labelled part: {np.mean(are_near):.0%}")
    print(f"Birds, largest reason with no box: {np.mean([not why.box for *_, why in birds]):.0%}")

    rng, shares = np.random.default_rng(0), {}
    for name in FIVE:
        reasons = list(largest_reasons(arguments.data / name, 1))
        some = (reasons[at] for at in rng.permutation(len(reasons))[:HIDDEN_A_SET])
        shares[name] = 100 * float(np.mean([hiding_counts(*each, rng) for each in some]))
    print_rows(
        ["hiding the box counts for more", *shares, "mean"],
        [["%", *shares.values(), np.mean([*shares.values()])]],
    )


def packs(arguments: argparse.Namespace) -> None:
    """The whole packs, and one, two or four pictures a class with nothing else."""
    listing = DataSource([str(arguments.data / "birds" / "pictures")]).read()
    birds = pipeline().prepare(Dataset.of(listing, classes_of(listing, None), Config()), Config())[
        0
    ]

    def row(name: str) -> list[object]:
        data = birds if name == "birds" else load_model(name).data
        test, whole = data.splits["test"], accuracy_of(pipeline().fit(data, Config()))
        zero_shot = (
            100 * ((test.vectors @ unit(data.class_vectors).T).argmax(1) == test.labels).mean()
        )
        alone, cells = replace(data, splits={**data.splits, "val": test.take(slice(0))}), []
        for shots in (1, 2, 4):
            models = (pipeline().fit(alone, Config(shots=shots, seed=seed)) for seed in range(5))
            chances = np.array([softmax(model.logits(test)) for model in models])
            right = 100 * (chances.argmax(2) == test.labels).mean()
            cells.append(f"{right:.1f} ({chances.max(2).mean():.0%})")
        return [name, zero_shot, *cells, whole.accuracy, whole.probe]

    headings = ["pack", "zero-shot", "1 a class (confidence)", "2", "4", "all", "probe"]
    print_rows(headings, map(row, ("cifar10", "cifar100", "birds")))


def cost(arguments: argparse.Namespace) -> None:
    """A whole fit, with its folds and names, against the encoding of the same pictures."""

    def row(name: str) -> list[object]:
        data, own = field(arguments.data / name), replace(pipeline(), memo=type(pipeline().memo)(1))
        files, clock = list(data.splits["train"].files), [time.process_time()]
        pipeline().embedder.encoder.encode_regions(files[:16])
        for config in (Config(), Config(ratio=0.8)):
            clock.append(time.process_time())
            own.fit(data, config, check_names=config == Config())
        sample, fit, slider = np.diff([*clock, time.process_time()])
        encoding = sample * len(files) / 16
        return [name, encoding, fit, f"{fit / encoding:.2f}", f"{slider:.2f}"]

    print_rows(["set", "encoding, CPU seconds", "fit", "ratio", "a new ratio"], map(row, FIVE))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, places, presence, packs, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--sets", type=Path, nargs="+", help="for accuracy, in place of the five")
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)
