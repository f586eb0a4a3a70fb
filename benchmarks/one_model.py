"""The default model's accuracy, places, names and cost, with no phrase list.

DATA holds the picture sets that docs/results.md describes. Every picture is judged by a model that
never saw it, in five grouped folds that are drawn twice.
"""

import argparse
import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from fields import FIVE, field, in_folds, pipeline, print_rows
from places import ON_THE_THING, hiding_counts

from hybridcbm import Config
from hybridcbm.data.embedding import embed_pictures
from hybridcbm.encoders.space import directions, unit
from hybridcbm.method.accuracy import accuracy_of, held_out_for_accuracy
from hybridcbm.method.explanation import Evidence, explain, sights
from hybridcbm.method.problem import FOLDS
from hybridcbm.method.selection import restates_class
from hybridcbm.method.trained import SURE_FROM, Fold, Model, softmax
from hybridcbm.runtime.cache import Memo
from hybridcbm.store.checkpoint import load_model

HIDDEN_A_SET = 40
STRANGERS = ("animals", "birds", "coffee", "coco/pictures", "grocery", "tiles/pictures")


@cache
def fold_models(folder: Path, config: Config, seeds: int) -> list[Model]:
    """The folds' own folds would set only how sure a model is, and are left out."""
    return [
        pipeline().fit(data, replace(config, seed=seed), cross_validate=False)
        for seed in range(seeds)
        for data in in_folds(field(folder), seed)
    ]


def percent_right(models: list[Model]) -> float:
    tests = [(model, model.data.splits["test"]) for model in models]
    return 100 * float(np.concatenate([m.logits(t).argmax(1) == t.labels for m, t in tests]).mean())


def largest_reasons(models: list[Model]) -> Iterator[tuple[Model, Path, Evidence]]:
    for model in models:
        test = model.data.splits["test"]
        for file, sight in zip(test.files, sights(model, test), strict=True):
            yield model, file, max(explain(sight).evidence, key=lambda each: each.contribution)


def on_the_thing(data: Path, config: Config, seeds: int) -> list[float]:
    shares = []
    for name, test in ON_THE_THING.items():
        reasons = largest_reasons(fold_models(data / name, config, seeds))
        verdicts = [test(file, why.box) for _, file, why in reasons]
        shares.append(100 * float(np.mean([each for each in verdicts if each is not None])))
    return shares


def only_restates(model: Model, evidence: Evidence) -> bool:
    name = directions(model.bank.name_vectors[[evidence.index]], model.data.reference)
    label = evidence.concept.classes[0]
    return evidence.concept.is_class_name or bool(
        restates_class(pipeline().problem(model), label, name)
    )


def accuracy(arguments: argparse.Namespace) -> None:
    def row(name: str) -> list[object]:
        models = fold_models(arguments.data / name, Config(), arguments.seeds)
        # The probe's strength is chosen on each fold's own folds, whose fits it does not look at.
        tested = [(with_inner_folds(model), len(model.data.splits["test"])) for model in models]
        probe = np.average(
            [accuracy_of(m).probe for m, _ in tested], weights=[n for _, n in tested]
        )
        gains.append(percent_right(models) - probe)
        restating = [only_restates(model, why) for model, _, why in largest_reasons(models)]
        dynamic = [each for model in models for each in model.bank.entries if each.is_dynamic]
        named, weak = (
            np.mean([test(each) for each in dynamic])
            for test in (lambda e: not e.is_unnamed, lambda e: e.is_weak)
        )
        shares = (100 * float(each) for each in (np.mean(restating), named, weak))
        return [name, probe, percent_right(models), f"{gains[-1]:+.1f}", *shares]

    def with_inner_folds(model: Model) -> Model:
        train = model.training_pictures
        folds = train.folds(FOLDS, 0)
        return replace(
            model,
            folds=tuple(
                Fold(train.ids[folds == at], model.fit) for at in range(FOLDS) if at in folds
            ),
        )

    gains: list[float] = []
    headings = ["set", "probe", "HybridCBM", "gain", "only restates", "named", "as a likeness"]
    print_rows(headings, map(row, arguments.sets))
    print(f"Mean gain: {np.mean(gains):+.1f}\n")


def places(arguments: argparse.Namespace) -> None:
    shares = on_the_thing(arguments.data, Config(), arguments.seeds)
    print_rows(["largest reason on the thing", *ON_THE_THING], [["%", *shares]])


def hiding(arguments: argparse.Namespace) -> None:
    rng, shares = np.random.default_rng(0), []
    for name in arguments.sets:
        reasons = list(
            largest_reasons(fold_models(arguments.data / name, Config(), arguments.seeds))
        )
        some = (reasons[at] for at in rng.permutation(len(reasons))[:HIDDEN_A_SET])
        shares.append(100 * float(np.mean([hiding_counts(*each, rng) for each in some])))
    print_rows(
        ["hiding the box costs most", *arguments.sets, "mean"], [["%", *shares, np.mean(shares)]]
    )


def few(arguments: argparse.Namespace) -> None:
    """Three pictures a class, from each fold's training pictures."""
    config = Config(shots=3)
    figures = [
        percent_right(fold_models(arguments.data / n, config, arguments.seeds))
        for n in arguments.sets
    ]
    print_rows(
        ["three pictures a class", *arguments.sets, "mean"], [["%", *figures, np.mean(figures)]]
    )


