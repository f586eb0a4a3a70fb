"""Test accuracy against zero-shot and the linear probe, by shots and by sparsity."""

import argparse
from functools import cache

import numpy as np
from rivals import linear_probe, paired, print_table, zero_shot

from hybridcbm import Config, checkpoint
from hybridcbm.evaluation import accuracy_report, contributions
from hybridcbm.fidelity import without_class_means
from hybridcbm.fitting import Fitter, translator_of
from hybridcbm.records import Model, unit

SEEDS = (0, 1, 2)
VARIANTS = {
    "default": {},
    "NEC 30": {"nec": 30},
    "NEC 5": {"nec": 5},
    "NEC 5, ratio 0": {"nec": 5, "ratio": 0},
    "NEC 5, grounded": {"nec": 5, "grounded": True},
}


def spread_of_evidence(model: Model) -> tuple[float, float]:
    """The top concept's share of the evidence, and how alike a class's concepts are."""
    test = model.data.splits["test"]
    sizes = contributions(model, test.vectors)
    alike = np.corrcoef(model.scores(without_class_means(test)).T)
    pairs = [
        alike[np.ix_(used, used)][np.triu_indices(used.sum(), 1)]
        for used in model.head.weights != 0
    ]
    return float((sizes.max(1) / sizes.sum(1)).mean()), float(
        np.mean([np.abs(p).mean() for p in pairs if len(p)])
    )


def measure(source: str) -> None:
    stored = checkpoint.load(source)
    data, fitter = stored.data, Fitter(translator_of(stored))
    train, val, test = (data.splits[split] for split in ("train", "val", "test"))
    zero = np.array([zero_shot(data, test) == test.labels])
    most = np.bincount(train.labels).max()

    @cache
    def probe(shots: int | None, seed: int) -> np.ndarray:
        if (shots is None or shots >= most) and (shots, seed) != (None, 0):
            return probe(None, 0)
        return (
            linear_probe(train.few_shot(shots, seed), val).predict(unit(test.vectors))
            == test.labels
        )

    def right(models: list[Model]) -> np.ndarray:
        return np.array([model.logits(test.vectors).argmax(1) == test.labels for model in models])

    def mean_of(models: list[Model], key: str) -> float:
        return float(np.mean([accuracy_report(model, test)[key] for model in models]))

    print(f"{source}: zero-shot {100 * zero.mean():.1f}\n")
    rows = []
    for shots in (1, 2, 4, 8, 16):
        # The stored names were written with all training pictures in view, so they stay out.
        models = [fitter.fit(data.without_proposals(), Config(shots=shots, seed=s)) for s in SEEDS]
        ours, probes = right(models), np.array([probe(shots, seed) for seed in SEEDS])
        gaps = paired(ours, probes), paired(ours, zero)
        error = mean_of(models, "calibration_error")
        rows.append([shots, 100 * ours.mean(), 100 * probes.mean(), *gaps, error])
    print_table(["shots", "ours", "probe", "less probe", "less zero-shot", "ECE"], rows)

    rows, results = [], {}
    for name, settings in VARIANTS.items():
        models = [fitter.fit(data, Config(seed=seed, **settings)) for seed in SEEDS]
        results[name] = ours = right(models)
        top, alike = np.mean([spread_of_evidence(model) for model in models], 0)
        figures = [mean_of(models, key) for key in ("nec", "calibration_error")]
        gap = paired(ours, probe(None, 0)[None])
        rows.append([name, 100 * ours.mean(), gap, *figures, f"{top:.0%}", f"{alike:.2f}"])
    print_table(["model", "ours", "less probe", "NEC", "ECE", "top concept", "correlation"], rows)
    print(f"Probe on all of train: {100 * probe(None, 0).mean():.1f}")
    print(f"NEC 5, ratio 0.5 less ratio 0: {paired(results['NEC 5'], results['NEC 5, ratio 0'])}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="their stored embeddings are used")
    for source in parser.parse_args().models:
        measure(source)
