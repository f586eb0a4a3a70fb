"""Results as Markdown to read, and as CSV with one figure a row."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hybridcbm.research.published_figures import Published
from hybridcbm.research.values import Value

_HEADER = (
    "data solver encoder row column mean deviation seeds low high text why_not "
    "paper paper_data paper_encoder"
).split()


@dataclass(frozen=True, eq=False)
class Table:
    """`values` go by row, then column. `paper` is matched to them by those two names."""

    data: str
    solver: str
    encoder: str
    about: str
    values: Mapping[str, Mapping[str, Value]]
    paper: Published | None = None

    def published(self, row: str, column: str) -> float | None:
        return self.paper.values.get(row, {}).get(column) if self.paper else None


@dataclass(frozen=True, eq=False)
class Report:
    """One experiment's tables. `pictures` are the PNG files that it drew."""

    title: str
    legend: str
    tables: Sequence[Table]
    pictures: Sequence[str] = ()


def csv_rows(report: Report) -> Iterator[Sequence[object]]:
    yield _HEADER
    for table in report.tables:
        for row, columns in table.values.items():
            for column, value in columns.items():
                cells = _cells(table, row, column, value)
                yield [_for_csv(cells.get(name)) for name in _HEADER]


def _cells(table: Table, row: str, column: str, value: Value) -> dict[str, object]:
    cells: dict[str, object] = {
        "data": table.data,
        "solver": table.solver,
        "encoder": table.encoder,
        "row": row,
        "column": column,
        "mean": value.mean,
        "deviation": value.spread,
        "seeds": len(value.seeds) or None,
        "text": value.text,
        "why_not": value.why_not,
    }
    if value.interval:
        cells["low"], cells["high"] = value.interval
    if table.paper and (figure := table.published(row, column)) is not None:
        cells["paper"] = figure
        cells["paper_data"], cells["paper_encoder"] = table.paper.data, table.paper.encoder
    return cells


def _for_csv(cell: object) -> object:
    if cell is None:
        return ""
    return round(cell, 3) if isinstance(cell, float) else cell


def markdown(report: Report) -> str:
    blocks = [f"# {report.title}", report.legend]
    for table in report.tables:
        blocks += _section(table)
    blocks += [f"![{name}]({name})" for name in report.pictures]
    return "\n\n".join(blocks) + "\n"


def plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&$~#]", r"\\\g<0>", " ".join(text.split()))


def _section(table: Table) -> list[str]:
    """One table's blocks of Markdown. Why a figure is missing goes in a numbered note."""
    columns = list(dict.fromkeys(name for row in table.values.values() for name in row))
    reasons: dict[str, int] = {}

    def shown(row: str, column: str) -> str:
        if (value := table.values[row].get(column)) is None:
            return ""
        if value.why_not:
            text = f"not measured ({reasons.setdefault(value.why_not, len(reasons) + 1)})"
        else:
            text = plain(value.text) if value.text is not None else _number(value)
        paper = table.published(row, column)
        return text if paper is None else f"{text} (paper: {paper:g})"

    lines = [["", *map(plain, columns)], ["---"] * (len(columns) + 1)]
    lines += [[plain(row), *(shown(row, column) for column in columns)] for row in table.values]
    about = f"Encoder: {table.encoder}. {table.about}"
    if table.paper:
        about += f" The paper's figures are for {table.paper.encoder} on {table.paper.data}."
    grid = "\n".join("| " + " | ".join(line) + " |" for line in lines)
    notes = "\n".join(f"{number}. {plain(why)}" for why, number in reasons.items())
    heading = f"## {plain(table.data)}, {table.solver} solver"
    return [heading, plain(about), grid, *([notes] if notes else [])]


def _number(value: Value) -> str:
    if value.interval:
        low, high = value.interval
        return f"{value.mean:+.1f} [{low:+.1f}, {high:+.1f}]"
    return f"{value.mean:.1f}" + (f" ± {value.spread:.1f}" if value.spread else "")
