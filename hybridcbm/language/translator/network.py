"""GPT-2 as a prefix language model: its first input is a linear map of a unit embedding."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

END = 0
MOST_TOKENS = 20


@dataclass(frozen=True)
class Shape:
    embedding_width: int
    vocabulary: int
    layers: int
    width: int
    heads: int


class PrefixDecoder(torch.nn.Module):
    def __init__(self, shape: Shape) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__()
        self.shape = shape
        self.prefix = torch.nn.Linear(shape.embedding_width, shape.width)
        # Noise on the prefix does dropout's job, and is the same for any number of processes.
        config = GPT2Config(
            vocab_size=shape.vocabulary,
            n_positions=MOST_TOKENS + 1,
            n_embd=shape.width,
            n_layer=shape.layers,
            n_head=shape.heads,
            activation_function="gelu_pytorch_tanh",
            resid_pdrop=0.0,
            embd_pdrop=0.0,
            attn_pdrop=0.0,
            bos_token_id=END,
            eos_token_id=END,
        )
        self.gpt2 = GPT2LMHeadModel(config)

    def losses(self, prefixes: Tensor, tokens: Tensor) -> Tensor:
        """The supplement's Equation 10, one value a phrase. `tokens` are padded with END."""
        lengths = (tokens != END).sum(1) + 1
        tokens = F.pad(tokens, (0, 1), value=END)[:, : int(lengths.max())]
        inputs = torch.cat([prefixes[:, None], self.gpt2.transformer.wte(tokens[:, :-1])], 1)
        logits = self.gpt2(inputs_embeds=inputs, use_cache=False).logits.float()
        errors = F.cross_entropy(logits.flatten(0, 1), tokens.flatten(), reduction="none")
        counted = torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None]
        return (errors.view_as(tokens) * counted).sum(1) / lengths

    @torch.no_grad()
    def decode(
        self, unit_vectors: Tensor, beams: int, speller: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Token ids, `beams` rows for each vector, best first. One beam is greedy decoding."""
        prefixes = self.prefix(unit_vectors)[:, None]
        return self.gpt2.generate(
            inputs_embeds=prefixes,
            attention_mask=torch.ones(prefixes.shape[:2], dtype=torch.long, device=prefixes.device),
            max_new_tokens=MOST_TOKENS,
            pad_token_id=END,
            logits_processor=[speller],
            num_beams=beams,
            num_return_sequences=beams,
            do_sample=False,
        )
