"""A transformers model on this machine: causal, sequence-to-sequence, or image-text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from hybridcbm.budgets import A_GLANCE
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.language.llm.base import (
    INSTRUCTION,
    Batches,
    LanguageModel,
    PictureFile,
    picture_digest,
)
from hybridcbm.runtime.memo import Memo

if TYPE_CHECKING:
    from hybridcbm.language.llm.network import Network

NEW_TOKENS = 160
_BATCH = 16


class LocalModel(LanguageModel):
    def __init__(self, name: str) -> None:
        # A folder's model can be replaced under the same name.
        files = sorted(Path(name).glob("*.safetensors")) if Path(name).is_dir() else []
        stamps = [[str(file.resolve()), file.stat().st_mtime_ns] for file in files]
        super().__init__(name, stamps or name)
        self._starts = Memo(A_GLANCE)

    @cached_property
    def _network(self) -> "Network":
        # Importing transformers takes seconds, and cached replies need none of it.
        from hybridcbm.language.llm.network import Network

        return Network.load(self.name)

    def _write(self, prompts: Sequence[str], seed: int, picture: PictureFile | None) -> Batches:
        network = self._able_to_see(picture)
        for start in range(0, len(prompts), _BATCH):
            batch = prompts[start : start + _BATCH]
            with self._running(), torch.random.fork_rng():
                torch.manual_seed(seed)
                texts = [network.render(prompt, picture is not None) for prompt in batch]
                inputs = network.inputs(texts, load_picture(picture) if picture else None)
                tokens = network.model.generate(
                    **inputs.to(network.model.device),
                    do_sample=True,
                    temperature=0.7,
                    top_p=0.9,
                    repetition_penalty=1.1,
                    max_new_tokens=NEW_TOKENS,
                    pad_token_id=network.tokenizer.pad_token_id,
                )
            new = tokens[:, 0 if network.is_encoder_decoder else inputs["input_ids"].shape[1] :]
            written = network.tokenizer.batch_decode(new, skip_special_tokens=True)
            yield dict(zip(batch, written, strict=True))

    def _answer(self, questions: Sequence[str], picture: PictureFile | None) -> Batches:
        for chances in self.chances(questions, picture):
            yield {question: _likeliest_reply(yes, no) for question, (yes, no) in chances.items()}

    def chances(
        self, questions: Sequence[str], picture: PictureFile | None = None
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

    def _able_to_see(self, picture: PictureFile | None) -> "Network":
        if picture and self._network.processor is None:
            raise HybridCBMError(f"The language model {self.name} cannot look at pictures.")
        return self._network

    def _shared_start(
        self, text: str, rows: list[list[int]], picture: PictureFile | None
    ) -> tuple[int, Any]:
        """How many tokens all rows start with, and their keys and values, picture and all."""
        network, key = self._network, picture_digest(picture) if picture else None

        def first_pass() -> tuple[list[int], Any]:
            inputs = network.inputs([text], load_picture(picture) if picture else None)
            output = network.model(**inputs.to(network.model.device), use_cache=True)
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
    anything_else = 1 - yes - no
    if yes + no >= anything_else:
        return "yes" if yes > no else "no"
    return "neither"


def _of_equal_length(rows: dict[str, list[int]]) -> Iterator[list[str]]:
    """Such batches need no padding, which would cost as much as the questions' own tokens."""

    def length(question: str) -> int:
        return len(rows[question])

    for _, group in groupby(sorted(rows, key=length), length):
        alike = list(group)
        yield from (alike[start : start + _BATCH] for start in range(0, len(alike), _BATCH))
