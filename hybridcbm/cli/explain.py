"""`hybridcbm explain`."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from hybridcbm.cli.data import report_skipped
from hybridcbm.data.readers.listing import Skipped
from hybridcbm.data.readers.trees import is_zip, read_tree
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.encoders.registry import encoder_for
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.judges import checker
from hybridcbm.explain.contributions import (
    OUT_OF_SCOPE,
    REVIEW,
    UNTESTED,
    Evidence,
    Explanation,
    explain,
    groups,
    reading,
    seen_line,
    trust_note,
)
from hybridcbm.runtime.progress import ProgressBars, silent
from hybridcbm.store import checkpoint
from hybridcbm.store.files import require_writable, write_csv
from hybridcbm.ui.report import write_report

_SHOWN, _AGAINST, _MOST_LINES = 5, 2, 10
Explained = list[tuple[Picture, Explanation]]


def run(arguments: Namespace) -> None:
    out = arguments.out
    if out:
        if out.suffix.lower() not in (".csv", ".html", ".htm"):
            raise HybridCBMError(f"--out must end in .csv or .html, and {out} does not.")
        require_writable(out.parent)
    model, judge = checkpoint.load(arguments.model), checker(arguments.checker, arguments.server)
    pictures, skipped = _gather(arguments.pictures)
    with closing(ProgressBars()) as bars:
        progress = bars if len(pictures) > 8 else silent
        found = Embedder(encoder_for(model.data.space), progress=progress).readable_pictures(
            pictures
        )
    skipped += [Skipped(str(pictures[row]), why) for row, why in sorted(found.failures.items())]
    report_skipped(skipped)
    if not (rows := [row for row in range(len(pictures)) if row not in found.failures]):
        raise HybridCBMError(f"There is no readable picture in {arguments.pictures[0]}.")

    def explained(top_k: int) -> Explained:
        looks = {row: partial(judge.confirms, pictures[row]) if judge else None for row in rows}
        return [(pictures[r], explain(model, found.vectors[r], top_k, look=looks[r])) for r in rows]

    whole = explained(len(model.bank))
    if out and out.suffix.lower() == ".csv":
        write_csv(out, _as_rows(whole, skipped))
    elif out:
        write_report(out, whole, skipped)
    if arguments.json:
        listed = [{"picture": str(picture)} | why.to_dict() for picture, why in explained(_SHOWN)]
        print(json.dumps(listed, indent=2))
    elif out:
        flagged = sum(why.out_of_scope for _, why in whole)
        print(f"Wrote {out}: {len(whole)} pictures, {flagged} of them out of scope")
    else:
        print("\n\n".join(_as_text(*pair) for pair in whole))


def _gather(paths: Sequence[Path]) -> tuple[list[Picture], list[Skipped]]:
    pictures: list[Picture] = []
    skipped = []
    for path in paths:
        if path.is_dir() or is_zip(path):
            tree = read_tree(path)
            if not tree.pictures:
                raise HybridCBMError(f"{path} has no pictures.")
            pictures += tree.pictures.values()
            skipped += tree.skipped
        else:
            if len(paths) == 1 or not path.exists():  # No need to wait for the encoder.
                load_picture(path)
            pictures.append(path)
    return pictures, skipped


def _phrase(evidence: Evidence) -> str:
    return f"{reading(evidence)} {evidence.concept.text}".strip()


def _as_rows(explained: Explained, skipped: list[Skipped]) -> Iterator[list[object]]:
    """`concept_N` are reasons for the class, and `against_concept_N` count against it."""
    sides = {"": _SHOWN, "against_": _AGAINST}
    fields = ("concept", "kind", "contribution", "fidelity")
    numbered = [
        f"{s}{f}_{n + 1}" for s, count in sides.items() for n in range(count) for f in fields
    ]
    numbered += ["seen_share", *(f"seen_{n + 1}" for n in range(_SHOWN)), "missing", "against"]
    numbered.append("needs_review")
    yield [
        *("picture", "class", "probability", "out_of_scope", "second_class", "second_probability"),
        *("note", *numbered),
    ]
    for picture, why in explained:
        second, chance = why.top_classes[1]
        row = [str(picture), why.class_name, round(why.probability, 4), why.out_of_scope]
        row += [second, round(chance, 4), UNTESTED if why.untested else ""]
        for listed, count in zip((why.reasons, why.against), sides.values(), strict=True):
            for each in listed[:count]:
                row += [_phrase(each), _kind(each), round(each.contribution, 3)]
                row.append(each.concept.fidelity)
            row += [""] * (count - len(listed)) * len(fields)
        marks = [each.seen for each in why.reasons] + [None] * _SHOWN
        row += [round(why.seen_share, 3), *marks[:_SHOWN]]
        for listed in (why.absent[:_MOST_LINES], why.against[:_MOST_LINES]):
            row.append("; ".join(f"{_phrase(each)} ({each.contribution:+.2f})" for each in listed))
        yield [*row, why.needs_review]
    for file, cause in skipped:
        yield [file, *[""] * 5, f"Skipped: {cause}.", *[""] * len(numbered)]


def _as_text(picture: Picture, why: Explanation) -> str:
    others = ", ".join(f"{name} {chance:.0%}" for name, chance in why.top_classes[1:3])
    lines = [f"{picture}: {why.class_name} {why.probability:.0%} (then {others})"]
    lines += [f"  Out of scope. {OUT_OF_SCOPE}"] * why.out_of_scope
    lines += [f"  {REVIEW}"] * (why.needs_review and not why.out_of_scope)
    lines += [f"  {UNTESTED}"] * why.untested + [f"  {seen_line(why)}"]
    rest = why.logit - why.bias
    for title, listed in groups(why).items():
        lines += [f"  {title}:"] * bool(listed)
        for each in listed[:_MOST_LINES]:
            note, kind = trust_note(each.concept), _kind(each)
            text = f"{_phrase(each)}{note and f'  [{note}]'}"
            lines.append(f"  {each.contribution:+6.2f}  {kind:7}  {text}")
            rest -= each.contribution
    totals = {"smaller terms": rest} if abs(rest) >= 0.005 else {}
    totals |= {"bias": why.bias, "logit, their sum": why.logit}
    return "\n".join([*lines, "  In all:", *(f"  {v:+6.2f}  {k}" for k, v in totals.items())])


def _kind(evidence: Evidence) -> str:
    return "dynamic" if evidence.concept.is_dynamic else "static"
