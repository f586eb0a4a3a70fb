"""Cross-validation on training and validation pictures, which is how settings are chosen.

Each variant sets constants of the package, such as `solvers.fast.teacher._FOLDS=2`, with
semicolons between several. No test picture is read.
"""

import argparse
import ast
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
from claims import Attributes
from packs import stored_data
from rivals import print_table

from hybridcbm.concepts.candidates import Candidates
from hybridcbm.config import Config
from hybridcbm.data.dataset import StoredDataset
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.registry import load_backbone
from hybridcbm.evaluation.reports import absences, accuracy, names_report
from hybridcbm.model.data import FeatureSet, TrainingData
from hybridcbm.model.trained import softmax
from hybridcbm.pipeline import Pipeline
from hybridcbm.translator.model import Translator

FOLDS = 5


def folds(data: TrainingData, seed: int) -> Iterator[TrainingData]:
    """Each has a fifth of the pictures in place of the test split."""
    seen = [data.splits[name] for name in ("train", "val")]
    pool = FeatureSet(*(np.concatenate([vars(s)[k] for s in seen]) for k in ("vectors", "labels")))
    for fold in range(FOLDS):
        is_held = (pool.ranks(seed) + pool.labels) % FOLDS == fold
        held, rest = (pool.take(np.flatnonzero(rows)) for rows in (is_held, ~is_held))
        is_val = rest.ranks(seed) < np.round(0.15 * np.bincount(rest.labels))[rest.labels]
        val, train = (rest.take(np.flatnonzero(rows)) for rows in (is_val, ~is_val))
        yield replace(data, splits={"train": train, "val": val, "test": held})


def measure(data: TrainingData, settings: dict, seeds: int, facts: Attributes | None) -> list[str]:
    """Accuracy, log loss, names-only accuracy, absences and, with `facts`, true claims."""
    pipeline, figures, claims = (
        Pipeline(Translator.from_pretrained(), load_embedder=embedder),
        [],
        [],
    )
    for seed in range(seeds):
        config = Config(seed=seed, **settings)
        for fold in folds(data.without_proposals(), seed):
            suggest_again = Candidates({}, []) if fold.suggested else None
            model = pipeline.train(StoredDataset(fold, suggest_again), config, check_names=False)
            held = fold.splits["test"]
            chances = softmax(model.logits(held.vectors))[np.arange(len(held)), held.labels]
            names_only = names_report(model, held)["names_only_accuracy"]
            figures.append(
                [accuracy(model, held), -np.log(chances).mean(), names_only, absences(model, held)]
            )
            claims += facts.of_top_weights(model) if facts else []
    true = [f"{np.mean(claims):.0%} of {len(claims) / len(figures):.0f}"] if claims else []
    return ["{:.2f} {:.3f} {:.1f} {:.0f}%".format(*np.mean(figures, 0)), *true]


@cache
def embedder() -> Embedder:
    return Embedder(load_backbone())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", help="models or packs")
    parser.add_argument("--variants", nargs="+", default=[""])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--settings", type=ast.literal_eval, default={}, help="fields of Config")
    arguments = parser.parse_args()
    sets = {name: stored_data(name) for name in arguments.data}
    facts = {name: Path(name) / "attributes.csv" for name in sets}

    def row(variant: str) -> list[object]:
        with ExitStack() as stack:
            for name, _, value in (each.partition("=") for each in variant.split(";") if each):
                stack.enter_context(patch(f"hybridcbm.{name}", ast.literal_eval(value)))
            cells = [
                measure(
                    data,
                    arguments.settings,
                    arguments.seeds,
                    Attributes(facts[name]) if facts[name].is_file() else None,
                )
                for name, data in sets.items()
            ]
        return [variant or "as it is", *(", ".join(cell) for cell in cells)]

    print_table(["accuracy, log loss, names only, absences", *sets], map(row, arguments.variants))


if __name__ == "__main__":
    main()
