"""What all visitors share, and the running of their long jobs."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from hybridcbm.config import Config
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import is_thumbnail
from hybridcbm.encoders.space import EmbeddingSpace, Encoded
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.method.explanation import Sight, sights, sights_of
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.trained import Model
from hybridcbm.runtime.cache import Memo
from hybridcbm.runtime.processes import Device, Runtime, as_device, encoder_device
from hybridcbm.runtime.progress import silent
from hybridcbm.ui.jobs import (
    MOMENT,
    Cancelled,
    Job,
    Lane,
    WarningCollector,
    in_background,
    warnings,
)
from hybridcbm.ui.library import Library, encoded_ahead, mark_of, shown_examples
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.workspace import Workspace, Workspaces
from hybridcbm.workbench.evaluation.judges import PictureJudge

log = logging.getLogger(__name__)
_COLLECTOR = WarningCollector()


class Server:
    """No lock here is ever held while another is taken."""

    def __init__(
        self,
        library: Library,
        folder: Path,
        quota: Quota,
        judge: PictureJudge | None = None,
        read_only: bool = False,
        device: Device = None,
    ) -> None:
        self.library, self.quota, self.judge = library, quota, judge
        self.read_only, self.device = read_only, device
        # Apple's GPU serves only the encoder.
        self._fit_device = as_device("cpu" if encoder_device(device).type == "mps" else device)
        self.examples = shown_examples()
        self.workspaces = Workspaces(folder, quota, library.first.data.space)
        self.fits = Lane(quota.waiting_fits, "retraining")
        self.encodings = Lane(quota.waiting_encodings, "pictures")
        self.exports = Lane(quota.waiting_encodings, "exports")
        self.imported, self._short_pass = threading.Event(), threading.Lock()
        self._problems, self._fitted, self._encoded = Memo(2), Memo(24), Memo(32)
        self.audits, self.extras, self.spare_workers = Memo(4), Memo(64), ThreadPoolExecutor(2)

    def start_with_first_model(self) -> None:
        """Open the model that the app was started on, unless the work in hand began from it."""
        db, mark = self.workspaces.of("").db, mark_of(self.library.first)
        with db.transaction():
            if db.get("", "started_with") != mark:
                db.set("", "project", self.library.first_key)
                db.set("", "started_with", mark)

    def warm_up(self) -> None:
        """Do the slow work ahead. Imports come first, as two threads at once can break them."""
        try:
            import_module("geomloss")
            import_module("torch._dynamo")  # Any torch optimiser imports it.
        finally:
            self.imported.set()
            self.library.encoder(self.library.first.data.space).load()

    def look_after(self) -> None:
        in_background(self.warm_up)
        while True:
            try:
                self.workspaces.tidy()
            except (HybridCBMError, OSError) as error:
                log.warning("The workspaces were not tidied: %s.", first_line(error))
            time.sleep(600)

    def start(self, workspace: Workspace, job: Job, work: Callable[[], str | None]) -> None:
        """Run `work` in the background. It returns a message, unless it has made a step."""
        job.give_way, workspace.jobs[job.id] = self.give_way, job
        try:
            # This is what remains if the process dies.
            cut_off = f"{job.title} was cut off when the app stopped. Start it again."
            workspace.tell(job.project, job.id, [cut_off], is_error=True)
        except HybridCBMError:
            del workspace.jobs[job.id]
            raise
        in_background(lambda: self._run(workspace, job, work))

    def sight(self, model: Model, picture: Any) -> Sight:
        """Of a picture's file, or of a picture that the model holds as a `FeatureSet`.

        Raises `HybridCBMError` if that needs an encoder that is not there.
        """
        if isinstance(picture, FeatureSet):
            return next(sights(model, picture))
        loader = self.library.encoder(model.data.space)

        def encode() -> Encoded:
            with self._short_pass:  # Many large pictures at once would fill the memory.
                return loader.require().encode_regions([picture], model.tiles)

        ahead = encoded_ahead(model.data.space) if model.tiles == 1 else {}
        encoded = ahead.get(picture) or self._encoded.get((loader, picture, model.tiles), encode)
        has_no_places = not model.has_regions and is_thumbnail(picture)
        return next(sights(model, encoded.whole if has_no_places else encoded))

    def cached_sight(self, model: Model, file: Path) -> Sight:
        """How the model sees a picture of an album, which the next model need not encode again.

        The cache lies in the picture's own folder, so it goes when the picture is forgotten. A
        public server keeps none, since that would fill the visitor's quota.
        """
        embedder = Embedder(self.library.encoder(model.data.space).require(), folder=file.parent)
        with self._short_pass:
            return next(sights_of(model, [file], embedder, cached=not self.quota.is_public))

    def embedder(self, workspace: Workspace, space: EmbeddingSpace, job: Job | None) -> Embedder:
        """A job waits for the encoder. On a public server, caches expire with their workspace."""
        loader = self.library.encoder(space)
        if job:
            job.wait_until(loader.finished.is_set, "Waiting for the encoder")
        folder = workspace.folder if self.quota.is_public else None
        return Embedder(loader.require(), progress=job or silent, folder=folder)

    def pipeline(
        self,
        space: EmbeddingSpace,
        translator: str | None,
        job: Job | None,
        embedder: Embedder | None = None,
    ) -> Pipeline:
        """It takes a loaded embedder: in Python 3.11, all pipelines wait for one that loads."""
        runtime = Runtime(job or silent, device=self._fit_device)
        load = (lambda: embedder) if embedder else None
        return Pipeline(
            self.library.translator(space, translator), runtime, load, memo=self._problems
        )

    def retrained(self, job: Job, model: Model, basis: str, config: Config) -> Model:
        """Visitors who ask for the same fit of the same `basis` share it."""
        pipeline = self.pipeline(model.data.space, model.translator, job)

        def fit() -> tuple[Model, list[str]]:
            warnings.set(remarks := list[str]())
            return pipeline.retrain(model, config), remarks

        shared = partial(self._fitted.get, (basis, config), fit)
        fitted, remarks = (
            shared() if (basis, config) in self._fitted else self.fits.run(job, shared)
        )
        job.remarks += remarks
        return fitted

    def give_way(self) -> None:
        if self._short_pass.acquire(timeout=MOMENT):
            self._short_pass.release()

    def _run(self, workspace: Workspace, job: Job, work: Callable[[], str | None]) -> None:
        logging.getLogger("hybridcbm").addHandler(_COLLECTOR)
        warnings.set(job.remarks)
        is_error = False
        try:
            job.wait_until(self.imported.is_set, "Starting")
            said = work()
        except Cancelled:
            said = None if job.is_replaced else f"{job.title} was cancelled."
        except Exception as error:
            said, is_error = message_of(error, job.title), True
        try:
            workspace.tell(job.project, job.id, [said, *job.remarks] if said else [], is_error)
        finally:
            del workspace.jobs[job.id]


def message_of(error: Exception, what: str) -> str:
    """What to tell the user. A fault of the app's own is logged too, with its traceback."""
    if isinstance(error, HybridCBMError):
        return error.message
    log.error("%s failed.", what, exc_info=error)
    return f"{what} failed, by a fault in the app: {first_line(error)}."
