"""`--classes`: readable names, alone or each with the code that the data uses for it."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from hybridcbm import limits
from hybridcbm.data.readers import tables
from hybridcbm.data.readers.listing import is_integer
from hybridcbm.data.readers.tables import Table
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.language.classes import caseless, spelling

_NAMES = "classname name names readablename displayname productname labelname title".split()
_NAMES += "description diagnosis product class classes category species label labels".split()
_CODES = "classid id code sku index labelid folder wnid synset key dx".split()
_KNOWN = {*_NAMES, *_CODES}
_CODED_LINE = re.compile(r"([^\s:=,;]+?)[.)]?(?:\s*[:=,;]\s*|\s+(?:- )?)(.+)")
_MOST_TITLE_LINES = 3
YAML = (".yaml", ".yml")


class Entry(NamedTuple):
    code: str | None
    name: str


def code_key(code: str) -> str:
    code = tables.as_code(code)
    return str(int(code)) if code.isdecimal() else caseless(code)


def read_classes(source: str, codes: Collection[str] = ()) -> list[Entry]:
    """`source` is a file, or names with commas between. The data's `codes` settle what is what."""
    path, keys = Path(source), set(map(code_key, codes))
    if "," in source and path.suffix.lower() not in (
        ".txt",
        ".json",
        *YAML,
        *tables.TABLE_SUFFIXES,
    ):
        return typed_classes(source)
    text = tables.read_text(path, limits.PHRASE_FILE_BYTES)
    if path.suffix.lower() in YAML:
        entries = yaml_classes(path, text)
    elif tables.is_json(path, text):
        entries = _from_json(path, tables.parse_json(path, text))
    elif path.suffix.lower() in tables.TABLE_SUFFIXES or tables.has_header(text, _KNOWN):
        entries = _from_table(tables.parse_table(path, text, _KNOWN), keys)
    else:
        entries = _from_text(path, text, keys)
    names: dict[str, str] = {}
    for code, name in entries:
        if code is not None and names.setdefault(code.casefold(), name) != name:
            first = names[code.casefold()]
            raise HybridCBMError(f"{path} names {code!r} both {first!r} and {name!r}.")
    if not entries:
        raise HybridCBMError(f"{path} has no class names.")
    return list(dict.fromkeys(entries)) if names else entries


def typed_classes(text: str) -> list[Entry]:
    """One a line, or all on one line with commas or semicolons between."""
    lines = [line for _, line in tables.lines(text)]
    names = re.split(r" ?[,;] ?", lines[0]) if len(lines) == 1 else lines
    return [Entry(None, name) for name in names if name]


def yaml_classes(path: Path, text: str) -> list[Entry]:
    """`names`, as a list that counts from 0, or by number."""
    try:
        found = yaml.load(text, yaml.BaseLoader)  # All stays text: a class "no" is not False.
    except (yaml.YAMLError, RecursionError) as error:
        raise HybridCBMError(f"Cannot read {path} as YAML: {first_line(error)}.") from error
    names = found.get("names") if isinstance(found, dict) else None
    names = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(isinstance(each, str) for each in names.values()):
        raise HybridCBMError(f"{path} should list the classes under `names:`.")
    return [Entry(str(code), name.strip()) for code, name in names.items()]


def _from_json(path: Path, found: Any) -> list[Entry]:
    if isinstance(found, list) and all(isinstance(each, str) for each in found):
        return [Entry(None, name.strip()) for name in found]
    if isinstance(found, tuple) and all(isinstance(value, str) for _, value in found):
        return [Entry(code.strip(), name.strip()) for code, name in found]
    if isinstance(found, tuple) and all(isinstance(value, int) for _, value in found):
        return [Entry(str(code), name.strip()) for name, code in found]
    raise HybridCBMError(
        f'{path} should be a list of names, or names by code, like {{"mel": "melanoma"}}.'
    )


def _from_text(path: Path, text: str, keys: set[str]) -> list[Entry]:
    lines = [line for _, line in tables.lines(text)]
    if len(lines) == 1:
        return typed_classes(text)
    if 2 * len(re.findall(r"\S *\t+ *\S", text)) > len(lines):
        return _from_table(tables.parse_table(path, text, _KNOWN), keys)
    for at, line in enumerate(lines[:_MOST_TITLE_LINES]):
        if tables.heading(line) in _KNOWN or line.endswith(":"):
            lines = lines[at + 1 :]
            break
    # "Boeing 707" and "sea lion" are names. A code has a digit, or is one that the data uses.
    found = [_CODED_LINE.fullmatch(line) for line in lines]
    firsts = {code_key(each[1]) for each in found if each}
    used = bool(keys & firsts) and not keys & set(map(code_key, lines))
    coded = [bool(each and (used or re.search(r"\d", each[1]))) for each in found]
    sure = [
        bool(each and (code_key(each[1]) in keys or re.search(r"\d", each[1]))) for each in found
    ]
    top = sure.index(True) if any(sure[:_MOST_TITLE_LINES]) else 0
    if len(lines) - top < max(2, top) or not all(coded[top:]):
        return [Entry(None, line) for line in lines]
    entries = [Entry(*each.groups()) for each in found[top:] if each]
    # In "10 mm bolt", the number is part of the name, unless the data has such a label.
    if not used and all(re.match(r"[1-9]\d* \w", line) for line in lines[top:]):
        is_counting = [int(str(code)) for code, _ in entries] == list(range(1, len(entries) + 1))
        if not is_counting or set(map(spelling, keys)) & set(map(spelling, lines)):
            return [Entry(None, line) for line in lines]
    if all(re.fullmatch(r"n\d{8}", code or "") for code, _ in entries[1:]):  # WordNet's synonyms
        return [Entry(code, name.split(",")[0]) for code, name in entries]
    return entries


def _from_table(table: Table, keys: set[str]) -> list[Entry]:
    other_cells = [cell for cell in table.header if tables.heading(cell) not in _KNOWN]
    if any(code_key(cell) in keys or is_integer(cell) for cell in other_cells):
        table = table.without_header()
    if len(table.rows) == 1 and not table.header:
        return [Entry(None, cell) for cell in table.rows[0].cells]
    columns = range(table.width)
    numeric = [
        at
        for at in columns
        if 2 * sum(is_integer(tables.as_code(value)) for value in table.values(at))
        > len(table.rows)
    ]
    if table.width <= 1:
        return [Entry(None, row.at(0)) for row in table.rows]
    shared = [len(keys.intersection(map(code_key, table.values(at)))) for at in columns]
    code = shared.index(max(shared)) if any(shared) else [*table.headed(_CODES), *numeric, 0][0]
    headed = [at for at in table.headed(_NAMES) if at not in numeric]
    if headed[:1] == [code] and tables.heading(table.header[code]).endswith("name"):
        name = code  # The folders have the names already.
    else:
        others = [at for at in (*headed, *columns) if at != code and at not in numeric]
        name = (others or [code])[0]
    rows = table.rows
    if not table.header and code in numeric and not is_integer(tables.as_code(rows[0].at(code))):
        rows = rows[1:]  # A header in words that we do not know.
    if bare := next((row for row in rows if not row.at(name) or not row.at(code)), None):
        raise HybridCBMError(f"{table.where}, line {bare.line}: a code or a name is missing.")
    return [Entry(tables.as_code(row.at(code)), row.at(name)) for row in rows]
