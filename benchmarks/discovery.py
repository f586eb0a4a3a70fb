"""Do dynamic concepts find what the candidates leave out? Here, that is every colour."""

import json
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from hybridcbm import HybridCBM
from hybridcbm.cli import main as hybridcbm

COLOURS = {
    "red": (215, 30, 30),
    "green": (30, 160, 50),
    "blue": (30, 70, 220),
    "yellow": (245, 220, 20),
    "purple": (130, 40, 170),
}
SIDES = {"circle": 90, "triangle": 3}
CANDIDATES = {
    "circle": "round shape|a circle|smooth curved edge|a disc|no corners|a ball|a large dot",
    "triangle": "three corners|a triangle|straight edges|pointed top|a wedge|sharp angles"
    "|a pyramid",
}
NONSENSE = "dax wug blicket fep zorp toma kiki gazzer modi tupa".split()


def draw(colour: tuple[int, int, int], sides: int, rng: np.random.Generator) -> Image.Image:
    picture = Image.new("RGB", (224, 224), (int(rng.integers(190, 256)),) * 3)
    circle = (*rng.uniform(90, 134, 2), rng.uniform(50, 85))
    shade = tuple(int(value) for value in np.clip(colour + rng.integers(-15, 16, 3), 0, 255))
    ImageDraw.Draw(picture).regular_polygon(circle, sides, rng.uniform(0, 120), shade)
    return picture


def share_found(folder: Path, pictures: int = 10, *flags: str) -> tuple[float, float]:
    """The share of classes whose most heavily weighted colour word is their own colour.

    The second figure is the control: the same names, held against another colour.
    """
    rng, classes = (
        np.random.default_rng(0),
        dict(zip(NONSENSE, product(COLOURS, SIDES), strict=True)),
    )
    for name, (colour, shape) in classes.items():
        (folder / "pictures" / name).mkdir(parents=True)
        for number in range(pictures):
            draw(COLOURS[colour], SIDES[shape], rng).save(
                folder / "pictures" / name / f"{number}.png"
            )
    listed = {name: CANDIDATES[shape].split("|") for name, (_, shape) in classes.items()}
    (folder / "concepts.json").write_text(json.dumps(listed))
    paths = {"--data": "pictures", "--concepts": "concepts.json", "--out": "model"}
    if hybridcbm(["train", *(f"{flag}={folder / name}" for flag, name in paths.items()), *flags]):
        sys.exit(1)

    model, found = HybridCBM.from_pretrained(folder / "model"), []
    for label, name in enumerate(model.class_names):
        weights = model.weights[label] * model.concepts.is_dynamic
        names = [
            model.concepts.texts[index] for index in np.argsort(-weights) if weights[index] > 0
        ]
        said = [word for text in names for word in text.split() if word in COLOURS]
        own = list(COLOURS).index(classes[name][0])
        found.append([said[:1] == [list(COLOURS)[own - step]] for step in (0, 1)])
        print(name, classes[name], "->", "; ".join(names))
    return tuple(np.mean(found, 0).tolist())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        print("right colour: {:.0%}; control: {:.0%}".format(*share_found(Path(temporary))))
