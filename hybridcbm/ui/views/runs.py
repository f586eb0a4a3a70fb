"""What a retrain changed, and all of a visitor's runs."""

import math
from collections.abc import Sequence
from html import escape

from hybridcbm.config import Config
from hybridcbm.explain import explain
from hybridcbm.records import Concept, Model
from hybridcbm.ui.views import evidence, parts
from hybridcbm.ui.views.thumbnails import thumbnail
from hybridcbm.ui.visits import Look, Run

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 440, 280, 44, 40, 14, 40
_WORDS = {
    "per_class": "{} concepts a class",
    "nec": "{} weights a class",
    "shots": "{} pictures a class",
    "selection": "{} selection",
    "solver": "{} solver",
    "discriminability": "discriminability {:g}",
    "orthogonality": "orthogonality {:g}",
    "alignment": "alignment {:g}",
    "grounded": "grounded",
}


def reasons_of(model: Model, look: Look) -> tuple[str, dict[str, Concept]]:
    why = explain(model, look.embedding, len(model.bank))
    listed = (each for own in evidence.shown(why).values() for each in own if each.contribution > 0)
    return why.class_name, {each.concept.text: each.concept for each in listed}


def what_changed(before: Model, after: Model, look: Look | None) -> str:
    story = parts.hint("Choose a picture under Explain to see how its reasons change.")
    if look:
        (old_name, old), (name, new) = reasons_of(before, look), reasons_of(after, look)
        answer = "still" if name == old_name else f"no longer <b>{escape(old_name)}</b>, but"
        story = f"<p>This picture is {answer} <b>{escape(name)}</b>.</p>"
        for title, own, other in (("Entered its explanation", new, old), ("Left it", old, new)):
            chips = " ".join(parts.chip(each) for text, each in own.items() if text not in other)
            story += f'<p class="moved">{title}: {chips or "nothing"}</p>'
    picture = f'<img alt="" src="{thumbnail(look.picture, 140)}">' if look else ""
    change = parts.accuracy_change(before, after)
    return f'<div class="result">{picture}<div>{story}<p>{change}</p></div></div>'


def run_table(runs: Sequence[Run], current: Run | None) -> str:
    rows = [
        [
            f"<b>{run.number}, in use</b>" if run is current else str(run.number),
            f"{run.shelved.config.ratio:g}",
            escape(_unusual(run.shelved.config, bool(run.shelved.data.banned))),
            f"{run.accuracy:.1f}%",
            ""
            if run.fidelity is None
            else f"{run.fidelity:.2f}" + " (provisional)" * (not run.is_checked),
            parts.button("restore", run.number, "Restore")
            + parts.button("download", run.number, "Download"),
        ]
        for run in reversed(runs)
    ]
    header = ["Run", "Ratio", "Other settings", "Accuracy", "Name fidelity", ""]
    return parts.table(header, rows, "short cards") if rows else ""


def plot(runs: Sequence[Run], current: Run | None, probe: float | None) -> str:
    if not runs:
        return ""
    values = [run.accuracy for run in runs] + ([] if probe is None else [probe])
    step = next(step for step in (2, 5, 10, 25) if max(values) - min(values) <= 4 * step)
    low = max(0, step * math.floor(min(values) / step - 1))
    high = min(100, step * math.ceil(max(values) / step + 0.5))
    right, floor = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM

    def x(ratio: float) -> float:
        return round(_LEFT + 8 + ratio * (right - _LEFT - 16), 1)

    def y(value: float, least: float = low, most: float = high) -> float:
        return round(floor - (value - least) / (most - least) * (floor - _TOP), 1)

    marks = [f'<text x="{x(0.5)}" y="{_HEIGHT - 4}" text-anchor="middle">Dynamic ratio</text>']
    for level in range(low, high + 1, step):
        marks.append(f'<path class="grid" d="M{_LEFT} {y(level)}H{right}"/>')
        marks.append(f'<text x="{_LEFT - 5}" y="{y(level) + 4}" text-anchor="end">{level}%</text>')
    for tenths in range(0, 11, 2):
        place = f'x="{x(tenths / 10)}" y="{floor + 17}"'
        marks.append(f'<text {place} text-anchor="middle">{tenths / 10:g}</text>')
    key = ["● validation accuracy"]
    if probe is not None:
        marks.append(f'<path class="probe" d="M{_LEFT} {y(probe)}H{right}"/>')
        key.append(f"╌ linear probe, a black box on all the training pictures: {probe:.1f}%")
    if faithful := [run for run in runs if run.fidelity is not None]:
        least = 0.5 if min(run.fidelity or 0 for run in faithful) > 0.5 else 0
        key.append('<span class="dynamic">◆ name fidelity, on the right</span>')
        for share in (least, (least + 1) / 2, 1):
            place = f'x="{right + 5}" y="{y(share, least, 1) + 4}"'
            marks.append(f'<text class="dynamic" {place}>{share:g}</text>')
        for run in faithful:
            at = f"{x(run.shelved.config.ratio)} {y(max(0, run.fidelity or 0), least, 1)}"
            marks.append(f'<path class="fidelity dynamic" d="M{at}m-5 0l5-5 5 5-5 5z"/>')
    for run in runs:
        marks.append(
            f'<circle class="point{" current" * (run is current)}" r="5" '
            f'cx="{x(run.shelved.config.ratio)}" cy="{y(run.accuracy)}">'
            f"<title>Run {run.number}: {run.accuracy:.1f}%</title></circle>"
        )
    return (
        f'<svg class="plot" role="img" aria-label="Validation accuracy against ratio" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}">{"".join(marks)}</svg>'
        f'<p class="quiet key">{"<br>".join(key)}</p>'
    )


def _unusual(config: Config, is_edited: bool) -> str:
    usual = Config()
    changed = [name for name in _WORDS if getattr(config, name) != getattr(usual, name)]
    words = [_WORDS[name].format(getattr(config, name)) for name in changed]
    return ", ".join(words + ["concepts removed"] * is_edited) or "the usual"
