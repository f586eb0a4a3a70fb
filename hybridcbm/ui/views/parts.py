"""Small pieces that several views use."""

from collections.abc import Iterable, Sequence
from html import escape

from hybridcbm.evaluation.reports import accuracy, is_right, paired_change
from hybridcbm.model.bank import Concept
from hybridcbm.model.data import SPLIT_NAMES
from hybridcbm.model.trained import Model

_MOST_SKIPPED = 2000


def notice(text: str, kind: str = "") -> str:
    return f'<p class="notice {kind}" role="status">{escape(text)}</p>' if text else ""


def hint(text: str) -> str:
    return f'<p class="quiet">{escape(text)}</p>'


def kind_of(concept: Concept) -> str:
    return "dynamic" if concept.is_dynamic else "static"


def chip(concept: Concept) -> str:
    return f'<span class="chip {kind_of(concept)}">{escape(concept.text)}</span>'


def bar(value: float, largest: float) -> str:
    width, kind = 100 * abs(value) / max(largest, 1e-12), "bar against" if value < 0 else "bar"
    return f'<span class="{kind}"><span style="width:{width:.0f}%"></span></span>'


def button(action: str, value: int, html: str, style: str = "small") -> str:
    """A click sends the action and the value to the server."""
    return f'<button class="{style}" data-action="{action}" data-value="{value}">{html}</button>'


def table(header: Sequence[str], rows: Iterable[Sequence[str]], style: str = "") -> str:
    """The cells are HTML. On a narrow screen each shows its heading, in place of the header."""
    body = "".join(
        "<tr>"
        + "".join(
            f'<td data-of="{name}">{cell}</td>' for name, cell in zip(header, row, strict=True)
        )
        + "</tr>"
        for row in rows
    )
    top = "".join(f"<th>{name}</th>" for name in header)
    whole = f"<table><thead><tr>{top}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="rows {style}">{whole}</div>'


def skipped_files(skipped: Sequence[tuple[str, str]]) -> str:
    rows = [f"<li>{escape(file)}: {escape(cause)}.</li>" for file, cause in skipped[:_MOST_SKIPPED]]
    if len(skipped) > len(rows):
        rows.append(f"<li>and {len(skipped) - len(rows)} more</li>")
    title = f"<summary>Skipped files: {len(skipped)}</summary>"
    return (
        f'<details open class="skipped">{title}<ul>{"".join(rows)}</ul></details>' if rows else ""
    )


def model_line(name: str, model: Model) -> str:
    dynamic, val = int(model.bank.is_dynamic.sum()), model.data.splits["val"]
    facts = [
        f"{len(model.data.class_names)} classes",
        f'<span class="static">{len(model.bank) - dynamic} static</span> and '
        f'<span class="dynamic">{dynamic} dynamic</span> concepts',
        *(["grounded"] if model.is_grounded else []),
        *(["<b>untested</b>"] if model.is_untested else []),
        *([f"validation accuracy {accuracy(model, val):.1f}%"] if len(val) else []),
    ]
    return f'<p class="model">Model <b>{escape(name)}</b>: {", ".join(facts)}</p>'


def accuracy_change(before: Model, after: Model) -> str:
    if not after.data.has_pictures:
        return "This model holds no pictures to measure the change on."
    split = "val" if len(after.data.splits["val"]) else "train"
    old, new = (is_right(model, after.data.splits[split]) for model in (before, after))
    change, reach = paired_change(old, new)
    verdict = "no measurable change"
    if abs(change) > reach:
        verdict = f"{'up' if change > 0 else 'down'} {abs(change):.1f} points"
    return (
        f"{SPLIT_NAMES[split].capitalize()} accuracy: before {100 * old.mean():.1f}%, after "
        f"{100 * new.mean():.1f}%, so <b>{verdict}</b> (95% interval ±{reach:.1f} on {len(new)} "
        "pictures)."
    )
