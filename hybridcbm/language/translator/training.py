"""Training a translator from corpus files, in any number of processes, with flat memory."""

import hashlib
import heapq
import logging
import math
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor

from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import Phrases, unit
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.language.translator.corpus import Corpus, Row
from hybridcbm.language.translator.decoder import END, MOST_TOKENS, Phrasing, PrefixDecoder, Shape
from hybridcbm.language.translator.model import Translator
from hybridcbm.language.translator.presets import Preset
from hybridcbm.runtime.files import locked
from hybridcbm.runtime.processes import Processes, Runtime
from hybridcbm.runtime.progress import Progress
from hybridcbm.runtime.training_loop import RESUME, Run, Task, train

log = logging.getLogger(__name__)
_EXAMPLES_A_PART = 8192


@dataclass(frozen=True)
class TranslatorJob:
    corpus: list[Path]
    draft_corpus: list[Path]
    pictures: Path | None
    preset: Preset
    held_out: float
    seed: int
    out: Path


def train_translator(
    job: TranslatorJob, load: Callable[[], Encoder], processes: Processes, progress: Progress
) -> Translator:
    """The trained translator, saved in `job.out`. Several machines must share that folder."""
    # It holds the prepared corpus and the resume state, until the translator is saved.
    workspace, preset = job.out / ".translator-work", job.preset
    with ExitStack() as claim:
        corpus = processes.on_main(lambda: _read_corpus(job, workspace, claim))
        embedder = Embedder(processes.each_locally(load), processes, progress)
        tokenizer = processes.on_main(lambda: _train_tokenizer(corpus, preset.vocabulary))
        held_out = np.fromiter((row.held_out for row in corpus), bool)
        log.info("%d examples, of which %d are held out.", len(held_out), held_out.sum())

        space, rows, digest = embedder.encoder.space, iter(corpus), hashlib.sha256()
        examples = _Examples(workspace / "examples", space.width)
        parts = math.ceil(len(held_out) / _EXAMPLES_A_PART)
        for part, chunk in enumerate(iter(lambda: list(islice(rows, _EXAMPLES_A_PART)), []), 1):
            digest.update("".join(map(repr, chunk)).encode())
            vectors = _embed(chunk, embedder, f"Embedding the corpus, part {part} of {parts}")
            # The others wait for this, and so learn of a full disk.
            processes.on_main(partial(examples.append, vectors, chunk, tokenizer))

        torch.manual_seed(job.seed)
        vocabulary = tokenizer.get_vocab_size()
        shape = Shape(space.width, vocabulary, preset.layers, preset.width, preset.heads)
        decoder = PrefixDecoder(shape).to(processes.device)
        task = TranslatorTask(decoder, job, examples, np.flatnonzero(~held_out))
        key = f"{digest.hexdigest()} {embedder.encoder.fingerprint} {preset} {job.seed}"
        run = Run(len(task.rows), preset.batch_size, preset.epochs, job.seed, key)
        train(task, run, Runtime(progress, processes, processes.device, workspace))

        report = {
            "examples": len(task.rows),
            "pictures": sum(bool(row.picture) for row in corpus),
            "held_out_share": job.held_out,
            "held_out_loss": task.mean_loss(np.flatnonzero(held_out)),
            "seed": job.seed,
        }
        phrasing, memory = Phrasing.of(corpus.training_texts()), _memory(corpus, examples)
        translator = Translator(space, shape, task.weights(), tokenizer, phrasing, memory, report)
        processes.each(lambda: None)  # Nobody may still be reading when the workspace goes.
        processes.on_main(lambda: _save(translator, job.out, workspace))
    return translator


