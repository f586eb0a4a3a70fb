"""The figures printed in Liu, Zhang and Gu, "Hybrid Concept Bottleneck Models" (CVPR 2025)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from hybridcbm.language.classes import spelling
from hybridcbm.published_settings import CONCEPTS_A_CLASS, JUDGED_RATIOS, RATIOS, SHOTS
from hybridcbm.research import headings
from hybridcbm.research.headings import LOSSES, OURS, PROBE, SELECTIONS, row

_LARGE, _SMALL = "CLIP ViT-L/14", "CLIP RN50"
_CURVES = (PROBE, *(row(OURS, selection) for selection in SELECTIONS))
_SHOTS = tuple(map(headings.shots, SHOTS))


@dataclass(frozen=True, eq=False)
class Published:
    """One of the paper's tables: its `values` by row, then column, and their source."""

    data: str
    encoder: str
    values: Mapping[str, Mapping[str, float]]


def _grid(
    rows: Iterable[str], columns: Iterable[str], numbers: Sequence[Sequence[float]]
) -> dict[str, dict[str, float]]:
    columns = list(columns)
    pairs = zip(rows, numbers, strict=True)
    return {name: dict(zip(columns, values, strict=True)) for name, values in pairs}


def _named(name: str, known: Iterable[str]) -> str | None:
    return next((each for each in known if spelling(each) == spelling(name)), None)


def table_2(data: str) -> Published | None:
    if (name := _named(data, _TABLE_2)) is None:
        return None
    values = _grid(_METHODS, [headings.ACCURACY], [[value] for value in _TABLE_2[name]])
    return Published(f"all of {name}", _SMALL, values)


def table_7(data: str) -> Published | None:
    if (name := _named(data, _TABLE_7)) is None:
        return None
    return Published(f"all of {name}", _LARGE, _grid(_CURVES, _SHOTS, _TABLE_7[name]))


