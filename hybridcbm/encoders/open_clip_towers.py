"""Regions from the picture towers of open_clip: its transformers, its ResNets, and timm's."""

import math
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from hybridcbm.encoders.places import GRID
from hybridcbm.encoders.region_tower import (
    BLOCK_GRID,
    RegionTower,
    mixed_patches,
    pooled,
    run_layers,
    values_in_place,
)

# That of RN50's third stage. The larger ResNets' patches would only swell the cache.
_WIDEST_PATCH = 1024


def region_tower_of(visual: Any) -> RegionTower | None:
    """None for the towers that pool in other ways, such as ConvNeXt's and CoCa's."""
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


class _VisualRegions(RegionTower):
    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual = visual


class TransformerRegions(_VisualRegions):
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


class ResNetRegions(_VisualRegions):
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


class TimmRegions(_VisualRegions):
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
    """Averages each `merged` neighbouring features, and gives every place unit length."""
    return F.normalize(maps.unflatten(1, (-1, merged)).mean(2), dim=1)
