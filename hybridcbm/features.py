"""Embedding through the cache, shared out between processes."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from hybridcbm.backbones import Backbone
from hybridcbm.cache import EmbeddingCache
from hybridcbm.errors import HybridCBMError
from hybridcbm.images import unreadable
from hybridcbm.processes import ALONE, Processes
from hybridcbm.progress import Progress, silent

log = logging.getLogger(__name__)
Item = TypeVar("Item")
_BATCHES_A_WRITE, _KEYS_A_READ = 8, 4096


@dataclass(frozen=True)
class Embedder:
    """Returns float16, as checkpoints store it, so a refit sees what the first fit saw."""

    backbone: Backbone
    processes: Processes = ALONE
    progress: Progress = silent

    def pictures(self, paths: Sequence[Path], stage: str = "Embedding pictures") -> np.ndarray:
        return self._embed(paths, picture_key, self.backbone.encode_images, stage)

    def phrases(self, phrases: Sequence[str], stage: str = "Embedding phrases") -> np.ndarray:
        return self._embed(phrases, _phrase_key, self.backbone.encode_text, stage)

    def _embed(
        self,
        items: Sequence[Item],
        key_of: Callable[[Item], bytes],
        encode: Callable[[Sequence[Item]], np.ndarray],
        stage: str,
    ) -> np.ndarray:
        index, count = self.processes.index, self.processes.count
        shares = self.processes.each(
            lambda: self._embed_share(items[index::count], key_of, encode, stage)
        )
        if count == 1:
            return shares[0][0]
        vectors = np.empty((len(items), self.backbone.space.width), np.float16)
        for process, (share, encoded) in enumerate(shares):
            vectors[process::count] = share
            if encoded:
                message = "%s: process %d took %d of %d, and encoded %d."
                log.info(message, stage, process, len(share), len(items), encoded)
        return vectors

    def _embed_share(
        self,
        items: Sequence[Item],
        key_of: Callable[[Item], bytes],
        encode: Callable[[Sequence[Item]], np.ndarray],
        stage: str,
    ) -> tuple[np.ndarray, int]:
        cache = EmbeddingCache(self.backbone.fingerprint)
        vectors = np.empty((len(items), self.backbone.space.width), np.float16)
        missing: dict[bytes, list[int]] = {}
        for start in range(0, len(items), _KEYS_A_READ):
            keys = [key_of(item) for item in items[start : start + _KEYS_A_READ]]
            known = cache.read(keys)
            for row, key in enumerate(keys, start):
                if key in known:
                    vectors[row] = known[key]
                else:
                    missing.setdefault(key, []).append(row)

        waiting, size = list(missing), self.backbone.batch_size * _BATCHES_A_WRITE
        for start in range(0, len(waiting), size):
            self.progress(stage, len(items) - len(waiting) + start, len(items))
            keys = waiting[start : start + size]
            encoded = encode([items[missing[key][0]] for key in keys]).astype(np.float16)
            for key, vector in zip(keys, encoded, strict=True):
                if not np.isfinite(vector).all():
                    item = items[missing[key][0]]
                    raise HybridCBMError(f"The encoder gave NaN or infinity for {item}.")
                vectors[missing[key]] = vector
            cache.write(keys, encoded)
        self.progress(stage, len(items), len(items))
        return vectors, len(waiting)


def picture_key(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return b"p" + hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise unreadable(path, error) from error


def _phrase_key(phrase: str) -> bytes:
    return b"t" + hashlib.sha256(phrase.encode(errors="replace")).digest()
