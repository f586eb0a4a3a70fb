"""A model that ignores shortcuts and regions, and has better labels. No picture file changes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from hybridcbm.budgets import PICTURES_AT_ONCE, SAMPLE
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.accuracy import accuracy_of
from hybridcbm.method.decisions import Box, Repair, View
from hybridcbm.method.pictures import FeatureSet, joined, original
from hybridcbm.method.regions import from_bytes
from hybridcbm.method.trained import Model
from hybridcbm.workbench import editing
from hybridcbm.workbench.audit.finding import finding_id, listed
from hybridcbm.workbench.audit.findings import Audit
from hybridcbm.workbench.audit.shortcuts import TRIES, hosts_for
from hybridcbm.workbench.audit.study import Alter, Photo, Study, held_out_logits
from hybridcbm.workbench.audit.suspects import Suspect

# A shortcut is put on twice as many pictures as have it, and on at least this many.
_FEWEST_ALTERED = 48
# The directions that are ruled out hold this share of what the shortcut does to a view.
_REMOVED_SHARE, _MOST_DIRECTIONS = 0.5, 6


def repair(
    model: Model,
    pipeline: Pipeline,
    found: Audit | None = None,
    ids: Sequence[str] = (),
    regions: Sequence[Box] = (),
    relabel: Mapping[str, str] | None = None,
) -> tuple[Model, dict[str, Any]]:
    """The new model, and its figures before and after.

    `ids` are findings of the audit that `found` them: shortcuts to ignore, or labels to accept.
    `relabel` gives classes by picture. With nothing to repair, the model stays as it is.
    """
    model.data.require_one_class_each("A repair")
    shortcuts, labels = _chosen(found, ids)
    labels |= editing.labels_by_id(model, dict(relabel or {}))
    repairs, study = [], found.study if found else None
    if regions:
        study = study or Study.of(model, pipeline.embedder)
        if len(study.pictures) == 0:
            raise HybridCBMError(
                "Ignoring a region needs the training pictures, which are not on this machine. "
                "Give them with --data."
            )
        repairs += [_ignoring_region(study, box) for box in regions]
    if study:
        repairs += [_ignoring(study, id, suspect) for id, suspect in shortcuts.items()]

    fixed = editing.relabelled(model, labels) if labels else model
    if repairs or labels:
        decisions = replace(fixed.decisions, repairs=(*fixed.decisions.repairs, *repairs))
        fixed = pipeline.retrain(replace(fixed, decisions=decisions), model.config)
    before, after = (accuracy_of(each, with_probe=False) for each in (model, fixed))
    return fixed, {
        "accuracy": before
        and after
        and {"before": before.accuracy, "after": after.accuracy, "split": after.split},
        "fooled": [_fooled(study, id, each, fixed) for id, each in shortcuts.items() if study],
        "regions": list(map(list, regions)),
        "relabelled": len(labels),
    }


def repair_lines(figures: Mapping[str, Any]) -> list[str]:
    if not (figures["fooled"] or figures["regions"] or figures["relabelled"]):
        return ["There was nothing to repair, so the model is as it was."]
    lines = [
        f"{listed(each['classes'])}, {each['description']}: of {each['tried']} pictures, it fooled "
        f"{each['before']}, and now {each['after']}."
        for each in figures["fooled"]
    ]
    lines += [f"Regions that are ignored from now on: {len(figures['regions'])}."] * bool(
        figures["regions"]
    )
    lines += [f"Labels changed: {figures['relabelled']}."] * bool(figures["relabelled"])
    if figures["accuracy"]:
        line = "The accuracy was {before:.1f}%, and is {after:.1f}% now.".format(
            **figures["accuracy"]
        )
        caveat = " If its pictures show the shortcut too, the first figure was flattered."
        lines.append(line + caveat * bool(figures["fooled"] or figures["regions"]))
    return lines


def _chosen(found: Audit | None, ids: Sequence[str]) -> tuple[dict[str, Suspect], dict[int, int]]:
    """The suspects by their findings' ids, and the new classes by picture id."""
    if not ids:
        return {}, {}
    assert found, "Findings come from an audit."
    found.require(ids)
    if others := [id for id in ids if id not in found.shortcuts and id not in found.suggestions]:
        raise HybridCBMError(
            f"The finding {others[0]!r} cannot be repaired from the pictures that the model has. "
            "Only shortcuts and labels can. Add pictures that go against it, or dismiss it."
        )
    suspects = {id: found.shortcuts[id].suspect for id in ids if id in found.shortcuts}
    return suspects, dict(found.suggestions[id] for id in ids if id in found.suggestions)


