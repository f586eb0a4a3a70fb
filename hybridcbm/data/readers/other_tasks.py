"""Data that was made for another task than classification, so that a refusal can say so."""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from hybridcbm import limits
from hybridcbm.budgets import A_GLANCE
from hybridcbm.data.readers import tables
from hybridcbm.data.readers.listing import Listing
from hybridcbm.encoders.pictures import Packed
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import some

# The keys of COCO, LabelMe, Label Studio, CreateML and Hugging Face.
_IN_JSON = r'"(bbox|segmentation|shapes|(rectangle|polygon|brush)labels|coordinates)"+\s*:'
_IN_A_TABLE = rf"\A.*\b(x_?min\b.*\by_?min|bbox)|{_IN_JSON}"
_OBJECT_MARKS = {
    ".json": _IN_JSON,
    ".jsonl": _IN_JSON,
    ".csv": _IN_A_TABLE,
    ".tsv": _IN_A_TABLE,
    ".xml": r"<(bndbox|box|polygon)\b",  # Pascal VOC and CVAT.
    ".txt": r"\A\s*\d+( +[\d.e-]+){4}|\A\S+ \d+(,\d+){4}",  # YOLO's two forms.
}
_FOR_DETECTION = (
    "holds boxes or outlines, as an export for object detection does. A classifier needs one class "
    "for each whole picture: export the data for classification, or crop each object into its "
    "class's folder."
)


def unless_for_detection(
    read: Callable[[], Listing], files: Iterable[tuple[Path, Packed | None]]
) -> Listing:
    """Returns what `read` does. If that has no classes to tell apart, boxes may be the cause."""
    try:
        listing = read()
    except HybridCBMError as error:
        if marked := file_with_boxes(files):
            raise HybridCBMError(f"{marked} {_FOR_DETECTION} Read as classes: {error}") from error
        raise
    if len(listing.codes()) < 2 and (marked := file_with_boxes(files)):
        raise HybridCBMError(f"{marked} {_FOR_DETECTION}")
    return listing


def file_with_boxes(files: Iterable[tuple[Path, Packed | None]]) -> Path | None:
    """One that holds boxes or outlines. Each file comes with its entry, if it lies in a zip."""
    by_suffix: dict[str, list[tuple[Path, Packed | None]]] = {}
    for path, packed in files:
        by_suffix.setdefault(path.suffix.lower(), []).append((path, packed))
    for suffix, pattern in _OBJECT_MARKS.items():
        of_this_kind = by_suffix.get(suffix, [])
        for path, packed in of_this_kind[:: len(of_this_kind) // A_GLANCE + 1]:
            try:
                text = tables.read_text(path, limits.LABEL_FILE_BYTES, packed)
            except HybridCBMError:
                continue
            if re.search(pattern, text, re.I):
                return path
    return None


def anomaly_layout(source: str, trained: Collection[str], held_out: Collection[str]) -> str | None:
    """A message, if one class is trained on and the others are only tested."""
    if len(set(trained)) != 1 or not (others := sorted(set(held_out) - set(trained))):
        return None
    return (
        f"{source} has training pictures of {next(iter(trained))!r} only, and all pictures of "
        f"{some(others)} are held out, as in data for anomaly detection. A classifier learns from "
        "every class: move some pictures of each into the training split."
    )
