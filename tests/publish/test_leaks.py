"""Whatever its classes' sizes, no way out carries a model's pictures, paths or hidden words."""

# ruff: noqa: F811
import json
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
from helpers import COLOURS, save_textured, succeeds
from hub_fixtures import ENCODER, client, hub  # noqa: F401
from safetensors.numpy import load
from visitor import Visitor, server_for

from hybridcbm import HybridCBM
from hybridcbm.encoders.space import unit
from hybridcbm.store import checkpoint
from hybridcbm.store.checkpoint import load_model
from hybridcbm.ui.places import downloads

pytestmark = pytest.mark.slow
SHADES = COLOURS | {"amber": (230, 180, 20)}
HIDDEN = "smithson"
SIZES = np.random.default_rng(0).permutation(np.arange(1, 9)).reshape(2, 4).tolist()


def trained_with_hidden_words(root, sizes, regions, encoder):
    """The word is in the folders' names, which others replace, and in a phrase that is renamed."""
    for seed, (name, count) in enumerate(zip(SHADES, sizes, strict=True)):
        save_textured(root / "photos", {f"{HIDDEN}{seed}": SHADES[name]}, count, seed)
    (root / "names.json").write_text(json.dumps({f"{HIDDEN}{n}": e for n, e in enumerate(SHADES)}))
    (root / "phrases.json").write_text(json.dumps({name: [f"{name} flag"] for name in SHADES}))
    flags = ["--data", root / "photos", "--classes", root / "names.json", "--backbone", encoder]
    flags += ["--concepts", root / "phrases.json", *["--no-regions"] * (not regions)]
    succeeds("train", *flags, "--out", root / "first")
    model = HybridCBM.from_pretrained(root / "first").add_concept(f"red {HIDDEN}", "red")
    model.rename_concept(f"red {HIDDEN}", "red thing").save_pretrained(root / "model")
    return root / "model"


def tensors(files):
    for name, content in files.items():
        if name.endswith(".safetensors"):
            yield from ((f"{name}: {key}", array) for key, array in load(content).items())
        elif name.endswith(".onnx"):
            for each in onnx.load_from_string(content).graph.initializer:
                yield f"{name}: {each.name}", onnx.numpy_helper.to_array(each)


def gives_one_away(array, pictures):
    """Whether some run of the array's values is nearly one picture's row, and no other picture's.

    `pictures` is pictures by places by features. Every axis is read, at each start.
    """
    width, mean = pictures.shape[2], pictures.mean((0, 1))
    centred = unit(pictures - mean)
    for axis, length in enumerate(array.shape):
        lines = np.moveaxis(array, axis, -1).reshape(-1, length) if array.size else array[:0]
        for start in range(length - width + 1 if len(lines) else 0):
            rows = lines[:, start : start + width].astype(np.float32)
            rows = unit(np.concatenate([rows, rows - mean]))
            second, best = np.sort(np.abs(centred @ rows.T).max(1), 0)[-2:]
            if ((best > 0.98) & (10 * (1 - best) < 1 - second)).any():
                return True
    return False


def traces(files, model, root):
    own = model.data.pictures
    views = [own.vectors[:, None].astype(np.float32)]
    views += [] if own.patches is None else [own.patches / np.float32(127)]
    found = [
        name
        for name, array in tensors(files)
        if (array.dtype == np.int64 and np.isin(array, own.ids).any())
        or any(gives_one_away(array, view) for view in views)
    ]
    words = [HIDDEN, str(root), "0-0.png", *map(str, own.ids)]
    for name, content in files.items():
        found += [f"{name}: {word}" for word in words if word.encode() in content]
        found += [name] * content.startswith((b"\x89PNG", b"\xff\xd8"))
    return found


def files_in(folder):
    return {str(e.relative_to(folder)): e.read_bytes() for e in folder.rglob("*") if e.is_file()}


def a_visitors_download(source, workspace):
    visitor = Visitor(server_for(source, workspace, is_public=True, workspace_bytes=10**9))
    assert visitor.do(downloads.download_model) == []
    with zipfile.ZipFile(downloads.ready(visitor.visit)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("regions", [True, False])
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_nothing_of_a_picture_leaves(hub, client, tiny_encoder, tmp_path, sizes, regions):
    source = trained_with_hidden_words(tmp_path, sizes, regions, tiny_encoder)
    model = load_model(source)
    assert model.has_regions == regions
    assert len(traces(files_in(source), model, tmp_path)) > 3  # The search does find them.

    succeeds("export", source, "--out", tmp_path / "export")
    data = replace(model.data, space=replace(model.data.space, encoder=ENCODER))
    checkpoint.save(replace(model, data=data), tmp_path / "for the hub")
    client(succeeds, "push", tmp_path / "for the hub", "me/m")
    client(succeeds, "space", "me/app", "--model", "me/m")
    space = hub.spaces["me/app"].files
    ways_out = {
        "export": files_in(tmp_path / "export"),
        "push": hub.models["me/m"].files,
        "Space": {name: space[name] for name in space if not name.startswith("assets/")},
        "download": a_visitors_download(source, tmp_path / "workspace"),
    }
    found = {way: traces(files, model, tmp_path) for way, files in ways_out.items()}
    assert found == {way: [] for way in ways_out}
