"""How many altered copies are found, how many other pictures are joined, and what that costs."""

import argparse
import csv
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, cross_val_score

from hybridcbm.data.copies import copy_pairs
from hybridcbm.encoders.pictures import sketch
from hybridcbm.encoders.space import tensor
from hybridcbm.method.regions import Projection, to_bytes

Random = np.random.Generator
Described = tuple[np.ndarray, np.ndarray | None, float]


def saved_again(picture: Image.Image, rng: Random) -> Image.Image:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=int(rng.integers(40, 90)))
    return Image.open(file).convert("RGB")


def shifted(picture: Image.Image, rng: Random) -> Image.Image:
    across, down = int(rng.choice([-4, 4])), int(rng.integers(-4, 5))
    return picture.rotate(0, translate=(across, down))


def cropped(picture: Image.Image, rng: Random) -> Image.Image:
    lost = rng.uniform(0.05, 0.2)
    corner = rng.uniform(0, lost, 2)
    return picture.crop((*(corner * picture.size), *((corner + 1 - lost) * picture.size)))


def relit(picture: Image.Image, rng: Random) -> Image.Image:
    brighter = ImageEnhance.Brightness(picture).enhance(rng.uniform(0.7, 1.3))
    return ImageEnhance.Contrast(brighter).enhance(rng.uniform(0.7, 1.3))


def noisy(picture: Image.Image, rng: Random) -> Image.Image:
    pixels = np.array(picture)
    specks = rng.random(pixels.shape[:2]) < 0.03
    pixels[specks] = 255 * rng.integers(0, 2, (specks.sum(), 1))
    return Image.fromarray(pixels)


def combined(picture: Image.Image, rng: Random) -> Image.Image:
    for kind in ("turned", "cropped", "rotated", "relit", "blurred", "noisy"):
        if rng.random() < 0.6:
            picture = ALTERATIONS[kind](picture, rng)
    return saved_again(picture, rng)


