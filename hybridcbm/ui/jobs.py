"""Taking turns at the cores. Explaining goes first, and long work can be cancelled."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hybridcbm.config import Config
from hybridcbm.errors import HybridCBMError

# A fit steps aside for this long at each step, so that it slows under load but does not stop.
_LONGEST_PAUSE = 0.25


class Cancelled(Exception):
    pass


class Foreground:
    """The encoder's short passes, one at a time."""

    def __init__(self) -> None:
        self._busy = threading.Lock()

    def __enter__(self) -> None:
        self._busy.acquire()

    def __exit__(self, *_: object) -> None:
        self._busy.release()

    def give_way(self) -> None:
        if self._busy.acquire(timeout=_LONGEST_PAUSE):
            self._busy.release()


@dataclass(eq=False)
class Job:
    """It is a progress callback, and raises `Cancelled` from there.

    `changes` is the model that it will change, and `config` the settings that it is fitting.
    """

    title: str = ""
    give_way: Callable[[], None] = lambda: None
    changes: str | None = None
    config: Config | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    status: tuple[str, float] = ("Starting", 0)
    _starts: dict[str, tuple[float, int]] = field(default_factory=dict)

    def __call__(self, stage: str, done: int, total: int) -> None:
        self.require_wanted()
        self.show(stage, done, total)
        self.give_way()

    def show(self, stage: str, done: int, total: int) -> None:
        """With the time left, once a stage has run long enough to tell."""
        since, first = self._starts.setdefault(stage, (time.monotonic(), done))
        if (spent := time.monotonic() - since) > 3 and first < done < total:
            stage += f", about {duration(spent * (total - done) / (done - first))} left"
        self.status = stage, done / max(total, 1)

    @property
    def refusal(self) -> str:
        return f"{self.title} is under way. Wait for it, or cancel it."

    def require_wanted(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(5, 5 * round(seconds / 5))} seconds"
    return f"{seconds / 60:.0f} minutes"


class JobQueue:
    """One job at a time, first come first served, with a bound on how many may wait."""

    def __init__(self, most_waiting: int, refusal: str) -> None:
        self._most_waiting, self._refusal = most_waiting, refusal
        self._line: deque[Job] = deque()
        self._moved = threading.Condition()

    @property
    def is_free(self) -> bool:
        return not self._line

    @contextmanager
    def turn(self, job: Job, is_needless: Callable[[], bool] = lambda: False) -> Iterator[None]:
        """The wait ends early if another job has done this one's work."""
        with self._moved:
            waiting = sum(not each.cancelled.is_set() for each in self._line)
            if waiting > self._most_waiting and not is_needless():
                raise HybridCBMError(self._refusal)
            self._line.append(job)
        try:
            with self._moved:
                while (ahead := self._line.index(job)) and not is_needless():
                    job.require_wanted()
                    job.show(f"Waiting for {ahead} ahead of you", 0, 1)
                    self._moved.wait(0.5)
            job.require_wanted()
            yield
        finally:
            with self._moved:
                self._line.remove(job)
                self._moved.notify_all()
