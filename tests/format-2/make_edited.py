"""How `edited` and `grounded` were made. It runs only under the release that wrote format 2.

The tests make the same encoder and pictures again, and put their places into a copy of each model.
"""

import json
import sys
from pathlib import Path

from hybridcbm import HybridCBM, load_backbone
from hybridcbm.cli import main

# `save_tiny_encoder(encoder, 1)` and `save_textured(photos, COLOURS, 14)` made these.
encoder, photos, out = map(Path, sys.argv[1:])
paths = sorted(photos.glob("*/*"))
things = ["paint", "stripe", "square", "patch", "cloth", "tile", "flag", "block"]
phrases = {name: [f"{name} {each}" for each in things] for name in ("blue", "green", "red")}


def freeze(model, name, **notes):
    model.save_pretrained(out / name)
    for file in (out / name).glob("*.json"):
        text = file.read_text().replace(str(encoder), "ENCODER").replace(str(photos), "PHOTOS")
        file.write_text(text)
    rows = load_backbone(encoder).encode_images(paths[::4]).astype("float16")
    numbers = {
        "embeddings": rows.tolist(),
        "probabilities": model.predict_proba(rows).round(6).tolist(),
        "predictions": model.predict(rows).tolist(),
        "needs_review": model.needs_review(rows).tolist(),
        "out_of_scope": model.out_of_scope([*rows, *-rows]).tolist(),
        "concepts": model.concepts.texts,
    }
    (out / f"{name}.json").write_text(json.dumps(numbers | notes) + "\n")


(listed := encoder / "phrases.json").write_text(json.dumps(phrases))
flags = ["--data", photos, "--concepts", listed, "--backbone", encoder, "--per-class", 4]
main(list(map(str, ["train", *flags, "--needed-accuracy", 0.8, "--out", encoder / "first"])))
first = HybridCBM.from_pretrained(encoder / "first")
moved = next(file for file in first._model.data.splits["train"].files if "red" in Path(file).parts)
moved = "/".join(Path(moved).parts[-2:])
model = first.repair(shortcuts=False, regions=[(0.9, 0.9, 1, 1)], relabel={moved: "blue"})
texts = model.concepts.texts
model = model.rename_concept(0, "my static").rename_concept(len(texts) - 1, "my dynamic")
model = model.remove_concepts(1).add_concept("my addition", "green").refit_head()
freeze(model, "edited", gone=[texts[0], texts[1], texts[-1]], relabelled=moved)

names = {10: "blue", 20: "green", 30: "red"}
labels = [{name: label for label, name in names.items()}[path.parent.name] for path in paths]
model = HybridCBM(backbone=encoder, candidates=phrases, classes=names, per_class=4)
model.fit(paths, labels)
renamed = model.rename_concept(len(model.concepts) - 1, "my dynamic")
freeze(renamed.ground(), "grounded", gone=model.concepts.texts[-1:])
