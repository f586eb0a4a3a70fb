"""Embedding through the caches, shared out between processes."""

import hashlib
import logging
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hybridcbm.encoders.base import CACHE_PREFIXES, PICTURES_AT_ONCE, Encoder
from hybridcbm.encoders.pictures import (
    SKETCH_BYTES,
    Picture,
    UnreadablePicture,
    holds_deep_grey,
    load_picture,
    open_picture,
)
from hybridcbm.encoders.region_tower import pack, unpack
from hybridcbm.encoders.space import Encoded, Phrases
from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.cache import Cache, most_bytes, reduced_regions
from hybridcbm.runtime.processes import ALONE, CPU, Processes, load_batches, worker_count
from hybridcbm.runtime.progress import Progress, silent
from hybridcbm.runtime.rows import RowFile, Rows

log = logging.getLogger(__name__)
# What the default encoder's full regions take in the cache.
_BYTES_OF_FULL_REGIONS = 200_000
# The reduced regions of more pictures than this stay on disk.
_HELD_IN_MEMORY = 1000
_KEYS_AT_ONCE = 512
# In place of a key, a picture that cannot be opened has this, and then the cause.
_UNOPENED = b"?"


class Reduction(Protocol):
    """What shrinks an encoder's regions to those that a model keeps."""

    @property
    def tiles(self) -> int: ...

    @property
    def digest(self) -> str: ...

    def record(self, patches: int, blocks: int) -> np.dtype:
        """The fields that `reduce` gives for a picture of so many regions."""

    def reduce(self, patches: Tensor, blocks: Tensor, detail: Tensor) -> dict[str, np.ndarray]: ...


@dataclass(eq=False)
class Embedded:
    """Pictures as the `Embedder` gives them. The rows in `failures` hold nothing.

    `encoded` counts those that went through the encoder. `regions` are the reduced ones, by field.
    """

    vectors: np.ndarray
    sketches: np.ndarray
    digests: Sequence[bytes]
    failures: dict[int, str]
    encoded: int
    regions: dict[str, Rows]

    def require_all(self, pictures: Sequence[Picture]) -> Self:
        for row, cause in self.failures.items():
            raise UnreadablePicture(pictures[row], cause)
        return self


class _CachedRows:
    """An `array` with a row for each key, from a cache. `missing` are the empty rows, by key."""

    def __init__(self, cache: Cache, keys: Sequence[bytes], width: int, dtype: str) -> None:
        self._cache = cache
        self.array = np.zeros((len(keys), width), dtype)
        self.missing: dict[bytes, list[int]] = {}
        for row, key in enumerate(keys):
            if row % _KEYS_AT_ONCE == 0:
                stored = cache.read(keys[row : row + _KEYS_AT_ONCE])
            if key in stored:
                self.array[row] = np.frombuffer(stored[key], dtype)
            else:
                self.missing.setdefault(key, []).append(row)

    def write(self, values: Mapping[bytes, np.ndarray]) -> None:
        """Fill missing rows. A cached value stays, since a model may have learnt from it."""
        new = {key: values[key] for key in values if key in self.missing}
        self._cache.write({key: value.tobytes() for key, value in new.items()})
        for key, value in new.items():
            self.array[self.missing.pop(key)] = value


@dataclass(frozen=True)
class _ReducedRegions:
    """A set of pictures' reduced regions, which lie in the `rows` of this file, by key."""

    reduction: Reduction
    file: RowFile
    rows: dict[bytes, int]

    def missing(self, keys: Iterable[bytes]) -> list[bytes]:
        is_written = self.file.is_written()
        return [key for key in keys if not is_written[self.rows[key]]]

    def reduce(self, grids: Sequence[Tensor]) -> list[dict[str, np.ndarray]]:
        """The fields of each picture in a batch."""
        fields = self.reduction.reduce(*grids)
        return [{name: fields[name][row] for name in fields} for row in range(len(grids[0]))]

    def write(self, values: Mapping[bytes, Any]) -> None:
        for key, fields in values.items():
            self.file.write(self.rows[key], fields)


