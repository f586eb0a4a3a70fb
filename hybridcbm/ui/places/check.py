"""Check: the accuracy, the mistakes, the audit with its repairs, and the report.

The page's copy of an audit lists the models that it holds for, by their weights: the one that was
audited, and those that its own repairs made. So it outlasts whatever changes no prediction.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.encoders.pictures import PREVIEW_SIDE, data_url
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import LISTED_IN_A_REPORT, PICTURES_SHOWN
from hybridcbm.method.accuracy import NOT_MEASURED, HeldOut, accuracy_of
from hybridcbm.method.trained import Model
from hybridcbm.method.wording import UNTESTED
from hybridcbm.ui import figures
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.parts import PAGE_SIZE, Drawing, action, paged, panels, render, typed_box
from hybridcbm.ui.places import downloads
from hybridcbm.ui.visit import Visit
from hybridcbm.ui.workspace.cards import Cards
from hybridcbm.ui.workspace.storage import digest_of
from hybridcbm.workbench import editing
from hybridcbm.workbench.audit import Audit, audit, dismiss_findings
from hybridcbm.workbench.audit.repair import repair, repair_lines
from hybridcbm.workbench.audit.wording import SECTIONS, TITLES, counted
from hybridcbm.workbench.measuring import mistakes
from hybridcbm.workbench.reporting import write_model_report

_report_on = figures.remembered(lambda model: mistakes(figures.held_out(model)))  # type: ignore[arg-type]


def lay_out() -> None:
    panels("summary", "mistake_list", "audit", "region")


def draw(visit: Visit) -> Drawing:
    model, held_out = visit.model, figures.held_out(visit.model)
    with_probe = visit.soon(("accuracy", visit.project.step.model), partial(accuracy_of, model))
    return render(
        "check",
        visit,
        accuracy=with_probe or figures.accuracy(model),
        lacking=UNTESTED if model.is_untested else NOT_MEASURED,
        mistakes=held_out and _mistakes(visit, held_out),
        found=findings(visit),
        TITLES=TITLES,
    )


def _mistakes(visit: Visit, held_out: HeldOut) -> dict[str, Any]:
    """The surest first. Each is listed with the classes whose comparison explains it."""
    files, data, ids = (
        figures.files_of(visit.model),
        visit.model.data,
        held_out.pictures.ids.tolist(),
    )
    wrong = np.flatnonzero(~held_out.is_right)
    wrong = wrong[np.argsort(-held_out.confidence[wrong], kind="stable")]
    page, listed = (
        paged(visit, "mistakes page", [row for row in wrong if ids[row] in files], PAGE_SIZE),
        [],
    )
    for row in page.items:
        truth, found = held_out.truth[row], held_out.found[row]
        of = data.class_ids[(truth != found if data.is_multi_label else found).argmax()]
        versus = "" if data.is_multi_label else data.class_ids[truth.argmax()]
        listed.append((ids[row], *held_out.given_and_found(row), of, versus))
    return {
        "count": len(wrong),
        "held_out": held_out,
        "page": page,
        "listed": listed,
        "report": _report_on(visit.model),
    }


def findings(visit: Visit) -> dict[str, Any] | None:
    """The latest audit, with what was `done` about each finding. That is None if it is outdated."""
    if not (stored := visit.kept("audit")):
        return None
    # A workspace of format 2 lists the models by their names.
    done = stored["models"].get(_mark(visit.model), stored["models"].get(visit.project.step.model))
    gone = dict.fromkeys(visit.model.decisions.dismissed, "dismissed")
    return stored | {"done": None if done is None else done | gone}


@action
def run_audit(visit: Visit, typed: str = "") -> None:
    """`typed` are suspicions, with commas between."""
    suspicions = [editing.tidy_phrase(part) for part in typed.split(",") if part.strip()]
    job = Job("The audit")
    visit.model.data.require_pictures("an audit needs them")
    visit.require_idle(job.title)
    name = visit.own().step.model

    def work() -> str:
        stored = _for_the_page(_audit(visit, job, name, suspicions))
        visit.keep(
            "audit",
            stored
            | {"suspicions": suspicions, "audited": name, "models": {_mark(visit.model): {}}},
        )
        return "The audit is done."

    visit.start(job, work)


@action
def repair_findings(visit: Visit, ids: list[str], region: str = "") -> None:
    """Ignore shortcuts or a region, or change labels. A changed label reaches the cards too."""
    stored, box, job = (
        findings(visit) or {},
        typed_box(region),
        Job("Repairing", changes_model=True),
    )
    done = stored.pop("done", None)
    if not (box or (ids and done is not None and done.keys().isdisjoint(ids))):
        raise HybridCBMError("There is nothing to repair. Run the audit, or draw a box.")
    visit.require_idle()
    visit.own()

    def work() -> None:
        pipeline = visit.pipeline(job)
        found = _audit(visit, job, stored["audited"], stored["suspicions"]) if ids else None
        if found and found.study:  # The progress is this job's, and not the audit's.
            found = replace(found, study=replace(found.study, embedder=pipeline.embedder))
        model, outcome = visit.server.encodings.run(
            job, repair, visit.model, pipeline, found, ids, [box] if box else []
        )
        labels = (
            dict(found.suggestions[id] for id in ids if id in found.suggestions) if found else {}
        )
        title = f"Relabelled {counted(len(labels), 'picture')}" if labels else "Repaired"
        if box:  # The count is of all that are ignored, and not only of this one.
            outcome["regions"] = [
                r for r in model.decisions.repairs if r.description.startswith("the region")
            ]
        if done is not None:
            with visit.workspace.db.editing(job.project, "audit") as latest:
                if latest["audited"] == stored["audited"]:
                    repaired = {id: "repaired" for id in done if done[id] == "repaired"}
                    latest["models"][_mark(model)] = repaired | dict.fromkeys(
                        ids or ["region"], "repaired"
                    )
        visit.add_model(
            model, title, repair_lines(outcome), job, partial(_relabelled, visit, labels)
        )

    visit.start(job, work)


@action
def dismiss_finding(visit: Visit, id: str) -> None:
    if id not in visit.model.decisions.dismissed:
        visit.add_model(dismiss_findings(visit.model, [id]), "Dismissed a finding")


@action
def set_needed_accuracy(visit: Visit, percent: float | str) -> None:
    if percent and not (isinstance(percent, float | int) and 0 < percent <= 100):
        raise HybridCBMError("The accuracy that you need must be from 0 to 100.")
    if (needed := float(percent or 0) / 100 or None) != visit.model.config.needed_accuracy:
        visit.model.data.require_pictures("finding what to review needs them")
        model = editing.with_needed_accuracy(visit.model, needed)
        title = f"Marked answers for {percent:g}% accuracy" if needed else "Stopped marking answers"
        accuracy = figures.accuracy(model)
        notes = accuracy.lines[-1:] if accuracy and needed else []
        visit.add_model(model, title, notes, basis=visit.project.step.basis)


@action
def download_report(visit: Visit) -> None:
    """It is always of the model in use, which is audited for it if need be."""
    project, job = visit.project, Job("Writing the report")
    downloads.require_own_pictures(visit)

    def write(path: Path) -> None:
        found = _audit(
            visit, job, project.step.model, visit.kept("audit", {}).get("suspicions", [])
        )
        step = f"step {project.step.id}: {project.step.title}" if project.step.title else None
        write_model_report(path, project.name, visit.model, found, visit.encoder.ready, step)

    downloads.start(visit, job, "-report.html", write)


def _mark(model: Model) -> str:
    return digest_of(model.head.weights.tobytes() + model.head.bias.tobytes())


def _audit(visit: Visit, job: Job, name: str | None, suspicions: list[str]) -> Audit:
    """Of the model with this name. The latest few are kept, since repairs start from them."""

    def work() -> Audit:
        model = visit.model_called(name)
        pipeline = visit.pipeline(job, needs_encoder=bool(suspicions or figures.files_of(model)))
        return visit.server.encodings.run(job, audit, model, pipeline, suspicions)

    return visit.server.audits.get((visit.workspace.folder, name, *suspicions), work)


def _for_the_page(found: Audit) -> dict[str, Any]:
    def entry(finding: dict[str, Any]) -> dict[str, Any]:
        shown = found.illustrations(finding["id"])[:PICTURES_SHOWN]
        pictures = [(data_url(picture, PREVIEW_SIDE), box, text) for picture, box, text in shown]
        fields = {
            name: finding.get(name) for name in ("id", "text", "repairable", "label", "suggested")
        }
        return fields | {"pictures": pictures}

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


def _relabelled(visit: Visit, labels: dict[int, int], cards: Cards) -> Cards:
    """`labels` are the model's classes by picture id."""
    files, number_of = (
        figures.files_of(visit.model),
        visit.workspace.album.by_digest(cards.pictures),
    )
    for id, label in labels.items():
        number, class_id = (
            number_of.get(Path(str(files.get(id))).parent.name),
            visit.model.data.class_ids[label],
        )
        if number and class_id in cards.titles:
            cards = cards.with_pictures([number], class_id)
    return cards
