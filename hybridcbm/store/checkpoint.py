"""A model as a folder, which docs/formats.md describes.

The manifest holds the model's records without their arrays, and the tensor files hold the arrays
by their dotted paths. Loading puts the two together, and pydantic checks the result. No array is
copied either way.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass, replace
from functools import cache, reduce
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from hybridcbm.config import Config
from hybridcbm.data.readers.trees import is_zip, read_tree
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.data import SPLITS, TrainingData
from hybridcbm.method.model import Fit
from hybridcbm.method.pictures import object_array
from hybridcbm.method.regions import Grid, Layout
from hybridcbm.method.trained import Model
from hybridcbm.runtime.files import replacing
from hybridcbm.runtime.formats import Arrays
from hybridcbm.runtime.rows import Rows
from hybridcbm.runtime.sources import lasting_name, locate
from hybridcbm.store import CHECKPOINT, migrations

BESIDE = "."
"""Stands for the translator of a model that has one in its own folder or repository."""
PICTURE_LIST, _NEXT_LIST = "local-pictures.json", ".local-pictures-*.next"

# The fields that the manifest holds under their own names.
_OF_THE_DATA = (
    "space class_names class_codes class_ids labels suggested doubtful is_of_thumbnails is_public "
    "group_by is_multi_label"
).split()
_OF_THE_MODEL = "config translator normalises review_below measured".split()
_THRESHOLDS = "least_to_mean least_to_name least_evidence".split()
# The lists of decisions whose records have arrays.
_NUMBERED = "kept removals lessons repairs".split()

Tree = dict[str, Any]


def save(model: Model, folder: Path) -> None:
    """Write the model. A save that is cut short leaves the earlier one."""
    data = model.data
    lessons = [
        vars(lesson) | vars(lesson.answers) | {"answers": None}
        for lesson in model.decisions.lessons
    ]
    decisions = vars(model.decisions) | {"lessons": lessons}
    manifest = {
        **_pick(vars(data), _OF_THE_DATA),
        **_pick(vars(model), _OF_THE_MODEL),
        "tiles": data.tiles,
        "layout": model.layout.name,
        "scope": model.scope and [getattr(model.scope, name) for name in _THRESHOLDS],
        "concepts": model.bank.entries,
        "folds": [fit.bank.entries for _, fit in model.folds],
        "decisions": decisions,
    }
    phrases = {"classes": data.class_vectors, "reference": data.reference}
    for name in ("candidates", "proposals"):
        listed = getattr(data, name)
        manifest[name] = list(zip(listed.texts, listed.classes, strict=True))
        phrases[name] = listed.vectors
    record = {"examples": decisions["examples"], "left_behind": data.left_behind}
    for kind in _NUMBERED:
        record |= {f"{kind}{number}": entry for number, entry in enumerate(decisions[kind])}
    for number, (held_out, fit) in enumerate(model.folds):
        record[f"fold{number}"] = _fit_arrays(fit) | {"held_out": held_out}
    groups = {
        "model": _fit_arrays(model.fit)
        | {"scope": model.scope, "blanks": data.blanks, "projection": data.projection},
        # Every model without pictures has the same empty file, which a push can tell by its name.
        "pictures": {**data.splits, "others": data.others or None} if data.has_pictures else {},
        "phrases": phrases,
        "record": record,
    }
    CHECKPOINT.require_replaceable(folder)
    with _listing_pictures(data, folder):
        CHECKPOINT.write(
            folder,
            to_jsonable_python(manifest, fallback=_no_array),
            {name: dict(_flatten(tree)) for name, tree in groups.items()},
        )


def require_replaceable(folder: Path, *successors: Model) -> None:
    """Refuse to lose a user's edits: those of the model in `folder` that no successor holds."""
    CHECKPOINT.require_replaceable(folder)
    if not CHECKPOINT.is_in(folder) or not (folder / CHECKPOINT.manifest).stat().st_size:
        return
    if load_model(folder).decisions.marks.difference(*(new.decisions.marks for new in successors)):
        raise HybridCBMError(
            f"The model in {folder} holds edits of yours that would be lost, so it is kept.",
            advice="Start from that model, choose another --out, or delete it.",
        )


