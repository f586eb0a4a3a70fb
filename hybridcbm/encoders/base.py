"""The interface that every frozen encoder offers. docs/architecture.md shows how to add one."""

import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from hybridcbm.encoders.pictures import (
    AMPLE_SIDE,
    PICTURE_TYPES,
    Picture,
    Preprocessing,
    UnreadablePicture,
    load_picture,
    load_tiles,
    sketch,
)
from hybridcbm.encoders.region_tower import RegionTower, joined_tiles, mosaic_side, pack, unpack
from hybridcbm.encoders.space import EmbeddingSpace, Encoded
from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.processes import load_batches

# What one mode has cached is never served to another.
CACHE_PREFIXES = {"exact": "", "fast": "fast1-", "half": "half1-"}
PICTURES_AT_ONCE = 32
_SIGNATURE_VALUES = 24
_SHORT_PHRASES_A_BATCH = 64
# Two threads that use Apple's GPU at once kill the process, even through different encoders.
_apple_gpu = threading.RLock()


class PicturePass(NamedTuple):
    """One mode's way with pictures. `run` is for `Encoder.embed`, `side` for `load_picture`."""

    preprocess: Callable[[Image.Image], Tensor]
    run: Callable[[Tensor, bool], Sequence[Tensor]]
    side: int = AMPLE_SIDE


class Decoded(NamedTuple):
    """A batch of pictures, ready for the encoder. One with a cause of failure is a blank."""

    pixels: Tensor
    frames: Tensor
    sketches: Tensor
    failures: Sequence[str]


