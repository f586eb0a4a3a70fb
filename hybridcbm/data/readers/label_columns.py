"""From label tables to examples: which columns hold the picture, its classes and its split."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from hybridcbm.data.readers.folders import paired_splits, plain_split, split_in, splits_of_sources
from hybridcbm.data.readers.groups import OTHER_WAYS
from hybridcbm.data.readers.listing import Columns, Example, Listing
from hybridcbm.data.readers.tables import Table, as_code, heading, is_numeric
from hybridcbm.data.readers.trees import Finder, is_picture_name
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import caseless

log = logging.getLogger(__name__)
PATHS = (
    "path filepath imagepath imgpath filename imagefilename imagefile file imagename image img "
    "picture photo images files paths imageid imgid url imageurl externalid id"
).split()
LABELS = (
    "classname class labelname label labels finelabel category dx diagnosis species breed target "
    "sku product classid labelid categoryid choice"
).split()
YES, NO = "1 true yes y t x".split(), "0 false no n f".split()
_LABEL_STUDIO = "annotationid id annotator createdat updatedat leadtime".split()
_RANKS = (None, "train", "val", "test")


def known_headings(columns: Columns) -> set[str]:
    chosen = [heading(name) for name in columns if name and not name.isdecimal()]
    return {*PATHS, *LABELS, "split", *chosen}


def path_column(table: Table) -> str:
    """The column that names picture files, or else has such a heading, or else comes first."""
    if table.cells.empty:
        raise HybridCBMError(f"{table.name} lists no pictures.")
    shares = table.cells.head(200).map(is_picture_name).mean()
    columns = [*table.headed(PATHS), *table.header]
    return table.picture_column or max(columns, key=lambda column: shares[column] > 0.5)


def has_classes(table: Table) -> bool:
    """Whether its header says that it gives classes, and not captions, say."""
    return bool(table.headed(LABELS)) or _yes_or_no(table.cells[table.header]).shape[1] > 1


def names_the_split(title: str) -> bool:
    return bool(re.search(r"split|partition|^(subset|set|fold|usage|phase)$", heading(title)))


def require_agreement(table: Table, pictures: Sequence[object], answers: pd.Series) -> None:
    """Refuse two rows that give one picture different answers. An empty cell is no answer."""
    rows = pd.DataFrame({"picture": list(pictures), "answer": answers}, answers.index, dtype=object)
    rows = rows[answers != ""].drop_duplicates()
    for place, picture, answer in rows[rows.duplicated("picture")].itertuples():
        first = rows["answer"][rows["picture"] == picture]
        raise HybridCBMError(
            f"{table.name}, {place}: the picture is both {first.iloc[0]!r} and {answer!r} under "
            f"{answers.name!r}, by two annotations that disagree. The other is {first.index[0]}."
        )


def from_tables(
    found: Sequence[tuple[Table, Finder]], columns: Columns, multi_label: bool | None = None
) -> Listing:
    """The pictures that tables list. Of several, each is the split that its name or folder says.

    `multi_label` says whether a picture may have several classes. By default the tables decide.
    """
    names = [table.name for table, _ in found]
    listing = Listing(", ".join(names), split_origin="the label files' names")
    for (table, finder), split in zip(found, splits_of_sources(names), strict=True):
        examples = _examples(table, finder, columns, split, listing)
        # A file of test pictures may hold no labels at all.
        if not any(example.code or split == "test" for example in examples):
            raise HybridCBMError(
                f"{table.name} gives no labelled picture in {finder.root}{listing.skipped_note()}.",
                "--pictures says where they are, and --path-column and --label-column choose the "
                "columns.",
            )
        listing.examples += examples
    return _with_label_sets(listing, multi_label)


def _examples(
    table: Table, finder: Finder, columns: Columns, file_split: str | None, listing: Listing
) -> list[Example]:
    """An example for each row whose picture is found. Its code is the whole cell, or empty.

    The other rows, the names of numbered labels and the origin of the splits go into `listing`.
    """
    path = table.column(columns.path) or path_column(table)
    label, group = table.column(columns.label), table.column(columns.group, OTHER_WAYS)
    found = table.cells[path].map(finder.find)
    is_found = found.map(bool)
    for place, listed in table.cells[path][~is_found].items():
        listing.skip(f"{table.name}, {place}", f"there is no picture {listed!r}")
    if not is_found.any():
        return []
    # So a row of totals or units does not change what the columns are taken for.
    cells = table.cells.loc[is_found, table.header]
    is_annotations = bool(table.headed(["annotationid"]))
    taken = {path, label, group, *(table.headed(_LABEL_STUDIO) if is_annotations else ())}
    free = cells.drop(columns=list(taken), errors="ignore")
    splits, used = _splits(table, free)
    if used:
        listing.split_origin = f"the column {used[0]!r}"
    free = free.drop(columns=used)

    one_hot, headed = _yes_or_no(free), table.headed(LABELS)
    if not label and one_hot.shape[1] > 1 and set(headed) <= set(one_hot):
        codes, used = one_hot.dot(one_hot.columns.to_numpy(object) + "|"), [*used, *one_hot]
    elif label or free.shape[1] or headed:
        label, name = (label, None) if label else _label_column(table, free)
        codes, used = table.cells[label][is_found].map(as_code), [*used, label, name]
        listing.names |= table.label_names.get(label, {})
        if name:
            listing.names |= dict(
                zip(codes, cells[name].mask(cells[name] == "", codes), strict=True)
            )
    else:  # The picture's folder is its class.
        codes = cells[path].map(str).str.extract(r"([^/\\]*)[/\\][^/\\]*$")[0].fillna("")
    if is_annotations:
        require_agreement(table, cells[path], codes)

    examples, titles = (
        [],
        [column for column in cells if column == group or column not in (path, *used)],
    )
    rows = zip(found[is_found].items(), codes, splits, cells[titles].to_numpy(), strict=True)
    for (place, pictures), code, split, others in rows:
        # A file of test pictures stays one, whatever a column in it says.
        split = "test" if file_split == "test" else split or file_split
        if len(pictures) > 1:  # train/1.jpg and test/1.jpg
            sides = zip(pictures, splits_of_sources(pictures), strict=True)
            pictures = [picture for picture, side in sides if side == split] or pictures
        if len(pictures) > 1:
            raise HybridCBMError(
                f"{table.name}, {place}: the path could mean {pictures[0]} or {pictures[1]}."
            )
        if code.startswith(('{"', "[{", "{'")):
            raise HybridCBMError(
                f"{table.name}, {place}: the class is a record, and not a name. Put each picture's "
                "class in a column of its own."
            )
        notes = dict(zip(titles, map(str, others), strict=True))
        group_name = as_code(notes.get(group, "")).casefold()
        examples.append(Example(pictures[0], code, split, group_name or None, notes or None))
    return examples


def _yes_or_no(cells: pd.DataFrame) -> pd.DataFrame:
    """The columns that say only yes or no, as booleans. An empty cell says no."""
    answers = {}
    for title, column in cells.items():
        words = {cell: as_code(str(cell)).casefold() for cell in column.unique()[:20]}
        if set(words.values()) <= {"", *YES, *NO}:
            answers[title] = column.map(words).isin(YES).to_numpy()
    return pd.DataFrame(answers, cells.index)


def _splits(table: Table, free: pd.DataFrame) -> tuple[Iterable[str | None], list[Any]]:
    """Each row's split, and the columns among the `free` ones that give it."""
    answers, labels = _yes_or_no(free), table.headed(LABELS)
    # In a table with a column for each class, `train` is a vehicle, and `is_train` a split.
    is_one_hot = not labels and answers.shape[1] == free.shape[1]
    flags = [c for c in answers if split_in(c) and (not is_one_hot or heading(c).startswith("is"))]
    others = free.columns.drop([*flags, *labels], errors="ignore")
    for column in sorted(others, key=names_the_split, reverse=True):
        values, is_headed = set(map(str, free[column].unique())) - {""}, names_the_split(column)
        if len(values) > 20 and not is_headed:
            continue
        split_of = {v: split_in(v) if is_headed else plain_split(v) for v in values}
        split_of |= paired_splits(values)
        if values and all(split_of.values()):
            return map(split_of.get, free[column]), [column]
        # A column such as `fold` or `set` has other meanings too.
        if is_headed and (any(split_of.values()) or re.search("split|partition", heading(column))):
            for place, cell in free[column].items():
                if cell and not split_of.get(cell):
                    raise HybridCBMError(
                        f"{table.name}, {place}: the split {cell!r} is not train, val or test. "
                        f"Write those in the column {column!r}, or take it out."
                    )
        elif is_headed:
            message = "%s: the column %r is not used as the split: it says no train, val or test."
            log.warning(message, table.name, column)
    # An unmarked row is for training, unless training is what a column marks.
    default = "test" if "train" in map(split_in, flags) else "train" if flags else None
    ranks = answers[flags] * [_RANKS.index(split_in(column)) for column in flags]
    return [_RANKS[rank] or default for rank in ranks.to_numpy(int).max(1, initial=0)], flags


