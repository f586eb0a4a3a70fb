"""The Concepts tab: finding, inspecting and editing concepts."""

from typing import Any

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.model import editing
from hybridcbm.model.bank import Concept
from hybridcbm.model.classes import words
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline
from hybridcbm.ui.fitting import start_fit
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.views.parts import accuracy_change, shown_most
from hybridcbm.ui.visit import Form, Tab, Visit

ORDERS = ("Heaviest first", "Weakest name first", "By class")
_MOST_ROWS, _PICTURES = 100, 8


def search(model: Model, query: str, kind: str, order: str) -> list[int]:
    """Every word must be a word of the phrase or of a class's name. A comma means "or"."""
    wanted = [set(words(part)) for part in query.split(",") if words(part)] or [set()]
    names, labels, found = model.data.class_names, _main_classes(model), []
    for index, concept in enumerate(model.bank.entries):
        if kind not in ("Static", "Dynamic") or concept.is_dynamic == (kind == "Dynamic"):
            classes = [names[label] for label in {*concept.classes, labels[index]}]
            own = set(words(" ".join([concept.text, *classes])))
            found += [index] * any(each <= own for each in wanted)
    weights = model.head.weights.max(0)
    found.sort(key=lambda index: (model.bank[index].edit is None, -weights[index]))
    if order == ORDERS[1]:
        found.sort(key=lambda i: 2 if (fidelity := model.bank[i].fidelity) is None else fidelity)
    elif order == ORDERS[2]:
        found.sort(key=lambda index: labels[index])
    return found


def context(visit: Visit) -> dict[str, Any]:
    model, found, labels = visit.model, _found(visit), _main_classes(visit.model)
    rows = [
        {
            "key": _key(model.bank[index]),
            "concept": model.bank[index],
            "owner": model.data.class_names[labels[index]],
            "weights": model.head.weights[:, index],
            "index": index,
        }
        for index in found[:_MOST_ROWS]
    ]
    return {
        "rows": rows,
        "found": len(found),
        "orders": ORDERS,
        "most": lambda index: shown_most(model, index, _PICTURES),
    }


def delete_concept(visit: Visit, form: Form) -> str:
    index = _index(visit, form)
    return _delete(visit, [index], f"Deleted “{visit.model.bank[index].text}”")


def delete_found(visit: Visit, form: Form) -> str:
    if len(found := _found(visit)) != form.id("count"):
        raise HybridCBMError("The matches have changed, so nothing was deleted. Read them again.")
    return _delete(visit, found, f"Deleted {len(found)} concepts")


def rename_concept(visit: Visit, form: Form) -> str:
    """It works without the encoder too, but then the new name cannot be checked."""
    index, text = _index(visit, form), editing.tidy_phrase(form.text("name"))
    vector = None if visit.encoder.state == "failed" else _embed(visit, text)
    title = f"Renamed “{visit.model.bank[index].text}” to “{text}”"
    visit.change(model := editing.renamed(visit.model, index, text, vector), title)
    visit.view["inspect"] = _key(model.bank[index])
    return f"{title}. No prediction has changed."


def add_concept(visit: Visit, form: Form) -> str:
    text = editing.tidy_phrase(form.text("phrase"))
    label = form.index("owner", len(visit.model.data.class_names))
    labels = [] if label is None else [label]
    visit.change(
        editing.with_phrase(visit.model, text, _embed(visit, text), labels), f"Added “{text}”"
    )
    return f"Added “{text}”. Refit gives it a weight, if the pictures show it."


def refit(visit: Visit, form: Form) -> None:
    visit.require_idle()
    start_fit(visit, Job("Refitting"), "Refitted the weights", Pipeline.refit_head)


def _delete(visit: Visit, indices: list[int], title: str) -> str:
    visit.change(model := editing.without(visit.model, indices), title)
    return f"{title}. {accuracy_change(visit.model, model)} Refit lets others fill the gap."


def _found(visit: Visit) -> list[int]:
    return search(visit.model, *map(visit.view.text, ("search", "kind", "order")))


def _key(concept: Concept) -> str:
    """Unlike its place in the bank, this still means the same concept after other edits."""
    return f"{concept.classes} {concept.is_dynamic} {concept.text}"


def _index(visit: Visit, form: Form) -> int:
    keys = list(map(_key, visit.model.bank.entries))
    if form.text("concept") not in keys:
        raise HybridCBMError("That concept is no longer in the model.")
    return keys.index(form.text("concept"))


def _main_classes(model: Model) -> np.ndarray:
    """For each concept, the class that weights it most, or else the one that it was made for."""
    weights = model.head.weights
    own = [next(iter(concept.classes), 0) for concept in model.bank.entries]
    return np.where(weights.max(0) > 0, weights.argmax(0), own)


def _embed(visit: Visit, text: str) -> np.ndarray:
    embedder = visit.server.embedder(visit.workspace, visit.model)
    with visit.server.foreground:
        return embedder.phrases([text])[0]


TAB = Tab("Concepts", context, (delete_concept, delete_found, rename_concept, add_concept, refit))
