"""`hybridcbm evaluate`."""

import json
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import Any

from hybridcbm.budgets import LISTED, LISTED_IN_A_REPORT
from hybridcbm.cli.data import is_translator, listing_for, report_skipped
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.registry import encoder_for
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.translator.model import Translator
from hybridcbm.method.accuracy import Accuracy
from hybridcbm.method.trained import Model
from hybridcbm.runtime.progress import ProgressBars
from hybridcbm.store.loading import load_model
from hybridcbm.workbench.evaluation.captions import caption_bleu
from hybridcbm.workbench.measuring import report_of, report_on

_LINES = {
    "balanced_accuracy": "Balanced accuracy: {:.1f}%",
    "calibration_error": "Expected calibration error: {:.1f}%",
    "out_of_scope": "Flagged as out of scope: {:.1f}%",
    "confirmed_reasons": "Leading reasons confirmed in the picture: {:.0f}%",
    "seen_share": "Evidence in favour that was seen: {:.0f}%",
    "absence_share": "Evidence in favour from absences (median): {:.0f}%",
    "nec": "Non-zero weights a class (NEC): {:.1f}",
    "mean_fidelity": "Mean name fidelity: {:.2f}",
    "within_class_fidelity": "The same within classes: {:.2f}",
    "names_only_accuracy": "Names-only accuracy: {:.1f}%",
    "dynamic_share": "Evidence from dynamic concepts: {:.0f}%",
}


def run(arguments: Namespace) -> None:
    if is_translator(arguments.model):
        _score_translator(arguments)
        return
    model = load_model(arguments.model)
    report = _on_data(model, arguments) if arguments.data else report_of(model)
    print(json.dumps(report, indent=2) if arguments.json else _as_text(report))


def _on_data(model: Model, arguments: Namespace) -> dict[str, Any]:
    listing = listing_for(model, arguments)
    classes = classes_of(listing, arguments.classes)
    with closing(ProgressBars()) as progress:
        embedder = Embedder(encoder_for(model.data.space), progress=progress)
        report = report_on(model, listing, classes, embedder)
    report_skipped(listing.skipped)
    return report


def _as_text(report: dict[str, Any]) -> str:
    lines = Accuracy.from_json(report).lines
    if report["mean_average_precision"] is not None:
        return "\n".join([*lines, *_precision_and_recall(report), *_wrong_pictures(report)])
    for key, line in _LINES.items():
        if report[key] is None:
            lines.append(f"  {line.split(':')[0]}: not measured, for want of concepts or pictures")
        else:
            lines.append("  " + line.format(report[key]))
    if "bank" in report:
        lines.append("With a fresh elastic-net head, at NEC 5 and on average over NEC 5 to 30")
        for key, title in (("bank", "This bank"), ("random_bank", "Random directions")):
            at_five, mean, reached = report[key].values()
            short = f" (the path ends at NEC {reached:.1f})" if reached < 30 else ""
            lines.append(f"  {title}: {at_five:.1f}% and {mean:.1f}%{short}")
    if measured := [each for each in report["concepts"] if each["pictures"]]:
        lines.append("Taught concepts, on held-out pictures")
        lines += ["  {accuracy:5.1f}% of {pictures:<4}  {concept}".format(**e) for e in measured]
    return "\n".join([*lines, *_by_class(report), *_wrong_pictures(report)])


def _by_class(report: dict[str, Any]) -> list[str]:
    lines = ["Recall by class, with 95% intervals"]
    for each in report["classes"]:
        measured = "not measured: no pictures"
        if each["pictures"]:
            figures = each["recall"], *each["interval"], each["pictures"]
            measured = "{:3.0f}% ({:3.0f} to {:3.0f}) of {:<4}".format(*figures)
        lines.append(f"  {measured:25}  {each['class']}")
    confusions = report["confusions"]
    lines.append("Commonest confusions" if confusions else "No confusions")
    for each in confusions[:LISTED]:
        lines.append(f"  {each['pictures']:4}  {each['class']}, taken for {each['taken_for']}")
    if len(confusions) > LISTED:
        lines.append(f"  --json lists all {len(confusions)}.")
    return lines


def _precision_and_recall(report: dict[str, Any]) -> list[str]:
    names = ("average_precision", "precision", "recall")
    lines = ["Average precision, precision and recall by class, with the probe's in brackets"]
    for each in report["classes"]:
        values = (each[key] for name in names for key in (name, f"probe_{name}"))
        cells = ["  -" if value is None else f"{value:3.0f}" for value in values]
        figures = "  {} ({})  {} ({})  {} ({})".format(*cells)
        lines.append(f"{figures}  of {each['pictures']:<4}  {each['class']}")
    return lines


def _wrong_pictures(report: dict[str, Any]) -> list[str]:
    lines = []
    # A picture whose file is not known goes by a number, which would tell a reader nothing.
    files = [each for each in report["wrong"] if not each["picture"].split()[-1].isdecimal()]
    if files:
        lines.append(f"Wrong pictures ({len(files)}; --json lists all)")
    for each in files[:LISTED_IN_A_REPORT]:
        lines.append("  {picture}: {label}, taken for {taken_for}".format(**each))
    return lines


def _score_translator(arguments: Namespace) -> None:
    """The flags that choose columns and classes have nothing to apply to."""
    others = arguments.classes, arguments.path_column, arguments.label_column, arguments.group_by
    if len(arguments.data or ()) != 1 or any(others) or arguments.class_level:
        raise HybridCBMError(
            f"{arguments.model} is a translator. Give it one file of captions as --data, and "
            "perhaps their folder as --pictures."
        )
    translator, captions = Translator.from_pretrained(arguments.model), Path(arguments.data[0])
    with closing(ProgressBars()) as progress:
        embedder = Embedder(encoder_for(translator.space), progress=progress)
        scores = caption_bleu(translator, embedder, captions, arguments.pictures)
    figures = {"from_text": scores.from_text, "from_pictures": scores.from_pictures}
    if arguments.json:
        report = {"captions": scores.captions, **figures, "why_not": scores.why_not}
        print(json.dumps(report, indent=2))
        return
    print(f"BLEU-4 on {scores.captions} held-out captions of {captions}")
    for key, value in figures.items():
        shown = f"not measured: {scores.why_not}" if value is None else f"{value:.1f}"
        print(f"  {key.replace('_', ' ').capitalize()}: {shown}")
    for caption, written in scores.restored[:LISTED]:
        print(f"  {caption} -> {written}")
