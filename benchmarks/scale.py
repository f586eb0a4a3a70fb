"""A whole training run at ImageNet's shape, from embeddings on disk, with no regions."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from synthetic import WIDTH, synthetic

from hybridcbm import Config
from hybridcbm.encoders.space import unit
from hybridcbm.method.bank import Concept, ConceptBank
from hybridcbm.method.model import Head
from hybridcbm.method.trained import Model
from hybridcbm.store import checkpoint


def write(folder: Path, pictures: int, classes: int) -> None:
    """Embeddings are stored inside a model, so they get a blank one."""
    rows = np.memmap(folder / "rows", np.float16, "w+", shape=(pictures, WIDTH))
    data = synthetic(pictures, classes, phrases=15, out=rows)
    vector = data.candidates.vectors[:1]
    bank = ConceptBank((Concept("blank", ()),), unit(vector), vector, unit(vector))
    head = Head(np.zeros((classes, 1)), np.zeros(classes), np.zeros(1))
    checkpoint.save(Model(data, Config(), bank, head, data.layout(Config()), None), folder / "data")
    (folder / "rows").unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, default=1_281_167)
    parser.add_argument("--classes", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        # In a process of its own, or its memory would count towards the run's.
        sizes = (Path(name), arguments.pictures, arguments.classes)
        writer = get_context("spawn").Process(target=write, args=sizes)
        writer.start()
        writer.join()
        started = time.perf_counter()
        flags = ["--data", f"{name}/data", "--out", f"{name}/model"]
        run = subprocess.Popen([sys.executable, "-m", "hybridcbm.cli", "train", *flags])
        _, status, usage = os.wait4(run.pid, 0)
        peak, size = usage.ru_maxrss * 1024, arguments.pictures * WIDTH * 2
        print(f"exit status {status}; {time.perf_counter() - started:.0f} s")
        print(f"peak memory {peak / 1e9:.1f} GB, {peak / size:.1f} times the embeddings")


if __name__ == "__main__":
    main()
