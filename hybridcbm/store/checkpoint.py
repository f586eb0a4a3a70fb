"""A model as a folder. docs/formats.md describes it."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.config import Config
from hybridcbm.model.data import SPLITS, Phrases, Reference, TrainingData
from hybridcbm.model.regions import Projection
from hybridcbm.model.scope import Scope
from hybridcbm.model.space import EmbeddingSpace
from hybridcbm.model.trained import Fold, Model
from hybridcbm.store import local_pictures, migrations, records
from hybridcbm.store.formats import Arrays, Format
from hybridcbm.store.records import prefixed, under
from hybridcbm.store.sources import lasting_name, locate

CHECKPOINT = Format(
    "HybridCBM model", "hybridcbm.json", 3, ("model", "pictures", "phrases", "record")
)
BESIDE = "."
"""Stands for the translator of a model that has one in its own folder or repository."""
_LISTS = ("class_names", "class_codes", "class_ids", "labels", "suggested", "doubtful")


def save(model: Model, folder: Path) -> None:
    data, scope = model.data, model.scope
    concepts, own = records.packed_fit(model.fit)
    decisions, record = records.packed_decisions(model.decisions)
    folds = []
    for at, fold in enumerate(model.folds):
        its_concepts, arrays = records.packed_fit(fold.fit)
        folds.append(its_concepts)
        record |= prefixed(f"fold{at}", arrays | {"held_out": fold.held_out})
    manifest = {
        "space": asdict(data.space),
        "translator": model.translator,
        "config": asdict(model.config),
        **{name: getattr(data, name) for name in _LISTS},
        "is_of_thumbnails": data.is_of_thumbnails,
        "is_public": data.is_public,
        "normalises": model.normalises,
        "review_below": model.review_below,
        "scope": scope and [scope.least_to_mean, scope.least_to_name],
        "measured": model.measured,
        "concepts": concepts,
        "folds": folds,
        "decisions": decisions,
        "candidates": list(zip(data.candidates.texts, data.candidates.classes, strict=True)),
        "proposals": list(zip(data.proposals.texts, data.proposals.classes, strict=True)),
    }
    own |= prefixed(
        "scope", {"class_means": scope.class_means, "centre": scope.centre} if scope else {}
    )
    own |= prefixed("projection", vars(data.projection) if data.projection else {})
    own |= {} if data.blanks is None else {"blanks": data.blanks}
    phrases = {
        "classes": data.class_vectors,
        "candidates": data.candidates.vectors,
        "proposals": data.proposals.vectors,
    }
    phrases |= prefixed("reference", vars(data.reference) if data.reference else {})
    pictures: dict[str, np.ndarray] = {}
    for split in SPLITS:
        pictures |= prefixed(split, records.packed_pictures(data.splits[split]))
    CHECKPOINT.write(
        folder, manifest, {"model": own, "pictures": pictures, "phrases": phrases, "record": record}
    )
    local_pictures.remember(data, folder)


def load(source: str | os.PathLike[str]) -> Model:
    folder = locate(source, CHECKPOINT)
    with CHECKPOINT.read(folder) as (manifest, groups):
        if manifest["version"] < CHECKPOINT.version:
            manifest, groups = migrations.from_version_2(manifest, groups)
        own, record = groups["model"], groups["record"]
        folds = (
            Fold(
                record[f"fold{at}.held_out"], records.fit_from(concepts, under(f"fold{at}", record))
            )
            for at, concepts in enumerate(manifest["folds"])
        )
        scope = None
        if manifest["scope"]:
            least_to_mean, least_to_name = manifest["scope"]
            scope = Scope(
                own["scope.class_means"], least_to_mean, least_to_name, own["scope.centre"]
            )
        translator = manifest["translator"]
        return Model(
            local_pictures.recall(_data(manifest, groups), folder),
            Config(**manifest["config"]),
            *records.fit_from(manifest["concepts"], own),
            lasting_name(source, folder, pinned=True) if translator == BESIDE else translator,
            scope,
            manifest["normalises"],
            manifest["review_below"],
            records.decisions_from(manifest["decisions"], record),
            tuple(folds),
            manifest["measured"],
        )


def _data(manifest: Mapping[str, Any], groups: Mapping[str, Arrays]) -> TrainingData:
    def phrases(name: str) -> Phrases:
        texts = tuple(text for text, _ in manifest[name])
        return Phrases(
            texts, groups["phrases"][name], tuple(tuple(own) for _, own in manifest[name])
        )

    reference, projection = (
        under("reference", groups["phrases"]),
        under("projection", groups["model"]),
    )
    return TrainingData(
        space=EmbeddingSpace(**manifest["space"]),
        class_vectors=groups["phrases"]["classes"],
        splits={split: records.pictures_from(under(split, groups["pictures"])) for split in SPLITS},
        candidates=phrases("candidates"),
        proposals=phrases("proposals"),
        blanks=groups["model"].get("blanks"),
        reference=Reference(**reference) if reference else None,
        projection=Projection(**projection) if projection else None,
        is_of_thumbnails=manifest["is_of_thumbnails"],
        is_public=manifest["is_public"],
        **{name: tuple(manifest[name]) for name in _LISTS},
    )
