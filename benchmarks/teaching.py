"""What teaching gives: concepts from examples and from a table, and labels that are asked for.

DATA holds `blood` (`pictures/CLASS/` and WBCAtt's `attributes.csv`) and `birds`
(`pictures/{train,val,test}/CLASS/`). Other sets of class folders may be given with --more.
"""

import argparse
import csv
import logging
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from hybridcbm import Config
from hybridcbm.config import DEFAULT_BACKBONE
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.concept_labels import read_concept_labels
from hybridcbm.data.readers.source import DataSource
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.registry import EncoderCache
from hybridcbm.language.translator.model import find_translator
from hybridcbm.method.accuracy import accuracy_of
from hybridcbm.method.data import TrainingData
from hybridcbm.method.held_out import for_the_figure
from hybridcbm.method.lessons import chance_of
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.presence import SEEN_FROM
from hybridcbm.method.trained import Model
from hybridcbm.method.zero_shot import zero_shot_model
from hybridcbm.workbench import sorting, teaching
from hybridcbm.workbench.evaluation.corrections import correction_curve

# Each is true of a cell whose value starts so. The two granule columns agree, so one is used.
ATTRIBUTES = {
    "cell_size": "big",
    "cell_shape": "irregular",
    "nucleus_shape": "segmented",
    "nuclear_cytoplasmic_ratio": "high",
    "chromatin_density": "loosely",
    "cytoplasm_vacuole": "yes",
    "cytoplasm_texture": "frosted",
    "cytoplasm_colour": "light blue",
    "granule_colour": "red",
    "granularity": "yes",
}
EXAMPLES, RANDOM_LABELS, A_ROUND = 8, 80, 10


@cache
def embedder() -> Embedder:
    return Embedder(EncoderCache().for_new_model(DEFAULT_BACKBONE, "cpu", "fast", []))


def dataset_in(folder: Path) -> Dataset:
    listing = DataSource([str(folder)]).read()
    return Dataset.of(listing, classes_of(listing, None), Config())


@cache
def prepared(folder: Path) -> TrainingData:
    return Pipeline(load_embedder=embedder).prepare(dataset_in(folder), Config())[0]


def attributes_of(pictures: FeatureSet, blood: Path) -> dict[str, np.ndarray]:
    with (blood / "attributes.csv").open(encoding="utf-8") as file:
        rows = {Path(row["file"]).name: row for row in csv.DictReader(file)}
    return {
        f"{name}: {value}": np.array([rows[f.name][name].startswith(value) for f in pictures.files])
        for name, value in ATTRIBUTES.items()
    }


