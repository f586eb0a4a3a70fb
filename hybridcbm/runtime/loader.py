"""Preparing batches ahead of the model that takes them, on threads or in processes."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from loky import cpu_count
from torch.utils.data import DataLoader, Dataset, default_collate

# A worker has up to two batches of pixels in shared memory, and a container may have little of it.
_SHARED_BYTES_A_WORKER = 400_000_000


def worker_count(processes: int) -> int:
    """How many workers each of these `processes` may start. Only Linux forks them cheaply."""
    if sys.platform != "linux":
        return 0
    room = shutil.disk_usage("/dev/shm").free // _SHARED_BYTES_A_WORKER
    return min(cpu_count(), room) // processes


def load_batches(
    load: Callable[[Any], Any], items: Sequence[Any], size: int, workers: int = 0
) -> Iterator[Any]:
    """What `load` gives for each item, collated in batches. Without `workers`, threads do it.

    Threads share Python's lock, which caps them below what a GPU takes.
    """
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    if workers and len(batches) > 2:
        yield from DataLoader(
            _Loading(load),
            batch_sampler=batches,  # type: ignore[arg-type]
            num_workers=min(workers, len(batches)),
            multiprocessing_context="fork",
            pin_memory=torch.cuda.is_available(),
            generator=torch.Generator(),  # The caller's random numbers stay as they were.
        )
        return
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        upcoming = threads.map(load, batches[0] if batches else ())
        for at in range(len(batches)):
            loaded = list(upcoming)
            upcoming = threads.map(load, items[(at + 1) * size : (at + 2) * size])
            yield default_collate(loaded)


class _Loading(Dataset):
    """A data set that is indexed by the items themselves."""

    def __init__(self, load: Callable[[Any], Any]) -> None:
        self._load = load

    def __getitem__(self, item: Any) -> Any:
        return self._load(item)
