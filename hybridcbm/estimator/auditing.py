"""Auditing and repairing a `HybridCBM`."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from hybridcbm.errors import HybridCBMError
from hybridcbm.estimator.state import Source, State
from hybridcbm.method.decisions import as_box
from hybridcbm.workbench import editing
from hybridcbm.workbench.audit.findings import audit, dismissed
from hybridcbm.workbench.audit.repair import repair, repair_lines
from hybridcbm.workbench.reports.model_report import require_writable, write_model_report

log = logging.getLogger(__name__)
Finding = str | Mapping[str, Any]
"""A finding of `audit`, or its id."""


class Auditing(State):
    def audit(
        self,
        suspicions: str | Iterable[str] = (),
        *,
        report: Source | None = None,
        name: str | None = None,
        step: str | None = None,
    ) -> dict[str, Any]:
        """A verdict, shortcuts, probable wrong labels, duplicates and more, as JSON holds them.

        `suspicions` are things that may go with the classes, such as "a ruler". `report` is an
        .html file to write as well, which calls the model by this `name` and `step`.
        """
        if report is not None:
            require_writable(Path(report))
        pipeline = self._pipeline()
        phrases = [suspicions] if isinstance(suspicions, str) else list(suspicions)
        found = audit(self._model, pipeline, phrases)
        if report is not None:
            encoder = found.study.embedder.encoder if found.study else None
            write_model_report(Path(report), name, self._model, found, encoder, step)
        return found.findings

    def repair(
        self,
        *,
        shortcuts: bool | Finding | Iterable[Finding] = True,
        regions: Iterable[Sequence[float]] = (),
        relabel: Mapping[Source, str] | None = None,
    ) -> Self:
        """A new model that ignores its shortcuts and these regions, and has these labels.

        `shortcuts` may be findings, and then only those are repaired.
        """
        model, pipeline, boxes = self._model, self._pipeline(), list(map(as_box, regions))
        labels = {os.fspath(picture): str(name) for picture, name in (relabel or {}).items()}
        editing.labels_by_id(model, labels)  # A mistake shows before the audit, which is slow.
        found = audit(model, pipeline) if shortcuts else None
        if isinstance(shortcuts, bool):
            ids = found.to_fix() if found else []
        else:
            ids = _ids([shortcuts] if isinstance(shortcuts, str | Mapping) else shortcuts)
        fixed, figures = repair(model, pipeline, found, ids, boxes, labels)
        log.info("%s", "\n".join(repair_lines(figures)))
        return self._with(fixed)

    def dismiss(self, *findings: Finding) -> Self:
        """The same model, whose later audits neither report nor repair these findings."""
        return self._with(dismissed(self._model, _ids(findings)))


def _ids(findings: Iterable[Finding]) -> list[str]:
    ids = [each.get("id") if isinstance(each, Mapping) else each for each in findings]
    for id in ids:
        if not isinstance(id, str):
            raise HybridCBMError(f"Give a finding of the audit, or its id, and not {id!r}.")
    return list(map(str, ids))
