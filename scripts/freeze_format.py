"""Write a tiny model with regions, folds and every kind of decision, and the numbers that it gives.

Run it once when a format is released: `python scripts/freeze_format.py tests/format-N`. The
folders of earlier formats are never written again.
"""

import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from inputs import make_inputs

# isort: split
import numpy as np
from helpers import COLOURS, labelled_files, save_textured, succeeds
from safetensors.numpy import save_file

from hybridcbm import HybridCBM, load_backbone
from hybridcbm.method.accuracy import accuracy_of, with_figures
from hybridcbm.method.trained import Model, softmax
from hybridcbm.store import checkpoint


def trained(encoder: Path, photos: Path, out: Path) -> HybridCBM:
    """From a table with a column of groups, and another that the model only notes."""
    paths, names = labelled_files(save_textured(photos, COLOURS, 5))
    rows = [f"{path},{names[row]},{row // 2},camera {row % 2}" for row, path in enumerate(paths)]
    (photos / "labels.csv").write_text("\n".join(["path,label,visit,camera", *rows]))
    phrases = {name: [f"{name} {each}" for each in ("paint", "flag", "tile")] for name in COLOURS}
    (photos / "phrases.json").write_text(json.dumps(phrases))
    flags = ["--data", photos / "labels.csv", "--concepts", photos / "phrases.json"]
    flags += ["--backbone", encoder, "--group-by", "visit", "--per-class", 4]
    succeeds("train", *flags, "--needed-accuracy", 0.8, "--out", out)
    return HybridCBM.from_pretrained(out)


def decided_on(model: HybridCBM, examples: list[Path]) -> Model:
    model = model.repair(
        shortcuts=False, regions=[(0.8, 0.8, 1, 1)], relabel={"red/0-0.png": "blue"}
    )
    first, second = model.concepts.dynamic_indices[:2]
    model = model.rename_concept(first, "my part").remove_concepts(second)
    model = model.add_concept("green lid", "green")
    shown = [(examples[0], (0.1, 0.1, 0.9, 0.9)), examples[1]]
    done = model.teach_concept("my lesson", shown, examples[2:])._model
    return replace(done, decisions=replace(done.decisions, dismissed=("a finding",)))


def main(out: Path, scratch: Path) -> None:
    out.mkdir()
    os.environ["HYBRIDCBM_CACHE"] = str(scratch / "cache")
    encoder = make_inputs(scratch).encoder
    examples = labelled_files(save_textured(scratch / "examples", COLOURS, 2, seed=1))[0]
    model = with_figures(decided_on(trained(encoder, scratch / "own", scratch / "model"), examples))
    data = replace(model.data, space=replace(model.data.space, encoder="example/tiny"))
    checkpoint.save(replace(model, data=data), out / "model")
    listed = out / "model" / checkpoint.PICTURE_LIST
    listed.write_text(listed.read_text().replace(str(scratch / "own"), "PHOTOS"))

    encoded = load_backbone(encoder).encode_regions(examples[::2])
    save_file(
        {k: np.ascontiguousarray(v) for k, v in vars(encoded).items()}, out / "encoded.safetensors"
    )
    accuracy = accuracy_of(model)
    assert accuracy
    numbers = {
        "classes": model.data.class_names,
        "concepts": model.bank.texts,
        "scores": model.scores(encoded),
        "probabilities": softmax(model.logits(encoded)),
        "needs_review": model.needs_review(encoded),
        "accuracy": [accuracy.pictures, accuracy.accuracy],
        "removed": [each.text for each in model.decisions.retired],
    }
    (out / "numbers.json").write_text(json.dumps(numbers, default=np.ndarray.tolist) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
