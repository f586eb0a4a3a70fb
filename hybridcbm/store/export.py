"""A model as a folder that runs without torch, and without this package."""

import json
import logging
import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.graphs import trace_to_onnx
from hybridcbm.encoders.modes import graph_for_export, outputs_of, preprocessing_of
from hybridcbm.encoders.pictures import jpeg_bytes
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.method import wording
from hybridcbm.method.explanation import crops as crops_of
from hybridcbm.method.presence import SEEN_FROM, UNSEEN_BELOW
from hybridcbm.method.trained import Model
from hybridcbm.runtime import guard
from hybridcbm.runtime.files import digest_of_file, locked, replacing, require_writable
from hybridcbm.runtime.progress import Progress, silent
from hybridcbm.store.gate import outgoing
from hybridcbm.store.torch_module import Answering

log = logging.getLogger(__name__)
_FORMAT = {"format": "HybridCBM export", "version": 3}
_SETTINGS, _GRAPH = "model.json", "model.onnx"
# The script's share of this package. It goes under another name, so that it never hides this one.
_PACKAGE = "hybridcbm_export"
_CARRIED = ("errors.py", "limits.py", "encoders/pictures.py", "method/boxes.py")
_FILES_OF_VERSION_1 = (_GRAPH, "pixels.py", "predict.py")
# No other name is ever deleted, whatever a folder's settings list. Earlier exports were flat.
_OWN_NAME = re.compile(
    rf"model\.onnx|requirements\.txt|crops/\d+-\d+\.jpg|{_PACKAGE}(/\w+)+\.py"
    r"|(predict|budgets|errors|limits|pixels|pictures|thumbnails|places|tiles)\.py"
)
# The steps are of about equal length, the first time that an encoder is exported.
_STAGE, _STEPS = "Exporting", 10


def export(
    model: Model, encoder: Encoder, folder: Path, crops: bool = False, progress: Progress = silent
) -> None:
    """Write the folder. It replaces an earlier export there, but nobody else's files.

    Only with `crops` does it hold anything that shows a training picture.
    """
    files = _program()
    require_writable(folder)
    _earlier_files(folder, [*files, _GRAPH])  # Refuse now, and not after the slow part.
    model, source, notes = outgoing(model, embeddings=False)
    for note in notes:
        log.warning("%s", note)
    files[_GRAPH], stamp = _graph(model, encoder, progress)
    settings = _settings(model, encoder)
    settings["stamp"] = stamp
    if crops:
        for index, concept in enumerate(settings["concepts"]):
            found = _crop_files(source, encoder, index)
            concept["crops"] = list(found)
            files |= found
        if not any(concept["crops"] for concept in settings["concepts"]):
            log.warning("The export has no crops: the training pictures are not on this machine.")
    try:
        _write(folder, files, settings)
    except OSError as error:
        raise HybridCBMError(f"Cannot write to {folder}: {first_line(error)}.") from error
    progress(_STAGE, _STEPS, _STEPS)


def _program() -> dict[str, bytes]:
    """The script and what it needs, by file name."""
    sources = {"predict.py": "store/predict.py"} | {f"{_PACKAGE}/{path}": path for path in _CARRIED}
    root, renamed = Path(__file__).parents[1], f"from {_PACKAGE}".encode()
    return {
        name: (root / path).read_bytes().replace(b"from hybridcbm", renamed)
        for name, path in sources.items()
    } | {"requirements.txt": b"numpy>=1.24\nonnxruntime>=1.22\npillow>=10.1\n"}


def _graph(model: Model, encoder: Encoder, progress: Progress) -> tuple[bytes, str]:
    """The graph from `pixels` to the outputs of `Answering`, and the stamp that it bears."""
    import onnx

    progress(_STAGE, 1, _STEPS)
    first = onnx.load(graph_for_export(encoder))
    progress(_STAGE, _STEPS - 4, _STEPS)
    encoded = encoder.embed(
        next(encoder.decode([Image.new("RGB", (8, 8))])).pixels, encoder.has_regions
    )
    inputs = {name: part[0].cpu() for name, part in zip(outputs_of(encoder), encoded, strict=True)}
    answering, links = Answering(model), [(name, f"head/{name}") for name in inputs]
    if model.tiles > 1:
        inputs["tiles"] = torch.tensor([0.0, 0, 1, 1])
    outputs = list(answering(*(row[None] for row in inputs.values())))
    second = onnx.load_from_string(trace_to_onnx(answering, inputs, outputs))
    second = onnx.compose.add_prefix(second, "head/", rename_outputs=False)
    progress(_STAGE, _STEPS - 2, _STEPS)
    graph = onnx.compose.merge_models(first, second, links)
    # By the stamp, predict.py knows that the settings are those of the graph.
    stamp = guard.digest_of(graph.SerializeToString())
    graph.metadata_props.add(key="stamp", value=stamp)
    return graph.SerializeToString(), stamp


