"""A model's records as JSON and named arrays, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from hybridcbm.model.bank import Concept, ConceptBank
from hybridcbm.model.decisions import Answer, Decisions, Kept, Lesson, Relabel, Removal, Repair
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.trained import Fit, Head
from hybridcbm.store.formats import Arrays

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


def pictures_from(arrays: Mapping[str, Any]) -> FeatureSet:
    return FeatureSet(**arrays)


def packed_fit(fit: Fit) -> tuple[list[Json], dict[str, np.ndarray]]:
    """Probes differ in length with their view, so they lie end to end."""
    bank = fit.bank
    arrays = {"vectors": bank.vectors, "name_vectors": bank.name_vectors, **vars(fit.head)}
    arrays["probes"] = np.concatenate([np.zeros(0, np.float16), *bank.probes])
    arrays["probe_lengths"] = np.array([len(probe) for probe in bank.probes], np.int64)
    return [dict(vars(concept)) for concept in bank.entries], arrays


def fit_from(concepts: Sequence[Json], arrays: Arrays) -> Fit:
    probes = np.split(arrays["probes"], arrays["probe_lengths"].cumsum())[:-1]
    entries = tuple(map(concept_from, concepts))
    bank = ConceptBank(entries, arrays["vectors"], arrays["name_vectors"], tuple(probes))
    return Fit(bank, Head(arrays["weights"], arrays["bias"], arrays["score_means"]))


def concept_from(fields: Json) -> Concept:
    return Concept(**_with_tuples(fields))


def packed_decisions(decisions: Decisions) -> tuple[Json, dict[str, np.ndarray]]:
    arrays: dict[str, np.ndarray] = {}

    def packed(name: str, own: Json) -> Json:
        """Its arrays are put aside, under this name."""
        arrays.update(prefixed(name, {k: v for k, v in own.items() if isinstance(v, np.ndarray)}))
        return {k: v for k, v in own.items() if not isinstance(v, np.ndarray)}

    kept = [vars(each) | {"concept": asdict(each.concept)} for each in decisions.kept]
    lessons = [vars(each) | {"answers": list(each.answers.items())} for each in decisions.lessons]
    repairs = [
        {"id": each.id, "description": each.description, "class_ids": each.class_ids}
        | prefixed("pictures", packed_pictures(each.pictures))
        | prefixed("ignored", dict(each.ignored.items()))
        for each in decisions.repairs
    ]
    lists = {
        "kept": kept,
        "removals": map(vars, decisions.removals),
        "lessons": lessons,
        "repairs": repairs,
    }
    fields: Json = {
        kind: [packed(f"{kind}{at}", own) for at, own in enumerate(each)]
        for kind, each in lists.items()
    }
    if decisions.examples is not None:
        arrays |= prefixed("examples", packed_pictures(decisions.examples))
    return fields | {
        "relabels": list(decisions.relabels.items()),
        "dismissed": decisions.dismissed,
    }, arrays


def decisions_from(fields: Json, arrays: Arrays) -> Decisions:
    def each_of(kind: str) -> list[Json]:
        return [
            _with_tuples(own) | under(f"{kind}{at}", arrays) for at, own in enumerate(fields[kind])
        ]

    def answers(pairs: Sequence[Any]) -> dict[int, Answer]:
        return {id: Answer(is_there, box and tuple(box)) for id, (is_there, box) in pairs}

    def repair(own: Json) -> Repair:
        pictures, ignored = pictures_from(under("pictures", own)), under("ignored", own)
        return Repair(own["id"], own["description"], pictures, ignored, own["class_ids"])  # type: ignore[arg-type]

    examples = under("examples", arrays)
    return Decisions(
        kept=tuple(
            Kept(**own | {"concept": concept_from(own["concept"])}) for own in each_of("kept")
        ),
        removals=tuple(Removal(**own) for own in each_of("removals")),
        lessons=tuple(
            Lesson(**own | {"answers": answers(own["answers"])}) for own in each_of("lessons")
        ),
        examples=pictures_from(examples) if examples else None,
        relabels={id: Relabel(*classes) for id, classes in fields["relabels"]},
        repairs=tuple(map(repair, each_of("repairs"))),
        dismissed=tuple(fields["dismissed"]),
    )


def _with_tuples(fields: Json) -> Json:
    return {name: tuple(own) if isinstance(own, list) else own for name, own in fields.items()}
