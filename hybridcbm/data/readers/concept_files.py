"""Candidate phrases: JSON by class, a table, or one phrase a line."""

import logging
import re
from pathlib import Path
from typing import Any

from hybridcbm import limits
from hybridcbm.data.candidates import ByClass
from hybridcbm.data.readers import tables
from hybridcbm.data.readers.tables import Table
from hybridcbm.errors import HybridCBMError

log = logging.getLogger(__name__)
_EXAMPLE = '{"cat": ["pointed ears", "long whiskers"], "dog": ["wet nose"]}'
_CLASSES = "classname class classes category species labelname name label classid".split()
_PHRASES = [
    word + ending
    for word in "concept phrase descriptor description attribute feature text".split()
    for ending in ("", "s", *map(str, range(1, 100)))
]
_KNOWN = {*_CLASSES, *_PHRASES}
_BULLET = re.compile(r"^[-*•]\s+")
_NUMBER = re.compile(r"^(\d+)[.):]?\s+")


def read_concept_file(path: Path) -> ByClass:
    text = tables.read_text(path, limits.PHRASE_FILE_BYTES)
    if tables.is_json(path, text):
        pairs = _from_json(path, tables.parse_json(path, text))
    elif (
        path.suffix.lower() in tables.TABLE_SUFFIXES
        or tables.has_header(text, _KNOWN)
        or 2 * len(re.findall(r"\S *\t+ *\S", text)) > len(tables.lines(text))
    ):
        pairs = _from_table(tables.parse_table(path, text, _KNOWN))
    else:
        pairs = [(None, _from_lines(path, [line for _, line in tables.lines(text)]))]
    return by_class(pairs, path)


def by_class(pairs: list[tuple[Any, list[str]]], where: object) -> ByClass:
    """Tidy the phrases. A class that is listed twice keeps both lists."""
    limits.require_at_most(sum(len(pair[1]) for pair in pairs), limits.PHRASES, "phrases", where)
    found: ByClass = {}
    for name, phrases in pairs:
        tidy = (_reworded(" ".join(phrase.split())) for phrase in phrases)
        found.setdefault(name and name.strip(), []).extend(filter(None, tidy))
    if not any(found.values()):
        raise HybridCBMError(f"{where} has no phrases.")
    return found


def _from_json(path: Path, found: Any) -> list[tuple[Any, list[str]]]:
    if isinstance(found, list) and all(isinstance(each, str) for each in found):
        return [(None, found)]
    if not isinstance(found, tuple):
        raise HybridCBMError(f"{path} should list phrases by class, like {_EXAMPLE}.")
    for name, phrases in found:
        if not isinstance(phrases, list) or not all(isinstance(each, str) for each in phrases):
            raise HybridCBMError(f"{path}: {name!r} should have a list of phrases in quotes.")
    return list(found)


def _from_table(table: Table) -> list[tuple[Any, list[str]]]:
    if table.header:
        phrases, owner = table.headed(_PHRASES), next(iter(table.headed(_CLASSES)), None)
        if not phrases:
            raise HybridCBMError(
                f"{table.where} has no column called concept. {table.describe()} A list of "
                "classes goes with --classes."
            )
        others = [at for at in range(table.width) if at not in phrases and table.header[at]]
        if owner is None and others:
            log.warning("%s has no column called class: its phrases are open to all.", table.where)
    elif table.width <= 2:
        phrases, owner = [table.width - 1], 0 if table.width == 2 else None
    else:
        line = next(row.line for row in table.rows if len(row.cells) > 2)
        raise HybridCBMError(
            f"{table.where}, line {line}: it has more than a class and a phrase. Add a header with "
            "class and concept, or put quotation marks around a phrase that holds "
            f"{table.separator!r}."
        )
    if owner is not None and (count := table.values(owner).count("")):
        log.warning("%s: %d rows have no class, and are open to all.", table.where, count)
    return [
        (tables.as_code(row.at(owner)) or None, [row.at(at) for at in phrases])
        for row in table.rows
    ]


def _from_lines(path: Path, lines: list[str]) -> list[str]:
    for at, line in enumerate(lines[:3]):
        if tables.heading(line) in _PHRASES or line.endswith(":"):
            lines = lines[at + 1 :]
            break
    if heading := next((line for line in lines if line.endswith(":")), None):
        raise HybridCBMError(
            f"{path}: {heading!r} looks like the heading of a class. For phrases by class, use a "
            f"CSV file with class and concept columns, or JSON like {_EXAMPLE}."
        )
    # "4 legs" keeps its number. Those of a numbered list count up from line to line.
    numbers = [found and int(found[1]) for found in map(_NUMBER.match, lines)]
    for top in range(min(3, len(lines) - 1)):
        if any(numbers[top:] == list(range(n, n + len(lines) - top)) for n in (0, 1)):
            return [_NUMBER.sub("", line) for line in lines[top:]]
    return [_BULLET.sub("", line) for line in lines]


def _reworded(phrase: str) -> str:
    """CUB's `has_wing_color::blue` is "blue wing"."""
    if not (found := re.fullmatch(r"(?:\d+ )?has_(\w+)::(\S+)", phrase)):
        return phrase
    part, value = (text.replace("_", " ").replace("-wings", " wings") for text in found.groups())
    thing, _, quality = part.rpartition(" ")
    if thing in ("", "primary"):
        size, bracket, inches = value.partition(" (")
        return f"{size} {quality}{bracket}{inches}"
    if quality == "length":
        return f"{part} {value}"
    if thing in value:
        return value
    return f"{value} {thing if quality == 'color' else part}".replace("pattern head", "head")
