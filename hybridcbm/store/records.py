"""A model's records as JSON and named arrays, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, cast

import numpy as np

from hybridcbm.method.bank import Concept, ConceptBank
from hybridcbm.method.decisions import (
    Answers,
    Decisions,
    Kept,
    Lesson,
    Relabel,
    Removal,
    Repair,
    Retired,
    View,
)
from hybridcbm.method.model import Fit, Head
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.regions import Grid, Layout
from hybridcbm.runtime.formats import Arrays
from hybridcbm.store.earlier_grid import EarlierGrid

Json = dict[str, Any]


def prefixed(prefix: str, arrays: Mapping[str, np.ndarray | None]) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in arrays.items() if array is not None}


def under(prefix: str, arrays: Arrays) -> dict[str, Any]:
    start = f"{prefix}."
    return {name.removeprefix(start): own for name, own in arrays.items() if name.startswith(start)}


def packed_pictures(pictures: FeatureSet) -> dict[str, np.ndarray]:
    """Without what never leaves this machine."""
    columns = vars(pictures).items()
    return {
        name: own for name, own in columns if own is not None and name not in ("files", "notes")
    }


def packed_fit(fit: Fit) -> tuple[list[Json], dict[str, np.ndarray]]:
    bank, layout = fit.bank, fit.layout
    arrays = {"vectors": bank.vectors, "name_vectors": bank.name_vectors, "probes": bank.probes}
    arrays |= vars(fit.head) | ({"looks": layout.looks} if isinstance(layout, EarlierGrid) else {})
    return [dict(vars(concept)) for concept in bank.entries], arrays


def fit_from(concepts: Sequence[Json], arrays: Arrays, layout: Layout) -> Fit:
    entries = tuple(map(concept_from, concepts))
    bank = ConceptBank(entries, arrays["vectors"], arrays["name_vectors"], arrays["probes"])
    if "looks" in arrays and isinstance(layout, Grid):
        layout = EarlierGrid(
            layout.width, layout.reference, layout.projection, looks=arrays["looks"]
        )
    return Fit(bank, Head(arrays["weights"], arrays["bias"], arrays["score_means"]), layout)


def concept_from(fields: Json) -> Concept:
    return Concept(**_with_tuples(fields))


def packed_decisions(decisions: Decisions) -> tuple[Json, dict[str, np.ndarray]]:
    """Each record's arrays are put aside, under its kind and its number."""
    fields: Json = {
        "relabels": list(decisions.relabels.items()),
        "dismissed": decisions.dismissed,
        "retired": decisions.retired,
    }
    arrays: dict[str, np.ndarray] = {}
    if decisions.examples is not None:
        arrays = prefixed("examples", packed_pictures(decisions.examples))
    records = {
        "kept": [vars(each) | {"concept": asdict(each.concept)} for each in decisions.kept],
        "removals": [vars(each) for each in decisions.removals],
        "lessons": [_packed_lesson(each) for each in decisions.lessons],
        "repairs": [_packed_repair(each) for each in decisions.repairs],
    }
    for kind, listed in records.items():
        fields[kind] = []
        for number, record in enumerate(listed):
            own = {name: each for name, each in record.items() if isinstance(each, np.ndarray)}
            arrays |= prefixed(f"{kind}{number}", own)
            fields[kind].append({name: each for name, each in record.items() if name not in own})
    return fields, arrays


def decisions_from(fields: Json, arrays: Arrays) -> Decisions:
    def records(kind: str) -> list[Json]:
        listed = enumerate(fields[kind])
        return [_with_tuples(each) | under(f"{kind}{number}", arrays) for number, each in listed]

    examples = under("examples", arrays)
    return Decisions(
        kept=tuple(map(_kept_from, records("kept"))),
        removals=tuple(Removal(**each) for each in records("removals")),
        lessons=tuple(map(_lesson_from, records("lessons"))),
        examples=FeatureSet(**examples) if examples else None,
        relabels={id: Relabel(*classes) for id, classes in fields["relabels"]},
        repairs=tuple(map(_repair_from, records("repairs"))),
        dismissed=tuple(fields["dismissed"]),
        retired=tuple(
            Retired(text, None if among is None else tuple(among))
            for text, among in fields["retired"]
        ),
    )


def _kept_from(record: Json) -> Kept:
    return Kept(concept_from(record.pop("concept")), **record)


def _packed_lesson(lesson: Lesson) -> Json:
    answers = Answers.of(lesson.answers)
    record = {name: each for name, each in vars(lesson).items() if name != "answers"}
    return record | vars(answers) | {"boxes": list(answers.boxes.items())}


def _lesson_from(record: Json) -> Lesson:
    boxes = {id: tuple(box) for id, box in record.pop("boxes")}
    answers = Answers(record.pop("ids"), record.pop("is_there"), boxes)
    return Lesson(**record, answers=answers)


def _packed_repair(repair: Repair) -> Json:
    record: Json = {"id": repair.id, "description": repair.description}
    record |= prefixed("pictures", packed_pictures(repair.pictures))
    return record | prefixed("ignored", dict(repair.ignored.items()))


def _repair_from(record: Json) -> Repair:
    pictures = FeatureSet(**under("pictures", record))
    ignored = cast(dict[View, np.ndarray], under("ignored", record))
    return Repair(record["id"], record["description"], pictures, ignored)


def _with_tuples(fields: Json) -> Json:
    return {name: tuple(own) if isinstance(own, list) else own for name, own in fields.items()}
