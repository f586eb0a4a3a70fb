"""What all visitors share."""

import os
import threading
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from hybridcbm.data.readers.trees import example_pictures
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.explain.examples import EXAMPLES_VARIABLE, NAMES, example_path
from hybridcbm.model.data import Phrases
from hybridcbm.runtime.progress import Progress, silent
from hybridcbm.ui.jobs import Foreground, Job, JobQueue
from hybridcbm.ui.library import Library
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.visits import Visit, Visits


class Server:
    def __init__(self, models: Sequence[str], translator: str | None, quota: Quota) -> None:
        self.quota, self.examples = quota, shown_examples()
        self.library = Library(models, translator, quota)
        self.visits = Visits(self.library.first, quota.visitors, quota.idle_seconds)
        self.foreground = Foreground()
        busy = "The server is busy with other visitors' {}. Try again in a few minutes."
        self.fits = JobQueue(quota.waiting_fits, busy.format("retraining"))
        self.uploads = JobQueue(2, busy.format("pictures"))
        self.checks = JobQueue(0, "Names are being checked for someone else. Try again in a while.")
        self.imported, self.probing = threading.Event(), threading.Lock()

    def warm_up(self) -> None:
        """Do the slow imports and load the encoder. Imports in two threads at once can break."""
        try:
            import_module("geomloss")
            import_module("torch._dynamo")  # Any torch optimiser imports it.
        finally:
            self.imported.set()
            self.library.first.encoder.load()

    def look_after(self) -> None:
        self.warm_up()
        while True:
            time.sleep(60)
            self.visits.expire()

    def job(self, visit: Visit, kind: str, show: Progress = silent) -> Job:
        def alive(stage: str, done: int, total: int) -> None:
            visit.seen = time.monotonic()
            show(stage, done, total)

        job = visit.begin(kind, Job(alive, self.foreground.give_way))
        self.imported.wait()
        return job

    def embedder(
        self, visit: Visit, job: Job | None = None, known: Phrases | None = None
    ) -> Embedder:
        """On a public server, what a visitor's files and words leave behind expires with them."""
        folder = visit.folder if self.quota.is_public else None
        return Embedder(
            visit.base.encoder.wait(), progress=job or silent, known=known, folder=folder
        )


def shown_examples() -> dict[str, Path]:
    """The owner's, if a folder is named. Their keys never match a stored example's."""
    if folder := os.environ.get(EXAMPLES_VARIABLE):
        return {f"own/{path.name}": path.resolve() for path in example_pictures(Path(folder))}
    return {name: example_path(name) for name in NAMES}
