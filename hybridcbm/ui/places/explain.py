"""Explain: one picture, what it is and why, beside the slider that retrains the model."""

from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import gradio as gr
import numpy as np

from hybridcbm.data.readers.listing import Example, Skipped
from hybridcbm.encoders.pictures import Packed, UnreadablePicture, data_url, load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import PICTURES_SHOWN, require_at_most
from hybridcbm.method import wording
from hybridcbm.method.boxes import over_the_whole
from hybridcbm.method.explanation import LEADING_REASONS, Evidence, Opinion, cut, explain
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.trained import Model
from hybridcbm.runtime import guard
from hybridcbm.runtime.cache import Memo
from hybridcbm.runtime.files import example_photos
from hybridcbm.ui import figures
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.library import mark_of
from hybridcbm.ui.parts import (
    Drawing,
    Files,
    camera,
    label_of,
    paged,
    panels,
    read_only_action,
    render,
    slider,
)
from hybridcbm.ui.places import downloads, fitting, uploads, weights
from hybridcbm.ui.visit import Question, Visit
from hybridcbm.ui.workspace.storage import readable_content, safe_name
from hybridcbm.workbench.reporting import explanation_rows

NO_PICTURE = "none"
_EXPLAINING = "Explaining the pictures"
# The reasons that get a row and a colour, and the user's latest pictures that stay on offer.
_ROWS, _RECENT = 8, 24
# Of an embedding's length: a usual spread of scores, for a model that holds no pictures.
_USUAL_SPREAD = 0.025
_opinions = Memo(_RECENT)


def lay_out() -> None:
    panels("batch_table")
    with gr.Row():
        with gr.Column(scale=5, min_width=300):
            panels("answer", "photo_frame", "examples")
            camera("camera")
            panels("several")
        with gr.Column(scale=6, min_width=300):
            panels("reason_list")
            slider("score", -5, 10, "What if it scored lower or higher?")
            panels("comparison")
        with gr.Column(scale=4, min_width=280):
            slider("ratio", 0, 1, "Dynamic ratio", "The share that is learned. Move it to retrain.")
            panels("curve", "class_weights")
            gr.Label(label="Likeliest classes", show_heading=False, elem_id="likeliest")


def draw(visit: Visit) -> Drawing:
    model, view, asked = visit.model, visit.view, visit.workspace.album.asked(visit.project.key)
    own = {f"own:{number}": path for number, path in asked.items()}
    offered = _examples(visit) | dict(list(own.items())[:_RECENT])
    picture = (offered | own).get(view.question.picture) or _held(model, view.question.picture)
    if picture is None and view.question.picture != NO_PICTURE:
        view.question = Question(next(iter(offered), ""))
        picture = offered.get(view.question.picture)
    reasons, trouble = None, ""
    try:
        reasons = Reasons(visit, picture) if picture else None
    except HybridCBMError as error:
        trouble = error.message
    label = reasons.why.class_index if reasons else label_of(model, view.question.of) or 0
    likeliest = (
        dict(reasons.why.top_classes[:4]) if reasons and not reasons.why.out_of_scope else {}
    )
    can_retrain = model.data.has_pictures and not visit.server.read_only
    score = reasons and reasons.opened_score
    return render(
        "explain",
        visit,
        offered=offered,
        picture=picture,
        reasons=reasons,
        trouble=trouble,
        bars=weights.bars(model, label, 8, reasons.colours if reasons else {}),
        tried=fitting.tried_ratios(visit) if can_retrain else [],
        batch=_batch(visit, asked),
        is_photo=lambda picture: not isinstance(picture, FeatureSet),
    ) | {
        "likeliest": gr.update(visible=bool(likeliest), value=likeliest or None),
        "ratio": gr.update(visible=can_retrain, value=visit.config.ratio),
        "score": gr.update(visible=score is not None, value=score or 0),
    }


