"""Where work runs: on which device, in which launched processes, and in which loaders."""

import os
import shutil
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import pairwise
from multiprocessing import current_process
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

import torch
from loky import cpu_count
from torch.utils.data import DataLoader, default_collate

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.progress import Progress, silent

if TYPE_CHECKING:
    from accelerate import Accelerator

Result = TypeVar("Result")
# Where torch's launcher, and those of MPI, say how many processes they started.
_COUNT_VARIABLES = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")


class Processes:
    """Those of one `accelerate launch`, which share work and failures, or else this one alone."""

    def __init__(self, accelerator: "Accelerator | None" = None) -> None:
        self.accelerator = accelerator
        self.index: int = accelerator.process_index if accelerator else 0
        self._failed_together = False
        self.count: int = accelerator.num_processes if accelerator else 1

    @classmethod
    def launched(cls) -> "Processes":
        from accelerate import Accelerator, InitProcessGroupKwargs
        from accelerate.utils import get_int_from_env

        # On a CPU, Accelerate joins the launched processes only when told that it is on one.
        cpu = _told_to_use_cpu() or not torch.cuda.is_available()
        # The others wait, perhaps for hours, while the main process fits or names.
        patience = InitProcessGroupKwargs("gloo" if cpu else "nccl", timeout=timedelta(days=1))
        expected = get_int_from_env(_COUNT_VARIABLES, 1)
        processes = cls(Accelerator(cpu=cpu, kwargs_handlers=[patience] if expected > 1 else []))
        if processes.count != expected:
            raise HybridCBMError("The launched processes did not join.", "Use `accelerate launch`.")
        return processes

    @property
    def device(self) -> torch.device:
        return self.accelerator.device if self.accelerator else default_device()

    @property
    def encoder_device(self) -> torch.device:
        is_free = self.count == 1 and self.device.type == "cpu" and not _told_to_use_cpu()
        return encoder_device(None if is_free else self.device)

    @property
    def is_main(self) -> bool:
        return self.index == 0

    def each(self, work: Callable[[], Result]) -> list[Result]:
        """Every process's result of `work`. If one fails, all raise its error."""
        if self.count == 1:
            return [work()]
        from accelerate.utils import gather_object

        outcome: Result | Exception
        try:
            outcome = work()
        except (HybridCBMError, OSError) as error:
            outcome = error
        except Exception:  # It may not survive the trip to the others, but its text does.
            outcome = RuntimeError(f"Process {self.index} failed:\n{traceback.format_exc()}")
        outcomes = gather_object([outcome])
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                self._failed_together = True
                raise outcome
        return outcomes

    def each_locally(self, work: Callable[[], Result]) -> Result:
        """This process's result of `work`. If any fails, all raise its error."""
        kept: list[Result] = []
        self.each(lambda: kept.append(work()))
        return kept[0]

    def on_main(self, work: Callable[[], Result]) -> Result:
        """The main process's result of `work`, or its error, in all processes."""
        return self.each(lambda: work() if self.is_main else None)[0]  # type: ignore[return-value]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Parting waits for the others. One that fails alone just ends, and that ends them too."""
        if not self.accelerator or self.count == 1:
            return
        if error is None or self._failed_together:
            self.accelerator.end_training()
        elif not self.is_main and isinstance(error, HybridCBMError | OSError):
            raise RuntimeError(f"Process {self.index} failed.") from error  # Its log is silent.


ALONE = Processes()


def _told_to_use_cpu() -> bool:
    return os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"


CPU = torch.device("cpu")
Device = str | torch.device | None


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def room_on(device: torch.device) -> int:
    """How many times as much a device should take at once as a CPU, whose caches are small."""
    return 32 if device.type == "cuda" else 1


def encoder_device(device: Device) -> torch.device:
    """The device for an encoder. It may be Apple's GPU, which lacks the float64 that fits need."""
    if device is None and not torch.cuda.is_available() and torch.backends.mps.is_available():
        return torch.device("mps")
    return as_device(device)


def as_device(device: Device) -> torch.device:
    if device is None:
        return default_device()
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise HybridCBMError(f"Cannot use the device {device!r}: {first_line(error)}.") from error


@dataclass(frozen=True)
class Runtime:
    """Where work runs, whom it tells how far it is, and where it saves so that it can resume."""

    progress: Progress = silent
    processes: Processes = ALONE
    device: torch.device = field(default_factory=default_device)
    resume_dir: Path | None = None


# Preparing batches ahead of the model that takes them.


# A worker has up to two batches of pixels in shared memory, and a container may have little of it.
_SHARED_BYTES_A_WORKER = 400_000_000


def worker_count(processes: int) -> int:
    """How many workers each of these `processes` may start. Only Linux forks them cheaply."""
    if sys.platform != "linux" or not os.access("/dev/shm", os.W_OK) or current_process().daemon:
        return 0
    room = shutil.disk_usage("/dev/shm").free // _SHARED_BYTES_A_WORKER
    return min(cpu_count(), room) // processes


def load_batches(load: Callable, items: Sequence, size: int, workers: int = 0) -> Iterator:
    """What `load` gives for each item, collated in batches. Without `workers`, threads do it.

    Threads share Python's lock, which caps them below what a GPU takes.
    """
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    if workers and len(batches) > 2:
        yield from DataLoader(
            items,  # type: ignore[arg-type]
            batch_size=size,
            collate_fn=lambda batch: default_collate(list(map(load, batch))),
            num_workers=min(workers, len(batches)),
            multiprocessing_context="fork",
            pin_memory=torch.cuda.is_available(),
            generator=torch.Generator(),  # The caller's random numbers stay as they were.
        )
        return
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        # Each batch is started before the one ahead of it is given out.
        for batch, _ in pairwise(threads.map(load, batch) for batch in [*batches, ()]):
            yield default_collate(list(batch))
