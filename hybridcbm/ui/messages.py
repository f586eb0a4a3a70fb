"""The package's warnings and errors, as the page can say them."""

import logging
import re
from collections.abc import Iterable
from contextvars import ContextVar
from pathlib import Path

from hybridcbm.budgets import LISTED_IN_A_REPORT

_ON_THE_PAGE = {"--balanced": "“Treat all classes alike”", "give --about": "state the subject"}
_remarks: ContextVar[list[str] | None] = ContextVar("remarks", default=None)


class _Collector(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        remarks = _remarks.get()
        if remarks is not None and record.levelno == logging.WARNING:
            remarks.append(record.getMessage().strip())
            del remarks[LISTED_IN_A_REPORT:]


_COLLECTOR = _Collector()


def collect_warnings(remarks: list[str] | None) -> None:
    """From now on, the warnings of this thread and of the work that it hands on go in this list."""
    logging.getLogger("hybridcbm").addHandler(_COLLECTOR)
    _remarks.set(remarks)


def for_the_page(text: str, folders: Iterable[Path | str]) -> str:
    """Without the server's own folders, and without advice that needs a command line."""
    for folder in sorted(map(str, folders), key=len, reverse=True):
        ours = re.escape(folder) + r"(?:[/\\](?:incoming|pictures))?[/\\][0-9a-f]{16,}"
        text = re.sub(ours, "The upload", re.sub(ours + r"[/\\]", "", text))
        text = text.replace(folder, Path(folder).name)
    for flag, control in _ON_THE_PAGE.items():
        text = text.replace(flag, control)
    first, *rest = re.split(r"(?<=[.?]) (?=[A-Z“-])", text)
    return " ".join([first, *(each for each in rest if not re.search(r"(^| )--\w|`", each))])


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