class Reasons:
    """One picture's explanation, arranged for the page.

    `why` is under the user's suppositions. The `rows`, their order and their `colours` come from
    the `real` explanation, so that a what-if moves none of them.
    """

    def __init__(self, visit: Visit, picture: Any) -> None:
        self._visit, self._picture = visit, picture
        model, question = visit.model, visit.view.question
        self._sight = sight = visit.server.sight(model, picture)
        asked, versus = label_of(model, question.of), label_of(model, question.versus)
        label = int(model.head.logits(sight.scores[None]).argmax()) if asked is None else asked
        explained = partial(explain, sight, label=label, opinion=_opinion(visit, picture))
        self.real = explained(versus=(versus := None if versus == label else versus))
        what_if = {
            index: to if isinstance(to, bool) else to * self._spread(index)
            for index, id in enumerate(model.bank.ids)
            if (to := question.supposed.get(id)) is not None
        }
        self.why = explained(versus=versus, what_if=what_if) if what_if else self.real
        self.is_supposed, now = bool(what_if), {term.index: term for term in self.why.evidence}
        # A picture that is none of the classes has no reasons, unless a class is asked about.
        self.are_withheld = self.real.out_of_scope and asked is None
        terms = () if self.are_withheld else self.real.evidence
        leading = [term for at, term in enumerate(terms) if at < _ROWS or term.index in what_if]
        self.colours = {term.index: at for at, term in enumerate(leading[:_ROWS], 1)}
        self._image = None if isinstance(picture, FeatureSet) else load_picture(picture)
        self.rows = [self._row(term, now[term.index]) for term in leading]
        parts = (row for row in self.rows if row["here"] and not row["now"].concept.is_class_name)
        self.boxed = [row for row in parts if row["real"].contribution > 0][:LEADING_REASONS]
        self.opened = next(
            (row for row in self.rows if row["now"].concept.id == question.concept), None
        )
        term = self.opened and self.opened["now"]
        self.opened_score = term and round(term.score / self._spread(term.index), 1)

    def heat(self, index: int) -> str | None:
        """A veil for the picture, which is clear where this concept scores highest."""
        if self._image is None or np.ptp(grid := self._sight.heat(index)) == 0:
            return None
        grid = over_the_whole(grid, self._sight.frame)
        darkness = 170 * (grid.max() - grid) / np.ptp(grid)
        return figures.png_address(np.dstack([0 * darkness, darkness]))

    def change(self) -> dict[str, Any] | None:
        """What the project's last step did to this picture's answer and its leading reasons."""
        visit, step = self._visit, self._visit.project.step
        with suppress(HybridCBMError):  # There is no earlier step, or it has no model.
            before = visit.workspace.projects.step(visit.project.key, step.parent).model
            if before != step.model and not self.real.out_of_scope:
                old = explain(visit.server.sight(visit.model_called(before), self._picture))
                had, has = (
                    {t.concept.text for t in why.evidence[:_ROWS]}
                    for why in (old, explain(self._sight))
                )
                return {
                    "before": wording.answer(old),
                    "new": sorted(has - had),
                    "gone": sorted(had - has),
                }
        return None

    def _row(self, real: Evidence, now: Evidence) -> dict[str, Any]:
        """`here` is what the picture has in the reason's box."""
        visit, supposed = self._visit, self._visit.view.question.supposed.get(real.concept.id)
        seen = wording.sighting(now) if now.seen is not None else ""
        notes = (
            f"speaks for {self.why.versus}" if self.why.versus and now.weight < 0 else "",
            "counts against" if now.contribution < 0 else "",
            seen if supposed is None else "changed by you",
            wording.trust_note(now.concept),
        )
        return {
            "real": real,
            "now": now,
            "supposed": supposed,
            "notes": ", ".join(filter(None, notes)),
            "here": self._image
            and real.box
            and real.score > 0
            and data_url(cut(self._image, real.box)),
            "crops": figures.crop_addresses(visit.model, real.index, visit.encoder.ready),
        }

    def _spread(self, index: int) -> float:
        """The standard deviation of a concept's score, in which the page states scores."""
        if not (model := self._visit.model).data.has_pictures:
            return _USUAL_SPREAD * float(np.linalg.norm(self._sight.embedding))
        return max(float(figures.sample_scores(model, index)[0].std()), 1e-9)


