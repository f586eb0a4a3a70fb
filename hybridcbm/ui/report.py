"""Reports on pictures and on a model, each one HTML file that needs nothing beside it."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from hybridcbm.audit.findings import Audit, at_hand
from hybridcbm.data.readers.listing import Skipped
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.evaluation.reports import accuracy, classes_report
from hybridcbm.explain.contributions import Explanation
from hybridcbm.explain.heat_maps import heat_map
from hybridcbm.model.trained import Model
from hybridcbm.store.files import replacing
from hybridcbm.ui.thumbnails import heat_picture, small, thumbnail
from hybridcbm.ui.views.parts import wrong_pictures
from hybridcbm.ui.views.templates import STATIC, render

_CONCEPTS, _HEAT_MAPS, _FINDINGS = 4, 2, 30


def write_report(
    path: Path, explained: Sequence[tuple[Picture, Explanation]], skipped: Sequence[Skipped]
) -> None:
    style = (STATIC / "page.css").read_text(encoding="utf-8")
    page = render("report.html", style=style, explained=explained, skipped=skipped, draw=thumbnail)
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def write_model_report(
    path: Path, name: str, model: Model, found: Audit, embedder: Embedder
) -> None:
    """Accuracy, each class's concepts with pictures and heat maps, mistakes, and the audit."""
    train, split, classes = at_hand(model.data.splits["train"]), model.data.most_held_out(), []
    for label, weights in enumerate(model.head.weights):
        embedder.progress("Drawing heat maps", label, len(model.head.weights))
        own, concepts = train.take(np.flatnonzero(train.labels == label)), []
        for rank, index in enumerate(np.argsort(-weights)[: min(_CONCEPTS, (weights > 0).sum())]):
            files = [
                own.file(row) for row in np.argsort(-(own.vectors @ model.bank.vectors[index]))[:3]
            ]
            pictures = [small(file, 96) for file in files]
            if files and rank < _HEAT_MAPS:
                heat = heat_map(embedder.encoder, picture := load_picture(files[0]), model, index)
                pictures.append(heat_picture(picture, heat, 160))
            concepts.append((model.bank[index], pictures))
        classes.append(concepts)
    page = render(
        "model_report.html",
        style=(STATIC / "page.css").read_text(encoding="utf-8"),
        name=Path(name).name,
        split=split,
        accuracy=accuracy(model, model.data.splits[split]),
        report=classes_report(model, model.data.splits[split]),
        classes=classes,
        wrong=wrong_pictures(model),
        found=illustrated(found),
        review_below=model.review_below,
        needed=model.config.needed_accuracy,
    )
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def illustrated(found: Audit) -> dict[str, Any]:
    """The first findings of each kind, with `thumbnails` by picture. JSON can hold it."""
    first = {key: listed[:_FINDINGS] for key, listed in found.findings.items()}
    entries = [each for listed in first.values() for each in listed if isinstance(each, dict)]
    entries += [example for each in entries for example in each.get("examples", ())]
    names = {each["picture"] for each in entries if "picture" in each}
    names.update(name for each in first["duplicates"] for name in each["pictures"])
    thumbnails = {name: small(cast(Hashable, found.files.get(name)), 160) for name in names}
    return first | {
        "thumbnails": thumbnails,
        "counts": {k: len(v) for k, v in found.findings.items()},
    }
