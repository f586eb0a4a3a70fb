"""From the workspace's classes and phrases to a model, through the one pipeline."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridcbm import limits
from hybridcbm.concepts import vocabulary
from hybridcbm.concepts.candidates import Candidates
from hybridcbm.config import Config
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.data.readers.source import DataSource
from hybridcbm.data.readers.trees import is_zip, read_tree
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import SUFFIXES, UnreadablePicture
from hybridcbm.encoders.registry import usual_mode
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.reports import is_right
from hybridcbm.explain.contributions import UNTESTED
from hybridcbm.limits import require_at_most
from hybridcbm.model.classes import Class, shown_names, some
from hybridcbm.model.data import FeatureSet
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline, log_skipped
from hybridcbm.runtime.processes import Runtime
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.server import Server
from hybridcbm.ui.workspace.workspaces import Workspace

_MATCHES = 3


def import_folders(workspace: Workspace, job: Job, folder: Path, label: int | None) -> str:
    """Pictures for one class. With no `label`, whatever `hybridcbm train --data` can read."""
    try:
        listing = _listing(folder, label)
        workspace.draft.require_room(len(listing.examples))
        classes = [] if label else classes_of(listing, None)
        require_at_most(len(classes), limits.CLASSES, "classes", listing.source)
        with workspace.db.transaction():
            names = zip(classes, shown_names(classes), strict=True)
            cards = {c.code: workspace.draft.class_called(name, c.parent) for c, name in names}
        before, room = len(workspace.draft.pictures()), workspace.room()
        for done, each in enumerate(listing.examples):
            job("Adding the pictures", done, len(listing.examples))
            try:
                card = label or cards[each.code]
                room -= workspace.album.add(each.picture, card, each.split)[1]  # type: ignore[arg-type]
            except UnreadablePicture as error:
                listing.skip(each.picture, error.cause)
            room = room if room > 0 else workspace.room()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    log_skipped(listing.skipped)
    added = len(workspace.draft.pictures()) - before
    return f"Added {added} picture{'s' * (added != 1)}."


def train(server: Server, workspace: Workspace, job: Job, like: Model) -> str:
    """With the encoder and translator of `like`. The earlier models all stay."""
    config = Config(balanced=workspace.db.get("balanced", False))
    dataset = _dataset(workspace, config)
    with server.encodings.turn(job):
        pipeline = _pipeline(server, workspace, job, like)
        model = pipeline.train(dataset, config, check_names=True)
        _match_phrases(workspace, pipeline.embedder)
    files = [file for split in model.data.splits.values() for file in _files(split)]
    with workspace.db.transaction():
        job.require_wanted()
        made = workspace.history.create(workspace.db.get("title") or "my model", model, "Trained")
        assert made.step
        workspace.album.keep_for(made.step["model"], files)
        workspace.db.set("trained", made.key)
    if model.is_untested:
        return f"Made {made.name}. {UNTESTED}"
    pictures = model.data.splits[split := model.data.most_held_out()]
    which = "that it learnt from" if split == "train" else "that it did not learn from"
    right = int(is_right(model, pictures).sum())
    return f"Trained {made.name}. It gets {right} right of {len(pictures)} pictures {which}."


def propose(server: Server, workspace: Workspace, job: Job, like: Model) -> str:
    """The user's own phrases stay, and the bundled ones that suit each class are added."""
    dataset = _dataset(workspace, Config())
    dataset = replace(dataset, candidates=replace(dataset.candidates, by_code={}))
    with server.encodings.turn(job):
        pipeline = _pipeline(server, workspace, job, like)
        data = pipeline.prepare(dataset, Config())
        job.require_wanted()
        texts, cards = np.array(data.candidates.texts, object), _cards(workspace)
        listed = zip(
            data.class_codes, data.candidates.membership(len(data.class_names)), strict=True
        )
        added = sum(
            workspace.draft.add_phrases(cards[c], texts[own]) for c, own in listed if c in cards
        )
        _match_phrases(workspace, pipeline.embedder)
    return f"Added {added} phrases. Remove those that are wrong, add your own, and then train."


