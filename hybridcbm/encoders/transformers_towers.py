"""Regions from the picture towers of transformers' SigLIP and CLIP."""

from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from hybridcbm.encoders.region_tower import (
    BLOCK_GRID,
    RegionTower,
    mixed_patches,
    pooled,
    run_layers,
    values_in_place,
)


class SiglipRegions(RegionTower):
    def __init__(self, vision: Any) -> None:
        super().__init__()
        self.vision = vision

    def describe(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        vision = self.vision
        states = _run_encoder(vision, vision.embeddings(pixels))
        last = vision.post_layernorm(states[-1])
        blocks = self._each_through_head(pooled(last, BLOCK_GRID))
        return vision.head(last), mixed_patches(states, last), blocks

    def _each_through_head(self, tokens: Tensor) -> Tensor:
        """Attention to a single token is only the value and output projections."""
        head, width = self.vision.head, tokens.shape[-1]
        weight, bias = head.attention.in_proj_weight, head.attention.in_proj_bias
        attended = head.attention.out_proj(F.linear(tokens, weight[-width:], bias[-width:]))
        return attended + head.mlp(head.layernorm(attended))


class ClipRegions(RegionTower):
    def __init__(self, vision: Any, projection: Any) -> None:
        super().__init__()
        self.vision, self.projection = vision, projection

    def describe(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        vision = self.vision
        states = _run_encoder(vision, vision.pre_layrnorm(vision.embeddings(pixels)))
        last = vision.post_layernorm(states[-1])
        layer = vision.encoder.layers[-1]
        attention, normed = layer.self_attn, layer.layer_norm1(states[-2])
        projected = attention.q_proj(normed), attention.k_proj(normed), attention.v_proj(normed)
        values = pooled(values_in_place(*projected, attention.num_heads)[:, 1:], BLOCK_GRID)
        blocks = self.projection(vision.post_layernorm(attention.out_proj(values)))
        return self.projection(last[:, 0]), mixed_patches(states, last, skipped=1), blocks


def _run_encoder(vision: Any, tokens: Tensor) -> list[Tensor]:
    layers = [partial(layer, attention_mask=None) for layer in vision.encoder.layers]
    return run_layers(layers, tokens)
