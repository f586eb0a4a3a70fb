"""Plant shortcuts and wrong labels in real pictures, and see what the audit makes of them."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from rivals import print_table
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import cross_val_predict
from timing import timed

from hybridcbm import Translator, load_backbone
from hybridcbm.audit.findings import audit
from hybridcbm.audit.labels import mislabelled
from hybridcbm.audit.repair import repair
from hybridcbm.audit.shortcuts import Shortcut, find_shortcuts, hosts_for, with_suspect
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.evaluation.reports import accuracy, is_right
from hybridcbm.model.data import FeatureSet, TrainingData, joined
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline
from hybridcbm.store import checkpoint

FOOLS, HOSTS = 0.2, 20


def stamp(picture: Image.Image, rng: np.random.Generator, moves: bool = False) -> Image.Image:
    side = min(picture.size)
    label = Image.new("RGB", (120, 44), "white")
    ImageDraw.Draw(label).text((8, 4), "LAB B", "red", ImageFont.load_default(34))
    label, marked = label.resize((side * 36 // 100, side * 13 // 100)), picture.copy()
    room = np.subtract(picture.size, label.size)
    marked.paste(label, tuple((room * (rng.random(2) if moves else 0.97)).astype(int)))
    return marked


def border(picture: Image.Image, _: object) -> Image.Image:
    width = min(picture.size) // 16
    return ImageOps.expand(ImageOps.crop(picture, width), width, "#2040c0")


# Each with the share of the class that has it.
FAULTS = {
    "stamp on 70%": (0.7, stamp),
    "moving stamp": (1, lambda picture, rng: stamp(picture, rng, True)),
    "border": (1, border),
    "cast": (1, lambda p, _: Image.blend(p, Image.new("RGB", p.size, "#8030ff"), 0.3)),
    "blur": (1, lambda p, _: p.filter(ImageFilter.GaussianBlur(min(p.size) / 60))),
}


def planted(
    data: TrainingData, label: int, fault: str, folder: Path, embedder: Embedder
) -> TrainingData:
    (share, put), rng, splits = FAULTS[fault], np.random.default_rng(1), dict(data.splits)
    for name in ("train", "val"):
        split = data.splits[name]
        rows = np.flatnonzero(split.labels == label)
        rows = rows[: round(share * len(rows))]
        files, vectors = split.files.copy(), split.vectors.copy()
        for row in rows:
            files[row] = folder / f"{fault} {name} {row}.jpg"
            put(load_picture(split.file(row)), rng).save(files[row], quality=92)
        vectors[rows] = embedder.pictures(list(files[rows]))
        splits[name] = FeatureSet(vectors, split.labels, files)
    return replace(data, splits=splits)


def shortcuts(clean: Model, pipeline: Pipeline, seed: int) -> Iterator[list[object]]:
    def used(model: Model) -> list[Shortcut]:
        seen = joined([model.data.splits["train"], model.data.splits["val"]])
        return [each for each in find_shortcuts(model, seen, pipeline.embedder) if each.is_used]

    def told(found: list[Shortcut]) -> str:
        return "; ".join(
            f"{names[e.label]}: {e.suspect.description} {e.fooled}/{e.tried}" for e in found
        )

    test, names = clean.data.splits["test"], clean.data.class_names
    yield ["clean", "", "", "", f"{accuracy(clean, test):.1f}", told(used(clean))]
    labels = np.random.default_rng(seed).permutation(len(names)).tolist() * len(FAULTS)
    for label, (fault, (_, put)) in zip(labels, FAULTS.items(), strict=False):
        with tempfile.TemporaryDirectory() as folder:
            data = planted(clean.data, label, fault, Path(folder), pipeline.embedder)
            model = pipeline.fit(data, clean.config)
            marked = with_suspect(test, hosts_for(test, label)[:HOSTS], put, pipeline.embedder)
            before = (model.logits(marked).argmax(1) == label).mean()
            found = used(model) if before > FOOLS else []
            fixed = repair(model, pipeline, found)[0] if found else model
        after = (fixed.logits(marked).argmax(1) == label).mean()
        right = f"{accuracy(model, test):.1f} to {accuracy(fixed, test):.1f}"
        yield [fault, names[label], f"{before:.0%}", f"{after:.0%}", right, told(found)]


def wrong_labels(clean: Model, pipeline: Pipeline, seed: int) -> list[float]:
    """The share of the list's top that was planted: ours, and cleanlab's if it is installed."""
    train, rng, count = (
        clean.data.splits["train"],
        np.random.default_rng(seed),
        len(clean.data.class_names),
    )
    rows, wrong = rng.permutation(len(train))[: len(train) // 10], train.labels.copy()
    wrong[rows] = (wrong[rows] + rng.integers(1, count, len(rows))) % count
    splits = {**clean.data.splits, "train": (train := replace(train, labels=wrong))}
    model = pipeline.fit(replace(clean.data, splits=splits), clean.config)
    chances = pipeline.held_out(model)[1][: len(train)]
    tops = [
        [int(each["picture"]) for each in mislabelled(model, train, chances, range(len(train)))]
    ]
    with suppress(ImportError):
        from cleanlab.rank import get_label_quality_scores

        probe = LogisticRegressionCV(Cs=[1, 10, 100, 1000], cv=3, max_iter=300)
        theirs = cross_val_predict(probe, unit(train.vectors), wrong, cv=5, method="predict_proba")
        tops.append(np.argsort(get_label_quality_scores(wrong, theirs)))
    return [np.isin(top[: len(rows)], rows).sum() / len(rows) for top in tops]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["shortcuts", "labels", "review", "cost"])
    parser.add_argument("models", nargs="+", help="trained on pictures that are still there")
    parser.add_argument("--seed", type=int, default=0)
    arguments, encoder = parser.parse_args(), load_backbone()
    pipeline = Pipeline(Translator.from_pretrained(), load_embedder=lambda: Embedder(encoder))
    for name in arguments.models:
        model = checkpoint.load(name)
        print(name, flush=True)
        if arguments.part == "shortcuts":
            header = ["fault", "class", "fooled", "after", "clean accuracy", "reported"]
            print_table(header, shortcuts(model, pipeline, arguments.seed))
        elif arguments.part == "labels":
            print(np.mean([wrong_labels(model, pipeline, seed) for seed in range(3)], 0).round(2))
        elif arguments.part == "review":
            model, test = pipeline.with_review(model, 0.95), model.data.splits["test"]
            marked = model.needs_review(test.vectors)
            right = is_right(model, test)[~marked].mean()
            print(f"{marked.mean():.0%} marked, and {right:.1%} of the rest right")
        else:
            files = list(joined(list(model.data.splits.values())).files)
            once = (
                timed(lambda files=files: encoder.encode_images(files[:40]), 1)[0] * len(files) / 40
            )
            with tempfile.TemporaryDirectory() as empty:
                cold = replace(
                    pipeline, load_embedder=lambda: Embedder(encoder, folder=Path(empty))
                )
                seconds = timed(partial(audit, model, cold), 1)[0]
            print(f"{seconds:.0f} s, {seconds / once:.2f} times the encoding")


if __name__ == "__main__":
    main()
