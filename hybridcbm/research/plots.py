"""Drawing, with no window and no global state."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from hybridcbm.research.tables import Table
from hybridcbm.research.values import Value
from hybridcbm.runtime import guard

_MARKERS = "os^vx"
_LINE_LENGTH = 46  # Characters that fit across one panel.


def lines(
    path: Path, tables: Sequence[Table], rows: Sequence[str], columns: Sequence[str], axis: str
) -> None:
    """One panel a table and one line a row, with a band of one deviation over seeds."""
    with _panels(path, len(tables), 4, (3.1, 2.9)) as panels:
        for panel, table in zip(panels, tables, strict=True):
            for index, row in enumerate(rows):
                values = [table.values[row].get(column, Value()) for column in columns]
                means = np.array([value.mean for value in values], float)
                spreads = np.array([value.spread or 0 for value in values])
                places, marker = range(len(columns)), _MARKERS[index % len(_MARKERS)]
                panel.plot(places, means, marker=marker, markersize=3, label=row)
                panel.fill_between(places, means - spreads, means + spreads, alpha=0.15)
            panel.set_xticks(range(len(columns)), columns)
            title = textwrap.fill(table.data, _LINE_LENGTH)
            panel.set_title(f"{title}\n{table.encoder}, {table.solver} solver", fontsize=7)
            panel.set(xlabel=axis, ylabel="accuracy, %")
        panels[0].legend(fontsize=7)


def maps(path: Path, matrices: Mapping[str, np.ndarray], across: int) -> None:
    size = (3.6, 3.2) if across > 1 else (6.0, 5.2)
    with _panels(path, len(matrices), across, size) as panels:
        for panel, (title, matrix) in zip(panels, matrices.items(), strict=True):
            panel.set_title(title, fontsize=8)
            if matrix.size:
                panel.figure.colorbar(panel.imshow(matrix, aspect="auto"), ax=panel)
            else:
                panel.text(0.5, 0.5, "no such concepts", ha="center")


def cases(
    path: Path, shown: Sequence[tuple[str, Image.Image | None, Mapping[str, Sequence[str]]]]
) -> None:
    """Each case is a title, its picture if there is one, and lists of phrases under headings."""
    with _panels(path, len(shown), 3, (3.4, 4.0)) as panels:
        for panel, (title, picture, reasons) in zip(panels, shown, strict=True):
            if picture is None:
                panel.text(0.5, 0.5, "stored embedding: no picture", ha="center")
            else:
                panel.imshow(picture)
            text = []
            for heading, phrases in reasons.items():
                text += [heading, *(textwrap.fill(f"- {p}", _LINE_LENGTH) for p in phrases)]
            panel.set(xticks=[], yticks=[], title=textwrap.fill(title, _LINE_LENGTH))
            panel.set_xlabel("\n".join(text), loc="left", multialignment="left")


@contextmanager
def _panels(path: Path, count: int, across: int, size: tuple[float, float]) -> Iterator[list[Any]]:
    across = max(1, min(across, count))
    down = max(1, math.ceil(count / across))
    # A class called "$5 and $10" is not a formula.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 8}):
        figure = Figure((size[0] * across, size[1] * down), layout="constrained")
        yield [figure.add_subplot(down, across, index + 1) for index in range(count)]
        with guard.writing(path, "result") as partial:
            figure.savefig(partial, format="png", dpi=100)
