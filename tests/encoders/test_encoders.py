import hashlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import ROOT
from PIL import Image
from safetensors.numpy import load_file, save_file

from hybridcbm import HybridCBMError, load_backbone
from hybridcbm.encoders import open_clip_encoder
from hybridcbm.encoders.embedder import Embedder, picture_key
from hybridcbm.encoders.space import unit
from hybridcbm.runtime.cache import Cache

PACK = ROOT.parent / "shared" / "data" / "cifar100"


@pytest.mark.parametrize(("folder", "width"), [("tiny_encoder", 24), ("tiny_clip", 8)])
def test_both_libraries_share_one_interface(request, photos, folder, width):
    encoder = load_backbone(request.getfixturevalue(folder))
    paths = sorted(photos.rglob("*.png"))[:11]
    together = encoder.encode_images(paths)
    assert together.shape == (11, width)
    with Image.open(paths[9]) as alone:
        assert encoder.encode_images([alone])[0] == pytest.approx(together[9], abs=1e-4)
    texts = encoder.encode_text(["red", "a long blue wing", "word " * 200])
    assert encoder.encode_text(["red"])[0] == pytest.approx(texts[0], abs=1e-4)
    assert not np.allclose(texts[0], texts[1])


def test_missing_weights_are_an_error(tiny_encoder, tiny_clip, tmp_path_factory):
    bare = tmp_path_factory.mktemp("bare")
    shutil.copy(tiny_encoder / "open_clip_config.json", bare)
    (bare / "open_clip_pytorch_model.bin").write_bytes(b"never opened")
    with pytest.raises(HybridCBMError, match=r"no open_clip_model\.safetensors"):
        load_backbone(bare)
    weights = load_file(tiny_clip / "model.safetensors")
    del weights["visual_projection.weight"]
    save_file(weights, tiny_clip / "model.safetensors")
    with pytest.raises(HybridCBMError, match="lacks 1 weights"):
        load_backbone(tiny_clip)
    with pytest.raises(HybridCBMError, match="its tags for ViT-B-32"):
        load_backbone("ViT-B-32:no-such-tag")


@pytest.mark.parametrize(
    ("name", "repository", "architecture"),
    [
        ("RN50", "timm/resnet50_clip.openai", "RN50-quickgelu"),
        ("ViT-L/14", "timm/vit_large_patch14_clip_224.openai", "ViT-L-14-quickgelu"),
        ("ViT-B-32:openai", "timm/vit_base_patch32_clip_224.openai", "ViT-B-32-quickgelu"),
    ],
)
def test_openai_weights_are_asked_for_with_quickgelu(monkeypatch, name, repository, architecture):
    asked = []

    def refuse(*arguments):
        asked.append(arguments)
        raise RuntimeError("no weights here")

    monkeypatch.setattr(open_clip_encoder, "hf_hub_download", lambda *words: asked.append(words))
    monkeypatch.setattr("open_clip.create_model_from_pretrained", refuse)
    with pytest.raises(HybridCBMError, match="no weights here"):
        load_backbone(name)
    assert asked == [(repository, "open_clip_model.safetensors"), (architecture, "openai")]


def test_an_encoder_is_known_by_its_weights(tiny_encoder, other_encoder, tmp_path):
    first, other = load_backbone(tiny_encoder), load_backbone(other_encoder)
    assert first.space.matches(
        load_backbone(shutil.copytree(tiny_encoder, tmp_path / "copy")).space
    )
    assert first.fingerprint != other.fingerprint
    with pytest.raises(HybridCBMError, match=f"{other_encoder.name}.*{tiny_encoder.name}"):
        first.space.require(other.space, "This")


@pytest.mark.parametrize(("kind", "overlap"), [("mps", False), ("cpu", True)])
def test_passes_take_turns_only_on_apples_gpu(
    tiny_encoder, other_encoder, monkeypatch, kind, overlap
):
    """The device is a stand-in, and the tensors stay on the CPU."""
    meeting, met = threading.Barrier(2), []

    def wait_for_another_pass(*_):
        with suppress(threading.BrokenBarrierError):
            meeting.wait(timeout=60 if overlap else 0.5)
            met.append(True)

    first, second = (load_backbone(each, device="cpu") for each in (tiny_encoder, other_encoder))
    first.model.visual.conv1.register_forward_hook(wait_for_another_pass)
    second.model.ln_final.register_forward_hook(wait_for_another_pass)
    first.device = second.device = SimpleNamespace(type=kind)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *_, **__: tensor)
    with ThreadPoolExecutor(2) as threads:
        regions = threads.submit(first.encode_regions, Image.new("RGB", (32, 32)))
        text = threads.submit(second.encode_text, "red")
    assert len(regions.result()) == len(text.result()) == 1
    assert bool(met) == overlap


