"""One workspace on the user's own machine, and one for each browser on a public server."""

import hashlib
import json
import os
import re
import shutil
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import MB
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.library import Library
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.workspace.album import Album
from hybridcbm.ui.workspace.database import Database
from hybridcbm.ui.workspace.draft import Draft
from hybridcbm.ui.workspace.history import History


class Workspace:
    def __init__(self, folder: Path, library: Library, quota: Quota) -> None:
        self.folder, self._quota, self.db = folder, quota, Database(folder)
        self.history = History(self.db, library, quota.steps)
        self.album, self.draft = Album(self.db), Draft(self.db, quota)
        self.jobs: dict[str, Job] = {}
        self.done: deque[str] = deque(maxlen=200)
        """The latest requests, so that one which is sent again after a cut is not done twice."""

    def tell(self, place: str, text: str, kind: str = "done", remarks: Sequence[str] = ()) -> None:
        """A notice stays at its place on the page until it is dismissed or replaced."""
        self.db.insert("notices", place=place, kind=kind, text=text, remarks=json.dumps(remarks))

    def dismiss(self, place: str) -> None:
        self.db.rows("DELETE FROM notices WHERE place = ?", place)

    def notices(self) -> dict[str, dict[str, Any]]:
        rows = self.db.rows("SELECT * FROM notices")
        return {r["place"]: {**r, "remarks": json.loads(r["remarks"])} for r in rows}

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
                f"Your {most // MB} MB on this server are full. Download a model and delete it."
            )
        return left


class Workspaces:
    def __init__(self, folder: Path, library: Library, quota: Quota) -> None:
        self.folder, self._library, self._quota = folder.resolve(), library, quota
        self._open: dict[Path, Workspace] = {}
        self._lock = threading.Lock()
        self.of("", to_write=False)

    def of(self, key: str, to_write: bool = True) -> Workspace:
        """A browser that has only looked shares one that stays empty."""
        with self._lock:
            folder = self._folder(key, to_write) if self._quota.is_public else self.folder
            if folder not in self._open:
                self._open[folder] = opened = Workspace(folder, self._library, self._quota)
                opened.history.sweep()
            with suppress(OSError):
                os.utime(folder)
            return self._open[folder]

    def expire(self) -> None:
        """Drop what visitors have left for too long, and uploads that were never finished."""
        oldest = time.time() - self._quota.idle_seconds
        with self._lock:
            for folder in self._visitors() if self._quota.is_public else ():
                workspace = self._open.get(folder)
                if folder.stat().st_mtime < oldest and not (workspace and workspace.jobs):
                    if workspace:
                        self._open.pop(folder).db.close()
                    shutil.rmtree(folder, ignore_errors=True)
            for upload in (path for folder in self._open for path in folder.glob("incoming/*")):
                with suppress(OSError):
                    if upload.stat().st_mtime < oldest:
                        shutil.rmtree(upload)

    def _visitors(self) -> list[Path]:
        return list(self.folder.glob("visitors/" + "[0-9a-f]" * 32))

    def _folder(self, key: str, to_write: bool) -> Path:
        folder = self.folder / "visitors" / hashlib.sha256(key.encode()).hexdigest()[:32]
        if folder.is_dir():
            return folder
        if not to_write:
            return self.folder / "visitors" / "empty"
        if not re.fullmatch(r"[0-9a-f]{64}", key):
            raise HybridCBMError("This browser sent no key for its work. Reload the page.")
        if len(self._visitors()) >= self._quota.visitors:
            raise HybridCBMError("This server has no room for another visitor's work. Try later.")
        return folder
