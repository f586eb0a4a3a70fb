"""Loading a transformers model, and putting a prompt in the form that it was tuned on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import logging

from hybridcbm.errors import HybridCBMError, first_line


@dataclass(frozen=True)
class Network:
    """`processor` is None unless the model takes pictures."""

    model: Any
    tokenizer: Any
    processor: Any

    @classmethod
    def load(cls, name: str) -> "Network":
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            return cls._load(name)
        except Exception as error:  # The Hub client and the loaders share no narrower type.
            raise HybridCBMError(
                f"Cannot load the language model {name}: {first_line(error)}. Give a Hub id or a "
                "folder with safetensors weights, or name the server that runs it."
            ) from error

    @classmethod
    def _load(cls, name: str) -> "Network":
        if (Path(name).is_absolute() or name.startswith(".")) and not Path(name).is_dir():
            raise HybridCBMError("there is no such folder")
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind: Any = transformers.AutoModelForCausalLM
        processor = None
        if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            kind = transformers.AutoModelForImageTextToText
            processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
            if config.is_encoder_decoder or not getattr(processor, "chat_template", None):
                raise HybridCBMError("it takes pictures, but is not a chat model")
            # Tiles would cost up to 17 times as much.
            if hasattr(processor.image_processor, "do_image_splitting"):
                processor.image_processor.do_image_splitting = False
        elif config.is_encoder_decoder:
            kind = transformers.AutoModelForSeq2SeqLM
        on_gpu = torch.cuda.is_available()
        model, report = kind.from_pretrained(
            name,
            use_safetensors=True,
            trust_remote_code=False,
            dtype="auto" if on_gpu else torch.float32,
            output_loading_info=True,
        )
        if missing := sorted(report["missing_keys"]):
            raise HybridCBMError(f"its file lacks {len(missing)} weights, such as {missing[0]}")
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        tokenizer.padding_side = "right" if config.is_encoder_decoder else "left"
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return cls(model.to("cuda" if on_gpu else "cpu").eval(), tokenizer, processor)

    @property
    def is_encoder_decoder(self) -> bool:
        return bool(self.model.config.is_encoder_decoder)

    def render(self, prompt: str, with_picture: bool = False) -> str:
        if self.processor is None and not self.tokenizer.chat_template:
            return prompt if self.is_encoder_decoder else f"Question: {prompt}\nAnswer:"
        parts = [{"type": "image"}] * with_picture + [{"type": "text", "text": prompt}]
        message = {"role": "user", "content": prompt if self.processor is None else parts}
        return (self.processor or self.tokenizer).apply_chat_template(
            [message], add_generation_prompt=True, tokenize=False, enable_thinking=False
        )

    def inputs(self, texts: list[str], picture: Any) -> Any:
        """A padded batch of rendered prompts, each about the picture if there is one."""
        if picture is None:
            return self.tokenize(texts, padding=True, return_tensors="pt")
        shown = {"text": texts, "images": [[picture]] * len(texts), "padding_side": "left"}
        batch = self.processor(**shown, padding=True, add_special_tokens=False, return_tensors="pt")
        return batch.to(self.model.dtype)

    def tokenize(self, texts: list[str], **options: Any) -> Any:
        # A chat template has written the special tokens already.
        is_plain = self.processor is None and not self.tokenizer.chat_template
        return self.tokenizer(
            texts, add_special_tokens=is_plain, return_token_type_ids=False, **options
        )
