"""The interface that every frozen encoder offers."""

import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image

from hybridcbm.budgets import AMPLE_SIDE
from hybridcbm.encoders.eight_bits import pack, unpack
from hybridcbm.encoders.pictures import PICTURE_TYPES, Picture, load_picture
from hybridcbm.encoders.pixels import Preprocessing
from hybridcbm.encoders.region_tower import RegionTower, joined_tiles
from hybridcbm.encoders.space import EmbeddingSpace, Encoded
from hybridcbm.encoders.tiles import side_for, tile_boxes, tiles_of
from hybridcbm.errors import HybridCBMError

Item = TypeVar("Item")
Batch = TypeVar("Batch")
_SIGNATURE_VALUES = 24
_MOST_DECODERS, _SHORT_PHRASES_A_BATCH = 8, 64
# Two threads that use Apple's GPU at once kill the process, even through different encoders.
_apple_gpu = threading.RLock()


class PicturePass(NamedTuple):
    """How pictures become embeddings, or those and regions. `side` is as for `load_picture`."""

    preprocess: Callable[[Image.Image], torch.Tensor]
    embed: Callable[[torch.Tensor], torch.Tensor]
    embed_regions: Callable[[torch.Tensor], Sequence[torch.Tensor]]
    side: int = AMPLE_SIDE
    cache_prefix: str = ""


