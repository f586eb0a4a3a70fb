"""Put pictures beside their reasons, to be labelled by looking, and score the labels.

The first run writes the sheets, on which the reasons are shuffled and unmarked, and `reasons.csv`.
Fill its `visible` column with 1 or 0, and its `absurd` column with 1 where a reason is off the
subject. The next run prints the figures.
"""

import argparse
import csv
import random
import textwrap
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from hybridcbm import HybridCBM
from hybridcbm.data.readers.trees import read_tree
from hybridcbm.encoders.pictures import load_picture

LEADING, ACROSS, DOWN, WIDTH, HEIGHT, SIDE = 3, 3, 4, 400, 300, 200


def reasons_of(model: HybridCBM, pictures: list) -> list[list[dict]]:
    """For each picture, its leading reasons and all that are marked as seen."""
    rng, found = random.Random(0), []
    for number, (picture, why) in enumerate(zip(pictures, model.explain(pictures), strict=True), 1):
        rows = [
            {"number": number, "picture": picture.name, "class": why.class_name}
            | {"phrase": each.concept.text, "rank": rank, "seen": int(bool(each.seen))}
            | {"unnamed": int(each.concept.is_unnamed), "visible": "", "absurd": ""}
            for rank, each in enumerate(why.reasons, 1)
            if rank <= LEADING or each.seen
        ]
        found.append(rng.sample(rows, len(rows)))
    return found


def draw(pictures: list, reasons: list[list[dict]], folder: Path) -> None:
    font, count = ImageFont.load_default(14), ACROSS * DOWN
    for start in range(0, len(pictures), count):
        sheet = Image.new("RGB", (ACROSS * WIDTH, DOWN * HEIGHT), "white")
        for at, rows in enumerate(reasons[start : start + count]):
            left, top = at % ACROSS * WIDTH, at // ACROSS * HEIGHT
            picture = ImageOps.contain(load_picture(pictures[start + at]), (SIDE + 30, HEIGHT - 10))
            sheet.paste(picture, (left, top))
            lines = [f"#{start + at + 1}"]
            for order, row in enumerate(rows, 1):
                lines += textwrap.wrap(f"{order} {row['phrase']}", 23, subsequent_indent="   ")
            ImageDraw.Draw(sheet).text((left + SIDE + 34, top), "\n".join(lines), "black", font)
        sheet.save(folder / f"sheet-{start // count + 1}.png")


def score(table: Path) -> None:
    with table.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    leading = [row for row in rows if int(row["rank"]) <= LEADING]
    seen = [row for row in rows if row["seen"] == "1"]
    for title, some, column in (
        ("Leading reasons that are visible", leading, "visible"),
        ("Leading reasons that are absurd or off the subject", leading, "absurd"),
        ("Leading reasons that are unnamed", leading, "unnamed"),
        ("Reasons marked seen that are visible", seen, "visible"),
    ):
        marks = [row[column] == "1" for row in some]
        print(f"{title}: {sum(marks)} of {len(marks)} ({np.mean(marks):.0%})")
    print(f"Marked seen, a picture: {len(seen) / len({row['number'] for row in rows}):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("pictures", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    if (table := arguments.out / "reasons.csv").exists():
        score(table)
        return
    pictures = list(read_tree(arguments.pictures).pictures.values())
    reasons = reasons_of(HybridCBM.from_pretrained(arguments.model), pictures)
    arguments.out.mkdir(parents=True, exist_ok=True)
    draw(pictures, reasons, arguments.out)
    with table.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, reasons[0][0].keys())
        writer.writeheader()
        writer.writerows(row for rows in reasons for row in rows)


if __name__ == "__main__":
    main()