def draw_examples(has_it: np.ndarray, seed: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    return [rng.choice(np.flatnonzero(side), EXAMPLES, replace=False) for side in (has_it, ~has_it)]


def area_within_classes(has_it: np.ndarray, chances: np.ndarray, labels: np.ndarray) -> float:
    """Over the pairs of one class in which one cell has it and the other does not."""
    is_pair = has_it[:, None] & ~has_it & (labels[:, None] == labels)
    wins = (1 + np.sign(chances[:, None] - chances)) / 2
    return float(wins[is_pair].mean()) if is_pair.any() else np.nan


def from_examples(blood: Path, draws: int) -> None:
    pipeline, data = Pipeline(load_embedder=embedder), prepared(blood / "pictures")
    model, cells = pipeline.fit(data, Config(), cross_validate=False), data.splits["train"]
    print("| attribute | area on the other cells | within classes | area that it reports |")
    print("|---|---|---|---|")
    rows, seen = [], []
    for name, has_it in attributes_of(cells, blood).items():
        figures = []
        for seed in range(draws):
            sides = draw_examples(has_it, seed)
            taught = teaching.taught(pipeline, model, name, *(cells.files[each] for each in sides))
            index = taught.bank.texts.index(name)
            others = ~np.isin(cells.groups, cells.groups[np.concatenate(sides)])
            chances = chance_of(taught.bank[index], taught.scores(cells.take(others))[:, index])
            area = roc_auc_score(has_it[others], chances)
            within = area_within_classes(has_it[others], chances, cells.labels[others])
            figures.append([area, within, taught.bank[index].fidelity])
            seen += has_it[others][chances >= SEEN_FROM].tolist()
        rows.append(np.mean(figures, 0))
        print(f"| {name} |", *(f"{each:.3f} |" for each in rows[-1]), flush=True)
    print("| mean |", *(f"{each:.3f} |" for each in np.nanmean(rows, 0)))
    print(f"Of the attributes marked as seen, {np.mean(seen):.0%} are true.")


def from_the_table(blood: Path, draws: int) -> None:
    pipeline, dataset = Pipeline(load_embedder=embedder), dataset_in(blood / "pictures")
    labels = read_concept_labels(blood / "attributes.csv", dataset.listing)
    data, decisions = pipeline.prepare(replace(dataset, answers=labels), Config(ratio=0))
    print("| seed | accuracy | the probe's | 5 concepts corrected | all corrected |")
    print("|---|---|---|---|---|")
    rows = []
    for seed in range(draws):
        model = pipeline.fit(data, Config(ratio=0, seed=seed), decisions)
        accuracy = accuracy_of(model)
        curve = correction_curve(for_the_figure(model), model.decisions).accuracies
        rows.append([accuracy.accuracy, accuracy.probe, curve[5], curve[-1]])
        print(f"| {seed} |", *(f"{each:.1f} |" for each in rows[-1]), flush=True)
    print("| mean |", *(f"{each:.1f} |" for each in np.mean(rows, 0)))


def speed(blood: Path, draws: int) -> None:
    """Both start from a fitted model with its folds, as in the app. Times are the processor's."""
    data = prepared(blood / "pictures")
    pipeline = Pipeline(find_translator(data.space, None), load_embedder=embedder)
    model, cells = pipeline.fit(data, Config()), data.splits["train"]
    name, has_it = next(iter(attributes_of(cells, blood).items()))
    embedder().phrases([name])
    seconds = []
    for seed in range(draws):
        sides = [cells.files[each] for each in draw_examples(has_it, seed)]
        started = time.process_time()
        teaching.taught(pipeline, model, name, *sides)
        between = time.process_time()
        pipeline.retrain(model, Config(ratio=(0.3, 0.7)[seed % 2]))
        seconds.append([between - started, time.process_time() - between])
    taught, slid = np.median(seconds, 0)
    print(f"Teaching takes {taught:.2f} s and the slider {slid:.2f} s: {taught / slid:.2f} times.")


def fitted_to(data: TrainingData, labelled: FeatureSet) -> tuple[Model, np.ndarray]:
    """A model of the classes that have a label so far, and which classes those are."""
    classes, labels = np.unique(labelled.labels, return_inverse=True)
    place = {label: at for at, label in enumerate(classes.tolist())}
    owners = [tuple(place[k] for k in own if k in place) for own in data.candidates.classes]
    phrases = replace(data.candidates, classes=tuple(owners))
    nothing = labelled.take(slice(0))
    data = replace(
        data,
        class_names=tuple(data.class_names[k] for k in classes),
        class_codes=(),
        class_ids=(),
        class_vectors=data.class_vectors[classes],
        candidates=phrases.take([at for at, own in enumerate(owners) if own]),
        suggested=tuple(range(len(classes))),
        splits={"train": replace(labelled, labels=labels), "val": nothing, "test": nothing},
    )
    return Pipeline().fit(data, Config(), cross_validate=False), classes


def pile_and_test(data: TrainingData, seed: int) -> tuple[FeatureSet, FeatureSet]:
    """With no test split, a third is held out. Of a larger pile, each draw sees three quarters."""
    train = data.splits["train"]
    if len(data.splits["test"]):
        return train.take(train.folds(4, seed) != 0), data.unseen("test")
    is_test = train.folds(3, seed) == 0
    return train.take(~is_test), train.take(is_test)


def learning_curve(data: TrainingData, seed: int) -> tuple[list[float], float]:
    """The accuracy after each list of labels, from class names alone; and that of random labels."""
    pile, test = pile_and_test(data, seed)

    def learn(rows: list[int]) -> tuple[Model, float]:
        model, classes = fitted_to(data, pile.take(np.array(rows)))
        return model, 100 * float((classes[model.logits(test).argmax(1)] == test.labels).mean())

    no_pictures = replace(data, splits=dict.fromkeys(data.splits, pile.take(slice(0))))
    names_alone = zero_shot_model(replace(no_pictures, projection=None), Config(), embedder())
    model, rows, accuracies = names_alone, [], []
    while len(rows) < RANDOM_LABELS:
        seen = sorting.Pile(model, list(pile.files), pile.ids, pile.vectors, model.scores(pile))
        rows += sorting.to_label_next(seen, A_ROUND)
        model, accuracy = learn(rows)
        accuracies.append(accuracy)
    lots = np.random.default_rng(seed).permutation(len(pile))
    return accuracies, learn(lots[:RANDOM_LABELS].tolist())[1]


def labels_needed(folder: Path, draws: int) -> None:
    """Where the mean curve over the draws first reaches the mean of the random labels."""
    curves, at_random = zip(
        *(learning_curve(prepared(folder), s) for s in range(draws)), strict=True
    )
    curve, goal = np.mean(curves, 0), float(np.mean(at_random))
    counts = A_ROUND * np.arange(1, len(curve) + 1)
    print(f"{folder}: {RANDOM_LABELS} random labels give {goal:.1f}%. Those asked for give")
    print("  " + ", ".join(f"{n}: {own:.1f}" for n, own in zip(counts, curve, strict=True)))
    enough = counts[curve >= goal]
    print(f"  Labels needed: {enough[0] if len(enough) else f'over {RANDOM_LABELS}'}", flush=True)


def main() -> None:
    on_blood = {"examples": from_examples, "table": from_the_table, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*on_blood, "labels"])
    parser.add_argument("--more", nargs="+", type=Path, default=[], help="for `labels`")
    parser.add_argument("--draws", type=int, default=10)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in arguments.only or [*on_blood, "labels"]:
        if name in on_blood:
            on_blood[name](arguments.data / "blood", arguments.draws)
            continue
        for folder in (
            *(arguments.data / s / "pictures" for s in ("blood", "birds")),
            *arguments.more,
        ):
            labels_needed(folder, arguments.draws)


if __name__ == "__main__":
    main()
