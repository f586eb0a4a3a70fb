"""The default model, regions and all, against the paper's rivals on users' photos.

DATA holds the picture sets that docs/results.md describes. Every picture is tested once, in five
grouped folds. In a fold, all methods get the same training and validation pictures, and the same
candidates from the bundled vocabulary. The rivals' fits are kept in --out.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
from fields import FIVE, field, in_folds, pipeline, print_rows

from hybridcbm import Config
from hybridcbm.method.decisions import Decisions
from hybridcbm.research.baselines import METHODS
from hybridcbm.research.study import ResultStore, Study
from hybridcbm.research.tables import summary

OURS = {"ours": "HybridCBM", "ours-whole": "HybridCBM without regions"}
TITLES = OURS | {name: method.title for name, method in METHODS.items()}


def points(study: Study, method: str) -> np.ndarray:
    """For each of the fold's test pictures, 100 if the method gets it right, and else 0."""
    if method in METHODS:
        return study.rival(method, study.config, "own")
    model = pipeline().fit(study.given, Config(regions=method == "ours"), cross_validate=False)
    test = study.given.unseen("test")
    return 100.0 * (model.logits(test).argmax(1) == test.labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--sets", nargs="+", default=FIVE, help="folders in DATA, or other paths")
    methods = "the others are compared with the first"
    parser.add_argument("--methods", nargs="+", choices=TITLES, default=list(TITLES), help=methods)
    parser.add_argument("--out", type=Path, default=Path("runs/rivals"))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)

    store, config = ResultStore(arguments.out), Config(regions=False)
    folds_by_set = [
        [
            Study(name, fold, pipeline(), store, config, Decisions())
            for fold in in_folds(field(arguments.data / name), seed=0)
        ]
        for name in arguments.sets
    ]
    found: list[list[np.ndarray]] = []

    def row(method: str) -> list[object]:
        by_set = [np.hstack([points(fold, method) for fold in folds]) for folds in folds_by_set]
        found.append(by_set)
        gaps = [[own - first] for own, first in zip(by_set, found[0], strict=True)]
        gap = "{mean:+.1f} [{low:+.1f}, {high:+.1f}]".format_map(summary(gaps, interval=True))
        accuracies = [each.mean() for each in by_set]
        return [TITLES[method], *accuracies, np.mean(accuracies), gap if found[1:] else ""]

    headings = ["method", *arguments.sets, "mean", f"less {TITLES[arguments.methods[0]]}"]
    print_rows(headings, map(row, arguments.methods))


if __name__ == "__main__":
    main()
