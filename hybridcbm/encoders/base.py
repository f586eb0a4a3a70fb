"""The interface that every frozen encoder offers."""

import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image

from hybridcbm.encoders.pictures import (
    AMPLE_SIDE,
    PICTURE_TYPES,
    Picture,
    UnreadablePicture,
    load_picture,
)
from hybridcbm.encoders.pixels import Preprocessing
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.space import EmbeddingSpace

Item = TypeVar("Item")
_SIGNATURE_VALUES = 24
_MOST_DECODERS, _SHORT_PHRASES_A_BATCH = 8, 64


class Inside(NamedTuple):
    """`patches` are each patch's own embedding, if the encoder's patches mean anything."""

    embedding: torch.Tensor
    inner: torch.Tensor
    patches: torch.Tensor | None


class PicturePass(NamedTuple):
    """How pictures become embeddings. `side` is as for `load_picture`."""

    preprocess: Callable[[Image.Image], torch.Tensor]
    embed: Callable[[torch.Tensor], torch.Tensor]
    side: int = AMPLE_SIDE
    cache_prefix: str = ""


class Encoder(ABC):
    """A frozen picture and text encoder. Embeddings are float32 and not normalised."""

    model: Any
    preprocess: Callable[[Image.Image], torch.Tensor]
    """From a picture to its pixels. It holds no weights, and can be pickled."""
    shortcut: PicturePass | None = None
    """What embeds pictures in the fast mode. Text and heat maps are the same in both."""
    is_causal = False
    """Whether a phrase's embedding ignores the padding after it, which is then left out."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.name, self.device = name, device
        self.model = self._load().to(device).eval().requires_grad_(False)

    @classmethod
    def recognises(cls, name: str) -> bool:
        """Whether this class loads the encoder of that name. A folder's name is absolute."""
        return False

    @abstractmethod
    def _load(self) -> torch.nn.Module:
        """Return both towers, and set `preprocess`."""

    @abstractmethod
    def picture_tower(self) -> torch.nn.Module:
        """From a batch of pixels to embeddings. It shares this encoder's weights."""

    @abstractmethod
    def _tokens(self, phrases: Sequence[str]) -> torch.Tensor: ...

    @abstractmethod
    def _embed_tokens(self, tokens: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def _crops(self) -> bool: ...

    @abstractmethod
    def _settings(self) -> str:
        """Whatever shapes an embedding besides the weights."""

    def preprocessing(self) -> Preprocessing:
        """What `preprocess` does, for use without torch."""
        raise HybridCBMError("its way of resizing pictures is not supported")

    def encode_images(self, pictures: Picture | Sequence[Picture]) -> np.ndarray:
        """Embed PIL images or paths, one row each."""
        listed = [pictures] if isinstance(pictures, PICTURE_TYPES) else pictures
        return self._encode_loaded(listed, partial(load_picture, side=self.picture_pass.side))

    def encode_readable(self, pictures: Sequence[Picture]) -> tuple[np.ndarray, dict[int, str]]:
        """Also returns the rows that mean nothing, each with why its picture cannot be read."""
        failures = {}

        def load(row: int) -> Image.Image:
            try:
                return load_picture(pictures[row], self.picture_pass.side)
            except UnreadablePicture as error:
                failures[row] = error.cause
                return Image.new("RGB", (8, 8))

        return self._encode_loaded(range(len(pictures)), load), failures

    def encode_text(self, phrases: Sequence[str]) -> np.ndarray:
        """Embed phrases, one row each."""
        phrases = [phrases] if isinstance(phrases, str) else phrases
        if not self.is_causal:
            return self._encode(phrases, self._tokens, self._embed_tokens, self.batch_size)
        # A batch is as long as its longest phrase.
        order = np.argsort([len(phrase) for phrase in phrases], kind="stable")
        ordered = [phrases[row] for row in order]
        size = max(self.batch_size, _SHORT_PHRASES_A_BATCH)
        return self._encode(ordered, self._tokens, self._embed_tokens, size)[order.argsort()]

    def pixels(self, picture: Image.Image) -> torch.Tensor:
        return self.preprocess(picture).to(self.device)

    def as_trained(self, phrase: str) -> str:
        """The phrase in the form that the encoder learnt from."""
        return phrase

    def embed_pixels(self, pixels: torch.Tensor) -> torch.Tensor:
        """A batch of `pixels`. Gradients flow back to them."""
        return self.picture_tower()(pixels)

    def unprojected_tower(self) -> torch.nn.Module | None:
        """The picture tower without its last projection, if that is a layer of its own."""
        return None

    def look_inside(self, pixels: torch.Tensor) -> Inside:
        """One picture's pass, kept for gradients. Other threads may use the encoder meanwhile."""
        layer, thread, kept = self._inner_layer(), threading.get_ident(), [pixels[None].clone()]

        def keep(_module: object, _inputs: object, output: torch.Tensor) -> None:
            if threading.get_ident() == thread:
                kept.append(output.requires_grad_())

        with layer.register_forward_hook(keep) if layer else nullcontext():
            embedding, patches = self._embed_with_patches(kept[0].requires_grad_(layer is None))
        return Inside(embedding[0], kept[-1], patches)

    def _inner_layer(self) -> torch.nn.Module | None:
        """One about three quarters of the way up. With none, the pixels stand in."""
        return None

    def _embed_with_patches(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        return self.embed_pixels(pixels), None

    def seen_box(self, size: tuple[int, int]) -> tuple[float, float]:
        """The shares of a picture's width and height that survive the encoder's cropping."""
        return (min(size) / size[0], min(size) / size[1]) if self._crops() else (1, 1)

    def cuts(self, phrase: str) -> bool:
        """Whether the phrase's end lies beyond what the encoder reads."""
        tokens = self._tokens([phrase, phrase.rpartition(" ")[0] or phrase, f"{phrase} more"])
        return bool((tokens == tokens[0]).all())

    @property
    def picture_pass(self) -> PicturePass:
        return self.shortcut or PicturePass(
            self.preprocess, lambda pixels: self.embed_pixels(pixels.to(self.device))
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
        digest = hashlib.sha256(self._settings().encode())
        for parameter in self.model.parameters():
            values = parameter.flatten()
            digest.update(values[:: len(values) // 4096 + 1].cpu().numpy().tobytes())
        return digest.hexdigest()[:24]

    def _encode_loaded(
        self, items: Sequence[Item], load: Callable[[Item], Image.Image]
    ) -> np.ndarray:
        way = self.picture_pass
        with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_DECODERS)) as decoders:

            def prepare(batch: Sequence[Item]) -> torch.Tensor:
                return torch.stack([*decoders.map(lambda item: way.preprocess(load(item)), batch)])

            return self._encode(items, prepare, way.embed, self.batch_size)

    def _encode(
        self,
        items: Sequence[Item],
        prepare: Callable[[Sequence[Item]], torch.Tensor],
        embed: Callable[[torch.Tensor], torch.Tensor],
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
                rows.append(embed(batch).float().cpu().numpy())
        return np.concatenate(rows)


def before_projection(encoder: Encoder) -> Encoder | None:
    """The same encoder, stopping short of the space that it shares with text, if it can."""
    if (tower := encoder.unprojected_tower()) is None:
        return None
    shorter = copy(encoder)
    width = tower(encoder.pixels(Image.new("RGB", (32, 32)))[None]).shape[1]
    vars(shorter).update(
        picture_tower=lambda: tower,
        shortcut=None,
        space=EmbeddingSpace(encoder.name, width, ()),
        fingerprint=f"unprojected-{encoder.fingerprint}",
    )
    return shorter
