"""A model that ignores shortcuts and regions, and has better labels. No picture file changes."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.accuracy import accuracy_of
from hybridcbm.method.decisions import Box, Repair, View
from hybridcbm.method.pictures import FeatureSet, concatenate, original_file
from hybridcbm.method.regions import from_bytes
from hybridcbm.method.trained import Model
from hybridcbm.workbench import editing
from hybridcbm.workbench.audit import Audit
from hybridcbm.workbench.audit.checks import finding_id
from hybridcbm.workbench.audit.shortcuts import TRIES, hosts_for
from hybridcbm.workbench.audit.study import Photo, Study, Suspect, held_out_logits, rows_of
from hybridcbm.workbench.audit.wording import listed, say

_MOST_ALTERED = 2000

_FEWEST_ALTERED = 48
_STAGE = "Embedding altered pictures"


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
    suspects, labels = {}, {}
    for id in ids:
        assert found, "Findings come from an audit."
        match found.finding(id).remedy:
            case Suspect() as suspect:
                suspects[id] = suspect
            case picture, label:
                labels[picture] = label
            case _:
                raise HybridCBMError(
                    f"The finding {id!r} cannot be repaired from the pictures that the model has. "
                    "Only shortcuts and labels can. Add pictures that go against it, or dismiss it."
                )
    labels |= editing.labels_by_id(model, relabel or {})
    study = found.study if found else Study.of(model, pipeline) if regions else None
    repairs = []
    if study:
        repairs += [_ignore_region(study, box) for box in regions]
        repairs += [_ignore_suspect(study, *chosen) for chosen in suspects.items()]
    elif regions:
        raise _no_pictures()

    fixed = model
    if repairs or labels:
        changed = editing.with_decisions(editing.relabel_pictures(model, labels), repairs=repairs)
        fixed = pipeline.retrain(changed, model.config)
    before, after = accuracy_of(model, with_probe=False), accuracy_of(fixed, with_probe=False)
    return fixed, {
        "accuracy": before
        and after
        and {"before": before.accuracy, "after": after.accuracy, "split": after.split},
        "fooled": [_count_fooled(study, *chosen, fixed) for chosen in suspects.items() if study],
        "regions": list(map(list, regions)),
        "relabelled": len(labels),
    }


def repair_lines(figures: Mapping[str, Any]) -> list[str]:
    """The figures of a repair, in sentences."""
    lines = [say("repaired", **shortcut) for shortcut in figures["fooled"]]
    if figures["regions"]:
        lines.append(say("regions", count=len(figures["regions"])))
    accuracy = "flattered accuracy" if lines else "accuracy"
    if figures["relabelled"]:
        lines.append(say("relabelled", **figures))
    if lines and figures["accuracy"]:
        lines.append(say(accuracy, **figures["accuracy"]))
    return lines or [say("nothing to repair")]


def _ignore_suspect(study: Study, id: str, suspect: Suspect) -> Repair:
    """The repair in which other classes get pictures with the suspect, and its own some without."""
    train = study.model.training_pictures
    is_own = np.isin(train.labels, suspect.labels)
    hosts = _hosts(study, train.take(~is_own), 2 * is_own.sum())
    altered = [study.encode(hosts, suspect.put, _STAGE)]
    if suspect.hide and (own := [photo for photo in suspect.cells if photo.id in train.ids]):
        altered.append(study.encode(own, suspect.hide, _STAGE))
    description = f"{listed(study.class_names(suspect.labels))}: {suspect.description}"
    return _repair(id, description, hosts, concatenate(altered))


def _ignore_region(study: Study, box: Box) -> Repair:
    """The repair in which this region may come from any class, and so says nothing of the class."""

    def swap(host: Photo) -> Image.Image:
        donor = load_picture(study.pictures.file(int(host.rng.integers(len(study.pictures)))))
        image = host.image(whole=True)
        corners = np.multiply(box, image.size * 2).round().astype(int)
        size = (corners[2:] - corners[:2]).clip(1).tolist()
        piece = donor.resize(size, box=tuple(np.multiply(box, donor.size * 2)))
        image.paste(piece, corners[:2].tolist())
        return image

    train = study.model.training_pictures
    hosts = _hosts(study, train, len(train))
    description = "the region {:g} {:g} {:g} {:g}".format(*box)
    return _repair(finding_id("region", box), description, hosts, study.encode(hosts, swap, _STAGE))


def _hosts(study: Study, pictures: FeatureSet, wanted: int) -> list[Photo]:
    """About so many of these pictures whose files are at hand, taking the classes in turn."""
    rows = (
        row for row in np.lexsort((pictures.ids, pictures.ranks(0))) if original_file(pictures, row)
    )
    if not (chosen := list(islice(rows, np.clip(wanted, _FEWEST_ALTERED, _MOST_ALTERED)))):
        raise _no_pictures()
    return study.photos_of(pictures.take(np.array(chosen)))


def _no_pictures() -> HybridCBMError:
    return HybridCBMError(
        "This repair needs the training pictures, which are not on this machine.",
        advice="Give them with --data.",
    )


def _repair(id: str, description: str, hosts: list[Photo], altered: FeatureSet) -> Repair:
    """The repair that rules out what changed in the hosts, which are the first of `altered`."""
    old, new = rows_of(hosts), altered.take(slice(len(hosts)))
    ignored: dict[View, np.ndarray] = {
        "whole": _main_directions(new.vectors.astype(np.float32) - old.vectors)
    }
    for view in () if new.patches is None else ("patches", "blocks"):
        before, after = (from_bytes(getattr(own, view)[:_FEWEST_ALTERED]) for own in (old, new))
        ignored[view] = _main_directions((after - before).flatten(0, 1).numpy())
    # Fits are remembered by their repairs' ids, and one finding may be repaired twice.
    return Repair(finding_id(id, altered.vectors.tobytes()), description, altered, ignored)


def _main_directions(changes: np.ndarray) -> np.ndarray:
    """The directions that hold half of these changes, and at most six."""
    _, sizes, directions = np.linalg.svd(changes, full_matrices=False)
    energy = np.cumsum(sizes**2)
    return directions[: min(energy.searchsorted(energy[-1] / 2) + 1, 6)]


def _count_fooled(study: Study, id: str, suspect: Suspect, fixed: Model) -> dict[str, Any]:
    """How many pictures the suspect fools before the repair and after, by fits that lack them."""
    classes, hosts = study.class_names(suspect.labels), hosts_for(study, suspect)[:TRIES]
    counts = {"tried": len(hosts), "before": 0, "after": 0}
    if hosts:
        marked = study.encode(hosts, suspect.put, _STAGE)
        for when, model in (("before", study.model), ("after", fixed)):
            answers = held_out_logits(model, marked).argmax(1)
            counts[when] = int(np.isin(answers, suspect.labels).sum())
    about = {"id": id, "class": classes[0], "classes": classes, "description": suspect.description}
    return about | counts
