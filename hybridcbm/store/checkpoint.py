"""A model as a folder. docs/formats.md describes it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.config import Config
from hybridcbm.encoders.space import EmbeddingSpace, Phrases, Reference
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.data import SPLITS, TrainingData
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.regions import Grid, Layout, Projection
from hybridcbm.method.scope import Scope
from hybridcbm.method.trained import Fold, Model
from hybridcbm.runtime.formats import Arrays, Format
from hybridcbm.runtime.sources import lasting_name, locate
from hybridcbm.store import local_pictures, migrations, records
from hybridcbm.store.consistency import require_consistent
from hybridcbm.store.records import prefixed, under

CHECKPOINT = Format(
    "HybridCBM model", "hybridcbm.json", 4, ("model", "pictures", "phrases", "record")
)
BESIDE = "."
"""Stands for the translator of a model that has one in its own folder or repository."""
_LISTS = ("class_names", "class_codes", "class_ids", "labels", "suggested", "doubtful")


def save(model: Model, folder: Path) -> None:
    data = model.data
    concepts, fit_arrays = records.packed_fit(model.fit)
    decisions, record = records.packed_decisions(model.decisions)
    folds = []
    for number, fold in enumerate(model.folds):
        its_concepts, its_arrays = records.packed_fit(fold.fit)
        folds.append(its_concepts)
        record |= prefixed(f"fold{number}", its_arrays | {"held_out": fold.held_out})
    manifest = {
        "space": asdict(data.space),
        "translator": model.translator,
        "config": asdict(model.config),
        **{name: getattr(data, name) for name in _LISTS},
        "is_of_thumbnails": data.is_of_thumbnails,
        "is_public": data.is_public,
        "group_by": data.group_by,
        "is_multi_label": data.is_multi_label,
        "tiles": data.tiles,
        "normalises": model.normalises,
        "review_below": model.review_below,
        "scope": model.scope
        and [model.scope.least_to_mean, model.scope.least_to_name, model.scope.least_evidence],
        "layout": model.layout.name,
        "measured": model.measured,
        "concepts": concepts,
        "folds": folds,
        "decisions": decisions,
        "candidates": list(zip(data.candidates.texts, data.candidates.classes, strict=True)),
        "proposals": list(zip(data.proposals.texts, data.proposals.classes, strict=True)),
    }
    groups = {
        "model": fit_arrays | _other_arrays(model),
        "pictures": _picture_arrays(data),
        "phrases": _phrase_arrays(data),
        "record": record,
    }
    CHECKPOINT.require_replaceable(folder)
    with local_pictures.remembering(data, folder):
        CHECKPOINT.write(folder, manifest, groups)


def require_replaceable(folder: Path, *successors: Model) -> None:
    """Refuse to lose a user's edits: those of the model in `folder` that no successor holds."""
    CHECKPOINT.require_replaceable(folder)
    if not CHECKPOINT.is_in(folder) or not (folder / CHECKPOINT.manifest).stat().st_size:
        return
    lost = load(folder).decisions.marks.difference(*(each.decisions.marks for each in successors))
    if lost:
        raise HybridCBMError(
            f"The model in {folder} holds edits of yours that would be lost, so it is left as it "
            "is. Start from that model, choose another --out, or delete it."
        )


def load(source: str | os.PathLike[str]) -> Model:
    """As it was stored. `loading.load_model` also fills in what an earlier format lacks."""
    return load_with_version(source)[0]


def load_with_version(source: str | os.PathLike[str]) -> tuple[Model, int]:
    folder = locate(source, CHECKPOINT)
    with CHECKPOINT.read(folder) as (manifest, groups):
        if (version := manifest["version"]) < CHECKPOINT.version:
            migrate = migrations.from_version_3 if version == 3 else migrations.from_version_2
            manifest, groups = migrate(manifest, groups)
        data, config = _data(manifest, groups), Config(**manifest["config"])
        layout = _layout(manifest["layout"], data, config)
        fit = records.fit_from(manifest["concepts"], groups["model"], layout)
        translator = manifest["translator"]
        if translator == BESIDE:
            translator = lasting_name(source, folder, pinned=True)
        model = Model(
            data=local_pictures.recall(data, folder),
            config=config,
            bank=fit.bank,
            head=fit.head,
            layout=fit.layout,
            translator=translator,
            scope=_scope(manifest["scope"], groups["model"]),
            normalises=manifest["normalises"],
            review_below=manifest["review_below"],
            decisions=records.decisions_from(manifest["decisions"], groups["record"]),
            folds=_folds(manifest["folds"], groups["record"], layout),
            measured=manifest["measured"],
        )
        require_consistent(model)
        return model, version


