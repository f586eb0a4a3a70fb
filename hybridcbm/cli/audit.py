"""`hybridcbm audit`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from hybridcbm.audit.findings import audit, with_files
from hybridcbm.audit.repair import as_box, relabelled, repair, repair_lines
from hybridcbm.cli.data import pipeline_for, source_of
from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.processes import Runtime
from hybridcbm.runtime.progress import ProgressBars
from hybridcbm.store import checkpoint
from hybridcbm.store.files import require_writable
from hybridcbm.ui.report import write_model_report

_LISTED = 20
_SHORTCUT = "{class}: {description}. Put on {tried} pictures of other classes, it fooled {fooled}."
_SECTIONS = {
    "shortcuts": ("Shortcuts that the model uses", _SHORTCUT),
    "harmless": ("Goes with a class, but hardly fools the model", _SHORTCUT),
    "untried": ("Goes with a class, and was not tried", "{class}: {description}."),
    "mislabelled": ("Probable wrong labels", "{picture}: {label}, but perhaps {suggested}"),
    "duplicates": (
        "Duplicates",
        "{pictures[0]} ({labels[0]}, {splits[0]}) and {pictures[1]} ({labels[1]}, {splits[1]})",
    ),
    "outliers": ("Unlike every class", "{picture} ({label})"),
    "needs_pictures": (
        "Classes that need more pictures",
        "{class}: {pictures} pictures, {recall}% right",
    ),
}


def run(arguments: Namespace) -> None:
    regions, out = list(map(as_box, arguments.ignore_region)), arguments.out
    changes, needed = bool(arguments.fix or regions or arguments.relabel), arguments.needed_accuracy
    if (changes or needed is not None) != bool(out):
        raise HybridCBMError(
            "--out goes with --fix, --ignore-region, --relabel or --needed-accuracy."
        )
    if arguments.report and arguments.report.suffix.lower() not in (".html", ".htm"):
        raise HybridCBMError(f"--report must end in .html, and {arguments.report} does not.")
    for folder in filter(None, (out, arguments.report and arguments.report.parent)):
        require_writable(folder)
    model, results = checkpoint.load(arguments.model), dict[str, Any]()
    with closing(ProgressBars()) as bars:
        pipeline = pipeline_for(model, Runtime(bars))
        if arguments.data:
            listing = source_of(arguments.data, arguments).read()
            files = [each.picture for each in listing.examples]
            model = with_files(model, files, pipeline.embedder, listing.source)
        relabelled(model.data, relabel := dict(arguments.relabel))
        found = audit(model, pipeline)
        if arguments.report:
            write_model_report(arguments.report, arguments.model, model, found, pipeline.embedder)
        if changes:
            shortcuts = found.to_fix() if arguments.fix else []
            model, results["repair"] = repair(model, pipeline, shortcuts, regions, relabel)
        if needed is not None:
            model = pipeline.with_review(model, needed)
    if out:
        checkpoint.save(model, out)
    if arguments.json:
        print(json.dumps(found.findings | results, indent=2))
        return
    print(
        *_as_text(found.findings), *(repair_lines(results["repair"]) if changes else ()), sep="\n"
    )
    print(*(f"Saved to {path}" for path in (arguments.report, out) if path), sep="\n")


def _as_text(findings: dict[str, Any]) -> Iterator[str]:
    yield from findings["notes"]
    for key, (title, line) in _SECTIONS.items():
        if (listed := findings[key]) or (key == "shortcuts" and not findings["notes"]):
            yield f"{title}: {len(listed) or 'none found'}"
        for each in listed[:_LISTED]:
            yield "  " + line.format(**each)
            yield from (
                f"    such as {example['picture']}" for example in each.get("examples", ())[:1]
            )
        yield from ["  --json lists the rest."] * (len(listed) > _LISTED)
    yield "The share of answers that a person must check, for the others to be right:"
    for row in findings["review"]:
        share = (
            "too few pictures to know" if row["to_review"] is None else f"{row['to_review']:.0f}%"
        )
        yield f"  {row['accuracy']:.0%} of the time: {share}"
