"""Models of earlier formats, read as the present one. They predict as they did."""

import math
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hybridcbm.data.splits import with_copy_groups
from hybridcbm.encoders.space import has_unit_length, tensor, unit
from hybridcbm.method.bank import Concept, ConceptBank, concept_id, with_levels
from hybridcbm.method.data import SPLITS, TrainingData
from hybridcbm.method.decisions import Kept, Relabel, Retired
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.presence import stored_reference
from hybridcbm.method.regions import WIDTH, Grid
from hybridcbm.method.trained import Model

Tree = dict[str, Any]


@dataclass(frozen=True, eq=False)
class EarlierGrid(Grid):
    """The regions of format 3: patches and blocks as they are, with no windows and no detail.

    A block fills several cells, and a further feature keeps all but one out of a phrase's score.
    Concepts of the whole picture, the rows of `looks`, each have a feature that holds their score.
    """

    looks: np.ndarray = field(kw_only=True)

    def joined(self, whole: Tensor, patches: Tensor, blocks: Tensor, detail: Tensor) -> Tensor:
        count = patches.shape[1]
        fine, coarse = math.isqrt(count), math.isqrt(blocks.shape[1])
        along = np.arange(fine) * coarse // fine
        block_of = (coarse * along[:, None] + along).ravel()
        repeats = np.full((1, count, 1), -4)  # Lower than any match.
        repeats[0, np.unique(block_of, return_index=True)[1]] = 0
        looks = (whole @ tensor(self.looks, whole).T)[:, None].expand(-1, count, -1)
        barred = tensor(repeats, whole).expand(whole.shape[0], -1, -1)
        return torch.cat([patches, blocks[:, block_of.tolist()], barred, looks], 2)


def upgrade(manifest: Tree, arrays: Tree) -> None:
    """Rewrite an earlier manifest and its nested arrays, in place, as version 4 has them."""
    manifest |= {"group_by": None, "is_multi_label": False, "tiles": 1, "layout": "one region"}
    (_upgrade_version_3 if manifest["version"] == 3 else _upgrade_version_2)(manifest, arrays)


def _upgrade_version_3(manifest: Tree, arrays: Tree) -> None:
    """There, each concept was scored on one `view` of a picture, with a probe of that length."""
    record, config = arrays["record"], manifest["config"]
    is_grid = "projection" in arrays["model"] and config["regions"] and config["solver"] == "fast"
    for number, concepts in enumerate([manifest["concepts"], *manifest["folds"]]):
        fit = record[f"fold{number - 1}"] if number else arrays["model"]
        views = np.array([concept["view"] for concept in concepts], str)
        probes = np.split(fit["probes"], fit["probe_lengths"].cumsum())[:-1]
        looks = list(compress(probes, views == "whole"))
        fit["probes"] = fit["looks"] = np.reshape(looks, (-1, manifest["space"]["width"]))
        if is_grid:
            manifest["layout"] = "grid without detail"
            halves = np.reshape(list(map(_in_its_half, probes, views)), (-1, 2 * WIDTH))
            columns = halves, views == "blocks", np.eye(len(views))[:, views == "whole"]
            fit["probes"] = np.column_stack(columns).astype(np.float32)
    for kind in ("kept", "removals"):
        for number, entry in enumerate(manifest["decisions"][kind]):
            view, own = entry.get("concept", entry)["view"], record.get(f"{kind}{number}")
            if own and view != "whole":
                own["probe"] = _in_its_half(own["probe"], view)
    for lesson in record.values():
        if is_grid and len(lesson.get("starts_from", ())) == WIDTH:
            lesson["starts_from"] = _in_its_half(lesson["starts_from"], "patches")


def _in_its_half(probe: np.ndarray, view: str) -> np.ndarray:
    if view == "whole":
        return np.zeros(2 * WIDTH, probe.dtype)
    return np.pad(probe, (0, WIDTH) if view == "patches" else (WIDTH, 0))


def _upgrade_version_2(manifest: Tree, arrays: Tree) -> None:
    """Version 1 is version 2 without some of its optional fields."""
    own, pictures, config = arrays["model"], arrays["pictures"], manifest["config"]
    class_ids, width = manifest["class_codes"] or manifest["class_names"], own["vectors"].shape[1]
    bank = _bank(manifest, own, arrays["phrases"]["candidates"])
    own |= vars(bank)
    own["scope"] = {"class_means": own.get("class_means"), "centre": np.zeros(width, np.float32)}
    # `min_fidelity` was a bound on how far vectors could move, and 0 freed them.
    config["min_fidelity"] = config.get("min_fidelity") or None

    kept, retired = [], list(map(Retired, manifest["banned"]))
    for index, concept in enumerate(bank.entries):
        if concept.edit:
            kept.append(vars(Kept.of(bank, index, class_ids, width)))
        if concept.former_text:
            retired.append(Retired.of(replace(concept, text=concept.former_text), bank, class_ids))
    decisions = {
        "kept": kept,
        "removals": [{"concept_id": "", "text": text} for text in manifest["banned"]],
        "retired": retired,
        "repairs": [_repair(own["ignored"], pictures)] if "ignored" in own else [],
        "lessons": [],
        "relabels": [],
    }
    defaults = {
        "labels": [],
        "doubtful": [],
        "review_below": None,
        "normalises": bool(has_unit_length(pictures["train"]["vectors"][:1]).any()),
        "class_ids": class_ids,
        "folds": [],
        "measured": {},
        "is_of_thumbnails": False,
        "is_public": False,
    }
    manifest |= defaults | manifest | {"concepts": bank.entries, "decisions": decisions}


