"""The Mistakes tab."""

from typing import Any

from hybridcbm.evaluation.reports import classes_report
from hybridcbm.ui.views.parts import wrong_pictures
from hybridcbm.ui.visit import Tab, Visit

_MOST_CONFUSIONS = 30


def context(visit: Visit) -> dict[str, Any]:
    if not (model := visit.model).data.has_pictures:
        return {"report": None}
    split = model.data.most_held_out()
    report = classes_report(model, model.data.splits[split])
    return {
        "report": report,
        "split": split,
        "wrong": wrong_pictures(model),
        "confusions": report["confusions"][:_MOST_CONFUSIONS],
        "recalls": sorted(
            (c for c in report["classes"] if c["pictures"]), key=lambda c: c["recall"]
        ),
    }


TAB = Tab("Mistakes", context)
