"""Which columns of a table hold the picture, the class, the split and the group."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from hybridcbm.data.readers.finder import looks_like_a_picture
from hybridcbm.data.readers.groups import OTHER_WAYS
from hybridcbm.data.readers.label_json import DISPUTED, SEVERAL, disputed
from hybridcbm.data.readers.listing import Columns, is_integer
from hybridcbm.data.readers.split_names import paired_splits, plain_split, split_in
from hybridcbm.data.readers.tables import Row, Table, as_code, heading
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import some, spelling
from hybridcbm.method.data import SPLITS

log = logging.getLogger(__name__)

_PATHS = "path filepath imagepath imgpath filename imagefilename imagefile file imagename".split()
_PATHS += (
    "image img picture photo images files paths imageid imgid url imageurl externalid id".split()
)
_LABELS = "classname class labelname label labels finelabel category dx diagnosis".split()
_LABELS += "species breed target sku product classid labelid categoryid choice".split()
# Under the first of these, a value that names no split is refused. The others have more meanings.
_SPLITS, _MAYBE_SPLITS = ["split", "partition"], ["subset", "set", "fold", "usage", "phase"]
_LABEL_STUDIO = "annotationid id annotator createdat updatedat leadtime".split()
# With no header, more columns than this may be a box and its class, in any order.
_MOST_UNHEADED = 4
_TRUTH = dict.fromkeys("1 true yes y t x".split(), True) | dict.fromkeys(
    ["", *"0 false no n f".split()], False
)


def headings(columns: Columns) -> set[str]:
    chosen = [name for name in vars(columns).values() if name and not name.isdecimal()]
    return {*_PATHS, *_LABELS, *_SPLITS, "subset", "set", *map(heading, chosen)}


def names_the_class(title: str) -> bool:
    return heading(title) in _LABELS


def names_the_split(title: str) -> bool:
    """Such as `split`, `fold` or `is_valid`."""
    return heading(title) in (*_SPLITS, *_MAYBE_SPLITS) or plain_split(title) is not None


def has_classes(table: Table) -> bool:
    """Whether its header says that it gives classes, and not captions, say."""
    return bool(table.headed(_LABELS)) or len(_yes_or_no_columns(table)) > 1


def possible_class_columns(table: Table, folders: Collection[str]) -> list[tuple[str, list[str]]]:
    """The heading and values of each column whose values repeat, as classes do and captions do not.

    There are none if a column names the `folders`, since both then say the same.
    """
    possible, folder_names = [], set(map(spelling, folders))
    for at in sorted(set(range(len(table.header))) - set(table.headed(_PATHS))):
        values = sorted(set(table.values(at)) - {""})
        if len(values) < 2 or all(map(split_in, values)):
            continue
        if set(map(spelling, values)) <= folder_names:
            return []
        if 2 * len(values) <= len(table.rows):
            possible.append((table.header[at], values))
    return possible


@dataclass(frozen=True)
class Layout:
    """The class is in `label`, or is the heading of the one `one_hot` column that says yes, or else
    is the picture's folder. `name` says what a numeric label means. The split is in `split`, or is
    that of the `flags` column that says yes.
    """

    table: Table
    path: int
    group: int | None
    split: int | None
    flags: dict[int, str]
    label: int | None = None
    name: int | None = None
    one_hot: tuple[int, ...] = ()

    @classmethod
    def of(cls, table: Table, columns: Columns) -> "Layout":
        if columns.path:
            path = table.chosen(columns.path, "--path-column")
        elif not table.header:
            path = _column_of_pictures(table)
        elif found := table.headed(_PATHS):
            path = found[0]
        else:
            raise HybridCBMError(
                f"{table.where}: say which column names the picture, with --path-column. "
                + table.describe()
            )
        # A row of totals or units must not change what the columns are taken for.
        listing = [row for row in table.rows if looks_like_a_picture(row.at(path))]
        table = replace(table, rows=listing) if 2 * len(listing) > len(table.rows) else table
        group = _group_column(table, columns.group) if columns.group else None
        label = table.chosen(columns.label, "--label-column") if columns.label else None
        unused = table.headed(_LABEL_STUDIO) if table.headed(_LABEL_STUDIO[:1]) else []
        free = [at for at in range(table.width) if at not in (path, group, label, *unused)]
        split, flags = _split_column(table, free), _flag_columns(table, free)
        layout = cls(table, path, group, split, flags, label)
        free = [at for at in free if at not in (split, *flags)]
        if label is not None or not free:
            return layout
        one_hot = tuple(at for at in _yes_or_no_columns(table) if at in free)
        if len(one_hot) > 1 and set(table.headed(_LABELS)) <= set(one_hot):
            return replace(layout, one_hot=one_hot)
        label, name = _label_columns(table, free)
        return replace(layout, label=label, name=name)

    @property
    def split_origin(self) -> str | None:
        at = next(iter(self.flags), None) if self.split is None else self.split
        if at is None:
            return None
        return f"the column {self.table.header[at]!r}" if self.table.header else f"column {at + 1}"

    def code(self, row: Row) -> str:
        """Empty if the row has no class. Several are joined by `SEVERAL`."""
        if self.one_hot:
            found = [self.table.header[at] for at in self.one_hot if _says(row.at(at))]
        elif self.label is None:
            found = row.at(self.path).replace("\\", "/").split("/")[-2:-1]
        else:
            found = [" ".join(each.split()) for each in row.at(self.label).split(SEVERAL)]
        if DISPUTED in row.at(self.label):
            raise disputed(self.table.place(row), found[0], found[-1])
        if found and found[0].startswith(('{"', "[{", "{'")):
            raise HybridCBMError(
                f"{self.table.place(row)}: the class is a record, {found[0][:40]!r}, and not a "
                "name. Put each picture's class in a column of its own."
            )
        return SEVERAL.join(map(as_code, found))

    def side(self, row: Row) -> str | None:
        if cell := row.at(self.split):
            if not (split := self._paired.get(cell) or split_in(cell)):
                place = self.table.place(row)
                raise HybridCBMError(f"{place}: the split {cell!r} is not train, val or test.")
            return split
        if not self.flags:
            return None
        marked = [split for at, split in self.flags.items() if _says(row.at(at))]
        others = "test" if "train" in self.flags.values() else "train"
        return max(marked, key=SPLITS.index, default=others)

    @cached_property
    def _paired(self) -> dict[str, str]:
        return paired_splits({row.at(self.split) for row in self.table.rows})


def _group_column(table: Table, column: str) -> int:
    try:
        return table.chosen(column, "--group-by")
    except HybridCBMError as error:
        raise HybridCBMError(f"{error} {OTHER_WAYS}") from error


def _column_of_pictures(table: Table) -> int:
    """The first, unless another has more names of picture files."""
    return max(range(table.width), key=lambda at: sum(map(looks_like_a_picture, table.values(at))))


def _says(cell: str) -> bool | None:
    return _TRUTH.get(as_code(cell).casefold())


def _yes_or_no_columns(table: Table) -> list[int]:
    columns = range(len(table.header))
    return [
        at for at in columns if table.header[at] and None not in map(_says, set(table.values(at)))
    ]


def _split_column(table: Table, free: list[int]) -> int | None:
    """By its values, whatever its heading. Those under a heading for classes are classes."""
    titles = {at: heading(table.header[at]) if table.header else "" for at in free}
    sure = [at for at in free if any(word in titles[at] for word in _SPLITS)]
    likely = [at for at in free if titles[at] in _MAYBE_SPLITS]
    for at in dict.fromkeys([*sure, *likely, *free]):
        values = set(table.values(at)) - {""}
        if at in sure + likely and (any(map(split_in, values)) or paired_splits(values)):
            return at
        is_plain = bool(values) and all(map(plain_split, values)) and len(free) > 1
        if titles[at] not in _LABELS and (is_plain or 2 * len(paired_splits(values)) > len(values)):
            return at
    if _flag_columns(table, free):
        return None
    if unread := [at for at in sure if any(table.values(at))]:
        raise HybridCBMError(
            f"{table.where}: the column {table.header[unread[0]]!r} holds "
            f"{some(sorted(set(table.values(unread[0]))))}, so it is not clear which pictures are "
            "for testing. Write train, val and test there, or take the column out."
        )
    for at in likely:
        message = "%s: the column %r is not used as the split. It does not say train, val or test."
        log.warning(message, table.where, table.header[at])
    return None


def _flag_columns(table: Table, free: list[int]) -> dict[int, str]:
    """Such as `is_valid`. In a one-hot table, `train` is a class if no row has it with another."""
    yes_or_no = [at for at in _yes_or_no_columns(table) if at in free]
    flags = {at: split for at in yes_or_no if (split := split_in(table.header[at]))}
    others = [at for at in yes_or_no if at not in flags]
    if others and not table.headed(_LABELS):
        labelled = [row for row in table.rows if any(_says(row.at(at)) for at in others)]
        flags = {
            at: split
            for at, split in flags.items()
            if any(_says(row.at(at)) for row in labelled) or heading(table.header[at])[:2] == "is"
        }
    return flags


def _label_columns(table: Table, free: list[int]) -> tuple[int, int | None]:
    if not table.header and len(free) <= _MOST_UNHEADED:
        if len(free) > 1:
            message = "%s has no header, so column %d is the class. --label-column picks another."
            log.warning(message, table.where, free[0] + 1)
        return free[0], None
    found = [at for at in table.headed(_LABELS) if at in free] or free
    if len(found) == 1:
        return found[0], None
    if len(found) == 2:
        numeric = [at for at in found if all(is_integer(as_code(v)) for v in table.values(at) if v)]
        label = (numeric or found)[0]
        (name,) = set(found) - {label}
        cells = ((as_code(row.at(label)), row.at(name).casefold()) for row in table.rows)
        pairs = {pair for pair in cells if all(pair)}
        codes, names = (len({pair[side] for pair in pairs}) for side in (0, 1))
        # Two ids may share a name, but most must not: those would be finer classes.
        if codes == len(pairs) and (names == codes or (numeric == [label] and 2 * names > codes)):
            return label, name if numeric == [label] else None
    raise HybridCBMError(
        f"{table.where}: say which column is the class, with --label-column. {table.describe()}"
    )
