"""The weight matrix as an SVG: a row a class, a column a concept."""

from html import escape

import numpy as np

from hybridcbm.explain import trust_note
from hybridcbm.records import Model

_WIDTH, _LABELS, _HEADER = 1000, 150, 22
_MOST_CELLS = 4000


def weight_matrix(model: Model) -> str:
    weights, names = model.head.weights, model.data.class_names
    sizes = np.abs(weights).ravel()
    cells = np.argsort(-sizes)[: min(_MOST_CELLS, np.count_nonzero(sizes))]
    column, row = _WIDTH / weights.shape[1], 11 if len(names) > 40 else 18
    darkest = np.quantile(sizes[cells], 0.9) if len(cells) else 1

    parts = []
    for label, name in enumerate(names):
        top = _HEADER + label * row
        if label % 2 == 0:
            parts.append(f'<rect class="stripe" y="{top}" width="100%" height="{row}"/>')
        short = escape(name if len(name) <= 26 else name[:25] + "…")
        parts.append(
            f'<text x="{_LABELS - 6}" y="{top + row / 2 + 4}" text-anchor="end">{short}</text>'
        )
    static = int((~model.bank.is_dynamic).sum())
    for kind, start, count in (
        ("static", 0, static),
        ("dynamic", static, len(model.bank) - static),
    ):
        if count:
            left = _LABELS + start * column
            parts.append(
                f'<g class="{kind}"><rect x="{left:.1f}" y="16" width="{count * column:.1f}" '
                f'height="3"/><text x="{left:.1f}" y="11">{count} {kind}</text></g>'
            )
    for label, index in zip(*np.unravel_index(cells[::-1], weights.shape), strict=True):
        weight, concept = weights[label, index], model.bank[int(index)]
        kind = "against" if weight < 0 else "dynamic" if concept.is_dynamic else "static"
        note = trust_note(concept)
        hint = f"{names[label]}, {concept.text}: {weight:+.2f}{note and f' [{note}]'}"
        parts.append(
            f'<rect class="cell {kind}" x="{_LABELS + index * column:.1f}" y="{_HEADER + label * row}" '
            f'width="{max(column, 2.5):.1f}" height="{row - 1}" '
            f'opacity="{min(1, 0.15 + abs(weight) / darkest):.2f}"><title>{escape(hint)}</title></rect>'
        )
    cut = (
        f" Only the {_MOST_CELLS} largest are drawn."
        if np.count_nonzero(sizes) > len(cells)
        else ""
    )
    return (
        f'<p class="summary">{np.count_nonzero(sizes)} of {sizes.size} weights are not zero.{cut} '
        "Blue and orange count for the class, grey against it. Point at a mark to read it.</p>"
        f'<div class="matrix"><svg role="img" aria-label="Weights, classes by concepts" '
        f'viewBox="0 0 {_LABELS + _WIDTH + 3} {_HEADER + len(names) * row}">{"".join(parts)}</svg></div>'
    )
