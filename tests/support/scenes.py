"""Pictures with several things in them, and large pictures with one small thing."""

import numpy as np
from helpers import COLOURS, textured_picture
from PIL import Image

QUARTERS = [(left, top, left + 0.4, top + 0.4) for left in (0.05, 0.55) for top in (0.05, 0.55)]
SETS = [["red"], ["green"], ["blue"], ["red", "green"], ["blue", "red"], ["green", "blue"], []]


def scene(names, rng):
    """A picture with a square of each of these colours, and those squares' boxes by name."""
    picture = textured_picture((0, 0, 0), rng, box=(0, 0, 0, 0))
    boxes = dict(zip(names, rng.permutation(QUARTERS).tolist(), strict=False))
    for name, box in boxes.items():
        edges = [round(edge * picture.width) for edge in box]
        picture.paste(textured_picture(COLOURS[name], rng, box=box).crop(edges), edges)
    return picture, boxes


def save_scenes(folder, rounds, seed=0):
    """Each of the `SETS` so many times, with `labels.csv`. Returns the files and their boxes."""
    rng, boxes = np.random.default_rng(seed), {}
    folder.mkdir(parents=True, exist_ok=True)
    for number, names in enumerate(SETS * rounds):
        picture, boxes[folder / f"{seed}-{number}.png"] = scene(names, rng)
        picture.save(folder / f"{seed}-{number}.png")
    rows = [f"{file.name},{'|'.join(own)}" for file, own in boxes.items()]
    (folder / "labels.csv").write_text("\n".join(["file,labels", *rows]))
    return boxes


def street(colour, rng, size=(384, 224), at=None):
    """A wide, grey picture with one small square, by default at a side, and its centre."""
    blots = rng.integers(110, 150, (5, 8)).astype(np.uint8)
    picture = Image.fromarray(blots).resize(size, Image.Resampling.BICUBIC).convert("RGB")
    if at is None:
        at = rng.choice([0.1, 0.9]) + rng.uniform(-0.05, 0.05), rng.uniform(0.1, 0.9)
    left, top = (np.multiply(at, size) - 18).round().astype(int).tolist()
    picture.paste(colour, (left, top, left + 36, top + 36))
    return picture, at


def save_streets(folder, count, seed=0):
    rng = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            street(colour, rng)[0].save(folder / name / f"{seed}-{number}.png")
    return folder


def is_inside(box, other):
    """Whether the first box's centre is."""
    across, down = np.reshape(box, (2, 2)).mean(0)
    return other[0] <= across <= other[2] and other[1] <= down <= other[3]
