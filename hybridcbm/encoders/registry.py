"""The kinds of encoder. To add one, subclass `Encoder` and list it in `ENCODERS`."""

import os
from collections.abc import Callable
from pathlib import Path

import torch
from huggingface_hub.errors import LocalEntryNotFoundError

from hybridcbm.config import DEFAULT_BACKBONE, PAPER_BACKBONES
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.open_clip_encoder import OpenClipEncoder
from hybridcbm.encoders.transformers_encoder import TransformersEncoder
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.model.space import EmbeddingSpace
from hybridcbm.runtime.processes import Device, as_device

# The first that recognises a name loads it.
ENCODERS: list[type[Encoder]] = [TransformersEncoder, OpenClipEncoder]


def load_backbone(
    name: str | os.PathLike[str] = DEFAULT_BACKBONE, *, device: Device = None
) -> Encoder:
    """Load `RN50`, `ViT-L/14`, an open_clip `ARCHITECTURE:TAG`, a Hub id or a folder."""
    name = os.fspath(name)
    if name not in PAPER_BACKBONES and Path(name).is_dir():
        name = str(Path(name).resolve())
    target = as_device(device)
    try:
        return _kind_of(name)(name, target)
    except LocalEntryNotFoundError as error:
        raise HybridCBMError(
            f"The encoder {name} is not on this machine and could not be downloaded. Check the "
            "name, and run once with access to the Hugging Face Hub."
        ) from error
    except Exception as error:  # The Hub client and the loaders share no narrower type.
        raise HybridCBMError(f"Cannot load the encoder {name}: {first_line(error)}.") from error


def _kind_of(name: str) -> Callable[[str, torch.device], Encoder]:
    if (Path(name).is_absolute() or name.startswith(".")) and not Path(name).is_dir():
        raise HybridCBMError("there is no such folder")
    if kind := next((kind for kind in ENCODERS if kind.recognises(name)), None):
        return kind
    if Path(name).is_dir():
        raise HybridCBMError("the folder holds no SigLIP, CLIP or open_clip model")
    short_names = ", ".join(PAPER_BACKBONES)
    raise HybridCBMError(f"give {short_names}, ARCHITECTURE:TAG, a Hub id or a folder")


class EncoderCache:
    """Loads each encoder once. A copy, or another process, starts with none."""

    def __init__(self) -> None:
        self._loaded: dict[tuple[str, str], Encoder] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return EncoderCache, ()

    def get(self, name: str, device: Device = None) -> Encoder:
        if (key := (name, str(device))) not in self._loaded:
            self._loaded[key] = load_backbone(name, device=device)
        return self._loaded[key]

    def of(self, space: EmbeddingSpace, device: Device = None) -> Encoder:
        """The encoder of these embeddings. It is refused if it has changed since."""
        encoder = self.get(space.encoder, device)
        space.require(encoder.space, "The loaded backbone")
        return encoder


def encoder_for(space: EmbeddingSpace) -> Encoder:
    return EncoderCache().of(space)
