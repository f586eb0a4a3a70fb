"""Explaining a picture, and questioning the explanation."""

import numpy as np

from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.explain.heat_maps import heat_map
from hybridcbm.model.fidelity import sample
from hybridcbm.model.trained import Model
from hybridcbm.ui.server import Server
from hybridcbm.ui.views.thumbnails import heat_picture
from hybridcbm.ui.visits import Question, Visit

_KEPT_SIDE = 448
# Of an embedding's length: a usual spread of scores, for a model that holds no pictures.
_USUAL_SPREAD = 0.025


def set_picture(server: Server, visit: Visit, picture: Picture) -> Question:
    loader = visit.base.encoder
    encoder = loader.wait()
    with server.foreground:  # Decoding too: many large pictures at once would fill the memory.
        image = load_picture(picture)
        embedding = encoder.encode_images(image)[0]
        small = image.reduce(max(1, min(image.size) // _KEPT_SIDE, max(image.size) // 2000))
    if visit.base.encoder is not loader:
        raise HybridCBMError("The model changed meanwhile. Upload the picture again.")
    visit.question = question = Question(embedding, small)
    return question


def set_example(server: Server, visit: Visit, name: str) -> None:
    if (stored := visit.base.examples.get(name)) is not None:
        visit.question = Question(stored, load_picture(server.examples[name]), name)
    else:
        set_picture(server, visit, server.examples[name])


def draw_heat(server: Server, visit: Visit) -> None:
    with visit.lock:
        base, model, question = visit.base, visit.model, visit.question
    if question is None or (index := question.concept) is None:
        return
    encoder = base.encoder.wait()
    with server.foreground:
        heat = heat_map(encoder, question.picture, model, index)
    if question.concept == index:
        question.heat = heat_picture(question.picture, heat)


def spread(model: Model, question: Question, index: int) -> float:
    """The standard deviation of a concept's score, in which the page states scores."""
    if not model.data.has_pictures:
        return _USUAL_SPREAD * float(np.linalg.norm(question.embedding))
    rows = sample(model.data.splits["train"]).vectors.astype(np.float32)
    return max(float(np.einsum("nd,d->n", rows, model.bank.vectors[index]).std()), 1e-9)


def own_score(model: Model, question: Question, index: int) -> float:
    return float(model.scores(question.embedding)[index] - model.head.score_means[index])


def suppose(visit: Visit, deviations: float) -> None:
    """Set the chosen concept's score. At 0, the training mean, it gives no evidence."""
    with visit.lock:
        if visit.question is None or (index := visit.question.concept) is None:
            raise HybridCBMError("Click a concept first.")
        score = deviations * spread(visit.model, visit.question, index)
        visit.question.what_if = visit.question.what_if | {index: score}
