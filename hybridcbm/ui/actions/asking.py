"""Asking about pictures: one at a time, or many for a table."""

import shutil
from collections.abc import Hashable
from functools import lru_cache, partial
from pathlib import Path
from typing import cast

from hybridcbm.budgets import PICTURES_SHOWN
from hybridcbm.data.readers.listing import Example, Skipped
from hybridcbm.data.readers.trees import is_zip, read_tree
from hybridcbm.encoders.pictures import Packed, Picture, UnreadablePicture
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import require_at_most
from hybridcbm.method.explanation import Opinion, explain
from hybridcbm.runtime.files import example_photos
from hybridcbm.runtime.memo import Memo
from hybridcbm.ui import figures
from hybridcbm.ui.examples import encoded_ahead
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.visit import Question, Visit
from hybridcbm.ui.workspace.album import RECENT, readable_content, safe_name
from hybridcbm.workbench.reports import explanations

NO_PICTURE = "none"
_opinions = Memo(RECENT)


def ask(visit: Visit, lot: Path) -> None:
    """Keep the uploaded pictures, and show the first. Several also give a table."""
    visit.view.focus.question = Question(NO_PICTURE)  # No earlier answer may stand for these.
    trees = list(map(read_tree, [lot, *sorted(filter(is_zip, lot.iterdir()))]))
    files = [file for tree in trees for file in (tree.pictures | tree.other_files).values()]
    files = [file for file in files if not (isinstance(file, Path) and is_zip(file))]
    require_at_most(len(files), visit.server.quota.pictures, "files", "The upload")
    if not files:
        raise HybridCBMError("The upload holds no picture.")
    if len(files) == 1:
        try:
            visit.view.focus.question = Question(f"own:{_keep(visit, files[0])}")
        finally:
            shutil.rmtree(lot, ignore_errors=True)
        _drop_older(visit)
        return
    job = Job("Explaining the pictures")

    def work() -> None:
        numbers, skipped = [], []
        try:
            for done, file in enumerate(files):
                job("Reading them", done, len(files))
                try:
                    numbers.append(_keep(visit, file))
                except UnreadablePicture as error:
                    skipped.append(Skipped(safe_name(str(file)), error.cause))
        finally:
            shutil.rmtree(lot, ignore_errors=True)
        visit.workspace.db.set("batch", {"pictures": numbers, "skipped": skipped})
        _drop_older(visit)
        if numbers and visit.view.focus.question.picture == NO_PICTURE:
            visit.view.focus.question = Question(f"own:{numbers[0]}")
        _make_table(visit, job)

    visit.start(job, work)


def explain_again(visit: Visit) -> None:
    job = Job("Explaining the pictures")
    visit.start(job, lambda: _make_table(visit, job))


def table(visit: Visit) -> list[list[object]] | None:
    """The rows for the latest pictures, with their header. None if another model made them."""
    version, rows = visit.workspace.result(visit.project.key, "table")
    return rows if version == _table_version(visit) else None


def close_table(visit: Visit) -> None:
    visit.workspace.db.set("batch", None)
    visit.workspace.db.write("DELETE FROM results WHERE kind = 'table'")
    _drop_older(visit)


def forget(visit: Visit) -> None:
    """Delete the picture that is on show, if it is one that the user asked about."""
    chosen = visit.view.focus.question.picture
    numbers = [number for number in visit.workspace.album.asked() if chosen == f"own:{number}"]
    visit.workspace.album.remove(numbers)
    if set(numbers) & set((visit.workspace.db.get("batch") or {}).get("pictures", ())):
        close_table(visit)
    visit.view.focus.question = Question()


def choices(visit: Visit) -> dict[str, Picture]:
    """The pictures on offer by token: the model's own, the examples, and the user's latest."""
    model, album = visit.model, visit.workspace.album
    own = {
        f"model:{id}": figures.files_of(model)[id] for id in figures.samples(model, PICTURES_SHOWN)
    }
    examples = {f"example:{path.name}": path for path in _examples(visit)}
    asked = {f"own:{n}": path for n, path in album.paths(album.asked()[:RECENT]).items()}
    return own | examples | asked


def picture_of(visit: Visit, token: str) -> Picture | None:
    kind, _, name = token.partition(":")
    if kind == "example":
        return next((path for path in visit.server.examples if path.name == name), None)
    if not name.removeprefix("-").isdecimal():
        return None
    if kind == "model":
        return figures.files_of(visit.model).get(int(name))
    return visit.workspace.album.paths([int(name)]).get(int(name))


def name_of(picture: Picture) -> str:
    return safe_name(str(picture))


def opinion_of(visit: Visit, picture: Picture) -> Opinion | None:
    """The checker's, if the app was started with one."""
    if (judge := visit.server.judge) is None:
        return None
    asked = _opinions.get(
        (judge, cast(Hashable, picture)), lambda: lru_cache(partial(judge.confirms, picture))
    )
    return lambda phrases: asked(tuple(phrases))


def _examples(visit: Visit) -> list[Path]:
    """The owner's. Of the bundled ones, those of the model's classes, or else a stranger."""
    model, examples = visit.model, visit.server.examples
    ahead, names = encoded_ahead(model.data.space), set(map(str.casefold, model.data.class_names))
    if not set(examples) & set(example_photos(of_all_models=True)):
        return examples
    fitting = [path for path in examples if path.stem in names]
    ahead = ahead if model.tiles == 1 else {}
    others = (path for path in ahead if path not in fitting and model.out_of_scope(ahead[path])[0])
    return fitting or list(others)[:1]


def _keep(visit: Visit, file: Path | Packed) -> int:
    content = readable_content(file, visit.server.quota.picture_bytes)
    if isinstance(file, Packed):
        visit.workspace.room()
    return visit.workspace.album.add(Example(file, ""), content, None)


def _drop_older(visit: Visit) -> None:
    """The latest of each picture stays, and so do all that the table lists."""
    album = visit.workspace.album
    latest: dict[str, int] = {}
    for number, entry in (entries := album.entries(album.asked())).items():
        latest.setdefault(entry.digest, number)
    batch = (visit.workspace.db.get("batch") or {}).get("pictures", ())
    if older := entries.keys() - {*list(latest.values())[:RECENT], *batch}:
        album.remove(older)


def _table_version(visit: Visit) -> str:
    return f"{visit.project.step.model} {visit.workspace.db.get('batch')}"


def _make_table(visit: Visit, job: Job) -> None:
    version, batch = _table_version(visit), visit.workspace.db.get("batch")
    if batch is None:
        return
    job.wait_until(lambda: not visit.encoder.is_loading, "Waiting for the encoder")
    paths, explained = visit.workspace.album.paths(batch["pictures"]), []
    for done, path in enumerate(paths.values()):
        job("", done, len(paths))
        sight = visit.server.sight(visit.model, path)
        explained.append((path.name, explain(sight, opinion=opinion_of(visit, path))))
    rows = list(explanations.rows(explained, [Skipped(*each) for each in batch["skipped"]]))
    visit.workspace.keep_result(job.project, "table", version, rows)
