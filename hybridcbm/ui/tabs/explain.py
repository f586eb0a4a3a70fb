"""The Explain tab: one picture, what it is, and why."""

import shutil
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.explain.contributions import explain
from hybridcbm.explain.examples import NAMES, stored_examples
from hybridcbm.explain.heat_maps import heat_map
from hybridcbm.model.fidelity import sample
from hybridcbm.model.trained import Model
from hybridcbm.ui.thumbnails import heat_picture, small
from hybridcbm.ui.views.parts import shown_most
from hybridcbm.ui.visit import Form, Tab, Visit
from hybridcbm.ui.workspace.album import RECENT

_SIDE, _PICTURES_A_REASON, _PICTURES_OF_ONE = 640, 3, 6
# Of an embedding's length: a usual spread of scores, for a model that holds no pictures.
_USUAL_SPREAD = 0.025
_SUPPOSED = "if:"
_stored = lru_cache(maxsize=4)(stored_examples)


def ask(visit: Visit, form: Form) -> None:
    """Keep the uploaded pictures, and show the last."""
    visit.view["picture"] = "none"  # An earlier answer must not stand beside a refused picture.
    try:
        for path in visit.uploaded(form)[-RECENT:]:
            visit.view["picture"] = f"own:{visit.workspace.album.add(path, None)[0]}"
    finally:
        shutil.rmtree(visit.incoming(form), ignore_errors=True)
        visit.workspace.album.sweep()


def forget(visit: Visit, form: Form) -> None:
    visit.workspace.album.forget(form.id())


def context(visit: Visit) -> dict[str, Any]:
    examples, recent = _examples(visit), visit.workspace.album.recent()
    choices = [f"own:{row['id']}" for row in recent] + [f"example:{name}" for name in examples]
    chosen = visit.view.text("picture")
    if chosen != "none" and _path(visit, chosen) is None:
        chosen = next((each for each in choices if examples.get(each[8:], True)), "none")
    shown = [(name, fits, small(visit.server.examples[name])) for name, fits in examples.items()]
    return {"examples": shown, "recent": recent, "chosen": chosen} | answer(visit, chosen)


def answer(visit: Visit, chosen: str) -> dict[str, Any]:
    """The explanation of a picture, with this tab's questions about it."""
    view, model, path = visit.view, visit.model, _path(visit, chosen)
    if view.get("asked") != chosen:
        for key in [key for key in view if key.startswith(_SUPPOSED)]:
            del view[key]
        view.update(asked=chosen, of="", versus="", concept="")
    found: dict[str, Any] = {"picture": path and small(path, _SIDE), "why": None, "trouble": ""}
    if path is None:
        return found
    count, judge = len(model.data.class_names), visit.server.judge
    of, versus = view.index("of", count), view.index("versus", count)
    try:
        row = embedding(visit, chosen)
        look = partial(judge.confirms, path) if judge else None
        supposed = {
            index: deviations * _spread(model, row, index)
            for index in range(len(model.bank))
            if (deviations := view.number(f"{_SUPPOSED}{index}")) is not None
        }
        # A comparison keeps its two classes, even if a what-if then changes the winner.
        of = int(model.logits(row[None]).argmax()) if of is None and versus is not None else of
        versus = None if versus == of else versus
        why = explain(model, row, len(model.bank), of, versus, supposed, look)
    except HybridCBMError as error:
        return found | {"trouble": "" if visit.encoder.is_loading else str(error)}
    if (index := view.index("concept", len(model.bank))) is not None:
        own = float(model.scores(row)[index] - model.head.score_means[index])
        found["detail"] = {
            "own": own / _spread(model, row, index),
            "heat": _heat(visit, path, index),
        }
    return found | {
        "why": why,
        "versus": versus,
        "opened": index,
        "supposed": supposed,
        "most": lambda at: shown_most(
            model, at, _PICTURES_OF_ONE if at == index else _PICTURES_A_REASON
        ),
    }


def embedding(visit: Visit, chosen: str) -> np.ndarray:
    kind, _, name = chosen.partition(":")
    if kind == "example" and name in (stored := _stored(visit.model.data.space)):
        return stored[name]
    return visit.server.embedding(visit.encoder, _path(visit, chosen))


def _path(visit: Visit, chosen: str) -> Path | None:
    kind, _, name = chosen.partition(":")
    if kind == "own":
        return visit.workspace.album.path(Form(id=name).id())
    return visit.server.examples.get(name)


def _examples(visit: Visit) -> dict[str, bool]:
    """Those of the model's classes, and one that it rightly takes for none of them."""
    model, names = visit.model, visit.server.examples
    classes = {name.casefold() for name in model.data.class_names}
    found = {name: True for name in names if name in classes or name not in NAMES}
    for name, row in _stored(model.data.space).items():
        if name in names and name not in found and model.out_of_scope(row[None])[0]:
            return found | {name: False}
    return found


def _spread(model: Model, row: np.ndarray, index: int) -> float:
    """The standard deviation of a concept's score, in which the page states scores."""
    if not model.data.has_pictures:
        return _USUAL_SPREAD * float(np.linalg.norm(row))
    rows = sample(model.data.splits["train"]).vectors
    scores = np.einsum("nd,d->n", rows, model.bank.vectors[index], dtype=np.float32)
    return max(float(scores.std()), 1e-9)


def _heat(visit: Visit, path: Path, index: int) -> str:
    """Empty until there is an encoder."""
    if not visit.encoder.is_ready:
        return ""
    with visit.server.foreground:
        return _heat_picture(visit.encoder.wait(), path, visit.model, index)


@lru_cache(maxsize=8)
def _heat_picture(encoder: Encoder, path: Path, model: Model, index: int) -> str:
    picture = load_picture(path)
    return heat_picture(picture, heat_map(encoder, picture, model, index))


TAB = Tab("Explain", context, (ask, forget))
