"""Frozen encoders behind one interface."""

import json
import os
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

from hybridcbm.backbones.base import Backbone
from hybridcbm.config import DEFAULT_BACKBONE, PAPER_BACKBONES
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.space import EmbeddingSpace

__all__ = ["Backbone", "Encoders", "as_device", "backbone_for", "default_device", "load_backbone"]

Device = str | torch.device | None
_TRANSFORMERS_TYPES = ("siglip", "clip")


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def as_device(device: Device) -> torch.device:
    if device is None:
        return default_device()
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise HybridCBMError(f"Cannot use the device {device!r}: {first_line(error)}.") from error


class Encoders:
    """Loads each encoder once. A copy, or another process, starts with none."""

    def __init__(self) -> None:
        self._loaded: dict[tuple[str, str], Backbone] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Encoders, ()

    def get(self, name: str, device: Device = None) -> Backbone:
        if (key := (name, str(device))) not in self._loaded:
            self._loaded[key] = load_backbone(name, device=device)
        return self._loaded[key]

    def of(self, space: EmbeddingSpace, device: Device = None) -> Backbone:
        """The encoder of these embeddings. It is refused if it has changed since."""
        backbone = self.get(space.encoder, device)
        space.require(backbone.space, "The loaded backbone")
        return backbone


def backbone_for(space: EmbeddingSpace) -> Backbone:
    return Encoders().of(space)


def load_backbone(
    name: str | os.PathLike[str] = DEFAULT_BACKBONE, *, device: str | torch.device | None = None
) -> Backbone:
    """Load `RN50`, `ViT-L/14`, an open_clip `ARCHITECTURE:TAG`, a Hub id or a folder."""
    name = os.fspath(name)
    if name not in PAPER_BACKBONES and Path(name).is_dir():
        name = str(Path(name).resolve())
    target = as_device(device)
    try:
        if source := _open_clip_source(name):
            from hybridcbm.backbones.open_clip_backbone import OpenClipBackbone

            return OpenClipBackbone(name, source, target)
        from hybridcbm.backbones.transformers_backbone import TransformersBackbone

        return TransformersBackbone(name, target)
    except LocalEntryNotFoundError as error:
        raise HybridCBMError(
            f"The encoder {name} is not on this machine and could not be downloaded. Check the "
            "name, and run once with access to the Hugging Face Hub."
        ) from error
    except Exception as error:  # The Hub client and the two loaders share no narrower type.
        raise HybridCBMError(f"Cannot load the encoder {name}: {first_line(error)}.") from error


def _open_clip_source(name: str) -> str | None:
    """Say how open_clip knows this encoder, or None if transformers should load it."""
    if name in PAPER_BACKBONES:
        return PAPER_BACKBONES[name]
    if Path(name).is_dir():
        if (Path(name) / "open_clip_config.json").is_file():
            return f"local-dir:{name}"
        if not _suits_transformers(Path(name) / "config.json"):
            raise HybridCBMError("the folder holds no SigLIP, CLIP or open_clip model")
        return None
    if Path(name).is_absolute() or name.startswith("."):
        raise HybridCBMError("there is no such folder")
    if ":" in name:
        return name
    if "/" not in name:
        short_names = ", ".join(PAPER_BACKBONES)
        raise HybridCBMError(f"give {short_names}, ARCHITECTURE:TAG, a Hub id or a folder")
    try:
        if _suits_transformers(Path(hf_hub_download(name, "config.json"))):
            return None
    except (RemoteEntryNotFoundError, LocalEntryNotFoundError):
        pass  # open_clip repositories need no config.json.
    return f"hf-hub:{name}"


def _suits_transformers(config: Path) -> bool:
    if not config.is_file():
        return False
    return json.loads(config.read_bytes()).get("model_type") in _TRANSFORMERS_TYPES
