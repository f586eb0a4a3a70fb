"""What all visitors share, and the running of their long jobs."""

import logging
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from importlib import import_module
from pathlib import Path
from typing import cast

from hybridcbm.config import DEFAULT_MODEL, Config
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture
from hybridcbm.encoders.space import EmbeddingSpace, Encoded
from hybridcbm.encoders.thumbnails import is_thumbnail
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.method.explanation import Sight, sights
from hybridcbm.method.trained import Model
from hybridcbm.runtime.memo import Memo
from hybridcbm.runtime.processes import Device, Runtime, as_device, encoder_device
from hybridcbm.runtime.progress import silent
from hybridcbm.ui.encoder import BackgroundEncoder
from hybridcbm.ui.examples import encoded_ahead, shown_examples
from hybridcbm.ui.jobs import MOMENT, Cancelled, Job, Lane, Result, in_background
from hybridcbm.ui.library import Library, mark_of
from hybridcbm.ui.messages import collect_warnings
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.workspace.workspaces import Notice, Workspace, Workspaces
from hybridcbm.workbench.evaluation.judges import PictureJudge

log = logging.getLogger(__name__)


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
        busy = "The server is busy with other visitors' {}. Try again in a few minutes."
        self.fits = Lane(quota.waiting_fits, busy.format("retraining"))
        self.encodings = Lane(quota.waiting_encodings, busy.format("pictures"))
        self.exports = Lane(quota.waiting_encodings, busy.format("exports"))
        self.imported = threading.Event()
        self.downloads: Path | None = None
        """Where downloads are written, if not in the system's temporary folder."""
        self._problems, self._fitted, self._extras = Memo(2), Memo(24), Memo(64)
        self.audits = Memo(4)
        self._short_pass, self._spare_worker = threading.Lock(), ThreadPoolExecutor(2)
        self._encoded = Memo(32)

    def start_with_first_model(self) -> None:
        """Open the model that the app was started on, unless the work in hand began from it."""
        db, mark = self.workspaces.of("").db, mark_of(self.library.first)
        with db.transaction():
            if db.get("started_with") != mark:
                db.set("project", self.library.first_key)
                db.set("started_with", mark)

    def warm_up(self) -> None:
        """Do the slow work ahead. Imports come first, as two threads at once can break them."""
        try:
            import_module("geomloss")
            import_module("torch._dynamo")  # Any torch optimiser imports it.
        finally:
            self.imported.set()
            self.library.encoder(self.library.first.data.space).load()
        if self.library.first_key == f"ready:{DEFAULT_MODEL}" and not self.read_only:
            # Its parts and phrases are then known by the time that the slider first moves.
            first = self.library.first
            self.pipeline(first.data.space, first.translator, None).retrain(first, first.config)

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
        job.give_way = self.give_way
        workspace.jobs[job.id] = job
        try:
            # This is what remains if the process dies.
            cut_off = f"{job.title} was cut off when the app stopped. Start it again."
            workspace.tell(job, Notice([cut_off], is_error=True))
        except HybridCBMError:
            del workspace.jobs[job.id]
            raise
        in_background(lambda: self._run(workspace, job, work))

    def soon(self, key: Hashable, work: Callable[[], Result]) -> Future[Result]:
        """Start on something that the page can be drawn without, and give it a moment to end."""
        future = self._extras.get(key, lambda: self._spare_worker.submit(work))
        wait([future], MOMENT)
        return future

    def sight(self, model: Model, picture: Picture) -> Sight:
        """Raises `HybridCBMError` if the picture needs an encoder that is not there."""
        space = model.data.space
        loader = self.library.encoder(space)
        ahead = encoded_ahead(space) if model.tiles == 1 else {}
        encoded = ahead.get(picture) if isinstance(picture, Path) else None
        encoded = encoded or self._encoded.get(
            (loader, cast(Hashable, picture), model.tiles),
            lambda: self._encode(loader, picture, model.tiles),
        )
        has_no_places = not model.has_regions and is_thumbnail(picture)
        return next(sights(model, encoded.whole if has_no_places else encoded))

    def embedder(self, workspace: Workspace, space: EmbeddingSpace, job: Job | None) -> Embedder:
        """A job waits for the encoder. On a public server, caches expire with their workspace."""
        loader = self.library.encoder(space)
        if job:
            job.wait_until(lambda: not loader.is_loading, "Waiting for the encoder")
        folder = workspace.folder if self.quota.is_public else None
        return Embedder(loader.at_once(), progress=job or silent, folder=folder)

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
            collect_warnings(remarks := list[str]())
            return pipeline.retrain(model, config), remarks

        def shared_fit() -> tuple[Model, list[str]]:
            return self._fitted.get((basis, config), fit)

        is_known = (basis, config) in self._fitted
        fitted, remarks = shared_fit() if is_known else self.fits.run(job, shared_fit)
        job.remarks += remarks
        return fitted

    def _encode(self, loader: BackgroundEncoder, picture: Picture, tiles: int) -> Encoded:
        encoder = loader.at_once()
        with self._short_pass:  # Decoding too: many large pictures at once would fill the memory.
            return encoder.encode_regions([picture], tiles)

    def give_way(self) -> None:
        if self._short_pass.acquire(timeout=MOMENT):
            self._short_pass.release()

    def _run(self, workspace: Workspace, job: Job, work: Callable[[], str | None]) -> None:
        collect_warnings(job.remarks)
        notice = None
        try:
            job.wait_until(self.imported.is_set, "Starting")
            if said := work():
                notice = Notice([said, *job.remarks])
        except Cancelled:
            notice = None if job.is_replaced else Notice([f"{job.title} was cancelled."])
        except HybridCBMError as error:
            notice = Notice([str(error), *job.remarks], is_error=True)
        except Exception as error:
            log.exception("%s failed.", job.title)
            notice = Notice([f"{job.title} failed: {first_line(error)}."], is_error=True)
        try:
            workspace.tell(job, notice)
        finally:
            del workspace.jobs[job.id]
