"""Explanations of many pictures, as a table or as a page."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from hybridcbm.budgets import LISTED
from hybridcbm.data.readers.listing import Skipped
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.method import wording
from hybridcbm.method.crops import crops, cut
from hybridcbm.method.explanation import Evidence, Explanation
from hybridcbm.method.trained import Model
from hybridcbm.runtime import guard
from hybridcbm.workbench.reports.pages import data_url, write_page

Explained = Sequence[tuple[Picture, Explanation]]
REASONS, _AGAINST = 5, 2
_FIRST_COLUMNS = "picture,class,probability,out_of_scope,second_class,second_probability,note"
_KIND = "report of explanations"
_OF_A_CONCEPT = ("concept", "kind", "contribution", "fidelity")


def require_writable(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".html", ".htm"):
        raise HybridCBMError(f"A report must end in .csv or .html, and {path} does not.")
    guard.require_replaceable(path, _KIND)


def write(
    path: Path, model: Model, encoder: Encoder, explained: Explained, skipped: Sequence[Skipped]
) -> None:
    if path.suffix.lower() == ".csv":
        guard.write_csv(path, _KIND, rows(explained, skipped))
        return
    crops_of, used = crop_finder(model, encoder), dict[int, list[str]]()
    cards = [card(picture, each) for picture, why in explained for each in why.found or [why]]
    for each in cards:
        used |= {evidence.index: crops_of(evidence.index) for evidence, _ in each["reasons"]}
    names = [(Path(file).name, cause) for file, cause in skipped]
    write_page(path, _KIND, "explanations.html", cards=cards, crops=used, skipped=names)


def crop_finder(model: Model, encoder: Encoder | None) -> Callable[[int], list[str]]:
    """From a concept's index to its crops as data addresses. Each is cut only once."""
    return cache(lambda index: [data_url(crop) for crop in crops(model, index, encoder)])


def card(picture: Picture, why: Explanation) -> dict[str, Any]:
    """What the `explanation` macro shows. Each reason comes with the crop of its box."""
    image = load_picture(picture)
    reasons = (
        []
        if why.out_of_scope
        else [each for each in why.evidence if each.contribution > 0][:REASONS]
    )
    against = [] if why.out_of_scope else list(why.against[:_AGAINST])
    return {
        "name": Path(str(picture)).name if not hasattr(picture, "size") else "",
        "picture": data_url(image),
        "why": why,
        "reasons": [
            (each, data_url(cut(image, each.box)) if each.box and each.score > 0 else None)
            for each in reasons
        ],
        "against": against,
        "cut_off": "" if why.out_of_scope else wording.cut_off(why, reasons + against),
    }


def rows(explained: Explained, skipped: Sequence[Skipped]) -> Iterator[list[object]]:
    """`concept_N` are reasons for the class, and `against_concept_N` count against it."""
    numbers = range(1, REASONS + 1)
    header = _FIRST_COLUMNS.split(",") + [f"{name}_{n}" for n in numbers for name in _OF_A_CONCEPT]
    header += [f"against_{name}_{n + 1}" for n in range(_AGAINST) for name in _OF_A_CONCEPT]
    header += ["seen_share", *(f"seen_{n}" for n in numbers), "missing", "against", "needs_review"]
    header += [f"box_{n}" for n in numbers]
    yield list(header)
    for picture, why in ((p, each) for p, whole in explained for each in whole.found or [whole]):
        cells = {"picture": str(picture), "note": " ".join(wording.remarks(why))} | _cells(why)
        yield [cells.get(name, "") for name in header]
    for file, cause in skipped:
        yield [{"picture": file, "note": f"Skipped: {cause}."}.get(name, "") for name in header]


def _cells(why: Explanation) -> dict[str, Any]:
    cells: dict[str, Any] = {"out_of_scope": why.out_of_scope, "needs_review": why.needs_review}
    if why.out_of_scope:
        return cells | {"class": wording.NONE_OF_THESE}
    second, chance = next(each for each in why.top_classes if each[0] != why.class_name)
    cells |= {"class": why.class_name, "probability": round(why.probability, 4)}
    cells |= {"second_class": second, "second_probability": round(chance, 4)}
    reasons = replace(why, top_k=len(why.evidence)).reasons
    for side, listed in (("", reasons[:REASONS]), ("against_", why.against[:_AGAINST])):
        for number, each in enumerate(listed, 1):
            cells |= {f"{side}{name}_{number}": value for name, value in _about(each).items()}
    for name, listed in (("missing", why.absent), ("against", why.against)):
        terms = (f"{wording.phrase(each)} ({each.contribution:+.2f})" for each in listed[:LISTED])
        cells[name] = "; ".join(terms)
    return cells | {"seen_share": round(why.seen_share, 3)}


def _about(evidence: Evidence) -> dict[str, Any]:
    return {
        "concept": wording.phrase(evidence),
        "kind": evidence.concept.kind,
        "contribution": round(evidence.contribution, 3),
        "fidelity": evidence.concept.fidelity,
        "seen": evidence.seen,
        "box": " ".join(f"{edge:.3f}" for edge in evidence.box or ()),
    }
