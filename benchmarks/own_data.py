"""Models made with no concept file or no pictures, and what each model flags as out of scope."""

import argparse
from dataclasses import replace

import numpy as np
from rivals import linear_probe, paired, print_table, scikit_learns_probe, zero_shot

from hybridcbm import Config, load_backbone
from hybridcbm.concepts.candidates import Candidates
from hybridcbm.concepts.gathering import with_candidates
from hybridcbm.data.dataset import classes_in
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.evaluation.reports import accuracy
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline
from hybridcbm.solvers.zero_shot import zero_shot_model
from hybridcbm.store import checkpoint
from hybridcbm.translator.model import translator_of


def everything(model: Model) -> np.ndarray:
    return np.concatenate([split.vectors for split in model.data.splits.values()])


def against_the_probe(model: Model) -> None:
    test = model.data.splits["test"]
    ours = model.logits(test.vectors).argmax(1) == test.labels
    probe, strength = linear_probe(model.data)
    wider = scikit_learns_probe(model.data, strength, "train", "val")
    print(f"grocery: {100 * ours.mean():.1f}")
    for name, theirs in (("probe", probe), ("probe refitted with validation pictures", wider)):
        print(f"  {name}: {100 * theirs.mean():.1f}; ours less that {paired(ours, theirs)}")


def with_less(name: str, model: Model, embedder: Embedder) -> list[object]:
    data, config, nothing = model.data.without_proposals(), Config(), Candidates({}, [])
    test, classes = data.splits["test"], classes_in(data)
    suggested = with_candidates(data, classes, nothing, embedder, config)
    bare = replace(data, splits=dict.fromkeys(data.splits, test.take(np.arange(0))))
    first = zero_shot_model(
        with_candidates(bare, classes, nothing, embedder, config), config, embedder
    )
    fitted = Pipeline(translator_of(model)).fit(suggested, config)
    zero = 100 * float((zero_shot(data, test) == test.labels).mean())
    return [name, accuracy(model, test), accuracy(fitted, test), accuracy(first, test), zero]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("birds", help="the bird model")
    models = {name: checkpoint.load(name) for name in ("cifar10", "cifar100", "grocery")}
    models["birds"] = checkpoint.load(parser.parse_args().birds)
    against_the_probe(models["grocery"])

    rows = []
    for name, model in models.items():
        sets = [model.data.splits["test"].vectors, *map(everything, models.values())]
        rows.append([name, *(100 * float(model.out_of_scope(each).mean()) for each in sets)])
    print_table(["flagged by", "own test", *models], rows)
    cifar, birds = models["cifar10"], everything(models["birds"])
    bird = cifar.data.class_names.index("bird")
    for name, logits in (
        ("cifar10", cifar.logits(birds)),
        ("zero-shot", birds @ unit(cifar.data.class_vectors).T),
    ):
        print(f'{name} says "bird" of {100 * (logits.argmax(1) == bird).mean():.1f}% of the birds')

    embedder = Embedder(load_backbone())
    rows = [with_less(name, models[name], embedder) for name in ("cifar10", "cifar100", "birds")]
    print_table(["data", "own phrases", "vocabulary", "names alone", "zero-shot"], rows)


if __name__ == "__main__":
    main()
