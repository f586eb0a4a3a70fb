"""Accuracy and name fidelity against the dynamic ratio."""

import io
import re
from functools import lru_cache

from markupsafe import Markup
from matplotlib.figure import Figure

# Stand-ins, which the drawn SVG swaps for the page's colours, light or dark.
_INK, _DYNAMIC = "#000000", "#ff8800"
Point = tuple[int, float, float, float | None]
"""A step's number, ratio, accuracy and fidelity."""


@lru_cache(maxsize=32)
def plot(points: tuple[Point, ...], current: int, probe: float | None) -> Markup:
    figure = Figure((5.2, 3), layout="constrained")
    axes = figure.add_subplot(
        xlabel="Dynamic ratio", ylabel="Right, in percent", xlim=(-0.05, 1.05)
    )
    axes.margins(y=0.3)
    for step, ratio, right, _ in points:
        axes.plot(ratio, right, "o", color=_INK, ms=10 if step == current else 6, gid=f"run-{step}")
    if probe is not None:
        axes.axhline(probe, color=_INK, linestyle="--", gid="probe")
    if faithful := [(ratio, fidelity) for _, ratio, _, fidelity in points if fidelity]:
        second = axes.twinx()
        second.plot(*zip(*faithful, strict=True), "D", color=_DYNAMIC, ms=4, gid="fidelity")
        second.set(ylim=(0, 1.05), ylabel="Name fidelity")
    figure.savefig(drawn := io.StringIO(), format="svg", transparent=True)
    svg = "<svg" + drawn.getvalue().partition("<svg")[2]
    svg = re.sub(r"<style.*?</style>", "", svg, flags=re.S)  # It would apply to the whole page.
    return Markup(svg.replace(_INK, "currentColor").replace(_DYNAMIC, "var(--dynamic)"))
