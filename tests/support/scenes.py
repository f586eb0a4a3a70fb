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
    """A large picture, full of blots of all colours, with one small square. Gives its centre too.

    The blots hide the square from an encoder that shrinks the whole picture.
    """
    blots = rng.integers(95, 165, (5, 8, 3)).astype(np.uint8)
    picture = Image.fromarray(blots).resize(size, Image.Resampling.BICUBIC)
    at = rng.uniform(0.06, 0.94, 2) if at is None else np.array(at)
    left, top = (at * size - 9).round().astype(int).tolist()
    picture.paste(colour, (left, top, left + 18, top + 18))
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
