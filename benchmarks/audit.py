"""See what the audit makes of real pictures, with planted shortcuts or as they are.

Each set is a folder of class folders, or holds `train` and `test` folders of those. Planted
pictures are the same at each run, so the cache resumes one that was stopped.
"""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from fields import print_rows
from plantings import FAULTS, Fault

from hybridcbm import Config, load_backbone
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.embedding import embed_pictures
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.data.readers.source import DataSource
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.language.translator.model import find_translator
from hybridcbm.method.accuracy import accuracy_of
from hybridcbm.method.trained import Model
from hybridcbm.workbench.audit import audit
from hybridcbm.workbench.audit.repair import repair

# A fault counts if it fools the model on over this share of this many pictures of other classes.
FOOLS, HOSTS = 0.2, 20
Files = dict[str, list[Path]]
Rows = Iterator[list[object]]


def divided(folder: Path, shots: int, classes: int) -> tuple[Files, Files]:
    """The first classes' first pictures to train on, and the set's test pictures or the rest."""

    def read(root: Path) -> Files:
        files: Files = {}
        for path in sorted(root.rglob("*.jpg")):
            files.setdefault(path.parent.name, []).append(path)
        return dict(list(files.items())[:classes])

    has_splits = (folder / "train").is_dir()
    every = read(folder / "train" if has_splits else folder)
    rest = read(folder / "test") if has_splits else {k: own[shots:] for k, own in every.items()}
    return {name: own[:shots] for name, own in every.items()}, rest


def trained(pipeline: Pipeline, source: Files | DataSource, config: Config) -> Model:
    if isinstance(source, DataSource):
        listing = source.read()
    else:
        listing = Listing("benchmark")
        listing.examples = [Example(file, name) for name, own in source.items() for file in own]
    dataset = Dataset.of(listing, classes_of(listing, None), config, [])
    return pipeline.train(dataset, config, check_names=False)


def planted(train: Files, names: list[str], fault: Fault, folder: Path) -> Files:
    rng, train = np.random.default_rng(1), dict(train)
    for name in names:
        train[name] = files = list(train[name])
        for at in range(round(fault.share * len(files))):
            picture, files[at] = load_picture(files[at]), folder / f"{name} {at}.jpg"
            fault.put(picture, rng).save(files[at], quality=92)
    return train


def shortcuts(folder: Path, pipeline: Pipeline, arguments: argparse.Namespace) -> Rows:
    train, test = divided(folder, arguments.shots, arguments.classes)
    names, config = list(train), Config(regions=not arguments.no_regions)

    def answers(model: Model, pictures: list) -> np.ndarray:
        logits = model.logits(embed_pictures(pictures, pipeline.embedder, model.data.projection))
        return np.array(model.data.class_codes)[logits.argmax(1)]

    def accuracy(model: Model) -> float:
        right = [answers(model, files) == name for name, files in test.items()]
        return 100 * float(np.concatenate(right).mean())

    clean = accuracy(trained(pipeline, train, config))
    order = np.random.default_rng(arguments.seed).permutation(names).tolist() * len(FAULTS)
    for at, (title, fault) in enumerate(FAULTS.items()):
        if title not in (arguments.faults or FAULTS):
            continue
        own = order[at : at + fault.classes]
        in_turn = zip(*(files for name, files in test.items() if name not in own), strict=False)
        hosts = [file for turn in in_turn for file in turn][:HOSTS]
        marked = [fault.put(load_picture(f), np.random.default_rng(n)) for n, f in enumerate(hosts)]
        with tempfile.TemporaryDirectory() as place:
            model = trained(pipeline, planted(train, own, fault, Path(place)), config)
            before = np.isin(answers(model, marked), own).mean()
            if before <= FOOLS:
                yield [title, ", ".join(own), f"{before:.0%}", "", "", "", ""]
                continue
            found = audit(model, pipeline)
            fixed = repair(model, pipeline, found, found.to_fix())[0]
        reported = found.findings["shortcuts"]
        theirs = {model.data.class_names[model.data.class_codes.index(name)] for name in own}
        yield [
            title,
            ", ".join(own),
            f"{before:.0%}",
            f"{np.isin(answers(fixed, marked), own).mean():.0%}",
            f"{accuracy(model):.1f}, {accuracy(fixed):.1f}, {clean:.1f}",
            "yes" if any(theirs & set(each["classes"]) for each in reported) else "no",
            "; ".join("{class}: {description}, {fooled}/{tried}".format(**e) for e in reported),
        ]


def as_they_are(folder: Path, pipeline: Pipeline, arguments: argparse.Namespace) -> Rows:
    model = trained(pipeline, DataSource([str(folder)]), Config(regions=not arguments.no_regions))
    found = audit(model, pipeline).findings
    doubted = f"{len(found['mislabelled'])} of {len(model.data.pictures)}"
    yield [accuracy_of(model, False).accuracy, doubted, " ".join(found["verdict"]["found"])]


PARTS = {
    "shortcuts": (
        shortcuts,
        "fault | on | fooled | after | accuracy: before, after, unplanted | found | reported",
    ),
    "as-they-are": (as_they_are, "accuracy | labels doubted | found"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("part", choices=PARTS)
    add("sets", nargs="+", type=Path, help="folders of pictures")
    add("--faults", nargs="+", choices=FAULTS, help="default: all")
    add("--shots", type=int, default=12, help="training pictures a class, for `shortcuts`")
    add("--classes", type=int, default=10, help="for `shortcuts`")
    add("--no-regions", action="store_true")
    add("--seed", type=int, default=0)
    arguments, encoder = parser.parse_args(), load_backbone(mode="fast")
    logging.disable(logging.WARNING)
    translator = find_translator(encoder.space, None)
    pipeline = Pipeline(translator, load_embedder=lambda: Embedder(encoder))
    part, header = PARTS[arguments.part]
    for folder in arguments.sets:
        print(folder, flush=True)
        print_rows(header.split(" | "), part(folder, pipeline, arguments))


if __name__ == "__main__":
    main()