def _label_column(table: Table, free: pd.DataFrame) -> tuple[str, str | None]:
    """The one column of classes, or one of numbers and another that gives each number a name."""
    headed = table.headed(LABELS)
    possible = free[[column for column in headed if column in free]] if headed else free
    if possible.shape[1] <= 1:
        return [*possible, *headed][0], None
    numeric = [column for column in possible if is_numeric(possible[column])]
    if possible.shape[1] == 2 and len(numeric) == 1:
        label, (name,) = numeric[0], possible.columns.drop(numeric)
        pairs = {(as_code(a), b.casefold()) for a, b in possible[[label, name]].values if a and b}
        # Two numbers may share a name, but most must not: those would be finer classes.
        if len(dict(pairs)) == len(pairs) < 2 * len(set(dict(pairs).values())):
            return label, name
    raise table.refusal("has several columns that could be the class", "Give --label-column.")


def _with_label_sets(listing: Listing, multi_label: bool | None) -> Listing:
    """The listing with an example for each class of each picture, in an order of its own."""
    cells = listing.codes()
    are_lists = multi_label or (multi_label is None and _are_lists(cells, listing.source))
    classes = {cell: split_cell(cell, "|;," if are_lists else "|") for cell in cells}
    blank = [example for example in listing.examples if not classes[example.code]]
    listing.examples = [
        example if code == example.code else example._replace(code=code)
        for example in listing.examples
        for code in classes[example.code]
    ]
    listing = _without_repeats(listing.with_one_spelling())
    counts = Counter(str(example.picture) for example in listing.examples)
    several = [name for name, count in counts.items() if count > 1]
    if several and multi_label is False:
        first, second, *_ = (e.code for e in listing.examples if str(e.picture) == several[0])
        raise HybridCBMError(
            f"{listing.source}: {several[0]} is both {first!r} and {second!r}, but a picture is to "
            "have one class here."
        )
    listing.is_multi_label = bool(several or multi_label)
    labelled_splits = {example.split for example in listing.examples}
    for example in (example for example in blank if str(example.picture) not in counts):
        if listing.is_multi_label and example.split in labelled_splits:
            listing.others.append(example)
        else:
            listing.skip(example.picture, "it has no class")
    return listing


