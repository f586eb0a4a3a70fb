"""What each number of the method buys: it is switched off, and several fields are fitted again.

Give trials as `module.NAME=VALUE`, with + between changes that belong together. No test split
is read, so settings may be chosen on these figures.
"""

import argparse
import ast
import importlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from fields import FIVE, field, in_folds, pipeline, print_rows
from regions import is_near_a_part, is_near_the_defect

from hybridcbm import Config
from hybridcbm.budgets import LEADING_REASONS
from hybridcbm.evaluation.held_out import for_choosing
from hybridcbm.explain.sights import sights
from hybridcbm.loading import load_model
from hybridcbm.model.data import TrainingData
from hybridcbm.model.decisions import Box, Decisions
from hybridcbm.model.memo import Memo
from hybridcbm.model.problem import Problem
from hybridcbm.model.trained import Model, softmax
from hybridcbm.solvers.fast.teacher import fit_teacher

TRIALS = {
    "regions": [
        "solvers.fast.refinement._RATE=0",
        "solvers.fast.refinement._OVERLAP_SCALE=0",
        "solvers.fast.discovery._ALIGNMENT_SCALE=0",
    ],
    "whole": ["solvers.fast.teacher._PROBE_STEPS=0"],
}
PLACE_CHECKS = {"tiles": is_near_the_defect, "birds": is_near_a_part}
SHOTS, WHOLE_SETS = (1, 2, None), ("CIFARs", "five sets", "misnamed")


@contextmanager
def changed(trial: str) -> Iterator[None]:
    with ExitStack() as patches:
        for change in filter(None, trial.split("+")):
            path, _, value = change.partition("=")
            module, _, name = path.rpartition(".")
            usual = getattr(importlib.import_module(f"hybridcbm.{module}"), name)
            owners = [sys.modules[f"hybridcbm.{module}"]]
            if not name.startswith("_"):  # Other modules have imported it.
                own = (each for key, each in sys.modules.items() if key.startswith("hybridcbm."))
                owners = [each for each in own if vars(each).get(name) is usual]
            for owner in owners:
                patches.enter_context(patch.object(owner, name, ast.literal_eval(value)))
        yield


def leading_boxes(model: Model) -> Iterator[tuple[Path, list[Box | None]]]:
    """The boxes of each picture's largest reasons, from the fold that held it out."""
    for (bank, head), _, pictures in for_choosing(model).trials:
        blank = np.zeros((len(bank), model.data.space.width), np.float32)
        bank = replace(bank, vectors=blank, name_vectors=blank)  # A fold keeps no meanings.
        seen = sights(replace(model, bank=bank, head=head), pictures)
        for file, sight in zip(pictures.files, seen, strict=True):
            terms = head.weights * (sight.scores - head.score_means)
            answer = (terms.sum(1) + head.bias).argmax()
            leading = np.argsort(-terms[answer])[:LEADING_REASONS].tolist()
            yield file, [sight.box(index, None) for index in leading]


def share_a_place(first: Box, second: Box) -> bool:
    """Whether what both boxes hold is over half of what either holds."""
    starts, ends = np.array([first, second]).reshape(2, 2, 2).transpose(1, 0, 2)
    both = (ends.min(0) - starts.max(0)).clip(min=0).prod()
    return bool(2 * both > (ends - starts).prod(1).sum() - both)


def with_regions(data: Path, seeds: int) -> list[object]:
    accuracies, losses, places, of_phrases, repeats = [], [], [], [], []
    for name in FIVE:
        own = replace(pipeline(), translator=None, memo=Memo(1))
        models = [own.fit(field(data / name), Config(seed=seed)) for seed in range(seeds)]
        held_out = list(map(for_choosing, models))
        accuracies.append(100 * np.mean([each.is_right.mean() for each in held_out]))
        losses += [log_loss(each.chances, each.pictures.labels) for each in held_out]
        static = own.fit(field(data / name), Config(ratio=0))
        of_phrases.append(100 * for_choosing(static).is_right.mean())
        boxed = [each for model in models for each in leading_boxes(model)]
        pairs = (pair for _, boxes in boxed for pair in combinations(filter(None, boxes), 2))
        repeats += [share_a_place(*pair) for pair in pairs]
        if is_near := PLACE_CHECKS.get(name):
            verdicts = [is_near(file, boxes[0]) for file, boxes in boxed]
            places.append(100 * np.mean([each for each in verdicts if each is not None]))
    return [
        *accuracies,
        np.mean(accuracies),
        f"{np.mean(losses):.3f}",
        np.mean(of_phrases),
        100 * np.mean(repeats),
        *places,
    ]


@torch.no_grad()
def teacher_trial(data: TrainingData, config: Config) -> tuple[float, float]:
    """The teacher's accuracy and log loss on the pictures that stand as the test split."""
    judged = data.splits["test"]
    problem = Problem.of(data, config, torch.device("cpu"), Decisions(), {})
    chances = softmax(fit_teacher(problem).logits(problem.centred(judged)).numpy())
    return 100 * (chances.argmax(1) == judged.labels).mean(), log_loss(chances, judged.labels)


def with_whole_pictures(data: Path, seeds: int) -> list[object]:
    """A model of one region answers as its teacher does, so the teacher is measured."""
    packs = [load_model(name).data for name in ("cifar10", "cifar100")]
    packs = [replace(d, splits={**d.splits, "val": d.splits["val"].take(slice(0))}) for d in packs]
    fields, cells, losses = [field(data / name) for name in FIVE], [], []
    misnamed = [replace(each, class_vectors=np.roll(each.class_vectors, 1, 0)) for each in fields]
    for sets in (packs, fields, misnamed):
        for shots in SHOTS:
            figures = [
                teacher_trial(fold, Config(shots=shots, seed=seed))
                for each in sets
                for seed in range(seeds)
                for fold in in_folds(each, seed)
            ]
            accuracy, loss = np.mean(figures, 0)
            cells.append(accuracy)
            losses.append(loss)
    return [*cells, np.mean(cells), f"{np.mean(losses):.3f}"]


def log_loss(chances: np.ndarray, labels: np.ndarray) -> float:
    return float(-np.log(chances[np.arange(len(labels)), labels] + 1e-9).mean())


PARTS = {
    "regions": (
        with_regions,
        [*FIVE, "mean", "log loss", "at ratio 0", "same place"]
        + [f"{name} placed" for name in PLACE_CHECKS],
    ),
    "whole": (
        with_whole_pictures,
        [f"{sets}, {shots or 'all'}" for sets in WHOLE_SETS for shots in SHOTS]
        + ["mean", "log loss"],
    ),
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("trials", nargs="*", help="in place of the usual ones")
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    measure, headings = PARTS[arguments.part]

    def row(trial: str) -> list[object]:
        with changed(trial):
            return [trial or "as it is", *measure(arguments.data, arguments.seeds)]

    print_rows(["change", *headings], map(row, ["", *(arguments.trials or TRIALS[arguments.part])]))
