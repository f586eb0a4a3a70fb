"""The audit, its repairs, the report, and the accuracy that the user needs.

The page's copy of an audit lists the models that it is about: the one that was audited, and those
that its own repairs and dismissals made. Beside any other model it is not shown.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hybridcbm.budgets import LISTED_IN_A_REPORT, PICTURES_SHOWN, THUMBNAIL_SIDE
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.decisions import Box
from hybridcbm.method.trained import Model
from hybridcbm.ui import figures
from hybridcbm.ui.actions import downloads
from hybridcbm.ui.actions.steps import add_model, edit_model
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.messages import counted
from hybridcbm.ui.visit import Visit, as_text
from hybridcbm.ui.workspace.cards import Cards
from hybridcbm.workbench import editing
from hybridcbm.workbench.audit.findings import Audit, audit, dismissed
from hybridcbm.workbench.audit.repair import repair, repair_lines
from hybridcbm.workbench.audit.verdict import SECTIONS
from hybridcbm.workbench.reports.model_report import write_model_report
from hybridcbm.workbench.reports.pages import data_url

REPAIRED, DISMISSED = "repaired", "dismissed"


def findings(visit: Visit) -> dict[str, Any] | None:
    """The audit of the model in use, with what has been `done` about each finding, by its id."""
    stored = visit.workspace.result(visit.project.key, "audit")[1]
    done = stored and stored["models"].get(visit.project.step.model)
    return None if done is None else stored | {"done": done}


def run_audit(visit: Visit, typed: str = "") -> None:
    """`typed` are suspicions, with commas between."""
    parts = as_text(typed).split(",")
    suspicions = [editing.tidy_phrase(part) for part in parts if part.strip()]
    job = Job("The audit")
    visit.model.data.require_pictures("an audit needs them")
    if any(each.title == job.title for each in visit.jobs):
        raise HybridCBMError(job.refusal)
    visit.own()

    def work() -> str:
        found = _audit(visit, job, str(visit.project.step.model), suspicions)
        stored = _for_the_page(found) | {"suspicions": suspicions}
        stored |= {"audited": (model := visit.project.step.model), "models": {model: {}}}
        visit.workspace.keep_result(job.project, "audit", "", stored)
        return "The audit is done."

    visit.start(job, work)


def repair_findings(visit: Visit, ids: Sequence[str] = (), region: Box | None = None) -> None:
    """Ignore shortcuts or a region, or accept labels. An accepted label reaches the cards too."""
    stored, job = findings(visit), Job("Repairing", changes_model=True)
    if not (region or (ids and stored)):
        raise HybridCBMError("There is nothing to repair. Run the audit, or draw a box.")
    visit.require_idle()
    visit.own()

    def work() -> None:
        found = (
            _audit(visit, job, stored["audited"], stored["suspicions"]) if ids and stored else None
        )
        pipeline, regions = visit.pipeline(job), [region] if region else []
        if found and found.study:  # The progress is this job's, and not the audit's.
            found = replace(found, study=replace(found.study, embedder=pipeline.embedder))
        model, outcome = visit.server.encodings.run(
            job, lambda: repair(visit.model, pipeline, found, ids, regions)
        )
        labels = (
            dict(found.suggestions[id] for id in ids if id in found.suggestions) if found else {}
        )
        title = f"Accepted {counted(len(labels), 'label')}" if labels else "Repaired"
        add_model(
            visit,
            model,
            title,
            repair_lines(outcome),
            job,
            on_cards=lambda cards: _relabelled(visit, cards, labels),
            then=lambda new: _note(visit, new, dict.fromkeys(ids, REPAIRED)),
        )

    visit.start(job, work)


def dismiss_finding(visit: Visit, id: str) -> None:
    visit.require_idle()
    visit.own()
    model = dismissed(visit.model, [id])
    add_model(
        visit, model, "Dismissed a finding", then=lambda new: _note(visit, new, {id: DISMISSED})
    )


def set_needed_accuracy(visit: Visit, percent: object) -> None:
    if percent and not (isinstance(percent, int | float) and 0 < percent <= 100):
        raise HybridCBMError("The accuracy that you need must be from 0 to 100.")
    needed = percent / 100 if isinstance(percent, int | float) and percent else None
    if needed != visit.model.config.needed_accuracy:
        visit.model.data.require_pictures("finding what to review needs them")
        model = editing.with_needed_accuracy(visit.model, needed)
        title = f"Marked answers for {percent:g}% accuracy" if needed else "Stopped marking answers"
        accuracy = figures.accuracy(model)
        edit_model(visit, model, title, accuracy.lines[-1:] if accuracy and needed else [])


def report(visit: Visit) -> None:
    """It is always of the model in use, which is audited for it if need be."""
    project, stored, job = visit.project, findings(visit), Job("Writing the report")
    downloads.require_own_pictures(visit)

    def make(folder: Path) -> Path:
        found = _audit(visit, job, str(project.step.model), stored["suspicions"] if stored else [])
        step = f"step {project.step.id}: {project.step.title}" if project.step.title else None
        path = folder / f"{downloads.file_name(visit)}-report.html"
        write_model_report(path, project.name, visit.model, found, visit.encoder.if_ready, step)
        return path

    downloads.start(visit, job, make)


def _audit(visit: Visit, job: Job, name: str, suspicions: Sequence[str]) -> Audit:
    """Of the model with this name. The latest few are kept, since repairs start from them."""
    model = visit.model_of(replace(visit.project.step, model=name))

    def work() -> Audit:
        pipeline = visit.pipeline(job, needs_encoder=bool(suspicions or figures.files_of(model)))
        return visit.server.encodings.run(job, lambda: audit(model, pipeline, suspicions))

    return visit.server.audits.get((visit.workspace.folder, name, tuple(suspicions)), work)


def _for_the_page(found: Audit) -> dict[str, Any]:
    def entry(finding: dict[str, Any]) -> dict[str, Any]:
        shown = found.illustrations(finding["id"])[:PICTURES_SHOWN]
        pictures = [
            (data_url(picture, THUMBNAIL_SIDE), box, caption) for picture, box, caption in shown
        ]
        return {name: finding[name] for name in ("id", "text", "repairable")} | {
            "pictures": pictures
        }

    sections = [
        {
            "name": name,
            "title": title,
            "count": len(own),
            "findings": list(map(entry, own[:LISTED_IN_A_REPORT])),
        }
        for name, title in SECTIONS.items()
        if (own := found.findings[name])
    ]
    return {"verdict": found.findings["verdict"], "sections": sections}


def _note(visit: Visit, new_model: str, done: dict[str, str]) -> None:
    """The audit goes on being shown beside a model that was made by acting on it."""
    if stored := findings(visit):
        stored["models"][new_model] = stored.pop("done") | (done or {"region": REPAIRED})
        visit.workspace.keep_result(visit.project.key, "audit", "", stored)


def _relabelled(visit: Visit, cards: Cards, labels: dict[int, int]) -> Cards:
    """`labels` are the model's classes by picture id."""
    model: Model = visit.model
    files, entries = figures.files_of(model), visit.workspace.album.entries(cards.pictures)
    number_of = {entry.digest: number for number, entry in entries.items()}
    for id, label in labels.items():
        number, class_id = (
            number_of.get(Path(str(files.get(id))).parent.name),
            model.data.class_ids[label],
        )
        if number and class_id in cards.titles:
            cards = cards.with_pictures([number], class_id)
    return cards
