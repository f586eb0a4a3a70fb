"""From the codes in the data to classes with readable names, which `--classes` may give."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from hybridcbm import limits
from hybridcbm.data.readers import tables
from hybridcbm.data.readers.listing import Listing, is_integer, is_placeholder
from hybridcbm.data.readers.tables import Table, as_code, is_numeric
from hybridcbm.data.readers.trees import File, Tree, suffix_of
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.language.classes import Class, caseless, first_few, match, readable_names, spelling

log = logging.getLogger(__name__)
YAML = (".yaml", ".yml")
_NAMES = (
    "classname name names readablename displayname productname labelname title description "
    "diagnosis product class classes category species label labels"
).split()
_CODES = "classid id code sku index labelid folder wnid synset key dx".split()
_CODED_LINE = r"^([^\s:=,;]+?)[.)]?(?:\s*([:=])\s*|\s*[,;]\s*|\s+(?:- )?)(.+)"


class Entry(NamedTuple):
    """A class's name in a list of classes, with the code that the data uses for it, if given."""

    code: str | None
    name: str


def read_classes(source: str, codes: Collection[str] = ()) -> list[Entry]:
    """The entries of a file, or of names with commas between. The data's `codes` tell columns."""
    path, keys = Path(source), set(map(_key, codes))
    if "," in source and suffix_of(source) not in (".txt", ".json", *YAML, *tables.TABLE_SUFFIXES):
        return _typed(source)
    if suffix_of(path) in YAML:
        entries = _from_yaml(path)
    elif tables.is_json(path, text := tables.read_text(path, limits.PHRASE_FILE_BYTES)):
        entries = _from_json(path, tables.parse_json(path, text))
    elif "\n" not in text.strip():
        entries = _typed(text)
    else:
        table = tables.parse_list(path, text, {*_NAMES, *_CODES})
        entries = _from_table(table, keys) if table.width > 1 else _from_lines(table, keys)
    if not entries:
        raise HybridCBMError(f"{path} has no class names.")
    names: dict[str, str] = {}
    for code, name in entries:
        if code and (first := names.setdefault(code.casefold(), name)) != name:
            raise HybridCBMError(f"{path} names {code!r} both {first!r} and {name!r}.")
    return list(dict.fromkeys(entries)) if names else entries


def from_entries(entries: Sequence[Entry]) -> list[Class]:
    """The classes of a list that comes with no pictures."""
    names = readable_names([entry.name for entry in entries])
    return [Class(e.code or str(at), names[at], chosen=True) for at, e in enumerate(entries)]


def classes_of(listing: Listing, class_file: str | None) -> list[Class]:
    """The listing's classes, under the names in `class_file` or else their own."""
    codes = listing.codes()
    chosen = _chosen_names(class_file, listing) if class_file else {}
    return [
        Class(
            code,
            chosen.get(code, name),
            listing.parents.get(code, ""),
            code in chosen,
            former_name=listing.former_names.get(code),
        )
        for code, name in zip(codes, readable_names(list(map(listing.name, codes))), strict=True)
    ]


def with_yaml_names(listing: Listing, tree: Tree) -> Listing:
    """The listing with the names that Roboflow's or Ultralytics' `data.yaml` gives its numbers."""
    files = [file for at, file in tree.other_files.items() if re.match(r"data\.ya?ml$", at[-1])]
    if len(files) == 1 and all(is_integer(listing.name(code)) for code in listing.codes()):
        names = {_key(str(code)): name for code, name in _from_yaml(files[0])}
        listing.names |= {
            code: names[_key(code)] for code in listing.codes() if _key(code) in names
        }
    return listing


