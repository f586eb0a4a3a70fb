"""The Mistakes tab."""

from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.evaluation.reports import classes_report
from hybridcbm.model.trained import Model
from hybridcbm.ui.thumbnails import small
from hybridcbm.ui.visit import Tab, Visit

_MOST_PICTURES, _MOST_CONFUSIONS = 48, 30


def wrong_pictures(model: Model) -> list[dict[str, str]]:
    """The held-out pictures that it gets wrong, as far as they are on this machine."""
    names, found = model.data.class_names, list[dict[str, str]]()
    for pictures in (model.data.splits["test"], model.data.splits["val"]):
        if pictures.files is not None and len(pictures):
            predicted = model.logits(pictures.vectors).argmax(1)
            for row in np.flatnonzero(predicted != pictures.labels)[: _MOST_PICTURES - len(found)]:
                file = pictures.file(row)
                about = {"label": names[pictures.labels[row]], "taken": names[predicted[row]]}
                found.append(about | {"picture": small(file, 192), "file": Path(str(file)).name})
    return [each for each in found if each["picture"]]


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
