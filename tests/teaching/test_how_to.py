"""The how-to's commands and examples, run as they are written but with the tiny encoder."""

import numpy as np
import pytest
from helpers import COLOURS, textured_picture
from manual import blocks, run_commands
from marked import CORNERS, pictures_with

from hybridcbm import HybridCBM

PAGE = "docs/teaching.md"
FLOWERS = {"daisy": (250, 250, 250), "dandelion": (240, 220, 20), "roses": COLOURS["red"]}
FLOWERS |= {"sunflowers": COLOURS["green"], "tulips": COLOURS["blue"]}


def save(pictures, folder, first=1):
    folder.mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures, first):
        picture.save(folder / f"{number}.jpg")


@pytest.mark.slow
def test_from_three_flowers_a_class_to_a_corrected_model(tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for at, (name, colour) in enumerate(FLOWERS.items()):
        pictures = [textured_picture(colour, rng) for _ in range(23)]
        save(pictures[:3], tmp_path / "flowers" / name)
        save(pictures[3:], tmp_path / "pile", first=20 * at)
    save(pictures_with(8, 1, CORNERS[0], "black"), tmp_path / "with")
    save(pictures_with(8, 2), tmp_path / "without")
    (tmp_path / "concepts.csv").write_text(blocks(PAGE, "csv")[0])

    printed = run_commands(PAGE, tiny_encoder)
    for code in blocks(PAGE, "python"):
        exec(code, {})

    assert len(list(tmp_path.glob("sorted/**/*.jpg"))) == 100
    confirmed = len(list(tmp_path.glob("sorted/daisy/confirmed/*.jpg")))
    taught = HybridCBM.from_pretrained("runs/taught")
    assert taught.evaluate()["pictures"] == 15 + confirmed > 15
    assert "dark centre" in taught.concepts.texts
    assert "colour: white" in printed.partition("Taught concepts, on held-out")[2]
