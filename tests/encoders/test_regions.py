"""Regions and sketches, from the towers and through the caches."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from hybridcbm import HybridCBMError, load_backbone
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.graphs import cpu_copy, trace_to_onnx
from hybridcbm.encoders.pictures import UnreadablePicture, load_picture, sketch
from hybridcbm.encoders.space import unit

EXAMPLES = Path(__file__).parents[2] / "assets" / "examples"
PHOTOS = sorted(EXAMPLES.glob("*.jpg"))
TEXT = {"context_length": 16, "vocab_size": 49408, "width": 8, "heads": 2, "layers": 1}
TRANSFORMER = {"image_size": 64, "patch_size": 4, "width": 32, "head_width": 16, "layers": 4}
OPEN_CLIP_TOWERS = {
    "transformer": TRANSFORMER,
    "resnet": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 4, "head_width": 16},
    "timm": {
        "image_size": 64,
        "timm_model_name": "vit_base_patch16_siglip_224",
        "timm_pool": "map",
        "timm_proj": "none",
        "timm_model_kwargs": {"img_size": 64, "embed_dim": 24, "depth": 2, "num_heads": 2},
    },
    "pooler": TRANSFORMER | {"attentional_pool": True},
}


@pytest.fixture
def encoder_of(request, tmp_path_factory):
    def load(kind, mode="exact"):
        import open_clip

        if kind not in OPEN_CLIP_TOWERS:
            return load_backbone(request.getfixturevalue(kind), device="cpu", mode=mode)
        folder = tmp_path_factory.mktemp(kind)
        config = {"embed_dim": 24, "vision_cfg": OPEN_CLIP_TOWERS[kind], "text_cfg": TEXT}
        torch.manual_seed(0)
        save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
        (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
        return load_backbone(folder, device="cpu", mode=mode)

    return load


def pixels_of(encoder):
    return torch.stack([encoder.preprocess(load_picture(path)) for path in PHOTOS])


def assert_same(batches, expected):
    batches = list(batches)
    for part in ("whole", "patches", "blocks", "frames"):
        found = np.concatenate([getattr(batch, part) for batch in batches])
        assert np.array_equal(found, getattr(expected, part)), part


def refuse_to_encode(encoder, monkeypatch):
    monkeypatch.setattr(encoder, "embed", lambda *_: pytest.fail("It was encoded again."))


@pytest.mark.parametrize(
    ("kind", "patches", "blocks"),
    [
        ("transformer", (196, 32), (49, 24)),
        ("resnet", (16, 64), (4, 24)),
        ("timm", (16, 24), (16, 24)),
        ("tiny_clip", (4, 16), (4, 8)),
    ],
)
def test_every_kind_of_tower_adds_regions_to_its_own_embedding(encoder_of, kind, patches, blocks):
    encoder = encoder_of(kind)
    pixels = pixels_of(encoder).requires_grad_()
    found = deepcopy(encoder.region_tower())(pixels)
    assert torch.equal(found[0], encoder.picture_tower()(pixels))
    assert (found[1].shape[1:], found[2].shape[1:]) == (patches, blocks)
    encoded = encoder.encode_regions(PHOTOS)
    for regions, kept in zip(found[1:3], (encoded.patches, encoded.blocks), strict=True):
        assert regions.detach().numpy() == pytest.approx(kept, abs=1e-5)
        (gradient,) = torch.autograd.grad(regions[0, 0, 0], pixels, retain_graph=True)
        assert gradient[0].any() and not gradient[1:].any()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["transformer", "resnet", "timm", "tiny_clip"])
def test_every_kind_of_tower_becomes_a_graph_for_batches_of_any_size(encoder_of, kind):
    import onnxruntime

    encoder = encoder_of(kind)
    tower, pixels = cpu_copy(encoder.region_tower()), pixels_of(encoder)
    graph = trace_to_onnx(tower, {"pixels": pixels[0]}, ["embedding", "patches", "blocks"])
    assert str(Path(torch.__file__).parent).encode() not in graph
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    for batch in (pixels[:1], pixels[1:]):
        outputs = session.run(None, {"pixels": batch.numpy()})
        for found, expected in zip(outputs, tower(batch), strict=True):
            # A value on the edge between two levels may be rounded either way.
            gaps = np.abs(found - expected.numpy()) / np.ptp(found)
            assert gaps.max() < 1 / 250 and gaps.mean() < 1e-5


@pytest.mark.slow
def test_siglips_regions_are_its_layers_and_its_head_to_eight_bits(siglip):
    vision = deepcopy(siglip.model.vision_model)  # Asking for hidden states leaves hooks on it.
    pixels = pixels_of(siglip)[:1].to(siglip.device)
    output = vision(pixels, output_hidden_states=True)
    layers = output.hidden_states[6], output.hidden_states[9], output.last_hidden_state
    patches = sum(torch.nn.functional.normalize(tokens[0]) for tokens in layers)
    means = output.last_hidden_state.reshape(7, 2, 7, 2, -1).mean((1, 3))
    blocks = vision.head(means.reshape(49, 1, -1))
    whole, *found, _ = siglip.region_tower()(pixels)
    assert torch.equal(whole, output.pooler_output)
    for ours, exact in zip(found, (patches, blocks), strict=True):
        half_a_level = (exact.amax(0) - exact.amin(0)) / 510
        assert ((ours[0] - exact).abs() <= half_a_level + 1e-4).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["default", "ViT-B/32", "RN50"])
def test_blocks_find_a_thing_where_it_is(request, name):
    try:
        encoder = request.getfixturevalue("siglip") if name == "default" else load_backbone(name)
    except HybridCBMError:
        pytest.skip(f"needs {name}, which could not be downloaded")
    corners = {"lion": (0, 0), "cup": (1, 0), "rocket": (0, 1), "astronaut": (1, 1)}
    collage = Image.new("RGB", (448, 448))
    for thing, (column, row) in corners.items():
        photo = load_picture(EXAMPLES / f"{thing}.jpg").resize((224, 224))
        collage.paste(photo, (224 * column, 224 * row))
    phrases = unit(encoder.encode_text([f"a photo of a {thing}." for thing in corners]))
    scores = unit(encoder.encode_regions(collage).blocks[0]) @ (phrases - phrases.mean(0)).T
    for best, (column, row) in zip(scores.argmax(0), corners.values(), strict=True):
        assert abs((best % 7 + 0.5) / 7 - (column + 0.5) / 2) <= 0.25
        assert abs((best // 7 + 0.5) / 7 - (row + 0.5) / 2) <= 0.25


def test_threads_share_an_encoder(encoder_of):
    encoder = encoder_of("transformer")
    alone = [encoder.encode_regions(path) for path in PHOTOS]
    with ThreadPoolExecutor(4) as threads:
        for found, expected in zip(
            threads.map(encoder.encode_regions, PHOTOS * 5), alone * 5, strict=True
        ):
            assert_same([found], expected)


def test_frames_say_what_a_cropping_encoder_saw(tiny_encoder):
    pictures = [Image.new("RGB", size) for size in ((80, 40), (30, 120))]
    assert load_backbone(tiny_encoder).encode_regions(pictures).frames.tolist() == [
        [0.5, 1],
        [1, 0.25],
    ]


@pytest.mark.parametrize("mode", ["exact", "fast"])
def test_one_pass_fills_the_caches_without_loss(encoder_of, mode, tmp_path, monkeypatch):
    encoder = encoder_of("tiny_encoder", mode)
    expected, embedder = encoder.encode_regions(PHOTOS), Embedder(encoder, folder=tmp_path)
    found = embedder.readable_pictures(PHOTOS, regions=True)
    assert np.array_equal(found.vectors, expected.whole)
    side = encoder.picture_pass.side
    assert np.array_equal(found.sketches, [sketch(load_picture(path, side)) for path in PHOTOS])
    refuse_to_encode(encoder, monkeypatch)
    assert_same(embedder.regions(PHOTOS), expected)
    assert_same(embedder.regions(["moved away"] * len(PHOTOS), keys=found.digests), expected)
    assert embedder.readable_pictures(PHOTOS, regions=True).encoded == 0


def test_regions_come_in_order_in_batches_and_what_is_missing_is_encoded(tiny_encoder, tmp_path):
    encoder = load_backbone(tiny_encoder)
    noise = np.random.default_rng(0).integers(256, size=(150, 16, 16, 3), dtype=np.uint8)
    pictures = [Image.fromarray(levels) for levels in [*noise, noise[149], noise[0]]]
    embedder = Embedder(encoder, folder=tmp_path)
    embedder.readable_pictures(pictures[::3], regions=True)
    embedder.pictures(pictures[1::3])
    batches = list(embedder.regions(pictures))
    assert len(batches) > 1
    patches = np.concatenate([batch.patches for batch in batches])
    assert np.abs(patches - encoder.encode_regions(pictures).patches).max() < 0.02
    whole = np.concatenate([batch.whole for batch in batches])
    assert np.array_equal(whole, embedder.pictures(pictures))
    assert embedder.readable_pictures(pictures, regions=True).encoded == 0


def test_a_cached_embedding_gets_its_sketch_without_the_encoder(
    tiny_encoder, tmp_path, monkeypatch
):
    encoder = load_backbone(tiny_encoder)
    vectors = Embedder(encoder, folder=tmp_path).pictures(PHOTOS)
    refuse_to_encode(encoder, monkeypatch)
    found = Embedder(encoder, folder=tmp_path).readable_pictures(PHOTOS)
    assert np.array_equal(found.vectors, vectors)
    assert np.array_equal(found.sketches, [sketch(load_picture(path)) for path in PHOTOS])


def test_processes_share_the_pictures_and_each_gets_every_sketch(tiny_encoder, tmp_path):
    """Two threads stand in for the processes."""
    encoder, pictures = load_backbone(tiny_encoder), [*PHOTOS, tmp_path / "absent.jpg"]
    meeting, shares = threading.Barrier(2, timeout=60), [None, None]

    def embed(index):
        def each(work):
            shares[index] = work()
            meeting.wait()
            return shares

        processes = SimpleNamespace(index=index, count=2, each=each)
        embedder = Embedder(encoder, processes, folder=tmp_path)
        return embedder.readable_pictures(pictures, regions=True)

    with ThreadPoolExecutor(2) as threads:
        together = list(threads.map(embed, range(2)))
    alone = Embedder(encoder, folder=tmp_path).readable_pictures(pictures, regions=True)
    assert alone.encoded == 0
    for found in together:
        assert (found.digests, found.failures) == (alone.digests, alone.failures)
        assert np.array_equal(found.vectors, alone.vectors)
        assert np.array_equal(found.sketches, alone.sketches)


def test_an_unreadable_picture_is_named_and_never_cached(tiny_encoder, tmp_path):
    (damaged := tmp_path / "damaged.jpg").write_bytes(PHOTOS[0].read_bytes()[:900])
    pictures = [PHOTOS[0], damaged, tmp_path / "absent.jpg", damaged]
    embedder = Embedder(load_backbone(tiny_encoder), folder=tmp_path)
    found = embedder.readable_pictures(pictures, regions=True)
    assert sorted(found.failures) == [1, 2, 3]
    assert not found.vectors[1:].any() and not found.sketches[1:].any()
    for picture in pictures[1:3]:
        with pytest.raises(UnreadablePicture, match=picture.name):
            list(embedder.regions([PHOTOS[0], picture]))


def test_a_damaged_cache_of_regions_is_named(tiny_encoder, tmp_path):
    embedder = Embedder(load_backbone(tiny_encoder), folder=tmp_path)
    embedder.readable_pictures(PHOTOS, regions=True)
    (path,) = tmp_path.glob("regions-*.sqlite")
    path.write_bytes(b"not a database, but long enough to be taken for one")
    with pytest.raises(HybridCBMError, match=r"cache of regions .* If you delete it"):
        list(embedder.regions(PHOTOS))
    path.unlink()
    assert sum(map(len, embedder.regions(PHOTOS))) == len(PHOTOS)


def test_an_encoder_without_regions_gives_whole_pictures(encoder_of, tmp_path):
    encoder = encoder_of("pooler")
    assert not encoder.has_regions
    with pytest.raises(HybridCBMError, match="cannot divide a picture into regions"):
        encoder.region_tower()
    embedder = Embedder(encoder, folder=tmp_path)
    vectors = embedder.readable_pictures(PHOTOS, regions=True).vectors
    for found in (encoder.encode_regions(PHOTOS), *embedder.regions(PHOTOS)):
        assert np.array_equal(found.whole, vectors)
        assert found.patches is found.blocks is found.frames is None
