"""The cache has a stated size."""

import os

from hybridcbm.runtime.cache import Cache, key_of


def test_the_oldest_rows_and_files_go_when_the_cache_is_full(tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRIDCBM_CACHE_GB", "0.001")
    idle, cache = (Cache.of_regions(encoder, tmp_path) for encoder in ("idle", "busy"))
    idle.write({key_of(0): bytes(200_000)})
    os.utime(idle.path, (0, 0))
    for number in range(40):
        cache.write({key_of(number): bytes(100_000)})
    assert not idle.path.exists()
    assert cache.path.stat().st_size < 1_300_000
    assert cache.holds(map(key_of, (0, 20, 35, 39))) == {key_of(35), key_of(39)}
