"""What a retrain changed, and all of a visitor's runs."""

import io
from collections.abc import Sequence
from html import escape

from matplotlib.figure import Figure

from hybridcbm.config import Config
from hybridcbm.explain.contributions import explain
from hybridcbm.model.bank import Concept
from hybridcbm.model.trained import Model
from hybridcbm.ui.views import evidence, parts
from hybridcbm.ui.views.thumbnails import thumbnail
from hybridcbm.ui.visits import Question, Run

# Stand-ins, which the drawn SVG swaps for the page's colours, light or dark.
_INK, _DYNAMIC = "#000000", "#ff8800"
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


def reasons_of(model: Model, question: Question) -> tuple[str, dict[str, Concept]]:
    why = explain(model, question.embedding, len(model.bank))
    listed = (each for own in evidence.shown(why).values() for each in own if each.contribution > 0)
    return why.class_name, {each.concept.text: each.concept for each in listed}


def what_changed(before: Model, after: Model, question: Question | None) -> str:
    story = parts.hint("Choose a picture under Explain to see how its reasons change.")
    if question:
        (old_name, old), (name, new) = reasons_of(before, question), reasons_of(after, question)
        answer = "still" if name == old_name else f"no longer <b>{escape(old_name)}</b>, but"
        story = f"<p>This picture is {answer} <b>{escape(name)}</b>.</p>"
        for title, own, other in (("Entered its explanation", new, old), ("Left it", old, new)):
            chips = " ".join(parts.chip(each) for text, each in own.items() if text not in other)
            story += f'<p class="moved">{title}: {chips or "nothing"}</p>'
    picture = f'<img alt="" src="{thumbnail(question.picture, 140)}">' if question else ""
    change = parts.accuracy_change(before, after)
    return f'<div class="result">{picture}<div>{story}<p>{change}</p></div></div>'


def run_table(runs: Sequence[Run], current: Run | None) -> str:
    rows = [
        [
            f"<b>{run.number}, in use</b>" if run is current else str(run.number),
            f"{run.snapshot.config.ratio:g}",
            escape(_unusual(run.snapshot.config, bool(run.snapshot.data.banned))),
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
    figure, key = Figure((4.8, 3), layout="constrained"), ["● validation accuracy, in percent"]
    axes = figure.add_subplot(xlabel="Dynamic ratio", xlim=(-0.05, 1.05), ymargin=0.3)
    for run in runs:
        size, at = 10 if run is current else 6, (run.snapshot.config.ratio, run.accuracy)
        axes.plot(*at, "o", color=_INK, markersize=size, gid=f"run-{run.number}")
    if probe is not None:
        axes.axhline(probe, color=_INK, linestyle="--", gid="probe")
        key.append(f"╌ linear probe, a black box on all the training pictures: {probe:.1f}%")
    if faithful := [(run.snapshot.config.ratio, run.fidelity) for run in runs if run.fidelity]:
        right = axes.twinx()
        right.plot(*zip(*faithful, strict=True), "D", color=_DYNAMIC, gid="fidelity")
        right.set_ylim(0, 1.05)
        key.append('<span class="dynamic">◆ name fidelity, on the right</span>')
    figure.savefig(drawn := io.StringIO(), format="svg", transparent=True)
    svg = "<svg" + drawn.getvalue().partition("<svg")[2]
    svg = svg.replace(_INK, "currentColor").replace(_DYNAMIC, "var(--dynamic)")
    return (
        f'<div class="plot" role="img" aria-label="Validation accuracy against ratio">{svg}</div>'
        f'<p class="quiet key">{"<br>".join(key)}</p>'
    )


def _unusual(config: Config, is_edited: bool) -> str:
    usual = Config()
    changed = [name for name in _WORDS if getattr(config, name) != getattr(usual, name)]
    words = [_WORDS[name].format(getattr(config, name)) for name in changed]
    return ", ".join(words + ["concepts removed"] * is_edited) or "the usual"
