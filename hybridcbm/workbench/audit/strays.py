"""Pictures that repeat another, and pictures that belong to no class."""

import numpy as np

from hybridcbm.budgets import SAMPLE
from hybridcbm.data.copies import copy_pairs
from hybridcbm.method.data import SPLIT_NAMES, SPLITS, named_pictures
from hybridcbm.method.pictures import original
from hybridcbm.method.trained import Model
from hybridcbm.workbench.audit.finding import Check, Finding, Shown, counted, finding_id, short_name


def check_duplicates(model: Model) -> Check:
    """Those across classes or splits come first. The others do no harm, as groups stay whole."""
    data, found = model.data, []
    pictures, names = data.pictures, [name for _, name in named_pictures(data)]
    splits = [split for split in SPLITS for _ in range(len(data.splits[split]))]
    classes, truth = np.array(data.class_names, object), pictures.truth(len(data.class_names))
    rows = np.arange(len(pictures))
    if data.is_multi_label:  # A picture has a row for each of its classes.
        rows = rows[pictures.labels == truth.argmax(1)]
    once = pictures.take(rows) if data.is_multi_label else pictures
    for pair in rows[copy_pairs(once.vectors, once.sketches, once.patches)].tolist():
        fields = {
            "pictures": [names[row] for row in pair],
            "labels": [" and ".join(classes[truth[row]]) for row in pair],
            "splits": [splits[row] for row in pair],
        }
        one, other = captions = [
            f"{short_name(name)} ({label}, {SPLIT_NAMES[split]})"
            for name, label, split in zip(*fields.values(), strict=True)
        ]
        shown = [
            Shown(original(pictures, r), None, own) for r, own in zip(pair, captions, strict=True)
        ]
        id = finding_id("copy", sorted(pictures.ids[pair].tolist()), sorted(captions))
        text = f"{one} and {other} are copies, or show the same object."
        found.append(Finding("duplicates", id, text, fields, shown))
    found.sort(key=lambda each: [-len(set(each.fields[key])) for key in ("labels", "splits")])
    if not found:
        return Check(clean=["No picture is a copy of another."])
    if not crosses_a_line(found[0]):
        copies = counted(len(found), "picture repeats", "pictures repeat")
        clean = f"{copies} another, but only within a class and a split, which flatters no figure."
        return Check(found[:SAMPLE], [clean])
    return Check(found[:SAMPLE])


def crosses_a_line(duplicate: Finding) -> bool:
    return any(len(set(duplicate.fields[key])) > 1 for key in ("labels", "splits"))


def check_outliers(model: Model) -> Check:
    """Those to which the model itself would answer "none of these"."""
    data, found = model.data, []
    pictures, names = data.pictures, [name for _, name in named_pictures(data)]
    for row in np.flatnonzero(model.out_of_scope(pictures))[:SAMPLE].tolist():
        label = data.class_names[pictures.labels[row]]
        text = f"{short_name(names[row])} is labelled {label}, but is unlike every class."
        id, shown = (
            finding_id("stray", int(pictures.ids[row])),
            Shown(original(pictures, row), None, text),
        )
        found.append(
            Finding("outliers", id, text, {"picture": names[row], "label": label}, [shown])
        )
    return Check(found, ["No picture is unlike every class."] * (not found))
