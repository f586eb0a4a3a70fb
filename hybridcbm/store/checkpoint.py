"""A model as a folder. docs/formats.md describes it."""

import os
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.config import Config
from hybridcbm.model.bank import Concept, ConceptBank
from hybridcbm.model.data import SPLITS, FeatureSet, Phrases, Repairs, TrainingData
from hybridcbm.model.space import EmbeddingSpace, unit
from hybridcbm.model.trained import Head, Model, OutOfScopeCheck
from hybridcbm.store import local_pictures
from hybridcbm.store.formats import Format
from hybridcbm.store.paths import assets_dir
from hybridcbm.store.sources import lasting_name, locate

CHECKPOINT = Format("HybridCBM model", "hybridcbm.json", 2, ("model", "pictures", "phrases"))
BESIDE = "."
"""Stands for the translator of a model that has one in its own folder or repository."""


def save(model: Model, folder: Path) -> None:
    data, bank, scope = model.data, model.bank, model.scope_check
    concepts = [dict(vars(concept)) for concept in bank.entries]
    fields = {
        "space": asdict(data.space),
        "translator": model.translator,
        "config": asdict(model.config),
        "class_names": data.class_names,
        "class_codes": data.class_codes,
        "labels": data.labels,
        "normalises": model.normalises,
        "suggested": data.suggested,
        "banned": data.banned,
        "doubtful": data.doubtful,
        "review_below": model.review_below,
        "scope": scope and [scope.least_to_mean, scope.least_to_name],
        "concepts": concepts,
        "former_texts": [concept.pop("former_text") for concept in concepts],
        "candidates": _pairs(data.candidates),
        "proposals": _pairs(data.proposals),
    }
    groups = {
        "model": {"vectors": bank.vectors, "name_vectors": bank.name_vectors, **vars(model.head)},
        "pictures": {
            f"{split}.{name}": getattr(data.splits[split], name)
            for split in SPLITS
            for name in ("vectors", "labels")
        },
        "phrases": {
            "classes": data.class_vectors,
            "candidates": data.candidates.vectors,
            "proposals": data.proposals.vectors,
        },
    }
    if data.average_phrase is not None:
        groups["phrases"]["average"] = data.average_phrase
    if data.blanks is not None:
        groups["model"]["blanks"] = data.blanks
    if data.repairs:
        groups["model"]["ignored"] = data.repairs.ignored
        groups["pictures"]["altered.vectors"] = data.repairs.pictures.vectors
        groups["pictures"]["altered.labels"] = data.repairs.pictures.labels
    if scope:
        groups["model"]["class_means"] = scope.class_means
    CHECKPOINT.write(folder, fields, groups)
    local_pictures.remember(data, folder)


def load(source: str | os.PathLike[str]) -> Model:
    folder = locate(source, CHECKPOINT)
    with CHECKPOINT.read(folder) as (fields, groups):
        arrays, pictures, phrases = (groups[group] for group in CHECKPOINT.groups)
        data = TrainingData(
            EmbeddingSpace(**fields["space"]),
            tuple(fields["class_names"]),
            phrases["classes"],
            {
                split: FeatureSet(pictures[f"{split}.vectors"], pictures[f"{split}.labels"])
                for split in SPLITS
            },
            _phrases(fields["candidates"], phrases["candidates"]),
            _phrases(fields["proposals"], phrases["proposals"]),
            tuple(fields["class_codes"]),
            tuple(fields["suggested"]),
            tuple(fields["banned"]),
            tuple(fields.get("labels", ())),
            tuple(fields.get("doubtful", ())),
            phrases.get("average"),
        )
        data = replace(data, blanks=arrays.get("blanks", _bundled_blanks(data.space)))
        if "ignored" in arrays:
            altered = FeatureSet(pictures["altered.vectors"], pictures["altered.labels"])
            data = replace(data, repairs=Repairs(altered, arrays["ignored"]))
        former = fields.get("former_texts") or _former_texts(fields, arrays["vectors"], data)
        pairs = zip(fields["concepts"], former, strict=True)
        concepts = tuple(concept_from(each | {"former_text": text}) for each, text in pairs)
        bank = ConceptBank(concepts, arrays["vectors"], arrays["name_vectors"])
        head = Head(arrays["weights"], arrays["bias"], arrays["score_means"])
        scope = (
            OutOfScopeCheck(arrays["class_means"], *fields["scope"]) if fields["scope"] else None
        )
        translator = fields["translator"]
        if translator == BESIDE:
            translator = lasting_name(source, folder, pinned=True)
        data = local_pictures.recall(data, folder)
        normalises = fields.get("normalises", data.is_normalised)
        config, review_below = Config(**fields["config"]), fields.get("review_below")
        return Model(data, config, bank, head, translator, scope, normalises, review_below)


@cache
def _bundled_blanks(space: EmbeddingSpace) -> np.ndarray | None:
    """For a model that was saved without its own."""
    with CHECKPOINT.read(assets_dir() / "cifar10") as (fields, groups):
        is_same = space.matches(EmbeddingSpace(**fields["space"]))
        return groups["model"].get("blanks") if is_same else None


def concept_from(fields: dict[str, Any]) -> Concept:
    lists: dict[str, Any] = {name: tuple(fields[name]) for name in ("classes", "other_names")}
    return Concept(**fields | lists)


def _former_texts(fields: dict[str, Any], vectors: np.ndarray, data: TrainingData) -> list[Any]:
    """For files without that list: a renamed static concept still has its phrase's vector."""
    return [
        data.candidates.texts[int((unit(data.candidates.vectors) @ vector).argmax())]
        if (each["edit"], each["origin"]) == ("renamed", "phrase")
        else None
        for each, vector in zip(fields["concepts"], vectors, strict=True)
    ]


def _pairs(phrases: Phrases) -> list[tuple[str, tuple[int, ...]]]:
    return list(zip(phrases.texts, phrases.classes, strict=True))


def _phrases(pairs: list[tuple[str, list[int]]], vectors: np.ndarray) -> Phrases:
    texts = tuple(text for text, _ in pairs)
    return Phrases(texts, vectors, tuple(tuple(classes) for _, classes in pairs))
