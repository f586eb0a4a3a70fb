"""One request from one browser tab, and what that tab is looking at."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hybridcbm.config import Config
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import LETTERS, require_at_most
from hybridcbm.method.decisions import Box
from hybridcbm.method.trained import Model
from hybridcbm.ui.encoder import BackgroundEncoder
from hybridcbm.ui.jobs import Job, Result
from hybridcbm.ui.server import Server
from hybridcbm.ui.workspace.cards import Cards
from hybridcbm.ui.workspace.projects import READY_MADE, Project, Step
from hybridcbm.ui.workspace.workspaces import Workspace

PLACES = ("explain", "pictures", "concepts", "check")


@dataclass
class Question:
    """What a tab asks about one picture. Classes and concepts go by their ids."""

    picture: str = ""
    of: str = ""
    versus: str = ""
    concept: str = ""
    supposed: dict[str, float | bool] = field(default_factory=dict)
    remark: str = ""


@dataclass
class Lesson:
    """A concept that is being taught. `concept` is its id, once the model has it.

    `boxes` are by picture id, and `boxing` is the picture that the next box is for.
    """

    name: str
    concept: str = ""
    round: int = 0
    boxing: str = ""
    boxes: dict[str, Box] = field(default_factory=dict)


@dataclass
class Focus:
    """What a tab has chosen within its project. `choices` holds the plain controls' values.

    `shown` says what each position of a list stood for when it was last drawn.
    """

    question: Question = field(default_factory=Question)
    lesson: Lesson | None = None
    choices: dict[str, Any] = field(default_factory=dict)
    shown: dict[str, Any] = field(default_factory=dict)
    download: tuple[int, Path] | None = None


@dataclass
class View:
    """One browser tab. `step` is the step that it has last seen or made.

    A `complaint` says why its last action was refused. It is drawn again when work that it has
    `awaited` ends. It `came_from` the ready-made model beside which its project was made, and
    `asks` how to read every upload if the user wants that. The lock puts its own actions in turn.
    """

    project: str = ""
    place: str = PLACES[0]
    is_sent_there: bool = True
    step: int = 0
    focus: Focus = field(default_factory=Focus)
    complaint: str = ""
    came_from: str = ""
    asks: bool = False
    upload_targets: dict[int, tuple[str, str]] = field(default_factory=dict)
    awaited: list[Future[Any]] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def open(self, project: str) -> None:
        self.project, self.focus, self.came_from = project, Focus(), ""

    def go_to(self, place: str) -> None:
        self.place, self.is_sent_there = place, True


class Visit:
    """`project` is as it was when the request came, or after this visit's own last change."""

    def __init__(self, server: Server, key: str, view: View) -> None:
        self.server, self.key, self.view = server, key, view
        self.workspace = server.workspaces.of(key, to_write=False)
        self.project = self._find_project()

    @property
    def choices(self) -> dict[str, Any]:
        return self.view.focus.choices

    @property
    def shown(self) -> dict[str, Any]:
        return self.view.focus.shown

    @property
    def cards(self) -> Cards:
        """Beside a bundled model, they are the blank ones of a project that is yet to be made."""
        return self.project.step.cards or Cards()

    @property
    def has_model(self) -> bool:
        return self.project.step.model is not None

    @property
    def model(self) -> Model:
        return self.model_of(self.project.step)

    @property
    def encoder(self) -> BackgroundEncoder:
        space = self.model.data.space if self.has_model else self.project.space
        return self.server.library.encoder(space)

    @property
    def jobs(self) -> list[Job]:
        return self.workspace.jobs_of(self.project.key)

    @property
    def config(self) -> Config:
        """The settings that are being fitted, or else the model's."""
        wanted = [job.config for job in self.jobs if job.config and not job.cancelled.is_set()]
        return wanted[-1] if wanted else self.model.config

    def model_of(self, step: Step) -> Model:
        if step.model is None:
            raise HybridCBMError("This project has no model yet. Train one under Pictures.")
        if step.model.startswith(READY_MADE):
            return self.server.library.offered(step.model)[1]
        return self.workspace.shelf.load(step.model)

    def pipeline(self, job: Job | None, needs_encoder: bool = True) -> Pipeline:
        """For work on the project's model."""
        space = self.model.data.space
        embedder = self.server.embedder(self.workspace, space, job) if needs_encoder else None
        return self.server.pipeline(space, self.model.translator, job, embedder)

    def writable(self) -> Workspace:
        """On a public server, a visitor gets a workspace only when they first need one."""
        self.workspace = self.server.workspaces.of(self.key)
        return self.workspace

    def open(self, key: str) -> None:
        """Look at another project, which new tabs then start with."""
        self.writable().db.set("project", key)
        self.view.open(key)
        self.project = self._find_project()

    def own(self) -> Project:
        """The project, to be changed. Of a ready-made model, the user gets a copy."""
        workspace, project = self.writable(), self.project
        workspace.room()
        if project.is_ready_made:
            model = workspace.shelf.save(self.model)
            cards = project.step.cards and Cards.of(self.model, model)
            first = Step(f"Copied from {project.name}", (), cards, cards, model, project.step.basis)
            name, focus = f"my {project.name}", self.view.focus
            self.open(workspace.projects.create(name, first, project.space, project.translator))
            self.view.focus, self.view.came_from = focus, project.key
        workspace.dismiss_notices(self.project.key)
        return self.project

    def own_cards(self) -> Project:
        """The project whose cards are to be changed. Beside a bundled model, it is a new one."""
        if self.project.step.cards is None:
            beside = self.project.key
            self.start_project()
            self.view.came_from = beside
        return self.own()

    def start_project(self) -> None:
        """A blank one, with the encoder of the project in use."""
        like, first = self.project, Step("Started", cards=Cards())
        self.open(self.writable().projects.create("My project", first, like.space, like.translator))

    def change_cards(self, title: str, change: Callable[[Cards], Cards]) -> None:
        """Make a step of the change, unless it changes nothing."""
        if change(self.cards) == self.cards:
            return
        key, projects = self.own_cards().key, self.workspace.projects
        with self.workspace.db.transaction():
            projects.add(key, title, cards=change(projects.get(key).step.cards or Cards()))
        self.refresh()

    def require_idle(self, but_for_a_retrain: bool = False) -> None:
        """A job's model would take the place of any other change to it."""
        for job in self.jobs:
            is_running = job.changes_model and not job.cancelled.is_set()
            if is_running and not (but_for_a_retrain and job.config):
                raise HybridCBMError(job.refusal)

    def start(self, job: Job, work: Callable[[], str | None]) -> None:
        """`work` returns its message, unless it makes a step."""
        job.project = self.project.key
        self.server.start(self.writable(), job, work)

    def soon(self, key: Hashable, work: Callable[[], Result]) -> Result | None:
        """The result of work that the page can do without, or None until it is there."""
        future = self.server.soon((self.workspace.folder, key), work)
        if future.done():
            return future.result()
        self.view.awaited.append(future)
        return None

    def refresh(self) -> None:
        self.project = self._find_project()
        self.view.step = self.project.step.id

    def _find_project(self) -> Project:
        view, library = self.view, self.server.library
        if not view.project:
            last = self.workspace.db.get("project")
            is_there = last in library.names or last in self.workspace.projects.names()
            view.project = last if is_there else library.first_key
        if not view.project.startswith(READY_MADE):
            return self.workspace.projects.get(view.project)
        return library.offered(view.project)[0]


def as_text(value: object) -> str:
    """A value from a browser, which can send anything."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


def as_name(value: object) -> str:
    name = " ".join(as_text(value).split())
    require_at_most(len(name), LETTERS, "letters", "The name")
    return name