def test_the_cache_resumes_and_is_never_stale(tiny_encoder, tmp_path, empty_cache, monkeypatch):
    encoder, encoded = load_backbone(tiny_encoder, device="cpu"), []
    assert encoder.space
    decode = encoder.decode

    def recording(pictures, workers):
        for number, batch in enumerate(decode(pictures, workers)):
            yield batch
            encoded.extend(map(picture_key, pictures[32 * number :][:32]))

    monkeypatch.setattr(encoder, "decode", recording)
    paths = [tmp_path / f"{n}.png" for n in range(100)]
    for n, path in enumerate(paths):
        Image.new("RGB", (8, 8), (n, 0, 0)).save(path)

    def stop(stage, done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Embedder(encoder, progress=stop).pictures(paths)
    assert 0 < len(encoded) < 100
    before = Embedder(encoder).pictures(paths)
    assert encoded == list(map(picture_key, paths))

    Image.new("RGB", (8, 8), "blue").save(paths[3])
    paths[4] = paths[4].rename(tmp_path / "renamed.png")
    after = Embedder(encoder).pictures(paths)
    assert encoded[100:] == [picture_key(paths[3])]
    assert np.flatnonzero((before != after).any(1)).tolist() == [3]


@pytest.mark.slow
@pytest.mark.skipif(not PACK.is_dir(), reason="needs the CIFAR-100 pack in ../shared")
def test_siglip_reproduces_the_reference_embeddings(siglip):
    index = json.loads((PACK / "index.json").read_bytes())
    stored = load_file(PACK / "embeddings.safetensors")
    pictures = siglip.encode_images(
        [PACK / "pictures" / name for name in index["files"]["val"][:3]]
    )
    assert (unit(pictures) * unit(stored["val"][:3])).sum(1).min() > 0.999
    phrases = siglip.encode_text(index["concepts"][:3])
    assert (unit(phrases) * unit(stored["concepts"][:3])).sum(1).min() > 0.999


def test_text_is_lower_cased_for_a_siglip_whose_tokenizer_keeps_the_case(tmp_path):
    """As SigLIP 2's does. Rows cached under a capitalised phrase are not served."""
    import transformers as tf
    from tokenizers import Tokenizer, models, pre_tokenizers

    tower = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
    }
    config = tf.SiglipConfig(
        text_config=tower | {"vocab_size": 6}, vision_config=tower | {"image_size": 32}
    )
    tf.SiglipModel(config).save_pretrained(tmp_path)
    words = {word: n for n, word in enumerate(["<pad>", "?", "a", "A", "cat", "Cat"])}
    (
        tokenizer := Tokenizer(models.WordLevel(words, "?"))
    ).pre_tokenizer = pre_tokenizers.Whitespace()
    tf.SiglipProcessor(
        tf.SiglipImageProcessor(size={"height": 32, "width": 32}),
        tf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>"),
    ).save_pretrained(tmp_path)
    encoder = load_backbone(tmp_path)
    upper, lower = encoder.encode_text(["A Cat", "a cat"])
    assert upper == pytest.approx(lower, abs=1e-5)
    stored_key = b"t" + hashlib.sha256(b"A Cat").digest()
    Cache("embeddings", encoder.fingerprint).write({stored_key: bytes(16)})
    assert Embedder(encoder).phrases(["A Cat"])[0] == pytest.approx(lower, abs=1e-2)


def test_naflex_is_refused_for_what_it_is(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "siglip2"}')
    with pytest.raises(HybridCBMError, match="NaFlex"):
        load_backbone(tmp_path)


def test_an_encoder_that_resizes_to_more_than_it_crops_sees_less(tiny_clip):
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(tiny_clip)
    processor.image_processor = transformers.CLIPImageProcessor(
        size={"shortest_edge": 40}, crop_size=32
    )
    processor.save_pretrained(tiny_clip)
    assert load_backbone(tiny_clip).seen_box((200, 100)) == pytest.approx((0.4, 0.8))
