"""`hybridcbm evaluate`."""

import json
import logging
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.cli.data import is_translator, report_skipped, source_of
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.split_names import plain_split
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.registry import encoder_for
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.captions import caption_bleu
from hybridcbm.evaluation.reports import (
    accuracy_report,
    classes_report,
    names_report,
    reasons_report,
    sparsity_report,
)
from hybridcbm.model.classes import Class, match, shown_names, some
from hybridcbm.model.data import SPLIT_NAMES, SPLITS, FeatureSet, TrainingData
from hybridcbm.model.trained import Model
from hybridcbm.runtime.progress import ProgressBars
from hybridcbm.store import checkpoint
from hybridcbm.translator.model import Translator

log = logging.getLogger(__name__)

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
_CONFUSIONS_SHOWN, _CAPTIONS_SHOWN, _FILES_SHOWN = 15, 5, 50


def run(arguments: Namespace) -> None:
    if is_translator(arguments.model):
        _score_translator(arguments)
        return
    model = checkpoint.load(arguments.model)
    if arguments.data:
        split, pictures = _embed(model, arguments)
    else:
        model.data.require_pictures("has nothing to be measured on. Give --data")
        split = model.data.most_held_out()
        pictures = model.data.splits[split]
    report = {"split": split} | accuracy_report(model, pictures) | names_report(model, pictures)
    if model.data.has_pictures:
        report |= sparsity_report(model, pictures)
    report |= reasons_report(model, pictures) | classes_report(model, pictures)
    where = ", ".join(arguments.data or ["the model"])
    print(json.dumps(report, indent=2) if arguments.json else _as_text(report, where))


def _embed(model: Model, arguments: Namespace) -> tuple[str, FeatureSet]:
    """The most held-out split of the data, or all of it."""
    listing = source_of(arguments.data, arguments).read()
    given = {example.split for example in listing.examples}
    split = next((split for split in reversed(SPLITS) if split in given), None)
    classes = classes_of(listing, arguments.classes)
    label_of = {
        each.code: _label(each, name, model.data, listing.source)
        for each, name in zip(classes, shown_names(classes), strict=True)
    }
    if unknown := [each.name for each in classes if label_of[each.code] is None]:
        log.warning("Unknown to the model, and left out of the figures: %s.", some(unknown))
    examples, labels = [], []
    for example in (each for each in listing.examples if each.split == split):
        if (label := label_of[example.code]) is None:
            listing.skip(example.picture, f"the model has no class {example.code!r}")
        else:
            examples.append(example.picture)
            labels.append(label)
    if not examples:
        raise HybridCBMError(
            f"{listing.source} has none of the model's classes: it has "
            f"{some(shown_names(classes))}, and they are {some(model.data.class_names)}."
        )
    with closing(ProgressBars()) as progress:
        embedder = Embedder(encoder_for(model.data.space), progress=progress)
        found = embedder.readable_pictures(examples)
    for row, cause in sorted(found.failures.items()):
        listing.skip(examples[row], cause)
    report_skipped(listing.skipped)
    readable = np.setdiff1d(np.arange(len(examples)), list(found.failures))
    if len(readable) == 0:
        raise HybridCBMError(f"{listing.source} has no readable picture.")
    named = plain_split(Path(listing.source).name) or "all"
    files = np.array(list(map(str, examples)), object)
    return split or named, FeatureSet(found.vectors, np.array(labels), files).take(readable)


def _label(own: Class, shown: str, data: TrainingData, where: str) -> int | None:
    """By name first: another file may number the classes otherwise."""
    if data.labels and not own.chosen and own.code in data.class_codes:
        return data.class_codes.index(own.code)
    for name in (shown, own.name):
        if (label := match(name, data.class_names, where)) is not None:
            return label
    if own.code in data.class_codes and not (own.code.isdecimal() and own.name != own.code):
        return data.class_codes.index(own.code)
    return None


def _as_text(report: dict[str, Any], where: str) -> str:
    name = SPLIT_NAMES.get(report["split"])
    lines = [
        f"On {f'the {name} split' if name else 'all'} of {where} ({report['pictures']} pictures)",
        "  Accuracy: {:.1f}% (95% interval {:.1f} to {:.1f})".format(
            report["accuracy"], *report["accuracy_interval"]
        ),
    ]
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
    return "\n".join([*lines, *_by_class(report)])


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
    for each in confusions[:_CONFUSIONS_SHOWN]:
        lines.append(f"  {each['pictures']:4}  {each['class']}, taken for {each['taken_for']}")
    if len(confusions) > _CONFUSIONS_SHOWN:
        lines.append(f"  --json lists all {len(confusions)}.")
    if files := [each for each in report["wrong"] if not each["picture"].isdecimal()]:
        lines.append(f"Wrong pictures ({len(files)}; --json lists all)")
        lines += [
            "  {picture}: {label}, taken for {taken_for}".format(**e) for e in files[:_FILES_SHOWN]
        ]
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
    for caption, written in scores.restored[:_CAPTIONS_SHOWN]:
        print(f"  {caption} -> {written}")
