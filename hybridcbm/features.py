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
_BATCHES_A_WRITE = 4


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
        vectors = np.empty((len(items), self.backbone.space.width), np.float16)
        for process, (share, encoded) in enumerate(shares):
            vectors[process::count] = share
            if count > 1:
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
        keys = [key_of(item) for item in items]
        known = cache.read(keys)
        missing = [
            pair for pair in dict(zip(keys, items, strict=True)).items() if pair[0] not in known
        ]
        size = self.backbone.batch_size * _BATCHES_A_WRITE
        for start in range(0, len(missing), size):
            self.progress(stage, len(items) - len(missing) + start, len(items))
            new_keys, new_items = zip(*missing[start : start + size], strict=True)
            vectors = encode(new_items).astype(np.float16)
            for item, vector in zip(new_items, vectors, strict=True):
                if not np.isfinite(vector).all():
                    raise HybridCBMError(f"The encoder gave NaN or infinity for {item}.")
            cache.write(new_keys, vectors)
            known.update(zip(new_keys, vectors, strict=True))
        self.progress(stage, len(items), len(items))
        rows = np.array([known[key] for key in keys], np.float16)
        return rows.reshape(len(keys), self.backbone.space.width), len(missing)


def picture_key(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return b"p" + hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise unreadable(path, error) from error


def _phrase_key(phrase: str) -> bytes:
    return b"t" + hashlib.sha256(phrase.encode(errors="replace")).digest()
