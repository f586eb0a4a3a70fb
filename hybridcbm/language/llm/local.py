"""A transformers model on this machine: causal, sequence-to-sequence, or image-text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.language.llm.base import (
    INSTRUCTION,
    Batches,
    LanguageModel,
    picture_digest,
)
from hybridcbm.runtime.cache import Memo

NEW_TOKENS = 160
_BATCH = 16


@dataclass(frozen=True)
class Network:
    """A loaded model, and the form of its prompts. It has a `processor` if it takes pictures."""

    model: Any
    tokenizer: Any
    processor: Any

    @classmethod
    def load(cls, name: str) -> "Network":
        import transformers  # It takes seconds, and cached replies need none of it.

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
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
        """The prompt in the form that the model was tuned on."""
        if self.processor is None and not self.tokenizer.chat_template:
            return prompt if self.is_encoder_decoder else f"Question: {prompt}\nAnswer:"
        parts = [{"type": "image"}] * with_picture + [{"type": "text", "text": prompt}]
        message = {"role": "user", "content": prompt if self.processor is None else parts}
        return (self.processor or self.tokenizer).apply_chat_template(
            [message], add_generation_prompt=True, tokenize=False, enable_thinking=False
        )

    def inputs(self, texts: list[str], picture: Picture | None) -> Any:
        """A padded batch of rendered prompts, each about the picture if there is one."""
        if picture is None:
            return self.tokenize(texts, padding=True, return_tensors="pt").to(self.model.device)
        shown = {
            "text": texts,
            "images": [[load_picture(picture)]] * len(texts),
            "padding_side": "left",
        }
        batch = self.processor(**shown, padding=True, add_special_tokens=False, return_tensors="pt")
        return batch.to(self.model.device, self.model.dtype)

    def tokenize(self, texts: list[str], **options: Any) -> Any:
        # A chat template has written the special tokens already.
        is_plain = self.processor is None and not self.tokenizer.chat_template
        return self.tokenizer(
            texts, add_special_tokens=is_plain, return_token_type_ids=False, **options
        )


class LocalModel(LanguageModel):
    def __init__(self, name: str) -> None:
        # A folder's model can be replaced under the same name.
        files = sorted(Path(name).glob("*.safetensors")) if Path(name).is_dir() else []
        stamps = [[str(file.resolve()), file.stat().st_mtime_ns] for file in files]
        super().__init__(name, stamps or name)
        self._starts = Memo(12)

    @cached_property
    def _network(self) -> Network:
        try:
            return Network.load(self.name)
        except Exception as error:  # The Hub client and the loaders share no narrower type.
            raise HybridCBMError(
                f"Cannot load the language model {self.name}: {first_line(error)}. Give a Hub id "
                "or a folder with safetensors weights, or name the server that runs it."
            ) from error

    def _write(self, prompts: Sequence[str], seed: int, picture: Picture | None) -> Batches:
        network = self._able_to_see(picture)
        # A small model keeps to a JSON list only if its reply is begun for it.
        opening = "" if network.is_encoder_decoder else '["'
        for start in range(0, len(prompts), _BATCH):
            batch = prompts[start : start + _BATCH]
            with self._running(), torch.random.fork_rng():
                torch.manual_seed(seed)
                texts = [network.render(prompt, bool(picture)) + opening for prompt in batch]
                inputs = network.inputs(texts, picture)
                tokens = network.model.generate(
                    **inputs,
                    do_sample=True,
                    temperature=0.7,
                    top_p=0.9,
                    repetition_penalty=1.1,
                    max_new_tokens=NEW_TOKENS,
                    stop_strings="]",
                    tokenizer=network.tokenizer,
                    pad_token_id=network.tokenizer.pad_token_id,
                )
            new = tokens[:, 0 if network.is_encoder_decoder else inputs["input_ids"].shape[1] :]
            written = network.tokenizer.batch_decode(new, skip_special_tokens=True)
            yield {prompt: opening + text for prompt, text in zip(batch, written, strict=True)}

    def _answer(self, questions: Sequence[str], picture: Picture | None) -> Batches:
        for chances in self.chances(questions, picture):
            yield {question: _likeliest_reply(*odds) for question, odds in chances.items()}

    def chances(
        self, questions: Sequence[str], picture: Picture | None = None
    ) -> Iterator[dict[str, list[float]]]:
        """Batch by batch, the probabilities that each reply starts with yes, and with no."""
        network = self._able_to_see(picture)
        # Flan-T5 answers a bare question in one word, and once instructed says no to nearly all.
        lead = "" if network.is_encoder_decoder else INSTRUCTION
        texts = [network.render(lead + question, picture is not None) for question in questions]
        rows = dict(zip(questions, network.tokenize(texts)["input_ids"], strict=True))
        shared, cache = 0, None
        if not network.is_encoder_decoder:
            with self._running():
                shared, cache = self._shared_start(texts[0], list(rows.values()), picture)
        for batch in _of_equal_length(rows):
            with self._running():
                tails = [rows[question][shared:] for question in batch]
                odds = self._next_token(tails, cache).float().softmax(-1)
                sums = torch.stack([odds[:, ids].sum(1) for ids in self._yes_and_no], 1)
            yield dict(zip(batch, sums.tolist(), strict=True))

    def _able_to_see(self, picture: Picture | None) -> Network:
        if picture and self._network.processor is None:
            raise HybridCBMError(f"The language model {self.name} cannot look at pictures.")
        return self._network

    def _shared_start(
        self, text: str, rows: list[list[int]], picture: Picture | None
    ) -> tuple[int, Any]:
        """How many tokens all rows start with, and their keys and values, picture and all."""
        network, key = self._network, picture_digest(picture) if picture else None

        def first_pass() -> tuple[list[int], Any]:
            inputs = network.inputs([text], picture)
            output = network.model(**inputs, use_cache=True)
            return rows[0], output.cache

        first, cache = self._starts.get(key, first_pass)
        columns = list(zip(first, *rows, strict=False))[:-1]
        shared = next((i for i, column in enumerate(columns) if len(set(column)) > 1), len(columns))
        if not shared:
            return 0, None
        # The picture has swollen the start of the cache, so count back from its end.
        cache = deepcopy(cache)
        cache.crop(shared - len(first))
        return shared, cache

    def _next_token(self, rows: list[list[int]], cache: Any) -> torch.Tensor:
        model = self._network.model
        tokens = torch.tensor(rows, device=model.device)
        if self._network.is_encoder_decoder:
            start = torch.full_like(tokens[:, :1], model.generation_config.decoder_start_token_id)
            return model(input_ids=tokens, decoder_input_ids=start).logits[:, -1]
        if cache is not None:
            cache = deepcopy(cache)
            cache.batch_repeat_interleave(len(rows))
        return model(input_ids=tokens, cache=cache, logits_to_keep=1).logits[:, -1]

    @cached_property
    def _yes_and_no(self) -> list[list[int]]:
        def ids(word: str) -> list[int]:
            forms = [gap + form for gap in ("", " ") for form in (word, word.title(), word.upper())]
            spelled = self._network.tokenizer(forms, add_special_tokens=False)["input_ids"]
            return sorted({tokens[0] for tokens in spelled if len(tokens) == 1})

        return [ids("yes"), ids("no")]

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with torch.no_grad():
                yield
        except HybridCBMError:
            raise
        except (RuntimeError, ValueError, TypeError, IndexError, AttributeError) as error:
            raise HybridCBMError(
                f"The language model {self.name} failed: {first_line(error)}."
            ) from error


def _likeliest_reply(yes: float, no: float) -> str:
    return "neither" if yes + no < 0.5 else "yes" if yes > no else "no"


def _of_equal_length(rows: dict[str, list[int]]) -> Iterator[list[str]]:
    """Batches of questions that need no padding, which would cost as much as their own tokens."""
    by_length = defaultdict(list)
    for question, tokens in rows.items():
        by_length[len(tokens)].append(question)
    for alike in by_length.values():
        yield from (alike[start : start + _BATCH] for start in range(0, len(alike), _BATCH))
