"""Embedding through the caches, shared out between processes."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image

from hybridcbm.budgets import PICTURES_AT_ONCE
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.cached_rows import CachedRows
from hybridcbm.encoders.eight_bits import unpack
from hybridcbm.encoders.pictures import (
    Picture,
    UnreadablePicture,
    holds_deep_grey,
    load_picture,
    open_picture,
)
from hybridcbm.encoders.sketch import SKETCH_BYTES, SKETCH_VERSION, sketch
from hybridcbm.encoders.space import Encoded, Phrases
from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.cache import Cache
from hybridcbm.runtime.processes import ALONE, Processes
from hybridcbm.runtime.progress import Progress, silent

log = logging.getLogger(__name__)
Item = TypeVar("Item")


@dataclass(eq=False)
class Embedded:
    """`digests` identify the files' contents. The rows in `failures` hold nothing.

    `encoded` counts those that went through the encoder. Only pictures have `sketches`.
    """

    vectors: np.ndarray
    digests: list[bytes]
    failures: dict[int, str] = field(default_factory=dict)
    encoded: int = 0
    sketches: np.ndarray | None = None


@dataclass(eq=False)
class _Decoder:
    """Loads pictures by their keys. It notes why one fails, and sketches those that it is to."""

    pictures: Mapping[bytes, Picture]
    side: int
    sketched: CachedRows | None = None
    failures: dict[bytes, str] = field(default_factory=dict)
    _sketches: dict[bytes, np.ndarray] = field(default_factory=dict)

    def load(self, key: bytes) -> Image.Image:
        try:
            picture = load_picture(self.pictures[key], self.side)
        except UnreadablePicture as error:
            self.failures[key] = error.cause
            return Image.new("RGB", (8, 8))  # It keeps the place in the batch.
        if self.sketched and key in self.sketched.missing:
            self._sketches[key] = sketch(picture)
        return picture

    def only_sketch(self, keys: Sequence[bytes]) -> None:
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            for _ in threads.map(self.load, keys):
                pass

    def store_sketches(self) -> None:
        if self.sketched:
            self.sketched.add(self._sketches)
            self._sketches.clear()


@dataclass(frozen=True)
class Embedder:
    """Embeddings are float16, as checkpoints store them, so a refit sees what the first fit saw.

    `known` are phrases that this encoder embedded ahead of time. `folder` holds the caches, if the
    user's own folder is not to.
    """

    encoder: Encoder
    processes: Processes = ALONE
    progress: Progress = silent
    known: Phrases | None = None
    folder: Path | None = None

    def pictures(
        self, pictures: Sequence[Picture], stage: str = "Embedding pictures"
    ) -> np.ndarray:
        """Only the embeddings. A picture that cannot be read is an error."""
        embed = partial(self._embed_pictures, stage=stage, sketches=False, regions=False)
        found = self._shared_out(pictures, embed, stage)
        for row, cause in sorted(found.failures.items()):
            raise UnreadablePicture(pictures[row], cause)
        return found.vectors

    def readable_pictures(
        self, pictures: Sequence[Picture], stage: str = "Embedding pictures", regions: bool = False
    ) -> Embedded:
        """Embeddings and sketches. With `regions`, the same pass puts those in their cache."""
        regions = regions and self.encoder.has_regions
        embed = partial(self._embed_pictures, stage=stage, sketches=True, regions=regions)
        return self._shared_out(pictures, embed, stage)

    def regions(
        self,
        pictures: Sequence[Picture],
        stage: str = "Reading regions",
        keys: Sequence[bytes] | None = None,
        tiles: int = 1,
    ) -> Iterator[Encoded]:
        """The pictures in order, in batches of bounded size. What the cache lacks is encoded.

        `keys` are their `digests`, if known. No other process takes part. An encoder that has no
        regions gives only the embeddings. So many `tiles` lie along a picture's longer side.
        """
        if tiles > 1:
            yield from self._tiled_regions(pictures, tiles)
            return
        has_regions = self.encoder.has_regions
        for start in range(0, len(pictures), PICTURES_AT_ONCE):
            self.progress(stage, start, len(pictures))
            rows = slice(start, start + PICTURES_AT_ONCE)
            digests = list(map(picture_key, pictures[rows]) if keys is None else keys[rows])
            by_key = dict(zip(digests, pictures[rows], strict=True))
            vectors = self._cached_vectors(self._picture_cache_name, digests)
            packed = self._region_cache.read(digests) if has_regions else {}
            waiting = [
                key
                for key in by_key
                if key in vectors.missing or (has_regions and key not in packed)
            ]
            if waiting:
                decoder = _Decoder(by_key, self.encoder.picture_pass.side)
                packed |= self._encode_pictures(waiting, decoder, vectors, has_regions)
                for key in waiting:
                    if key in decoder.failures:
                        raise UnreadablePicture(by_key[key], decoder.failures[key])
            whole = vectors.array.astype(np.float32)
            yield unpack(whole, [packed[key] for key in digests]) if has_regions else Encoded(whole)
        self.progress(stage, len(pictures), len(pictures))

    def _tiled_regions(self, pictures: Sequence[Picture], count: int) -> Iterator[Encoded]:
        """One by one, since each is large."""
        stage = "Reading tiles"
        quiet = replace(self, processes=ALONE, progress=silent)
        for done, picture in enumerate(pictures):
            self.progress(stage, done, len(pictures))
            key = picture_key(picture) + b"%d tiles" % count
            if not (packed := self._region_cache.read([key])):
                self._region_cache.write(packed := {key: self.encoder.encode_tiles(picture, count)})
            yield unpack(quiet.pictures([picture]), [packed[key]])
        self.progress(stage, len(pictures), len(pictures))

    def phrases(self, phrases: Sequence[str], stage: str = "Embedding phrases") -> np.ndarray:
        is_new = np.array([text not in self._known_rows for text in phrases], bool)
        # Phrases of like length share a batch, so that little of it is padding.
        order = sorted(np.flatnonzero(is_new).tolist(), key=lambda row: len(phrases[row]))
        new = [self.encoder.as_trained(phrases[row]) for row in order]
        embed = partial(self._embed_phrases, stage=stage)
        vectors = np.empty((len(phrases), self.encoder.space.width), np.float16)
        vectors[order] = self._shared_out(new, embed, stage).vectors
        if self.known:
            rows = [self._known_rows[text] for text in phrases if text in self._known_rows]
            vectors[~is_new] = self.known.vectors[np.array(rows, int)]
        return vectors

    @cached_property
    def _known_rows(self) -> dict[str, int]:
        """Not those that an earlier release may have embedded with their capitals."""
        rows = enumerate(self.known.texts if self.known else ())
        return {text: row for row, text in rows if self.encoder.as_trained(text) == text}

    @property
    def _picture_cache_name(self) -> str:
        return self.encoder.picture_pass.cache_prefix + self.encoder.fingerprint

    @property
    def _region_cache(self) -> Cache:
        return Cache.of_regions(self._picture_cache_name, self.folder)

    def _cached_vectors(self, cache_name: str, keys: Sequence[bytes]) -> CachedRows:
        cache = Cache.of_embeddings(cache_name, self.folder)
        return CachedRows(cache, keys, self.encoder.space.width, "<f2")

    def _cached_sketches(self, keys: Sequence[bytes]) -> CachedRows:
        cache = Cache.of_sketches(SKETCH_VERSION, self.encoder.picture_pass.side, self.folder)
        return CachedRows(cache, keys, SKETCH_BYTES, "u1")

    def _shared_out(
        self, items: Sequence[Item], embed: Callable[[Sequence[Item]], Embedded], stage: str
    ) -> Embedded:
        """Each process embeds its share of the items, and all get the whole result."""
        index, count = self.processes.index, self.processes.count
        shares = self.processes.each(lambda: embed(items[index::count]))
        if count == 1:
            return shares[0]
        whole = Embedded(_interleaved([share.vectors for share in shares]), [b""] * len(items))
        if sketches := [share.sketches for share in shares if share.sketches is not None]:
            whole.sketches = _interleaved(sketches)
        for process, share in enumerate(shares):
            whole.digests[process::count] = share.digests
            whole.failures |= {process + count * row: why for row, why in share.failures.items()}
            whole.encoded += share.encoded
            if share.encoded:
                message = "%s: process %d took %d of %d, and encoded %d."
                log.info(message, stage, process, len(share.vectors), len(items), share.encoded)
        return whole

    def _embed_phrases(self, phrases: Sequence[str], stage: str) -> Embedded:
        digests = list(map(_phrase_key, phrases))
        by_key = dict(zip(digests, phrases, strict=True))
        vectors = self._cached_vectors(self.encoder.fingerprint, digests)
        waiting = list(vectors.missing)
        for keys in self._in_steps(waiting, stage, len(phrases)):
            encoded = self.encoder.encode_text([by_key[key] for key in keys])
            vectors.add(_finite(dict(zip(keys, encoded, strict=True)), by_key))
        return Embedded(vectors.array, digests, encoded=len(waiting))

    def _embed_pictures(
        self, pictures: Sequence[Picture], stage: str, sketches: bool, regions: bool
    ) -> Embedded:
        digests, failures = _picture_keys(pictures)
        by_key = {key: picture for key, picture in zip(digests, pictures, strict=True) if key}
        vectors = self._cached_vectors(self._picture_cache_name, digests)
        sketched = self._cached_sketches(digests) if sketches else None
        to_encode = set(vectors.missing)
        if regions:
            to_encode |= by_key.keys() - self._region_cache.holds(by_key)
        to_decode = to_encode.union(sketched.missing if sketched else ())
        decoder = _Decoder(by_key, self.encoder.picture_pass.side, sketched)
        waiting = [key for key in by_key if key in to_decode]
        for keys in self._in_steps(waiting, stage, len(pictures)):
            decoder.only_sketch([key for key in keys if key not in to_encode])
            if unencoded := [key for key in keys if key in to_encode]:
                self._encode_pictures(unencoded, decoder, vectors, regions)
            decoder.store_sketches()
        for row, key in enumerate(digests):
            if key in decoder.failures:
                failures[row] = decoder.failures[key]
        return Embedded(
            vectors.array, digests, failures, len(to_encode), sketched.array if sketched else None
        )

    def _encode_pictures(
        self, keys: Sequence[bytes], decoder: _Decoder, vectors: CachedRows, regions: bool
    ) -> dict[bytes, bytes]:
        """Caches what the readable ones give, and returns their packed regions."""
        encoded, packed = self.encoder.encode_loaded(keys, decoder.load, regions)
        readable = {key: row for row, key in enumerate(keys) if key not in decoder.failures}
        vectors.add(_finite({key: encoded[row] for key, row in readable.items()}, decoder.pictures))
        if not regions:
            return {}
        new = {key: packed[row] for key, row in readable.items()}
        self._region_cache.write(new)
        return new

    def _in_steps(self, waiting: list[bytes], stage: str, total: int) -> Iterator[list[bytes]]:
        """A killed run loses one step at most. The progress counts all others as done."""
        size = max(self.encoder.batch_size, PICTURES_AT_ONCE)
        for start in range(0, len(waiting), size):
            self.progress(stage, total - len(waiting) + start, total)
            yield waiting[start : start + size]
        self.progress(stage, total, total)


def _finite(
    embeddings: Mapping[bytes, np.ndarray], items: Mapping[bytes, object]
) -> dict[bytes, np.ndarray]:
    """The embeddings as float16. One that is not finite then must never reach the cache."""
    rounded = {key: embedding.astype(np.float16) for key, embedding in embeddings.items()}
    for key, embedding in rounded.items():
        if not np.isfinite(embedding).all():
            raise HybridCBMError(f"The encoder gave NaN or infinity for {items[key]}.")
    return rounded


def _interleaved(shares: Sequence[np.ndarray]) -> np.ndarray:
    whole = np.empty((sum(map(len, shares)), shares[0].shape[1]), shares[0].dtype)
    for process, share in enumerate(shares):
        whole[process :: len(shares)] = share
    return whole


def _picture_keys(pictures: Sequence[Picture]) -> tuple[list[bytes], dict[int, str]]:
    """A picture that cannot be opened gets an empty key, and its cause is given by its row."""
    keys, failures = [b""] * len(pictures), {}
    for row, picture in enumerate(pictures):
        try:
            keys[row] = picture_key(picture)
        except UnreadablePicture as error:
            failures[row] = error.cause
    return keys, failures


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
