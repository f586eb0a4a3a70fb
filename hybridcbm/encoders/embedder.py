"""Embedding through the cache, shared out between processes."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.pictures import (
    Picture,
    UnreadablePicture,
    holds_deep_grey,
    load_picture,
    open_picture,
)
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.data import Phrases
from hybridcbm.runtime.processes import ALONE, Processes
from hybridcbm.runtime.progress import Progress, silent
from hybridcbm.store.cache import Cache

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Encode = Callable[[Sequence[Item]], tuple[np.ndarray, dict[int, str]]]
_BATCHES_A_WRITE, _KEYS_A_READ = 4, 512


@dataclass(eq=False)
class Embedded:
    """`digests` identify the files' contents. The rows in `failures` hold nothing."""

    vectors: np.ndarray
    digests: list[bytes]
    failures: dict[int, str] = field(default_factory=dict)
    encoded: int = 0


@dataclass(frozen=True)
class Embedder:
    """Returns float16, as checkpoints store it, so a refit sees what the first fit saw.

    `known` are phrases that this encoder embedded ahead of time. `folder` holds the cache, if the
    user's own is not to.
    """

    encoder: Encoder
    processes: Processes = ALONE
    progress: Progress = silent
    known: Phrases | None = None
    folder: Path | None = None

    def pictures(
        self, pictures: Sequence[Picture], stage: str = "Embedding pictures"
    ) -> np.ndarray:
        found = self.readable_pictures(pictures, stage)
        for row, cause in sorted(found.failures.items()):
            raise UnreadablePicture(pictures[row], cause)
        return found.vectors

    def readable_pictures(
        self, pictures: Sequence[Picture], stage: str = "Embedding pictures"
    ) -> Embedded:
        name = self.encoder.picture_pass.cache_prefix + self.encoder.fingerprint
        return self._embed(pictures, picture_key, self.encoder.encode_readable, stage, name)

    def phrases(self, phrases: Sequence[str], stage: str = "Embedding phrases") -> np.ndarray:
        def encode(texts: Sequence[str]) -> tuple[np.ndarray, dict[int, str]]:
            return self.encoder.encode_text(texts), {}

        is_new = np.array([text not in self._known_rows for text in phrases], bool)
        # Phrases of like length share a batch, so that little of it is padding.
        order = sorted(np.flatnonzero(is_new).tolist(), key=lambda row: len(phrases[row]))
        new = [self.encoder.as_trained(phrases[row]) for row in order]
        vectors = np.empty((len(phrases), self.encoder.space.width), np.float16)
        vectors[order] = self._embed(
            new, _phrase_key, encode, stage, self.encoder.fingerprint
        ).vectors
        if self.known:
            rows = [self._known_rows[text] for text in phrases if text in self._known_rows]
            vectors[~is_new] = self.known.vectors[np.array(rows, int)]
        return vectors

    @cached_property
    def _known_rows(self) -> dict[str, int]:
        """Not those that an earlier release may have embedded with their capitals."""
        rows = enumerate(self.known.texts if self.known else ())
        return {text: row for row, text in rows if self.encoder.as_trained(text) == text}

    def _embed(
        self,
        items: Sequence[Item],
        key_of: Callable[[Item], bytes],
        encode: Encode,
        stage: str,
        cache_name: str,
    ) -> Embedded:
        cache = Cache.of_embeddings(cache_name, self.folder)
        index, count = self.processes.index, self.processes.count
        shares = self.processes.each(
            lambda: self._embed_share(items[index::count], key_of, encode, stage, cache)
        )
        if count == 1:
            return shares[0]
        whole = self._empty(len(items))
        for process, share in enumerate(shares):
            whole.vectors[process::count] = share.vectors
            whole.digests[process::count] = share.digests
            whole.failures |= {process + count * row: why for row, why in share.failures.items()}
            if share.encoded:
                message = "%s: process %d took %d of %d, and encoded %d."
                log.info(message, stage, process, len(share.vectors), len(items), share.encoded)
        return whole

    def _empty(self, count: int) -> Embedded:
        return Embedded(np.zeros((count, self.encoder.space.width), np.float16), [b""] * count)

    def _embed_share(
        self,
        items: Sequence[Item],
        key_of: Callable[[Item], bytes],
        encode: Encode,
        stage: str,
        cache: Cache,
    ) -> Embedded:
        found = self._empty(len(items))
        missing = _fill_from(cache, found, items, key_of)
        waiting, size = list(missing), self.encoder.batch_size * _BATCHES_A_WRITE
        for start in range(0, len(waiting), size):
            self.progress(stage, len(items) - len(waiting) + start, len(items))
            keys = waiting[start : start + size]
            encoded, failures = encode([items[missing[key][0]] for key in keys])
            encoded = encoded.astype(np.float16)
            good = [at for at in range(len(keys)) if at not in failures]
            for at, cause in failures.items():
                found.failures |= dict.fromkeys(missing[keys[at]], cause)
            for at in good:
                if not np.isfinite(encoded[at]).all():
                    item = items[missing[keys[at]][0]]
                    raise HybridCBMError(f"The encoder gave NaN or infinity for {item}.")
                found.vectors[missing[keys[at]]] = encoded[at]
            cache.write({keys[at]: encoded[at].astype("<f2").tobytes() for at in good})
        self.progress(stage, len(items), len(items))
        found.encoded = len(waiting)
        return found


def _fill_from(
    cache: Cache, found: Embedded, items: Sequence[Item], key_of: Callable[[Item], bytes]
) -> dict[bytes, list[int]]:
    """Returns the rows that the cache lacks, by key."""
    missing: dict[bytes, list[int]] = {}
    for start in range(0, len(items), _KEYS_A_READ):
        rows = range(start, min(start + _KEYS_A_READ, len(items)))
        for row in rows:
            try:
                found.digests[row] = key_of(items[row])
            except UnreadablePicture as error:
                found.failures[row] = error.cause
        known = cache.read(found.digests[rows.start : rows.stop])
        for row in rows:
            if (key := found.digests[row]) in known:
                found.vectors[row] = np.frombuffer(known[key], "<f2")
            elif row not in found.failures:
                missing.setdefault(key, []).append(row)
    return missing


def picture_key(picture: Picture) -> bytes:
    if isinstance(picture, Image.Image):
        image = load_picture(picture)
        return b"i" + hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()
    with open_picture(picture) as file:
        # A cache may hold deep grey under "p", scaled to 8 bits in another way.
        kind = b"g" if holds_deep_grey(file) else b"p"
        file.seek(0)
        return kind + hashlib.file_digest(file, "sha256").digest()  # type: ignore


def _phrase_key(phrase: str) -> bytes:
    return b"t" + hashlib.sha256(phrase.encode(errors="replace")).digest()
