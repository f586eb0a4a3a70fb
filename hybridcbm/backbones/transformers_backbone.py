"""SigLIP and CLIP through transformers."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor
from transformers.utils import logging

from hybridcbm.backbones.base import Backbone
from hybridcbm.errors import HybridCBMError


class TransformersBackbone(Backbone):
    model: Any

    def __init__(self, name: str, device: torch.device) -> None:
        # SigLIP's published config trips harmless warnings; missing weights are checked below.
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        model, report = AutoModel.from_pretrained(
            name, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):
            raise HybridCBMError(f"its file lacks {len(missing)} weights, such as {missing[0]}")
        super().__init__(name, model, device)
        processor = AutoProcessor.from_pretrained(name)
        self._image_processor, self._tokenizer = processor.image_processor, processor.tokenizer

    def _pixels(self, picture: Image.Image) -> torch.Tensor:
        return self._image_processor(picture, return_tensors="pt")["pixel_values"][0]

    def _tokens(self, phrases: Sequence[str]) -> torch.Tensor:
        # SigLIP pools the last position, so it needs the full padding that it was trained with.
        length = self.model.config.text_config.max_position_embeddings
        return self._tokenizer(
            list(phrases),
            padding="max_length",
            max_length=length,
            truncation=True,
            return_tensors="pt",
        )["input_ids"]

    def _embed_pixels(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model.get_image_features(pixel_values=pixels).pooler_output

    def _embed_tokens(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model.get_text_features(input_ids=tokens).pooler_output

    def embed_patches(self, pixels: torch.Tensor) -> torch.Tensor | None:
        vision = self.model.vision_model
        if not hasattr(vision, "head"):  # CLIP's patches are known to point at the background.
            return None
        return vision.head(vision(pixels).last_hidden_state[0][:, None])

    def _crops(self) -> bool:
        return bool(getattr(self._image_processor, "do_center_crop", False))

    def _settings(self) -> str:
        config = self.model.config
        activations = config.vision_config.hidden_act, config.text_config.hidden_act
        return f"{activations} {self._image_processor.to_json_string()}"
