"""Whether a reason's box lies on the thing, by people's labels and by hiding it."""

import csv
from functools import cache
from pathlib import Path

import numpy as np
from fields import pipeline
from PIL import Image, ImageFilter
from scipy import ndimage

from hybridcbm.encoders.pictures import load_picture
from hybridcbm.method.decisions import Box
from hybridcbm.method.explanation import Evidence
from hybridcbm.method.trained import Model

NEAR_A_DEFECT, NEAR_A_PART, NEAR_THE_CELL = 0.07, 0.12, 0.25


def centre(box: Box | None) -> np.ndarray:
    """A reason with no box is near nothing."""
    return np.reshape(box, (2, 2)).mean(0) if box else np.full(2, np.inf)


def is_near_the_defect(file: Path, box: Box | None) -> bool | None:
    path = file.parents[2] / "masks" / file.parent.name / f"{file.stem}.png"
    if not path.is_file() or not (mask := np.asarray(Image.open(path).convert("L")) > 127).any():
        return None
    if box is None:
        return False
    gaps = ndimage.distance_transform_edt(~mask, sampling=1 / np.array(mask.shape))
    column, row = (centre(box) * mask.shape[::-1]).astype(int)
    return bool(gaps[row, column] <= NEAR_A_DEFECT)


@cache
def labelled_parts(folder: Path) -> dict[str, list[tuple[float, float]]]:
    parts: dict[str, list[tuple[float, float]]] = {}
    with (folder / "parts.csv").open() as table:
        for row in (row for row in csv.DictReader(table) if row["visible"] == "1"):
            place = float(row["x"]), float(row["y"])
            parts.setdefault(Path(row["picture"]).name, []).append(place)
    return parts


def is_near_a_part(file: Path, box: Box | None) -> bool:
    folder = next(each for each in file.parents if (each / "parts.csv").is_file())
    gaps = np.linalg.norm(labelled_parts(folder)[file.name] - centre(box), axis=1)
    return bool(gaps.min() <= NEAR_A_PART)


def hidden(picture: Image.Image, box: np.ndarray) -> Image.Image:
    """With the box blurred beyond recognition."""
    edges = tuple((box * (picture.size * 2)).round().astype(int).tolist())
    covered = picture.copy()
    covered.paste(
        picture.filter(ImageFilter.GaussianBlur(max(picture.size) / 6)).crop(edges), edges
    )
    return covered


def is_on_the_cell(_: Path, box: Box | None) -> bool:
    return bool(np.linalg.norm(centre(box) - 0.5) <= NEAR_THE_CELL)


def hiding_counts(model: Model, file: Path, evidence: Evidence, rng: np.random.Generator) -> bool:
    """Whether hiding the box lowers the score more than hiding any of three other places."""
    if evidence.box is None:
        return False
    box = np.array(evidence.box)
    size = box[2:] - box[:2]
    corners = rng.random((200, 2)) * (1 - size)
    overlaps = (size - np.abs(corners - box[:2])).clip(min=0).prod(1)
    others = np.tile(corners[np.argsort(overlaps, kind="stable")[:3]], 2) + np.r_[0, 0, size]
    (encoded,) = pipeline().embedder.regions(
        [hidden(load_picture(file), e) for e in (box, *others)]
    )
    here, *elsewhere = model.scores(encoded)[:, evidence.index]
    return bool(here < min(elsewhere))


ON_THE_THING = {"birds": is_near_a_part, "blood": is_on_the_cell, "tiles": is_near_the_defect}
