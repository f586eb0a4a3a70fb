"""What all visitors share, and the running of their long jobs."""

import logging
import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from pathlib import Path

import numpy as np

from hybridcbm.config import Config
from hybridcbm.data.readers.trees import example_pictures
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.evaluation.judges import PictureJudge
from hybridcbm.explain.examples import EXAMPLES_VARIABLE, NAMES, example_path
from hybridcbm.model import editing
from hybridcbm.model.memo import Memo, digest_of
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline
from hybridcbm.runtime.progress import silent
from hybridcbm.ui.encoder import BackgroundEncoder
from hybridcbm.ui.jobs import Cancelled, Foreground, Job, JobQueue
from hybridcbm.ui.library import Library
from hybridcbm.ui.messages import noticing
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.workspace.workspaces import Workspace, Workspaces

log = logging.getLogger(__name__)
READ_ONLY = "This server only explains pictures."
_KEPT_PROBLEMS, _KEPT_FITS = 2, 24


class Server:
    def __init__(
        self,
        library: Library,
        folder: Path,
        quota: Quota,
        judge: PictureJudge | None = None,
        read_only: bool = False,
    ) -> None:
        self.library, self.quota, self.judge = library, quota, judge
        self.read_only = read_only
        self.memo, self._fitted = Memo(_KEPT_PROBLEMS), Memo(_KEPT_FITS)
        self.examples, self.workspaces = shown_examples(), Workspaces(folder, library, quota)
        self.foreground, self.imported = Foreground(), threading.Event()
        busy = "The server is busy with other visitors' {}. Try again in a few minutes."
        self.fits = JobQueue(quota.waiting_fits, busy.format("retraining"))
        self.encodings = JobQueue(2, busy.format("pictures"))
        self.exports = JobQueue(2, busy.format("exports"))
        self.embedding = lru_cache(maxsize=512)(self._embedding)

    def warm_up(self) -> None:
        """Do the slow imports and load the encoder. Imports in two threads at once can break."""
        try:
            import_module("geomloss")
            import_module("torch._dynamo")  # Any torch optimiser imports it.
        finally:
            self.imported.set()
            self.library.encoder(self.library.first.model).load()

    def look_after(self) -> None:
        self.warm_up()
        while True:
            self.workspaces.expire()
            time.sleep(60)

    def start(self, workspace: Workspace, place: str, job: Job, work: Callable[[], str]) -> None:
        """Run `work` in the background. It takes over from any job at that place on the page.

        However it ends, that is said there: in the words that it returns, if it ends well.
        """
        job.give_way = self.foreground.give_way
        with workspace.db.transaction():
            if earlier := workspace.jobs.get(place):
                earlier.cancelled.set()
            workspace.jobs[place] = job
            # This is what remains if the process dies.
            workspace.tell(
                place, f"{job.title} was cut off when the app stopped. Start it again.", "error"
            )
        threading.Thread(target=self._run, args=(workspace, place, job, work), daemon=True).start()

    def retrained(self, job: Job, pipeline: Pipeline, model: Model, config: Config) -> Model:
        """Visitors who ask for the same fit share it, and each keeps their own edits and files."""
        key = digest_of(model.data), config, model.translator
        with self.fits.turn(job, lambda: key in self._fitted):
            job(job.title, 0, 1)
            fitted = self._fitted.get(key, lambda: pipeline.fit(model.data.without_files(), config))
        fitted, needs_weights = editing.with_edits_of(model, replace(fitted, data=model.data))
        if not needs_weights:
            return fitted
        with self.fits.turn(job):
            return pipeline.refit_head(fitted)

    def embedder(
        self, workspace: Workspace, model: Model, job: Job | None = None, mode: str | None = None
    ) -> Embedder:
        """On a public server, what a visitor's files and words leave behind expires with them."""
        loader = self.library.encoder(model, mode)
        while job and loader.is_loading:
            job("Waiting for the encoder", 0, 1)
            time.sleep(0.2)
        folder = workspace.folder if self.quota.is_public else None
        return Embedder(loader.at_once(), progress=job or silent, folder=folder)

    def _embedding(self, loader: BackgroundEncoder, path: Path) -> np.ndarray:
        encoder = loader.at_once()
        with self.foreground:  # Decoding too: many large pictures at once would fill the memory.
            return encoder.encode_images(path)[0]

    def _run(self, workspace: Workspace, place: str, job: Job, work: Callable[[], str]) -> None:
        with noticing() as remarks:
            try:
                self.imported.wait()
                text, kind = work(), "done"
            except Cancelled:
                text, kind = f"{job.title} was cancelled.", "done"
            except HybridCBMError as error:
                text, kind = str(error), "error"
            except Exception as error:
                log.exception("%s failed.", job.title)
                text, kind = f"{job.title} failed: {first_line(error)}.", "error"
        with workspace.db.lock:
            if workspace.jobs.get(place) is job:
                del workspace.jobs[place]
                for at, notice in workspace.notices().items():
                    if notice["text"] == job.refusal:
                        workspace.dismiss(at)
                workspace.tell(place, text, kind, remarks)
                if text and not place.startswith("add-"):
                    workspace.tell("status", text, kind)


def shown_examples() -> dict[str, Path]:
    """The owner's, if a folder is named. Their keys never match a stored example's."""
    if folder := os.environ.get(EXAMPLES_VARIABLE):
        return {f"own/{path.name}": path.resolve() for path in example_pictures(Path(folder))}
    return {name: example_path(name) for name in NAMES}
