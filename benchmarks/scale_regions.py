"""Time, memory and room for a model with regions, as the number of photos grows.

Made-up regions stand in for encoding, which is not timed. All the rest is the real thing: the file
of regions, the search for copies, the splits, the fit, the names, the accuracy and the saving.
"""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch.nn.functional as F

from hybridcbm import Config, Translator, load_backbone
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.encoders.embedder import Embedded, Embedder
from hybridcbm.encoders.pictures import SKETCH_BYTES
from hybridcbm.encoders.space import Encoded, tensor
from hybridcbm.method.accuracy import accuracy_lines, with_figures
from hybridcbm.method.regions import WIDTH, to_bytes
from hybridcbm.runtime.cache import reduced_regions
from hybridcbm.store import checkpoint

KINDS = "daisy rose tulip orchid lily poppy iris lotus violet dahlia".split()
EMBEDDING, PATCHES, BLOCKS, KINDS_OF_REGION = 768, 196, 49, 5000


@dataclass(frozen=True)
class StandIn(Embedder):
    """A picture is its number. Only the bundled phrases have real embeddings."""

    classes: int = 10

    def identify(self, pictures):
        if not isinstance(pictures[0], str):
            return super().identify(pictures)
        return [picture.encode() for picture in pictures]

    def readable_pictures(self, pictures, stage="", regions=False, reduction=None, keys=None):
        if not isinstance(pictures[0], str):
            return super().readable_pictures(pictures)
        rng, labels = np.random.default_rng(0), np.array(pictures, int) % self.classes
        looks = to_bytes(F.normalize(tensor(rng.standard_normal((KINDS_OF_REGION, WIDTH)))))
        means = rng.standard_normal((self.classes, EMBEDDING), np.float32)
        vectors = np.empty((len(pictures), EMBEDDING), np.float16)
        sketches = rng.integers(1, 256, (len(pictures), SKETCH_BYTES), np.uint8)
        digests, fields = self.identify(pictures), {}
        if reduction:
            record = reduction.record(PATCHES, BLOCKS)
            file = reduced_regions("made-up", len(pictures), record, None)
            fields = file.read()
        for rows in np.array_split(np.arange(len(pictures)), len(pictures) // 256 + 1):
            noise = rng.standard_normal((len(rows), EMBEDDING), np.float32)
            vectors[rows] = 0.3 + 0.2 * means[labels[rows]] + noise
            # Any regions at all, and in a tenth of the places the mark of the picture's class.
            kinds = rng.integers(self.classes, KINDS_OF_REGION, (len(rows), PATCHES + BLOCKS))
            kinds = np.where(rng.random(kinds.shape) < 0.1, labels[rows, None], kinds)
            for row, made in zip(rows.tolist(), looks[kinds], strict=True) if reduction else ():
                grids = {"patches": made[:PATCHES], "blocks": made[PATCHES:]}
                file.write(row, grids | {"detail": np.ones(PATCHES, "f2")})
        return Embedded(vectors, sketches, digests, {}, 0, fields)

    def _embed_phrases(self, stage, phrases):
        rng = np.random.default_rng(len(phrases))
        return 0, rng.standard_normal((len(phrases), EMBEDDING)).astype(np.float16)

    def regions(self, pictures, stage="", keys=None, tiles=1):
        """Only the projection is fitted to these."""
        rng = np.random.default_rng(0)
        for _ in pictures:
            grids = (rng.standard_normal((1, count, EMBEDDING)) for count in (PATCHES, BLOCKS))
            yield Encoded(np.zeros((1, EMBEDDING)), *grids, np.ones((1, PATCHES)))


def measure(count: int, classes: int) -> float:
    names = [f"{KINDS[label % len(KINDS)]} {label}" for label in range(classes)]
    listing = Listing("made up", [Example(str(n), names[n % classes]) for n in range(count)])
    embedder, config = StandIn(load_backbone(), classes=classes), Config(tiles=1)
    pipeline = Pipeline(Translator.from_pretrained(), load_embedder=lambda: embedder)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HYBRIDCBM_CACHE"], started = folder, time.process_time()
        dataset = Dataset.of(listing, classes_of(listing, None), config)
        model = with_figures(pipeline.train(dataset, config, check_names=False))
        checkpoint.save(model, Path(folder, "model"))
        accuracy, seconds = accuracy_lines(model)[0], time.process_time() - started
        stored = sum(file.stat().st_size for file in Path(folder, "model").iterdir())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{count:,} pictures in {classes} classes, with {len(model.bank)} concepts. {accuracy}")
    print(f"  {seconds:.0f} CPU seconds; a peak of {peak / 1e9:.2f} GB, with the encoder", end="; ")
    print(f"{stored / 1e9:.2f} GB stored", flush=True)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, nargs="+", default=(20_000, 200_000))
    parser.add_argument("--classes", type=int, default=1000)
    arguments, times = parser.parse_args(), []
    for count in (counts := arguments.pictures):
        # Each in a process of its own, since the peak of memory never falls.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            times.append(pool.submit(measure, count, arguments.classes).result())
    more, longer = counts[-1] / counts[0], times[-1] / times[0]
    print(f"{more:.0f} times the pictures take {longer:.1f} times as long.")
