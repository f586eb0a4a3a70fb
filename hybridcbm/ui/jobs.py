"""Long work, which says how far it is and can be cancelled. Explaining a picture goes first."""

import contextvars
import logging
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hybridcbm.config import Config
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import LISTED_IN_A_REPORT

Result = TypeVar("Result")
# How often a wait looks up, and how long a fit steps aside at a time for a picture's pass.
MOMENT = 0.1
# The package's advice names flags. For these flags, the page has a control of its own.
_CONTROLS = {
    "--balanced": " “Treat all classes alike” is under Pictures, in the settings.",
    "--about": " You can say what the pictures are of under Pictures, in the settings.",
}
warnings: contextvars.ContextVar[list[str]] = contextvars.ContextVar("warnings")
"""The list that gets the warnings of this thread, and of the work that it hands on."""


class WarningCollector(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        collected, advice = warnings.get([]), getattr(record, "advice", "")
        if record.levelno == logging.WARNING and len(collected) < LISTED_IN_A_REPORT:
            controls = (text for flag, text in _CONTROLS.items() if flag in advice)
            collected.append(record.getMessage().strip() + "".join(controls))


class Cancelled(Exception):
    pass


@dataclass(eq=False)
class Job:
    """It is a progress callback, and raises `Cancelled` from there.

    Only one job that `changes_model` runs in a project at a time. `config` holds the settings
    that a retrain is fitting. It `is_replaced` when a later job takes its place. `remarks`
    are the warnings that the work has logged.
    """

    title: str
    project: str = ""
    changes_model: bool = False
    config: Config | None = None
    is_replaced: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    give_way: Callable[[], None] = lambda: None
    cancelled: threading.Event = field(default_factory=threading.Event)
    status: tuple[str, float] = ("", 0)
    remarks: list[str] = field(default_factory=list)
    _starts: dict[str, tuple[float, int]] = field(default_factory=dict)

    def __call__(self, stage: str, done: int, total: int) -> None:
        """The status gets the time left, once a stage has run long enough to tell."""
        self.require_wanted()
        since, first = self._starts.setdefault(stage, (time.monotonic(), done))
        if (spent := time.monotonic() - since) > 3 and first < done < total:
            stage += f", about {duration(spent * (total - done) / (done - first))} left"
        self.status = stage, done / max(total, 1)
        self.give_way()

    def give_up_its_place(self) -> None:
        """Stop without a message, since later work of the same kind takes over."""
        self.is_replaced = True
        self.cancelled.set()

    def require_wanted(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    def wait_until(self, is_ready: Callable[[], bool], stage: str) -> None:
        while not is_ready():
            self(stage, 0, 1)
            time.sleep(MOMENT)

    def result_of(self, future: Future[Result]) -> Result:
        """Cancelling ends the wait at once, even if the work itself hangs."""
        try:
            while not wait([future], MOMENT).done:
                self.require_wanted()
            return future.result()
        finally:
            future.cancel()


class Busy(HybridCBMError):
    """A refusal that holds only as long as the `job` runs."""

    def __init__(self, job: Job) -> None:
        super().__init__(f"{job.title} is under way. Wait for it, or cancel it.")
        self.job = job


class Lane:
    """One piece of work at a time, in order of arrival, with a bound on how many may wait."""

    def __init__(self, most_waiting: int, what: str) -> None:
        self._most_waiting, self._what = most_waiting, what
        self._worker, self._unfinished = ThreadPoolExecutor(1), set[Future[Any]]()
        self._admitting = threading.Lock()

    def run(self, job: Job, work: Callable[..., Result], *arguments: Any) -> Result:
        def in_turn() -> Result:
            job("", 0, 1)
            return work(*arguments)

        with self._admitting:
            if (ahead := len(self._unfinished)) > self._most_waiting:
                raise HybridCBMError(
                    f"The server is busy with other visitors' {self._what}. Try again later."
                )
            job.status = f"Waiting for {ahead} ahead of you" if ahead else "", 0
            future = self._worker.submit(contextvars.copy_context().run, in_turn)
            self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return job.result_of(future)


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """On a thread that never keeps the app from stopping, for work that may hang."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(5, 5 * round(seconds / 5))} seconds"
    return f"{seconds / 60:.0f} minutes"
