"""Training a visitor's own model: from a zip of class folders, or from class names alone."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from hybridcbm.config import Config
from hybridcbm.data import vocabulary
from hybridcbm.data.candidates import Candidates
from hybridcbm.data.dataset import Dataset, Prepared
from hybridcbm.data.first_model import first_model
from hybridcbm.errors import HybridCBMError
from hybridcbm.features import Embedder
from hybridcbm.fitting import Fitter
from hybridcbm.images import UnreadablePicture, load_picture
from hybridcbm.inputs.class_files import typed_classes
from hybridcbm.inputs.classes import Class, classes_of, from_entries, shown_names
from hybridcbm.inputs.listing import Listing
from hybridcbm.inputs.source import DataSource
from hybridcbm.limits import require_at_most
from hybridcbm.records import TrainingData
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.library import Base
from hybridcbm.ui.server import Server
from hybridcbm.ui.visits import Visit

# A class that keeps this many suggestions is still held to their words.
_STILL_SUGGESTED = 8
_LONGEST_NAME = 200


@dataclass
class Lesson:
    """An uploaded zip. `path` is where the server put it, which no visitor should see."""

    path: Path
    listing: Listing
    classes: list[Class]
    notices: list[str] = field(default_factory=list)

    def counts(self) -> list[tuple[str, int]]:
        counts = Counter(example.code for example in self.listing.examples)
        return [(each.code, counts[each.code]) for each in self.classes]


def survey(server: Server, visit: Visit, job: Job, path: Path) -> Lesson:
    """Open every picture, so that the visitor knows what will be skipped before the long part."""
    visit.lesson, allowance = None, server.allowance
    if path.suffix.lower() != ".zip":
        raise HybridCBMError(f"{path} is not a zip.")
    with _noticing() as notices:
        listing = DataSource([str(path)]).read()
        require_at_most(len(listing.examples), allowance.pictures, "pictures", path)
        require_at_most(len(listing.codes()), allowance.classes, "classes", path)
        listed, listing.examples = listing.examples, []
        with server.lessons.turn(job):
            for done, example in enumerate(listed):
                job("Opening the pictures", done, len(listed))
                try:
                    load_picture(example.picture)
                    listing.examples.append(example)
                except UnreadablePicture as error:
                    listing.skip(example.picture, error.cause)
        if not listing.examples:
            raise HybridCBMError(
                "{} has no readable picture ({}: {}).".format(path, *listing.skipped[-1])
            )
        classes = Dataset.of(listing, classes_of(listing, None)).classes
    job.require_wanted()
    visit.lesson = Lesson(path, listing, classes, notices)
    return visit.lesson


def propose(server: Server, visit: Visit, job: Job, names: str) -> str:
    """One line a class, for the visitor to edit."""
    with server.lessons.turn(job):
        data = _prepare(server, visit, job, names, "")[0].data
    listed = data.candidates.membership(len(data.class_names))
    return "\n\n".join(
        f"{name}: " + "; ".join(t for t, own in zip(data.candidates.texts, row, strict=True) if own)
        for name, row in zip(data.class_names, listed, strict=True)
    )


def teach(
    server: Server, visit: Visit, job: Job, names: str, phrases: str
) -> tuple[list[tuple[str, str]], list[str]]:
    """Train, and go on with the new model. Returns the skipped files, and any notices."""
    base, config = visit.base, Config()
    with server.lessons.turn(job), _noticing() as notices:
        prepared, embedder = _prepare(server, visit, job, names, phrases)
    data = _still_suggested(prepared.data)
    if data.has_pictures:
        with server.fits.turn(job):
            model = Fitter(base.translator, job).fit(data, config)
    else:
        model = first_model(data, config, embedder)
    title = visit.lesson.path.stem if visit.lesson else "your classes"
    with visit.lock:
        job.require_wanted()
        visit.start_from(
            Base(title, model, base.translator, base.encoder, prepared.pictures["train"])
        )
    return list(prepared.skipped), notices


def _prepare(
    server: Server, visit: Visit, job: Job, names: str, phrases: str
) -> tuple[Prepared, Embedder]:
    lesson, allowance = visit.lesson, server.allowance
    typed = from_entries(typed_classes(names))
    require_at_most(len(typed), allowance.classes, "names", "The list of classes")
    require_at_most(
        max((len(c.name) for c in typed), default=0), _LONGEST_NAME, "letters", "A name"
    )
    if lesson is None:
        if not typed:
            raise HybridCBMError("Upload a zip of class folders, or type the classes' names.")
        listing, classes = Listing("The list of classes"), typed
    elif len(typed) == len(lesson.classes):
        pairs = zip(lesson.classes, typed, strict=True)
        listing, classes = lesson.listing, [replace(a, name=b.name, chosen=True) for a, b in pairs]
    else:
        raise HybridCBMError(
            f"The zip has {len(lesson.classes)} classes, and there are {len(typed)} names. Give "
            "one a line, in the order of the table."
        )
    candidates = _parsed(phrases, classes)
    count = sum(map(len, candidates.by_code.values()))
    require_at_most(count, allowance.phrases, "phrases", "The list of phrases")
    dataset = replace(Dataset.of(listing, classes), candidates=candidates)
    job("Waiting for the encoder", 0, 1)
    embedder = server.embedder(visit, job, vocabulary.embedded_ahead(visit.base.encoder.space))
    return dataset.embed(embedder, Config()), embedder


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


def _still_suggested(data: TrainingData) -> TrainingData:
    bundled = set(vocabulary.texts())
    is_bundled = [text in bundled for text in data.candidates.texts]
    counts = data.candidates.membership(len(data.class_names))[:, is_bundled].sum(1).tolist()
    return replace(data, suggested=tuple(k for k, n in enumerate(counts) if n >= _STILL_SUGGESTED))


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