def without_placeholders(listing: Listing, class_file: str | None) -> Listing:
    """The listing without placeholders and doubtful labels, unless the user names them."""
    codes = listing.codes()
    # -1 stands for no label beside names, and beside numbers that count from 0.
    lowest = min((int(code) for code in codes if is_integer(code) and code != "-1"), default=0)
    signs = {"-1": lowest == 0 and len(codes) > 2, "-": "+" not in codes}
    causes = {
        code: f"{code!r} is no class" for code in codes if signs.get(code, is_placeholder(code))
    }
    causes |= listing.doubtful
    if causes and class_file:
        entries = read_classes(class_file, codes)
        named = {spelling(text) for entry in entries for text in entry if text}
        if all(map(is_integer, codes)) and len(entries) == len(codes):
            return listing
        causes = {
            code: cause
            for code, cause in causes.items()
            if named.isdisjoint(map(spelling, (code, listing.name(code))))
        }
    if causes:
        advice = {"advice": "--classes can make classes of them."}
        log.warning(
            "These labels are taken for no class: %s.", first_few(list(causes)), extra=advice
        )
    return listing.skipping(causes.get(example.code) for example in listing.examples)


def _key(code: str) -> str:
    """A code in one spelling: `007` and `7.0` give `7`."""
    code = as_code(code)
    return str(int(code)) if code.isdecimal() else caseless(code)


def _typed(text: str) -> list[Entry]:
    return [Entry(None, as_code(name.strip())) for name in re.split("[,;\n]", text) if name.strip()]


