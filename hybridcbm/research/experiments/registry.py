"""The experiments, by the names that `hybridcbm reproduce` takes."""

from pathlib import Path

from hybridcbm.research.experiments import corrections, curves, figures, judged, methods, ratios
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.tables import csv_rows, markdown
from hybridcbm.store.files import replacing, write_csv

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
    report = _EXPERIMENTS[name](plan)
    write_csv(plan.out / f"{name}.csv", csv_rows(report))
    with replacing(plan.out / f"{name}.md") as partial:
        partial.write_text(markdown(report), encoding="utf-8", errors="backslashreplace")
    return plan.out / f"{name}.md"
