"""The settings that a visitor may change when retraining."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from hybridcbm.config import Config
from hybridcbm.errors import HybridCBMError


class Range(NamedTuple):
    low: float
    high: float
    step: float
    label: str
    info: str


# The page's controls and the API's checks are both made from these.
RANGES = {
    "ratio": Range(0, 1, 0.1, "Dynamic ratio", "The share of concepts that are learned."),
    "per_class": Range(1, 20, 1, "Concepts a class", "Static and dynamic together."),
    "nec": Range(1, 30, 1, "Weights a class", "The most concepts that count. Fewer read quicker."),
    "shots": Range(0, 64, 1, "Training pictures a class", "0 takes them all."),
    "discriminability": Range(
        0, 5, 0.1, "Discriminability loss", "How hard learned concepts are drawn to their class."
    ),
    "orthogonality": Range(
        0, 1, 0.01, "Orthogonality loss", "How hard concepts are kept unlike each other."
    ),
    "alignment": Range(
        0, 0.2, 0.005, "Alignment loss", "How hard learned concepts are drawn towards phrases."
    ),
}


def config_for(config: Config, settings: Mapping[str, Any]) -> Config:
    """Always with the fast solver: the paper's would take minutes. None leaves a setting as is."""
    chosen = {name: value for name, value in settings.items() if value is not None}
    for name, value in chosen.items():
        if name not in RANGES:  # `Config` checks it.
            continue
        low, high, step, *_ = RANGES[name]
        is_number = isinstance(value, int | float) and low <= value <= high
        if not is_number or (step == 1 and value != int(value)):
            kind = "a whole number" if step == 1 else "a number"
            raise HybridCBMError(f"{name} must be {kind} from {low} to {high}.")
        chosen[name] = int(value) if step == 1 else value
    if chosen.get("shots") == 0:
        chosen["shots"] = None
    return replace(config, solver="fast", **chosen)
