"""The Audit tab."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from hybridcbm.audit.findings import audit, shortcuts_of
from hybridcbm.audit.repair import as_box, relabelled, repair, repair_lines
from hybridcbm.audit.suspects import Box
from hybridcbm.config import Config
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline
from hybridcbm.ui.fitting import PLACE, begin, start_fit
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.report import illustrated, write_model_report
from hybridcbm.ui.thumbnails import small
from hybridcbm.ui.visit import Form, Tab, Visit
from hybridcbm.ui.workspace.history import InUse
from hybridcbm.ui.workspace.workspaces import Workspace

_EDGES = ("left", "top", "right", "bottom")


def report_path(workspace: Workspace, used: InUse) -> Path:
    return workspace.folder / "reports" / f"{used.step and used.step['model']}.html"


def context(visit: Visit) -> dict[str, Any]:
    db, key, box = visit.workspace.db, visit.used.key, None
    with suppress(HybridCBMError):
        box = _region(visit.view)
    stored, train = db.get(f"audit {key}", {}), visit.model.data.splits["train"]
    return {
        "found": stored.get("found"),
        "is_stale": stored.get("version") != visit.used.version,
        "verdicts": db.get(f"labels {key}", {}),
        "has_report": report_path(visit.workspace, visit.used).is_file(),
        "edges": _EDGES,
        "box": box,
        "sample": small(train.file(0), 240) if len(train) else "",
    }


def run_audit(visit: Visit, form: Form) -> None:
    job, workspace = Job("The audit"), visit.workspace
    base, pipeline = begin(visit, job)

    def work() -> str:
        with visit.server.encodings.turn(job):
            found = audit(base.model, pipeline)
            write_model_report(
                report_path(workspace, base), base.name, base.model, found, pipeline.embedder
            )
        workspace.db.set(
            f"audit {base.key}", {"version": base.version, "found": illustrated(found)}
        )
        return "The audit is done."

    visit.server.start(workspace, PLACE, job, work)


def judge_label(visit: Visit, form: Form) -> None:
    db, name = visit.workspace.db, f"labels {visit.used.key}"
    verdict = {form.text("picture"): form.text("label")}
    relabelled(visit.model.data, verdict)
    db.set(name, db.get(name, {}) | verdict)


def repair_model(visit: Visit, form: Form) -> None:
    regions = [_region(form)] if any(map(form.text, _EDGES)) else []
    verdicts, lines = visit.workspace.db.get(f"labels {visit.used.key}", {}), list[str]()

    def fit(pipeline: Pipeline, model: Model) -> Model:
        shortcuts = shortcuts_of(model, pipeline.embedder) if "fix" in form else None
        used = [each for each in shortcuts or () if each.is_used]
        if not (used or regions or verdicts):
            raise HybridCBMError("There is nothing to repair: no shortcut, region or new label.")
        fixed, figures = repair(model, pipeline, used, regions, verdicts)
        lines.extend(repair_lines(figures))
        return fixed

    start_fit(visit, Job("Repairing"), "Repaired", fit, visit.server.encodings, lines)


def set_review(visit: Visit, form: Form) -> None:
    percent = form.number("needed")
    needed = Config(needed_accuracy=percent and percent / 100).needed_accuracy
    title = f"Marked answers for {percent:g}% accuracy" if percent else "Stopped marking answers"
    start_fit(
        visit, Job("Testing the model"), title, lambda each, model: each.with_review(model, needed)
    )


def _region(form: Form) -> Box:
    return as_box([(edge := form.number(name)) and edge / 100 for name in _EDGES])


TAB = Tab("Audit", context, (run_audit, judge_label, repair_model, set_review))
