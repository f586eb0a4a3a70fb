"""Peak memory while caching and reading some pictures' regions, and ten times as many."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from hybridcbm.config import DEFAULT_BACKBONE


def embed(folder: str, encoder: str) -> None:
    from hybridcbm import load_backbone
    from hybridcbm.data.readers.source import DataSource
    from hybridcbm.encoders.embedder import Embedder

    pictures = [example.picture for example in DataSource([folder]).read().examples]
    embedder = Embedder(load_backbone(encoder))
    found = embedder.readable_pictures(pictures, regions=True)
    for _ in embedder.regions(pictures, keys=found.digests):
        pass
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, found.vectors.nbytes / 2**20)


def peak(count: int, encoder: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        rng = np.random.default_rng(0)
        for number in range(count):
            (folder := Path(scratch, "data", str(number % 4))).mkdir(parents=True, exist_ok=True)
            blots = Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8))
            blots.resize((1024, 768)).save(folder / f"{number}.jpg")
        command = [sys.executable, __file__, "--backbone", encoder, "--embed", f"{scratch}/data"]
        printed = subprocess.check_output(command, env=os.environ | {"HYBRIDCBM_CACHE": scratch})
    total, vectors = map(float, printed.split())
    return total, vectors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--pictures", type=int, default=128)
    parser.add_argument("--embed", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.embed:
        embed(arguments.embed, arguments.backbone)
    else:
        counts = arguments.pictures, 10 * arguments.pictures
        (few, small), (many, large) = (peak(count, arguments.backbone) for count in counts)
        print(f"{counts[0]} pictures: {few:.0f} MB; {counts[1]} pictures: {many:.0f} MB")
        print(f"Apart from the embeddings: {(many - large) / (few - small):.3f} times as much")
