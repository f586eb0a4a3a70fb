"""Test accuracy against the linear probe by sparsity, and calibration."""

import argparse

import numpy as np
from rivals import linear_probe, paired, print_table, scikit_learns_probe

from hybridcbm import Config
from hybridcbm.evaluation.reports import accuracy_report, contributions
from hybridcbm.model.fidelity import without_class_means
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline
from hybridcbm.store import checkpoint
from hybridcbm.translator.model import translator_of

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
    data, pipeline = stored.data, Pipeline(translator_of(stored))
    test, (probe, strength) = data.splits["test"], linear_probe(data)
    theirs = scikit_learns_probe(data, strength, "train")
    print(f"{source}: probe {100 * probe.mean():.2f}; scikit-learn's {100 * theirs.mean():.2f}")

    def right(models: list[Model]) -> np.ndarray:
        return np.array([model.logits(test.vectors).argmax(1) == test.labels for model in models])

    def mean_of(models: list[Model], key: str) -> float:
        return float(np.mean([accuracy_report(model, test)[key] for model in models]))

    for shots in (1, 4):
        # The stored names were written with all training pictures in view, so they stay out.
        models = [
            pipeline.fit(data.without_proposals(), Config(shots=shots, seed=s)) for s in SEEDS
        ]
        print(f"ECE at {shots} a class: {mean_of(models, 'calibration_error'):.1f}")

    rows, results = [], {}
    for name, settings in VARIANTS.items():
        models = [pipeline.fit(data, Config(seed=seed, **settings)) for seed in SEEDS]
        results[name] = ours = right(models)
        top, alike = np.mean([spread_of_evidence(model) for model in models], 0)
        figures = [mean_of(models, key) for key in ("nec", "calibration_error")]
        gap = paired(ours, probe)
        rows.append([name, 100 * ours.mean(), gap, *figures, f"{top:.0%}", f"{alike:.2f}"])
    print_table(["model", "ours", "less probe", "NEC", "ECE", "top concept", "correlation"], rows)
    print(f"NEC 5, ratio 0.5 less ratio 0: {paired(results['NEC 5'], results['NEC 5, ratio 0'])}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="their stored embeddings are used")
    for source in parser.parse_args().models:
        measure(source)
