"""Any open_clip model, by architecture and tag, Hub id or folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import open_clip
import torch
from huggingface_hub import hf_hub_download
from PIL import Image

from hybridcbm.backbones.base import Backbone
from hybridcbm.errors import HybridCBMError

_WEIGHTS = "open_clip_model.safetensors"


class OpenClipBackbone(Backbone):
    model: Any

    def __init__(self, name: str, source: str, device: torch.device) -> None:
        """`source` is `ARCHITECTURE:TAG`, `hf-hub:ID` or `local-dir:FOLDER`."""
        architecture, tag = _with_safetensors(source)
        model, self._transform = open_clip.create_model_from_pretrained(architecture, tag)
        super().__init__(name, model, device)
        self._tokenizer = open_clip.get_tokenizer(architecture)

    def _pixels(self, picture: Image.Image) -> torch.Tensor:
        return self._transform(picture)

    def _tokens(self, phrases: Sequence[str]) -> torch.Tensor:
        return self._tokenizer(list(phrases))

    def _embed_pixels(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model.encode_image(pixels)

    def _embed_tokens(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model.encode_text(tokens)

    def _crops(self) -> bool:
        return open_clip.get_model_preprocess_cfg(self.model).get("resize_mode") == "shortest"

    def _settings(self) -> str:
        return f"{self.model} {open_clip.get_model_preprocess_cfg(self.model)}"


def _with_safetensors(source: str) -> tuple[str, str | None]:
    """Fetch the safetensors file first: without one, open_clip would fall back on a pickle."""
    prefix, rest = source.split(":", 1)
    if prefix == "local-dir":
        if not (Path(rest) / _WEIGHTS).is_file():
            raise HybridCBMError(f"the folder has no {_WEIGHTS} (pickled weights are not loaded)")
        return source, None
    if prefix == "hf-hub":
        hf_hub_download(rest, _WEIGHTS)
        return source, None
    published = open_clip.get_pretrained_cfg(prefix, rest)
    if not published.get("hf_hub"):
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(prefix)) or "none"
        raise HybridCBMError(f"open_clip has no such weights (its tags for {prefix}: {tags})")
    hf_hub_download(published["hf_hub"].rsplit("/", 1)[0], _WEIGHTS)
    # Under the plain name, open_clip only warns and runs OpenAI's weights with the wrong GELU.
    if published.get("quick_gelu") and not prefix.endswith("-quickgelu"):
        prefix += "-quickgelu"
    return prefix, rest
