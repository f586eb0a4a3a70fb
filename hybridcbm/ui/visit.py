"""One request from one browser tab: what the tab shows, and how an action changes the project."""

import re
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gradio.utils import get_upload_folder

from hybridcbm.config import Config
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import LETTERS, MB, require_at_most
from hybridcbm.method.trained import Model
from hybridcbm.runtime.files import cache_dir
from hybridcbm.ui import figures
from hybridcbm.ui.jobs import MOMENT, Busy, Job, Result
from hybridcbm.ui.library import BackgroundEncoder
from hybridcbm.ui.server import Server
from hybridcbm.ui.workspace import Workspace
from hybridcbm.ui.workspace.cards import Cards
from hybridcbm.ui.workspace.projects import READY_MADE, Project, Step

CardsChange = Callable[[Cards], Cards]
_CARRY_OVER = """
UPDATE kept SET project = ? WHERE project = ?;
UPDATE pictures SET asked_in = ? WHERE asked_in = ?"""


@dataclass
class Question:
    """What a tab asks about one picture. Classes and concepts go by their ids."""

    picture: str = ""
    of: str = ""
    versus: str = ""
    remark: str = ""
    concept: str = ""
    supposed: dict[str, float | bool] = field(default_factory=dict)


@dataclass
class View:
    """What one tab is looking at. It holds no work, so a reload may forget it.

    `choices` are its filters, pages and open folds. It `came_from` the ready-made model beside
    which its project was made, and has just `deleted` a project. `moves` counts the times that it
    was sent to a place. It has `heard` so many messages, and the `last` one led to any `complaint`.
    `slid` is the number of the latest that came from a slider.
    """

    project: str = ""
    place: str = "explain"
    question: Question = field(default_factory=Question)
    choices: dict[str, Any] = field(default_factory=dict)
    came_from: str = ""
    deleted: str = ""
    moves: int = 0
    heard: int = 0
    slid: int = 0
    last: object = None
    complaint: HybridCBMError | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def open(self, project: str) -> None:
        self.project, self.question, self.choices, self.came_from = project, Question(), {}, ""

    def go_to(self, place: str) -> None:
        self.place = place
        self.moves += 1


