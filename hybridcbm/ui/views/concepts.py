"""The table of concepts, and one concept in detail."""

from collections.abc import Sequence
from html import escape

import numpy as np

from hybridcbm.encoders.pictures import Picture, UnreadablePicture
from hybridcbm.explain.contributions import trust_note
from hybridcbm.model.trained import Model
from hybridcbm.ui.views import parts
from hybridcbm.ui.views.thumbnails import thumbnail

_MOST_ROWS = 150
_HEADER = ("Phrase", "Kind", "Class", "Weight", "Name fidelity", "Other names", "")


def concept_table(model: Model, found: Sequence[int], labels: np.ndarray) -> str:
    rows = []
    for index in found[:_MOST_ROWS]:
        concept, weights = model.bank[index], model.head.weights[:, index]
        kind, more = parts.kind_of(concept), int((weights > 0).sum()) - 1
        unused = "against only" if weights.any() else "unused"
        fidelity = "not measured" if concept.is_weak else "exact"
        if concept.fidelity is not None:
            fidelity = f"{concept.fidelity:.2f}" + " (weak)" * concept.is_weak
        rows.append(
            [
                parts.button("inspect", index, escape(concept.text), f"link {kind}"),
                f"{kind}, {concept.edit}" if concept.edit else kind,
                escape(model.data.class_names[labels[index]]) + f" and {more} more" * (more > 0),
                f"{weights.max():+.2f}" if weights.max() > 0 else unused,
                fidelity,
                escape("; ".join(concept.other_names)),
                parts.button("delete", index, "Delete"),
            ]
        )
    count = f"{len(found)} of {len(model.bank)} concepts match."
    if len(found) > _MOST_ROWS:
        count += f" The first {_MOST_ROWS} are shown: search to see others."
    can_delete = 1 < len(found) <= min(_MOST_ROWS, len(model.bank) - 1)
    delete = parts.button("delete found", len(found), f"Delete all {len(found)}") * can_delete
    table = parts.table(_HEADER, rows, "tall cards") if rows else ""
    return f'<p class="quiet">{count} {delete}</p>{table}'


def concept_detail(
    model: Model,
    index: int | None,
    pictures: Sequence[tuple[Picture, str]],
    classes: Sequence[tuple[str, float]],
) -> str:
    if index is None:
        return parts.hint("Click a phrase to see what activates it, or to rename it.")
    concept, figures = model.bank[index], []
    for picture, name in pictures:
        try:
            source = thumbnail(picture, 160)
        except UnreadablePicture:
            continue  # It has been moved since training.
        figures.append(
            f'<figure><img alt="" src="{source}"><figcaption>{escape(name)}</figcaption></figure>'
        )
    html = f"<h3>{parts.chip(concept)}</h3>{parts.hint(trust_note(concept))}"
    if figures:
        title = parts.hint("The training pictures that activate it most:")
        return f'{html}{title}<div class="pictures">{"".join(figures)}</div>'
    if not classes:
        return html + parts.hint("This model holds no pictures to show it on.")
    rows = "".join(
        f'<li><span class="name">{escape(name)}</span>{parts.bar(level, classes[0][1])}'
        f'<span class="value">{level:+.1f}</span></li>'
        for name, level in classes
    )
    title = parts.hint(
        "The training pictures are not on this machine. These classes activate it most, in "
        "standard deviations above the average:"
    )
    return f'{html}{title}<ul class="chances {parts.kind_of(concept)}">{rows}</ul>'
