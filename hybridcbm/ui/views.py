"""The page's HTML. Class names and phrases are users' text, and are always escaped."""

from collections.abc import Sequence
from html import escape

import numpy as np

from hybridcbm.evaluation import accuracy
from hybridcbm.explain import (
    OUT_OF_SCOPE,
    UNTESTED,
    Evidence,
    Explanation,
    reading,
    remainder_parts,
    trust_note,
)
from hybridcbm.records import SPLIT_NAMES, Concept, Model

_MOST_CLASS_WEIGHTS = 15
_KINDS = {
    "static": ("Static concepts", "Phrases given before training."),
    "dynamic": (
        "Dynamic concepts",
        "Learned from the pictures, then named. Fidelity 1 means the name tracks it exactly.",
    ),
}


def notice(text: str) -> str:
    return f'<p class="notice" role="status">{escape(text)}</p>' if text else ""


def known_classes(names: Sequence[str]) -> str:
    return (
        f'<div class="classes"><b>It knows these {len(names)} classes</b>, and always answers '
        f'with one of them.<p tabindex="0">{escape(", ".join(names))}</p></div>'
    )


def summary(model: Model) -> str:
    dynamic = int(model.bank.is_dynamic.sum())
    split = model.data.most_held_out()
    return (
        f'<p class="summary">{len(model.bank) - dynamic} static and {dynamic} dynamic concepts'
        f"{', grounded' if model.config.grounded else ''}. {SPLIT_NAMES[split].capitalize()} "
        f"accuracy {accuracy(model, model.data.splits[split]):.1f}%.</p>"
    )


def comparison(before: Model, after: Model, seconds: float) -> str:
    split = "val" if len(after.data.splits["val"]) else "train"
    pictures = after.data.splits[split]

    def result(model: Model) -> str:
        grounded = ", grounded" if model.config.grounded else ""
        return f"<b>{accuracy(model, pictures):.1f}%</b> (ratio {model.config.ratio:g}{grounded})"

    return (
        f'<p class="result">Retrained in {seconds:.1f} s. {SPLIT_NAMES[split].capitalize()} '
        f"accuracy on {len(pictures)} pictures: before {result(before)}, after {result(after)}.</p>"
    )


def explanation(why: Explanation | None) -> str:
    if why is None:
        return '<p class="empty">Upload a picture, or choose an example.</p>'
    chances = "".join(
        f'<li><span class="name">{escape(name)}</span>{_bar(chance, 1)}'
        f'<span class="value">{chance:.0%}</span></li>'
        for name, chance in why.top_classes[:3]
    )
    kinds = {"static": why.static, "dynamic": why.dynamic}
    largest = max(
        (abs(each.contribution) for each in why.static + why.dynamic + why.absent), default=1
    )
    columns = [
        _column(kind, [_evidence(each, largest) for each in listed])
        for kind, listed in kinds.items()
    ]
    parts = {kind: sum(each.contribution for each in listed) for kind, listed in kinds.items()}
    parts |= remainder_parts(why) | {"bias": why.bias}
    terms = ", ".join(f"{name} <b>{value:+.2f}</b>" for name, value in parts.items())
    absent = "".join(_evidence(each, largest) for each in why.absent[:_MOST_CLASS_WEIGHTS])
    return (
        notice(OUT_OF_SCOPE if why.out_of_scope else UNTESTED if why.untested else "")
        + f'<h2 class="verdict">{escape(why.class_name)}</h2><ul class="chances">{chances}</ul>'
        f'<div class="kinds">{"".join(columns)}</div>'
        f'<p class="sum">It adds up: {terms} make the logit of {escape(why.class_name)}, '
        f"<b>{why.logit:+.2f}</b>.</p>"
        + (
            absent
            and f"<details><summary>Which concepts are absent?</summary><ul>{absent}</ul></details>"
        )
    )


def class_weights(model: Model, label: int) -> str:
    weights = model.head.weights[label]
    used = [index for index in np.argsort(-np.abs(weights)).tolist() if weights[index]]
    largest = float(np.abs(weights).max())
    columns = []
    for kind in _KINDS:
        own = [index for index in used if model.bank[index].is_dynamic == (kind == "dynamic")]
        shown = sorted(own[:_MOST_CLASS_WEIGHTS], key=lambda index: -weights[index])
        rows = [_row(model.bank[index], "", float(weights[index]), largest) for index in shown]
        if len(own) > len(shown):
            rows.append(f'<li class="more">and {len(own) - len(shown)} smaller ones</li>')
        columns.append(_column(kind, rows))
    return f'<div class="kinds">{"".join(columns)}</div>'


def _column(kind: str, rows: list[str]) -> str:
    title, meaning = _KINDS[kind]
    items = "".join(rows) or '<li class="more">None here.</li>'
    return f'<section class="{kind}"><h3>{title}</h3><p>{meaning}</p><ul>{items}</ul></section>'


def _evidence(evidence: Evidence, largest: float) -> str:
    return _row(evidence.concept, reading(evidence), evidence.contribution, largest)


def _row(concept: Concept, prefix: str, value: float, largest: float) -> str:
    note = trust_note(concept)
    if concept.other_names:
        note += f". Or: {'; '.join(concept.other_names[:2])}"
    kind = "dynamic" if concept.is_dynamic else "static"
    lead = f"<i>{prefix}</i> " if prefix else ""
    small = f"<small>{escape(note)}</small>" if note else ""
    return (
        f'<li class="concept {kind}{" weak" if concept.is_weak else ""}">'
        f'<span class="name">{lead}<span class="text">{escape(concept.text)}</span></span>'
        f'{_bar(value, largest)}<span class="value">{value:+.2f}</span>{small}</li>'
    )


def _bar(value: float, largest: float) -> str:
    width, kind = 100 * abs(value) / max(largest, 1e-12), "bar against" if value < 0 else "bar"
    return f'<span class="{kind}"><span style="width:{width:.0f}%"></span></span>'


def skipped_files(skipped: Sequence[tuple[str, str]]) -> str:
    rows = "".join(f"<li>{escape(file)}: {escape(cause)}.</li>" for file, cause in skipped)
    return (
        rows and f"<details open><summary>{len(skipped)} skipped</summary><ul>{rows}</ul></details>"
    )
