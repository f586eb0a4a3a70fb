"""`hybridcbm evaluate` and `hybridcbm audit`: how good a model is, and what is wrong with it."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from hybridcbm.cli.options import MODEL, PICTURES, REPEATS, add_reading, share
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import LISTED


def _print_rows(title: str, line: str, rows: list[Any], most: int | None = LISTED) -> None:
    """Print the title, and the `line` with each row's fields. With no rows, print nothing."""
    if rows:
        print(f"\n{title}:", *map(line.format_map, rows[:most]), sep="\n  ")
    if most and len(rows) > most:
        print(f"  --json lists all {len(rows)}.")


def evaluate_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", help=f"{MODEL}; or a translator's folder")
    add("--data", nargs="+", default=[], help=f"{PICTURES}; for a translator, a file of captions")
    add("--details", action="store_true", help="also measure calibration, reasons, names and NEC")
    add("--json", action="store_true", help="print a JSON object, with the details")
    add_reading(command)


def evaluate(arguments: Namespace) -> None:
    """Measure a model on its held-out pictures, or on others."""
    from hybridcbm.cli.data import is_translator, open_classifier, read_listing_for, report_skipped
    from hybridcbm.workbench.measuring import evaluate_listing

    if is_translator(arguments.model):
        _evaluate_translator(arguments)
        return
    classifier, details = open_classifier(arguments), arguments.details or arguments.json
    if arguments.data:
        listing, classes = read_listing_for(model := classifier._model, arguments)
        report = evaluate_listing(model, listing, classes, classifier._embedder(), details)
        report_skipped(listing.skipped)
    else:
        report = classifier.evaluate(details=details)
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print_report(report, details)


def _print_report(report: dict[str, Any], details: bool) -> None:
    import pandas as pd

    from hybridcbm.method.accuracy import Accuracy
    from hybridcbm.workbench.measuring import figure_lines

    print(*Accuracy.from_json(report).lines, sep="\n")
    _print_rows(
        "Commonest mistakes", "{pictures:4}  {class}, taken for {taken_for}", report["confusions"]
    )
    # A picture whose file is not known goes by a number, which would tell a reader nothing.
    files = [row for row in report["wrong"] if not row["picture"].split()[-1].isdecimal()]
    _print_rows("Wrong pictures", "{picture}: {label}, taken for {taken_for}", files)
    if report["mean_average_precision"] is None:
        line = "{recall:3.0f}% ({interval[0]:3.0f} to {interval[1]:3.0f}) of {pictures:<4}  {class}"
        measured = [row for row in report["classes"] if row["pictures"]]
        _print_rows("Right answers by class, with 95% intervals", line, measured, None)
    else:
        table = pd.DataFrame(report["classes"]).set_index("class").drop(columns="interval")
        print("\nAverage precision, precision and recall by class, in percent:")
        print(table.astype(float).to_string(float_format="%.0f", na_rep="-", index_names=False))
    taught = [row for row in report["concepts"] if row["pictures"]]
    line = "{accuracy:5.1f}% of {pictures:<4}  {concept}"
    _print_rows("Taught concepts, on held-out pictures", line, taught, None)
    if not details:
        print("\n--details adds figures on its calibration, reasons, names and sparsity.")
        return
    print("\nDetails:", *figure_lines(report), sep="\n  ")
    banks = {"These concepts": "bank", "Random directions": "random_bank"}
    _print_rows(
        "With a fresh elastic-net head, at NEC 5 and on average over NEC 5 to 30",
        "{title}: {accuracy_at_nec_5:.1f}% and {mean_accuracy_nec_5_to_30:.1f}% "
        "(the path ends at NEC {highest_nec_reached:.1f})",
        [report[key] | {"title": title} for title, key in banks.items() if key in report],
    )


def _evaluate_translator(arguments: Namespace) -> None:
    from hybridcbm.cli.data import source_of
    from hybridcbm.data.readers.source import DataSource
    from hybridcbm.encoders.embedder import Embedder
    from hybridcbm.encoders.registry import encoder_for
    from hybridcbm.language.translator.model import Translator
    from hybridcbm.workbench.evaluation.captions import caption_bleu

    files, pictures = arguments.data, arguments.pictures
    if len(files) != 1 or source_of(files, arguments) != DataSource(files, pictures):
        raise HybridCBMError(
            f"{arguments.model} is a translator. Give it one file of captions as --data, and "
            "perhaps their folder as --pictures."
        )
    translator = Translator.from_pretrained(arguments.model)
    embedder = Embedder(encoder_for(translator.space), progress=arguments.progress)
    scores = caption_bleu(translator, embedder, Path(files[0]), pictures)
    if arguments.json:
        keys = ("captions", "from_text", "from_pictures", "why_not")
        print(json.dumps({key: getattr(scores, key) for key in keys}, indent=2))
        return
    print(f"BLEU-4 on {scores.captions} held-out captions")
    for source, value in (("text", scores.from_text), ("pictures", scores.from_pictures)):
        print(
            f"  From {source}:",
            f"not measured: {scores.why_not}" if value is None else f"{value:.1f}",
        )
    for caption, written in scores.restored[:LISTED]:
        print(f"  {caption} -> {written}")


