"""How well "seen" agrees with people's labels: python benchmarks/presence.py DATA"""

import argparse
import csv
import sys
from pathlib import Path

import numpy as np
from fields import field, pipeline, print_rows
from sklearn.metrics import average_precision_score

from hybridcbm import Config, HybridCBM
from hybridcbm.method.presence import SEEN_FROM

sys.path.append(str(Path(__file__).resolve().parents[1] / "recipes"))
from calibrate_presence import THERE_FROM, labelled

BLOOD = {
    "segmented nucleus": ("nucleus_shape", "segmented-bilobed", "segmented-multilobed"),
    "round nucleus": ("nucleus_shape", "unsegmented-round"),
    "big cell": ("cell_size", "big"),
    "irregular cell shape": ("cell_shape", "irregular"),
    "vacuoles in the cytoplasm": ("cytoplasm_vacuole", "yes"),
    "red granules": ("granule_colour", "red"),
    "purple granules": ("granule_colour", "purple"),
    "blue cytoplasm": ("cytoplasm_colour", "blue"),
    "frosted cytoplasm": ("cytoplasm_texture", "frosted"),
    "loose chromatin": ("chromatin_density", "loosely"),
    "granular cytoplasm": ("granularity", "yes"),
}


def presence(arguments: argparse.Namespace) -> None:
    files, names, areas = labelled(arguments.data / "coco")
    chances = HybridCBM.from_pretrained("cifar100").presence(files, names)
    rows = []
    for title, part in (("not calibrated on", slice(1, None, 2)), ("all", slice(None))):
        is_clear = (areas[part] >= THERE_FROM) | (areas[part] == 0)
        is_there, own = areas[part][is_clear] > 0, chances[part][is_clear]
        seen = own >= SEEN_FROM
        figures = 100 * is_there[seen].mean(), 100 * seen[is_there].mean()
        rows.append([title, f"{average_precision_score(is_there, own):.3f}", *figures])
    print_rows(
        [
            f"COCO's pictures, {len(names)} names",
            "average precision",
            "seen is right",
            "share seen",
        ],
        rows,
    )

    data = field(arguments.data / "blood")
    with (arguments.data / "blood" / "attributes.csv").open() as table:
        cells = {Path(row["file"]).name: row for row in csv.DictReader(table)}
    files = list(data.splits["train"].files)
    is_true = np.array(
        [[cells[f.name][column] in values for column, *values in BLOOD.values()] for f in files]
    )
    model = HybridCBM._of(pipeline().fit(data, Config()))
    seen = model.presence(files, list(BLOOD)) >= SEEN_FROM
    print(f"\nBlood attributes marked seen: {seen.sum()} of {seen.size}")
    print(f"Of those, true: {(seen & is_true).sum()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    presence(parser.parse_args())