def _settings(model: Model, encoder: Encoder) -> dict[str, Any]:
    preprocessing = (
        preprocessing_of(encoder) if encoder.space.mode == "fast" else encoder.preprocessing()
    )
    return {
        "encoder_mode": encoder.space.mode,
        "jpeg_side": encoder.picture_pass.side,
        "preprocessing": preprocessing._asdict(),
        "sees_only_the_middle": encoder.crops and model.tiles == 1,
        "tiles": model.tiles,
        "multi_label": model.data.is_multi_label,
        "crop_share": encoder.crop_share,
        "classes": model.data.class_names,
        "concepts": _concepts(model),
        "weights": [
            [(index, float(row[index])) for index in np.flatnonzero(row).tolist()]
            for row in model.head.weights
        ],
        "bias": model.head.bias.tolist(),
        "seen_from": SEEN_FROM,
        "unseen_below": UNSEEN_BELOW,
        "sure_evidence": max(model.sure_evidence, -1e9),
        "review_below": model.review_below or 0,
        "untested": model.is_untested,
    }


def _concepts(model: Model) -> list[dict[str, Any]]:
    described = []
    for concept, name_vector in zip(model.bank.entries, model.bank.name_vectors, strict=True):
        has_name = not concept.is_unnamed and name_vector.any()
        described.append(
            {
                "text": concept.text,
                "kind": concept.kind,
                "note": wording.trust_note(concept),
                "can_be_checked": bool(concept.calibration or (has_name and model.data.reference)),
                "reach": concept.reach,
            }
        )
    return described


def _crop_files(model: Model, encoder: Encoder, index: int) -> dict[str, bytes]:
    crops = enumerate(crops_of(model, index, encoder), 1)
    return {f"crops/{index}-{number}.jpg": jpeg_bytes(crop) for number, crop in crops}


def _write(folder: Path, files: dict[str, bytes], settings: dict[str, Any]) -> None:
    """Whenever this is killed, the folder holds the old export, the new, or one that cannot run.

    All is written aside first, so a full disk harms nothing. While the files then change places,
    the settings hold only the list of files, by which the next export knows what it may replace.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        earlier = _earlier_files(folder, files)
        digests = {name: [guard.digest_of(content)] for name, content in files.items()}
        either = {name: earlier.get(name, []) + digests.get(name, []) for name in earlier | digests}
        for path in map(folder.joinpath, [_SETTINGS, *either]):
            for left_by_a_kill in path.parent.glob(f".{path.name}.*.partial"):
                left_by_a_kill.unlink()
        with replacing(folder / _SETTINGS) as finished:
            finished.write_bytes(_sealed({"files": list(files), "digests": digests} | settings))
            unfinished = {_SETTINGS: _sealed({"files": list(either), "digests": either})}
            with ExitStack() as stack:  # The last to be written is the first to take its place.
                for name, content in (files | unfinished).items():
                    stack.enter_context(replacing(folder / name)).write_bytes(content)
            for name in earlier.keys() - files.keys():
                (folder / name).unlink(missing_ok=True)
            with suppress(OSError):  # It stays if it is not empty.
                (folder / "crops").rmdir()


def _sealed(settings: dict[str, Any]) -> bytes:
    """The content of model.json, with a digest of itself by which an edit is noticed."""
    settings = _FORMAT | {key: own for key, own in settings.items() if key != "seal"}
    return json.dumps(settings | {"seal": guard.digest_of(json.dumps(settings).encode())}).encode()


def _earlier_files(folder: Path, wanted: Iterable[str]) -> dict[str, list[str]]:
    """The digests of the export that is there, by file. Refuses to replace any other content."""
    own: dict[str, list[str]] = {}
    with suppress(OSError, ValueError, KeyError, TypeError):  # There is no export's model.json.
        settings = json.loads(content := (folder / _SETTINGS).read_bytes())
        if settings["format"] == _FORMAT["format"]:
            is_sealed = "seal" in settings  # Up to version 2, an export listed no digests.
            for name in settings.get("files", _FILES_OF_VERSION_1):
                if _OWN_NAME.fullmatch(name) and (folder / name).is_file():
                    own[name] = (
                        settings["digests"][name] if is_sealed else [digest_of_file(folder / name)]
                    )
            own[_SETTINGS] = [guard.digest_of(_sealed(settings) if is_sealed else content)]
    for name in dict.fromkeys([_SETTINGS, *wanted, *own]):
        if (folder / name).exists():
            guard.require_replaceable(folder / name, "export's file", own.get(name, ()))
    return {name: digests for name, digests in own.items() if name != _SETTINGS}
