"""The experiments, by the names that `hybridcbm reproduce` takes."""

from pathlib import Path

from hybridcbm.research.experiments import corrections, curves, figures, judged, methods, ratios
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.tables import csv_rows, markdown
from hybridcbm.runtime import guard

_EXPERIMENTS = {
    "curves": curves.run,
    "methods": methods.run,
    "interpretability": judged.by_kind,
    "ratios": ratios.run,
    "losses": judged.by_loss,
    "precision": judged.by_ratio_and_shots,
    "figures": figures.run,
    "corrections": corrections.run,
}


def run_experiment(name: str, plan: Plan) -> Path:
    """Measure what is not yet stored, write the results, and return the Markdown file."""
    table, page = plan.out / f"{name}.csv", plan.out / f"{name}.md"
    for path in (table, page):  # Before the slow part.
        guard.require_replaceable(path, "result")
    report = _EXPERIMENTS[name](plan)
    guard.write_csv(table, "result", csv_rows(report))
    with guard.writing(page, "result") as partial:
        partial.write_text(markdown(report), encoding="utf-8", errors="backslashreplace")
    return page
