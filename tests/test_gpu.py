"""Training on CUDA, and on a stand-in for it that checks where every tensor lies."""

import pickle
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import COLOURS, ROOT, labelled_files, save_textured, synthetic_data
from scenes import save_scenes, save_streets
from stand_in_gpu import CUDA, StandInGpu

from hybridcbm import Config, HybridCBM, HybridCBMError, load_backbone
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders import embedder as embedder_module
from hybridcbm.encoders import open_clip_encoder
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.modes import in_half_mode
from hybridcbm.encoders.registry import usual_mode
from hybridcbm.encoders.space import unit
from hybridcbm.runtime.processes import Runtime

PHOTOS = sorted((ROOT / "assets" / "examples").glob("*.jpg"))


@pytest.fixture(params=["stand-in", "cuda"])
def gpu(request, empty_cache, monkeypatch):
    """A context in which `CUDA` can be used."""
    if request.param == "stand-in":
        monkeypatch.setattr(Embedder, "_workers", lambda *_: 0)
        return StandInGpu()
    if not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    return nullcontext()


def share_on_the_gpu(gpu):
    """Of the work in matrix products. Only the stand-in can count it."""
    return gpu.work["gpu"] / gpu.work.total() if isinstance(gpu, StandInGpu) else 1


@pytest.mark.slow
def test_a_model_is_trained_on_the_gpu_and_agrees_on_a_cpu(
    gpu, tiny_encoder, tmp_path, monkeypatch
):
    monkeypatch.setattr(embedder_module, "_HELD_IN_MEMORY", 10)
    monkeypatch.setattr("hybridcbm.data.embedding._PROJECTION_PICTURES", 10)
    files, labels = labelled_files(save_textured(tmp_path / "photos", COLOURS, 12))
    with gpu:
        model = HybridCBM(backbone=tiny_encoder, device=CUDA, encoder_mode="half").fit(
            files, labels
        )
        assert share_on_the_gpu(gpu) > 0.9
        there, reasons = model.predict_proba(files), model.explain(files[0])[0].reasons
        model.add_concept("red paint", "red")
        model.refit(ratio=0.2, grounded=True)
        model.save_pretrained(tmp_path / "edited")
        edited = model.predict_proba(files)
    assert np.array(model.classes_)[there.argmax(1)].tolist() == labels and reasons[0].box
    here = HybridCBM.from_pretrained(tmp_path / "edited", device="cpu")
    assert here.encoder_mode == "half"
    assert here.predict_proba(files) == pytest.approx(edited, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["several classes", "tiles"])
def test_the_other_kinds_of_picture_train_on_the_gpu(gpu, kind, tiny_encoder, tmp_path):
    if kind == "tiles":
        files, labels = labelled_files(save_streets(tmp_path / "streets", 5))
    else:
        boxes = {file: own for file, own in save_scenes(tmp_path / "scenes", 3).items() if own}
        files, labels = list(boxes), list(map(list, boxes.values()))
    settings = {"backbone": tiny_encoder, "tiles": 3 if kind == "tiles" else 1}
    with gpu:
        there = HybridCBM(device=CUDA, **settings).fit(files, labels).predict_proba(files)
    here = HybridCBM(device="cpu", **settings).fit(files, labels).predict_proba(files)
    assert np.abs(there - here).mean() < 0.1


@pytest.mark.parametrize("settings", [{}, {"solver": "paper", "epochs": 30}])
def test_embeddings_are_fitted_on_the_gpu_and_a_copy_needs_none(gpu, settings):
    data, config = synthetic_data(), replace(Config(), **settings)
    with gpu:
        there = Pipeline(runtime=Runtime(device=CUDA)).fit(data, config)
    here = Pipeline(runtime=Runtime(device=torch.device("cpu"))).fit(data, config)
    copy = pickle.loads(pickle.dumps(there))
    assert copy.layout.device.type == "cpu"
    answers = (model.logits(data.splits["test"]).argmax(1) for model in (copy, here))
    assert np.equal(*answers).mean() > 0.95


def test_half_precision_is_the_default_for_many_pictures_on_cuda(gpu):
    with gpu:
        assert [usual_mode("RN50", PHOTOS * times, CUDA) for times in (1, 50)] == ["exact", "half"]


@pytest.mark.slow
def test_the_default_encoder_agrees_with_itself_in_half_precision(siglip):
    half = load_backbone(device=siglip.device, mode="half")
    found, wanted = (encoder.encode_regions(PHOTOS[0]) for encoder in (half, siglip))
    for part in ("whole", "patches", "blocks"):
        cosines = (unit(getattr(found, part)) * unit(getattr(wanted, part))).sum(-1)
        assert cosines.mean() > 0.999, part


@pytest.mark.parametrize("part", ["embedding", "regions"])
def test_an_encoder_that_overflows_in_half_precision_is_refused(part, tiny_encoder, monkeypatch):
    exact = load_backbone(tiny_encoder)
    if part == "embedding":
        exact.model.visual.conv1.weight.mul_(1e6)
    else:
        monkeypatch.setattr(
            open_clip_encoder, "mixed_patches", lambda _, last, **__: 1e6 * last[:, 1:]
        )
    with pytest.raises(HybridCBMError, match="In float16"):
        in_half_mode(exact)
