"""The cache has a stated size."""

import os

import numpy as np

from hybridcbm.runtime.cache import Cache, key_of, reduced_regions


def test_the_oldest_rows_and_files_go_when_the_cache_is_full(tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRIDCBM_CACHE_GB", "0.001")
    idle, cache = (Cache("regions", encoder, tmp_path) for encoder in ("idle", "busy"))
    idle.write({key_of(0): bytes(200_000)})
    os.utime(idle.path, (0, 0))
    for number in range(40):
        cache.write({key_of(number): bytes(100_000)})
    assert not idle.path.exists()
    assert cache.path.stat().st_size < 1_300_000
    assert cache.holds(map(key_of, (0, 20, 35, 39))) == {key_of(35), key_of(39)}


def test_the_latest_large_set_outlasts_a_full_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRIDCBM_CACHE_GB", "0.001")
    for age, name in enumerate(("earlier", "latest")):
        reduced_regions(name, 20, np.dtype([("patches", "i1", (100_000,))]), tmp_path)
        os.utime(tmp_path / f"reduced-v1-{name}.bin", (age, age))
    (cache := Cache("embeddings", "any", tmp_path)).write({key_of(0): b"kept"})
    assert [path.name for path in tmp_path.glob("*.bin")] == ["reduced-v1-latest.bin"]
    assert cache.holds([key_of(0)])
