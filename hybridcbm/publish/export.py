"""A model as a folder that runs without torch, and without this package."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hybridcbm.encoders import pixels
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.fast import graph_path, preprocessing_of
from hybridcbm.encoders.graphs import own_tower, traced
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.explain.contributions import trust_note
from hybridcbm.explain.presence import SEEN_FROM, can_be_checked
from hybridcbm.model.trained import Model
from hybridcbm.publish.head_module import OUTPUTS, HeadModule
from hybridcbm.store.files import replacing

_KIND, _VERSION = "HybridCBM export", 1
_SETTINGS = "model.json"
_FILES = (_SETTINGS, "model.onnx", "pixels.py", "predict.py")


def export(model: Model, encoder: Encoder, folder: Path) -> None:
    """It replaces an earlier export there, but nobody else's files."""
    taken = [name for name in _FILES if (folder / name).exists()]
    if taken and not (_SETTINGS in taken and _KIND.encode() in (folder / _SETTINGS).read_bytes()):
        raise HybridCBMError(f"{folder / taken[0]} is not from an export. Choose another folder.")
    try:
        graph, checks = _graph(model, encoder)
    except Exception as error:  # The exporter raises all manner of things.
        raise HybridCBMError(f"Cannot export {encoder.name}: {first_line(error)}.") from error
    script = Path(__file__).with_name("predict.py").read_bytes()
    contents = (
        json.dumps(_settings(model, encoder) | {"checks": checks.hex()}).encode(),
        graph,
        Path(pixels.__file__).read_bytes(),
        script.replace(pixels.__name__.encode(), b"pixels"),
    )
    # All are written before any takes its place, so a full disk leaves the earlier export whole.
    with ExitStack() as stack:
        for name, content in zip(_FILES, contents, strict=True):
            stack.enter_context(replacing(folder / name)).write_bytes(content)


def _graph(model: Model, encoder: Encoder) -> tuple[bytes, bytes]:
    """The file, and the bytes that, appended to it, make its two checks outputs as well."""
    import onnx

    size = encoder.preprocessing()
    if encoder.shortcut:  # The very graph that the model learnt from.
        tower = graph_path(encoder).read_bytes()
    else:
        blank = torch.zeros(3, size.height, size.width)
        tower = traced(own_tower(encoder), blank, "pixels", ["embedding"])
    head = traced(HeadModule(model), torch.ones(model.data.space.width), "embedding", OUTPUTS)
    first, second = onnx.load_from_string(tower), onnx.load_from_string(head)
    second = onnx.compose.add_prefix(second, "head/", rename_outputs=False)
    whole = onnx.compose.merge_models(first, second, [("embedding", "head/embedding")])
    checks = onnx.ModelProto(graph=onnx.GraphProto(output=whole.graph.output[2:]))
    del whole.graph.output[2:]
    return whole.SerializeToString(), checks.SerializeToString()


def _settings(model: Model, encoder: Encoder) -> dict[str, Any]:
    preprocessing = preprocessing_of(encoder) if encoder.shortcut else encoder.preprocessing()
    concepts = [
        {
            "text": each.text,
            "kind": "dynamic" if each.is_dynamic else "static",
            "note": trust_note(each),
            "can_be_checked": can_be_checked(each),
        }
        for each in model.bank.entries
    ]
    return {
        "format": _KIND,
        "version": _VERSION,
        "encoder_mode": encoder.space.mode,
        "jpeg_side": encoder.picture_pass.side,
        "preprocessing": preprocessing._asdict(),
        "classes": model.data.class_names,
        "concepts": concepts,
        "weights": [
            [(index, float(row[index])) for index in np.flatnonzero(row).tolist()]
            for row in model.head.weights
        ],
        "bias": model.head.bias.tolist(),
        "seen_from": SEEN_FROM,
        "review_below": model.review_below or 0,
        "untested": model.is_untested,
    }
