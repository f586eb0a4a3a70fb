"""Pictures of several classes (`voc`), and small things in large pictures (`signs`).

Each picture is judged by a fold that never saw it. DATA holds the two sets, each with the boxes
that its labellers drew in `boxes.csv`.
"""

import argparse
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from fields import field, pipeline, print_rows

from hybridcbm import Config
from hybridcbm.method.accuracy import accuracy_of, held_out_for_accuracy
from hybridcbm.method.explanation import explain, sights
from hybridcbm.method.trained import Model

NEAR = 0.04


def gaps_to_the_boxes(model: Model, folder: Path) -> Iterator[float]:
    """For each true label: how far its largest reason's centre is from that label's boxes."""
    table = pd.read_csv(folder / "boxes.csv")
    table["name"] = table["picture"].map(lambda path: Path(path).name)
    boxes = table.groupby(["name", "label"])[["left", "top", "right", "bottom"]]
    for fit, _, pictures in held_out_for_accuracy(model).trials:
        blank = np.zeros((len(fit.bank), model.data.space.width), np.float32)
        bank = replace(fit.bank, vectors=blank, name_vectors=blank)
        fold = replace(model, bank=bank, head=fit.head)
        truth = pictures.truth(len(model.data.class_names))
        for file, own, sight in zip(pictures.files, truth, sights(fold, pictures), strict=True):
            for label in np.flatnonzero(own).tolist():
                largest = max(explain(sight, label=label).evidence, key=lambda e: e.contribution)
                centre = np.reshape(largest.box, (2, 2)).mean(0)
                edges = boxes.get_group((Path(file).name, model.data.class_codes[label])).to_numpy()
                yield np.maximum(edges[:, :2] - centre, centre - edges[:, 2:]).max(1).min()


def figures(folder: Path, tiles: int | None, seeds: int) -> list[object]:
    data, rows = field(folder, tiles=tiles), []
    for seed in range(seeds):
        model = pipeline().fit(data, Config(seed=seed))
        found, gaps = accuracy_of(model), np.array(list(gaps_to_the_boxes(model, folder)))
        if data.is_multi_label:
            own = found.probe_mean_average_precision, found.mean_average_precision
            rows.append([*own, 100 * np.mean(gaps <= 0)])
        else:
            rows.append([found.probe, found.accuracy, 100 * np.mean(gaps <= NEAR)])
    return [folder.name, data.tiles, *np.mean(rows, 0)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("sets", nargs="*", default=["voc", "signs"])
    parser.add_argument("--tiles", type=int, help="default: as training chooses")
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    headings = ["set", "tiles", "probe", "HybridCBM", "largest reason on the thing"]
    rows = (figures(arguments.data / e, arguments.tiles, arguments.seeds) for e in arguments.sets)
    print_rows(headings, rows)