def split_cell(cell: str, separators: str = "|;,") -> list[str]:
    """The distinct entries of a cell such as `cat|sofa` or `['cat', 'sofa']`."""
    if re.fullmatch(r"""\[(["'].*)?\]""", cell):
        cell, separators = re.sub(r"""^\[["']?|["']?\]$|["'], *["']""", "|", cell), "|"
    entries = map(as_code, map(str.strip, re.split(f"[{separators}]", cell)))
    return list(dict.fromkeys(filter(None, entries)))


def _are_lists(cells: Collection[str], source: str) -> bool:
    """Whether `;` and `,` separate classes. They do if a part stands alone in another cell."""
    alone = {caseless(entry) for cell in cells for entry in split_cell(cell, "|")}
    lists = [cell for cell in cells if split_cell(cell) != split_cell(cell, "|")]
    uses = Counter(caseless(entry) for cell in lists for entry in split_cell(cell))
    if alone.isdisjoint(uses) and max(uses.values(), default=0) > 1:
        advice = {"advice": "If it is a list of classes, give --multi-label."}
        log.warning("%s: %r is taken as one class.", source, lists[0], extra=advice)
    return not alone.isdisjoint(uses)


def _without_repeats(listing: Listing) -> Listing:
    """The listing with no example twice. One that is in two splits stays in the held-out one."""
    in_order = sorted(listing.examples, key=lambda example: -_RANKS.index(example.split))
    rows = {(str(example.picture), example.code): example for example in reversed(in_order)}
    if repeats := len(in_order) - len(rows):
        message = "%s: %d rows repeat another, and count once, in the split that is most held out."
        log.warning(message, listing.source, repeats)
    return replace(listing, examples=[rows[key] for key in sorted(rows)])