class Visit:
    """`project` is the one that was `shown` when the user acted, wherever the tab is by now.

    It is as it was when the request came, or after this visit's own last change.
    """

    def __init__(self, server: Server, key: str, view: View, shown: str = "") -> None:
        self.server, self.key, self.view = server, key, view
        self.workspace = server.workspaces.of(key, to_write=False)
        if not view.project:
            last = self.workspace.db.get("", "project")
            is_there = last in server.library.names | self.workspace.projects.names()
            view.project = last if is_there else server.library.first_key
        self.project = self._find(view.project if shown in ("", view.came_from) else shown)

    @property
    def cards(self) -> Cards:
        """Beside a bundled model, they are the blank ones of a project that is yet to be made."""
        return self.project.step.cards or Cards()

    @property
    def has_model(self) -> bool:
        return self.project.step.model is not None

    @property
    def model(self) -> Model:
        return self.model_called(self.project.step.model)

    @property
    def encoder(self) -> BackgroundEncoder:
        space = self.model.data.space if self.has_model else self.project.space
        return self.server.library.encoder(space)

    @property
    def jobs(self) -> list[Job]:
        return [
            job for job in list(self.workspace.jobs.values()) if job.project == self.project.key
        ]

    @property
    def config(self) -> Config:
        """The settings that are being fitted, or else the model's."""
        wanted = [job.config for job in self.jobs if job.config and not job.cancelled.is_set()]
        return wanted[-1] if wanted else self.model.config

    def model_called(self, name: str | None) -> Model:
        if name is None:
            raise HybridCBMError("This project has no model yet. Train one under Pictures.")
        if name.startswith(READY_MADE):
            return self.server.library.offered(name)[1]
        return self.workspace.shelf.load(name)

    def pipeline(self, job: Job | None, needs_encoder: bool = True) -> Pipeline:
        """For work on the project's model."""
        space = self.model.data.space
        embedder = self.server.embedder(self.workspace, space, job) if needs_encoder else None
        return self.server.pipeline(space, self.model.translator, job, embedder)

    def kept(self, name: str, default: Any = None) -> Any:
        """Work under way, or a result, that belongs to the project."""
        return self.workspace.db.get(self.project.key, name, default)

    def keep(self, name: str, value: object) -> None:
        self.writable().db.set(self.project.key, name, value)

    def draft(self, names: Sequence[str], value: object) -> None:
        """Keep what the user has typed or ticked in these fields. None forgets it."""
        if value is None and self.kept("drafts", {}).keys().isdisjoint(names):
            return
        with self.writable().db.editing(self.project.key, "drafts") as drafts:
            for name in names:
                drafts.pop(name, None)  # The latest then comes last.
                if value is not None:
                    drafts[name] = value
            require_at_most(len(repr(drafts)), 5 * MB, "letters", "What is typed and ticked")

    def tell(self, *lines: str) -> None:
        self.writable().tell(self.project.key, "", lines)

    def without_paths(self, text: str) -> str:
        """A message without the server's own folders."""
        for folder in map(str, (self.workspace.folder, get_upload_folder(), cache_dir())):
            ours = re.escape(folder) + r"(?:[/\\](?:incoming|pictures|download))?[/\\][0-9a-f]{16,}"
            text = re.sub(ours, "The upload", re.sub(ours + r"[/\\]", "", text))
            text = text.replace(folder, Path(folder).name)
        encoder = Path(self.project.space.encoder)
        return text.replace(str(encoder), encoder.name) if encoder.is_absolute() else text

    def writable(self) -> Workspace:
        """On a public server, a visitor gets a workspace only when they first need one."""
        self.workspace = self.server.workspaces.of(self.key)
        return self.workspace

    def open(self, key: str) -> None:
        """Look at another project, which new tabs then start with."""
        self.project = self._find(key)
        self.view.open(key)
        if self.workspace.projects.names() or not self.server.quota.is_public:
            self.workspace.db.set("", "project", key)

    def own(self) -> Project:
        """The project, to be changed. Of a ready-made model, the user gets a copy."""
        workspace, project, jobs = self.writable(), self.project, self.jobs
        workspace.room()
        if project.is_ready_made:
            model = workspace.shelf.save(self.model)
            cards = project.step.cards and Cards.of(self.model, model)
            accuracy, basis = figures.percent_right(self.model), project.step.basis
            first = Step(f"Copied from {project.name}", (), cards, cards, model, basis, accuracy)
            self._go_on_in(self.create(f"my {project.name}", first))
            workspace.db.write(_CARRY_OVER, self.project.key, project.key)
            for job in jobs:
                job.project = self.project.key
        workspace.dismiss_notices(self.project.key)
        self.view.deleted = ""
        return self.project

    def own_cards(self) -> Project:
        """The project whose cards are to be changed. Beside a bundled model, it is a new one."""
        if self.project.step.cards is None:
            drafts = self.kept("drafts", {})
            self.draft(list(drafts), None)
            self._go_on_in(self.create("My project", Step("Started", cards=Cards())))
            self.keep("drafts", drafts)
        return self.own()

    def create(self, name: str, first: Step) -> str:
        """The key of a new project, which has the encoder of this one."""
        like = self.project
        return self.writable().projects.create(name, first, like.space, like.translator)

    def change_cards(self, title: str, change: CardsChange) -> None:
        """Make a step of the change, unless it changes nothing."""
        if change(self.cards) != self.cards:
            self.own_cards()
            with self.workspace.db.transaction():
                self.workspace.projects.add(
                    self.project.key, title, cards=change(self.latest_cards())
                )

    def latest_cards(self) -> Cards:
        """As they are now, which for a job may be long after its visit began."""
        return self.workspace.projects.get(self.project.key).step.cards or Cards()

    def add_model(
        self,
        model: Model,
        title: str,
        notes: Sequence[str] = (),
        job: Job | None = None,
        on_cards: CardsChange | None = None,
        **fields: Any,
    ) -> None:
        """Make a step of this model, which was made from the visit's, at once or by a `job`.

        `on_cards` makes the same change to the cards that has been made to the model.
        """
        if job is None:
            self.require_idle()
            self.own()
        workspace, key = self.workspace, self.project.key
        stored = workspace.shelf.save(model)
        fields = {
            "model": stored,
            "basis": stored,
            "accuracy": figures.percent_right(model),
        } | fields
        try:
            with workspace.db.transaction():
                now = workspace.projects.get(key).step
                if now.model != self.project.step.model:
                    raise HybridCBMError("The model was changed meanwhile, so this was not kept.")
                if on_cards and now.cards and now.trained_on:
                    fields |= {"cards": on_cards(now.cards), "trained_on": on_cards(now.trained_on)}
                if job:
                    job.require_wanted()
                    job.changes_model, job.config = False, None
                    notes = [*notes, *dict.fromkeys(job.remarks)]
                workspace.projects.add(key, title, notes, **fields)
        except BaseException:
            workspace.shelf.remove([stored])
            raise

    def require_idle(self, title: str = "") -> None:
        """Refuse while a job with this title runs or, with no title, one that changes the model."""
        for job in self.jobs:
            if (job.title == title if title else job.changes_model) and not job.cancelled.is_set():
                raise Busy(job)

    def start(self, job: Job, work: Callable[[], str | None]) -> None:
        """Run `work` in the background. It returns its message, unless it makes a step."""
        job.project = self.project.key
        self.server.start(self.writable(), job, work)

    def soon(self, key: Hashable, work: Callable[[], Result]) -> Result | None:
        """The result of work that the page can do without, or None until it is there."""

        def count(_: object) -> None:
            self.workspace.extras_done += 1

        def submit() -> Future[Result]:
            (future := self.server.spare_workers.submit(work)).add_done_callback(count)
            return future

        future = self.server.extras.get((self.workspace.folder, key), submit)
        return future.result() if wait([future], MOMENT).done else None

    def _go_on_in(self, key: str) -> None:
        """The tab follows to the project that was made for its change, and keeps its view."""
        if self.view.project == self.project.key:
            self.view.project, self.view.came_from = key, self.project.key
            self.workspace.db.set("", "project", key)
        self.project = self._find(key)

    def _find(self, key: str) -> Project:
        if key.startswith(READY_MADE):
            return self.server.library.offered(key)[0]
        return self.workspace.projects.get(key)


def as_name(typed: str) -> str:
    name = " ".join(typed.split())
    require_at_most(len(name), LETTERS, "letters", "The name")
    return name