def _examples(visit: Visit) -> dict[str, Any]:
    """By token, pictures that the model can answer: its own, and photos of its classes.

    With no such photo, they are held-out pictures of which it has only the embeddings.
    """
    model, names = visit.model, set(map(str.casefold, visit.model.data.class_names))
    others = {path for path in example_photos(of_all_models=True) if path.stem not in names}
    photos = {f"example:{path.name}": path for path in visit.server.examples if path not in others}
    ids, files = figures.typical_pictures(model), figures.files_of(model)
    ids = [id for id in ids if id in files] or ids * (not photos)
    return {f"model:{id}": _held(model, f"model:{id}") for id in ids[:PICTURES_SHOWN]} | photos


def _held(model: Model, token: str) -> Any:
    """The file of one of the model's own pictures, or else its embedding, or else None."""
    with suppress(ValueError):
        id = int(token.removeprefix("model:"))
        rows = (split.take(split.ids == id) for split in model.data.splits.values())
        return figures.files_of(model).get(id) or next(filter(len, rows), None)
    return None


def _opinion(visit: Visit, picture: Any) -> Opinion | None:
    """The checker's, if the app was started with one."""
    if (judge := visit.server.judge) is None or isinstance(picture, FeatureSet):
        return None
    ask = _opinions.get((judge, picture), lambda: lru_cache(partial(judge.confirms, picture)))
    return lambda phrases: ask(tuple(phrases))


@read_only_action
def look_at(visit: Visit, picture: str, of: str = "", versus: str = "", remark: str = "") -> None:
    visit.view.question = Question(picture, of, versus, remark)
    visit.view.go_to("explain")


@read_only_action
def compare(visit: Visit, of: str, versus: str) -> None:
    visit.view.question.of, visit.view.question.versus = of, versus


@read_only_action
def open_reason(visit: Visit, concept: str) -> None:
    visit.view.question.concept = concept


@read_only_action
def suppose(visit: Visit, concept: str, value: bool | float) -> None:
    """That it is there or not, or that it scores so many standard deviations over the mean."""
    visit.view.question.supposed |= {concept: value}


@read_only_action
def set_score(visit: Visit, value: float) -> None:
    suppose(visit, visit.view.question.concept, value)


@read_only_action
def reset(visit: Visit) -> None:
    visit.view.question.supposed = {}


@read_only_action
def ask(visit: Visit, files: Files) -> None:
    """Keep the uploaded pictures, and show the first. Several also give a table."""
    view, job = visit.view, Job(_EXPLAINING)
    view.question = Question(NO_PICTURE)  # No earlier answer may stand for these.
    upload = uploads.Upload(uploads.received(visit, files))
    found = [file for tree in upload.trees for file in (tree.pictures | tree.other_files).values()]
    require_at_most(len(found), visit.server.quota.pictures, "files", "The upload")
    job.project, album = visit.project.key, visit.workspace.album

    def keep(file: Any) -> int:
        content = readable_content(file, visit.server.quota.picture_bytes)
        if isinstance(file, Packed):  # A zip can be far larger inside.
            visit.workspace.room()
        number = album.add(Example(file, ""), content, asked_in=job.project)
        if view.question.picture == NO_PICTURE:
            view.question = Question(f"own:{number}")
        return number

    def work() -> None:
        numbers, skipped = [], list(upload.damaged)
        with upload:
            for done, file in enumerate(found):
                job("Reading them", done, len(found))
                try:
                    numbers.append(keep(file))
                except UnreadablePicture as error:
                    skipped.append(Skipped(safe_name(str(file)), error.cause))
        _make_table(visit, job, {"pictures": numbers, "skipped": skipped})

    visit.workspace.dismiss_notices(job.project)
    if len(found) == 1 and not upload.damaged:
        with upload:
            keep(found[0])
        _drop_older(visit)
    else:
        for earlier in _batch_jobs(visit):
            earlier.give_up_its_place()
        visit.start(job, work)


