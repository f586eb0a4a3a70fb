"""Kill training, embedding and saving at random moments, run out of room, and collide.

Each job is a fork of this process, so it pays for no imports. This needs Linux.
"""

import argparse
import os
import random
import resource
import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from inputs import make_inputs

from hybridcbm.runtime.cache import Cache

# A fork keeps one thread, so there must be no others.
os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import numpy as np
from helpers import run_cli
from tqdm import tqdm

from hybridcbm import load_backbone
from hybridcbm.encoders.embedder import Embedder, picture_key
from hybridcbm.language.translator.model import TRANSLATOR
from hybridcbm.runtime import training_loop
from hybridcbm.runtime.formats import Format
from hybridcbm.store import CHECKPOINT, checkpoint

tqdm.monitor_interval = 0
training_loop._SECONDS_BETWEEN_SAVES = 0.01  # These runs last about a second.
FORK = get_context("fork")


class Job:
    def __init__(self, work: Callable[[], Any]) -> None:
        self._outcome, sender = FORK.Pipe(duplex=False)
        self.process = FORK.Process(target=lambda: sender.send(work()), daemon=True)
        self.process.start()
        sender.close()

    def result(self) -> Any:
        outcome = self._outcome.recv()
        self.process.join()
        return outcome


def kill_midway(prepare: Callable[[], Any], work: Callable[[], Any], seconds: float) -> None:
    """A job that ended before its moment came does not count, and is run again."""
    while True:
        prepare()
        job = Job(work)
        time.sleep(random.uniform(0, seconds))
        job.process.kill()
        job.process.join()
        if job.process.exitcode == -signal.SIGKILL:
            return
        assert job.process.exitcode == 0
        seconds *= 0.8


def timed(work: Callable[[], Any]) -> float:
    started = time.monotonic()
    Job(work).result()
    return time.monotonic() - started


def state(stored: Format, folder: Path) -> dict[str, str]:
    """Reading checks each file against these checksums, so equal states are equal to the bit."""
    with stored.read(folder) as (fields, _):
        return fields["sha256"]


def empty_cache() -> None:
    shutil.rmtree(os.environ["HYBRIDCBM_CACHE"], ignore_errors=True)


class Training:
    """A command whose `--out` already holds the result of another seed."""

    def __init__(self, stored: Format, folder: Path, *words: object) -> None:
        self.stored, self.out, self.earlier = stored, folder / "out", folder / "earlier"
        self.run = partial(run_cli, *words, "--out", self.out)
        assert run_cli(*words, "--out", self.earlier, "--seed", 1, "--epochs", 1).code == 0
        self.reset()
        self.seconds = timed(self.run)
        self.old, self.new = state(stored, self.earlier), state(stored, self.out)
        self.files = sorted(self.out.iterdir())
        assert self.old != self.new

    def reset(self) -> None:
        empty_cache()
        shutil.rmtree(self.out, ignore_errors=True)
        shutil.copytree(self.earlier, self.out)

    def finish(self) -> bool:
        """After any fault. Returns whether it resumed."""
        assert state(self.stored, self.out) in (self.old, self.new)
        result = self.run()
        assert result.code == 0, result.err
        assert state(self.stored, self.out) == self.new
        assert [path for path in sorted(self.out.iterdir()) if not is_partial(path)] == self.files
        return "Resuming from step" in result.err

    def killed(self, times: int) -> str:
        resumed = 0
        for _ in range(times):
            kill_midway(self.reset, self.run, self.seconds)
            resumed += self.finish()
        return f"{times} kills, {resumed} resumed from a saved step, all ended as the unbroken run"

    def out_of_room(self, times: int) -> str:
        """A limit on file size stands in for the disk. Each size stops another write."""

        def cramped(size: int) -> Any:
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
            return self.run()

        largest = max(path.stat().st_size for path in self.files)
        for size in np.geomspace(largest - 1, 100, times).astype(int).tolist():
            self.reset()
            result = Job(partial(cramped, size)).result()
            (message,) = [line for line in result.err.splitlines() if "error: " in line]
            assert str(self.out.parents[1]) in message, message
            self.finish()
        return f"{times} sizes, each with one message that names the place, and nothing lost"

    def twice_at_once(self) -> str:
        self.reset()
        results = [job.result() for job in [Job(self.run), Job(self.run)]]
        refused = [each.err for each in results if each.code]
        assert len(refused) < 2
        assert all("Another run is training" in each for each in refused), refused
        assert state(self.stored, self.out) == self.new
        return f"{len(refused)} of 2 refused, and the result is that of one run"


