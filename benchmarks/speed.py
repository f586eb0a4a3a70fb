"""The fast solver against the paper's and scikit-learn's."""

import argparse
import time
from unittest.mock import patch

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from synthetic import synthetic
from timing import timed

from hybridcbm import Config
from hybridcbm.data.pipeline import Pipeline, translator_of
from hybridcbm.method.data import TrainingData
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.trained import Model
from hybridcbm.method.training import Objective
from hybridcbm.runtime.processes import Runtime
from hybridcbm.store.loading import load_model


def accuracy(model: Model, pictures: FeatureSet) -> float:
    return 100 * float((model.logits(pictures).argmax(1) == pictures.labels).mean())


def fitted(data: TrainingData, config: Config, device: torch.device, translator=None) -> Model:
    """By a new pipeline, which has none of an earlier fit's work to reuse."""
    return Pipeline(translator, Runtime(device=device)).fit(data, config)


def against_paper(source: str, device: torch.device) -> None:
    stored = load_model(source)
    data, translator = stored.data, translator_of(stored)
    history, validate = [], Objective.validate

    def recording(task: Objective) -> float:
        history.append((validate(task), time.perf_counter()))
        return history[-1][0]

    recipe = Config(solver="paper", alpha=2, beta=0.1, margin=0.85, score_scale=0.1)
    with patch.object(Objective, "validate", recording):
        started = time.perf_counter()
        whole, paper = timed(lambda: fitted(data, recipe, device, translator), 1)
    # The whole part of a score counts right answers, so this is when it first had the most.
    to_best = max(history, key=lambda entry: int(entry[0]))[1] - started
    seconds, fast = timed(lambda: fitted(data, Config(), device, translator), 5)
    for name, model in (("paper", paper), ("fast", fast)):
        val, test = (accuracy(model, data.splits[split]) for split in ("val", "test"))
        print(f"{name}: validation {val:.1f}, test {test:.1f}")
    print(f"paper: {to_best:.0f} s to its best, {whole:.0f} s in all; fast: {seconds:.2f} s")
    print(f"fast takes {to_best / seconds:.0f} times less")


def against_scikit_learn(device: torch.device) -> None:
    large, small = synthetic(50_000, 100), synthetic(5_000, 100)
    train, val, test = (large.splits[split] for split in ("train", "val", "test"))
    seconds, model = timed(lambda: fitted(large, Config(), device))
    rows = train.vectors.astype(np.float32)
    fits = [
        timed(lambda c=c: LogisticRegression(C=c, max_iter=1000).fit(rows, train.labels), 1)
        for c in (0.03, 0.3)
    ]
    theirs, probe = max(fits, key=lambda fit: fit[1].score(val.vectors, val.labels))
    print(f"50,000 embeddings: {seconds:.1f} s and {accuracy(model, test):.1f}%", end="; ")
    print(f"scikit-learn {theirs:.1f} s and {100 * probe.score(test.vectors, test.labels):.1f}%")
    print(f"ours takes {seconds / theirs:.2f} times as long")
    tenth = timed(lambda: fitted(small, Config(), device))[0]
    print(f"ten times the pictures take {seconds / tenth:.1f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paper", metavar="MODEL", help="also run the paper solver on its data")
    arguments = parser.parse_args()
    for device in map(torch.device, ("cpu", "cuda")):
        if device.type == "cuda" and not torch.cuda.is_available():
            print("CUDA: skipped, there is none")
            continue
        print(
            torch.cuda.get_device_name()
            if device.type == "cuda"
            else f"CPU, {torch.get_num_threads()} threads"
        )
        against_scikit_learn(device)
        if arguments.paper:
            against_paper(arguments.paper, device)


if __name__ == "__main__":
    main()
