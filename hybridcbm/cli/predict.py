"""`hybridcbm explain` and `hybridcbm sort`: a model's answers for new pictures."""

from __future__ import annotations

import json
import shlex
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from hybridcbm.cli.options import MODEL, add_checker
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import LISTED

if TYPE_CHECKING:
    from hybridcbm.method.explanation import Explanation


def explain_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", help=MODEL)
    add("pictures", nargs="+", type=Path, help="pictures, folders or zips")
    add("--versus", metavar="CLASS", help="say why the answer is not this class")
    add("--json", action="store_true", help="print a JSON list")
    add("--out", type=Path, metavar="FILE", help="write a .csv or .html report")
    add_checker(add)


def explain(arguments: Namespace) -> None:
    """Classify pictures, and say why."""
    from hybridcbm.cli.data import open_classifier, report_skipped
    from hybridcbm.data.readers.listing import Skipped
    from hybridcbm.workbench import reporting
    from hybridcbm.workbench.sorting import pictures_under

    if out := arguments.out:
        reporting.require_writable(out, reporting.EXPLANATIONS)
    classifier = open_classifier(arguments)
    model, (pictures, skipped) = classifier._model, pictures_under(arguments.pictures)
    if versus := arguments.versus:
        classifier._class(versus)  # A mistake shows before the pictures are encoded.
    failures = classifier._embedder().readable_pictures(pictures, regions=model.tiles == 1).failures
    skipped += [Skipped(str(pictures[row]), cause) for row, cause in sorted(failures.items())]
    report_skipped(skipped)
    if not (pictures := [picture for row, picture in enumerate(pictures) if row not in failures]):
        raise HybridCBMError(f"There is no readable picture in {arguments.pictures[0]}.")

    whys = classifier.explain(
        pictures, versus=versus, checker=arguments.checker, server=arguments.server
    )
    explained = list(zip(pictures, whys, strict=True))
    if out:
        reporting.write_explanations(out, model, classifier._encoder, explained, skipped)
    if arguments.json:
        listed = [{"picture": str(picture)} | why.to_dict() for picture, why in explained]
        print(json.dumps(listed, indent=2))
    elif out:
        flagged = sum(why.out_of_scope for _, why in explained)
        print(f"Wrote {out}: {len(explained)} pictures, {flagged} of them out of scope")
    else:
        for picture, why in explained:
            _print_explanation(picture, why, model.data.is_multi_label)


def _print_explanation(picture: object, whole: Explanation, is_multi_label: bool) -> None:
    from hybridcbm.method import wording

    next_two = whole.top_classes[len(whole.found) :][:2] if whole.found else ()
    others = ", ".join(f"{name} {chance:.0%}" for name, chance in next_two)
    print(f"{picture}: {wording.answer(whole)}" + (others and f" (then {others})"))
    for remark in wording.remarks(whole):
        print(f"  {remark}")
    for why in (whole, *whole.also_found):
        if why.versus or is_multi_label:
            print(f"  Why {why.class_name}" + (f", and not {why.versus}:" if why.versus else ":"))
        terms = sorted(why.evidence[:LISTED], key=lambda term: -term.contribution)
        for term in terms:
            notes = [wording.sighting(term), wording.trust_note(term.concept)]
            if term.box and term.score > 0:
                notes.append("at {:.2f} {:.2f} {:.2f} {:.2f}".format(*term.box))
            note = ", ".join(filter(None, notes))
            text = wording.phrase(term) + (note and f"  [{note}]")
            print(f"  {term.contribution:+6.2f}  {term.concept.kind:7}  {text}")
        if rest := wording.cut_off(why, terms):
            print(f"  And {rest}.")
        print(f"  {why.bias:+6.2f}  bias\n  {why.logit:+6.2f}  logit, their sum\n")


def sort_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", help=MODEL)
    add("pictures", nargs="+", type=Path, help="pictures, folders or zips, which are only read")
    add("--out", type=Path, metavar="DIR", required=True, help="a new or empty folder")


def sort(arguments: Namespace) -> None:
    """Copy a pile of pictures into a folder for each class."""
    from hybridcbm.cli.data import open_classifier, report_skipped
    from hybridcbm.data.readers.listing import Skipped
    from hybridcbm.data.readers.sorted_folders import CONFIRMED, NONE, TABLE, UNSURE
    from hybridcbm.method.wording import UNTESTED

    classifier, out = open_classifier(arguments), arguments.out
    rows = classifier.sort(arguments.pictures, out)
    report_skipped([Skipped(str(row.picture), row.note) for row in rows if row.copy is None])
    counts = Counter(row.copy.parent.name for row in rows if row.copy)
    print(f"Copied {counts.total()} pictures into {out}, and listed them in {out / TABLE}:")
    counts.update(name for row in rows if row.status == "sure" for name in row.class_names[1:])
    for folder in [*sorted(counts.keys() - {UNSURE, NONE}), UNSURE, NONE]:
        print(f"  {counts[folder]:6}  {folder}")
    if classifier._model.is_untested:
        print(UNTESTED)
    if best := {row.label_next: row.copy for row in rows if row.label_next}:
        print(
            "Your labels for these would teach the model most:",
            *map(best.get, sorted(best)),
            sep="\n  ",
        )
    print(
        "Move what is wrong or unsure to its class's folder, and what you find right into its "
        f"class's {CONFIRMED!r} folder. Then run:\n"
        f"  hybridcbm train --from {shlex.quote(arguments.model)} --data {shlex.quote(str(out))}"
    )
