"""One request from one browser tab."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import require_at_most
from hybridcbm.model.trained import Model
from hybridcbm.ui.encoder import BackgroundEncoder
from hybridcbm.ui.server import Server
from hybridcbm.ui.workspace.album import safe_name
from hybridcbm.ui.workspace.history import InUse
from hybridcbm.ui.workspace.workspaces import Workspace

_LONGEST_NAME = 200


class Form(dict[str, Any]):
    """Values from a browser. Anyone can send anything."""

    def text(self, name: str) -> str:
        value = self.get(name)
        return value.encode(errors="replace").decode() if isinstance(value, str) else ""

    def name(self, name: str) -> str:
        tidy = " ".join(self.text(name).split())
        require_at_most(len(tidy), _LONGEST_NAME, "letters", "The name")
        return tidy

    def number(self, name: str) -> float | None:
        try:
            value = float(self.text(name))
        except ValueError:
            return None
        return value if math.isfinite(value) else None

    def index(self, name: str, below: int = 2**62) -> int | None:
        value = self.number(name)
        return int(value) if value is not None and 0 <= value < below else None

    def id(self, name: str = "id") -> int:
        return self.index(name) or 0


@dataclass
class Visit:
    """`view` is what this tab is looking at. The tab keeps it, and the workspace keeps the rest."""

    server: Server
    workspace: Workspace
    view: Form

    @cached_property
    def used(self) -> InUse:
        return self.workspace.history.in_use()

    @property
    def model(self) -> Model:
        return self.used.model

    @property
    def encoder(self) -> BackgroundEncoder:
        return self.server.library.encoder(self.model)

    def require_idle(self) -> None:
        """A job's result would overwrite any other change."""
        for job in self.workspace.jobs.values():
            if job.changes == self.used.key:
                raise HybridCBMError(job.refusal)

    def change(self, model: Model, title: str) -> None:
        """Go on with an edited model, as a step that can be undone."""
        self.require_idle()
        self.workspace.room()
        with self.workspace.db.transaction():
            history = self.workspace.history
            history.add(history.own(), model, title, "edit")

    def incoming(self, form: Form) -> Path:
        """The folder of the files that the browser sent ahead of this request."""
        return self.workspace.folder / "incoming" / safe_name(form.text("batch"))

    def uploaded(self, form: Form) -> list[Path]:
        files = sorted(path for path in self.incoming(form).rglob("*") if path.is_file())
        if not files:
            raise HybridCBMError("No file arrived. Choose it again.")
        return files


Action = Callable[[Visit, Form], str | None]
"""It returns what to tell the user, if anything."""


@dataclass(frozen=True)
class Tab:
    """`context` gives its template what it shows."""

    title: str
    context: Callable[[Visit], dict[str, Any]]
    actions: tuple[Action, ...] = ()