def _read_corpus(job: TranslatorJob, workspace: Path, claim: ExitStack) -> Corpus:
    """The corpus, in a workspace that no other run can use until the `claim` is closed."""
    corpus = Corpus(workspace / "texts")
    sources = [(path, False) for path in job.corpus] + [(path, True) for path in job.draft_corpus]
    refusal = f"Another run is training a translator into {job.out}. Choose another --out."
    with _writing_to(workspace):
        # Not the workspace itself, which each save of the resume state locks.
        (workspace / "claim").mkdir(parents=True, exist_ok=True)
        claim.enter_context(locked(workspace / "claim", refusal=refusal))
    # They are made again from the cache, which knows when they are stale.
    (workspace / "examples").unlink(missing_ok=True)
    try:
        with _writing_to(workspace):
            corpus.write(sources, job.pictures, job.held_out, job.seed)
    except ValueError:
        if not RESUME.is_in(workspace):
            shutil.rmtree(workspace)
        raise
    return corpus


def _save(translator: Translator, out: Path, workspace: Path) -> None:
    translator.save_pretrained(out)
    RESUME.remove(workspace)  # Its manifest goes first: a kill must not leave half a state.
    shutil.rmtree(workspace)


@contextmanager
def _writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise HybridCBMError(f"Cannot write to {path}: {first_line(error)}.") from error


def _train_tokenizer(corpus: Corpus, size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus.training_texts(), trainer)
    return tokenizer


def _embed(rows: list[Row], embedder: Embedder, stage: str) -> np.ndarray:
    """Each row's unit embedding: of its picture if it has one, and else of its text."""
    vectors = embedder.phrases([row.text for row in rows], stage)
    if pictures := {at: Path(row.picture) for at, row in enumerate(rows) if row.picture}:
        vectors[list(pictures)] = embedder.pictures(list(pictures.values()), f"{stage}: pictures")
    return unit(vectors)


def _memory(corpus: Corpus, examples: "_Examples") -> Phrases:
    """A fixed sample of 9,000 training phrases, short ones first. The draft corpus has no part."""
    eligible = (
        (len(row.text.split()) > 7, zlib.crc32(row.text.encode()), index, row.text)
        for index, row in enumerate(corpus)
        if not (row.picture or row.draft or row.held_out)
    )
    texts = dict(sorted(entry[2:] for entry in heapq.nsmallest(9000, eligible)))
    return Phrases.open_to_all(list(texts.values()), examples[list(texts)]["vector"].copy())


class _Examples:
    """A file with each example's "vector" and "tokens"."""

    def __init__(self, path: Path, width: int) -> None:
        self._path = path
        self._dtype = np.dtype([("vector", "f2", width), ("tokens", "u2", MOST_TOKENS)])

    def append(self, vectors: np.ndarray, rows: list[Row], tokenizer: Tokenizer) -> None:
        records = np.full(len(rows), END, self._dtype)
        records["vector"] = vectors
        for tokens, row in zip(records["tokens"], rows, strict=True):
            ids = [token for token in tokenizer.encode(row.text).ids if token != END][:MOST_TOKENS]
            tokens[: len(ids)] = ids
        with _writing_to(self._path), self._path.open("ab") as file:
            file.write(records.tobytes())

    def __getitem__(self, rows: np.ndarray | list[int]) -> np.ndarray:
        """Those records. The file is mapped afresh, so that pages read earlier are let go."""
        return np.array(np.memmap(self._path, self._dtype, "r")[rows])


