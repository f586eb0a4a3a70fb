"""A report on one model: its verdict, its findings, its mistakes and its concepts, in one file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.budgets import LISTED_IN_A_REPORT, PICTURE_SIDE
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.accuracy import accuracy_lines
from hybridcbm.method.held_out import HeldOut, for_the_figure
from hybridcbm.method.pictures import original
from hybridcbm.method.trained import Model
from hybridcbm.runtime import guard
from hybridcbm.workbench.audit.finding import counted, listed, short_name
from hybridcbm.workbench.audit.findings import Audit, Illustration
from hybridcbm.workbench.audit.repair import repair_lines
from hybridcbm.workbench.audit.verdict import SECTIONS, TITLES
from hybridcbm.workbench.evaluation.reports import mistakes_report
from hybridcbm.workbench.reports.explanations import REASONS, crop_finder
from hybridcbm.workbench.reports.pages import write_page

_KIND = "report of an audit"


def require_writable(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise HybridCBMError(f"A model's report must end in .html, and {path} does not.")
    guard.require_replaceable(path, _KIND)


def write_model_report(
    path: Path,
    name: str | None,
    model: Model,
    found: Audit,
    encoder: Encoder | None,
    step: str | None = None,
    repair: Mapping[str, Any] | None = None,
) -> None:
    """`name` may be the model's folder, of which only the last part is shown.

    `step` says which version of the model this is. `repair` holds the figures of one made from it.
    """
    require_writable(path)
    findings, held_out = found.findings, for_the_figure(model)
    classes = _classes(model, held_out)
    crops_of = crop_finder(model, encoder)
    write_page(
        path,
        _KIND,
        "model_report.html",
        name=short_name(name or "") or f"A model of {listed(model.data.class_names, 3)}",
        step=step or step_of(model),
        accuracy=accuracy_lines(model),
        titles=TITLES,
        sections=SECTIONS,
        findings=findings,
        listed=LISTED_IN_A_REPORT,
        illustrations=found.illustrations,
        repair=repair_lines(repair) if repair else [],
        mistakes=_mistakes(held_out) if held_out else [],
        mistake_count=int((~held_out.is_right).sum()) if held_out else 0,
        classes=classes,
        crops={index: crops_of(index) for each in classes for index, _ in each["concepts"]},
    )


def step_of(model: Model) -> str:
    """Which version of a model this is, going by its pictures and what its user decided."""
    decisions = model.decisions
    counts = {
        "repair": len(decisions.repairs),
        "changed label": len(decisions.relabels),
        "edited concept": len(decisions.kept) + len(decisions.removals) + len(decisions.lessons),
    }
    changes = [counted(count, what) for what, count in counts.items() if count]
    trained = f"Trained on {counted(len(model.training_pictures.once_each()), 'picture')}"
    return f"{trained}, with {listed(changes) or 'no edit or repair'}"


def _classes(model: Model, held_out: HeldOut | None) -> list[dict[str, Any]]:
    """Each with its recall, if that is known, and its heaviest concepts with their indices."""
    figures = mistakes_report(model, held_out)["classes"] if held_out else None
    classes = []
    for label, weights in enumerate(model.head.weights):
        heaviest = np.argsort(-weights)[: min(REASONS, (weights > 0).sum())].tolist()
        classes.append(
            {
                "name": model.data.class_names[label],
                "figures": figures[label] if figures and figures[label]["pictures"] else None,
                "concepts": [(index, model.bank[index]) for index in heaviest],
            }
        )
    return classes


def _mistakes(held_out: HeldOut) -> list[Illustration]:
    """The surest first."""
    pictures, wrong = held_out.pictures, np.flatnonzero(~held_out.is_right)
    return [
        Illustration(
            load_picture(pictures.file(row), PICTURE_SIDE),
            None,
            ", taken for ".join(held_out.given_and_found(row)),
        )
        for row in wrong[np.argsort(-held_out.confidence[wrong])][:LISTED_IN_A_REPORT]
        if original(pictures, row)
    ]