def match(server: Server, workspace: Workspace, job: Job, like: Model) -> str:
    with server.encodings.turn(job):
        _match_phrases(workspace, _pipeline(server, workspace, job, like).embedder)
    return ""


def _listing(folder: Path, label: int | None) -> Listing:
    entries = sorted(folder.iterdir())
    if label is None:
        return DataSource([str(entries[0] if len(entries) == 1 else folder)]).read()
    listing = Listing(folder.name)
    for tree in map(read_tree, [folder, *filter(is_zip, entries)]):
        listing.examples += [Example(picture, "") for picture in tree.pictures.values()]
        listing.skipped += [each for each in tree.skipped if not is_zip(Path(each.file))]
    for entry in entries:
        if entry.is_file() and not is_zip(entry) and entry.suffix.lower() not in SUFFIXES:
            listing.skip(entry, "it is not a picture")
    return listing


def _cards(workspace: Workspace) -> dict[str, int]:
    """By name, leaving out the cards that were never used."""
    rows = list(enumerate(workspace.draft.classes(), 1))
    used = [
        (row["name"] or f"Class {n}", row["id"]) for n, row in rows if row["name"] or row["count"]
    ]
    if twice := [name for name, count in Counter(name for name, _ in used).items() if count > 1]:
        raise HybridCBMError(f"Two classes are called {twice[0]!r}. Rename one, or merge them.")
    return dict(used)


def _dataset(workspace: Workspace, config: Config) -> Dataset:
    draft, album = workspace.draft, workspace.album
    with workspace.db.transaction():
        cards, pictures = _cards(workspace), draft.pictures()
        parents = {row["id"]: row["parent"] for row in draft.classes()}
        phrases = {name: [row["text"] for row in draft.phrases(n)] for name, n in cards.items()}
    if len(cards) < 2:
        raise HybridCBMError("Training needs two classes or more. Add pictures to each card.")
    name_of, filled = (
        {number: name for name, number in cards.items()},
        {p["class"] for p in pictures},
    )
    if pictures and (empty := [name for name, number in cards.items() if number not in filled]):
        raise HybridCBMError(
            f"There are no pictures of {some(empty)}. Add some, or remove the card."
        )
    examples = [
        Example(album.folder / p["file"], name_of[p["class"]], p["split"]) for p in pictures
    ]
    classes = [Class(name, name, parents[number], chosen=True) for name, number in cards.items()]
    candidates = Candidates(phrases, [], workspace.db.get("about") or None)
    return replace(
        Dataset.of(Listing("Your pictures", examples), classes, config), candidates=candidates
    )


def _pipeline(server: Server, workspace: Workspace, job: Job, like: Model) -> Pipeline:
    pictures = [workspace.album.folder / row["file"] for row in workspace.draft.pictures()]
    mode = usual_mode(like.data.space.encoder, pictures)
    embedder = server.embedder(workspace, like, job, mode)
    return Pipeline(server.library.translator(like), Runtime(job), lambda: embedder)


def _match_phrases(workspace: Workspace, embedder: Embedder) -> None:
    """Note the pictures, of any class, that each phrase suits best."""
    pictures = workspace.draft.pictures()
    if not (pictures and workspace.draft.phrases()):
        return
    found = embedder.readable_pictures([workspace.album.folder / row["file"] for row in pictures])
    phrases, rows = workspace.draft.phrases(), unit(found.vectors)
    embedder = replace(embedder, known=vocabulary.embedded_ahead(embedder.encoder.space))
    vectors = unit(embedder.phrases([row["text"] for row in phrases]))
    with workspace.db.transaction():
        for phrase, vector in zip(phrases, vectors, strict=True):
            best = np.argsort(-(rows @ vector))[:_MATCHES]
            workspace.draft.set_matches(phrase, [pictures[at]["id"] for at in best])


def _files(split: FeatureSet) -> list[Path]:
    return [] if split.files is None else list(split.files)
