"""Parquet files and data sets on the Hugging Face Hub, both through `datasets`."""

import glob
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import datasets

from hybridcbm.data.readers.finder import Finder
from hybridcbm.data.readers.label_files import add_rows, tidied
from hybridcbm.data.readers.label_json import as_cell
from hybridcbm.data.readers.listing import Columns, Listing
from hybridcbm.data.readers.split_names import split_in, splits_of_sources
from hybridcbm.data.readers.tables import Row, Table
from hybridcbm.data.readers.trees import read_zip
from hybridcbm.encoders.pictures import Packed, open_picture
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.files import cache_dir

log = logging.getLogger(__name__)
# How `datasets` refers to a picture that it has left in its archive.
_IN_A_ZIP = re.compile(r"zip://(?P<member>.+?)::(?P<archive>.+)")


def read_parquet(paths: Sequence[Path], root: Path | None, columns: Columns) -> Listing:
    listing = Listing(", ".join(map(str, paths)), split_origin="the files' names")
    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(logging.CRITICAL)
    for path, split in zip(paths, splits_of_sources(paths), strict=True):
        try:
            # It is copied to a file that can be mapped, so the pictures stay on disk.
            part = datasets.Dataset.from_parquet(
                glob.escape(str(path.absolute())), cache_dir=str(cache_dir() / "tables")
            )
        except Exception as error:  # Arrow's errors and the library's share no narrower type.
            cause = first_line(error.__cause__ or error)
            raise HybridCBMError(f"Cannot read {path} as parquet: {cause}.") from error
        _add(listing, str(path), part, split, Finder(root or path.parent), columns)
    return tidied(listing)


def read_hub_dataset(name: str, columns: Columns) -> Listing:
    """`name` is `OWNER/NAME` or `OWNER/NAME:CONFIGURATION`."""
    try:
        parts = datasets.load_dataset(*name.split(":", 1))
    except Exception as error:  # The client's errors and the library's share no narrower type.
        raise HybridCBMError(
            f"There is no file or folder {name}, and the Hub did not supply such a data set: "
            f"{first_line(error)}."
        ) from error
    listing = Listing(name)
    for title, part in parts.items():
        split = split_in(title) if len(parts) > 1 else None
        if split or len(parts) == 1:
            _add(listing, f"{name}/{title}", part, split, None, columns)
        else:
            log.warning("Ignoring the split %r of %s: it is not train, val or test.", title, name)
    return tidied(listing)


def _add(
    listing: Listing,
    where: str,
    part: Any,
    split: str | None,
    finder: Finder | None,
    columns: Columns,
) -> None:
    data, header = part.data, list(part.column_names)
    holding = [name for name in header if _holds_files(data.column(name).type)]
    if holding and not columns.path:
        columns = replace(columns, path=holding[0])
    cells = [
        ["(picture)"] * len(part) if name in holding else data.column(name).to_pylist()
        for name in header
    ]
    rows = [
        Row(number, [as_cell(cell).strip() for cell in row])
        for number, row in enumerate(zip(*cells, strict=True), 1)
    ]
    digits = len(str(len(rows)))

    zip_tree = cache(read_zip)

    def find_stored(path: str) -> Sequence[Path | Packed]:
        if not (zipped := _IN_A_ZIP.fullmatch(path)):
            return finder.find(path) if finder else [Path(path)]
        archive = finder.root / zipped["archive"] if finder else Path(zipped["archive"])
        inside = zip_tree(archive).pictures.get(PurePosixPath(zipped["member"]).parts)
        return [inside] if inside else []

    def find(row: Row, column: int) -> Sequence[Path | Packed]:
        if header[column] not in holding:
            return finder.find(row.at(column)) if finder else []
        read = partial(_read, data.column(header[column]), row.line - 1, find_stored)
        return [Packed(f"{where}, row {row.line:0{digits}}", read)]

    layout = add_rows(listing, Table(where, header, rows, unit="row"), columns, find, split)
    if layout.label is not None:
        feature = part.features[header[layout.label]]
        feature = getattr(feature, "feature", feature)  # That of a list's entries.
        if isinstance(feature, datasets.ClassLabel):
            listing.names |= {str(label): name for label, name in enumerate(feature.names)}


def _holds_files(kind: Any) -> bool:
    return "binary" in str(kind) and not str(kind).startswith(("list", "large_list"))


def _read(column: Any, row: int, find: Callable[[str], Sequence[Path | Packed]]) -> bytes:
    cell = column[row].as_py()
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    if content is not None:
        return content
    if not (isinstance(cell, dict) and cell.get("path")):
        raise OSError("the row holds no picture")
    if len(found := find(cell["path"])) != 1:
        raise OSError(f"there is no single picture {cell['path']!r}")
    with open_picture(found[0]) as file:
        return file.read()
