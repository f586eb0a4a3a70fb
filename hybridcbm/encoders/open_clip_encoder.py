"""Any open_clip model, by architecture and tag, Hub id or folder."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image

from hybridcbm.config import SHORT_NAMES
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.open_clip_towers import region_tower_of
from hybridcbm.encoders.pixels import Preprocessing
from hybridcbm.encoders.region_tower import RegionTower
from hybridcbm.errors import HybridCBMError

_WEIGHTS = "open_clip_model.safetensors"


class OpenClipEncoder(Encoder):
    @classmethod
    def recognises(cls, name: str) -> bool:
        if name not in SHORT_NAMES and Path(name).is_dir():
            return (Path(name) / "open_clip_config.json").is_file()
        return name in SHORT_NAMES or ":" in name or "/" in name

    def _load(self) -> torch.nn.Module:
        import open_clip

        architecture, tag = _with_safetensors(self.name)
        model, self.preprocess = open_clip.create_model_from_pretrained(architecture, tag)
        self._tokenizer = open_clip.get_tokenizer(architecture)
        self._preprocessing = open_clip.get_model_preprocess_cfg(model)
        self.settings = f"{model} {self._preprocessing}"
        self.crops = self._preprocessing.get("resize_mode") == "shortest"
        self.is_causal = (
            type(model) is open_clip.CLIP
            and model.attn_mask is not None
            and model.text_pool_type == "argmax"
            and isinstance(model.text_projection, torch.Tensor)
        )
        return model

    def preprocessing(self) -> Preprocessing:
        given = self._preprocessing
        height, width = np.broadcast_to(given["size"], 2).tolist()
        if given["resize_mode"] != "squash" and not (self.crops and width == height):
            return super().preprocessing()
        resample = Image.Resampling[
            "BILINEAR" if given["interpolation"] == "bilinear" else "BICUBIC"
        ]
        shortest = width if self.crops else None
        return Preprocessing(
            width, height, shortest, True, resample, False, given["mean"], given["std"]
        )

    def picture_tower(self) -> torch.nn.Module:
        return self.model.visual

    def unprojected_tower(self) -> torch.nn.Module | None:
        if not isinstance(getattr(self.model.visual, "proj", None), torch.Tensor):
            return None
        tower = deepcopy(self.model.visual)
        tower.proj = None
        return tower

    def _region_tower(self) -> RegionTower | None:
        height, width = np.broadcast_to(self._preprocessing["size"], 2)
        # A grid of regions is square, and covers the picture or its middle, with no padding.
        if height != width or self._preprocessing["resize_mode"] == "longest":
            return None
        return region_tower_of(self.model.visual)

    def _tokens(self, phrases: Sequence[str]) -> torch.Tensor:
        return self._tokenizer(list(phrases))

    def _embed_tokens(self, tokens: torch.Tensor) -> torch.Tensor:
        model = self.model
        if not self.is_causal:
            return model.encode_text(tokens)
        ends = tokens.argmax(1)  # The end token has the highest number.
        length = int(ends.max()) + 1
        hidden = model.token_embedding(tokens[:, :length]) + model.positional_embedding[:length]
        hidden = model.transformer(hidden, attn_mask=model.attn_mask[:length, :length])
        return model.ln_final(hidden[torch.arange(len(ends)), ends]) @ model.text_projection


def _with_safetensors(name: str) -> tuple[str, str | None]:
    """Fetch the safetensors file first: without one, open_clip would fall back on a pickle."""
    import open_clip

    name = SHORT_NAMES.get(name, name)
    if Path(name).is_dir():
        name = f"local-dir:{name}"
    source = name if ":" in name else f"hf-hub:{name}"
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
