"""Contact sheets on which names are checked by eye, and the figures from their labels.

`draw` trains on each folder, with no phrases. For each class it shows the dynamic concepts that add
most to its answers: each one's name, beside its crops. `score` reads the labels, which say whether
the name is true of most of those crops.
"""

import argparse
import csv
from itertools import zip_longest
from pathlib import Path

import numpy as np
from fields import field, pipeline, print_rows
from PIL import Image, ImageDraw, ImageFont

from hybridcbm import Config
from hybridcbm.method.bank import LIKE
from hybridcbm.method.explanation import crops
from hybridcbm.method.trained import Model

CONCEPTS, CROPS, SIDE = 20, 7, 100
LABELS = Path(__file__).with_name("contact_sheet_labels.csv")
FONT = ImageFont.load_default(16)


def leading(model: Model) -> list[int]:
    """Dynamic concepts, taking the classes in turn."""
    train = model.training_pictures
    centred = model.scores(train) - model.head.score_means
    by_class = []
    for label, weights in enumerate(model.head.weights):
        added = weights * centred[train.labels == label].mean(0) * model.bank.is_dynamic
        by_class.append(np.argsort(-added)[: (added > 0).sum()].tolist())
    return [index for turn in zip_longest(*by_class) for index in turn if index is not None][
        :CONCEPTS
    ]


def sheet(model: Model, indices: list[int]) -> Image.Image:
    width, height = CROPS * SIDE + 20, SIDE + 24
    page = Image.new("RGB", (2 * width, height * -(-len(indices) // 2)), "white")
    for number, index in enumerate(indices):
        concept, left, top = model.bank[index], number % 2 * width, number // 2 * height
        title = f"{number + 1}. {model.data.class_names[concept.classes[0]]}: {concept.text}"
        ImageDraw.Draw(page).text((left, top + 2), title, "black", FONT)
        for at, crop in enumerate(crops(model, index, None, CROPS)):
            page.paste(crop.resize((SIDE - 2, SIDE - 2)), (left + at * SIDE, top + 22))
    return page


def draw(arguments: argparse.Namespace) -> None:
    arguments.out.mkdir(parents=True, exist_ok=True)
    rows = [["set", "number", "name", "is_true"]]
    for folder in arguments.folders:
        model = pipeline().fit(field(folder), Config(), check_names=True, cross_validate=False)
        sheet(model, indices := leading(model)).save(arguments.out / f"{folder.name}.png")
        rows += [[folder.name, str(n), model.bank[at].text, ""] for n, at in enumerate(indices, 1)]
    with (arguments.out / "to_label.csv").open("w", newline="") as table:
        csv.writer(table).writerows(rows)


def score(arguments: argparse.Namespace) -> None:
    with arguments.labels.open() as table:
        rows = list(csv.DictReader(line for line in table if not line.startswith("#")))

    def share(own: list[dict[str, str]]) -> str:
        verdicts = [row["is_true"] == "yes" for row in own]
        return f"{sum(verdicts)} of {len(verdicts)}" + (
            f" ({np.mean(verdicts):.0%})" if own else ""
        )

    def row(name: str) -> list[str]:
        own = [each for each in rows if name in ("all", each["set"])]
        sure = [each for each in own if not each["name"].startswith(LIKE)]
        return [name, share(own), share(sure)]

    names = [*dict.fromkeys(each["set"] for each in rows), "all"]
    print_rows(["set", "true of most crops", "of those that are no likeness"], map(row, names))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True)
    drawing, scoring = parts.add_parser("draw"), parts.add_parser("score")
    drawing.add_argument("folders", type=Path, nargs="+")
    drawing.add_argument("--out", type=Path, required=True)
    drawing.set_defaults(run=draw)
    scoring.add_argument("labels", type=Path, nargs="?", default=LABELS)
    scoring.set_defaults(run=score)
    arguments = parser.parse_args()
    arguments.run(arguments)