class TranslatorTask(Task):
    """What the training loop runs to train the decoder on these `rows` of the examples."""

    stage = "Training the translator"
    advice_on_nan = "Try again without mixed precision."
    clip_norm = 1.0

    def __init__(
        self, decoder: PrefixDecoder, job: TranslatorJob, examples: _Examples, rows: np.ndarray
    ) -> None:
        super().__init__()
        self.decoder, self.job, self.examples, self.rows = decoder, job, examples, rows
        self._start_from(*self._read(self._sample(rows, 100_000)))

    @torch.no_grad()
    def _start_from(self, vectors: Tensor, tokens: Tensor) -> None:
        """Whiten the embeddings, and start each token at the mean of the phrases that hold it.

        The prefix then points at its own words from the first step, which saves many epochs.
        """
        shape, prefix = self.decoder.shape, self.decoder.prefix
        self.mean = vectors.mean(0)
        vectors -= self.mean
        variances, axes = torch.linalg.eigh(vectors.T @ vectors / len(vectors))
        self.spread = variances.mean().clamp(min=1e-12).sqrt()
        # Symmetric, so that it does not depend on the signs that eigh happens to choose. The
        # factor brings it to the size of GPT-2's token embeddings.
        self.whitening = 0.06 * axes * (variances.clamp(min=0) + self.spread**2).rsqrt() @ axes.T
        leading = axes[:, -shape.width :]
        mixer = torch.nn.init.orthogonal_(torch.empty(prefix.weight.shape)).to(leading)
        start = torch.linalg.svd(mixer @ leading, full_matrices=False)
        prefix.weight.copy_(start.U @ start.Vh @ leading.T)
        prefix.bias.zero_()
        sums = vectors.new_zeros(shape.vocabulary, shape.embedding_width)
        for column in tokens.T:
            sums.index_add_(0, column, vectors)
        sums[END] = 0
        words = F.normalize(prefix(sums @ self.whitening))
        self.decoder.gpt2.transformer.wte.weight.mul_(0.3).add_(0.04 * shape.width**0.5 * words)

    def _sample(self, rows: np.ndarray, most: int) -> np.ndarray:
        return np.sort(np.random.default_rng(self.job.seed).permutation(rows)[:most])

    def _read(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        records, device = self.examples[rows], self.decoder.prefix.weight.device
        vectors, tokens = records["vector"].astype(np.float32), records["tokens"].astype(np.int64)
        return torch.from_numpy(vectors).to(device), torch.from_numpy(tokens).to(device)

    def _losses(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        prefixes = self.decoder.prefix((vectors - self.mean) @ self.whitening)
        return self.decoder.losses(prefixes, tokens)

    def forward(self, rows: np.ndarray, step: int) -> Tensor:
        vectors, tokens = self._read(self.rows[rows])
        # Noise readies the decoder for vectors off the corpus. It is seeded by the row, so that it
        # does not matter which process has that.
        generators = (np.random.default_rng([self.job.seed, step, row]) for row in rows)
        noise = np.array([rng.normal(size=len(self.mean)) for rng in generators])
        return self._losses(vectors + 0.35 * self.spread * vectors.new_tensor(noise), tokens).mean()

    def batches(self, rows: np.ndarray, size: int) -> list[np.ndarray]:
        """Shuffled batches, each of phrases of like length, so that little of it is padding."""
        batches = []
        for group in super().batches(rows, 16 * size):
            lengths = np.count_nonzero(self.examples[self.rows[group]]["tokens"], 1)
            batches += super().batches(group[np.argsort(lengths, kind="stable")], size)
        np.random.default_rng(rows[:8]).shuffle(batches)
        return batches

    def optimizer(self) -> torch.optim.Optimizer:
        rate = self.job.preset.learning_rate
        return torch.optim.AdamW(
            self.parameters(), rate, (0.9, 0.98), weight_decay=0.05, fused=True
        )

    def rate_factor(self, done: float) -> float:
        """A warm-up over 3% of the steps, and a decay over their second half."""
        return min(0.05 + done / 0.03, 1, 2 * (1 - done))

    def validate(self) -> float:
        # The last epoch is kept: the loss on unseen head nouns rises as the known ones are learnt.
        return math.nan

    @torch.no_grad()
    def mean_loss(self, rows: np.ndarray) -> float | None:
        """The loss a token on a sample of these examples, if there are any."""
        batches = super().batches(self._sample(rows, 2000), 256)
        losses = [self._losses(*self._read(batch)) for batch in batches]
        return float(torch.cat(losses).mean()) if losses else None

    @torch.no_grad()
    def weights(self) -> dict[str, np.ndarray]:
        """The decoder's weights in float16, with the whitening folded into the prefix map."""
        weights: dict[str, Tensor] = dict(self.decoder.named_parameters())
        weights["prefix.weight"] = folded = self.decoder.prefix.weight @ self.whitening
        weights["prefix.bias"] = self.decoder.prefix.bias - folded @ self.mean
        return {name: value.half().cpu().numpy() for name, value in weights.items()}