@read_only_action
def forget(visit: Visit, token: str) -> None:
    """Delete a picture that the user asked about. A table keeps its other rows."""
    album, key = visit.workspace.album, visit.project.key
    album.remove([number for number in album.asked(key) if token == f"own:{number}"])
    visit.workspace.dismiss_notices(key)


@read_only_action
def explain_again(visit: Visit) -> None:
    job, batch = Job(_EXPLAINING), visit.kept("batch")
    visit.require_idle(job.title)
    if batch:
        visit.start(job, lambda: _make_table(visit, job, batch))


@read_only_action
def close_table(visit: Visit) -> None:
    visit.keep("batch", None)
    _drop_older(visit)


@read_only_action
def download_table(visit: Visit) -> None:
    batch = _batch(visit, visit.workspace.album.asked(visit.project.key))
    if not (batch and batch["rows"]):
        raise HybridCBMError("The model has changed. Explain the pictures again first.")
    cells = [list(row.values()) for _, row in batch["rows"]]
    write = partial(guard.write_csv, kind="table", rows=[list(batch["rows"][0][1]), *cells])
    downloads.start(visit, Job("Writing the table"), "-answers.csv", write)


def _batch(visit: Visit, asked: dict[int, Any]) -> dict[str, Any] | None:
    """The latest batch without its forgotten pictures. It has `rows` if this model made them."""
    if not (batch := visit.kept("batch")):
        return None
    is_current = batch.get("model") == _answers_mark(visit.model)
    rows = [row for row in batch["rows"] if row[0] is None or row[0] in asked] if is_current else []
    count = len(asked.keys() & batch["pictures"]) + len(batch["skipped"])
    return {"count": count, "rows": rows, "page": paged(visit, "batch page", rows, 100)}


def _make_table(visit: Visit, job: Job, batch: dict[str, Any]) -> None:
    """Keep the batch, and then its `rows`: each a picture's number, and its cells by heading."""
    db, model, rows = visit.workspace.db, visit.model, list[Any]()
    with db.transaction():
        job.require_wanted()
        db.set(job.project, "batch", batch)
        _drop_older(visit, job)
    job.wait_until(visit.encoder.finished.is_set, "Waiting for the encoder")

    def add(number: int | None, explained: list[Any], skipped: list[Skipped]) -> None:
        header, *cells = explanation_rows(explained, skipped)
        rows.extend((number, dict(zip(header, own, strict=True))) for own in cells)

    for done, number in enumerate(batch["pictures"]):
        job("", done, len(batch["pictures"]))
        if path := visit.workspace.album.paths([number]).get(number):  # It may be forgotten by now.
            sight = visit.server.cached_sight(model, path)
            add(number, [(path.name, explain(sight, opinion=_opinion(visit, path)))], [])
    add(None, [], [Skipped(*skip) for skip in batch["skipped"]])
    with db.transaction():
        if (db.get(job.project, "batch") or {}).get("pictures") == batch["pictures"]:
            db.set(job.project, "batch", batch | {"rows": rows, "model": _answers_mark(model)})


def _answers_mark(model: Model) -> str:
    return f"{mark_of(model)} {model.data.class_names} {model.review_below}"


def _batch_jobs(visit: Visit) -> list[Job]:
    return [job for job in visit.jobs if job.title == _EXPLAINING and not job.cancelled.is_set()]


def _drop_older(visit: Visit, job: Job | None = None) -> None:
    """The latest of each picture stays, and so do all that the table lists.

    While a batch is under way, only its own `job` knows which pictures it needs.
    """
    if job is None and _batch_jobs(visit):
        return
    project = job.project if job else visit.project.key
    album, latest = visit.workspace.album, dict[str, int]()
    for number, path in (asked := album.asked(project)).items():
        latest.setdefault(path.parent.name, number)
    batch = (visit.workspace.db.get(project, "batch") or {}).get("pictures", ())
    if older := asked.keys() - {*list(latest.values())[:_RECENT], *batch}:
        album.remove(older)