def audit_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", help=MODEL)
    add("--data", nargs="+", help="the training pictures, if they have moved")
    add(
        "--suspect",
        metavar="PHRASE",
        help='something that may go with the classes, such as "a ruler"; may repeat',
        **REPEATS,
    )
    add("--json", action="store_true", help="print a JSON object")
    add("--report", type=Path, metavar="FILE", help="write an .html report about the model")
    add = command.add_argument_group("a changed model, which needs --out").add_argument
    add("--fix", action="store_true", help="ignore every shortcut that was proved")
    add("--repair", metavar="ID", help="repair this one finding; may repeat", **REPEATS)
    add("--dismiss", metavar="ID", help="never report this finding again; may repeat", **REPEATS)
    add(
        "--ignore-region",
        nargs=4,
        type=share,
        metavar="X",
        help="its left, top, right and bottom edges, from 0 to 1",
        **REPEATS,
    )
    add("--relabel", nargs=2, metavar=("PICTURE", "CLASS"), help="may repeat", **REPEATS)
    add("--needed-accuracy", type=share, metavar="X", help="mark the answers that need review")
    add("--out", type=Path, metavar="DIR")
    add_reading(command)


def audit(arguments: Namespace) -> None:
    """Find shortcuts, wrong labels and duplicates, and repair a model."""
    from hybridcbm.cli.data import open_classifier, source_of
    from hybridcbm.method.accuracy import accuracy_lines, with_figures
    from hybridcbm.method.decisions import as_box
    from hybridcbm.store import checkpoint
    from hybridcbm.workbench import editing, reporting
    from hybridcbm.workbench.audit import audit, dismiss_findings, with_files
    from hybridcbm.workbench.audit.repair import repair, repair_lines

    out, page, needed = arguments.out, arguments.report, arguments.needed_accuracy
    regions, relabel = list(map(as_box, arguments.ignore_region)), dict(arguments.relabel)
    repairs = arguments.fix or arguments.repair or regions or relabel
    if bool(repairs or arguments.dismiss or needed is not None) != bool(out):
        raise HybridCBMError(
            "--out goes with --fix, --repair, --dismiss, --ignore-region, --relabel or "
            "--needed-accuracy."
        )
    if both := set(arguments.repair).intersection(arguments.dismiss):
        raise HybridCBMError(f"{both.pop()} cannot be both repaired and dismissed.")
    if out:
        checkpoint.CHECKPOINT.require_replaceable(out)
    if page:
        reporting.require_writable(page, reporting.AUDIT)

    classifier = open_classifier(arguments)
    model, pipeline, figures = classifier._model, classifier._pipeline(), None
    if arguments.data:
        listing = source_of(arguments.data, arguments).read()
        files = [example.picture for example in listing.examples]
        model = with_files(model, files, pipeline.embedder, listing.source)
    editing.labels_by_id(model, relabel)  # A mistake shows before the audit, which is slow.
    found = audit(model, pipeline, arguments.suspect).without(arguments.dismiss)
    changed = dismiss_findings(model, arguments.dismiss)
    if repairs:
        ids = arguments.repair + (found.to_fix() if arguments.fix else [])
        changed, figures = repair(changed, pipeline, found, ids, regions, relabel)
    if needed is not None:
        changed = editing.with_needed_accuracy(changed, needed)
    if out:
        checkpoint.require_replaceable(out, model, changed)
        checkpoint.save(with_figures(changed), out)
    if page:
        reporting.write_model_report(page, arguments.model, model, found, repair=figures)

    if arguments.json:
        print(json.dumps(found.findings | ({"repair": figures} if figures else {}), indent=2))
        return
    print(accuracy_lines(model)[0])
    _print_findings(found.findings)
    if figures:
        print("", *repair_lines(figures), sep="\n")
    for path in filter(None, (page, out)):
        print(f"Saved to {path}")


def _print_findings(findings: dict[str, Any]) -> None:
    from hybridcbm.workbench.audit.wording import SECTIONS, TITLES

    for key, title in TITLES.items():
        if (lines := findings["verdict"][key]) or key == "found":
            print(f"{title}:", *lines or ["Nothing."], sep="\n  ")
    for key, title in SECTIONS.items():
        rows = []
        for finding in findings[key]:
            # What fooled nothing needs no action, and is only in the JSON.
            if key != "harmless" or finding["fooled"]:
                picture = (finding.get("examples") or [finding])[0].get("picture")
                rows.append(finding | {"example": f"\n    {picture}" if picture else ""})
        _print_rows(title, "[{id}] {text}{example}", rows)
    if findings["review"]:
        print("\nThe share of answers that a person must check, for the others to be right:")
    for row in findings["review"]:
        share = row["to_review"]
        answer = "too few pictures to know" if share is None else f"{share:.0f}%"
        print(f"  {row['accuracy']:.0%} of the time: {answer}")