TABLE_1 = Published(
    "its 11 data sets",
    _LARGE,
    _grid(
        _CURVES,
        (*_SHOTS, headings.MEAN),
        (
            (52.30, 64.60, 71.94, 78.33, 81.55, 86.84, 72.59),
            (58.64, 69.52, 75.08, 78.71, 81.93, 86.83, 75.12),
            (57.58, 66.69, 74.62, 78.02, 80.98, 86.82, 74.16),
        ),
    ),
)
_METHODS = (PROBE, "PCBM-h", "PCBM", "Label-free CBM", "LaBo", "ResCBM", "CaptionCBM", OURS)
_TABLE_2 = {
    "CIFAR-10": (88.8, 87.6, 84.5, 86.3, 87.6, 88.0, 81.8, 88.03),
    "CIFAR-100": (70.1, 69.9, 56.0, 65.2, 65.2, 67.9, 60.7, 68.38),
}
TABLE_3 = Published(
    "all of CUB",
    _LARGE,
    _grid(
        [*(row("static", each) for each in SELECTIONS), *(row("dynamic", each) for each in LOSSES)],
        (headings.PURITY, headings.SEPARATION, headings.SEMANTICS, headings.PRECISION),
        (
            (19.3, 86.2, 38.3, 48.5),
            (19.2, 82.4, 30.9, 47.3),
            (0.1, 100.0, 0.01, 0.05),
            (71.9, 76.9, 30.0, 34.8),
            (72.0, 77.1, 28.9, 34.1),
            (39.8, 80.0, 32.8, 46.2),
        ),
    ),
)
TABLE_4 = Published(
    "10 data sets",
    _LARGE,
    _grid(
        (row(selection, size) for selection, size in product(SELECTIONS, CONCEPTS_A_CLASS)),
        map(headings.ratio, RATIOS),
        (
            (83.21, 84.46, 85.45, 86.08, 86.34, 86.78),
            (84.27, 85.47, 86.28, 86.51, 86.87, 87.13),
            (84.75, 85.84, 86.45, 86.78, 87.08, 87.25),
            (84.93, 86.09, 86.44, 86.84, 86.88, 87.24),
            (80.95, 84.04, 85.28, 85.96, 86.07, 86.53),
            (82.88, 85.28, 86.30, 86.62, 86.82, 87.13),
            (83.65, 85.81, 86.54, 86.80, 86.89, 87.25),
            (83.85, 86.09, 86.66, 86.86, 87.06, 87.24),
        ),
    )
    | {PROBE: {headings.ratio(0): 87.09}},
)
TABLE_5 = Published(
    "all of CUB",
    _LARGE,
    _grid(
        (row(selection, losses) for selection, losses in product(SELECTIONS, LOSSES)),
        (headings.ACCURACY, headings.PRECISION),
        (
            *((84.60, 0.047), (84.36, 34.8), (84.29, 34.1), (84.54, 46.2)),
            *((84.50, 0.044), (84.16, 34.8), (83.91, 35.5), (84.17, 47.2)),
        ),
    ),
)
_TABLE_7 = {
    "CUB": (
        (48.57, 62.06, 73.96, 79.44, 83.33, 84.55),
        (53.81, 65.30, 73.96, 78.75, 83.75, 84.25),
        (51.66, 64.22, 73.92, 78.46, 83.05, 84.12),
    ),
    "CIFAR-10": (
        (73.61, 86.36, 92.37, 95.19, 96.00, 98.05),
        (90.80, 92.06, 95.73, 95.81, 96.62, 97.93),
        (90.56, 92.24, 95.70, 95.92, 96.78, 98.04),
    ),
    "CIFAR-100": (
        (46.27, 57.43, 69.26, 76.08, 80.24, 87.14),
        (47.98, 57.82, 68.84, 75.24, 79.36, 86.22),
        (47.96, 57.71, 68.95, 75.74, 79.59, 86.40),
    ),
    "ImageNet": (
        (41.16, 54.21, 64.76, 71.17, 75.26, 84.37),
        (38.33, 51.00, 62.11, 68.59, 73.65, 83.67),
        (37.61, 49.34, 61.86, 68.64, 73.57, 83.62),
    ),
    "Food-101": (
        (61.94, 77.14, 83.97, 87.98, 89.98, 93.15),
        (68.66, 81.85, 85.99, 87.50, 89.34, 92.62),
        (68.08, 78.79, 86.01, 87.37, 89.41, 92.60),
    ),
    "DTD": (
        (33.33, 53.66, 59.69, 68.68, 74.17, 81.09),
        (45.27, 62.00, 64.18, 70.86, 73.23, 81.21),
        (44.98, 61.23, 64.36, 71.16, 73.70, 81.26),
    ),
    "Flowers-102": (
        (83.52, 94.07, 97.60, 98.78, 99.39, 99.47),
        (84.82, 92.94, 97.04, 97.89, 98.86, 99.23),
        (84.73, 92.98, 96.51, 98.05, 98.86, 99.19),
    ),
    "UCF-101": (
        (61.51, 76.63, 78.43, 84.64, 88.16, 89.82),
        (67.22, 80.39, 82.16, 86.33, 88.77, 90.14),
        (67.83, 80.70, 82.10, 85.62, 88.16, 89.97),
    ),
    "Aircraft": (
        (28.92, 34.71, 42.33, 48.45, 56.02, 62.86),
        (30.21, 36.03, 44.58, 50.92, 58.69, 64.92),
        (30.87, 36.36, 43.74, 50.20, 57.49, 65.05),
    ),
    "HAM10000": (
        (34.33, 42.39, 45.57, 64.58, 64.58, 81.49),
        (47.26, 66.77, 66.67, 67.56, 69.85, 82.19),
        (41.09, 41.39, 62.99, 60.60, 60.80, 81.89),
    ),
    "RESISC45": (
        (62.15, 71.92, 83.44, 86.60, 89.96, 93.28),
        (70.63, 78.53, 84.65, 86.39, 89.06, 92.77),
        (70.99, 78.59, 84.72, 86.46, 89.34, 92.93),
    ),
}
TABLE_8 = Published(
    "all of CUB",
    _LARGE,
    _grid(
        (
            row(f"shots {shots}", f"ratio {headings.ratio(share)}")
            for shots, share in product(_SHOTS, JUDGED_RATIOS)
        ),
        [headings.PRECISION],
        [
            [value]
            for values in (
                (39.0, 40.9, 44.0, 42.2, 40.6, 33.8),
                (42.5, 41.4, 40.3, 43.9, 38.8, 35.0),
                (43.1, 41.8, 42.3, 42.7, 39.9, 38.5),
                (44.7, 43.6, 43.7, 42.2, 41.1, 38.5),
                (44.1, 42.3, 43.6, 44.6, 40.4, 37.7),
                (42.2, 44.6, 46.2, 43.3, 40.1, 39.0),
            )
            for value in values
        ],
    ),
)