ALTERATIONS: dict[str, Callable[[Image.Image, Random], Image.Image]] = {
    "resized": lambda picture, rng: picture.resize((picture.width // 2, picture.height // 2)),
    "saved again": saved_again,
    "mirrored": lambda picture, rng: ImageOps.mirror(picture),
    "shifted": shifted,
    "cropped": cropped,
    "relit": relit,
    "rotated": lambda picture, rng: picture.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR),
    "turned": lambda picture, rng: picture.transpose(Image.Transpose(rng.integers(1, 7))),
    "blurred": lambda picture, rng: picture.filter(ImageFilter.GaussianBlur(picture.width / 150)),
    "noisy": noisy,
    "combined": combined,
}


def opened(path: Path) -> Image.Image:
    with Image.open(path) as picture:
        picture.thumbnail((320, 320))
        return picture.convert("RGB")


def described(pictures: list[Image.Image], mode: str) -> Described:
    """Embeddings, patches, and the seconds that encoding took."""
    if mode == "none":
        noise = np.random.default_rng(0).standard_normal((len(pictures), 64), np.float32)
        return noise.astype(np.float16), None, np.nan
    from hybridcbm import load_backbone
    from hybridcbm.encoders.embedder import Embedder

    with tempfile.TemporaryDirectory() as empty_cache:
        embedder = Embedder(load_backbone(mode=mode), folder=Path(empty_cache))
        # The first pass prepares the encoder, which is no cost of a picture.
        embedder.readable_pictures([Image.new("RGB", (64, 64))], regions=True)
        started = time.perf_counter()
        embeddings = embedder.readable_pictures(pictures, regions=True).vectors
        seconds = time.perf_counter() - started
        batches = list(embedder.regions(pictures))
    patches = np.concatenate([batch.patches for batch in batches])
    blocks = np.concatenate([batch.blocks for batch in batches]).reshape(-1, embeddings.shape[1])
    projection = Projection.fit(patches.reshape(-1, patches.shape[2]), blocks, blocks.mean(0))
    return embeddings, to_bytes(projection.patches(tensor(patches))), seconds


def grouped(
    pictures: list[Image.Image], embeddings: np.ndarray, patches: np.ndarray | None
) -> np.ndarray:
    """For each picture, the first row of its group."""
    firsts, others = copy_pairs(embeddings, np.stack([*map(sketch, pictures)]), patches).T
    groups = np.arange(len(pictures))
    groups[others] = firsts
    return groups


def altered_copies(folder: Path, mode: str, most: int | None, copies: int) -> list[object]:
    rng = np.random.default_rng(0)
    paths = sorted(p for p in folder.rglob("*") if p.suffix.lower() in {".jpg", ".jpeg", ".png"})
    pictures = [opened(paths[row]) for row in rng.permutation(len(paths))[:most]]
    count = len(pictures)
    sources = np.resize(np.arange(count), (len(ALTERATIONS), copies))
    for alter, rows in zip(ALTERATIONS.values(), sources, strict=True):
        pictures += [alter(pictures[row], rng) for row in rows]
    embeddings, patches, encoding = described(pictures, mode)
    started = time.perf_counter()
    groups = grouped(pictures, embeddings, patches)
    seconds = time.perf_counter() - started
    found = (groups[count:].reshape(sources.shape) == groups[sources]).mean(1)
    sizes = np.bincount(groups[:count])
    return [
        folder.name,
        count,
        *(f"{share:.0%}" for share in found),
        (sizes * (sizes - 1) // 2).sum(),
        sizes.max(),
        f"{1000 * seconds / len(pictures):.1f}",
        "" if np.isnan(encoding) else f"{seconds / encoding:.3f}",
    ]


def known_groups(table: Path, mode: str) -> None:
    """Compare with a table whose three columns are the picture, its label and its true group."""
    names, labels, truth = np.array(list(csv.reader(table.read_text().splitlines()))[1:]).T
    pictures = [opened(table.parent / name) for name in names]
    embeddings, patches, _ = described(pictures, mode)
    groups = grouped(pictures, embeddings, patches)
    first, second = np.triu_indices(len(names), 1)
    same, joined = truth[first] == truth[second], groups[first] == groups[second]
    print(f"\n{joined[same].mean():.0%} of pairs found, at {same[joined].mean():.0%} precision")
    features = embeddings - embeddings.mean(0, np.float32)
    features /= features.std()
    for name, kept in ("picture", names), ("found group", groups), ("true group", truth):
        draws = [StratifiedGroupKFold(shuffle=True, random_state=seed) for seed in range(3)]
        folds = [fold for draw in draws for fold in draw.split(features, labels, kept)]
        scores = cross_val_score(LogisticRegression(max_iter=500), features, labels, cv=folds)
        print(f"a probe's accuracy in folds by {name}: {scores.mean():.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="of distinct pictures")
    parser.add_argument("--table", type=Path, help="a CSV file of pictures, labels and groups")
    parser.add_argument("--pictures", type=int, help="the most to take from each folder")
    parser.add_argument("--copies", type=int, default=20, help="of each kind, for each folder")
    parser.add_argument(
        "--encoder",
        choices=("exact", "fast", "none"),
        default="fast",
        help="none gives random embeddings and no patches, so that only the sketches count",
    )
    options = parser.parse_args()
    header = ["set", "pictures", *ALTERATIONS, "other pairs joined", "largest group"]
    header += ["ms a picture", "share of encoding"]
    if options.folders:
        print("|", " | ".join(header), "|\n|" + " --- |" * len(header))
    for folder in options.folders:
        row = altered_copies(folder, options.encoder, options.pictures, options.copies)
        print("|", " | ".join(map(str, row)), "|", flush=True)
    if options.table:
        known_groups(options.table, options.encoder)


if __name__ == "__main__":
    main()
