"""Miniature inputs for the scripts beside this file, made with the tests' own stand-ins."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests"), str(ROOT / "tests" / "support")]
_THINGS = ["paint", "spot", "ball", "patch", "light", "button", "dot", "blob"]


class Inputs(NamedTuple):
    encoder: Path
    photos: Path
    concepts: Path


def make_inputs(folder: Path, per_class: int = 14) -> Inputs:
    """A tiny random open_clip model, pictures of red, green and blue discs, and their phrases."""
    import numpy as np
    from helpers import COLOURS, shape_picture
    from tiny import save_tiny_encoder

    inputs = Inputs(folder / "encoder", folder / "photos", folder / "concepts.json")
    inputs.encoder.mkdir(parents=True)
    save_tiny_encoder(inputs.encoder, 0, knows_colours=True)
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (inputs.photos / name).mkdir(parents=True)
        for number in range(per_class):
            shape_picture(colour, "circle", rng, 48).save(inputs.photos / name / f"{number}.png")
    phrases = {
        name: [f"{look} {thing}" for thing in _THINGS]
        for name, look in zip(COLOURS, ("scarlet", "leafy", "navy"), strict=True)
    }
    inputs.concepts.write_text(json.dumps(phrases))
    return inputs
