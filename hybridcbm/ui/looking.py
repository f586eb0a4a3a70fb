"""Explaining a picture, and questioning the explanation."""

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.fidelity import sample
from hybridcbm.heat import heat_map
from hybridcbm.images import Picture, load_picture
from hybridcbm.records import Model
from hybridcbm.ui.server import Server
from hybridcbm.ui.views.thumbnails import heat_picture
from hybridcbm.ui.visits import Look, Visit

_KEPT_SIDE = 448
# Of an embedding's length: a usual spread of scores, for a model that holds no pictures.
_USUAL_SPREAD = 0.025


def look_at(server: Server, visit: Visit, picture: Picture) -> Look:
    encoder = visit.base.encoder
    backbone = encoder.wait()
    with server.foreground:  # Decoding too: many large pictures at once would fill the memory.
        image = load_picture(picture)
        embedding = backbone.encode_images(image)[0]
        small = image.reduce(max(1, min(image.size) // _KEPT_SIDE, max(image.size) // 2000))
    if visit.base.encoder is not encoder:
        raise HybridCBMError("The model changed meanwhile. Upload the picture again.")
    visit.look = look = Look(embedding, small)
    return look


def look_at_example(server: Server, visit: Visit, name: str) -> None:
    if stored := visit.base.examples.get(name):
        visit.look = Look(stored.embedding, load_picture(server.examples[name]), name)
    else:
        look_at(server, visit, server.examples[name])


def draw_heat(server: Server, visit: Visit) -> None:
    with visit.lock:
        base, model, look = visit.base, visit.model, visit.look
    if look is None or (index := look.concept) is None:
        return
    vector = model.bank.vectors[index]
    if look.example:
        heat = base.examples[look.example].heat_map(vector)
    else:
        backbone = base.encoder.wait()
        with server.foreground:
            heat = heat_map(backbone, look.picture, vector)
    if look.concept == index:
        look.heat = heat_picture(look.picture, heat)


def spread(model: Model, look: Look, index: int) -> float:
    """The standard deviation of a concept's score, in which the page states scores."""
    if not model.data.has_pictures:
        return _USUAL_SPREAD * float(np.linalg.norm(look.embedding))
    rows = sample(model.data.splits["train"]).vectors.astype(np.float32)
    return max(float(np.einsum("nd,d->n", rows, model.bank.vectors[index]).std()), 1e-9)


def own_score(model: Model, look: Look, index: int) -> float:
    return float(look.embedding @ model.bank.vectors[index] - model.head.score_means[index])


def suppose(visit: Visit, deviations: float) -> None:
    """Set the chosen concept's score. At 0, the training mean, it gives no evidence."""
    with visit.lock:
        if visit.look is None or (index := visit.look.concept) is None:
            raise HybridCBMError("Click a concept first.")
        score = deviations * spread(visit.model, visit.look, index)
        visit.look.what_if = visit.look.what_if | {index: score}
