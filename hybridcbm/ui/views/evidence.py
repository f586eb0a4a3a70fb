"""One explanation, and one class's weights."""

from collections.abc import Collection, Sequence
from html import escape

import numpy as np

from hybridcbm.explain.contributions import (
    OUT_OF_SCOPE,
    SEEN,
    UNCONFIRMED,
    UNTESTED,
    Evidence,
    Explanation,
    groups,
    reading,
    seen_line,
    trust_note,
)
from hybridcbm.model.bank import Concept
from hybridcbm.model.trained import Model
from hybridcbm.ui.views import parts

FOR, AGAINST = 5, 2
_MOST_CLASS_WEIGHTS = 15
_KINDS = {
    "static": ("Static concepts", "Phrases given before training."),
    "dynamic": ("Dynamic concepts", "Learned from the pictures, then named."),
}


def known_classes(names: Sequence[str]) -> str:
    return (
        f'<details class="classes"><summary>It knows {len(names)} classes</summary>'
        f'<p tabindex="0">{escape(", ".join(names))}</p></details>'
    )


def verdict(why: Explanation | None, changed: int = 0) -> str:
    if why is None:
        return parts.hint("Upload a picture, or choose an example.")
    warning = f"Out of scope. {OUT_OF_SCOPE}" if why.out_of_scope else UNTESTED * why.untested
    supposed = f"What if: you have set {changed} of this picture's scores." * bool(changed)
    chances = "".join(
        f'<li><span class="name">{escape(name)}</span>{parts.bar(chance, 1)}'
        f'<span class="value">{chance:.0%}</span></li>'
        for name, chance in why.top_classes[:3]
    )
    return (
        f'{parts.notice(warning, "warning")}<div class="answer"><h2 class="verdict">'
        f'{escape(why.top_classes[0][0])}</h2><ul class="chances">{chances}</ul></div>'
        + parts.notice(supposed)
        + _lead(why)
    )


def _lead(why: Explanation) -> str:
    lines = [
        f"<p>{title}: {' '.join(parts.chip(each.concept) for each in listed[:FOR])}</p>"
        for title, listed in groups(why).items()
        if listed and title in (SEEN, UNCONFIRMED)
    ]
    return "".join(lines) + parts.hint(seen_line(why))


def shown(why: Explanation, always: Collection[int] = ()) -> dict[str, list[Evidence]]:
    """Of each kind: the strongest evidence for, then against. `always` are listed in any case."""
    chosen = {}
    for kind, listed in (("static", why.static), ("dynamic", why.dynamic)):
        top = [each for each in why.reasons if each in listed][:FOR]
        top += [each for each in listed if each.contribution < 0][:AGAINST]
        top += [each for each in listed if each.index in always and each not in top]
        chosen[kind] = top
    return chosen


def reasons(
    why: Explanation | None,
    versus: str | None = None,
    chosen: int | None = None,
    changed: Collection[int] = (),
) -> str:
    if why is None:
        return ""
    kinds = shown(why, [*changed, *([] if chosen is None else [chosen])])
    listed = kinds["static"] + kinds["dynamic"]
    rest = [each for each in why.static + why.dynamic + why.absent if each not in listed]
    rest.sort(key=lambda each: -abs(each.contribution))
    largest = max((abs(each.contribution) for each in listed + rest), default=1)

    def rows(some: Sequence[Evidence]) -> list[str]:
        return [
            _row(e.concept, e.index, reading(e), e.contribution, largest, e.index == chosen)
            for e in some
        ]

    columns = []
    for kind, own in kinds.items():
        against = rows([each for each in own if each.contribution < 0])
        heading = ['<li class="side">Against</li>'] if against else []
        in_favour = rows([each for each in own if each.contribution >= 0])
        columns.append(_column(kind, in_favour + heading + against))
    sums = {kind: sum(each.contribution for each in own) for kind, own in kinds.items()}
    sums["remainder"] = why.logit - why.bias - sum(sums.values())
    terms = ", ".join(f"{name} <b>{value:+.2f}</b>" for name, value in sums.items())
    name = escape(why.class_name)
    total = f"the lead of {name} over {escape(versus)}" if versus else f"the logit of {name}"
    return (
        f'{_shares(sums)}<div class="kinds">{"".join(columns)}</div><details class="rest"><summary>'
        "The remainder: smaller reasons, and what rival classes have that this picture lacks"
        f'</summary><ul>{"".join(rows(rest[:_MOST_CLASS_WEIGHTS]))}</ul></details><p class="sum">'
        f"It adds up: {terms} and bias <b>{why.bias:+.2f}</b> make {total}, "
        f"<b>{why.logit:+.2f}</b>.</p>"
    )


def class_weights(model: Model, label: int) -> str:
    weights = model.head.weights[label]
    used = [index for index in np.argsort(-np.abs(weights)).tolist() if weights[index]]
    largest = float(np.abs(weights).max())
    columns = []
    for kind in _KINDS:
        own = [index for index in used if parts.kind_of(model.bank[index]) == kind]
        top = sorted(own[:_MOST_CLASS_WEIGHTS], key=lambda index: -weights[index])
        rows = [_row(model.bank[i], None, "", float(weights[i]), largest, False) for i in top]
        if len(own) > len(top):
            rows.append(f'<li class="quiet">and {len(own) - len(top)} smaller ones</li>')
        columns.append(_column(kind, rows))
    return f'<div class="kinds">{"".join(columns)}</div>'


def where(concept: Concept | None, picture: str, state: str) -> str:
    if concept is None:
        return "<h3>Where, and what if?</h3>" + parts.hint(
            "Click a concept to see where in the picture it is found, and to try another score."
        )
    found = (
        f'<img class="heat" alt="Where the concept is found" src="{picture}">' if picture else ""
    )
    others = f"Other names: {'; '.join(concept.other_names)}." if concept.other_names else ""
    return f"<h3>Where: {parts.chip(concept)}</h3>{found}{parts.hint(f'{state} {others}')}"


def _shares(sums: dict[str, float]) -> str:
    whole = max(sum(map(abs, sums.values())), 1e-12)
    shares = {name: abs(value) / whole for name, value in sums.items()}
    blocks = "".join(f'<span class="{n}" style="flex:{s:.3f}"></span>' for n, s in shares.items())
    words = ", ".join(f'<span class="{n}">{n} {share:.0%}</span>' for n, share in shares.items())
    return f'<div class="shares"><p>The decision rests on: {words}</p><div>{blocks}</div></div>'


def _column(kind: str, rows: list[str]) -> str:
    title, meaning = _KINDS[kind]
    items = "".join(rows) or '<li class="quiet">None here.</li>'
    return f'<section class="{kind}"><h3>{title}</h3><p>{meaning}</p><ul>{items}</ul></section>'


def _row(
    concept: Concept, index: int | None, prefix: str, value: float, largest: float, is_chosen: bool
) -> str:
    note = trust_note(concept)
    lead = f"<i>{prefix}</i> " if prefix else ""
    cells = (
        f'<span class="name">{lead}<span class="text">{escape(concept.text)}</span></span>'
        f'{parts.bar(value, largest)}<span class="value">{value:+.2f}</span>'
        + (note and f"<small>{escape(note)}</small>")
    )
    style = f"concept {parts.kind_of(concept)}" + " weak" * concept.is_weak + " chosen" * is_chosen
    if index is None:
        return f'<li><div class="{style}">{cells}</div></li>'
    return f"<li>{parts.button('choose', index, cells, style)}</li>"
