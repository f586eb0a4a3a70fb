"""SigLIP and CLIP through transformers."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError
from PIL import Image
from torch import Tensor, nn

from hybridcbm.config import SHORT_NAMES
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.pictures import Preprocessing
from hybridcbm.encoders.region_tower import (
    BLOCK_GRID,
    RegionTower,
    mixed_patches,
    pooled,
    run_layers,
    values_in_place,
)
from hybridcbm.errors import HybridCBMError


class TransformersEncoder(Encoder):
    @classmethod
    def recognises(cls, name: str) -> bool:
        config = Path(name) / "config.json"
        if name in SHORT_NAMES or (Path(name) / "open_clip_config.json").is_file():
            return False
        if not Path(name).is_dir() and "/" in name and ":" not in name:
            # open_clip's repositories need no config.json.
            with suppress(RemoteEntryNotFoundError, LocalEntryNotFoundError):
                config = Path(hf_hub_download(name, "config.json"))
        kind = json.loads(config.read_bytes()).get("model_type") if config.is_file() else None
        if kind == "siglip2":
            raise HybridCBMError(
                "it is a NaFlex model, whose grid of patches changes with each picture. Take a "
                "SigLIP 2 of one resolution, such as google/siglip2-base-patch16-224"
            )
        return kind in ("siglip", "clip")

    def _load(self) -> nn.Module:
        from transformers import AutoModel, AutoProcessor
        from transformers.utils import logging

        # SigLIP's published config trips harmless warnings; missing weights are checked below.
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        model, report = AutoModel.from_pretrained(
            self.name, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):
            raise HybridCBMError(f"its file lacks {len(missing)} weights, such as {missing[0]}")
        processor = AutoProcessor.from_pretrained(self.name)
        self._image_processor, self._tokenizer = processor.image_processor, processor.tokenizer
        # SigLIP 2 learnt from lower-case text, but its published tokenizer keeps the case.
        upper, lower = self._tokenizer(["A Cat", "a cat"])["input_ids"]
        self._needs_lower_case = model.config.model_type == "siglip" and upper != lower
        self.preprocess = partial(_pixels, self._image_processor)
        activations = model.config.vision_config.hidden_act, model.config.text_config.hidden_act
        self.settings = f"{activations} {self._image_processor.to_json_string()}"
        self.crops = bool(getattr(self._image_processor, "do_center_crop", False))
        given = self._image_processor.to_dict()
        if self.crops and (shortest := given["size"].get("shortest_edge")):
            self.crop_share = given["crop_size"]["width"] / shortest
        self.is_causal = model.config.model_type == "clip"
        return model

    def preprocessing(self) -> Preprocessing:
        given = self._image_processor.to_dict()
        shortest = given["size"].get("shortest_edge")
        if bool(shortest) != self.crops or not (given["do_rescale"] and given["do_normalize"]):
            return super().preprocessing()
        size = given["crop_size" if shortest else "size"]
        levels = given["image_mean"], given["image_std"]
        return Preprocessing(
            size["width"], size["height"], shortest, False, given["resample"], True, *levels
        )

    def picture_tower(self) -> nn.Module:
        projection = getattr(self.model, "visual_projection", nn.Identity())  # SigLIP has none.
        return nn.Sequential(_Pooled(self.model.vision_model), projection)

    def as_trained(self, phrase: str) -> str:
        return phrase.lower() if self._needs_lower_case else phrase

    def unprojected_tower(self) -> nn.Module | None:
        has_projection = hasattr(self.model, "visual_projection")
        return _Pooled(self.model.vision_model) if has_projection else None

    def _tokens(self, phrases: Sequence[str]) -> Tensor:
        # SigLIP pools the last position, so it needs the full padding that it was trained with.
        length = self.model.config.text_config.max_position_embeddings
        return self._tokenizer(
            list(map(self.as_trained, phrases)),
            padding="longest" if self.is_causal else "max_length",
            max_length=length,
            truncation=True,
            return_tensors="pt",
        )["input_ids"]

    def _embed_tokens(self, tokens: Tensor) -> Tensor:
        return self.model.get_text_features(input_ids=tokens).pooler_output

    def _region_tower(self) -> RegionTower:
        if self.model.config.model_type == "siglip":
            return SiglipRegions(self.model.vision_model)
        return ClipRegions(self.picture_tower())


class _Pooled(nn.Module):
    def __init__(self, vision: nn.Module) -> None:
        super().__init__()
        self.vision = vision

    def forward(self, pixels: Tensor) -> Tensor:
        return self.vision(pixel_values=pixels).pooler_output


def _pixels(processor: Any, picture: Image.Image) -> Tensor:
    return processor(picture, return_tensors="pt")["pixel_values"][0]


class SiglipRegions(RegionTower):
    def describe(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        vision, head = self.visual, self.visual.head
        states = _run_encoder(vision, vision.embeddings(pixels))
        last = vision.post_layernorm(states[-1])
        # Attention to a single token is only the value and output projections.
        attention, width = head.attention, last.shape[-1]
        weight, bias = attention.in_proj_weight[-width:], attention.in_proj_bias[-width:]
        attended = attention.out_proj(F.linear(pooled(last, BLOCK_GRID), weight, bias))
        blocks = attended + head.mlp(head.layernorm(attended))
        return head(last), mixed_patches(states, last), blocks


class ClipRegions(RegionTower):
    def describe(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        vision, projection = self.visual[0].vision, self.visual[1]
        states = _run_encoder(vision, vision.pre_layrnorm(vision.embeddings(pixels)))
        last = vision.post_layernorm(states[-1])
        layer = vision.encoder.layers[-1]
        attention, normed = layer.self_attn, layer.layer_norm1(states[-2])
        projected = attention.q_proj(normed), attention.k_proj(normed), attention.v_proj(normed)
        values = pooled(values_in_place(*projected, attention.num_heads)[:, 1:], BLOCK_GRID)
        blocks = projection(vision.post_layernorm(attention.out_proj(values)))
        return projection(last[:, 0]), mixed_patches(states, last, skipped=1), blocks


def _run_encoder(vision: Any, tokens: Tensor) -> list[Tensor]:
    layers = [partial(layer, attention_mask=None) for layer in vision.encoder.layers]
    return run_layers(layers, tokens)