def _from_yaml(file: File) -> list[Entry]:
    try:  # All stays text: a class "no" is not False.
        content = yaml.load(tables.read_text(file, limits.PHRASE_FILE_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise HybridCBMError(f"Cannot read {file} as YAML: {first_line(error)}.") from error
    names = content.get("names") if isinstance(content, dict) else None
    return _from_json(file, dict(enumerate(names)) if isinstance(names, list) else names)


def _from_json(file: File, content: object) -> list[Entry]:
    if isinstance(content, list) and all(isinstance(name, str) for name in content):
        return [Entry(None, name.strip()) for name in content]
    if isinstance(content, dict) and all(isinstance(name, str) for name in content.values()):
        return [Entry(str(code).strip(), name.strip()) for code, name in content.items()]
    if isinstance(content, dict) and all(isinstance(code, int) for code in content.values()):
        return [Entry(str(code), name.strip()) for name, code in content.items()]
    raise HybridCBMError(
        f'{file} should give a list of names, or names by code, like {{"mel": "melanoma"}}. In '
        "YAML, they go under `names:`."
    )


def _from_lines(table: Table, keys: set[str]) -> list[Entry]:
    """A name a line. The first word is a code only if that is clear, unlike in "10 mm bolt"."""
    lines = table.cells[table.header].stack().map(as_code)
    parts = lines.astype(object).str.extract(_CODED_LINE).fillna("")
    codes, is_marked = parts[0].map(_key), parts[1] != ""
    is_numbered = codes.str.fullmatch(r"-?\d+|n\d{8}")
    body = parts[(codes.isin(keys) | is_marked | is_numbered).cummax()]  # Titles lie above it.
    numbers = codes[body.index].tolist()
    is_clear = (
        not keys.isdisjoint(numbers)
        or is_marked[body.index].all()
        or all(code.startswith("n") for code in numbers)
        or any(numbers == [str(start + n) for n in range(len(body))] for start in (0, 1))
    )
    are_the_names = not set(map(spelling, keys)).isdisjoint(lines.map(spelling))
    if are_the_names or not is_clear or 2 * len(body) <= len(lines) or (body[0] == "").any():
        return [Entry(None, line) for line in lines]
    # WordNet lists synonyms.
    return [
        Entry(code, name.partition(",")[0] if re.fullmatch(r"n\d{8}", code) else name)
        for code, name in zip(body[0], body[2], strict=True)
    ]


def _from_table(table: Table, keys: set[str]) -> list[Entry]:
    """The codes are in the column that has most of the data's, and the names in another."""
    cells = table.cells.map(as_code)
    numeric = [column for column in table.header if is_numeric(cells[column])]
    columns = [*table.headed(_CODES), *numeric, *table.header]
    code = max(columns, key=lambda column: len(keys.intersection(cells[column].map(_key))))
    # The data's folders may have the names already.
    not_names = numeric if tables.heading(code).endswith("name") else [*numeric, code]
    name = next((c for c in (*table.headed(_NAMES), *table.header) if c not in not_names), code)
    if code in numeric:  # A header in words that we do not know lies above the numbers.
        cells = cells[cells[code].map(is_integer).cummax()]
    if (is_bare := cells[[code, name]].eq("").any(axis=1)).any():
        raise HybridCBMError(f"{table.name}, {is_bare.idxmax()}: a code or a name is missing.")
    return list(map(Entry, cells[code], cells[name]))


def _chosen_names(source: str, listing: Listing) -> dict[str, str]:
    """The name that the user's list gives each code: by its code, its name, or its position."""
    codes = listing.codes()
    entries = read_classes(source, [*codes, *map(listing.name, codes)])
    listed = [entry.name for entry in entries]
    by_code = {
        key: at for at, (code, _) in enumerate(entries) if code for key in (_key(code), (code,))
    }
    places: dict[str, int] = {}
    for code in codes:
        keys = (code,), _key(code), _key(listing.name(code))
        if found := [by_code[key] for key in keys if key in by_code]:
            places[code] = found[0]
        elif (at := match(listing.name(code), distinct := [*Counter(listed)], source)) is not None:
            places[code] = listed.index(distinct[at])
    are_numbers = all(map(is_integer, codes))
    if are_numbers and not by_code and not places:
        places = _by_position(source, codes, len(entries))
    if not places:
        raise HybridCBMError(
            f"{source} names none of the classes in {listing.source}: it lists "
            f"{first_few([code or name for code, name in entries])}, and they are "
            f"{first_few(codes)}."
        )
    unnamed = [code for code in codes if code not in places]
    unused = [listed[at] for at in sorted(set(range(len(listed))) - set(places.values()))]
    if unnamed and unused and are_numbers:
        raise HybridCBMError(
            f"{source} has no name for the label {unnamed[0]}, and no picture has its "
            f"{unused[0]!r}. Do both count from the same number?"
        )
    if unnamed:
        log.warning("%s has no name for %s.", source, first_few(unnamed))
    if unused:
        log.warning("No pictures for %d classes of %s: %s.", len(unused), source, first_few(unused))
    names = readable_names(listed)
    chosen = {code: names[at] for code, at in places.items()}
    if are_numbers:
        _require_folders_agree(source, listing, chosen, set(map(spelling, names)))
    return chosen


def _by_position(source: str, codes: list[str], count: int) -> dict[str, int]:
    """Each number's line, but only if the ends meet: a line more or less would shift every name."""
    low, high = int(codes[0]), int(codes[-1])
    if low < 0 and len(codes) == count:
        return {code: at for at, code in enumerate(codes)}
    if low > 1 or high - low + 1 != count:
        raise HybridCBMError(
            f"{source} has {count} names and no ids, and the labels run from {low} to {high}, so "
            "it is not clear which is which. Put each name's label before it."
        )
    return {code: int(code) - low for code in codes}


def _require_folders_agree(
    source: str, listing: Listing, chosen: dict[str, str], names: set[str]
) -> None:
    """Refuse names that the pictures' folders contradict, as those of a wrong column would be."""
    balance = 0
    for picture, code, *_ in listing.examples[:: len(listing.examples) // 500 + 1]:
        if folders := names.intersection(map(spelling, Path(str(picture)).parts[-3:-1])):
            balance += 1 if spelling(chosen.get(code, "")) in folders else -1
    if balance < 0:
        raise HybridCBMError(
            f"By {source}, most pictures of {listing.source} lie in another class's folder than "
            "their own. Its ids are not those of the label column."
        )