class Encoder(ABC):
    """A frozen picture and text encoder. Embeddings are float32 and not normalised.

    A new kind of encoder implements the five abstract methods. The four that follow them are
    optional, and the rest is built on those.
    """

    preprocess: Callable[[Image.Image], torch.Tensor]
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
    """What encodes pictures in the fast mode. Text is the same in both modes."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.name, self.device = name, device
        model = self._load()
        with exclusive_use(device):
            self.model: Any = model.to(device).eval().requires_grad_(False)

    @classmethod
    @abstractmethod
    def recognises(cls, name: str) -> bool:
        """Whether this class loads the encoder of that name. A folder's name is absolute."""

    @abstractmethod
    def _load(self) -> torch.nn.Module:
        """Return one module with both towers, and set `preprocess` and `settings`."""

    @abstractmethod
    def picture_tower(self) -> torch.nn.Module:
        """From a batch of pixels to embeddings. It shares this encoder's weights."""

    @abstractmethod
    def _tokens(self, phrases: Sequence[str]) -> torch.Tensor:
        """One row of token numbers for each phrase."""

    @abstractmethod
    def _embed_tokens(self, tokens: torch.Tensor) -> torch.Tensor:
        """From a batch of `_tokens`, on this encoder's device, to embeddings."""

    def _region_tower(self) -> RegionTower | None:
        """Without one, the encoder sees each picture as a single region."""
        return None

    def preprocessing(self) -> Preprocessing:
        """What `preprocess` does, for use without torch. The fast mode and exports need it."""
        raise HybridCBMError("its way of resizing pictures is not supported")

    def unprojected_tower(self) -> torch.nn.Module | None:
        """The picture tower without its last projection, if that is a layer of its own."""
        return None

    def as_trained(self, phrase: str) -> str:
        """The phrase in the form that the encoder learnt from."""
        return phrase

    @cached_property
    def has_regions(self) -> bool:
        return self._region_tower() is not None

    def region_tower(self) -> torch.nn.Module:
        """From a batch of pixels to (whole, patches, blocks, detail). It shares the weights."""
        if (tower := self._region_tower()) is None:
            raise HybridCBMError(f"The encoder {self.name} cannot divide a picture into regions.")
        return tower

    def encode_images(self, pictures: Picture | Sequence[Picture]) -> np.ndarray:
        """Embed PIL images or paths, one row each."""
        load = partial(load_picture, side=self.picture_pass.side)
        return self.encode_loaded(_listed(pictures), load)[0]

    def encode_regions(self, pictures: Picture | Sequence[Picture], tiles: int = 1) -> Encoded:
        """Embeddings and regions, as the `Embedder` gives them but without its cache."""
        load = partial(load_picture, side=self.picture_pass.side)
        pictures, in_one_pass = _listed(pictures), self.has_regions and tiles == 1
        embeddings, packed = self.encode_loaded(pictures, load, in_one_pass)
        packed += [self.encode_tiles(picture, tiles) for picture in pictures if tiles > 1]
        whole = embeddings.astype(np.float16).astype(np.float32)
        return unpack(whole, packed) if packed else Encoded(whole)

    def encode_loaded(
        self, items: Sequence[Item], load: Callable[[Item], Image.Image], regions: bool = False
    ) -> tuple[np.ndarray, list[bytes]]:
        """Embed the picture that `load` gives for each item. It is called on other threads.

        With `regions`, the list holds each picture's packed regions. Otherwise it is empty.
        """
        way = self.picture_pass
        packed: list[bytes] = []

        def decode(item: Item) -> tuple[torch.Tensor, tuple[float, float]]:
            picture = load(item)
            return way.preprocess(picture), self.seen_box(picture.size)

        def embed(decoded: list[tuple[torch.Tensor, tuple[float, float]]]) -> torch.Tensor:
            pixels, frames = zip(*decoded, strict=True)
            if not regions:
                return way.embed(torch.stack(pixels))
            whole, *grids = way.embed_regions(torch.stack(pixels))
            packed.extend(map(pack, *(each.cpu() for each in grids), frames))
            return whole

        with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_DECODERS)) as decoders:
            embeddings = self._encode(
                items, lambda batch: list(decoders.map(decode, batch)), embed, self.batch_size
            )
        return embeddings, packed

    def encode_tiles(self, picture: Picture, count: int) -> bytes:
        """One picture's packed regions, from `count` tiles along its longer side."""
        image = load_picture(picture, side_for(count))
        boxes = tile_boxes(image.size, count)
        tiles = self.encode_regions(tiles_of(image, boxes))
        grids = [torch.from_numpy(each) for each in (tiles.patches, tiles.blocks, tiles.detail)]
        patches, blocks, detail = joined_tiles(grids, torch.from_numpy(boxes), count)
        return pack(patches, blocks, detail, (1, 1))

    def encode_text(self, phrases: Sequence[str]) -> np.ndarray:
        """Embed phrases, one row each."""

        def embed(tokens: torch.Tensor) -> torch.Tensor:
            return self._embed_tokens(tokens.to(self.device))

        phrases = [phrases] if isinstance(phrases, str) else phrases
        if not self.is_causal:
            return self._encode(phrases, self._tokens, embed, self.batch_size)
        # A batch is as long as its longest phrase.
        order = np.argsort([len(phrase) for phrase in phrases], kind="stable")
        ordered = [phrases[row] for row in order]
        size = max(self.batch_size, _SHORT_PHRASES_A_BATCH)
        return self._encode(ordered, self._tokens, embed, size)[order.argsort()]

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
        return self.shortcut or PicturePass(
            self.preprocess,
            lambda pixels: self.picture_tower()(pixels.to(self.device)),
            lambda pixels: self.region_tower()(pixels.to(self.device)),
        )

    @property
    def batch_size(self) -> int:
        # On a CPU, larger batches only fall out of its caches.
        return 8 if self.device.type == "cpu" else 128

    @cached_property
    def space(self) -> EmbeddingSpace:
        ramp = Image.linear_gradient("L")
        picture = Image.merge("RGB", (ramp, ramp.rotate(90), Image.radial_gradient("L")))
        probes = np.concatenate([self.encode_images([picture]), self.encode_text(["a red bird"])])
        probes /= np.linalg.norm(probes, axis=1, keepdims=True)
        values = probes[:, :_SIGNATURE_VALUES].astype(float).round(5).ravel()
        return EmbeddingSpace(self.name, probes.shape[1], tuple(values))

    @cached_property
    def fingerprint(self) -> str:
        """Names this encoder's cache: it changes with the weights and the preprocessing."""
        digest = hashlib.sha256(self.settings.encode())
        with exclusive_use(self.device):
            for parameter in self.model.parameters():
                values = parameter.flatten()
                digest.update(values[:: len(values) // 4096 + 1].cpu().numpy().tobytes())
        return digest.hexdigest()[:24]

    def _encode(
        self,
        items: Sequence[Item],
        prepare: Callable[[Sequence[Item]], Batch],
        embed: Callable[[Batch], torch.Tensor],
        size: int,
    ) -> np.ndarray:
        if len(items) == 0:
            return np.empty((0, self.space.width), np.float32)
        rows = []
        # The next batch is decoded while the model works on this one.
        with ThreadPoolExecutor(1) as decoder, torch.inference_mode():
            upcoming = decoder.submit(prepare, items[:size])
            for end in range(size, len(items) + size, size):
                batch = upcoming.result()
                if end < len(items):
                    upcoming = decoder.submit(prepare, items[end : end + size])
                with exclusive_use(self.device):
                    rows.append(embed(batch).float().cpu().numpy())
        return np.concatenate(rows)


@contextmanager
def exclusive_use(device: torch.device) -> Iterator[None]:
    """Wrap all work on an encoder's device in this. Only on Apple's GPU do others then wait."""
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
