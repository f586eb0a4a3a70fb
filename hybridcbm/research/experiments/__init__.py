"""The experiments, one a file. Each has a `run(plan) -> Report`."""

from importlib import import_module
from pathlib import Path

from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.tables import csv_rows, markdown
from hybridcbm.spreadsheet import write_csv
from hybridcbm.storage import replacing

__all__ = ["Plan", "run_experiment"]


def run_experiment(name: str, plan: Plan) -> Path:
    """Measure what is not yet stored, write the results, and return the Markdown file."""
    report = import_module(f"{__name__}.{name}").run(plan)
    write_csv(plan.out / f"{name}.csv", csv_rows(report))
    with replacing(plan.out / f"{name}.md") as partial:
        partial.write_text(markdown(report), encoding="utf-8", errors="backslashreplace")
    return plan.out / f"{name}.md"
