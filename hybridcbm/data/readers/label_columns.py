"""Which column of a table holds the picture, the class, the split and the group."""

import logging
from dataclasses import dataclass

from hybridcbm.data.readers.listing import SPLIT_OF, Columns
from hybridcbm.data.readers.tables import Table, as_code, heading
from hybridcbm.errors import HybridCBMError

log = logging.getLogger(__name__)
_PATHS = "path filepath imagepath imgpath filename imagefile file imagename image img".split()
_PATHS += "picture photo images files paths imageid imgid id".split()
_LABELS = "classname class labelname label labels finelabel category dx diagnosis".split()
_LABELS += "species breed target sku product classid labelid categoryid".split()
_SPLITS = ["split", "subset", "set", "partition"]


def headings(columns: Columns) -> set[str]:
    chosen = [name for name in vars(columns).values() if name and not name.isdecimal()]
    return {*_PATHS, *_LABELS, *_SPLITS, *map(heading, chosen)}


@dataclass(frozen=True)
class Layout:
    """With no `label`, the picture's folder is its class. `name` says what a numeric one means."""

    path: int
    label: int | None
    name: int | None
    split: int | None
    group: int | None

    @classmethod
    def of(cls, table: Table, columns: Columns) -> "Layout":
        if columns.path:
            path = table.chosen(columns.path, "--path-column")
        elif found := table.headed(_PATHS) or ([] if table.header else [0]):
            path = found[0]
        else:
            raise HybridCBMError(
                f"{table.where}: say which column names the picture, with --path-column. "
                + table.describe()
            )
        group = table.chosen(columns.group, "--group-by") if columns.group else None
        split = _split_column(table)
        if columns.label:
            return cls(path, table.chosen(columns.label, "--label-column"), None, split, group)
        free = [at for at in range(table.width) if at not in (path, split, group)]
        return cls(path, *_label_columns(table, free), split, group)


def _split_column(table: Table) -> int | None:
    columns = table.headed(_SPLITS) if table.header else range(2, table.width)
    for at in columns:
        named = [value.casefold() in SPLIT_OF for value in table.values(at)]
        if any(named) if table.header else all(named):
            return at
        if table.header:
            message = "%s: the column %r is not used. It does not say train, val or test."
            log.warning(message, table.where, table.header[at])
    return None


def _label_columns(table: Table, free: list[int]) -> tuple[int | None, int | None]:
    if not free:
        return None, None
    if not table.header:
        if len(free) > 1:
            message = "%s has no header, so column %d is the class. --label-column picks another."
            log.warning(message, table.where, free[0] + 1)
        return free[0], None
    found = [at for at in table.headed(_LABELS) if at in free] or free
    if len(found) == 1:
        return found[0], None
    if len(found) == 2:
        numeric = [at for at in found if all(as_code(v).isdecimal() for v in table.values(at) if v)]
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
