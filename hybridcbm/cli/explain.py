"""`hybridcbm explain`."""

import json
from argparse import Namespace
from contextlib import closing
from dataclasses import replace
from functools import partial

from hybridcbm.budgets import LISTED
from hybridcbm.cli.data import gather_pictures, report_skipped
from hybridcbm.data.readers.listing import Skipped
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture
from hybridcbm.encoders.registry import encoder_for
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import match, some
from hybridcbm.method import wording
from hybridcbm.method.explanation import Evidence, Explanation, explain, sights_of
from hybridcbm.method.trained import Model
from hybridcbm.runtime.progress import ProgressBars, silent
from hybridcbm.store.loading import load_model
from hybridcbm.workbench.evaluation.judges import checker
from hybridcbm.workbench.reports import explanations


def run(arguments: Namespace) -> None:
    if out := arguments.out:
        explanations.require_writable(out)
    model, judge = load_model(arguments.model), checker(arguments.checker, arguments.server)
    versus = None if arguments.versus is None else _class(model, arguments.versus)
    pictures, skipped = gather_pictures(arguments.pictures)

    with closing(ProgressBars()) as bars:
        progress = bars if len(pictures) > LISTED else silent
        embedder = Embedder(encoder_for(model.data.space), progress=progress)
        failures = embedder.readable_pictures(pictures, regions=model.tiles == 1).failures
    skipped += [Skipped(str(pictures[row]), why) for row, why in sorted(failures.items())]
    report_skipped(skipped)
    if not (readable := [each for row, each in enumerate(pictures) if row not in failures]):
        raise HybridCBMError(f"There is no readable picture in {arguments.pictures[0]}.")

    explained, seen = [], sights_of(model, readable, replace(embedder, progress=silent))
    for picture, sight in zip(readable, seen, strict=True):
        opinion = partial(judge.confirms, picture) if judge else None
        explained.append((picture, explain(sight, versus=versus, opinion=opinion)))
    if out:
        explanations.write(out, model, embedder.encoder, explained, skipped)
    if arguments.json:
        listed = [{"picture": str(picture)} | why.to_dict() for picture, why in explained]
        print(json.dumps(listed, indent=2))
    elif out:
        flagged = sum(why.out_of_scope for _, why in explained)
        print(f"Wrote {out}: {len(explained)} pictures, {flagged} of them out of scope")
    else:
        print("\n\n".join(_as_text(model, *pair) for pair in explained))


def _class(model: Model, name: str) -> int:
    for names in (model.data.class_names, model.data.class_codes):
        if (label := match(name, names, "--versus")) is not None:
            return label
    raise HybridCBMError(f"The model has no class {name!r}. It has {some(model.data.class_names)}.")


def _as_text(model: Model, picture: Picture, why: Explanation) -> str:
    rest = why.top_classes[len(why.found) :][:2] if why.found else ()
    others = ", ".join(f"{name} {chance:.0%}" for name, chance in rest)
    lines = [f"{picture}: {wording.answer(why)}" + f" (then {others})" * bool(others)]
    lines += [f"  {remark}" for remark in wording.remarks(why)]
    for each in (why, *why.also_found):
        if each.versus or model.data.is_multi_label:
            lines.append(
                f"  Why {each.class_name}{f', and not {each.versus}' * bool(each.versus)}:"
            )
        lines += _terms(each)
    return "\n".join(lines)


def _terms(why: Explanation) -> list[str]:
    shown = sorted(why.evidence[:LISTED], key=lambda each: -each.contribution)
    lines = list(map(_term, shown))
    if rest := wording.cut_off(why, shown):
        lines.append(f"  And {rest}.")
    return [*lines, f"  {why.bias:+6.2f}  bias", f"  {why.logit:+6.2f}  logit, their sum"]


def _term(evidence: Evidence) -> str:
    notes = [wording.sighting(evidence), wording.trust_note(evidence.concept)]
    if evidence.box and evidence.score > 0:
        notes.append("at {:.2f} {:.2f} {:.2f} {:.2f}".format(*evidence.box))
    text = wording.phrase(evidence)
    if any(notes):
        text += f"  [{', '.join(filter(None, notes))}]"
    return f"  {evidence.contribution:+6.2f}  {evidence.concept.kind:7}  {text}"
