"""The weight matrix as an SVG: a row a class, a column a concept."""

from collections.abc import Iterator
from html import escape

import numpy as np

from hybridcbm.explain import trust_note
from hybridcbm.records import Model

_WIDTH, _LABELS, _HEADER = 1000, 150, 22
_MOST_CELLS = 4000


def weight_matrix(model: Model) -> str:
    weights = model.head.weights
    column, row = _WIDTH / weights.shape[1], 11 if len(weights) > 40 else 18
    used = np.count_nonzero(weights)
    marks = [*_rows(model, row), *_headers(model, column), *_cells(model, column, row)]
    cut = f" Only the {_MOST_CELLS} largest are drawn." if used > _MOST_CELLS else ""
    return (
        f'<p class="summary">{used} of {weights.size} weights are not zero.{cut} Blue and orange '
        "count for the class, grey against it. Point at a mark to read it.</p>"
        '<div class="matrix"><svg role="img" aria-label="Weights, classes by concepts" '
        f'viewBox="0 0 {_LABELS + _WIDTH + 3} {_HEADER + len(weights) * row}">'
        f"{''.join(marks)}</svg></div>"
    )


def _rows(model: Model, row: int) -> Iterator[str]:
    for label, name in enumerate(model.data.class_names):
        top = _HEADER + label * row
        if label % 2 == 0:
            yield f'<rect class="stripe" y="{top}" width="100%" height="{row}"/>'
        short = escape(name if len(name) <= 26 else name[:25] + "…")
        yield f'<text x="{_LABELS - 6}" y="{top + row / 2 + 4}" text-anchor="end">{short}</text>'


def _headers(model: Model, column: float) -> Iterator[str]:
    dynamic, left = int(model.bank.is_dynamic.sum()), float(_LABELS)
    for kind, count in (("static", len(model.bank) - dynamic), ("dynamic", dynamic)):
        if count:
            yield (
                f'<g class="{kind}"><rect x="{left:.1f}" y="16" width="{count * column:.1f}" '
                f'height="3"/><text x="{left:.1f}" y="11">{count} {kind}</text></g>'
            )
        left += count * column


def _cells(model: Model, column: float, row: int) -> Iterator[str]:
    weights = model.head.weights
    sizes = np.abs(weights).ravel()
    cells = np.argsort(-sizes)[: min(_MOST_CELLS, int(np.count_nonzero(sizes)))]
    darkest = np.quantile(sizes[cells], 0.9) if len(cells) else 1
    for label, index in zip(*np.unravel_index(cells[::-1], weights.shape), strict=True):
        weight, concept = weights[label, index], model.bank[int(index)]
        kind = "against" if weight < 0 else "dynamic" if concept.is_dynamic else "static"
        note = trust_note(concept)
        hint = f"{model.data.class_names[label]}, {concept.text}: {weight:+.2f}"
        yield (
            f'<rect class="cell {kind}" x="{_LABELS + index * column:.1f}" '
            f'y="{_HEADER + label * row}" width="{max(column, 2.5):.1f}" height="{row - 1}" '
            f'opacity="{min(1, 0.15 + abs(weight) / darkest):.2f}">'
            f"<title>{escape(f'{hint} [{note}]' if note else hint)}</title></rect>"
        )
