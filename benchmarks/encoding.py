"""The encoders against plain library calls, the fast mode against the exact one, and exports."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import open_clip
import torch
from packs import stored_data
from PIL import Image
from rivals import paired
from timing import timed
from transformers import AutoModel, AutoProcessor

from hybridcbm import Config, HybridCBM, Translator, load_backbone
from hybridcbm.concepts import vocabulary
from hybridcbm.config import DEFAULT_BACKBONE, SHORT_NAMES
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.model.memo import Memo
from hybridcbm.model.space import unit
from hybridcbm.pipeline import Pipeline

SEEDS = range(5)


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (unit(first) * unit(second)).sum(1)


def pictures(arguments: argparse.Namespace) -> None:
    exact, fast = load_backbone(), load_backbone(mode="fast")
    model = AutoModel.from_pretrained(DEFAULT_BACKBONE).to(exact.device)
    processor = AutoProcessor.from_pretrained(DEFAULT_BACKBONE)

    @torch.inference_mode()
    def plain(paths: list[Path]) -> None:
        for start in range(0, len(paths), 16):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + 16]]
            inputs = processor(images=images, return_tensors="pt").to(exact.device)
            model.get_image_features(**inputs).pooler_output.cpu()

    def rate(encode: object, paths: list[Path]) -> float:
        encode(paths[:2])
        return len(paths) / timed(lambda: encode(paths), 1)[0]

    paths = sorted(Path(arguments.data[0]).rglob("*.jpg"))[:32]
    theirs = rate(plain, paths)
    print(f"a plain loop on {exact.device}: {theirs:.1f} pictures a second")
    with tempfile.TemporaryDirectory() as folder:
        large = [Path(folder) / f"{number}.jpg" for number in range(len(paths))]
        grain = np.random.default_rng(0).normal(0, 5, (3000, 4000, 1)).astype(np.int16)
        for small, path in zip(paths, large, strict=True):
            levels = np.asarray(Image.open(small).convert("RGB").resize((4000, 3000))) + grain
            Image.fromarray(levels.clip(0, 255).astype(np.uint8)).save(path, quality=92)
        runs = {"exact": (exact, paths), "fast": (fast, paths), "fast, 12 MP": (fast, large)}
        for title, (encoder, own) in runs.items():
            ours = rate(encoder.encode_images, own)
            print(f"{title}: {ours:.1f} a second, {ours / theirs:.2f} times that")


def phrases(arguments: argparse.Namespace) -> None:
    encoder, texts = load_backbone("RN50"), vocabulary.texts()[::24]
    tokenizer = open_clip.get_tokenizer(SHORT_NAMES["RN50"].partition(":")[0])

    @torch.inference_mode()
    def plain() -> np.ndarray:
        batches = tokenizer(texts).to(encoder.device).split(32)
        return torch.cat(list(map(encoder.model.encode_text, batches))).cpu().numpy()

    (theirs, wanted), (ours, found) = timed(plain, 1), timed(lambda: encoder.encode_text(texts))
    print(f"RN50: {len(texts) / ours:.0f} phrases a second, {theirs / ours:.1f} times open_clip's")
    print(f"lowest cosine {cosines(found, wanted).min():.6f}")


def accuracy(arguments: argparse.Namespace) -> None:
    """Each model's own pictures, embedded again in the fast mode."""
    embedder, changes = Embedder(load_backbone(mode="fast")), []
    for source in arguments.data:
        exact = stored_data(source).without_proposals()
        splits = {
            name: replace(split, vectors=embedder.pictures(list(split.files)))
            for name, split in exact.splits.items()
        }
        pipeline, right = Pipeline(Translator.from_pretrained(), memo=Memo(1)), []
        for data in (exact, replace(exact, splits=splits)):
            models = [pipeline.fit(data, Config(seed=seed)) for seed in SEEDS]
            test = data.splits["test"]
            right.append(
                np.array([m.logits(test.vectors).argmax(1) == test.labels for m in models])
            )
        alike = cosines(exact.splits["test"].vectors, splits["test"].vectors)
        changes.append(100 * (right[1].mean() - right[0].mean()))
        print(f"{source}: exact {100 * right[0].mean():.2f}, fast less exact", paired(*right[::-1]))
        print(f"  cosine: mean {alike.mean():.4f}, lowest {alike.min():.4f}", flush=True)
    print(f"mean change: {np.mean(changes):+.2f}")


def export(arguments: argparse.Namespace) -> None:
    folder, *sources = arguments.data
    paths = sorted(map(str, Path(folder).rglob("*.jpg")))[:24]
    for source in sources:
        model = HybridCBM.from_pretrained(source)
        with tempfile.TemporaryDirectory() as out:
            model.export(out)
            command = [arguments.python, "-E", f"{out}/predict.py", *paths]
            lines = subprocess.check_output(command).splitlines()
        found = np.array([json.loads(line)["probabilities"] for line in lines])
        gap = np.abs(found - model.predict_proba(paths)).max()
        print(f"{source} ({model.backbone}, {model.encoder_mode}): the largest gap is {gap:.1e}")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (pictures, phrases, accuracy, export)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", nargs="*", help="JPEGs; none; packs or models; JPEGs, then models")
    parser.add_argument("--python", default=sys.executable, help="for exports: one without torch")
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
