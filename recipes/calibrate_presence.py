"""Calibrate the check of "seen" for the usual encoders, on people's labels.

    python recipes/calibrate_presence.py COCO PHOTOS [--also ENCODER...]

COCO holds `pictures/` and `labels.json`, and PHOTOS any everyday photos. Only every other COCO
picture is used, so that `benchmarks/regions.py presence` can test on the rest.
"""

import argparse
import json
import re
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import torch
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from hybridcbm import load_backbone
from hybridcbm.config import DEFAULT_BACKBONE
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import EmbeddingSpace, Encoded, Reference, centred, tensor
from hybridcbm.method.presence import CALIBRATIONS, PresenceCheck, rival_phrases, uncalibrated
from hybridcbm.runtime.files import assets_dir

THERE_FROM, FEWEST_PICTURES = 0.01, 3


def labelled(folder: Path) -> tuple[list[Path], list[str], np.ndarray]:
    """Pictures, names, and each name's share of each picture."""
    labels = json.loads((folder / "labels.json").read_bytes())
    areas: dict[str, np.ndarray] = {}
    for row, file in enumerate(sorted(labels)):
        for thing in labels[file]:
            name = re.sub(r"-(other|merged|stuff)", "", thing["name"]).replace("-", " ")
            areas.setdefault(name, np.zeros(len(labels)))[row] += thing["area"]
    names = sorted(
        name for name, own in areas.items() if (own >= THERE_FROM).sum() >= FEWEST_PICTURES
    )
    files = [folder / "pictures" / file for file in sorted(labels)]
    return files, names, np.stack([areas[name] for name in names], 1)


def encoded(embedder: Embedder, files: list[Path]) -> Encoded:
    batches = list(embedder.regions(files))
    return Encoded(
        *(
            np.concatenate(parts)
            for parts in zip(*(vars(each).values() for each in batches), strict=True)
        )
    )


def calibration(chances: torch.Tensor, areas: np.ndarray) -> np.ndarray:
    """Slope and offset. A thing that is there but tiny counts neither way."""
    is_clear = (areas >= THERE_FROM) | (areas == 0)
    margins = logit(chances.numpy())[is_clear, None]
    fitted = LogisticRegression(C=1e6).fit(margins, areas[is_clear] > 0)
    return np.array([fitted.coef_[0, 0], fitted.intercept_[0]], np.float32)


def store(references: list[tuple[EmbeddingSpace, Reference]], borrowed: dict[str, list]) -> None:
    """Write the references into `assets/`. Their rivals are in the vocabulary already."""
    arrays = {
        f"{at}.{field.name}": getattr(reference, field.name)
        for at, (_, reference) in enumerate(references)
        for field in fields(reference)
        if field.name != "rivals"
    }
    manifest = {"spaces": [space.identity for space, _ in references], "borrowed": borrowed}
    CALIBRATIONS.write(assets_dir() / "presence", manifest, {"presence": arrays})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--also", nargs="+", default=[], help="further encoders with regions")
    arguments = parser.parse_args()
    files, names, areas = labelled(arguments.coco)
    everyday = sorted(
        path for path in arguments.photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg")
    )

    references, in_spreads = [], {"whole": [], "block": []}
    for name in (DEFAULT_BACKBONE, "ViT-B/32", "RN50", *arguments.also):
        embedder = Embedder(load_backbone(name))
        photos, scenes = encoded(embedder, everyday), encoded(embedder, files[::2])
        plain, spreads = uncalibrated(rival_phrases(embedder), photos)
        check, whole = PresenceCheck(plain, embedder.phrases(names)), tensor(scenes.whole)
        blocks = centred(tensor(scenes.blocks), plain.block_centre)
        found = {
            "whole": calibration(check(whole), areas[::2]),
            "block": calibration(check(whole, blocks), areas[::2]),
        }
        print(name, found)
        for kind, spread in spreads.items():
            in_spreads[kind].append(found[kind] * (spread, 1))
        calibrated = replace(
            plain, whole_calibration=found["whole"], block_calibration=found["block"]
        )
        references.append((embedder.encoder.space, calibrated))
    print("For other encoders, in spreads:", in_spreads)
    store(references, {kind: np.mean(own, 0).tolist() for kind, own in in_spreads.items()})


if __name__ == "__main__":
    main()