def load_model(source: str | os.PathLike[str]) -> Model:
    """The model of any format at a bundled name, a folder, a zip from the app, or a Hub id."""
    folder = locate(source, CHECKPOINT)
    with CHECKPOINT.read(folder) as (manifest, groups):
        arrays = {name: _nest(groups.get(name, {})) for name in CHECKPOINT.groups}
        if manifest["version"] < CHECKPOINT.version:
            migrations.upgrade(manifest, arrays)
        if manifest["translator"] == BESIDE:
            manifest["translator"] = lasting_name(source, folder, pinned=True)
        data = _with_listed_pictures(_read_data(manifest, arrays), folder)
        model = _read_model(manifest, arrays, data)
        _require_consistent(model)
    if manifest["version"] < 3:
        return migrations.complete(model, load_model("cifar10").data)
    return model


def _read_data(manifest: Tree, arrays: Tree) -> TrainingData:
    own, pictures, phrases = arrays["model"], arrays["pictures"], arrays["phrases"]
    nothing = {"vectors": phrases["classes"][:0], "labels": np.zeros(0, np.int64)}
    data = _pick(manifest, _OF_THE_DATA)
    for name in ("candidates", "proposals"):
        texts, classes = zip(*manifest[name], strict=True) if manifest[name] else ((), ())
        data[name] = {"texts": texts, "classes": classes, "vectors": phrases[name]}
    tiles = _pick(manifest, ["tiles"])
    return _validate(
        TrainingData,
        **data,
        class_vectors=phrases["classes"],
        reference=phrases.get("reference"),
        splits={name: pictures.get(name, nothing) for name in SPLITS},
        others=pictures.get("others"),
        blanks=own.get("blanks"),
        left_behind=arrays["record"].get("left_behind"),
        projection=own["projection"] | tiles if "projection" in own else None,
    )


def _read_model(manifest: Tree, arrays: Tree, data: TrainingData) -> Model:
    own, record, decisions = arrays["model"], arrays["record"], manifest["decisions"]
    config = Config(**manifest["config"])
    layout = data.layout(replace(config, regions=manifest["layout"] != "one region"))
    if isinstance(layout, Grid):
        layout = replace(layout, by_detail=manifest["layout"] == "grid")
    for kind in _NUMBERED:
        for number, entry in enumerate(decisions[kind]):
            entry |= record.get(f"{kind}{number}", {})
    for lesson in decisions["lessons"]:
        lesson["answers"] = lesson | {"boxes": dict(lesson["boxes"])}
    decisions |= {"examples": record.get("examples"), "relabels": dict(decisions["relabels"])}
    folds = []
    for number, concepts in enumerate(manifest["folds"]):
        fold = record[f"fold{number}"]
        folds.append((fold["held_out"], _read_fit(concepts, fold, layout)))
    scope = manifest["scope"]
    return _validate(
        Model,
        **_pick(manifest, _OF_THE_MODEL),
        **_read_fit(manifest["concepts"], own, layout),
        data=data,
        scope=scope and own["scope"] | dict(zip(_THRESHOLDS, scope, strict=False)),
        decisions=decisions,
        folds=folds,
    )


def _read_fit(concepts: list[Tree], arrays: Tree, layout: Layout) -> Tree:
    width = layout.width
    if "looks" in arrays and isinstance(layout, Grid):
        layout = migrations.EarlierGrid(
            width, layout.reference, layout.projection, looks=arrays["looks"]
        )
        width += 1 + len(layout.looks)
    if arrays["probes"].shape[1] != width:
        raise ValueError("the concepts do not fit the regions")
    return {"bank": arrays | {"entries": concepts}, "head": arrays, "layout": layout}


def _fit_arrays(fit: Fit) -> Tree:
    return vars(fit.bank) | vars(fit.head) | {"looks": getattr(fit.layout, "looks", None)}


def _require_consistent(model: Model) -> None:
    """Raise a ValueError if parts disagree. Checksums guard the tensors, but not the manifest."""
    data, count = model.data, len(model.data.class_names)
    if {len(data.class_codes), len(set(data.class_ids)), len(data.labels) or count} != {count}:
        raise ValueError("the classes' names, codes, ids and labels do not match")
    concepts = sum((fit.bank.entries for _, fit in model.folds), model.bank.entries)
    labels = set(data.suggested).union(
        *data.candidates.classes, *data.proposals.classes, *(entry.classes for entry in concepts)
    )
    if unknown := labels.difference(range(count)):
        raise ValueError(f"there is no class {min(unknown)}")
    for concept in (*concepts, *(kept.concept for kept in model.decisions.kept)):
        is_whole = concept.calibration if concept.origin == "taught" else concept.classes
        if concept.reach < 1 or not (is_whole or concept.origin == "phrase"):
            raise ValueError(f"the concept {concept.text!r} cannot be scored")


