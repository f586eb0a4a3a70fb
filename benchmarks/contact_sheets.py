"""Contact sheets on which reasons are checked by eye, and the figures from their labels.

`draw` trains on four fifths of each folder, with no phrases. For some of the other pictures it
shows the three leading reasons: each one's box, beside its crops, under its name. `score` reads
the labels, which say for each reason whether the box shows the same thing as the crops, and
whether a name that is shown is true of the box.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from fields import field, in_folds, pipeline, print_rows
from PIL import Image, ImageDraw, ImageFont, ImageOps

from hybridcbm import Config
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.method.crops import crops, cut
from hybridcbm.method.explanation import Evidence, explain, sights_of
from hybridcbm.method.trained import Model

PICTURES, REASONS, CROPS, SIDE = 12, 3, 3, 100
COLOURS = ("gold", "cyan", "hotpink")
LABELS = Path(__file__).with_name("contact_sheet_labels.csv")
FONT = ImageFont.load_default(14)


def explained(folder: Path) -> Iterator[tuple[Model, Path, str, list[Evidence]]]:
    data = next(iter(in_folds(field(folder), seed=0)))
    model, test = pipeline().fit(data, Config(), check_names=True), data.splits["test"]
    files = test.files[np.argsort(test.ranks(0), kind="stable")[:PICTURES]].tolist()
    for file, sight in zip(files, sights_of(model, files, pipeline().embedder), strict=True):
        why = explain(sight)
        yield model, file, why.class_name, list(why.reasons[:REASONS])


def strip(model: Model, file: Path, title: str, reasons: list[Evidence]) -> Image.Image:
    picture, reason_width = load_picture(file), (CROPS + 1) * SIDE + 24
    row = Image.new("RGB", (SIDE + 50 + REASONS * reason_width, SIDE + 40), "white")
    side = SIDE + 20
    row.paste(picture.resize((side, side)), (0, 18))
    pen = ImageDraw.Draw(row)
    pen.text((0, 0), title, "black", FONT)
    for at, (each, colour) in enumerate(zip(reasons, COLOURS, strict=False)):
        left = SIDE + 50 + at * reason_width
        if each.box:
            pen.rectangle(
                np.add(np.multiply(each.box, side), (0, 18, 0, 18)).tolist(), None, colour, 2
            )
        pen.text((left, 0), "-" if each.concept.is_unnamed else each.concept.text, "black", FONT)
        here = ImageOps.expand(cut(picture, each.box).resize((SIDE - 6, SIDE - 6)), 3, colour)
        row.paste(here, (left, 18))
        for number, crop in enumerate(crops(model, each.index, None, CROPS), 1):
            row.paste(crop.resize((SIDE - 2, SIDE - 2)), (left + 6 + number * SIDE, 18))
    return row


def draw(arguments: argparse.Namespace) -> None:
    arguments.out.mkdir(parents=True, exist_ok=True)
    rows = [["set", "number", "picture", "reason", "name", "same_as_crops", "name_is_true"]]
    for folder in arguments.folders:
        strips = []
        for number, (model, file, answer, reasons) in enumerate(explained(folder), 1):
            strips.append(np.asarray(strip(model, file, f"{number} {answer}", reasons)))
            names = ("" if each.concept.is_unnamed else each.concept.text for each in reasons)
            rows += [
                [folder.name, number, file.name, at, name, "", ""]
                for at, name in enumerate(names, 1)
            ]
        Image.fromarray(np.concatenate(strips)).save(arguments.out / f"{folder.name}.png")
    with (arguments.out / "to_label.csv").open("w", newline="") as table:
        csv.writer(table).writerows(rows)


def score(arguments: argparse.Namespace) -> None:
    with arguments.labels.open() as table:
        rows = list(csv.DictReader(line for line in table if not line.startswith("#")))

    def share(own: list[dict[str, str]], column: str) -> str:
        verdicts = [row[column] == "yes" for row in own if row[column]]
        return f"{sum(verdicts)} of {len(verdicts)}" + (
            f" ({np.mean(verdicts):.0%})" if verdicts else ""
        )

    sets = {
        name: [row for row in rows if row["set"] == name]
        for name in dict.fromkeys(r["set"] for r in rows)
    }
    figures = (
        [name, share(own, "same_as_crops"), share(own, "name_is_true")]
        for name, own in (sets | {"all": rows}).items()
    )
    print_rows(["set", "the box shows what the crops show", "the name is true of the box"], figures)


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
