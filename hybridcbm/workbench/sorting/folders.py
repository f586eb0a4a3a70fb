"""Copying a pile into a folder for each class, with a table of what went where."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from hybridcbm.data.readers import sorted_folders as layout
from hybridcbm.data.readers.listing import Skipped
from hybridcbm.data.readers.trees import is_litter
from hybridcbm.encoders.pictures import SUFFIXES, Packed, Picture, load_picture
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.language.classes import caseless
from hybridcbm.runtime import guard
from hybridcbm.runtime.files import locked, require_writable
from hybridcbm.runtime.progress import Progress, silent
from hybridcbm.workbench.sorting.pile import Pile, Suggestion, suggestions
from hybridcbm.workbench.sorting.to_label import to_label_next

_COLUMNS = ("picture", "class", "probability", "status", "copy", "label_next", "note")
# The folders may go to another system, so names keep to what Windows allows too.
_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.I)
# A name may have 255 bytes, which must hold a number and a suffix as well.
_MOST_NAME_BYTES = 200


def require_free(out: Path) -> None:
    """Refuse a folder that holds anything, before the long work starts."""
    if (out / layout.STAGED).is_dir():  # A killed run's, which the next one finishes.
        return
    if out.exists() and (not out.is_dir() or any(not is_litter(e.name) for e in out.iterdir())):
        raise HybridCBMError(
            f"{out} exists and is not an empty folder. Sorting replaces nothing, so give it a new "
            "one."
        )
    require_writable(out)


def write_folders(
    pile: Pile, out: Path, others: Sequence[Skipped] = (), progress: Progress = silent
) -> list[Suggestion]:
    """The table's rows: one for each picture, and then one for each of the `others`.

    The originals are only read. A run that is stopped leaves no folder that looks finished.
    """
    rows = suggestions(pile)
    rows += [Suggestion(file, "unreadable", note=cause) for file, cause in others]
    if not pile.readable:
        example = f" ({rows[0].picture}: {rows[0].note})" if rows else ""
        raise HybridCBMError(f"There is no readable picture to sort{example}.")
    for place, at in enumerate(to_label_next(pile), 1):
        rows[at] = replace(rows[at], label_next=place)

    data, taken = pile.model.data, _Names(layout.UNSURE, layout.NONE, layout.TABLE, layout.RECORD)
    class_folders = [taken.unused(_allowed(name)) for name in data.class_names]
    # The codes of a model of class names alone are only their places in the list.
    codes = data.class_codes if data.has_pictures else data.class_names
    classes = zip(class_folders, codes, data.class_names, strict=True)
    by_folder = {folder: (code, name) for folder, code, name in classes}
    record = layout.Record(by_folder, [], data.is_multi_label)
    # No two pictures' copies share a name, so that any of them can be moved to any folder.
    file_names, originals = _Names(layout.CONFIRMED), list[Picture]()
    for at, id in zip(pile.readable, pile.ids.tolist(), strict=True):
        row = rows[at]
        folders, name = _folders_for(row, class_folders), _file_name(row.picture, file_names)
        record.copies.extend(layout.Copy(folder, name, id) for folder in folders)
        originals += [row.picture] * len(folders)
        rows[at] = replace(row, copy=out / folders[0] / name)

    def fill(staging: Path) -> None:
        confirmed = (f"{folder}/{layout.CONFIRMED}" for folder in (*class_folders, layout.NONE))
        for folder in (layout.UNSURE, *confirmed):
            (staging / folder).mkdir(parents=True)
        for done, (picture, copy) in enumerate(zip(originals, record.copies, strict=True)):
            progress("Copying pictures", done, len(originals))
            _copy(picture, staging / copy.folder / copy.name)
        progress("Copying pictures", len(originals), len(originals))
        (staging / layout.RECORD).write_text(record.to_json(), encoding="utf-8")
        cells = [_COLUMNS, *(_cells(row, out) for row in rows)]
        guard.write_csv(staging / layout.TABLE, "table", cells)

    try:
        _write_whole(out, fill, record.to_json())
    except OSError as error:
        raise HybridCBMError(f"Cannot sort into {out}: {first_line(error)}.") from error
    return rows


def _write_whole(out: Path, fill: Callable[[Path], None], record: str) -> None:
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
    if (out / layout.RECORD).read_text(encoding="utf-8") != record:
        raise HybridCBMError(
            f"{out} held a stopped sort of another pile or model, which is now finished. Give this "
            "one a new folder."
        )


class _Names:
    """The names that are taken. Some disks do not tell case apart."""

    def __init__(self, *taken: str) -> None:
        self._taken, self._numbers = set(taken), Counter[str]()

    def unused(self, stem: str, suffix: str = "") -> str:
        """The name, numbered if need be, which is taken from now on."""
        name = stem + suffix
        wanted = caseless(name)
        while caseless(name) in self._taken:
            self._numbers[wanted] += 1
            name = f"{stem} ({self._numbers[wanted] + 1}){suffix}"
        self._taken.add(caseless(name))
        return name


def _folders_for(row: Suggestion, class_folders: Sequence[str]) -> list[str]:
    if row.status == "sure":
        return [class_folders[label] for label in row.class_indices]
    return [layout.UNSURE if row.status == "unsure" else layout.NONE]


def _file_name(picture: Picture, taken: _Names) -> str:
    path = Path("picture.png" if isinstance(picture, Image.Image) else str(picture))
    if path.suffix.lower() in SUFFIXES:
        return taken.unused(_allowed(path.stem), path.suffix)
    return taken.unused(_allowed(path.name), ".jpg")  # Without it, training would pass it over.


def _allowed(name: str) -> str:
    """A name that every system takes for a file or a folder, and that none hides."""
    name = _FORBIDDEN.sub("_", name).encode()[:_MOST_NAME_BYTES].decode(errors="ignore")
    name = name.strip(". ") or "_"
    return f"_{name}" if _DEVICE.match(name) or is_litter(name) else name


def _copy(picture: Picture, to: Path) -> None:
    if isinstance(picture, Image.Image):
        load_picture(picture).save(to)
    elif isinstance(picture, Packed):
        to.write_bytes(picture.read())
    else:
        shutil.copyfile(picture, to)
        times = Path(picture).stat()
        os.utime(to, ns=(times.st_atime_ns, times.st_mtime_ns))


def _cells(row: Suggestion, out: Path) -> tuple[object, ...]:
    picture = "" if isinstance(row.picture, Image.Image) else str(row.picture)
    probability = row.probability and round(row.probability, 4)
    copy = row.copy and row.copy.relative_to(out).as_posix()
    return (
        picture,
        "|".join(row.class_names),
        probability,
        row.status,
        copy,
        row.label_next,
        row.note,
    )
