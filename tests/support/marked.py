"""Pictures with marks that have nothing to do with their classes, to teach concepts from."""

import csv

import numpy as np
from helpers import COLOURS, textured_picture
from PIL import ImageDraw

# Each fills two of the tiny encoder's sixteen patches.
CORNERS = [(left, top, left + 0.5, top + 0.25) for left in (0, 0.5) for top in (0, 0.75)]


def with_mark(picture, box, colour="yellow"):
    ImageDraw.Draw(picture).rectangle([edge * picture.width for edge in box], colour)
    return picture


def pictures_with(count, seed, box=None, colour="yellow"):
    """Of the three colours in turn, each with a mark in `box`, if one is given."""
    rng, colours = np.random.default_rng(seed), list(COLOURS.values())
    pictures = [textured_picture(colours[number % 3], rng) for number in range(count)]
    return [with_mark(each, box, colour) if box else each for each in pictures]


def save_labelled(root, count, seed, dots=("black", "white")):
    """Class folders in `root / "pictures"`. Returns their table of concept labels."""
    rng, rows = np.random.default_rng(seed), [("file", "label", "tag", "dot", "hue")]
    for name, colour in COLOURS.items():
        (root / "pictures" / name).mkdir(parents=True)
        for number in range(count):
            picture, dot = textured_picture(colour, rng), dots[number // 2 % len(dots)]
            with_mark(picture, CORNERS[3], dot)
            if has_tag := number % 2:
                with_mark(picture, CORNERS[0])
            picture.save(root / (file := f"pictures/{name}/{seed}-{number}.png"))
            rows.append(
                (file, name, has_tag if number else "", dot, "warm" if name == "red" else "cool")
            )
    with (root / "concepts.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return root / "concepts.csv"
