"""Embedding through the caches, shared out between processes."""

import hashlib
import logging
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress, islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hybridcbm.budgets import PICTURES_AT_ONCE, WIDE_ROWS_AT_ONCE
from hybridcbm.encoders.base import Decoded, Encoder
from hybridcbm.encoders.cached_rows import CachedRows
from hybridcbm.encoders.eight_bits import pack, unpack
from hybridcbm.encoders.pictures import (
    Picture,
    UnreadablePicture,
    holds_deep_grey,
    load_picture,
    open_picture,
)
from hybridcbm.encoders.sketch import SKETCH_BYTES, SKETCH_VERSION
from hybridcbm.encoders.space import Encoded, Phrases
from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.cache import Cache, most_bytes, reduced_regions
from hybridcbm.runtime.loader import load_batches, worker_count
from hybridcbm.runtime.processes import ALONE, CPU, Processes
from hybridcbm.runtime.progress import Progress, silent
from hybridcbm.runtime.rows import RowFile, Rows

log = logging.getLogger(__name__)
Item = TypeVar("Item")
# What the default encoder's full regions take in the cache.
_BYTES_OF_FULL_REGIONS = 200_000
# The reduced regions of more pictures than this stay on disk.
_HELD_IN_MEMORY = 1000


class Reduction(Protocol):
    """What shrinks an encoder's regions to those that a model keeps."""

    @property
    def tiles(self) -> int: ...

    @property
    def digest(self) -> str: ...

    def record(self, patches: int, blocks: int) -> np.dtype:
        """The fields that `reduce` gives for a picture of so many regions."""

    def reduce(self, patches: Tensor, blocks: Tensor, detail: Tensor) -> dict[str, np.ndarray]: ...


class Identified(NamedTuple):
    """Digests of pictures' contents. One that cannot be opened has an empty one, and a cause."""

    digests: list[bytes]
    failures: dict[int, str]


@dataclass(eq=False)
class Embedded:
    """Pictures as the `Embedder` gives them. The rows in `failures` hold nothing.

    `encoded` counts those that went through the encoder. `regions` are the reduced ones, by field.
    """

    vectors: np.ndarray
    sketches: np.ndarray
    digests: list[bytes]
    failures: dict[int, str]
    encoded: int
    regions: dict[str, Rows]

    def require_all(self, pictures: Sequence[Picture]) -> Self:
        for row, cause in sorted(self.failures.items()):
            raise UnreadablePicture(pictures[row], cause)
        return self


class _Share(NamedTuple):
    """One process's part of an `Embedded`, with causes of failure by digest."""

    vectors: np.ndarray
    sketches: np.ndarray
    failures: dict[bytes, str]
    encoded: int


