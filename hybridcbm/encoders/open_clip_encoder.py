"""Any open_clip model, by architecture and tag, Hub id or folder."""

import math
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from PIL import Image
from torch import Tensor

from hybridcbm.config import SHORT_NAMES
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.pictures import Preprocessing
from hybridcbm.encoders.region_tower import (
    BLOCK_GRID,
    GRID,
    RegionTower,
    mixed_patches,
    pooled,
    run_layers,
    values_in_place,
)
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
        return _region_tower_of(self.model.visual)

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
    """The architecture and the tag. Weights are fetched here, or open_clip might load a pickle."""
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


# Regions from open_clip's transformers, its ResNets, and timm's.


# That of RN50's third stage. The larger ResNets' patches would only swell the cache.
_WIDEST_PATCH = 1024


def _region_tower_of(visual: Any) -> RegionTower | None:
    """Its regions. None for a tower that pools in another way, such as ConvNeXt's or CoCa's."""
    from open_clip.modified_resnet import ModifiedResNet
    from open_clip.transformer import VisionTransformer
    from timm.layers import AttentionPoolLatent
    from timm.models import VisionTransformer as TimmTransformer

    if isinstance(visual, ModifiedResNet):
        return ResNetRegions(visual)
    if isinstance(visual, VisionTransformer) and visual.attn_pool is None:
        return TransformerRegions(visual)
    trunk = getattr(visual, "trunk", None)
    if isinstance(trunk, TimmTransformer) and isinstance(trunk.attn_pool, AttentionPoolLatent):
        return TimmRegions(visual)
    return None


class TransformerRegions(RegionTower):
    def describe(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        visual = self.visual
        states = run_layers(visual.transformer.resblocks, visual._embeds(pixels))
        whole = visual._pool(states[-1])[0] @ visual.proj
        layer = visual.transformer.resblocks[-1]
        attention, normed = layer.attn, layer.ln_1(states[-2])
        projected = F.linear(normed, attention.in_proj_weight, attention.in_proj_bias)
        queries, keys, values = projected.chunk(3, dim=-1)
        values = values_in_place(queries, keys, values, attention.num_heads)
        attended = attention.out_proj(pooled(values[:, 1:], BLOCK_GRID))
        blocks = visual.ln_post(attended) @ visual.proj
        return whole, mixed_patches(states, visual.ln_post(states[-1]), skipped=1), blocks


class ResNetRegions(RegionTower):
    def describe(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        visual, pool = self.visual, self.visual.attnpool
        third = visual.layer3(visual.layer2(visual.layer1(visual.stem(pixels))))
        fourth = visual.layer4(third)
        blocks = pool.c_proj(pool.v_proj(pooled(_as_tokens(fourth), BLOCK_GRID)))
        # The fourth stage has half as many places along a side, and twice as many features.
        merged = math.ceil(third.shape[1] / _WIDEST_PATCH)
        fine = _unit_means(third, merged)
        coarse = F.interpolate(_unit_means(fourth, 2 * merged), scale_factor=2)
        return pool(fourth), pooled(_as_tokens(fine + coarse), GRID), blocks


class TimmRegions(RegionTower):
    """SigLIP, as open_clip loads it."""

    def describe(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        trunk, head = self.visual.trunk, self.visual.head
        tokens = trunk.norm_pre(trunk._pos_embed(trunk.patch_embed(pixels)))
        states = run_layers(trunk.blocks, tokens)
        last, skipped = trunk.norm(states[-1]), trunk.num_prefix_tokens
        # Attention to a single token is only the value and output projections.
        pool = trunk.attn_pool
        values = pool.kv(pooled(last[:, skipped:], BLOCK_GRID)).chunk(2, dim=-1)[1]
        attended = pool.proj(values)
        blocks = head(trunk.head(trunk.fc_norm(attended + pool.mlp(pool.norm(attended)))))
        return head(trunk.forward_head(last)), mixed_patches(states, last, skipped), blocks


def _as_tokens(maps: Tensor) -> Tensor:
    return maps.flatten(2).transpose(1, 2)


def _unit_means(maps: Tensor, merged: int) -> Tensor:
    """The means of each `merged` neighbouring features, at unit length in every place."""
    return F.normalize(maps.unflatten(1, (-1, merged)).mean(2), dim=1)
