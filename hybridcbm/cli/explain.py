"""`hybridcbm explain`."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from hybridcbm.cli.data import report_skipped
from hybridcbm.data.readers.listing import Skipped
from hybridcbm.data.readers.trees import is_zip, read_tree
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.encoders.registry import encoder_for
from hybridcbm.errors import HybridCBMError
from hybridcbm.explain.contributions import (
    OUT_OF_SCOPE,
    UNTESTED,
    Evidence,
    Explanation,
    explain,
    reading,
    remainder_parts,
    trust_note,
)
from hybridcbm.runtime.progress import ProgressBars, silent
from hybridcbm.store import checkpoint
from hybridcbm.store.files import require_writable, write_csv
from hybridcbm.ui.report import write_report

_SHOWN, _AGAINST = 5, 2
Explained = list[tuple[Picture, Explanation]]


def run(arguments: Namespace) -> None:
    out = arguments.out
    if out:
        if out.suffix.lower() not in (".csv", ".html", ".htm"):
            raise HybridCBMError(f"--out must end in .csv or .html, and {out} does not.")
        require_writable(out.parent)
    model = checkpoint.load(arguments.model)
    pictures, skipped = _gather(arguments.pictures)
    with closing(ProgressBars()) as bars:
        progress = bars if len(pictures) > 8 else silent
        found = Embedder(encoder_for(model.data.space), progress=progress).readable_pictures(
            pictures
        )
    skipped += [Skipped(str(pictures[row]), why) for row, why in sorted(found.failures.items())]
    report_skipped(skipped)
    explained = [
        (picture, explain(model, found.vectors[row], _SHOWN))
        for row, picture in enumerate(pictures)
        if row not in found.failures
    ]
    if not explained:
        raise HybridCBMError(f"There is no readable picture in {arguments.pictures[0]}.")
    if out:
        rows = [row for row in range(len(pictures)) if row not in found.failures]
        whole = [explain(model, found.vectors[row], len(model.bank)) for row in rows]
        pairs = list(zip([pictures[row] for row in rows], whole, strict=True))
        if out.suffix.lower() == ".csv":
            write_csv(out, _as_rows(pairs, skipped))
        else:
            write_report(out, pairs, skipped)
    if arguments.json:
        listed = [{"picture": str(picture)} | why.to_dict() for picture, why in explained]
        print(json.dumps(listed, indent=2))
    elif out:
        flagged = sum(why.out_of_scope for _, why in explained)
        print(f"Wrote {out}: {len(explained)} pictures, {flagged} of them out of scope")
    else:
        print("\n\n".join(_as_text(*pair) for pair in explained))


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
    sides, fields = (
        (("", 1, _SHOWN), ("against_", -1, _AGAINST)),
        ("concept", "kind", "contribution", "fidelity"),
    )
    numbered = [
        f"{side}{field}_{n}"
        for side, _, count in sides
        for n in range(1, count + 1)
        for field in fields
    ]
    yield [
        *("picture", "class", "probability", "out_of_scope", "second_class", "second_probability"),
        *("note", *numbered),
    ]
    for picture, why in explained:
        second, chance = why.top_classes[1]
        row = [str(picture), why.class_name, round(why.probability, 4), why.out_of_scope]
        row += [second, round(chance, 4), UNTESTED if why.untested else ""]
        ranked = sorted(why.static + why.dynamic, key=lambda each: -abs(each.contribution))
        for _, sign, count in sides:
            own = [each for each in ranked if sign * each.contribution > 0][:count]
            for each in own:
                kind = "dynamic" if each.concept.is_dynamic else "static"
                row += [_phrase(each), kind, round(each.contribution, 3), each.concept.fidelity]
            row += [""] * (count - len(own)) * len(fields)
        yield row
    for file, cause in skipped:
        yield [file, *[""] * 5, f"Skipped: {cause}.", *[""] * len(numbered)]


def _as_text(picture: Picture, why: Explanation) -> str:
    others = ", ".join(f"{name} {chance:.0%}" for name, chance in why.top_classes[1:3])
    lines = [f"{picture}: {why.class_name} {why.probability:.0%} (then {others})"]
    lines += [f"  Out of scope. {OUT_OF_SCOPE}"] * why.out_of_scope + [
        f"  {UNTESTED}"
    ] * why.untested
    for kind, listed in (("static", why.static), ("dynamic", why.dynamic)):
        for each in listed:
            note = trust_note(each.concept)
            text = f"{_phrase(each)}{note and f'  [{note}]'}"
            lines.append(f"  {each.contribution:+6.2f}  {kind:7}  {text}")
    totals = remainder_parts(why) | {"bias": why.bias, "logit, their sum": why.logit}
    return "\n".join(lines + [f"  {value:+6.2f}  {name}" for name, value in totals.items()])
