"""Sorting a pile of pictures: what a model makes of each, which to label next, and the folders."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image
from scipy.stats import rankdata

from hybridcbm.data.readers import sorted_folders as layout
from hybridcbm.data.readers.listing import Skipped
from hybridcbm.data.readers.trees import is_litter, is_zip, read_tree, sidecars
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import SUFFIXES, Packed, Picture, load_picture
from hybridcbm.encoders.space import unit
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.language.classes import caseless
from hybridcbm.limits import LISTED
from hybridcbm.method.pictures import id_of
from hybridcbm.method.trained import SURE_FROM, Judged, Model
from hybridcbm.runtime import guard
from hybridcbm.runtime.files import locked, require_writable
from hybridcbm.runtime.progress import Progress, silent

_MOST_COMPARED = 2000


@dataclass(frozen=True)
class Suggestion:
    """What to do with one picture. Only a sure or an unsure one has a class and a probability.

    `note` says why a picture is unreadable. Sorting fills in `copy`, the file that it wrote, and
    `label_next`, the picture's place in the list of those to label, from 1. Where a picture may
    have several classes, `class_indices` and `class_names` are all of them, the likeliest first.
    """

    picture: Picture
    status: Literal["sure", "unsure", "none of these", "unreadable"]
    class_index: int | None = None
    class_name: str | None = None
    probability: float | None = None
    note: str = ""
    copy: Path | None = None
    label_next: int | None = None
    class_indices: tuple[int, ...] = ()
    class_names: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Pile:
    """Pictures as a model sees them. The arrays have a row for each one that can be read.

    `failures` say why the others cannot, by their place in `pictures`.
    """

    model: Model
    pictures: Sequence[Picture]
    ids: np.ndarray
    vectors: np.ndarray
    logits: np.ndarray
    failures: Mapping[int, str] = field(default_factory=dict)

    @cached_property
    def readable(self) -> list[int]:
        """For each row of the arrays, its place in `pictures`."""
        return [at for at in range(len(self.pictures)) if at not in self.failures]

    @cached_property
    def judged(self) -> Judged:
        return self.model.judged(self.vectors, self.logits)

    @cached_property
    def known_labels(self) -> list[list[int]]:
        """For each row, the classes that a person gave it when the model was trained."""
        known: dict[int, set[int]] = {}
        for split in self.model.data.splits.values():
            for row in np.flatnonzero(split.is_confirmed & np.isin(split.ids, self.ids)):
                known.setdefault(split.ids[row], set()).add(int(split.labels[row]))
        return [list(known.get(id, ())) for id in self.ids]


def pictures_under(sources: Iterable[Picture]) -> tuple[list[Picture], list[Skipped]]:
    """The pictures in these files, folders and zips, each once, and the other files in them."""
    pictures: dict[object, Picture] = {}
    others = []
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            pictures[id(source)] = source
        elif not (path := Path(source)).exists():
            raise HybridCBMError(f"There is no file or folder {path}.")
        elif path.is_dir() or is_zip(path):
            if not (tree := read_tree(path)).pictures:
                raise HybridCBMError(f"{path} has no pictures.")
            pictures |= {Path(str(found)).absolute(): found for found in tree.pictures.values()}
            unread = sorted(tree.other_files.keys() - sidecars(tree))
            others += [Skipped(tree.name(parts), "it is not a picture") for parts in unread]
            others += tree.skipped
        else:
            pictures[path.absolute()] = source
    return list(pictures.values()), others


def score_pile(model: Model, pictures: Sequence[Picture], embedder: Embedder) -> Pile:
    """The pictures, encoded and scored a few at a time. One that cannot be read stops nothing."""
    found = embedder.readable_pictures(pictures, regions=model.has_regions and model.tiles == 1)
    rows = [row for row in range(len(pictures)) if row not in found.failures]
    digests, vectors = [found.digests[row] for row in rows], found.vectors[rows]
    if model.has_regions and rows:
        readable = [pictures[row] for row in rows]
        batches = embedder.regions(readable, "Scoring pictures", digests, model.tiles)
        logits = np.concatenate(list(map(model.logits, batches)))
    else:
        logits = model.logits(vectors)
    ids = np.array(list(map(id_of, digests)), np.int64)
    return Pile(model, pictures, ids, vectors, logits, found.failures)


def suggestions(pile: Pile) -> list[Suggestion]:
    """One for each picture, in order. A picture that a person has labelled keeps that class."""
    model, logits = pile.model, pile.logits
    sure_from = SURE_FROM if model.review_below is None else model.review_below
    is_sure = (model.confidence(logits) >= sure_from) & ~pile.judged.needs_review
    rows = [
        Suggestion(picture, "unreadable", note=pile.failures.get(at, ""))
        for at, picture in enumerate(pile.pictures)
    ]
    for row, at in enumerate(pile.readable):
        known, chances = pile.known_labels[row], model.chances(logits[row])
        if pile.judged.out_of_scope[row] and not known:
            rows[at] = replace(rows[at], status="none of these")
            continue
        labels = known or np.flatnonzero(model.found(logits[row])).tolist()
        labels = sorted(labels, key=lambda label: -chances[label])
        labels = labels if model.data.is_multi_label else labels[:1]
        names = tuple(model.data.class_names[label] for label in labels)
        rows[at] = Suggestion(
            pile.pictures[at],
            "sure" if known or is_sure[row] else "unsure",
            labels[0],
            names[0],
            float(chances[labels[0]]),
            note="you have labelled it before" if known else "",
            class_indices=tuple(labels),
            class_names=names,
        )
    return rows


def to_label_next(pile: Pile, count: int = LISTED) -> list[int]:
    """Places in `pile.pictures` of those whose labels would teach most, the most useful first.

    A label teaches about its own picture and about those that look like it. So each choice is the
    picture that stands best for doubtful pictures which no labelled or chosen one stands for yet.
    None has a person's label already, none is out of scope, and no two are the same file.
    """
    # In the order of their ids, which is as good as a random one.
    rows = np.unique(pile.ids, return_index=True)[1].tolist()
    rows = [row for row in rows if not (pile.known_labels[row] or pile.judged.out_of_scope[row])]
    if not (
        rows := rows[:_MOST_COMPARED]
    ):  # Every pair is compared, so a sample stands for a large pile.
        return []
    model, logits = pile.model, np.sort(pile.logits[rows])
    margins = abs(logits).min(1) if model.data.is_multi_label else logits[:, -1] - logits[:, -2]
    # By rank, since a model of few labels is often surer than it should be. One of class names
    # alone may be wrong about anything, so all pictures then count alike.
    doubt = rankdata(0 * margins if model.is_untested else -margins).astype(np.float32)

    train = model.data.splits["train"]
    labelled = train.take(train.is_confirmed).sample(_MOST_COMPARED).vectors
    vectors = np.concatenate([pile.vectors[rows], labelled], dtype=np.float32)
    directions = unit(vectors - vectors.mean(0))
    among, to_labelled = np.split(directions @ directions[: len(rows)].T, [len(rows)])
    covered, chosen = to_labelled.max(0, initial=0), list[int]()
    for _ in rows[:count]:
        gains = (among - covered).clip(min=0) @ doubt
        gains[chosen] = -1
        chosen.append(gains.argmax())
        covered = np.maximum(covered, among[chosen[-1]])
    return [pile.readable[rows[at]] for at in chosen]


def require_free(out: Path) -> None:
    """Refuse a folder that holds anything, before the long work starts."""
    if (out / layout.STAGED).is_dir():  # A killed run's, which the next one finishes.
        return
    if out.exists() and not (out.is_dir() and all(is_litter(path.name) for path in out.iterdir())):
        raise HybridCBMError(
            f"{out} exists and is not an empty folder. Sorting replaces nothing, so give it a new "
            "one."
        )
    require_writable(out)


def write_folders(
    pile: Pile, out: Path, others: Sequence[Skipped] = (), progress: Progress = silent
) -> list[Suggestion]:
    """Copy the pile into a folder for each class, and return the rows of its table.

    There is a row for each picture, and then one for each of the `others`. The originals are only
    read. A run that is stopped leaves no folder that looks finished.
    """
    rows = suggestions(pile)
    rows += [Suggestion(file, "unreadable", note=cause) for file, cause in others]
    if not pile.readable:
        example = f" ({rows[0].picture}: {rows[0].note})" if rows else ""
        raise HybridCBMError(f"There is no readable picture to sort{example}.")
    for place, at in enumerate(to_label_next(pile), 1):
        rows[at] = replace(rows[at], label_next=place)

    data, taken = pile.model.data, _Names(layout.UNSURE, layout.NONE, layout.TABLE, layout.RECORD)
    # The codes of a model of class names alone are only their places in the list.
    codes = data.class_codes if data.has_pictures else data.class_names
    classes = {
        taken.unused(name): (code, name) for code, name in zip(codes, data.class_names, strict=True)
    }
    record, class_folders = layout.Record(classes, [], data.is_multi_label), list(classes)
    # No two pictures' copies share a name, so that any of them can be moved to any folder.
    file_names, originals = _Names(layout.CONFIRMED), []
    for at, id in zip(pile.readable, pile.ids.tolist(), strict=True):
        row = rows[at]
        path = Path("picture.png" if isinstance(row.picture, Image.Image) else str(row.picture))
        if path.suffix.lower() not in SUFFIXES:  # Training would pass it over.
            path = Path(f"{path}.jpg")
        name, folders = file_names.unused(path.stem, path.suffix), [layout.NONE]
        if row.class_indices:
            folders = [class_folders[k] for k in row.class_indices]
        if row.status == "unsure":
            folders = [layout.UNSURE]
        for folder in folders:
            record.copies.append(layout.Copy(folder, name, id))
            originals.append(row.picture)
        rows[at] = replace(row, copy=out / folders[0] / name)

    def fill(staging: Path) -> None:
        for folder in (*classes, layout.NONE):
            (staging / folder / layout.CONFIRMED).mkdir(parents=True)
        (staging / layout.UNSURE).mkdir()
        for done, (folder, name, _) in enumerate(record.copies):
            _copy(originals[done], staging / folder / name)
            progress("Copying pictures", done + 1, len(originals))
        (staging / layout.RECORD).write_text(record.to_json(), encoding="utf-8")
        header = "picture class probability status copy label_next note".split()
        guard.write_csv(staging / layout.TABLE, "table", [header, *(_cells(r, out) for r in rows)])

    try:
        _write_whole(out, fill)
    except OSError as error:
        raise HybridCBMError(f"Cannot sort into {out}: {first_line(error)}.") from error
    if (out / layout.RECORD).read_text(encoding="utf-8") != record.to_json():
        raise HybridCBMError(
            f"{out} held a stopped sort of another pile or model, which is now finished. Give this "
            "one a new folder."
        )
    return rows


def _write_whole(out: Path, fill: Callable[[Path], None]) -> None:
    """Fill a hidden folder, and move its contents up. A killed run's last moves are finished."""
    staging, staged = out / layout.STAGING, out / layout.STAGED
    require_free(out)
    out.mkdir(parents=True, exist_ok=True)
    with locked(out, refusal=f"Another run is sorting into {out}."):
        require_free(out)  # Another run may have finished meanwhile.
        if not staged.is_dir():
            try:
                shutil.rmtree(staging, ignore_errors=True)  # A killed run leaves it behind.
                fill(staging)
                staging.rename(staged)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
        for entry in list(staged.iterdir()):
            entry.rename(out / entry.name)
        staged.rmdir()


