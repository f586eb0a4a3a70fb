"""Each visitor's state. Models are never changed in place, so one's edits cannot reach another."""

import tempfile
import threading
import time
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from hybridcbm.data.readers.listing import Listing
from hybridcbm.evaluation.reports import is_right
from hybridcbm.explain.contributions import Explanation, explain
from hybridcbm.model.classes import Class
from hybridcbm.model.trained import Model
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.library import LoadedModel
from hybridcbm.ui.snapshots import Snapshot

_MOST_RUNS, _MOST_UNDONE = 40, 50


@dataclass
class Question:
    """The picture on screen, and the questions being asked of it."""

    embedding: np.ndarray
    picture: Image.Image
    example: str | None = None
    label: int | None = None
    versus: int | None = None
    concept: int | None = None
    what_if: dict[int, float] = field(default_factory=dict)
    heat: str = ""

    def afresh(self) -> "Question":
        return Question(self.embedding, self.picture, self.example)


@dataclass
class Upload:
    """An uploaded zip. `path` is where the server put it, which no visitor should see."""

    path: Path
    listing: Listing
    classes: list[Class]
    summary: list[str]
    notices: list[str] = field(default_factory=list)

    def counts(self) -> list[tuple[str, int]]:
        counts = Counter(example.code for example in self.listing.examples)
        return [(each.code, counts[each.code]) for each in self.classes]


@dataclass
class Run:
    number: int
    snapshot: Snapshot
    accuracy: float
    fidelity: float | None = None
    is_checked: bool = False


class Visit:
    def __init__(self, base: LoadedModel) -> None:
        self.lock = threading.RLock()
        self.seen, self.tab = time.monotonic(), 0
        self.question: Question | None = None
        self.has_lost_picture = True  # The page may still show one, from a visit that expired.
        self.upload: Upload | None = None
        self.search = ("", "All", "")
        self.jobs: dict[str, Job] = {}
        self.start_from(base)

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory:
        return tempfile.TemporaryDirectory(prefix="hybridcbm-", ignore_cleanup_errors=True)

    @property
    def folder(self) -> Path:
        return Path(self._scratch.name)

    def start_from(self, base: LoadedModel) -> None:
        with self.lock:
            self.cancel("fit", "check")
            same_encoder = self.question is not None and base.encoder is self.base.encoder
            self.has_lost_picture |= self.question is not None and not same_encoder
            self.base: LoadedModel = base
            self.model, self.unedited = base.model, base.model
            self.question = self.question.afresh() if self.question and same_encoder else None
            self.runs: list[Run] = []
            self.run: Run | None = None
            self.undoable: deque[tuple[Snapshot, Run | None]] = deque(maxlen=_MOST_UNDONE)
            self.inspected: int | None = None
            self.news: dict[str, str] = {}

    def adopt(self, model: Model, job: Job | None = None, run: Run | None = None) -> None:
        """Go on with another model. Whatever else was being fitted is no longer wanted."""
        with self.lock:
            if job:
                job.require_wanted()
            self.cancel(*(kind for kind in ("fit", "check") if self.jobs.get(kind) is not job))
            self.ensure_first_run()
            snapshot = self.run.snapshot if self.run else Snapshot(self.model, self.folder)
            self.undoable.append((snapshot, self.run))
            self._become(model, run)

    def undo(self) -> None:
        with self.lock:
            self.cancel("fit", "check")
            snapshot, run = self.undoable.pop()
            self._become(snapshot.load(), run)

    def add_run(self, model: Model) -> Run:
        split = model.data.splits["val" if len(model.data.splits["val"]) else "train"]
        with self.lock:
            number = self.runs[-1].number + 1 if self.runs else 1
            run = Run(number, Snapshot(model, self.folder), 100 * is_right(model, split).mean())
            self.runs = [*self.runs, run][-_MOST_RUNS:]
        return run

    def ensure_first_run(self) -> None:
        """Made late, so that a visitor who only looks costs no disk."""
        with self.lock:
            if not self.runs and self.model is self.base.model and self.model.data.has_pictures:
                self.run = self.add_run(self.model)

    def begin(self, kind: str, job: Job) -> Job:
        """A visitor has one job of each kind: a new one takes the last one's place."""
        with self.lock:
            self.cancel(kind)
            self.jobs[kind] = job
        return job

    def cancel(self, *kinds: str) -> None:
        for kind in kinds:
            if job := self.jobs.get(kind):
                job.cancelled.set()

    def explanation(self, top_k: int) -> Explanation | None:
        """With the visitor's questions and what-ifs."""
        with self.lock:
            model, question = self.model, self.question
        if question is None:
            return None
        return explain(
            model, question.embedding, top_k, question.label, question.versus, question.what_if
        )

    def _become(self, model: Model, run: Run | None) -> None:
        self.model, self.run, self.inspected = model, run, None
        self.unedited = model if run else self.unedited
        self.question = self.question and self.question.afresh()
        self.news.clear()


class Visits:
    """Kept by session, not in Gradio's state: that holds a connection open for each browser tab,
    and a browser allows six to one host."""

    def __init__(self, base: LoadedModel, most: int, idle_seconds: float) -> None:
        self._base, self._most, self._idle_seconds = base, most, idle_seconds
        self._visits: OrderedDict[str, Visit] = OrderedDict()
        self._lock = threading.Lock()

    def __contains__(self, session: object) -> bool:
        return session in self._visits

    def of(self, session: str) -> Visit:
        with self._lock:
            self._visits[session] = visit = self._visits.pop(session, None) or Visit(self._base)
            visit.seen = time.monotonic()
        self.expire()
        return visit

    def expire(self) -> None:
        with self._lock:
            while self._visits:
                oldest = next(iter(self._visits.values()))
                is_idle = time.monotonic() - oldest.seen > self._idle_seconds
                if not is_idle and len(self._visits) <= self._most:
                    break
                self._visits.popitem(last=False)
                oldest.cancel(*oldest.jobs)
                oldest.upload = None
                if "_scratch" in vars(oldest):
                    oldest._scratch.cleanup()
