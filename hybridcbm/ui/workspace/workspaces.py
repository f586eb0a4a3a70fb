"""One workspace on the user's own machine, and one for each browser on a public server."""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from hybridcbm.encoders.space import EmbeddingSpace
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import MB
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.workspace.album import DIGEST, Album
from hybridcbm.ui.workspace.database import VERSION, Database
from hybridcbm.ui.workspace.migration import Migration
from hybridcbm.ui.workspace.projects import Project, Projects
from hybridcbm.ui.workspace.shelf import Shelf


class Notice(NamedTuple):
    """The first line is the message, and any others are its details."""

    lines: Sequence[str]
    is_error: bool = False


class Workspace:
    def __init__(self, folder: Path, quota: Quota, usual_space: EmbeddingSpace) -> None:
        self.folder, self._quota, self.db = folder, quota, Database(folder)
        self.album, self.shelf = Album(self.db), Shelf(folder)
        self.projects = Projects(self.db, self.shelf, self.album, quota.steps)
        self.jobs: dict[str, Job] = {}
        self.download: TemporaryDirectory[str] | None = None
        """The folder of the latest download, which is deleted when another takes its place."""
        if self.db.version < VERSION:
            self.db.keep_a_copy()
            with self.db.transaction():  # Another app may have got there first.
                if self.db.version == 0:
                    self.db.create_tables()
                elif self.db.version == 1:
                    Migration(self.db, self.projects, self.shelf, self.album, usual_space).run()

    def jobs_of(self, project: str) -> list[Job]:
        return [job for job in list(self.jobs.values()) if job.project == project]

    def tell(self, job: Job, notice: Notice | None) -> None:
        """Say how a job ended. Only an error outlasts the step that the project is at."""
        if notice is None:
            self.db.write("DELETE FROM notices WHERE id = ?", job.id)
            return
        step = self.db.value("SELECT step FROM projects WHERE id = ?", job.project)
        fields = {"step": step, "is_error": notice.is_error, "lines": json.dumps(notice.lines)}
        self.db.insert("notices", id=job.id, project=job.project, **fields)

    def notices(self, project: Project) -> list[Notice]:
        """Those of the jobs that have ended, the earliest first."""
        query = "SELECT * FROM notices WHERE project = ? AND (is_error OR ifnull(step, 0) = ?)"
        running = set(self.jobs)
        rows = self.db.rows(f"{query} ORDER BY rowid", project.key, project.step.id)
        ended = (row for row in rows if row["id"] not in running | set(self.jobs))
        return [Notice(json.loads(row["lines"]), bool(row["is_error"])) for row in ended]

    def dismiss_notices(self, project: str) -> None:
        query = (
            "DELETE FROM notices WHERE project = ? AND id NOT IN (SELECT value FROM json_each(?))"
        )
        self.db.write(query, project, json.dumps(list(self.jobs)))

    def keep_result(self, project: str, kind: str, version: str, value: object) -> None:
        """A project keeps its latest result of each kind, with the `version` that it is about."""
        self.db.insert(
            "results", project=project, kind=kind, version=version, value=json.dumps(value)
        )

    def result(self, project: str, kind: str) -> tuple[str, Any]:
        """The version and the value, which is None if there is no such result."""
        query = "SELECT version, value FROM results WHERE project = ? AND kind = ?"
        rows = self.db.rows(query, project, kind)
        return (rows[0]["version"], json.loads(rows[0]["value"])) if rows else ("", None)

    def size(self) -> int:
        sizes = {}
        for path in self.folder.rglob("*"):
            with suppress(OSError):  # It may be swept away meanwhile.
                status = path.stat()
                sizes[status.st_ino] = status.st_size
        return sum(sizes.values())

    def room(self) -> float:
        """The bytes left. It refuses when there are none."""
        if (most := self._quota.workspace_bytes) is None:
            return float("inf")
        if (left := most - self.size()) <= 0:
            raise HybridCBMError(
                f"Your {most // MB} MB on this server are full. Download a model, and delete its "
                "project."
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
            for upload in workspace.folder.glob("incoming/*"):
                if upload.stat().st_mtime < oldest:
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
        name = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]
        if (folder := self.folder / "visitors" / name).is_dir():
            return folder
        if not to_write:
            return self.folder / "visitors" / "empty"
        if not re.fullmatch(r"[0-9a-f]{64}", key):
            raise HybridCBMError("This browser sent no key for its work. Reload the page.")
        if len(self._visitors()) >= self._quota.visitors:
            raise HybridCBMError("This server has no room for another visitor's work. Try later.")
        return folder
