"""Accuracy and name fidelity against the dynamic ratio: where each mark of the plot goes."""

from typing import Any

from matplotlib.ticker import MaxNLocator

Point = tuple[int, float, float, float | None]
"""A step's number, ratio, accuracy and fidelity."""
_LEFT, _RIGHT, _TOP, _BOTTOM = 55, 325, 10, 175
_SHARES = (0, 0.2, 0.4, 0.6, 0.8, 1)


def plot(points: list[Point], current: int, probe: float | None) -> dict[str, Any]:
    """For `plot.html`. A figure drawn by Matplotlib would take a fifth of a retrain's time."""
    values = [point[2] for point in points] + ([] if probe is None else [probe])
    levels = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(min(values) - 1, max(values) + 1)

    def across(ratio: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (0.05 + 0.9 * ratio), 1)

    def up(value: float, low: float = levels[0], high: float = levels[-1]) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * float((value - low) / (high - low)), 1)

    return {
        "frame": (_LEFT, _RIGHT, _TOP, _BOTTOM),
        "ratios": [(share, across(share)) for share in _SHARES],
        "levels": [(f"{level:g}", up(level)) for level in levels if 0 <= level <= 100],
        "shares": [(share, up(share, 0, 1.05)) for share in _SHARES],
        "runs": [(step, across(at), up(right), step == current) for step, at, right, _ in points],
        "fidelities": [(across(at), up(own, 0, 1.05)) for _, at, _, own in points if own],
        "probe": None if probe is None else up(probe),
    }
