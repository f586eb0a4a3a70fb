"""One workspace on the user's own machine, and one for each browser on a public server."""

import os
import re
import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hybridcbm.encoders.space import EmbeddingSpace
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import MB
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.workspace.migration import bring_up_to_date
from hybridcbm.ui.workspace.projects import Project, Projects
from hybridcbm.ui.workspace.storage import DIGEST, digest_of


class Notice(NamedTuple):
    """The first line is the message, and any others are its details.

    Only an error outlasts the `step` at which it was given.
    """

    lines: Sequence[str]
    is_error: bool = False
    step: int = 0


class Workspace:
    """Uploads take turns by the lock `adding`. `extras_done` counts the results of `Visit.soon`."""

    def __init__(self, folder: Path, quota: Quota, usual_space: EmbeddingSpace) -> None:
        self.folder, self._quota, self.projects = folder, quota, Projects(folder, quota.steps)
        self.db, self.album, self.shelf = self.projects.db, self.projects.album, self.projects.shelf
        self.jobs: dict[str, Job] = {}
        self.adding, self.extras_done = threading.Lock(), 0
        bring_up_to_date(self.projects, usual_space)

    def tell(self, project: str, id: str, lines: Sequence[str], is_error: bool = False) -> None:
        """Leave a notice in the place of any earlier one with this id. No lines leave none."""
        with self.db.editing(project, "notices") as notices:
            steps = self.db.column("SELECT step FROM projects WHERE id = ?", project)
            notices.pop(id, None)
            notices[id] = Notice(lines, is_error, *steps)

    def notices(self, project: Project) -> list[Notice]:
        """Those that hold now, the earliest first. A running job's is for if the app is killed."""
        running = set(self.jobs)
        kept = self.db.get(project.key, "notices", {})
        ended = (Notice(*kept[id]) for id in kept if id not in running | set(self.jobs))
        return [n for n in ended if n.lines and (n.is_error or n.step == project.step.id)]

    def dismiss_notices(self, project: str) -> None:
        with self.db.editing(project, "notices") as notices:
            for id in notices.keys() - set(self.jobs):
                del notices[id]

    def room(self) -> float:
        """The bytes left, not counting the latest download. It refuses when there are none."""
        if (most := self._quota.workspace_bytes) is None:
            return float("inf")
        sizes = {}
        for path in set(self.folder.rglob("*")) - set(self.folder.glob("download/**/*")):
            with suppress(OSError):  # It may be swept away meanwhile.
                status = path.stat()
                sizes[status.st_ino] = status.st_size
        if (left := most - sum(sizes.values())) <= 0:
            raise HybridCBMError(
                f"Your {most // MB} MB on this server are full. Download a model, delete its "
                "project, and erase that under Projects."
            )
        return left


class Workspaces:
    def __init__(self, folder: Path, quota: Quota, usual_space: EmbeddingSpace) -> None:
        self.folder, self._quota, self._space = folder.resolve(), quota, usual_space
        self._open: dict[Path, Workspace] = {}
        self.of("", to_write=False)

    def of(self, key: str, to_write: bool = True) -> Workspace:
        """A browser that has only looked shares one that stays empty."""
        folder = self._folder(key, to_write) if self._quota.is_public else self.folder
        with suppress(OSError):
            os.utime(folder)
        known = self._open.get(folder)
        return known or self._open.setdefault(folder, Workspace(folder, self._quota, self._space))

    def tidy(self) -> None:
        """Drop what visitors have left for too long, and files that nothing refers to."""
        oldest = time.time() - self._quota.idle_seconds
        for folder in self._visitors() if self._quota.is_public else ():
            workspace = self._open.get(folder)
            if folder.stat().st_mtime < oldest and not (workspace and workspace.jobs):
                self._open.pop(folder, None)
                shutil.rmtree(folder, ignore_errors=True)
        for workspace in list(self._open.values()):
            visited = workspace.folder.stat()
            workspace.projects.sweep()
            waiting = str(workspace.db.column("SELECT value FROM kept WHERE name = 'uploads'"))
            for upload in workspace.folder.glob("incoming/*"):
                if upload.stat().st_mtime < oldest and upload.name not in waiting:
                    shutil.rmtree(upload, ignore_errors=True)
            # Tidying must not pass for a visit.
            os.utime(workspace.folder, (visited.st_atime, visited.st_mtime))

    def cancel_jobs(self) -> None:
        for workspace in list(self._open.values()):
            for job in list(workspace.jobs.values()):
                job.cancelled.set()

    def _visitors(self) -> list[Path]:
        return list(self.folder.glob(f"visitors/{DIGEST}"))

    def _folder(self, key: str, to_write: bool) -> Path:
        name = digest_of(key.encode())
        if (folder := self.folder / "visitors" / name).is_dir():
            return folder
        if not to_write:
            return self.folder / "visitors" / "empty"
        if not re.fullmatch(r"[0-9a-f]{64}", key):
            raise HybridCBMError("This browser sent no key for its work. Reload the page.")
        if len(self._visitors()) >= self._quota.visitors:
            raise HybridCBMError("This server has no room for another visitor's work. Try later.")
        return folder
