"""Models of earlier formats, read as the present one. They predict as they did."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from hybridcbm.encoders.space import has_unit_length, unit
from hybridcbm.method.bank import Concept, ConceptBank, concept_id
from hybridcbm.method.decisions import Decisions, Kept, Removal, Repair, Retired
from hybridcbm.method.model import Fit, Head
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.regions import WIDTH, Layout
from hybridcbm.runtime.formats import Arrays
from hybridcbm.store import records

Json = dict[str, Any]
_SINCE_VERSION_4 = {"group_by": None, "is_multi_label": False, "tiles": 1}


def from_version_3(manifest: Json, groups: Mapping[str, Arrays]) -> tuple[Json, dict[str, Arrays]]:
    """There, each concept was scored on one `view` of a picture, with a probe of that length."""
    arrays, record = dict(groups["model"]), dict(groups["record"])
    config = manifest["config"]
    is_grid = "projection.patch_axes" in arrays and config["regions"] and config["solver"] == "fast"

    def in_one_array(concepts: list[Json], own: dict[str, np.ndarray], prefix: str) -> list[Json]:
        probes = np.split(own[f"{prefix}probes"], own.pop(f"{prefix}probe_lengths").cumsum())[:-1]
        views = [each["view"] for each in concepts]
        looks = [probe for probe, view in zip(probes, views, strict=True) if view == "whole"]
        own[f"{prefix}probes"] = rows = np.array(looks).reshape(-1, manifest["space"]["width"])
        if is_grid:
            # A concept of blocks must pass over the cells that only repeat one.
            kinds = np.array(views, str)[:, None]
            marks = [kinds == "blocks", np.eye(len(views))[:, kinds[:, 0] == "whole"]]
            halves = np.array(list(map(_in_its_half, probes, views))).reshape(-1, 2 * WIDTH)
            own[f"{prefix}probes"] = np.hstack([halves, *marks]).astype(np.float32)
            own[f"{prefix}looks"] = rows
        return [
            {name: value for name, value in each.items() if name != "view"} for each in concepts
        ]

    decisions = deepcopy(manifest["decisions"])
    for kind in ("kept", "removals"):
        for number, each in enumerate(decisions[kind]):
            view, name = each.get("concept", each).pop("view"), f"{kind}{number}.probe"
            if name in record and view != "whole":
                record[name] = _in_its_half(record[name], view)
    for name in (name for name in record if name.endswith(".starts_from")):
        if is_grid and len(record[name]) == WIDTH:
            record[name] = _in_its_half(record[name], "patches")
    new = {
        "layout": "grid without detail" if is_grid else "one region",
        "concepts": in_one_array(manifest["concepts"], arrays, ""),
        "folds": [
            in_one_array(each, record, f"fold{at}.") for at, each in enumerate(manifest["folds"])
        ],
        "decisions": decisions,
        **_SINCE_VERSION_4,
        "scope": manifest["scope"] and [*manifest["scope"], None],
    }
    return manifest | new, {**groups, "model": arrays, "record": record}


def _in_its_half(probe: np.ndarray, view: str) -> np.ndarray:
    if view == "whole":
        return np.zeros(2 * WIDTH, probe.dtype)
    return np.pad(probe, (0, WIDTH) if view == "patches" else (WIDTH, 0))


def from_version_2(manifest: Json, groups: Mapping[str, Arrays]) -> tuple[Json, dict[str, Arrays]]:
    """Version 1 is version 2 without some of its optional fields."""
    old, pictures = groups["model"], groups["pictures"]
    class_ids = tuple(manifest["class_codes"] or manifest["class_names"])
    bank = _bank(manifest, old, groups["phrases"]["candidates"])
    head = Head(old["weights"], old["bias"], old["score_means"])
    concepts, arrays = records.packed_fit(Fit(bank, head, Layout(bank.probes.shape[1], None)))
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
            kept=tuple(Kept.of(bank, index, class_ids, bank.probes.shape[1]) for index in edited),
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
        **_SINCE_VERSION_4,
        # `min_fidelity` was a bound on how far vectors could move, and 0 freed them.
        "config": manifest["config"]
        | {"min_fidelity": manifest["config"].get("min_fidelity") or None},
        "class_ids": class_ids,
        "layout": "one region",
        "scope": manifest["scope"] and [*manifest["scope"], None],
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
    return ConceptBank(tuple(entries.values()), vectors, name_vectors, vectors)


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
