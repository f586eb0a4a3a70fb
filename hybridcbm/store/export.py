"""A model as a folder that runs without torch, and without this package."""

import hashlib
import io
import json
import logging
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.fast import preprocessing_of
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.method import wording
from hybridcbm.method.crops import crops as crops_of
from hybridcbm.method.presence import SEEN_FROM, UNSEEN_BELOW
from hybridcbm.method.trained import Model
from hybridcbm.runtime import guard
from hybridcbm.runtime.files import commit, digest_of_file, locked, require_writable
from hybridcbm.runtime.progress import Progress, silent
from hybridcbm.store.gate import outgoing
from hybridcbm.store.graph import STAGE, STEPS, onnx_graph

log = logging.getLogger(__name__)
_FORMAT = {"format": "HybridCBM export", "version": 3}
_SETTINGS, _GRAPH = "model.json", "model.onnx"
# The package's own files, which an export carries side by side. They need no torch.
_CARRIED = (
    "budgets.py",
    "errors.py",
    "limits.py",
    "encoders/pixels.py",
    "encoders/pictures.py",
    "encoders/thumbnails.py",
    "encoders/places.py",
    "encoders/tiles.py",
    "store/predict.py",
)
_REQUIREMENTS = {"requirements.txt": b"numpy>=1.24\nonnxruntime>=1.22\npillow>=10.1\n"}
_PROGRAM = (_GRAPH, *_REQUIREMENTS, *(Path(path).name for path in _CARRIED))
_FILES_OF_VERSION_1 = (_GRAPH, "pixels.py", "predict.py")
_CROP = re.compile(r"crops/\d+-\d+\.jpg")


def export(
    model: Model, encoder: Encoder, folder: Path, crops: bool = False, progress: Progress = silent
) -> None:
    """Write the folder. It replaces an earlier export there, but nobody else's files.

    Only with `crops` does it hold anything that shows a training picture.
    """
    require_writable(folder)
    _earlier_files(folder, _PROGRAM)  # Refuse now, and not after the slow part.
    model, source, notes = outgoing(model, embeddings=False)
    for note in notes:
        log.warning("%s", note)
    graph = onnx_graph(model, encoder, progress)
    # By this, predict.py knows that the settings are those of the graph.
    stamp = hashlib.sha256(graph.SerializeToString()).hexdigest()
    graph.metadata_props.add(key="stamp", value=stamp)
    files = {_GRAPH: graph.SerializeToString(), **_scripts(), **_REQUIREMENTS}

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
    progress(STAGE, STEPS, STEPS)


def _scripts() -> dict[str, bytes]:
    """The carried files by name, importing from each other in place of the package."""
    scripts = {}
    for path in _CARRIED:
        source = (Path(__file__).parents[1] / path).read_bytes()
        source = source.replace(b"from hybridcbm import ", b"import ")
        scripts[Path(path).name] = re.sub(rb"from hybridcbm\.(\w+\.)*", b"from ", source)
    return scripts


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
    files = {}
    for number, crop in enumerate(crops_of(model, index, encoder), 1):
        crop.info.clear()  # The photo's comments and other metadata stay behind.
        crop.save(content := io.BytesIO(), "JPEG", quality=90)
        files[f"crops/{index}-{number}.jpg"] = content.getvalue()
    return files


def _write(folder: Path, files: dict[str, bytes], settings: dict[str, Any]) -> None:
    """Whenever this is killed, the folder holds the old export, the new, or one that cannot run.

    All is written aside first, so a full disk harms nothing. While the files then change places,
    the settings hold only the list of files, by which the next export knows what it may replace.
    """
    folder.mkdir(parents=True, exist_ok=True)
    aside = folder / ".export.staging"  # It has one name, so the next export clears a killed one's.
    with locked(folder):
        earlier = _earlier_files(folder, list(files))
        digests = {name: [guard.digest_of(content)] for name, content in files.items()}
        either = {name: earlier.get(name, []) + digests.get(name, []) for name in earlier | digests}
        unfinished = _sealed({"files": sorted(either), "digests": either})
        finished = _sealed({"files": list(files), "digests": digests} | settings)
        contents = files | {
            "unfinished.json": unfinished,
            _SETTINGS: finished,
        }
        shutil.rmtree(aside, ignore_errors=True)
        try:
            for name, content in contents.items():
                (aside / name).parent.mkdir(exist_ok=True)
                (aside / name).write_bytes(content)
            commit(aside / "unfinished.json", folder / _SETTINGS)
            for name in earlier.keys() - files.keys():
                (folder / name).unlink(missing_ok=True)
            with suppress(OSError):  # It stays if it is not empty.
                (folder / "crops").rmdir()
            for name in (*files, _SETTINGS):
                (folder / name).parent.mkdir(exist_ok=True)
                commit(aside / name, folder / name)
        finally:
            shutil.rmtree(aside, ignore_errors=True)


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
                if (name in _PROGRAM or _CROP.fullmatch(name)) and (folder / name).is_file():
                    own[name] = (
                        settings["digests"][name] if is_sealed else [digest_of_file(folder / name)]
                    )
            own[_SETTINGS] = [guard.digest_of(_sealed(settings) if is_sealed else content)]
    for name in dict.fromkeys([_SETTINGS, *wanted, *own]):
        if (folder / name).exists():
            guard.require_replaceable(folder / name, "export's file", own.get(name, ()))
    return {name: digests for name, digests in own.items() if name != _SETTINGS}
