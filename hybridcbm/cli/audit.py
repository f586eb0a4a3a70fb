"""`hybridcbm audit`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from hybridcbm.budgets import LISTED
from hybridcbm.cli.data import pipeline_for, source_of
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.accuracy import accuracy_lines, with_figures
from hybridcbm.method.decisions import as_box
from hybridcbm.runtime.processes import Runtime
from hybridcbm.runtime.progress import ProgressBars
from hybridcbm.store import checkpoint
from hybridcbm.store.loading import load_model
from hybridcbm.workbench import editing
from hybridcbm.workbench.audit.findings import Audit, audit, dismissed, with_files
from hybridcbm.workbench.audit.repair import repair, repair_lines
from hybridcbm.workbench.audit.verdict import SECTIONS, TITLES
from hybridcbm.workbench.reports import model_report


def run(arguments: Namespace) -> None:
    regions, relabel = list(map(as_box, arguments.ignore_region)), dict(arguments.relabel)
    repairs = bool(arguments.fix or arguments.repair or regions or relabel)
    _require_usable_outputs(arguments, repairs)
    model, figures = load_model(arguments.model), None
    editing.labels_by_id(model, {} if arguments.data else relabel)  # Before the slow part.
    with closing(ProgressBars()) as bars:
        pipeline = pipeline_for(model, Runtime(bars))
        if arguments.data:
            listing = source_of(arguments.data, arguments).read()
            files = [each.picture for each in listing.examples]
            model = with_files(model, files, pipeline.embedder, listing.source)
        found = audit(model, pipeline, arguments.suspect).without(arguments.dismiss)
        changed = dismissed(model, arguments.dismiss)
        if repairs:
            ids = [*arguments.repair, *(found.to_fix() if arguments.fix else ())]
            changed, figures = repair(changed, pipeline, found, ids, regions, relabel)
        if arguments.needed_accuracy is not None:
            changed = editing.with_needed_accuracy(changed, arguments.needed_accuracy)
    if arguments.out:
        checkpoint.require_replaceable(arguments.out, model, changed)
        checkpoint.save(with_figures(changed), arguments.out)
    if arguments.report:
        encoder = found.study.embedder.encoder if found.study else None
        step = f"{model_report.step_of(model)}, before this repair" if figures else None
        model_report.write_model_report(
            arguments.report, arguments.model, model, found, encoder, step, figures
        )
    if arguments.json:
        print(json.dumps(found.findings | ({"repair": figures} if figures else {}), indent=2))
        return
    print(accuracy_lines(model)[0], *_as_text(found), sep="\n")
    if figures:
        print("", *repair_lines(figures), sep="\n")
    for path in filter(None, (arguments.report, arguments.out)):
        print(f"Saved to {path}")


def _require_usable_outputs(arguments: Namespace, repairs: bool) -> None:
    changes = repairs or bool(arguments.dismiss) or arguments.needed_accuracy is not None
    if changes != bool(arguments.out):
        raise HybridCBMError(
            "--out goes with --fix, --repair, --dismiss, --ignore-region, --relabel or "
            "--needed-accuracy."
        )
    if both := set(arguments.repair) & set(arguments.dismiss):
        raise HybridCBMError(f"{both.pop()} cannot be both repaired and dismissed.")
    if arguments.out:
        checkpoint.CHECKPOINT.require_replaceable(arguments.out)
    if arguments.report:
        model_report.require_writable(arguments.report)


def _as_text(found: Audit) -> Iterator[str]:
    findings = found.findings
    for key, title in TITLES.items():
        if findings["verdict"][key] or key == "found":
            yield f"{title}:"
            yield from (f"  {line}" for line in findings["verdict"][key] or ["Nothing."])
    for key, title in SECTIONS.items():
        # What fooled nothing needs no action, and is only in the JSON.
        if entries := [each for each in findings[key] if key != "harmless" or each["fooled"]]:
            yield f"\n{title}: {len(entries)}"
            yield from (line for each in entries[:LISTED] for line in _entry(each))
            yield from ["  --json lists the rest."] * (len(entries) > LISTED)
    if findings["review"]:
        yield "\nThe share of answers that a person must check, for the others to be right:"
    for row in findings["review"]:
        share = row["to_review"]
        answer = "too few pictures to know" if share is None else f"{share:.0f}%"
        yield f"  {row['accuracy']:.0%} of the time: {answer}"


def _entry(finding: dict[str, Any]) -> Iterator[str]:
    yield f"  [{finding['id']}] {finding['text']}"
    if example := (finding.get("examples") or [finding])[0].get("picture"):
        yield f"    {example}"
