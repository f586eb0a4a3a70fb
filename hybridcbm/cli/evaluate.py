"""`hybridcbm evaluate`."""

import json
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import Any

from hybridcbm import checkpoint
from hybridcbm.classifier import backbone_for
from hybridcbm.evaluation import accuracy_report, names_report, sparsity_report
from hybridcbm.features import Embedder
from hybridcbm.folders import read_evaluation_folder
from hybridcbm.progress import ProgressBars
from hybridcbm.records import SPLIT_NAMES, FeatureSet, Model

_LINES = {
    "accuracy": "Accuracy: {:.1f}%",
    "balanced_accuracy": "Balanced accuracy: {:.1f}%",
    "calibration_error": "Expected calibration error: {:.1f}%",
    "nec": "Non-zero weights a class (NEC): {:.1f}",
    "mean_fidelity": "Mean name fidelity: {:.2f}",
    "within_class_fidelity": "The same within classes: {:.2f}",
    "names_only_accuracy": "Names-only accuracy: {:.1f}%",
    "dynamic_share": "Evidence from dynamic concepts: {:.0f}%",
}


def run(arguments: Namespace) -> None:
    model = checkpoint.load(arguments.model)
    if arguments.data:
        split, pictures = _embed(model, arguments.data)
    else:
        split = model.data.most_held_out()
        pictures = model.data.splits[split]
    report = {"split": split} | accuracy_report(model, pictures) | names_report(model, pictures)
    report |= sparsity_report(model, pictures)
    print(json.dumps(report, indent=2) if arguments.json else _as_text(report, arguments.data))


def _embed(model: Model, folder: Path) -> tuple[str, FeatureSet]:
    split, pictures = read_evaluation_folder(folder, model.data.class_names)
    with closing(ProgressBars()) as progress:
        embedder = Embedder(backbone_for(model.data.space), progress=progress)
        return split, FeatureSet(embedder.pictures(pictures.paths), pictures.labels)


def _as_text(report: dict[str, Any], folder: Path | None) -> str:
    name = SPLIT_NAMES.get(report["split"])
    where = f"the {name} split" if name else "all"
    lines = [f"On {where} of {folder or 'the model'} ({report['pictures']} pictures)"]
    for key, line in _LINES.items():
        if report[key] is None:
            lines.append(f"  {line.split(':')[0]}: not measured, for want of concepts or pictures")
        else:
            lines.append("  " + line.format(report[key]))
    lines.append("With a fresh elastic-net head, at NEC 5 and on average over NEC 5 to 30")
    for key, title in (("bank", "This bank"), ("random_bank", "Random directions")):
        at_five, mean, reached = report[key].values()
        short = f" (the path ends at NEC {reached:.1f})" if reached < 30 else ""
        lines.append(f"  {title}: {at_five:.1f}% and {mean:.1f}%{short}")
    return "\n".join(lines)
