"""Sets whose regions stay on disk. The limits are lowered, so that small ones stand for them."""

import logging
import shutil
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import COLOURS, labelled_files, save_textured, succeeds
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridcbm import HybridCBM, HybridCBMError, load_backbone
from hybridcbm.data.embedding import embed_pictures, fit_projection
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.method.accuracy import accuracy_of
from hybridcbm.method.presence import reference_for
from hybridcbm.runtime.rows import Rows
from hybridcbm.store.checkpoint import load_model


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return labelled_files(save_textured(tmp_path_factory.mktemp("many"), COLOURS, 45))[0]


@pytest.fixture(scope="module")
def in_memory(files, tiny_encoder, tmp_path_factory):
    """The projection, and the pictures' rows as a small set gets them."""
    embedder = Embedder(
        load_backbone(tiny_encoder, device="cpu"), folder=tmp_path_factory.mktemp("c")
    )
    projection = fit_projection(
        embed_pictures(files, embedder, None), embedder, reference_for(embedder)
    )
    return projection, embed_pictures(files, embedder, projection)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr("hybridcbm.encoders.embedder._HELD_IN_MEMORY", 10)
    monkeypatch.setattr(Encoder, "outruns_the_disk", True)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(0, 11)), st.slices(12))
def test_rows_are_taken_and_joined_as_arrays_are(numbers, some):
    array, numbers = np.arange(24).reshape(12, 2), np.array(numbers, int)
    rows = Rows.concatenate([Rows([array[:5]]), Rows([array[5:8], array[8:]])])
    joined = Rows.concatenate([rows[numbers], rows[some]])
    assert np.array_equal(deepcopy(joined), np.concatenate([array[numbers], array[some]]))
    assert np.array_equal(rows[7], array[7])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_run_goes_on_and_gets_the_regions_of_a_small_set(
    files, in_memory, tiny_encoder, as_on_a_gpu, tmp_path
):
    (projection, wanted), encoder = in_memory, load_backbone(tiny_encoder, device="cpu")
    (damaged := tmp_path / "damaged.png").write_bytes(files[0].read_bytes()[:200])

    def run(**options):
        embedder = Embedder(encoder, folder=tmp_path, **options)
        return embedder.readable_pictures([*files, damaged], reduction=projection)

    def stop(stage, done, total):
        if done > 60:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(progress=stop)
    found = run()
    assert found.encoded == len(files) - 64 and list(found.failures) == [len(files)]
    for name in ("patches", "blocks"):
        gaps = np.asarray(found.regions[name][:-1], int) - getattr(wanted, name)
        assert np.abs(gaps).max() <= 1 and gaps.mean() == pytest.approx(0, abs=1e-3)
    assert np.array_equal(found.sketches[:-1], wanted.sketches)
    assert run().encoded == 0
    (stored,) = tmp_path.glob("reduced-*")
    full = sum(path.stat().st_size for path in tmp_path.glob("regions-*"))
    assert full < stored.stat().st_size / 10


def test_a_disk_without_room_is_named_before_encoding(
    files, in_memory, tiny_encoder, as_on_a_gpu, tmp_path, monkeypatch
):
    embedder = Embedder(load_backbone(tiny_encoder), folder=tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(HybridCBMError, match=r"135 pictures need .* GB free"):
        embed_pictures(files, embedder, in_memory[0])
    assert not list(tmp_path.glob("embeddings-*"))


def test_a_large_model_carries_a_sample_and_knows_the_rest(
    files, tiny_encoder, as_on_a_gpu, empty_cache, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("hybridcbm.data.pipeline._MOST_CARRIED", 40)
    monkeypatch.setattr("hybridcbm.data.pipeline._SAMPLE_CARRIED", 12)
    folder = tmp_path / "photos"
    shutil.copytree(files[0].parents[1], folder / "train")
    save_textured(folder / "val", COLOURS, 20, seed=1)
    save_textured(folder / "test", COLOURS, 4, seed=2)
    succeeds("train", "--data", folder, "--backbone", tiny_encoder, "--out", tmp_path / "model")
    stored = load_model(tmp_path / "model")
    assert (len(stored.data.splits["train"]), len(stored.data.left_behind)) == (12, 123)
    assert accuracy_of(stored).probe is not None
    # What it learnt from never counts as a test, though the model no longer holds it.
    shutil.copy(next((folder / "train" / "red").iterdir()), folder / "test" / "red" / "again.png")
    for file in sorted((folder / "train" / "blue").iterdir())[:9]:
        shutil.copy(file, folder / "test" / "blue")
    assert "of 12 " in succeeds("evaluate", tmp_path / "model", "--data", folder / "test").out
    with caplog.at_level(logging.WARNING):
        log = logging.getLogger("hybridcbm")
        log.handlers, log.propagate = [], True
        HybridCBM.from_pretrained(tmp_path / "model").refit(ratio=0.2)
    assert "will not learn from the other 123" in caplog.text