def _other_arrays(model: Model) -> dict[str, np.ndarray]:
    """What predicting needs besides the concepts and the head."""
    data, scope = model.data, model.scope
    arrays = {} if data.blanks is None else {"blanks": data.blanks}
    if scope:
        arrays |= prefixed("scope", {"class_means": scope.class_means, "centre": scope.centre})
    axes = vars(data.projection) | {"tiles": None} if data.projection else {}
    return arrays | prefixed("projection", axes)


def _picture_arrays(data: TrainingData) -> dict[str, np.ndarray]:
    """Every model without pictures has the same empty file, which a push can tell by its name."""
    arrays: dict[str, np.ndarray] = {}
    for split in SPLITS if data.has_pictures else ():
        arrays |= prefixed(split, records.packed_pictures(data.splits[split]))
    return arrays | prefixed("others", records.packed_pictures(data.others) if data.others else {})


def _phrase_arrays(data: TrainingData) -> dict[str, np.ndarray]:
    return {
        "classes": data.class_vectors,
        "candidates": data.candidates.vectors,
        "proposals": data.proposals.vectors,
        **prefixed("reference", asdict(data.reference) if data.reference else {}),
    }


def _data(manifest: Mapping[str, Any], groups: Mapping[str, Arrays]) -> TrainingData:
    def phrases(name: str) -> Phrases:
        texts = tuple(text for text, _ in manifest[name])
        classes = tuple(tuple(labels) for _, labels in manifest[name])
        return Phrases(texts, groups["phrases"][name], classes)

    def pictures(split: str) -> FeatureSet:
        if groups["pictures"]:
            return FeatureSet(**under(split, groups["pictures"]))
        return FeatureSet(groups["phrases"]["classes"][:0], np.zeros(0, np.int64))

    reference = under("reference", groups["phrases"])
    projection, tiles = under("projection", groups["model"]), manifest["tiles"]
    return TrainingData(
        space=EmbeddingSpace(**manifest["space"]),
        class_vectors=groups["phrases"]["classes"],
        splits={split: pictures(split) for split in SPLITS},
        candidates=phrases("candidates"),
        proposals=phrases("proposals"),
        blanks=groups["model"].get("blanks"),
        reference=Reference(**reference) if reference else None,
        projection=Projection(**projection, tiles=tiles) if projection else None,
        is_of_thumbnails=manifest["is_of_thumbnails"],
        is_public=manifest["is_public"],
        others=pictures("others") if "others.ids" in groups["pictures"] else None,
        group_by=manifest["group_by"],
        is_multi_label=manifest["is_multi_label"],
        **{name: tuple(manifest[name]) for name in _LISTS},
    )


def _scope(thresholds: Sequence[Any] | None, arrays: Arrays) -> Scope | None:
    if thresholds is None:
        return None
    to_mean, to_name, evidence = thresholds
    return Scope(arrays["scope.class_means"], to_mean, to_name, arrays["scope.centre"], evidence)


def _layout(name: str, data: TrainingData, config: Config) -> Layout:
    layout = data.layout(replace(config, regions=name != "one region"))
    return replace(layout, by_detail=name == "grid") if isinstance(layout, Grid) else layout


def _folds(concepts_by_fold: Sequence[Any], record: Arrays, layout: Layout) -> tuple[Fold, ...]:
    folds = []
    for number, concepts in enumerate(concepts_by_fold):
        arrays = under(f"fold{number}", record)
        folds.append(Fold(arrays["held_out"], records.fit_from(concepts, arrays, layout)))
    return tuple(folds)
