"""How long jobs say where they are. A callback may raise to cancel the job."""

from collections.abc import Callable
from typing import Any

from tqdm import tqdm

Progress = Callable[[str, int, int], None]
"""Called with the stage, the steps done, and the steps in all."""


def silent(stage: str, done: int, total: int) -> None:
    """Report nothing."""


class ProgressBars:
    """One bar a stage, on standard error."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._stage = ""

    def __call__(self, stage: str, done: int, total: int) -> None:
        if self._bar is None or self._stage != stage:
            self.close()
            if done >= total:
                return
            self._stage = stage
            self._bar = tqdm(desc=stage, initial=done, total=total, mininterval=1, smoothing=0.05)
        self._bar.update(done - self._bar.n)
        if done >= total:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