def is_partial(path: Path) -> bool:
    return path.suffix == ".partial"


def embedding(encoder: Path, pictures: list[Path], times: int) -> str:
    embedder = Embedder(load_backbone(encoder))
    cache, keys = (
        Cache("embeddings", embedder.encoder.fingerprint),
        list(map(picture_key, pictures)),
    )
    work = partial(embedder.pictures, pictures)
    empty_cache()
    seconds, expected, kept = timed(work), work(), []
    for _ in range(times):
        kill_midway(empty_cache, work, seconds)
        kept.append(len(cache.read(keys)))
        found = embedder.readable_pictures(pictures)
        assert found.encoded == len(set(keys)) - kept[-1]
        assert np.array_equal(found.vectors, expected)
    empty_cache()
    for job in [Job(work), Job(work)]:
        assert np.allclose(job.result(), expected, atol=1e-2)
    assert len(cache.read(keys)) == len(set(keys))
    return f"{times} kills kept {min(kept)} to {max(kept)} of {len(keys)} rows; two runs agree"


def saving(folder: Path, times: int) -> str:
    first = checkpoint.load_model("cifar10")
    models = [first, replace(first, head=replace(first.head, bias=first.head.bias + 1))]
    states = []
    for model in models:
        checkpoint.save(model, folder)
        states.append(state(CHECKPOINT, folder))

    def save(rounds: int, order: int = 1) -> None:
        for model in models[::order] * rounds:
            checkpoint.save(model, folder)

    seconds = timed(partial(save, 1))
    for _ in range(times):
        kill_midway(lambda: None, partial(save, 1), seconds)
        assert state(CHECKPOINT, folder) in states
    writers, reads = [Job(partial(save, 2 * times, order)) for order in (1, -1)], 0
    while any(job.process.is_alive() for job in writers):
        assert state(CHECKPOINT, folder) in states
        reads += 1
    for job in writers:
        job.result()
    assert state(CHECKPOINT, folder) in states
    assert len(list(folder.iterdir())) == 1 + len(CHECKPOINT.groups)
    return f"{times} kills, and {reads} reads beside two writers, each found a whole model"


def main(times: int, folder: Path) -> None:
    os.environ["HYBRIDCBM_CACHE"] = str(folder / "cache")
    encoder, photos, concepts = make_inputs(folder, per_class=40)
    common = ["--backbone", encoder, "--epochs", 20 if times == 1 else 80]
    model = ["train", "--data", photos, "--concepts", concepts, "--solver", "paper", *common]
    translator = ["translator", "--corpus", concepts, "--preset", "tiny", *common]
    for name, job in {
        "training a model": Training(CHECKPOINT, folder / "model", *model, "--per-class", 4),
        "training a translator": Training(TRANSLATOR, folder / "translator", *translator),
    }.items():
        print(f"{name}: {job.killed(times)}", flush=True)
        print(f"{name} on a full disk: {job.out_of_room(min(times, 5))}", flush=True)
        print(f"{name} twice at once: {job.twice_at_once()}", flush=True)
    print(f"embedding: {embedding(encoder, sorted(photos.rglob('*.png')), times)}")
    print(f"saving: {saving(folder / 'saved', times)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=20, help="kills of each kind")
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    arguments = parser.parse_args()
    random.seed(arguments.seed)
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.times, Path(scratch))
