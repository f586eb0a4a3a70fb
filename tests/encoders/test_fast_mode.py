import sys
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch
from helpers import ROOT, refusal, run_cli
from PIL import Image

from hybridcbm import HybridCBM, HybridCBMError, load_backbone
from hybridcbm.config import DEFAULT_BACKBONE, SHORT_NAMES
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.modes import graph_path, in_fast_mode
from hybridcbm.encoders.registry import usual_mode
from hybridcbm.encoders.space import unit
from hybridcbm.runtime.processes import default_device, encoder_device

PHOTOS = sorted((ROOT / "assets" / "examples").glob("*.jpg"))


@pytest.mark.slow
def test_the_default_encoder_agrees_with_itself_in_both_modes(siglip):
    pictures = [Image.open(path).rotate(20).reduce(3) for path in PHOTOS]
    fast, exact = (each.encode_regions(pictures) for each in (in_fast_mode(siglip), siglip))
    assert (unit(fast.whole) * unit(exact.whole)).sum(1).min() > 0.99
    for ours, theirs in ((fast.patches, exact.patches), (fast.blocks, exact.blocks)):
        assert (unit(np.concatenate(ours)) * unit(np.concatenate(theirs))).sum(1).mean() > 0.98


@pytest.mark.slow
def test_the_runtime_fuses_every_integer_product(tiny_encoder, tmp_path):
    """Otherwise the answers would be the same, but no quicker than the exact mode's."""
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    path = graph_path(load_backbone(tiny_encoder, mode="fast"))
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    assert [each.name for each in session.get_outputs()] == [
        "embedding",
        "patches",
        "blocks",
        "detail",
    ]
    operators = {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
    assert "MatMulIntegerToFloat" in operators and "DequantizeLinear" not in operators


@pytest.mark.slow
def test_other_threads_encode_undisturbed_while_it_is_prepared(tiny_encoder, empty_cache, capfd):
    exact = load_backbone(tiny_encoder, device="cpu")
    expected = exact.encode_images(PHOTOS[0])
    with ThreadPoolExecutor(1) as background:
        preparing = background.submit(in_fast_mode, exact)
        while not wait([preparing], timeout=0.05).done:
            assert not torch.compiler.is_exporting()
            assert np.array_equal(exact.encode_images(PHOTOS[0]), expected)
    assert unit(preparing.result().encode_images(PHOTOS[0])) @ unit(expected).T > 0.99
    printed = "".join(capfd.readouterr())
    # Some releases of torch warn of their own code while they export.
    assert printed == "" or ("Warning" in printed and "hybridcbm" not in printed)


@pytest.mark.slow
def test_it_is_prepared_once_and_cached_apart(tiny_encoder, empty_cache):
    exact, fast = load_backbone(tiny_encoder), load_backbone(tiny_encoder, mode="fast")
    made = graph_path(fast).stat().st_mtime_ns
    again = load_backbone(tiny_encoder, mode="fast")
    assert graph_path(fast).stat().st_mtime_ns == made
    found = [Embedder(each).readable_pictures(PHOTOS) for each in (exact, fast, again, exact)]
    assert [each.encoded for each in found] == [len(PHOTOS), len(PHOTOS), 0, 0]
    assert not np.array_equal(found[0].vectors, found[1].vectors)
    assert np.array_equal(fast.encode_text("red"), exact.encode_text("red"))


def test_a_model_records_its_mode_and_predicts_in_it(
    training_flags, tiny_encoder, trained, tmp_path
):
    assert run_cli("train", *training_flags, "--encoder-mode", "fast", "--out", tmp_path).code == 0
    for folder, mode in ((tmp_path, "fast"), (trained, "exact")):
        model = HybridCBM.from_pretrained(folder).refit(ratio=0.2)
        rows = load_backbone(tiny_encoder, mode=mode).encode_images(PHOTOS).astype(np.float16)
        assert model.encoder_mode == mode
        assert np.array_equal(model.transform(PHOTOS), model.transform(rows))
    assert "encoded in the fast mode" in refusal(
        "train", "--data", tmp_path, "--encoder-mode", "exact"
    )


def test_without_the_runtime_it_says_why_and_a_stored_model_still_works(
    training_flags, tmp_path, monkeypatch
):
    words = ["train", *training_flags, "--encoder-mode", "fast", "--out", tmp_path]
    assert run_cli(*words).code == 0
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "cannot run in the fast mode here" in refusal(*words)
    code, out, err = run_cli("explain", tmp_path, PHOTOS[0])
    assert (code, "disc" in out.lower(), "The exact mode stands in" in err) == (0, True, True)


@pytest.mark.slow
def test_a_damaged_graph_and_an_unknown_mode_are_named(tiny_encoder, empty_cache):
    graph_path(load_backbone(tiny_encoder, mode="fast")).write_bytes(b"cut short")
    with pytest.raises(HybridCBMError, match=r"\.onnx does not load \(delete it"):
        load_backbone(tiny_encoder, mode="fast")
    with pytest.raises(HybridCBMError, match="exact, fast or half, not 'quick'"):
        load_backbone(tiny_encoder, mode="quick")


def test_it_is_the_default_only_where_it_pays_and_was_measured():
    photos = ["missing.jpg", *PHOTOS * 50]
    asked = (DEFAULT_BACKBONE, photos), (DEFAULT_BACKBONE, photos[:30]), ("RN50", photos)
    assert usual_mode(DEFAULT_BACKBONE, [Image.new("RGB", (32, 32))] * 200, "cpu") == "exact"
    assert [usual_mode(*each, "cpu") for each in asked] == ["fast", "exact", "exact"]


def test_apples_gpu_is_chosen_for_encoders_only(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    chosen = encoder_device(None), encoder_device("cpu"), default_device()
    assert [each.type for each in chosen] == ["mps", "cpu", "cpu"]
    assert usual_mode(DEFAULT_BACKBONE, PHOTOS * 50) == "exact"


@pytest.mark.parametrize("kind", ["tiny_encoder", "tiny_clip"])
def test_leaving_out_the_padding_changes_no_phrase(kind, request):
    encoder = load_backbone(request.getfixturevalue(kind))
    phrases = ["a long phrase about a bird", "red", "word " * 99, "", "two words"]
    assert encoder.is_causal
    found, encoder.is_causal = encoder.encode_text(phrases), False
    assert found == pytest.approx(encoder.encode_text(phrases), abs=1e-5)


def test_each_of_openais_short_names_has_weights_in_open_clip():
    import open_clip

    assert SHORT_NAMES["ViT-B/32"] == "ViT-B-32-quickgelu:openai"
    assert set(SHORT_NAMES.values()) <= set(open_clip.list_pretrained(as_str=True))