def _validate(kind: Any, **values: Any) -> Any:
    """The record, built from nested dicts by its annotations. Keys that it lacks are ignored."""
    try:
        return _adapter(kind).validate_python([values])[0]
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{fault['msg']}, at {list(fault['loc'][1:])}") from error


@cache
def _adapter(kind: Any) -> TypeAdapter:
    # A bare dataclass would take no config.
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))


def _pick(tree: Tree, names: list[str]) -> Tree:
    return {name: tree[name] for name in names}


def _no_array(value: object) -> None:
    """An array is `null` in the manifest, and nothing else may be dropped."""
    assert isinstance(value, np.ndarray | Rows), value


def _flatten(value: Any, *path: str) -> Iterator[tuple[str, np.ndarray]]:
    """Each array of numbers in nested dicts and dataclasses, with its dotted path."""
    if isinstance(value, np.ndarray | Rows) and value.dtype != object:
        yield ".".join(path), np.asarray(value)
    elif is_dataclass(value):
        yield from _flatten(_pick(vars(value), [field.name for field in fields(value)]), *path)
    elif isinstance(value, dict):
        for name, branch in value.items():
            yield from _flatten(branch, *path, name)


def _nest(arrays: Arrays) -> Tree:
    """Nested dicts, from arrays with dotted names."""
    tree: Tree = {}
    for name, array in arrays.items():
        *path, last = name.split(".")
        reduce(lambda branch, key: branch.setdefault(key, {}), path, tree)[last] = array
    return tree


class _PictureList(BaseModel):
    """Where a model's pictures lie, and the other cells of their label table, by split.

    It sits beside the checkpoint and is no part of it, so it is never pushed or downloaded.
    `embeddings` is a digest by which it knows its model.
    """

    version: Literal[1, 2]
    embeddings: str
    notes: dict[str, list[dict | None]] = {}
    train: list[str | None]
    val: list[str | None] | None = None
    test: list[str | None] | None = None


@contextmanager
def _listing_pictures(data: TrainingData, folder: Path) -> Iterator[None]:
    """Wrap the saving of a model. Whenever that is killed, one of two lists fits what is left."""
    paths, notes = {}, {}
    for name, split in data.splits.items():
        files = map(split.path, range(len(split)))
        paths[name] = [file and os.path.abspath(file) for file in files]  # noqa: PTH100
        if split.notes is not None:
            notes[name] = split.notes.tolist()
    if any(paths["train"]):
        digest = _digest(data)
        # A killed save may have left the list that is in force under a name like this one.
        pending = folder / _NEXT_LIST.replace("*", digest[:12])
        with replacing(pending) as file:
            file.write_text(
                json.dumps({"version": 2, "embeddings": digest, "notes": notes} | paths)
            )
        yield
        with suppress(FileNotFoundError):  # Another save of the same pictures has moved it.
            pending.replace(folder / PICTURE_LIST)
    else:
        yield
        (folder / PICTURE_LIST).unlink(missing_ok=True)
    for path in folder.glob(_NEXT_LIST):
        path.unlink(missing_ok=True)


def _with_listed_pictures(data: TrainingData, folder: Path) -> TrainingData:
    """The data with its files. A list that is damaged, or is another model's, is not used."""

    @cache
    def zipped_pictures(place: Path) -> Tree:
        """By path, the pictures of the zip that this place lies in, if it does."""
        with suppress(OSError, ValueError):  # It may have become unreadable.
            if is_zip(place):
                pictures = read_tree(place).pictures
                return {str(place.joinpath(*parts)): pictures[parts] for parts in pictures}
            if not place.is_dir() and place.parent != place:
                return zipped_pictures(place.parent)
        return {}

    def column(cells: list | None, count: int) -> np.ndarray | None:
        return object_array(cells) if cells and any(cells) and len(cells) == count else None

    for path in (folder / PICTURE_LIST, *folder.glob(_NEXT_LIST)):
        with suppress(OSError, ValueError):
            listed = _PictureList.model_validate(json.loads(path.read_bytes()))
            if listed.embeddings == _digest(data):
                splits = {}
                for name, split in data.splits.items():
                    files = [
                        file and zipped_pictures(Path(file).parent).get(file, file)
                        for file in getattr(listed, name) or ()
                    ]
                    notes = column(listed.notes.get(name), len(split))
                    splits[name] = replace(split, files=column(files, len(split)), notes=notes)
                return replace(data, splits=splits)
    return data


def _digest(data: TrainingData) -> str:
    return hashlib.sha256(np.ascontiguousarray(data.splits["train"].vectors).data).hexdigest()
