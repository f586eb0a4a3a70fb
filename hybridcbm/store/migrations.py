"""Models of earlier formats, read as the present one. They predict as they did."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hybridcbm.model.bank import Concept, ConceptBank, concept_id
from hybridcbm.model.decisions import Decisions, Kept, Removal, Repair
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.space import has_unit_length, unit
from hybridcbm.model.trained import Fit, Head
from hybridcbm.store import records
from hybridcbm.store.formats import Arrays

Json = dict[str, Any]


def from_version_2(manifest: Json, groups: Mapping[str, Arrays]) -> tuple[Json, dict[str, Arrays]]:
    """Version 1 is version 2 without some of its optional fields."""
    own, pictures = groups["model"], groups["pictures"]
    class_ids = tuple(manifest["class_codes"] or manifest["class_names"])
    bank = _bank(manifest, own, groups["phrases"]["candidates"])
    concepts, arrays = records.packed_fit(
        Fit(bank, Head(own["weights"], own["bias"], own["score_means"]))
    )
    if manifest["scope"]:
        centre = np.zeros(bank.vectors.shape[1], np.float32)
        arrays |= {"scope.class_means": own["class_means"], "scope.centre": centre}
    if "blanks" in own:
        arrays["blanks"] = own["blanks"]

    repairs = []
    if "ignored" in own:
        altered = FeatureSet(pictures["altered.vectors"], pictures["altered.labels"])
        repairs.append(
            Repair("earlier", "earlier repairs", altered, {"whole": own["ignored"]}, class_ids)
        )
    decisions, record = records.packed_decisions(
        Decisions(
            kept=tuple(
                Kept.of(bank, at, class_ids) for at, each in enumerate(bank.entries) if each.edit
            ),
            removals=(Removal(tuple(manifest["banned"]), ()),) * bool(manifest["banned"]),
            repairs=tuple(repairs),
        )
    )
    train = pictures["train.vectors"][:50]
    usual = {"labels": (), "doubtful": (), "review_below": None}
    usual |= {"normalises": len(train) > 0 and bool(has_unit_length(train).all())}
    # `min_fidelity` was a bound on how far vectors could move, and 0 freed them.
    config = manifest["config"] | {"min_fidelity": manifest["config"].get("min_fidelity") or None}
    new = {"concepts": concepts, "decisions": decisions, "config": config, "class_ids": class_ids}
    new |= {"folds": [], "measured": {}, "is_of_thumbnails": False, "is_public": False}
    return usual | manifest | new, {**groups, "model": arrays, "record": record}


def _bank(manifest: Json, own: Arrays, candidate_vectors: np.ndarray) -> ConceptBank:
    vectors, name_vectors = own["vectors"], own["name_vectors"].copy()
    former_texts = manifest.get("former_texts") or [None] * len(vectors)
    entries: list[Concept] = []
    for at, (fields, former) in enumerate(zip(manifest["concepts"], former_texts, strict=True)):
        concept = replace(records.concept_from(fields), former_text=former)
        if concept.is_unnamed:  # Its nearest phrase was kept as its former text.
            concept = replace(concept, other_names=(former,) if former else (), former_text=None)
        elif concept.edit == "renamed" and concept.origin == "phrase" and not former:
            nearest = int((unit(candidate_vectors) @ vectors[at]).argmax())
            concept = replace(concept, former_text=manifest["candidates"][nearest][0])
        if concept.edit == "renamed" and concept.fidelity is None:
            name_vectors[at] = 0  # The new name may never have been embedded.
        id = concept_id("phrase", concept.former_text or concept.text)
        if concept.is_dynamic or id in (each.id for each in entries):
            id = concept_id(f"learned{at}", vectors[at])
        entries.append(replace(concept, id=id))
    return ConceptBank(tuple(entries), vectors, name_vectors, tuple(vectors))
