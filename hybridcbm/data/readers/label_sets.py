"""Whether a picture has one class or a set of them, and each of those as an example of its own."""

import logging
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from hybridcbm.data.readers.label_files import NO_CLASS_GIVEN, tidied
from hybridcbm.data.readers.label_json import SEVERAL
from hybridcbm.data.readers.listing import Listing
from hybridcbm.data.readers.tables import as_code
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import caseless

log = logging.getLogger(__name__)
_SEPARATORS = "|;,"


def with_label_sets(listing: Listing, multi_label: bool | None) -> Listing:
    """`multi_label` is the user's word. Without it, a table decides, and folders give one class."""
    if listing.blank_rows is None:
        return replace(listing, is_multi_label=bool(multi_label))
    cells = listing.codes()
    are_lists = multi_label or (multi_label is None and _are_lists(cells, listing.source))
    parts = {cell: _parts(cell) if are_lists else cell.split(SEVERAL) for cell in cells}
    blank = listing.blank_rows + [each for each in listing.examples if not parts[each.code]]
    if any(own != [cell] for cell, own in parts.items()):
        examples = [e._replace(code=code) for e in listing.examples for code in parts[e.code]]
        listing = tidied(replace(listing, examples=examples))
    counts = Counter(str(each.picture) for each in listing.examples)
    several = [name for name, count in counts.items() if count > 1]
    if not (several or multi_label):
        return listing
    if multi_label is False:
        first, second, *_ = (e.code for e in listing.examples if str(e.picture) == several[0])
        raise HybridCBMError(
            f"{listing.source}: {several[0]} is both {first!r} and {second!r}, but a picture is to "
            "have one class here."
        )
    # A file of test pictures may hold no labels at all.
    labelled = {each.split for each in listing.examples}
    others = [e for e in blank if e.split in labelled and str(e.picture) not in counts]
    names = {str(each.picture) for each in others}
    skipped = [
        each
        for each in listing.skipped
        if each.file not in names and not (others and each.cause.endswith(NO_CLASS_GIVEN))
    ]
    return replace(listing, is_multi_label=True, others=others, skipped=skipped)


def _parts(cell: str) -> list[str]:
    parts = (each.strip(" []'\"") for each in re.split(f"[{_SEPARATORS}{SEVERAL}]", cell))
    return list(dict.fromkeys(map(as_code, filter(None, parts))))


def _are_lists(cells: Collection[str], source: str) -> bool:
    """A comma may be part of a name, as in "Bolt, hex". It separates if a part stands alone."""
    listed = [list(map(caseless, _parts(cell))) for cell in cells if SEVERAL not in cell]
    alone = {own[0] for own in listed if len(own) == 1}
    uses = Counter(part for own in listed if len(own) > 1 for part in own)
    if alone & uses.keys() or any("|" in cell or cell.startswith(("['", '["')) for cell in cells):
        return True
    if any(count > 1 for count in uses.values()):
        example = next(cell for cell in cells if len(_parts(cell)) > 1)
        message = "%s: %r is taken as one class. If it is a list of classes, give --multi-label."
        log.warning(message, source, example)
    return False
