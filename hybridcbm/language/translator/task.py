"""What the training loop runs to train the decoder."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import ROWS_AT_ONCE, SAMPLE
from hybridcbm.language.translator.network import END, PrefixDecoder
from hybridcbm.language.translator.presets import Preset
from hybridcbm.language.translator.store import Table
from hybridcbm.runtime.training_loop import Task

# Noise on the prefix, as a share of the embeddings' spread, readies it for vectors off the corpus.
_NOISE = 0.35
_WARM_UP = 0.03
_SORTED_BATCHES = 16
_MOST_SAMPLED = 100_000


class TranslatorTask(Task):
    stage = "Training the translator"
    advice_on_nan = "Try again without mixed precision."
    clip_norm = 1.0

    def __init__(
        self,
        decoder: PrefixDecoder,
        preset: Preset,
        vectors: Table,
        tokens: Table,
        held_out: np.ndarray,
        seed: int,
    ) -> None:
        super().__init__()
        self.decoder, self.preset, self.seed = decoder, preset, seed
        self.vectors, self.tokens = vectors, tokens
        self.rows = np.flatnonzero(~held_out)
        rng = np.random.default_rng(seed)
        self.held_out = np.sort(rng.permutation(np.flatnonzero(held_out))[:SAMPLE])
        self.device = decoder.prefix.weight.device
        sample = np.sort(rng.permutation(self.rows)[:_MOST_SAMPLED])
        self._start_from(np.array_split(sample, math.ceil(len(sample) / ROWS_AT_ONCE)))

    @torch.no_grad()
    def _start_from(self, chunks: list[np.ndarray]) -> None:
        """Whiten the embeddings, and start each token at the mean of the phrases that hold it.

        The prefix then points at its own words from the first step, which saves many epochs.
        """
        shape = self.decoder.shape
        count = sum(map(len, chunks))
        self.mean = torch.stack([self._read(rows)[0].sum(0) for rows in chunks]).sum(0) / count
        covariance = self.mean.new_zeros(shape.embedding_width, shape.embedding_width)
        sums = self.mean.new_zeros(shape.vocabulary, shape.embedding_width)
        for rows in chunks:
            vectors, tokens = self._read(rows)
            vectors -= self.mean
            covariance += vectors.T @ vectors / count
            for column in tokens.T:
                sums.index_add_(0, column[column != END], vectors[column != END])
        variances, axes = torch.linalg.eigh(covariance)
        self.spread = float(variances.mean().clamp(min=1e-12).sqrt())
        # Symmetric, so that it does not depend on the signs that eigh happens to choose.
        self.whitening = axes * (variances.clamp(min=0) + self.spread**2).rsqrt() @ axes.T
        leading = axes[:, -shape.width :]
        mixer = torch.nn.init.orthogonal_(torch.empty(shape.width, shape.embedding_width))
        start = torch.linalg.svd(mixer.to(self.device) @ leading, full_matrices=False)
        projection = start.U @ start.Vh @ leading.T
        self.decoder.prefix.weight.copy_(projection)
        self.decoder.prefix.bias.zero_()
        words = F.normalize(sums @ self.whitening @ projection.T, dim=1)
        embeddings = self.decoder.gpt2.transformer.wte.weight
        embeddings.copy_(0.3 * embeddings + 0.04 * shape.width**0.5 * words)

    def _read(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        vectors = torch.tensor(self.vectors[rows], device=self.device).float()
        return vectors, torch.tensor(self.tokens[rows], device=self.device).long()

    def _losses(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        # Scaled down to the size of GPT-2's token embeddings.
        whitened = 0.06 * (vectors - self.mean) @ self.whitening
        return self.decoder.losses(self.decoder.prefix(whitened), tokens)

    def forward(self, rows: np.ndarray, step: int) -> Tensor:
        vectors, tokens = self._read(self.rows[rows])
        # Seeded by the row, so that it does not matter which process has it.
        width = vectors.shape[1]
        noise = [np.random.default_rng([self.seed, step, row]).normal(size=width) for row in rows]
        vectors += _NOISE * self.spread * vectors.new_tensor(np.array(noise))
        return self._losses(vectors, tokens).mean()

    def batches(self, rows: np.ndarray, size: int) -> list[np.ndarray]:
        """Phrases of like length share a batch, so that little of it is padding."""
        batches = []
        for group in super().batches(rows, size * _SORTED_BATCHES):
            lengths = (self.tokens[self.rows[group]] != END).sum(1)
            batches += super().batches(group[np.argsort(lengths, kind="stable")], size)
        order = np.random.default_rng(rows[:8]).permutation(len(batches))
        return [batches[index] for index in order]

    def optimizer(self) -> torch.optim.Optimizer:
        rate = self.preset.learning_rate
        return torch.optim.AdamW(
            self.parameters(), rate, (0.9, 0.98), weight_decay=0.05, fused=True
        )

    def rate_factor(self, done: float) -> float:
        return min(0.05 + done / _WARM_UP, 1, 2 * (1 - done))

    def validate(self) -> float:
        # The last epoch is kept: the loss on unseen head nouns rises as the known ones are learnt.
        return math.nan

    @torch.no_grad()
    def held_out_loss(self) -> float | None:
        if len(self.held_out) == 0:
            return None
        batches = Task.batches(self, self.held_out, 256)
        return float(torch.cat([self._losses(*self._read(rows)) for rows in batches]).mean())

    @torch.no_grad()
    def weights(self) -> dict[str, np.ndarray]:
        """The decoder's weights in float16, with the whitening folded into the prefix map."""
        weights = dict(self.decoder.named_parameters())
        folded = 0.06 * self.decoder.prefix.weight @ self.whitening
        folded_weights = {
            "prefix.weight": folded,
            "prefix.bias": self.decoder.prefix.bias - folded @ self.mean,
        }
        return {
            name: value.half().cpu().numpy() for name, value in (weights | folded_weights).items()
        }