class Encoder(ABC):
    """A frozen picture and text encoder. Embeddings are float32 and not normalised.

    A new kind of encoder writes the five abstract methods, and is listed in `registry.ENCODERS`.
    """

    preprocess: Callable[[Image.Image], Tensor]
    """From a picture to its pixels. It holds no weights, and can be pickled."""
    settings: str
    """Whatever shapes an embedding besides the weights. The cache's name depends on it."""
    crops = False
    """Whether `preprocess` keeps only a square in a picture's middle."""
    crop_share = 1.0
    """That square's side, as a share of the picture's shorter one."""
    is_causal = False
    """Whether a phrase's embedding ignores the padding after it, which is then left out."""
    shortcut: PicturePass | None = None
    """What encodes pictures in the fast and half modes. Text is the same in all modes."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.name, self.device = name, device
        model = self._load()
        with exclusive_use(device):
            self.model: Any = model.to(device).eval().requires_grad_(False)

    # What a new encoder must write.

    @classmethod
    @abstractmethod
    def recognises(cls, name: str) -> bool:
        """Whether this class loads the encoder of that name. A folder's name is absolute."""

    @abstractmethod
    def _load(self) -> nn.Module:
        """Return one module with both towers, and set `preprocess` and `settings`."""

    @abstractmethod
    def picture_tower(self) -> nn.Module:
        """From a batch of pixels to embeddings. It shares this encoder's weights."""

    @abstractmethod
    def _tokens(self, phrases: Sequence[str]) -> Tensor:
        """One row of token numbers for each phrase."""

    @abstractmethod
    def _embed_tokens(self, tokens: Tensor) -> Tensor:
        """From a batch of `_tokens`, on this encoder's device, to embeddings."""

    # What it may write.

    def _region_tower(self) -> RegionTower | None:
        """What divides a picture into regions. Without it, a picture is a single region."""
        return None

    def preprocessing(self) -> Preprocessing:
        """What `preprocess` does, for use without torch. The fast mode and exports need it."""
        raise HybridCBMError("its way of resizing pictures is not supported")

    def unprojected_tower(self) -> nn.Module | None:
        """The picture tower without its last projection, if that is a layer of its own."""
        return None

    def as_trained(self, phrase: str) -> str:
        """The phrase in the form that the encoder learnt from."""
        return phrase

    # What is built on those.

    @cached_property
    def has_regions(self) -> bool:
        return self._region_tower() is not None

    def region_tower(self) -> nn.Module:
        """From a batch of pixels to (whole, patches, blocks, detail). It shares the weights."""
        if (tower := self._region_tower()) is None:
            raise HybridCBMError(f"The encoder {self.name} cannot divide a picture into regions.")
        return tower

    def encode_images(self, pictures: Picture | Sequence[Picture]) -> np.ndarray:
        """The embeddings of PIL images or paths, one row each."""
        return self.encode_packed(_listed(pictures), regions=False)[0]

    def encode_regions(self, pictures: Picture | Sequence[Picture], tiles: int = 1) -> Encoded:
        """Embeddings and regions, as the `Embedder` gives them but without its cache."""
        whole, packed = self.encode_packed(_listed(pictures), self.has_regions, tiles)
        return unpack(whole.astype(np.float16), packed)

    def encode_packed(
        self, pictures: Sequence[Picture], regions: bool, tiles: int = 1
    ) -> tuple[np.ndarray, list[bytes]]:
        """The embeddings and, if asked for, each picture's regions as the cache keeps them."""
        embeddings, packed, waiting = [], list[bytes](), iter(pictures)
        for batch in self.decode(pictures):
            for cause, picture in zip(batch.failures, waiting, strict=False):
                if cause:
                    raise UnreadablePicture(picture, cause)
            whole, *grids = self.embed(batch.pixels, regions and tiles == 1)
            embeddings.append(whole.cpu().numpy())
            packed += pack(grids, batch.frames) if grids else []
        if regions and tiles > 1:
            packed = [self._encode_tiles(picture, tiles) for picture in pictures]
        return self._stacked(embeddings), packed

    def decode(self, pictures: Sequence[Picture], workers: int = 0) -> Iterator[Decoded]:
        """Batches of pixels. The next ones are decoded while the caller works on one."""
        preprocess, _, side = self.picture_pass

        def decode_one(picture: Picture) -> Decoded:
            try:
                image, failure = load_picture(picture, side), ""
            except UnreadablePicture as error:
                image, failure = Image.new("RGB", (8, 8)), error.cause
            frame = torch.tensor(self.seen_box(image.size), dtype=torch.float32)
            return Decoded(preprocess(image), frame, torch.tensor(sketch(image)), failure)

        return load_batches(decode_one, pictures, max(self.batch_size, PICTURES_AT_ONCE), workers)

    @torch.no_grad()
    def embed(self, pixels: Tensor, regions: bool) -> list[Tensor]:
        """A batch's embeddings, and perhaps its patches, blocks and detail. They stay on CUDA."""
        with exclusive_use(self.device):
            parts = [self.picture_pass.run(part, regions) for part in pixels.split(self.batch_size)]
            outputs = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
            return [output if self.device.type == "cuda" else output.cpu() for output in outputs]

    def _encode_tiles(self, picture: Picture, count: int) -> bytes:
        """One picture's packed regions, from `count` tiles along its longer side."""
        tiles, boxes = load_tiles(picture, count)
        joined = joined_tiles(self.encode_regions(tiles).grids, torch.from_numpy(boxes), count)
        return pack([grid[None] for grid in joined], torch.ones(1, 2))[0]

    @torch.no_grad()
    def encode_text(self, phrases: Sequence[str]) -> np.ndarray:
        """The embeddings of phrases, one row each."""
        phrases = [phrases] if isinstance(phrases, str) else phrases
        # Phrases of like length share a batch, so that little of it is padding.
        order = np.argsort([len(phrase) for phrase in phrases], kind="stable")
        size, embeddings = max(self.batch_size, _SHORT_PHRASES_A_BATCH * self.is_causal), []
        for start in range(0, len(order), size):
            tokens = self._tokens([phrases[row] for row in order[start : start + size]])
            with exclusive_use(self.device):
                embeddings.append(self._embed_tokens(tokens.to(self.device)).cpu().numpy())
        return self._stacked(embeddings)[order.argsort()]

    def seen_box(self, size: tuple[int, int]) -> tuple[float, float]:
        """The shares of a picture's width and height that survive the encoder's cropping."""
        side = self.crop_share * min(size)
        return (side / size[0], side / size[1]) if self.crops else (1, 1)

    def cuts(self, phrase: str) -> bool:
        """Whether the phrase's end lies beyond what the encoder reads."""
        tokens = self._tokens([phrase, phrase.rpartition(" ")[0] or phrase, f"{phrase} more"])
        return bool((tokens == tokens[0]).all())

    @property
    def picture_pass(self) -> PicturePass:
        return self.shortcut or PicturePass(self.preprocess, self._run_towers)

    def _run_towers(self, pixels: Tensor, regions: bool) -> Sequence[Tensor]:
        pixels = pixels.to(self.device)
        return self.region_tower()(pixels) if regions else [self.picture_tower()(pixels)]

    @property
    def batch_size(self) -> int:
        # On a CPU, larger batches only fall out of its caches.
        return {"cpu": 8, "cuda": 256 if self.shortcut else 128}.get(self.device.type, 128)

    @property
    def outruns_the_disk(self) -> bool:
        """Whether it encodes pictures sooner than their full regions could be stored."""
        return self.device.type == "cuda" and self.space.mode != "fast"

    @cached_property
    def _grid_sizes(self) -> tuple[int, int]:
        _, patches, blocks, _ = self.embed(next(self.decode([_test_card()])).pixels, True)
        return patches.shape[1], blocks.shape[1]

    def region_counts(self, tiles: int) -> tuple[int, int]:
        """How many patches and blocks a picture has, when it is read in so many tiles."""
        side = mosaic_side(self._grid_sizes[0], tiles)
        return self._grid_sizes if tiles == 1 else (side**2, (side // 2) ** 2)

    @cached_property
    def space(self) -> EmbeddingSpace:
        probes = np.concatenate([self.encode_images(_test_card()), self.encode_text("a red bird")])
        probes /= np.linalg.norm(probes, axis=1, keepdims=True)
        values = probes[:, :_SIGNATURE_VALUES].astype(float).round(5).ravel()
        return EmbeddingSpace(self.name, probes.shape[1], tuple(values))

    @cached_property
    def fingerprint(self) -> str:
        """The name of its cache, which changes with the weights and the preprocessing."""
        digest = hashlib.sha256(self.settings.encode())
        with exclusive_use(self.device):
            for parameter in self.model.parameters():
                values = parameter.flatten()
                digest.update(values[:: len(values) // 4096 + 1].cpu().numpy().tobytes())
        return digest.hexdigest()[:24]

    def _stacked(self, batches: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(batches) if batches else np.empty((0, self.space.width), np.float32)


@contextmanager
def exclusive_use(device: torch.device) -> Iterator[None]:
    """A context for all work on an encoder's device. Only on Apple's GPU do others then wait."""
    with _apple_gpu if device.type == "mps" else nullcontext():
        yield


def before_projection(encoder: Encoder) -> Encoder | None:
    """The same encoder, stopping short of the space that it shares with text, if it can."""
    with exclusive_use(encoder.device):
        if (tower := encoder.unprojected_tower()) is None:
            return None
        blank = encoder.preprocess(Image.new("RGB", (32, 32))).to(encoder.device)
        width = tower(blank[None]).shape[1]
    shorter = copy(encoder)
    vars(shorter).update(
        picture_tower=lambda: tower,
        has_regions=False,
        shortcut=None,
        space=EmbeddingSpace(encoder.name, width, ()),
        fingerprint=f"unprojected-{encoder.fingerprint}",
    )
    return shorter


def _listed(pictures: Picture | Sequence[Picture]) -> Sequence[Picture]:
    return [pictures] if isinstance(pictures, PICTURE_TYPES) else pictures


def _test_card() -> Image.Image:
    ramp = Image.linear_gradient("L")
    return Image.merge("RGB", (ramp, ramp.rotate(90), Image.radial_gradient("L")))