def _ignoring(study: Study, id: str, suspect: Suspect) -> Repair:
    """Other classes get pictures with the suspect, and its own classes get some without it."""
    train = study.model.training_pictures
    is_own = np.isin(train.labels, suspect.labels)
    hosts = _some(train.take(~is_own), 2 * int(is_own.sum()))
    marked = _altered(study, hosts, [suspect.put] * len(hosts))
    pictures = [marked]
    rows = [row for row in suspect.hide if study.pictures.ids[row] in train.ids]
    if rows:
        own = study.pictures.take(np.array(rows))
        pictures.append(_altered(study, own, [suspect.hide[row] for row in rows]))
    classes = listed([study.model.data.class_names[label] for label in suspect.labels])
    return _repair(id, f"{classes}: {suspect.description}", joined(pictures), hosts, marked)


def _ignoring_region(study: Study, box: Box) -> Repair:
    """If a region may come from any class, it says nothing of the class."""

    def swap(host: Photo, rng: np.random.Generator) -> Image.Image:
        donor = load_picture(study.pictures.file(int(rng.integers(len(study.pictures)))))
        image = host.image.copy()
        left, top, right, bottom = np.multiply(box, image.size * 2).round().astype(int).tolist()
        size = max(1, right - left), max(1, bottom - top)
        image.paste(donor.resize(size, box=tuple(np.multiply(box, donor.size * 2))), (left, top))
        return image

    train = study.model.training_pictures
    hosts = _some(train, len(train))
    swapped = _altered(study, hosts, [swap] * len(hosts), whole_picture=True)
    description = "the region " + " ".join(f"{edge:g}" for edge in box)
    return _repair(finding_id("region", box), description, swapped, hosts, swapped)


def _some(pictures: FeatureSet, wanted: int) -> FeatureSet:
    """Readable pictures, taking the classes in turn."""
    rows, count = list[int](), np.clip(wanted, _FEWEST_ALTERED, SAMPLE)
    for row in np.lexsort((pictures.ids, pictures.ranks(0))).tolist():
        if len(rows) < count and original(pictures, row):
            rows.append(row)
    if not rows:
        raise HybridCBMError("A repair needs the training pictures, which are not on this machine.")
    return pictures.take(np.array(rows))


def _altered(
    study: Study, pictures: FeatureSet, changes: Sequence[Alter], whole_picture: bool = False
) -> FeatureSet:
    parts = []
    for start in range(0, len(pictures), PICTURES_AT_ONCE):
        study.embedder.progress("Embedding altered pictures", start, len(pictures))
        some = pictures.take(slice(start, start + PICTURES_AT_ONCE))
        images = [
            study.altered(some, at, changes[start + at], whole_picture) for at in range(len(some))
        ]
        parts.append(study.encoded(some, images))
    study.embedder.progress("Embedding altered pictures", 1, 1)
    return joined(parts)


def _repair(
    id: str, description: str, pictures: FeatureSet, hosts: FeatureSet, marked: FeatureSet
) -> Repair:
    changes: dict[View, np.ndarray] = {"whole": marked.vectors.astype(np.float32) - hosts.vectors}
    views: tuple[View, ...] = ("patches", "blocks")
    for view in views:
        before, after = getattr(hosts, view), getattr(marked, view)
        if before is not None and after is not None:
            own = from_bytes(after[:_FEWEST_ALTERED]) - from_bytes(before[:_FEWEST_ALTERED])
            changes[view] = own.flatten(0, 1).numpy()
    ignored = {view: _main_directions(own) for view, own in changes.items()}
    # Fits are remembered by their repairs' ids, and one finding may be repaired twice.
    return Repair(finding_id(id, pictures.vectors.tobytes()), description, pictures, ignored)


def _main_directions(changes: np.ndarray) -> np.ndarray:
    _, sizes, directions = np.linalg.svd(changes, full_matrices=False)
    count = np.searchsorted(np.cumsum(sizes**2), _REMOVED_SHARE * (sizes**2).sum()) + 1
    return directions[: min(count, _MOST_DIRECTIONS)].astype(np.float32)


def _fooled(study: Study, id: str, suspect: Suspect, fixed: Model) -> dict[str, Any]:
    """Each picture is judged, where it can be, by a fit that learnt from no version of it."""
    hosts, counts = study.pictures.take(hosts_for(study, suspect)[:TRIES]), [0, 0]
    if len(hosts):
        marked = _altered(study, hosts, [suspect.put] * len(hosts))
        answers = (held_out_logits(each, marked).argmax(1) for each in (study.model, fixed))
        counts = [int(np.isin(own, suspect.labels).sum()) for own in answers]
    classes = [study.model.data.class_names[label] for label in suspect.labels]
    about = {"id": id, "class": classes[0], "classes": classes, "description": suspect.description}
    return about | {"tried": len(hosts), "before": counts[0], "after": counts[1]}
