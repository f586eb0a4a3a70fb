"""Files that a user can open and pass on: explanations, a model's audit, and its concepts.

A page is one HTML file that holds its own pictures, and in which a user's text stays text.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from hybridcbm.data.readers.listing import Skipped
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.pictures import PICTURE_SIDE, Picture, data_url, load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import LISTED, LISTED_IN_A_REPORT
from hybridcbm.method import wording
from hybridcbm.method.accuracy import HeldOut, accuracy_lines, held_out_for_accuracy
from hybridcbm.method.explanation import Evidence, Explanation, crops, cut
from hybridcbm.method.pictures import original_file
from hybridcbm.method.trained import Model
from hybridcbm.runtime import guard
from hybridcbm.workbench.audit import Audit
from hybridcbm.workbench.audit.checks import Illustration
from hybridcbm.workbench.audit.repair import repair_lines
from hybridcbm.workbench.audit.wording import SECTIONS, TITLES, counted, listed, short_name
from hybridcbm.workbench.measuring import mistakes

Explained = Sequence[tuple[Picture, Explanation]]
# The kinds of report. Each replaces only an earlier one of its kind.
EXPLANATIONS, AUDIT, CONCEPTS = "report of explanations", "report of an audit", "page of concepts"
_REASONS, _AGAINST = 5, 2
_TERM_COLUMNS = "concept kind contribution fidelity seen box".split()


def require_writable(path: Path, kind: str) -> None:
    """Fail before the work if this kind of report could not be written there."""
    suffixes = [".csv", ".html"] if kind == EXPLANATIONS else [".html"]
    if path.suffix.lower() not in [*suffixes, ".htm"]:
        raise HybridCBMError(f"A {kind} must end in {' or '.join(suffixes)}, and {path} does not.")
    guard.require_replaceable(path, kind)


def _write_page(path: Path, kind: str, template: str, **values: Any) -> None:
    loader = PackageLoader("hybridcbm.workbench")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    templates.globals["wording"], templates.filters["data_url"] = wording, data_url
    page = templates.get_template(template).render(values)
    with guard.writing(path, kind) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _crops_by_concept(
    model: Model, encoder: Encoder | None, indices: Iterable[int]
) -> dict[int, list[str]]:
    return {
        index: list(map(data_url, crops(model, index, encoder))) for index in sorted({*indices})
    }


def write_concepts(path: Path, model: Model, encoder: Encoder, indices: Sequence[int]) -> None:
    """Write a page of these concepts, each with its crops of the training pictures."""
    shown = _crops_by_concept(model, encoder, indices)
    if not any(shown.values()):
        raise HybridCBMError(
            "The training pictures are not on this machine, so there are no crops."
        )
    _write_page(path, CONCEPTS, "concepts.html", model=model, crops=shown)


def write_explanations(
    path: Path, model: Model, encoder: Encoder, explained: Explained, skipped: Sequence[Skipped]
) -> None:
    """Write a table if the path ends in .csv, and otherwise a page."""
    if path.suffix.lower() == ".csv":
        guard.write_csv(path, EXPLANATIONS, explanation_rows(explained, skipped))
        return
    cards = [_card(*answer) for answer in _by_class(explained)]
    indices = (term.index for card in cards for term, _ in card["reasons"])
    shown = _crops_by_concept(model, encoder, indices)
    names = [(Path(file).name, cause) for file, cause in skipped]
    _write_page(path, EXPLANATIONS, "explanations.html", cards=cards, crops=shown, skipped=names)


def _by_class(explained: Explained) -> Explained:
    """An explanation for each class that is found in a picture, or one that says there is none."""
    return [(picture, why) for picture, whole in explained for why in whole.found or [whole]]


def _terms(why: Explanation) -> tuple[list[Evidence], list[Evidence]]:
    """The largest terms for the class, and the largest against it."""
    if why.out_of_scope:
        return [], []
    reasons = [term for term in why.evidence if term.contribution > 0 and term not in why.absent]
    return reasons[:_REASONS], list(why.against[:_AGAINST])


def _card(picture: Picture, why: Explanation) -> dict[str, Any]:
    """What the `explanation` macro shows. Each reason comes with the crop of its box."""
    image, (reasons, against) = load_picture(picture), _terms(why)
    return {
        "name": Path(str(picture)).name,
        "picture": data_url(image),
        "why": why,
        "reasons": [
            (term, data_url(cut(image, term.box)) if term.box and term.score > 0 else None)
            for term in reasons
        ],
        "against": against,
        "cut_off": "" if why.out_of_scope else wording.cut_off(why, reasons + against),
    }


def explanation_rows(explained: Explained, skipped: Sequence[Skipped]) -> Iterator[list[Any]]:
    """A header, and then a row for each class that is found and for each skipped file."""
    header = "picture class probability out_of_scope second_class second_probability note".split()
    for side, most in (("", _REASONS), ("against_", _AGAINST)):
        header += [f"{side}{key}_{n + 1}" for n in range(most) for key in _TERM_COLUMNS]
    header += ["seen_share", "missing", "against", "needs_review"]
    rows = [_cells(*answer) for answer in _by_class(explained)]
    rows += [{"picture": file, "note": f"Skipped: {cause}."} for file, cause in skipped]
    yield header
    yield from ([row.get(column, "") for column in header] for row in rows)


def _cells(picture: Picture, why: Explanation) -> dict[str, Any]:
    cells = {
        "picture": str(picture),
        "note": " ".join(wording.remarks(why)),
        "out_of_scope": why.out_of_scope,
        "needs_review": why.needs_review,
    }
    if why.out_of_scope:
        return cells | {"class": wording.NONE_OF_THESE}
    for side, terms in zip(("", "against_"), _terms(why), strict=True):
        for n, term in enumerate(terms, 1):
            values = term.to_dict() | {
                "concept": wording.phrase(term),
                "kind": term.concept.kind,
                "contribution": round(term.contribution, 3),
                "box": " ".join(f"{edge:.3f}" for edge in term.box or ()),
            }
            cells |= {f"{side}{key}_{n}": values[key] for key in _TERM_COLUMNS}
    for column, others in (("missing", why.absent), ("against", why.against)):
        texts = (f"{wording.phrase(term)} ({term.contribution:+.2f})" for term in others[:LISTED])
        cells[column] = "; ".join(texts)
    second, chance = next(pair for pair in why.top_classes if pair[0] != why.class_name)
    return cells | {
        "class": why.class_name,
        "probability": round(why.probability, 4),
        "second_class": second,
        "second_probability": round(chance, 4),
        "seen_share": round(why.seen_share, 3),
    }


def write_model_report(
    path: Path,
    name: str | None,
    model: Model,
    found: Audit,
    encoder: Encoder | None = None,
    step: str | None = None,
    repair: Mapping[str, Any] | None = None,
) -> None:
    """Write a page of the model's verdict, findings, mistakes and heaviest concepts.

    Only the last part of `name` is shown, as it may be a folder. `step` says which version of the
    model this is, and `repair` holds the figures of one that was made from it.
    """
    held_out = held_out_for_accuracy(model)
    heaviest = [
        np.argsort(-weights)[: min(_REASONS, (weights > 0).sum())].tolist()
        for weights in model.head.weights
    ]
    encoder = found.study.embedder.encoder if found.study else encoder
    _write_page(
        path,
        AUDIT,
        "model_report.html",
        model=model,
        name=short_name(name or "") or f"A model of {listed(model.data.class_names, 3)}",
        step=step or _history(model),
        accuracy=accuracy_lines(model),
        titles=TITLES,
        sections=SECTIONS,
        findings=found.findings,
        listed=LISTED_IN_A_REPORT,
        illustrations=found.illustrations,
        repair=repair and repair_lines(repair),
        report=held_out and mistakes(held_out),
        mistakes=held_out and _surest_mistakes(held_out),
        heaviest=heaviest,
        crops=_crops_by_concept(model, encoder, chain(*heaviest)),
    )


def _history(model: Model) -> str:
    """Which version of a model this is, going by its pictures and what its user decided."""
    trained = counted(len(model.training_pictures.once_each()), "picture")
    return f"Trained on {trained}. Edits, corrected labels and repairs: {model.decisions.count}"


def _surest_mistakes(held_out: HeldOut) -> list[Illustration]:
    wrong = np.flatnonzero(~held_out.is_right)
    return [
        Illustration(
            load_picture(file, PICTURE_SIDE),
            None,
            ", taken for ".join(held_out.given_and_found(row)),
        )
        for row in wrong[np.argsort(-held_out.confidence[wrong])][:LISTED_IN_A_REPORT]
        if (file := original_file(held_out.pictures, row))
    ]
