"""Models of earlier formats, read as the present one. They predict as they did."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hybridcbm.model.bank import Concept, ConceptBank, concept_id
from hybridcbm.model.decisions import Decisions, Kept, Removal, Repair, Retired
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.space import has_unit_length, unit
from hybridcbm.model.trained import Fit, Head
from hybridcbm.store import records
from hybridcbm.store.formats import Arrays

Json = dict[str, Any]


def from_version_2(manifest: Json, groups: Mapping[str, Arrays]) -> tuple[Json, dict[str, Arrays]]:
    """Version 1 is version 2 without some of its optional fields."""
    old, pictures = groups["model"], groups["pictures"]
    class_ids = tuple(manifest["class_codes"] or manifest["class_names"])
    bank = _bank(manifest, old, groups["phrases"]["candidates"])
    head = Head(old["weights"], old["bias"], old["score_means"])
    concepts, arrays = records.packed_fit(Fit(bank, head))
    if manifest["scope"]:
        centre = np.zeros(bank.vectors.shape[1], np.float32)
        arrays |= {"scope.class_means": old["class_means"], "scope.centre": centre}
    if "blanks" in old:
        arrays["blanks"] = old["blanks"]

    edited = [index for index, concept in enumerate(bank.entries) if concept.edit]
    replaced = [replace(each, text=each.former_text) for each in bank.entries if each.former_text]
    retired = [Retired.of(each, bank, class_ids) for each in replaced]
    decisions, record = records.packed_decisions(
        Decisions(
            kept=tuple(Kept.of(bank, index, class_ids) for index in edited),
            removals=tuple(Removal("", text) for text in manifest["banned"]),
            retired=(*map(Retired, manifest["banned"]), *retired),
            repairs=(_repair(old["ignored"], pictures),) if "ignored" in old else (),
        )
    )
    train = pictures["train.vectors"][:1]
    optional = {
        "labels": (),
        "doubtful": (),
        "review_below": None,
        "normalises": len(train) > 0 and bool(has_unit_length(train).all()),
    }
    new = {
        "concepts": concepts,
        "decisions": decisions,
        # `min_fidelity` was a bound on how far vectors could move, and 0 freed them.
        "config": manifest["config"]
        | {"min_fidelity": manifest["config"].get("min_fidelity") or None},
        "class_ids": class_ids,
        "folds": [],
        "measured": {},
        "is_of_thumbnails": False,
        "is_public": False,
    }
    return optional | manifest | new, {**groups, "model": arrays, "record": record}


def _bank(manifest: Json, arrays: Arrays, candidate_vectors: np.ndarray) -> ConceptBank:
    vectors, name_vectors = arrays["vectors"], arrays["name_vectors"].copy()
    former_texts = manifest.get("former_texts") or [None] * len(vectors)
    entries: dict[str, Concept] = {}
    for index, (fields, former) in enumerate(zip(manifest["concepts"], former_texts, strict=True)):
        concept = _with_former_text(records.concept_from(fields), former)
        if concept.edit == "renamed" and concept.origin == "phrase" and not former:
            nearest = int((unit(candidate_vectors) @ vectors[index]).argmax())
            concept = replace(concept, former_text=manifest["candidates"][nearest][0])
        if fields["edit"] == "renamed" and concept.fidelity is None:
            name_vectors[index] = 0  # The new name may never have been embedded.
        id = concept_id(
            "added" if concept.edit == "added" else "phrase", concept.former_text or concept.text
        )
        if concept.is_dynamic or id in entries:
            id = concept_id(f"learned{index}", vectors[index])
        entries[id] = replace(concept, id=id)
    return ConceptBank(tuple(entries.values()), vectors, name_vectors, tuple(vectors))


def _with_former_text(concept: Concept, former: str | None) -> Concept:
    if former in (None, concept.text):
        return concept
    if concept.is_unnamed:  # Its nearest phrase was kept as its former text.
        return replace(concept, other_names=(str(former),))
    # Grounding cleared the mark of a rename, but left the name that it had replaced.
    return replace(concept, former_text=former, edit="renamed")


def _repair(ignored: np.ndarray, pictures: Arrays) -> Repair:
    """Each altered picture is taken to come from the training picture of its class most like it.

    It then goes wherever that picture goes, so a fold never learns from what it holds out.
    """
    train = FeatureSet(pictures["train.vectors"], pictures["train.labels"])
    altered = FeatureSet(pictures["altered.vectors"], pictures["altered.labels"])
    ids = altered.ids.copy()
    for label in np.intersect1d(altered.labels, train.labels):
        originals, is_own = train.take(train.labels == label), altered.labels == label
        rows = altered.vectors[is_own].astype(np.float32)
        likeness = (rows - rows @ ignored.T @ ignored) @ unit(originals.vectors).T
        ids[is_own] = originals.ids[likeness.argmax(1)]
    altered = replace(altered, ids=ids, groups=ids)
    return Repair("earlier", "the repairs of an earlier release", altered, {"whole": ignored})
