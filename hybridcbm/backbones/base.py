"""The interface that every frozen encoder offers."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from PIL import Image

from hybridcbm.images import PICTURE_TYPES, Picture, UnreadablePicture, load_picture
from hybridcbm.space import EmbeddingSpace

Item = TypeVar("Item")
_SIGNATURE_VALUES = 24


class Backbone(ABC):
    """A frozen picture and text encoder. Embeddings are float32 and not normalised."""

    def __init__(self, name: str, model: torch.nn.Module, device: torch.device) -> None:
        self.name = name
        self.device = device
        self.model = model.to(device).eval().requires_grad_(False)

    @abstractmethod
    def _pixels(self, picture: Image.Image) -> torch.Tensor: ...

    @abstractmethod
    def _tokens(self, phrases: Sequence[str]) -> torch.Tensor: ...

    @abstractmethod
    def _embed_pixels(self, pixels: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def _embed_tokens(self, tokens: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def _settings(self) -> str:
        """Whatever shapes an embedding besides the weights."""

    def encode_images(self, pictures: Picture | Sequence[Picture]) -> np.ndarray:
        """Embed PIL images or paths, one row each."""
        listed = [pictures] if isinstance(pictures, PICTURE_TYPES) else pictures
        return self._encode_loaded(listed, load_picture)

    def encode_readable(self, pictures: Sequence[Picture]) -> tuple[np.ndarray, dict[int, str]]:
        """Also returns the rows that mean nothing, each with why its picture cannot be read."""
        failures = {}

        def load(row: int) -> Image.Image:
            try:
                return load_picture(pictures[row])
            except UnreadablePicture as error:
                failures[row] = error.cause
                return Image.new("RGB", (8, 8))

        return self._encode_loaded(range(len(pictures)), load), failures

    def encode_text(self, phrases: Sequence[str]) -> np.ndarray:
        """Embed phrases, one row each."""
        phrases = [phrases] if isinstance(phrases, str) else phrases
        return self._encode(phrases, self._tokens, self._embed_tokens)

    def cuts(self, phrase: str) -> bool:
        """Whether the phrase's end lies beyond what the encoder reads."""
        tokens = self._tokens([phrase, phrase.rpartition(" ")[0] or phrase, f"{phrase} more"])
        return bool((tokens == tokens[0]).all())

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
        def prepare(batch: Sequence[Item]) -> torch.Tensor:
            return torch.stack([self._pixels(load(item)) for item in batch])

        return self._encode(items, prepare, self._embed_pixels)

    def _encode(
        self,
        items: Sequence[Item],
        prepare: Callable[[Sequence[Item]], torch.Tensor],
        embed: Callable[[torch.Tensor], torch.Tensor],
    ) -> np.ndarray:
        if len(items) == 0:
            return np.empty((0, self.space.width), np.float32)
        size = self.batch_size
        rows = []
        # The next batch is decoded while the model works on this one.
        with ThreadPoolExecutor(1) as decoder, torch.inference_mode():
            upcoming = decoder.submit(prepare, items[:size])
            for end in range(size, len(items) + size, size):
                batch = upcoming.result()
                if end < len(items):
                    upcoming = decoder.submit(prepare, items[end : end + size])
                rows.append(embed(batch.to(self.device)).float().cpu().numpy())
        return np.concatenate(rows)
