"""The Classifier tab: the weights, and how alike concepts and classes are."""

from functools import lru_cache
from typing import Any

import numpy as np

from hybridcbm.ui.views import maps
from hybridcbm.ui.visit import Tab, Visit

_MOST_WEIGHTS = 30
_whole_map = lru_cache(maxsize=4)(maps.whole_map)


def context(visit: Visit) -> dict[str, Any]:
    model, view = visit.model, visit.view
    title = view.text("map") if view.text("map") in maps.MAPS else maps.MAPS[0]
    label = view.index("class", len(model.data.class_names)) or 0
    weights = model.head.weights[label]
    used = [index for index in np.argsort(-np.abs(weights)).tolist() if weights[index]]
    top = sorted(used[:_MOST_WEIGHTS], key=lambda index: -weights[index])
    return {
        "maps": maps.MAPS,
        "title": title,
        "label": label,
        "weights": [(model.bank[index], float(weights[index])) for index in top],
        "largest": float(np.abs(weights).max()),
        "smaller": len(used) - len(top),
        "close_up": None if title == maps.MAPS[0] else maps.close_up(model, title, label),
        "whole": _whole_map(model, title),
    }


TAB = Tab("Classifier", context)
