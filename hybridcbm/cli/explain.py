"""`hybridcbm explain`."""

import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from hybridcbm.classifier import HybridCBM
from hybridcbm.explain import Evidence, Explanation, reading, remainder_parts, trust_note
from hybridcbm.images import load_picture


def run(arguments: Namespace) -> None:
    model = HybridCBM.from_pretrained(arguments.model)
    for path in arguments.pictures:  # A bad one should not wait for the encoder to load.
        load_picture(path)
    pairs = list(zip(map(str, arguments.pictures), model.explain(arguments.pictures), strict=True))
    if arguments.json:
        print(json.dumps([_as_json(*pair) for pair in pairs], indent=2))
    else:
        print("\n\n".join(_as_text(*pair) for pair in pairs))


def _as_json(picture: str, why: Explanation) -> dict[str, Any]:
    def flat(evidence: Evidence) -> dict[str, Any]:
        fields = asdict(evidence)
        return fields.pop("concept") | fields | {"is_weak": evidence.concept.is_weak}

    kinds = ("static", "dynamic", "absent")
    listed = {kind: list(map(flat, getattr(why, kind))) for kind in kinds}
    return {"picture": picture} | asdict(why) | listed


def _as_text(picture: str, why: Explanation) -> str:
    others = ", ".join(f"{name} {chance:.0%}" for name, chance in why.top_classes[1:3])
    lines = [f"{picture}: {why.class_name} {why.probability:.0%} (then {others})"]
    for kind, listed in (("static", why.static), ("dynamic", why.dynamic)):
        for each in listed:
            text = f"{reading(each)} {each.concept.text}".strip()
            note = trust_note(each.concept)
            lines.append(f"  {each.contribution:+6.2f}  {kind:7}  {text}{note and f'  [{note}]'}")
    totals = remainder_parts(why) | {"bias": why.bias, "logit, their sum": why.logit}
    return "\n".join(lines + [f"  {value:+6.2f}  {name}" for name, value in totals.items()])
