"""Training a visitor's own model: from a zip of class folders, or from class names alone."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from hybridcbm.concepts import vocabulary
from hybridcbm.concepts.candidates import Candidates
from hybridcbm.config import Config
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.readers.class_files import typed_classes
from hybridcbm.data.readers.classes import classes_of, from_entries
from hybridcbm.data.readers.listing import Listing, Skipped
from hybridcbm.data.readers.source import DataSource
from hybridcbm.data.survey import without_unreadable
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import require_at_most
from hybridcbm.model.classes import Class, shown_names
from hybridcbm.pipeline import Pipeline
from hybridcbm.runtime.processes import Runtime
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.library import LoadedModel
from hybridcbm.ui.server import Server
from hybridcbm.ui.visits import Upload, Visit

_LONGEST_NAME = 200


def survey(server: Server, visit: Visit, job: Job, path: Path) -> Upload:
    """Open every picture, so that the visitor knows what will be skipped before the long part."""
    visit.upload, quota = None, server.quota
    if path.suffix.lower() != ".zip":
        raise HybridCBMError(f"{path} is not a zip.")
    with _noticing() as notices:
        listing = DataSource([str(path)]).read()
        require_at_most(len(listing.examples), quota.pictures, "pictures", path)
        require_at_most(len(listing.codes()), quota.classes, "classes", path)
        with server.uploads.turn(job):
            listing = without_unreadable(listing, job)
        dataset = Dataset.of(listing, classes_of(listing, None), Config())
    job.require_wanted()
    visit.upload = Upload(path, dataset.listing, dataset.classes, dataset.summary, notices)
    return visit.upload


def propose(server: Server, visit: Visit, job: Job, names: str) -> str:
    """One line a class, for the visitor to edit."""
    with server.uploads.turn(job):
        dataset, pipeline = _open(server, visit, job, names, "")
        data = pipeline.prepare(dataset, Config())
    listed = data.candidates.membership(len(data.class_names))
    return "\n\n".join(
        f"{name}: " + "; ".join(t for t, own in zip(data.candidates.texts, row, strict=True) if own)
        for name, row in zip(data.class_names, listed, strict=True)
    )


def train(
    server: Server, visit: Visit, job: Job, names: str, phrases: str
) -> tuple[list[Skipped], list[str]]:
    """Train, and go on with the new model. Returns the skipped files, and any notices."""
    base, skipped = visit.base, list[Skipped]()
    with server.uploads.turn(job), _noticing() as notices:
        dataset, pipeline = _open(server, visit, job, names, phrases)
        pipeline = replace(pipeline, report_skipped=skipped.extend)
        model = pipeline.train(dataset, Config(), check_names=True)
    title = visit.upload.path.stem if visit.upload else "your classes"
    with visit.lock:
        job.require_wanted()
        visit.start_from(LoadedModel(title, model, base.translator, base.encoder))
    return skipped, notices


def _open(
    server: Server, visit: Visit, job: Job, names: str, phrases: str
) -> tuple[Dataset, Pipeline]:
    upload, quota = visit.upload, server.quota
    typed = from_entries(typed_classes(names))
    require_at_most(len(typed), quota.classes, "names", "The list of classes")
    require_at_most(
        max((len(c.name) for c in typed), default=0), _LONGEST_NAME, "letters", "A name"
    )
    if upload is None:
        if not typed:
            raise HybridCBMError("Upload a zip of class folders, or type the classes' names.")
        listing, classes = Listing("The list of classes"), typed
    elif len(typed) == len(upload.classes):
        pairs = zip(upload.classes, typed, strict=True)
        listing, classes = upload.listing, [replace(a, name=b.name, chosen=True) for a, b in pairs]
    else:
        raise HybridCBMError(
            f"The zip has {len(upload.classes)} classes, and there are {len(typed)} names. Give "
            "one a line, in the order of the table."
        )
    candidates = _parsed(phrases, classes)
    count = sum(map(len, candidates.by_code.values()))
    require_at_most(count, quota.phrases, "phrases", "The list of phrases")
    dataset = replace(Dataset.of(listing, classes, Config()), candidates=candidates)
    job("Waiting for the encoder", 0, 1)
    embedder = server.embedder(visit, job, vocabulary.embedded_ahead(visit.base.encoder.space))
    return dataset, Pipeline(visit.base.translator, Runtime(job), lambda: embedder)


def _parsed(text: str, classes: list[Class]) -> Candidates:
    """Lines of `class: phrase; phrase`. A name may hold a colon, so the longest that fits wins."""
    codes = dict(zip(shown_names(classes), (each.code for each in classes), strict=True))
    longest_first = sorted(codes, key=len, reverse=True)
    by_code: dict[str, list[str]] = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        name = next(
            (n for n in longest_first if line.casefold().startswith(f"{n}:".casefold())), None
        )
        if name:
            phrases = (" ".join(part.split()) for part in line[len(name) + 1 :].split(";"))
            by_code.setdefault(codes[name], []).extend(filter(None, phrases))
        elif line:
            raise HybridCBMError(
                f"Line {number} of the phrases does not start with a class's name and a colon: "
                f"{line[:40]!r}. After renaming classes, propose the phrases again."
            )
    return Candidates(by_code, [], {})


@contextmanager
def _noticing() -> Iterator[list[str]]:
    """Collect this thread's warnings, which the command line would print."""
    notices: list[str] = []
    thread, log = threading.get_ident(), logging.getLogger("hybridcbm")

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread:
                notices.append(record.getMessage())

    log.addHandler(handler := Collector(logging.WARNING))
    try:
        yield notices
    finally:
        log.removeHandler(handler)
