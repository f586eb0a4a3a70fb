"""A stand-in for SigLIP's text tower that is several times cheaper.

SigLIP pads every phrase to 64 tokens, but only a few padding positions do any work: they read
the phrase and pass it on to the last one. The draft computes the words and those readers, and
gives all other positions their mean keys and values.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from hybridcbm.encoders.transformers_encoder import TransformersEncoder
from hybridcbm.errors import HybridCBMError

_CALIBRATION_ROWS = 16
_CALIBRATION_TEXT = (
    "long red wings on a wooden door near a bowl of soup with shiny black fur and round petals "
    "small striped truck in the street pale face under a white boat green shell chair with cake "
    "snowy mountain blue shirt curved tail clock tower yellow apple metal keyboard silver fish "
    "brown roof cloudy sky dog running glass bottle dark leaves"
)
# Takes a layer's index, 0 for keys or 1 for values, and the live ones; returns all to attend to.
Context = Callable[[int, int, torch.Tensor], torch.Tensor]


class _Plan(NamedTuple):
    live: torch.Tensor
    frozen: dict[tuple[int, int], torch.Tensor]


class DraftEncoder(TransformersEncoder):
    def __init__(self, exact: object) -> None:
        if not isinstance(exact, TransformersEncoder) or exact.model.config.model_type != "siglip":
            raise HybridCBMError("--draft-corpus needs a SigLIP encoder. Use --corpus instead.")
        vars(self).update(vars(exact), space=exact.space, fingerprint=f"draft1-{exact.fingerprint}")
        self._tower: Any = exact.model.text_model
        self._plans: dict[int, _Plan] = {}

    @property
    def batch_size(self) -> int:
        return 256

    def _embed_tokens(self, tokens: torch.Tensor) -> torch.Tensor:
        tokens = tokens.to(self.device)
        lengths = (tokens != self._tokenizer.pad_token_id).sum(1)
        vectors = torch.empty(len(tokens), self.space.width, device=self.device)
        for length in lengths.unique().tolist():
            vectors[lengths == length] = self._embed_alike(tokens[lengths == length], length)
        return vectors

    def _embed_alike(self, tokens: torch.Tensor, length: int) -> torch.Tensor:
        if length not in self._plans:
            with torch.inference_mode(False):
                self._plans[length] = self._calibrate(length)
        plan = self._plans[length]

        def fill(layer: int, kind: int, live: torch.Tensor) -> torch.Tensor:
            return torch.cat([live, plan.frozen[layer, kind].expand(len(live), -1, -1, -1)], dim=2)

        return self._run(tokens, plan.live, fill)

    def _calibrate(self, length: int) -> _Plan:
        """Find the positions whose freezing would hurt most. They differ with the length."""
        words = self._tokens([_CALIBRATION_TEXT])[0].to(self.device)
        everywhere = torch.arange(len(words), device=self.device)
        words = words[words != self._tokenizer.pad_token_id]
        starts = 3 * torch.arange(_CALIBRATION_ROWS, device=self.device)
        tokens = words[(starts[:, None] + everywhere) % len(words)]
        tokens[:, length:] = self._tokenizer.pad_token_id
        means = {}

        def record(layer: int, kind: int, live: torch.Tensor) -> torch.Tensor:
            means[layer, kind] = live.mean(0)
            return live

        def fade(layer: int, kind: int, live: torch.Tensor) -> torch.Tensor:
            return torch.lerp(means[layer, kind], live, gates[:, None])

        exact = self._run(tokens, everywhere, record)
        gates = torch.where(everywhere < length, 1.0, 0.85).requires_grad_()
        with torch.enable_grad():
            agreement = F.cosine_similarity(self._run(tokens, everywhere, fade), exact).sum()
        (gain,) = torch.autograd.grad(agreement, gates)
        gain[:length] = gain[-1] = torch.inf
        ranked = gain.argsort(descending=True)
        count = length + 3 + 2 * length  # The words, and more readers for a longer phrase.
        live, rest = ranked[:count], ranked[count:]
        return _Plan(live.sort().values, {key: mean[:, rest] for key, mean in means.items()})

    def _run(self, tokens: torch.Tensor, live: torch.Tensor, context: Context) -> torch.Tensor:
        embeddings, layers = self._tower.embeddings, self._tower.encoder.layers
        hidden = embeddings.token_embedding(tokens[:, live]) + embeddings.position_embedding(live)
        for index, layer in enumerate(layers):
            attention, normed = layer.self_attn, layer.layer_norm1(hidden)
            query, key, value = (
                project(normed).unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
                for project in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            if index == len(layers) - 1:  # Only the last position is pooled.
                query, hidden = query[:, :, -1:], hidden[:, -1:]
            mixed = F.scaled_dot_product_attention(
                query, context(index, 0, key), context(index, 1, value)
            )
            hidden = hidden + attention.out_proj(mixed.transpose(1, 2).flatten(2))
            hidden = hidden + layer.mlp(layer.layer_norm2(hidden))
        return self._tower.head(self._tower.final_layer_norm(hidden[:, -1]))
