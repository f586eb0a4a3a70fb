"""Finished measurements on disk, so that a stopped run goes on and tables share their fits."""

import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.formats import Format

log = logging.getLogger(__name__)
RESULT = Format("HybridCBM result", "cell.json", 1, ("cell",))
Key = Mapping[str, Any]
# It is part of every stored result's address. Change it when no earlier result holds any longer.
_EDITION = "0.1.0"


@dataclass(frozen=True, eq=False)
class Result:
    """`right` says, for each way of predicting, which held-out pictures it got right."""

    figures: Mapping[str, Any] = field(default_factory=dict)
    right: Mapping[str, np.ndarray] = field(default_factory=dict)
    failure: str | None = None


class ResultStore:
    """A failure is remembered for this run only, so the next run tries again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.failures: dict[str, str] = {}
        self._known: dict[str, Result] = {}

    def place(self, kind: str, key: Key) -> Path:
        """The folder for one kind of thing that belongs to a fit, such as its "cells"."""
        text = json.dumps([_EDITION, key], sort_keys=True)
        return self.folder / kind / hashlib.sha256(text.encode()).hexdigest()[:20]

    def get(self, key: Key, title: str, measure: Callable[[], Result]) -> Result:
        """The stored result, or else the newly measured one, which may be a failure."""
        folder = self.place("cells", key)
        if folder.name not in self._known and (stored := self._read(folder)):
            self._known[folder.name] = stored
        if folder.name not in self._known:
            log.info("%s", title)
            shutil.rmtree(folder, ignore_errors=True)  # It may hold a damaged result.
            try:
                result = measure()
            except Exception as error:  # Whatever one method runs into, the others must go on.
                self._known[folder.name] = Result(failure=self.failed(title, error))
            else:
                self.put(key, result)
        return self._known[folder.name]

    def put(self, key: Key, result: Result) -> None:
        folder = self.place("cells", key)
        RESULT.write(folder, {"key": key, "figures": result.figures}, {"cell": result.right})
        self._known[folder.name] = result

    def failed(self, title: str, error: Exception) -> str:
        """Note a failure for the end of the run, and return its cause."""
        kind = "" if isinstance(error, HybridCBMError) else f"{type(error).__name__}: "
        self.failures[title] = kind + first_line(error)
        log.warning("%s failed: %s.", title, self.failures[title])
        return self.failures[title]

    def _read(self, folder: Path) -> Result | None:
        if not RESULT.is_in(folder):
            return None
        try:
            with RESULT.read(folder) as (fields, groups):
                right = {name: np.array(array) for name, array in groups["cell"].items()}
                return Result(dict(fields["figures"]), right)
        except HybridCBMError as error:
            log.warning("Measuring it again: %s", error)
            return None
