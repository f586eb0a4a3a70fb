"""Training a translator from corpus files."""

import heapq
import logging
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import Phrases, unit
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.language.translator.corpus import CorpusReader
from hybridcbm.language.translator.model import Translator
from hybridcbm.language.translator.network import END, MOST_TOKENS, PrefixDecoder, Shape
from hybridcbm.language.translator.presets import Preset
from hybridcbm.language.translator.spelling import Phrasing
from hybridcbm.language.translator.store import Row, Table, Texts
from hybridcbm.language.translator.task import TranslatorTask
from hybridcbm.runtime.files import locked
from hybridcbm.runtime.processes import Processes, Runtime
from hybridcbm.runtime.progress import Progress
from hybridcbm.runtime.training_loop import RESUME, Run, train

log = logging.getLogger(__name__)
_MEMORY_PHRASES, _SHORT_WORDS = 9000, 7


@dataclass(frozen=True)
class TranslatorJob:
    corpus: list[Path]
    draft_corpus: list[Path]
    pictures: Path | None
    preset: Preset
    held_out: float
    seed: int
    out: Path

    @property
    def workspace(self) -> Path:
        """Holds the prepared corpus and the resume state, until the translator is saved."""
        return self.out / ".translator-work"


def train_translator(
    job: TranslatorJob, load: Callable[[], Encoder], processes: Processes, progress: Progress
) -> Translator:
    """Train and save. With several machines, `job.out` must be on a disk that they share."""
    with ExitStack() as stack:
        processes.on_main(lambda: _claim(job, stack))
        return _train(job, load, processes, progress)


def _claim(job: TranslatorJob, stack: ExitStack) -> None:
    """Two runs in one workspace would mix their examples."""
    # Not the workspace itself, which each save of the resume state locks.
    claim = job.workspace / "claim"
    with _writing_to(job.workspace):
        claim.mkdir(parents=True, exist_ok=True)
    refusal = f"Another run is training a translator into {job.out}. Choose another --out."
    stack.enter_context(locked(claim, refusal=refusal))


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise HybridCBMError(f"Cannot write to {folder}: {first_line(error)}.") from error


def _train(
    job: TranslatorJob, load: Callable[[], Encoder], processes: Processes, progress: Progress
) -> Translator:
    texts = processes.on_main(lambda: _read(job))
    embedder = Embedder(processes.each_locally(load), processes)
    tokenizer = processes.on_main(lambda: _train_tokenizer(texts, job.preset.vocabulary))
    space = embedder.encoder.space
    vectors = Table(job.workspace / "vectors", np.float16, space.width)
    tokens = Table(job.workspace / "tokens", np.uint16, MOST_TOKENS)
    _encode(texts, embedder, tokenizer, (vectors, tokens), progress)
    held_out = np.fromiter((row.held_out for row in texts), bool)
    log.info("%d examples, of which %d are held out by head noun.", len(held_out), held_out.sum())

    preset = job.preset
    shape = Shape(
        space.width, tokenizer.get_vocab_size(), preset.layers, preset.width, preset.heads
    )
    torch.manual_seed(job.seed)
    decoder = PrefixDecoder(shape).to(processes.device)
    task = TranslatorTask(decoder, preset, vectors, tokens, held_out, job.seed)
    key = f"{texts.digest()} {embedder.encoder.fingerprint} {preset} {job.seed}"
    run = Run(len(task.rows), preset.batch_size, preset.epochs, job.seed, key)
    train(task, run, Runtime(progress, processes, task.device, job.workspace))

    report = {
        "examples": len(task.rows),
        "pictures": sum(bool(row.picture) for row in texts),
        "held_out_examples": int(held_out.sum()),
        "held_out_share": job.held_out,
        "held_out_loss": task.held_out_loss(),
        "seed": job.seed,
    }
    phrasing = Phrasing.of(row.text for row in texts if not row.held_out)
    translator = Translator(
        space, shape, task.weights(), tokenizer, phrasing, _memory(texts, vectors), report
    )
    processes.each(lambda: None)  # Nobody may still be reading when the workspace goes.
    processes.on_main(lambda: _save(translator, job))
    return translator


def _read(job: TranslatorJob) -> Texts:
    sources = [(path, False) for path in job.corpus] + [(path, True) for path in job.draft_corpus]
    for name in ("vectors", "tokens"):  # Rebuilt from the cache, which knows when they are stale.
        (job.workspace / name).unlink(missing_ok=True)
    try:
        with _writing_to(job.workspace):
            reader = CorpusReader(job.pictures)
            return Texts.build(job.workspace / "texts", sources, reader, job.held_out, job.seed)
    except ValueError:
        if not RESUME.is_in(job.workspace):
            shutil.rmtree(job.workspace)
        raise


def _save(translator: Translator, job: TranslatorJob) -> None:
    translator.save_pretrained(job.out)
    RESUME.remove(job.workspace)  # Its manifest goes first: a kill must not leave half a state.
    shutil.rmtree(job.workspace)


def _train_tokenizer(texts: Texts, size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator((row.text for row in texts if not row.held_out), trainer)
    return tokenizer


def _encode(
    texts: Texts,
    embedder: Embedder,
    tokenizer: Tokenizer,
    tables: tuple[Table, Table],
    progress: Progress,
) -> None:
    done, total = 0, len(texts)
    for chunk in texts.chunks():
        vectors = np.empty((len(chunk), embedder.encoder.space.width), np.float32)
        for has_picture in (True, False):
            if rows := [at for at, row in enumerate(chunk) if bool(row.picture) == has_picture]:

                def report(
                    _: str, share: int, of: int, start: int = done, size: int = len(rows)
                ) -> None:
                    progress("Embedding the corpus", start + size * share // max(of, 1), total)

                worker = replace(embedder, progress=report)
                if has_picture:
                    vectors[rows] = worker.pictures([Path(chunk[row].picture) for row in rows])
                else:
                    vectors[rows] = worker.phrases([chunk[row].text for row in rows])
                done += len(rows)
        # The others wait for this, and so learn of a full disk.
        embedder.processes.on_main(partial(_append, tables, vectors, tokenizer, chunk))


def _append(
    tables: tuple[Table, Table], vectors: np.ndarray, tokenizer: Tokenizer, chunk: list[Row]
) -> None:
    with _writing_to(tables[0].path.parent):
        tables[0].append(unit(vectors))
        tables[1].append(_tokenize(tokenizer, chunk))


def _tokenize(tokenizer: Tokenizer, chunk: list[Row]) -> np.ndarray:
    tokens = np.full((len(chunk), MOST_TOKENS), END)
    for row, encoding in zip(tokens, tokenizer.encode_batch([r.text for r in chunk]), strict=True):
        ids = [token for token in encoding.ids if token != END][:MOST_TOKENS]
        row[: len(ids)] = ids
    return tokens


def _memory(texts: Texts, vectors: Table) -> Phrases:
    """A fixed sample of the training phrases, short ones first. The draft corpus has no part."""
    eligible = (
        (len(row.text.split()) > _SHORT_WORDS, zlib.crc32(row.text.encode()), index, row.text)
        for index, row in enumerate(texts)
        if not (row.picture or row.draft or row.held_out)
    )
    kept = sorted(entry[2:] for entry in heapq.nsmallest(_MEMORY_PHRASES, eligible))
    rows = np.array([index for index, _ in kept], int)
    return Phrases.open_to_all([text for _, text in kept], vectors[rows])