def _bank(manifest: Tree, arrays: Tree, candidate_vectors: np.ndarray) -> ConceptBank:
    """The concepts of version 2, with ids, and with the names that their users replaced."""
    vectors, name_vectors = arrays["vectors"], arrays["name_vectors"].copy()
    former_texts = manifest.get("former_texts") or [None] * len(vectors)
    entries: dict[str, Concept] = {}
    for index, (stored, former) in enumerate(zip(manifest["concepts"], former_texts, strict=True)):
        concept = Concept(**stored)
        if concept.edit == "renamed" and concept.fidelity is None:
            name_vectors[index] = 0  # The new name may never have been embedded.
        if concept.edit == "renamed" and concept.origin == "phrase" and not former:
            former = manifest["candidates"][(unit(candidate_vectors) @ vectors[index]).argmax()][0]
        if former not in (None, concept.text):
            if concept.is_unnamed:  # Its nearest phrase was kept as its former text.
                concept = replace(concept, other_names=(former,))
            else:  # Grounding cleared the mark of a rename, but left the name that it replaced.
                concept = replace(concept, former_text=former, edit="renamed")
        kind = "added" if concept.edit == "added" else "phrase"
        id = concept_id(kind, concept.former_text or concept.text)
        if concept.is_dynamic or id in entries:
            id = concept_id(f"learned{index}", vectors[index])
        entries[id] = replace(concept, id=id)
    return ConceptBank(tuple(entries.values()), vectors, name_vectors, vectors)


def _repair(ignored: np.ndarray, pictures: Tree) -> Tree:
    """All the repairs of version 2, as one.

    Each altered picture is taken to come from the training picture of its class most like it. It
    then goes wherever that picture goes, so a fold never learns from what it holds out.
    """
    train, altered = FeatureSet(**pictures["train"]), FeatureSet(**pictures["altered"])
    rows = altered.vectors - altered.vectors @ ignored.T @ ignored
    for label in np.intersect1d(altered.labels, train.labels):
        originals, is_own = train.take(train.labels == label), altered.labels == label
        altered.ids[is_own] = originals.ids[(rows[is_own] @ unit(originals.vectors).T).argmax(1)]
    return {
        "id": "earlier",
        "description": "the repairs of an earlier release",
        "pictures": replace(altered, groups=altered.ids),
        "ignored": {"whole": ignored},
    }


def complete(model: Model, bundled: TrainingData) -> Model:
    """A model of version 1 or 2, with what those did not hold worked out from what they did."""
    data = replace(model.data, reference=stored_reference(model.data))
    if data.blanks is None and data.space.matches(bundled.space):
        data = replace(data, blanks=bundled.blanks)
    if not data.has_pictures:
        return replace(model, data=data)
    sizes = [len(data.splits[name]) for name in SPLITS]
    if sum(sizes) <= 20_000:  # Looking for copies among more would make it slow to open.
        groups = with_copy_groups(data.pictures, np.repeat(SPLITS, sizes) == "test").groups
        parts = zip(SPLITS, np.split(groups, np.cumsum(sizes)), strict=False)
        splits = {name: replace(data.splits[name], groups=part) for name, part in parts}
        data = replace(data, splits=splits)
    sample = model.training_pictures.even_sample(2000)
    bank = with_levels(model.bank, model.scores(sample), sample.labels)
    decisions = replace(model.decisions, relabels=_relabels(data))
    return replace(model, data=data, bank=bank, decisions=decisions)


def _relabels(data: TrainingData) -> dict[int, Relabel]:
    """The corrected labels, which show only as files in another class's folder."""
    pictures, relabels, agreeing = data.pictures, {}, 0
    label_of = {PurePath(code).name: label for label, code in enumerate(data.class_codes)}
    for row, (id, label) in enumerate(zip(pictures.ids.tolist(), pictures.labels, strict=True)):
        by_folder = label_of.get(PurePath(str(pictures.file(row))).parent.name)
        if by_folder == label:
            agreeing += 1
        elif by_folder is not None:
            relabels[id] = Relabel(data.class_ids[by_folder], data.class_ids[label])
    are_folders_the_classes = len(label_of) == len(data.class_codes) and agreeing > len(relabels)
    return relabels if are_folders_the_classes else {}