class _Names:
    """The names that are taken. Some disks do not tell case apart."""

    def __init__(self, *taken: str) -> None:
        self._taken, self._numbers = set(taken), Counter[str]()

    def unused(self, stem: str, suffix: str = "") -> str:
        """A name that every system allows and none hides, numbered if need be, and now taken."""
        stem = re.sub(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]', "_", stem)
        # A name may have 255 bytes, which must hold a number and a suffix as well.
        stem = stem.encode()[:200].decode(errors="ignore").strip(". ") or "_"
        if re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)", stem) or is_litter(stem):
            stem = f"_{stem}"
        name = stem + suffix
        wanted = caseless(name)
        while caseless(name) in self._taken:
            self._numbers[wanted] += 1
            name = f"{stem} ({self._numbers[wanted] + 1}){suffix}"
        self._taken.add(caseless(name))
        return name


def _copy(picture: Picture, to: Path) -> None:
    if isinstance(picture, Image.Image):
        load_picture(picture).save(to)
    elif isinstance(picture, Packed):
        to.write_bytes(picture.read())
    else:
        shutil.copyfile(picture, to)
        times = Path(picture).stat()
        os.utime(to, ns=(times.st_atime_ns, times.st_mtime_ns))


def _cells(row: Suggestion, out: Path) -> list[object]:
    return [
        "" if isinstance(row.picture, Image.Image) else str(row.picture),
        "|".join(row.class_names),
        row.probability and round(row.probability, 4),
        row.status,
        row.copy and row.copy.relative_to(out).as_posix(),
        row.label_next,
        row.note,
    ]
