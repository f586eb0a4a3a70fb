"""Time, memory and room for a model with regions, as the number of photos grows.

Made-up regions of the default encoder's shape stand in for encoding, which is not timed here. All
the rest is the real thing: grouping, splitting, projecting, fitting, measuring, saving and growing.
The variable CLASSES sets the number of classes.
"""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from hybridcbm import Config, Translator, load_backbone
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.encoders.embedder import Embedded, Embedder
from hybridcbm.encoders.sketch import SKETCH_BYTES
from hybridcbm.encoders.space import Encoded
from hybridcbm.method.accuracy import accuracy_lines, with_figures
from hybridcbm.store import checkpoint
from hybridcbm.store.loading import load_model

KINDS = "daisy rose tulip orchid lily poppy iris lotus violet dahlia".split()
CLASSES = int(os.environ.get("CLASSES", len(KINDS)))
NAMES = [f"{KINDS[label % len(KINDS)]} {label}" for label in range(CLASSES)]
WIDTH, PATCHES, BLOCKS, KINDS_OF_REGION, BATCH = 768, 196, 49, 5000, 64


@cache
def region_kinds() -> np.ndarray:
    """The first few are the classes' marks."""
    spectrum = np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.4
    return spectrum * np.random.default_rng(0).standard_normal((KINDS_OF_REGION, WIDTH), np.float32)


def regions_of(picture: str, count: int) -> np.ndarray:
    """Any regions at all, and in a tenth of its places the mark of its class as well."""
    number, kinds = int(picture), region_kinds()
    rng = np.random.default_rng(number)
    regions = kinds[rng.integers(len(NAMES), KINDS_OF_REGION, count)]
    regions[rng.choice(count, count // 10)] += kinds[number % len(NAMES)]
    return regions


class StandIn(Embedder):
    """A picture is its number. Phrases go to the real encoder."""

    def readable_pictures(self, pictures: Sequence[str], regions: bool = False) -> Embedded:
        vectors = np.empty((len(pictures), WIDTH), np.float16)
        sketches = np.empty((len(pictures), SKETCH_BYTES), np.uint8)
        for row, picture in enumerate(pictures):
            vectors[row] = 0.3 + 10 * regions_of(picture, BLOCKS).mean(0)
            sketches[row] = np.random.default_rng(int(picture)).integers(1, 256, SKETCH_BYTES)
        return Embedded(vectors, [each.encode() for each in pictures], sketches=sketches)

    def regions(self, pictures: Sequence[str], tiles: int = 1) -> Iterator[Encoded]:
        for start in range(0, len(pictures), BATCH):
            some = pictures[start : start + BATCH]
            views = ([regions_of(each, count) for each in some] for count in (PATCHES, BLOCKS))
            detail = np.ones((len(some), PATCHES))
            yield Encoded(np.zeros((len(some), WIDTH)), *map(np.stack, views), detail=detail)


def listing(numbers: range) -> Listing:
    return Listing("made up", [Example(str(n), NAMES[n % len(NAMES)]) for n in numbers])


def measure(count: int) -> dict[str, float]:
    embedder, config = StandIn(load_backbone()), Config()
    pipeline = Pipeline(Translator.from_pretrained(), load_embedder=lambda: embedder)
    first, more = listing(range(count)), listing(range(count, count + 100))
    with tempfile.TemporaryDirectory() as name:
        started, folder = time.process_time(), Path(name)
        dataset = Dataset.of(first, classes_of(first, None), config)
        model = with_figures(pipeline.train(dataset, config, check_names=False))
        checkpoint.save(model, folder)
        figures = {"seconds": time.process_time() - started, "peak": peak_memory()}
        print(f"{count} photos. {accuracy_lines(model)[0]}", flush=True)
        figures["stored"] = sum(file.stat().st_size for file in folder.glob("pictures-*")) / count
        train = model.data.splits["train"]
        figures["regions"] = (train.patches.nbytes + train.blocks.nbytes) / len(train)
        del model, train

        pipeline = Pipeline(pipeline.translator, load_embedder=lambda: embedder)
        model = load_model(folder)
        dataset = Dataset.adding_to(model.data, more, classes_of(more, None))
        checkpoint.save(pipeline.train(dataset, config, model, check_names=False), folder)
    return figures | {"peak when growing": peak_memory()}


def peak_memory() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, nargs="+", default=(2000, 20_000))
    counts, seconds = parser.parse_args().pictures, []
    for count in counts:
        # Each in a process of its own, since the peak of memory never falls.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            found = pool.submit(measure, count).result()
        seconds.append(found["seconds"])
        print(f"  training and saving: {found['seconds']:.0f} CPU seconds")
        peaks = found["peak"] / 1e9, found["peak when growing"] / 1e9
        print("  peak memory, with the encoder: {:.2f} GB, and {:.2f} GB to add 100".format(*peaks))
        sizes = found["stored"] / 1e3, found["regions"] / 1e3
        print("  stored for a picture: {:.1f} KB, of which {:.1f} KB are regions".format(*sizes))
    ratios = counts[-1] / counts[0], seconds[-1] / seconds[0]
    print("{:.0f} times the photos take {:.1f} times as long.".format(*ratios))


if __name__ == "__main__":
    main()