def packs(arguments: argparse.Namespace) -> None:
    """The bundled embeddings: all of them, and a few pictures a class with no validation split."""

    def row(name: str) -> list[object]:
        data = load_model(name).data
        test, whole = data.splits["test"], accuracy_of(pipeline().fit(data, Config()))
        zero_shot = (
            100 * ((test.vectors @ unit(data.class_vectors).T).argmax(1) == test.labels).mean()
        )
        cells = []
        for shots in (1, 2, 4):
            trains = (
                data.splits["train"].few_shot(shots, seed) for seed in range(2 * arguments.seeds)
            )
            splits = (
                {"train": train, "val": test.take(slice(0)), "test": test} for train in trains
            )
            models = (pipeline().fit(replace(data, splits=each), Config()) for each in splits)
            chances = np.array([softmax(model.logits(test)) for model in models])
            right = 100 * (chances.argmax(2) == test.labels).mean()
            cells.append(f"{right:.1f} ({chances.max(2).mean():.0%})")
        return [name, zero_shot, *cells, whole.accuracy, whole.probe]

    headings = ["pack", "zero-shot", "1 a class (confidence)", "2", "4", "all", "probe"]
    print_rows(headings, map(row, ("cifar10", "cifar100", "grocery")))


def strangers(arguments: argparse.Namespace) -> None:
    """What models of three flowers a class refuse, of their own kinds and of other subjects."""
    data, embedder = field(arguments.data / "flowers"), pipeline().embedder
    flowers, rng = data.splits["train"], np.random.default_rng(0)
    files = [sorted((arguments.data / name).rglob("*.jpg")) for name in STRANGERS]
    others = [
        embed_pictures(list(rng.choice(own, 40, False)), embedder, data.projection) for own in files
    ]
    shares = []
    for seed in range(5 * arguments.seeds):
        is_shown = flowers.ranks(seed) < 3
        model = pipeline().fit(
            replace(data, splits={**data.splits, "train": flowers.take(is_shown)}), Config()
        )
        shares.append(
            [100 * model.out_of_scope(e).mean() for e in (flowers.take(~is_shown), *others)]
        )
    own, *rest = np.mean(shares, 0)
    print_rows(["refused", "own", *STRANGERS, "mean of others"], [["%", own, *rest, np.mean(rest)]])


def empty_frames(arguments: argparse.Namespace) -> None:
    """Half of a camera trap's empty frames are given as none of the classes, and half are asked."""
    data, files = (
        field(arguments.data / "traps"),
        sorted((arguments.data / "traps" / "empty").iterdir()),
    )
    frames = embed_pictures(files, pipeline().embedder, data.projection)

    def row(title: str, given: np.ndarray) -> list[object]:
        model = pipeline().fit(replace(data, others=frames.take(given) or None), Config())
        asked, held_out = frames.take(~given), held_out_for_accuracy(model)
        is_sure = (softmax(model.logits(asked)).max(1) >= SURE_FROM) & ~model.needs_review(asked)
        refused = 100 * held_out.judged().out_of_scope.mean()
        return [
            title,
            f"{is_sure.sum()} of {len(asked)}",
            accuracy_of(model, False).accuracy,
            refused,
        ]

    at = np.arange(len(files))
    halves = {
        "none": at < 0,
        "first": at < 5,
        "last": at >= 5,
        "even": at % 2 == 0,
        "odd": at % 2 == 1,
    }
    print_rows(
        ["frames given", "given a sure class", "accuracy", "animals refused"],
        (row(*e) for e in halves.items()),
    )


def _variants(arguments: argparse.Namespace, configs: dict[str, Config]) -> None:
    def row(title: str, config: Config) -> list[object]:
        by_set = [
            fold_models(arguments.data / name, config, arguments.seeds) for name in arguments.sets
        ]
        figures = list(map(percent_right, by_set))
        dynamic = [
            e for models in by_set for model in models for e in model.bank.entries if e.is_dynamic
        ]
        names = ["", ""]
        if dynamic:
            names = [
                100 * np.mean([not e.is_weak for e in dynamic]),
                f"{np.mean([e.fidelity for e in dynamic]):.2f}",
            ]
        places = on_the_thing(arguments.data, config, arguments.seeds)
        fold_models.cache_clear()
        return [title, *figures, np.mean(figures), *places, *names]

    headings = [
        "",
        *arguments.sets,
        "mean",
        *(f"place: {n}" for n in ON_THE_THING),
        "sure names",
        "fidelity",
    ]
    print_rows(headings, (row(*each) for each in configs.items()))


def ratios(arguments: argparse.Namespace) -> None:
    _variants(arguments, {f"ratio {ratio}": Config(ratio=ratio) for ratio in (0, 0.2, 0.5, 1)})


def losses(arguments: argparse.Namespace) -> None:
    names = ("discriminability", "orthogonality", "alignment")
    _variants(arguments, {f"no {name}": Config(**{name: 0}) for name in names})


def cost(arguments: argparse.Namespace) -> None:
    """A whole fit, with its folds and names, against the encoding of the same pictures."""

    def row(name: str) -> list[object]:
        data, own = field(arguments.data / name), replace(pipeline(), memo=Memo(1))
        files, clock = list(data.splits["train"].files), [time.perf_counter()]
        pipeline().embedder.encoder.encode_regions(files[:32])
        for config in (Config(), Config(ratio=0.8)):
            clock.append(time.perf_counter())
            own.fit(data, config, check_names=config == Config())
        sample, fit, slider = np.diff([*clock, time.perf_counter()])
        encoding = sample * len(files) / 32
        return [name, encoding, fit, f"{fit / encoding:.2f}", f"{slider:.2f}"]

    print_rows(
        ["set", "encoding, seconds", "fit", "ratio", "a new ratio"], map(row, arguments.sets)
    )


if __name__ == "__main__":
    every = accuracy, places, hiding, few, packs, strangers, empty_frames, ratios, losses, cost
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--sets", nargs="+", default=FIVE, help="folders in DATA, or other paths")
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in arguments.parts:
        parts[name](arguments)