class _Reduced(NamedTuple):
    """Where reduced regions go: into the `rows` of this file, by digest."""

    reduction: Reduction
    file: RowFile
    rows: dict[bytes, int]

    def missing(self, keys: Iterable[bytes]) -> list[bytes]:
        is_written = self.file.is_written()
        return [key for key in keys if not is_written[self.rows[key]]]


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
        """Only the embeddings. A picture that cannot be read is an error."""
        return self.readable_pictures(pictures, stage).require_all(pictures).vectors

    def identify(self, pictures: Sequence[Picture]) -> Identified:
        def of_share() -> list[tuple[bytes, str]]:
            own = self._own(pictures)
            batches = load_batches(_key_or_cause, own, WIDE_ROWS_AT_ONCE, self._workers(own))
            return [pair for batch in batches for pair in zip(*batch, strict=True)]

        pairs = [pair for share in self.processes.each(of_share) for pair in share]
        failures = {row: cause for row, (_, cause) in enumerate(pairs) if cause}
        return Identified([key for key, _ in pairs], failures)

    def readable_pictures(
        self,
        pictures: Sequence[Picture],
        stage: str = "Embedding pictures",
        regions: bool = False,
        reduction: Reduction | None = None,
        identified: Identified | None = None,
    ) -> Embedded:
        """Embeddings, sketches and, with a `reduction`, reduced regions, all from one pass.

        With `regions`, that pass puts the full regions in their cache. It also does so beside
        reduced ones, where they fit and are slow to make again.
        """
        digests, failures = identified or self.identify(pictures)
        by_key = {key: picture for key, picture in zip(digests, pictures, strict=True) if key}
        reduced = self._reduced(reduction, list(by_key)) if reduction else None
        is_small = len(by_key) <= _HELD_IN_MEMORY
        if reduction and reduction.tiles == 1:
            do_fit = len(by_key) * _BYTES_OF_FULL_REGIONS < most_bytes() / 2
            regions |= is_small or (do_fit and not self.encoder.outruns_the_disk)
        regions &= self.encoder.has_regions

        own = self._own(digests)
        shares = self.processes.each(lambda: self._embed(own, by_key, regions, reduced, stage))
        self._report(stage, [share.encoded for share in shares])
        causes = {key: cause for share in shares for key, cause in share.failures.items()}
        failures = failures | {row: causes[key] for row, key in enumerate(digests) if key in causes}
        fields = {}
        if reduced:
            readable = [key for key in by_key if key not in causes]
            # The second round finds work only where the processes do not share the file.
            for keys in (self._own(readable), readable):
                self.processes.each(partial(self._reduce_cached, keys, by_key, reduced))
            rows = np.array([reduced.rows.get(key, 0) for key in digests], int)
            fields = {name: reduced.file.field(name)[rows] for name in reduced.file.names}
            fields = deepcopy(fields) if is_small else fields
        vectors, sketches, _, counts = zip(*shares, strict=True)
        return Embedded(
            np.concatenate(vectors),
            np.concatenate(sketches),
            digests,
            failures,
            sum(counts),
            fields,
        )

    def regions(
        self,
        pictures: Sequence[Picture],
        stage: str = "Reading regions",
        keys: Sequence[bytes] | None = None,
        tiles: int = 1,
    ) -> Iterator[Encoded]:
        """The pictures' full regions, in order and in batches. What the cache lacks is encoded.

        `keys` are their digests, if known. No other process takes part. An encoder that has no
        regions gives only the embeddings. So many `tiles` lie along a picture's longer side.
        """
        has_regions, cache = self.encoder.has_regions, self._region_cache
        size, suffix = (PICTURES_AT_ONCE, b"") if tiles == 1 else (1, b"%d tiles" % tiles)
        for start in range(0, len(pictures), size):
            self.progress(stage, start, len(pictures))
            rows = slice(start, start + size)
            digests = list(map(picture_key, pictures[rows]) if keys is None else keys[rows])
            by_key = dict(zip(digests, pictures[rows], strict=True))
            vectors = self._cached_vectors(self._picture_cache_name, digests)
            wanted = [key + suffix for key in digests if has_regions]
            packed = cache.read(wanted)
            lacking = set(wanted) - packed.keys()
            if new := [key for key in by_key if key in vectors.missing or key + suffix in lacking]:
                files = [by_key[key] for key in new]
                embeddings, regions = self.encoder.encode_packed(files, has_regions, tiles)
                vectors.add(_finite(dict(zip(new, embeddings, strict=True)), by_key))
                fresh = {key + suffix: own for key, own in zip(new, regions, strict=False)}
                cache.write(fresh)
                packed |= fresh
            yield unpack(vectors.array, [packed[key] for key in wanted])
        self.progress(stage, len(pictures), len(pictures))

    def phrases(self, phrases: Sequence[str], stage: str = "Embedding phrases") -> np.ndarray:
        is_new = np.array([text not in self._known_rows for text in phrases], bool)
        new = [self.encoder.as_trained(text) for text in compress(phrases, is_new)]
        shares = self.processes.each(lambda: self._embed_phrases(self._own(new), stage))
        self._report(stage, [count for _, count in shares])
        vectors = np.empty((len(phrases), self.encoder.space.width), np.float16)
        vectors[is_new] = np.concatenate([share for share, _ in shares])
        if self.known:
            rows = [self._known_rows[text] for text in compress(phrases, ~is_new)]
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

    def _reduced(self, reduction: Reduction, keys: list[bytes]) -> _Reduced:
        """A large set of pictures has one file in the cache, for one encoder and one reduction."""
        record = reduction.record(*self.encoder.region_counts(reduction.tiles))
        maker = f"{self._picture_cache_name} {reduction.digest}".encode()
        name = hashlib.sha256(maker + b"".join(keys)).hexdigest()[:24]
        if len(keys) <= _HELD_IN_MEMORY:
            file = RowFile(tempfile.TemporaryFile(buffering=0), max(1, len(keys)), record)  # noqa: SIM115
        else:
            file = self.processes.each_locally(
                partial(reduced_regions, name, len(keys), record, self.folder)
            )
        return _Reduced(reduction, file, {key: row for row, key in enumerate(keys)})

    def _own(self, items: Sequence[Item]) -> Sequence[Item]:
        """This process's share of the items."""
        size = math.ceil(len(items) / self.processes.count)
        return items[self.processes.index * size :][:size]

    def _workers(self, pictures: Iterable[Picture]) -> int:
        """None for pictures in a zip or a table, whose open file processes cannot share."""
        are_files = all(isinstance(picture, str | os.PathLike) for picture in pictures)
        return worker_count(self.processes.count) * (are_files and self.encoder.outruns_the_disk)

    def _report(self, stage: str, counts: Sequence[int]) -> None:
        for process, count in enumerate(counts if len(counts) > 1 and any(counts) else ()):
            log.info("%s: process %d encoded %d.", stage, process, count)

    def _embed(
        self,
        digests: Sequence[bytes],
        pictures: Mapping[bytes, Picture],
        keeps_regions: bool,
        reduced: _Reduced | None,
        stage: str,
    ) -> _Share:
        """Decode and encode what the caches lack. A killed run loses two batches at most."""
        vectors = self._cached_vectors(self._picture_cache_name, digests)
        sketch_cache = Cache.of_sketches(
            SKETCH_VERSION, self.encoder.picture_pass.side, self.folder
        )
        sketches = CachedRows(sketch_cache, digests, SKETCH_BYTES, "u1")
        keys, failures = list(filter(None, dict.fromkeys(digests))), {}
        reduces = (
            reduced if reduced and reduced.reduction.tiles == 1 and not keeps_regions else None
        )
        lacking = reduced.missing(keys) if reduced else keys
        to_encode = set(lacking if keeps_regions or reduces else ())
        to_encode = (to_encode - self._region_cache.holds(to_encode)).union(vectors.missing)
        only_sketched = [key for key in sketches.missing if key not in to_encode]
        done = len(digests) - len(to_encode) - len(only_sketched)

        def writes_of(keys: list[bytes], batch: Decoded) -> Iterator[Callable[[], None]]:
            good = {key: row for row, key in enumerate(keys) if not batch.failures[row]}
            failures.update(
                (key, why) for key, why in zip(keys, batch.failures, strict=True) if why
            )
            yield partial(sketches.add, _at(batch.sketches.numpy(), good))
            if keys[0] not in to_encode:
                return
            whole, *grids = self.encoder.embed(batch.pixels, keeps_regions or bool(reduces))
            yield partial(vectors.add, _finite(_at(whole.cpu().numpy(), good), pictures))
            if keeps_regions:
                yield partial(
                    self._region_cache.write, _at(pack(*grids, frames=batch.frames), good)
                )
            elif reduces:
                fields = reduces.reduction.reduce(*grids)
                fields = {name: own[list(good.values())] for name, own in fields.items()}
                yield partial(reduces.file.write, [reduces.rows[key] for key in good], fields)

        writing: list[Future] = []
        with ThreadPoolExecutor(1) as writer:  # One batch is written while the next is encoded.
            for waiting in (only_sketched, [key for key in keys if key in to_encode]):
                files, upcoming = [pictures[key] for key in waiting], iter(waiting)
                for batch in self.encoder.decode(files, self._workers(files)):
                    self.progress(stage, done, len(digests))
                    writes = list(writes_of(list(islice(upcoming, len(batch.pixels))), batch))
                    _wait_for(writing)
                    writing, done = list(map(writer.submit, writes)), done + len(batch.pixels)
            _wait_for(writing)
        self.progress(stage, len(digests), len(digests))
        return _Share(vectors.array, sketches.array, failures, len(to_encode))

    def _reduce_cached(
        self, keys: Sequence[bytes], pictures: Mapping[bytes, Picture], reduced: _Reduced
    ) -> None:
        """Fill the rows that are still missing from full regions, which are mostly cached."""
        keys, reduction = reduced.missing(keys), reduced.reduction
        rows = (reduced.rows[key] for key in keys)
        stage = "Reading tiles" if reduction.tiles > 1 else "Reading regions"
        for batch in self.regions([pictures[key] for key in keys], stage, keys, reduction.tiles):
            grids = map(torch.from_numpy, (batch.patches, batch.blocks, batch.detail))
            reduced.file.write(list(islice(rows, len(batch))), reduction.reduce(*grids))

    def _embed_phrases(self, phrases: Sequence[str], stage: str) -> tuple[np.ndarray, int]:
        """Their embeddings, and how many of them went through the encoder."""
        digests = list(map(_phrase_key, phrases))
        by_key = dict(zip(digests, phrases, strict=True))
        vectors = self._cached_vectors(self.encoder.fingerprint, digests)
        waiting = sorted(vectors.missing, key=lambda key: len(by_key[key]))
        size = max(self.encoder.batch_size, 2 * PICTURES_AT_ONCE)
        for start in range(0, len(waiting), size):
            self.progress(stage, len(phrases) - len(waiting) + start, len(phrases))
            keys = waiting[start : start + size]
            encoded = self.encoder.encode_text([by_key[key] for key in keys])
            vectors.add(_finite(dict(zip(keys, encoded, strict=True)), by_key))
        self.progress(stage, len(phrases), len(phrases))
        return vectors.array, len(waiting)


def _at(values: Any, rows: Mapping[bytes, int]) -> dict[bytes, Any]:
    return {key: values[row] for key, row in rows.items()}


def _wait_for(writes: Iterable[Future]) -> None:
    for write in writes:
        write.result()


def _finite(
    embeddings: Mapping[bytes, np.ndarray], items: Mapping[bytes, object]
) -> dict[bytes, np.ndarray]:
    """The embeddings as float16. One that is not finite then must never reach the cache."""
    rounded = {key: embedding.astype(np.float16) for key, embedding in embeddings.items()}
    for key, embedding in rounded.items():
        if not np.isfinite(embedding).all():
            raise HybridCBMError(f"The encoder gave NaN or infinity for {items[key]}.")
    return rounded


def _key_or_cause(picture: Picture) -> tuple[bytes, str]:
    try:
        return picture_key(picture), ""
    except UnreadablePicture as error:
        return b"", error.cause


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