@dataclass(frozen=True)
class Embedder:
    """An encoder behind its caches, whose work the `processes` share.

    Embeddings are float16, as models store them, so a refit sees what the first fit saw. `known`
    are phrases that this encoder embedded ahead of time. `folder` holds the caches, if the user's
    own folder is not to.
    """

    encoder: Encoder
    processes: Processes = ALONE
    progress: Progress = silent
    known: Phrases | None = None
    folder: Path | None = None

    @property
    def device(self) -> torch.device:
        """Where work on the embeddings goes. Apple's GPU serves only the encoder."""
        return self.encoder.device if self.encoder.device.type == "cuda" else CPU

    def pictures(
        self, pictures: Sequence[Picture], stage: str = "Embedding pictures"
    ) -> np.ndarray:
        """The pictures' embeddings. One that cannot be read is an error."""
        return self.readable_pictures(pictures, stage).require_all(pictures).vectors

    def identify(self, pictures: Sequence[Picture]) -> list[bytes]:
        """Each picture's key in the caches."""
        own = self._own(pictures)
        batches = load_batches(_key_or_cause, own, _KEYS_AT_ONCE, self._workers(own))
        return list(chain(*self.processes.each(lambda: list(chain(*batches)))))

    def readable_pictures(
        self,
        pictures: Sequence[Picture],
        stage: str = "Embedding pictures",
        regions: bool = False,
        reduction: Reduction | None = None,
        keys: Sequence[bytes] | None = None,
    ) -> Embedded:
        """Embeddings, sketches and, with a `reduction`, reduced regions, all from one pass.

        With `regions`, that pass puts the full regions in their cache. `keys` are what `identify`
        gives, if they are known.
        """
        keys = self.identify(pictures) if keys is None else keys
        by_key = dict(zip(keys, pictures, strict=True))
        reduced = self._reduced_regions(reduction, list(by_key)) if reduction else None
        # Where the pass puts regions. Tiles are read after it, one picture at a time.
        store: Cache | _ReducedRegions | None = None
        if reduced and reduced.reduction.tiles == 1:
            store = self._cache("regions") if self._keeps_full_regions(len(by_key)) else reduced
        if regions and self.encoder.has_regions:
            store = self._cache("regions")

        embed = partial(self._embed_pictures, by_key, store, reduced, stage)
        encoded, vectors, sketches, causes = self._shared_out(embed, keys, stage)
        failures = {row: cause for row, cause in enumerate(causes) if cause}
        fields = {}
        if reduced:
            self._reduce_the_rest(reduced, by_key, {keys[row] for row in failures})
            rows = np.array([reduced.rows[key] for key in keys], int)
            fields = {name: field[rows] for name, field in reduced.file.read().items()}
            fields = deepcopy(fields) if len(by_key) <= _HELD_IN_MEMORY else fields
        return Embedded(vectors, sketches, keys, failures, encoded, fields)

    def regions(
        self,
        pictures: Sequence[Picture],
        stage: str = "Reading regions",
        keys: Sequence[bytes] | None = None,
        tiles: int = 1,
    ) -> Iterator[Encoded]:
        """The pictures' full regions, in order and in batches. What the cache lacks is encoded.

        No other process takes part. An encoder that has no regions gives only the embeddings. So
        many `tiles` lie along a picture's longer side.
        """
        has_regions, cache = self.encoder.has_regions, self._cache("regions")
        size, suffix = (PICTURES_AT_ONCE, b"") if tiles == 1 else (1, b"%d tiles" % tiles)
        for start in range(0, len(pictures), size):
            self.progress(stage, start, len(pictures))
            rows = slice(start, start + size)
            digests = list(map(picture_key, pictures[rows])) if keys is None else keys[rows]
            by_key = dict(zip(digests, pictures[rows], strict=True))
            vectors = self._embeddings(self._cache("embeddings"), digests)
            wanted = [key + suffix for key in digests if has_regions]
            packed = cache.read(wanted)
            lacking = set(wanted) - packed.keys()
            if new := [key for key in by_key if key in vectors.missing or key + suffix in lacking]:
                files = [by_key[key] for key in new]
                embeddings, regions = self.encoder.encode_packed(files, has_regions, tiles)
                vectors.write(dict(zip(new, _finite(embeddings, files), strict=True)))
                fresh = {key + suffix: value for key, value in zip(new, regions, strict=False)}
                cache.write(fresh)
                packed |= fresh
            yield unpack(vectors.array, [packed[key] for key in wanted])
        self.progress(stage, len(pictures), len(pictures))

    def phrases(self, phrases: Sequence[str], stage: str = "Embedding phrases") -> np.ndarray:
        """The phrases' embeddings."""
        rows = np.array([self._known_rows.get(text, -1) for text in phrases], int)
        new = [self.encoder.as_trained(text) for text in phrases if text not in self._known_rows]
        vectors = np.empty((len(phrases), self.encoder.space.width), np.float16)
        _, vectors[rows < 0] = self._shared_out(partial(self._embed_phrases, stage), new, stage)
        if self.known:
            vectors[rows >= 0] = self.known.vectors[rows[rows >= 0]]
        return vectors

    # One process's share of the work.

    def _shared_out(self, embed: Callable, items: Sequence, stage: str) -> tuple:
        """What `embed` gives for all the items: how many it encoded, and then its arrays."""
        shares = self.processes.each(lambda: embed(self._own(items)))
        counts, *arrays = zip(*shares, strict=True)
        if len(shares) > 1 and any(counts):
            for process, (count, rows, *_) in enumerate(shares):
                message = "%s: process %d took %d of %d, and encoded %d."
                log.info(message, stage, process, len(rows), len(items), count)
        return sum(counts), *map(np.concatenate, arrays)

    def _own(self, items: Sequence) -> Sequence:
        size = math.ceil(len(items) / self.processes.count)
        return items[self.processes.index * size :][:size]

    def _embed_pictures(
        self,
        pictures: Mapping[bytes, Picture],
        store: Cache | _ReducedRegions | None,
        reduced: _ReducedRegions | None,
        stage: str,
        keys: Sequence[bytes],
    ) -> tuple:
        """How many were encoded, and the embeddings, the sketches and the causes of failure.

        Only what the caches lack is worked out. New regions go into `store`.
        """
        vectors = self._embeddings(self._cache("embeddings"), keys)
        # A sketch faintly shows the size at which its picture was decoded.
        sketch_cache = Cache("sketches", str(self.encoder.picture_pass.side), self.folder)
        sketches = _CachedRows(sketch_cache, keys, SKETCH_BYTES, "u1")
        lacking = set(vectors.missing)
        if store:
            wanted = set(reduced.missing(keys) if reduced else keys)
            lacking |= wanted - self._cache("regions").holds(wanted)
        causes = {key: key[1:].decode() for key in keys if key.startswith(_UNOPENED)}
        opened = [key for key in dict.fromkeys(keys) if key not in causes]
        to_encode = [key for key in opened if key in lacking]
        # Those that lack only a sketch come last, and are decoded but not encoded.
        waiting = to_encode + [
            key for key in opened if key in sketches.missing and key not in lacking
        ]
        files, done = [pictures[key] for key in waiting], 0

        # One batch is written while the next is encoded, so a killed run loses two at most.
        with ThreadPoolExecutor(1) as writer:
            writing = writer.submit(_write, [], [])
            for batch in self.encoder.decode(files, self._workers(files)):
                self.progress(stage, len(keys) - len(waiting) + done, len(keys))
                rows = slice(done, done + len(batch.pixels))
                results: list[tuple] = [(sketches, batch.sketches.numpy())]
                if count := len(to_encode[rows]):
                    whole, *grids = self.encoder.embed(batch.pixels[:count], bool(store))
                    results.append((vectors, _finite(whole.cpu().numpy(), files[rows])))
                    if isinstance(store, Cache):
                        results.append((store, pack(grids, batch.frames)))
                    elif store:
                        results.append((store, store.reduce(grids)))
                causes |= dict(zip(waiting[rows], batch.failures, strict=True))
                writing.result()
                readable = [None if causes[key] else key for key in waiting[rows]]
                writing, done = writer.submit(_write, readable, results), rows.stop
            writing.result()
        self.progress(stage, len(keys), len(keys))
        encoded = sum(not causes[key] for key in to_encode)
        return encoded, vectors.array, sketches.array, np.array(list(map(causes.get, keys)), object)

    def _reduce_the_rest(
        self, reduced: _ReducedRegions, pictures: Mapping[bytes, Picture], unreadable: set[bytes]
    ) -> None:
        """Fill the rows that are still missing from full regions, which are mostly cached."""
        tiles = reduced.reduction.tiles
        stage = "Reading tiles" if tiles > 1 else "Reading regions"

        def fill(keys: Sequence[bytes]) -> None:
            upcoming = iter(keys := reduced.missing(keys))
            for batch in self.regions([pictures[key] for key in keys], stage, keys, tiles):
                its_keys = islice(upcoming, len(batch))
                reduced.write(dict(zip(its_keys, reduced.reduce(batch.grids), strict=True)))

        readable = [key for key in pictures if key not in unreadable]
        # The second round finds work only where the processes do not share the file.
        for keys in (self._own(readable), readable):
            self.processes.each(partial(fill, keys))

    def _embed_phrases(self, stage: str, phrases: Sequence[str]) -> tuple[int, np.ndarray]:
        """How many went through the encoder, and the embeddings of all."""
        keys = list(map(_phrase_key, phrases))
        by_key = dict(zip(keys, phrases, strict=True))
        # Text is the same in every mode.
        vectors = self._embeddings(Cache("embeddings", self.encoder.fingerprint, self.folder), keys)
        waiting = sorted(vectors.missing, key=lambda key: len(by_key[key]))
        size = max(self.encoder.batch_size, 2 * PICTURES_AT_ONCE)
        for start in range(0, len(waiting), size):
            self.progress(stage, len(phrases) - len(waiting) + start, len(phrases))
            its_keys = waiting[start : start + size]
            texts = [by_key[key] for key in its_keys]
            embeddings = _finite(self.encoder.encode_text(texts), texts)
            vectors.write(dict(zip(its_keys, embeddings, strict=True)))
        self.progress(stage, len(phrases), len(phrases))
        return len(waiting), vectors.array

    def _workers(self, pictures: Iterable[Picture]) -> int:
        """How many processes read these. An open zip or table cannot be shared with any."""
        are_files = all(isinstance(picture, str | os.PathLike) for picture in pictures)
        do_help = are_files and self.encoder.outruns_the_disk
        return worker_count(self.processes.count) if do_help else 0

    # Where results are kept.

    @cached_property
    def _known_rows(self) -> dict[str, int]:
        """Rows of `known`, but for phrases that an earlier release embedded with their capitals."""
        rows = enumerate(self.known.texts if self.known else ())
        return {text: row for row, text in rows if self.encoder.as_trained(text) == text}

    @property
    def _cache_name(self) -> str:
        return CACHE_PREFIXES[self.encoder.space.mode] + self.encoder.fingerprint

    def _cache(self, table: str) -> Cache:
        """A cache of pictures, for this encoder in its mode."""
        return Cache(table, self._cache_name, self.folder)

    def _embeddings(self, cache: Cache, keys: Sequence[bytes]) -> _CachedRows:
        return _CachedRows(cache, keys, self.encoder.space.width, "<f2")

    def _keeps_full_regions(self, count: int) -> bool:
        """Whether so many pictures' full regions are few, or else fit and are slow to make."""
        do_fit = count * _BYTES_OF_FULL_REGIONS < most_bytes() / 2
        return count <= _HELD_IN_MEMORY or (do_fit and not self.encoder.outruns_the_disk)

    def _reduced_regions(self, reduction: Reduction, keys: list[bytes]) -> _ReducedRegions:
        """A large set's file in the cache, for this encoder and reduction, or a temporary one."""
        record = reduction.record(*self.encoder.region_counts(reduction.tiles))
        if len(keys) <= _HELD_IN_MEMORY:
            file = RowFile(tempfile.TemporaryFile(buffering=0), max(1, len(keys)), record)  # noqa: SIM115
        else:
            maker = f"{self._cache_name} {reduction.digest}".encode()
            name = hashlib.sha256(maker + b"".join(keys)).hexdigest()[:24]
            opening = partial(reduced_regions, name, len(keys), record, self.folder)
            file = self.processes.each_locally(opening)
        return _ReducedRegions(reduction, file, {key: row for row, key in enumerate(keys)})


def _write(keys: Sequence[bytes | None], results: Iterable[tuple]) -> None:
    """Give each store its values, for the rows that have a key."""
    for store, values in results:
        store.write({key: value for key, value in zip(keys, values, strict=False) if key})


def _finite(embeddings: np.ndarray, items: Sequence) -> np.ndarray:
    """The embeddings as float16. One that is not finite then must never reach the cache."""
    rounded = embeddings.astype("<f2")
    for row in np.flatnonzero(~np.isfinite(rounded).all(1)).tolist():
        raise HybridCBMError(f"The encoder gave NaN or infinity for {items[row]}.")
    return rounded


def _key_or_cause(picture: Picture) -> bytes:
    try:
        return picture_key(picture)
    except UnreadablePicture as error:
        return _UNOPENED + error.cause.encode(errors="replace")


def picture_key(picture: Picture) -> bytes:
    """A digest of the picture's content."""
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
