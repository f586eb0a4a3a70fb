"""Finding, inspecting and editing a visitor's concepts."""

import numpy as np

from hybridcbm.encoders.pictures import Picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.model import editing
from hybridcbm.model.fidelity import sample
from hybridcbm.model.trained import Model
from hybridcbm.ui.server import Server
from hybridcbm.ui.visits import Visit

ORDERS = ("Heaviest first", "Least faithful first", "By class")


def main_classes(model: Model) -> np.ndarray:
    """For each concept, the class that weights it most, or else the one that it was made for."""
    weights = model.head.weights
    own = [next(iter(concept.classes), 0) for concept in model.bank.entries]
    return np.where(weights.max(0) > 0, weights.argmax(0), own)


def search(model: Model, query: str, kind: str, order: str) -> list[int]:
    """Every word must occur in the phrase or a class's name. A comma means "or"."""
    wanted = [part.split() for part in query.casefold().split(",") if part.strip()] or [[]]
    names, labels, found = model.data.class_names, main_classes(model), []
    for index, concept in enumerate(model.bank.entries):
        if kind == "All" or concept.is_dynamic == (kind == "Dynamic"):
            classes = [names[label] for label in {*concept.classes, labels[index]}]
            text = " ".join([concept.text, *classes]).casefold()
            if any(all(word in text for word in words) for words in wanted):
                found.append(index)
    weights = model.head.weights.max(0)
    found.sort(key=lambda index: (model.bank[index].edit is None, -weights[index]))
    if order == ORDERS[1]:
        found.sort(key=lambda i: 2 if (fidelity := model.bank[i].fidelity) is None else fidelity)
    elif order == ORDERS[2]:
        found.sort(key=lambda index: labels[index])
    return found


def top_pictures(model: Model, index: int, count: int) -> list[tuple[Picture, str]]:
    """The training pictures that score highest, with their classes."""
    if (train := model.data.splits["train"]).files is None:
        return []
    scores = np.einsum("nd,d->n", train.vectors, model.bank.vectors[index], dtype=np.float32)
    rows = np.argsort(-scores)[:count]
    return [(train.file(row), model.data.class_names[train.labels[row]]) for row in rows]


def top_classes(model: Model, index: int, count: int) -> list[tuple[str, float]]:
    """With their mean scores, in standard deviations above all training pictures'."""
    if not model.data.has_pictures:
        return []
    train = sample(model.data.splits["train"])
    scores = np.einsum("nd,d->n", train.vectors, model.bank.vectors[index], dtype=np.float32)
    standard = (scores - scores.mean()) / max(scores.std(), 1e-9)
    means = np.bincount(train.labels, standard) / np.bincount(train.labels).clip(min=1)
    return [(model.data.class_names[k], float(means[k])) for k in np.argsort(-means)[:count]]


def rename(server: Server, visit: Visit, text: str) -> None:
    """It works without the encoder too, but then the name's fidelity is not measured."""
    text = editing.tidy_phrase(text)
    encoder = visit.base.encoder
    embedding = _embed(server, visit, text) if encoder.is_loading or encoder.is_ready else None
    with visit.lock:
        if (index := visit.inspected) is None:
            raise HybridCBMError("Click a concept in the table first.")
        visit.adopt(editing.renamed(visit.model, index, text, embedding))
        visit.inspected = index


def add(server: Server, visit: Visit, text: str, label: int | None) -> None:
    text = editing.tidy_phrase(text)
    embedding = _embed(server, visit, text)
    with visit.lock:
        labels = [] if label is None else [label]
        visit.adopt(editing.with_phrase(visit.model, text, embedding, labels))
        visit.inspected = int((~visit.model.bank.is_dynamic).sum()) - 1


def _embed(server: Server, visit: Visit, text: str) -> np.ndarray:
    embedder = server.embedder(visit)
    with server.foreground:
        return embedder.phrases([text])[0]
