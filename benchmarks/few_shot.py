"""Accuracy and confidence from a few pictures a class and nothing else, beside zero-shot.

The paper's protocol keeps the whole validation split, which such a user does not have.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from packs import stored_data
from rivals import print_table

from hybridcbm.config import Config
from hybridcbm.data.splits import hold_out
from hybridcbm.model.data import SPLITS, FeatureSet, TrainingData
from hybridcbm.model.space import unit
from hybridcbm.model.trained import softmax
from hybridcbm.pipeline import Pipeline
from hybridcbm.translator.model import Translator

SHOTS, DRAWS = (1, 2, 4), 5


def with_few(data: TrainingData, shots: int, seed: int, wanted: list[str]) -> TrainingData:
    """Only these pictures, less those that training would set aside for the `wanted` splits."""
    few = data.splits["train"].few_shot(shots, seed)
    keys = [row.tobytes() for row in few.vectors]
    sides = hold_out(few.labels, keys, [None] * len(few), wanted, seed)
    return replace(data, splits={name: few.take(np.flatnonzero(sides == name)) for name in SPLITS})


def measure(draws: list[TrainingData], held_out: FeatureSet, shots: int) -> str:
    pipeline, figures = Pipeline(Translator.from_pretrained()), []
    for seed, data in enumerate(draws):
        chances = softmax(
            pipeline.fit(data, Config(seed=seed, shots=shots)).logits(held_out.vectors)
        )
        figures.append([(chances.argmax(1) == held_out.labels).mean(), chances.max(1).mean()])
    return "{:.1f} ({:.0f})".format(*100 * np.mean(figures, 0))


def rows(name: str, split: str, protocols: list[str]) -> Iterator[list[object]]:
    data = stored_data(name).without_proposals()
    held_out = data.splits[split]
    guesses = (held_out.vectors @ unit(data.class_vectors).T).argmax(1)
    zero_shot = f"{100 * (guesses == held_out.labels).mean():.1f}"
    for protocol in protocols:
        wanted = {"fit": ["val"], "train": ["val", "test"]}.get(protocol)
        cells = [
            measure(
                [with_few(data, shots, seed, wanted) if wanted else data for seed in range(DRAWS)],
                held_out,
                shots,
            )
            for shots in SHOTS
        ]
        yield [Path(name).name, protocol, zero_shot, *cells]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", help="models or packs")
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--protocols", nargs="+", default=["fit", "train", "paper"])
    arguments = parser.parse_args()
    table = (
        row for name in arguments.data for row in rows(name, arguments.split, arguments.protocols)
    )
    print_table(["accuracy (confidence)", "as in", "zero-shot", *map(str, SHOTS)], table)
