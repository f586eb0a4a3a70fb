"""The reasons on the birds, against what CUB's labellers saw in each picture."""

import argparse
from pathlib import Path

import numpy as np
from bird_parts import Parts
from claims import Attributes

from hybridcbm import load_backbone
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.evaluation.reports import absences
from hybridcbm.explain.contributions import explain
from hybridcbm.explain.heat_maps import GRID, heat_map
from hybridcbm.store import checkpoint

NEAR = 0.12


def share(title: str, marks: list[bool]) -> None:
    print(f"{title}: {sum(marks)} of {len(marks)} ({np.mean(marks):.0%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="trained on the pack's pictures")
    parser.add_argument("pack", type=Path, help="with parts.csv and attributes.csv")
    parser.add_argument("--split", default="val", choices=["val", "test"])
    parser.add_argument("--maps", type=int, default=200)
    arguments = parser.parse_args()
    model, parts = checkpoint.load(arguments.model), Parts(arguments.pack / "parts.csv")
    pictures = model.data.splits[arguments.split]
    named = [
        (file, each, rank, places)
        for file, row in zip(pictures.files, pictures.vectors, strict=True)
        for rank, each in enumerate(explain(model, row, 5).reasons)
        if (places := parts.places(file, each.concept.text)) is not None
    ]
    share("Named part out of view, all reasons", [not places for *_, places in named])
    share("The same, seen reasons", [not places for _, each, _, places in named if each.seen])
    claims = Attributes(arguments.pack / "attributes.csv").of_top_weights(model)
    share("Colour claims true of the species", claims)
    print(f"Median evidence from absences: {absences(model, pictures):.0f}%")

    leading = [each for each in named if each[2] < 3 and each[3]]
    encoder, hits, centre = load_backbone(), [], []
    for at in np.random.default_rng(0).permutation(len(leading))[: arguments.maps]:
        file, each, _, places = leading[at]
        row, column = divmod(
            heat_map(encoder, load_picture(file), model, each.index).argmax(), GRID
        )
        for marks, point in ((hits, np.add((column, row), 0.5) / GRID), (centre, 0.5)):
            marks.append(np.linalg.norm(np.subtract(places, point), axis=1).min() <= NEAR)
    share(f"Heat map's peak within {NEAR} of the part", hits)
    share("The picture's centre that near", centre)


if __name__ == "__main__":
    main()
