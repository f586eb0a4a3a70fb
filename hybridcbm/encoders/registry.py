"""The kinds of encoder. To add one, subclass `Encoder` and list it in `ENCODERS`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub.errors import LocalEntryNotFoundError

from hybridcbm.config import DEFAULT_BACKBONE, SHORT_NAMES
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.modes import in_fast_mode, in_half_mode
from hybridcbm.encoders.open_clip_encoder import OpenClipEncoder
from hybridcbm.encoders.pictures import Picture, are_thumbnails
from hybridcbm.encoders.space import EmbeddingSpace, require_mode
from hybridcbm.encoders.transformers_encoder import TransformersEncoder
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.processes import Device, encoder_device

# The first that recognises a name loads it.
ENCODERS: list[type[Encoder]] = [TransformersEncoder, OpenClipEncoder]
_QUICKER = {"fast": in_fast_mode, "half": in_half_mode}
log = logging.getLogger(__name__)
# With fewer, the wait for preparing a quicker mode would far outweigh what it saves.
_PAYS_FROM = 100


def load_backbone(
    name: str | os.PathLike[str] = DEFAULT_BACKBONE, *, device: Device = None, mode: str = "exact"
) -> Encoder:
    """The encoder of that name: `RN50`, `ViT-L/14`, `ARCHITECTURE:TAG`, a Hub id or a folder."""
    name = os.fspath(name)
    if mode != "exact":
        return EncoderCache().get(name, device, mode)
    if name not in SHORT_NAMES and Path(name).is_dir():
        name = str(Path(name).resolve())
    target = encoder_device(device)
    try:
        return _kind_of(name)(name, target)
    except LocalEntryNotFoundError as error:
        raise HybridCBMError(
            f"The encoder {name} is not on this machine and could not be downloaded. Check the "
            "name, and run once with access to the Hugging Face Hub."
        ) from error
    except Exception as error:  # The Hub client and the loaders share no narrower type.
        raise HybridCBMError(f"Cannot load the encoder {name}: {first_line(error)}.") from error


def usual_mode(name: str, pictures: Sequence[Picture], device: Device = None) -> str:
    """The mode for a new model.

    Only the default encoder was measured when fast, and thumbnails lose accuracy then.
    """
    kind = encoder_device(device).type
    if len(pictures) < _PAYS_FROM or kind not in ("cpu", "cuda"):
        return "exact"
    if kind == "cuda":
        return "half"
    return "fast" if name == DEFAULT_BACKBONE and not are_thumbnails(pictures) else "exact"


def _kind_of(name: str) -> type[Encoder]:
    if (Path(name).is_absolute() or name.startswith(".")) and not Path(name).is_dir():
        raise HybridCBMError("there is no such folder")
    if kind := next((kind for kind in ENCODERS if kind.recognises(name)), None):
        return kind
    if Path(name).is_dir():
        raise HybridCBMError("the folder holds no SigLIP, CLIP or open_clip model")
    short_names = ", ".join(SHORT_NAMES)
    raise HybridCBMError(f"give {short_names}, ARCHITECTURE:TAG, a Hub id or a folder")


class EncoderCache:
    """Loads each encoder once. A copy, or another process, starts with none."""

    def __init__(self) -> None:
        self._loaded: dict[tuple[str, str, str], Encoder] = {}
        self._failed: set[tuple[str, str]] = set()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return EncoderCache, ()

    def get(self, name: str, device: Device = None, mode: str = "exact") -> Encoder:
        require_mode(mode)
        if (key := (name, str(device), mode)) not in self._loaded:
            if mode == "exact":
                self._loaded[key] = load_backbone(name, device=device)
            else:
                self._loaded[key] = _QUICKER[mode](self.get(name, device))
        return self._loaded[key]

    def for_new_model(
        self, name: str, device: Device, mode: str | None, pictures: Sequence[Picture]
    ) -> Encoder:
        """The encoder in the mode that the user chose, or else in the usual one, if that works."""
        if mode is not None:
            return self.get(name, device, mode)
        return self._preferably(name, device, usual_mode(name, pictures, device))

    def of(self, space: EmbeddingSpace, device: Device = None) -> Encoder:
        """The encoder of these embeddings. It is refused if it has changed since."""
        space.require(self.get(space.encoder, device).space, "The loaded backbone")
        return self._preferably(space.encoder, device, space.mode)

    def _preferably(self, name: str, device: Device, mode: str) -> Encoder:
        exact = self.get(name, device)
        # Without CUDA, half precision would be slow, and the exact mode is as good as the same.
        if (name, mode) in self._failed or (mode == "half" and exact.device.type != "cuda"):
            return exact
        try:
            return self.get(name, device, mode)
        except HybridCBMError as error:
            log.warning("%s The exact mode stands in, and gives nearly the same answers.", error)
            self._failed.add((name, mode))
            return exact


def encoder_for(space: EmbeddingSpace) -> Encoder:
    return EncoderCache().of(space)
