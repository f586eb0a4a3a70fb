"""The package's warnings and errors, as the page can say them."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_MOST_REMARKS = 200
_ON_THE_PAGE = {"--balanced": "“Treat all classes alike”", "give --about": "state the subject"}


@contextmanager
def noticing() -> Iterator[list[str]]:
    """Collect this thread's warnings, which the command line would print."""
    notices: list[str] = []
    thread, log = threading.get_ident(), logging.getLogger("hybridcbm")

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread and record.levelno == logging.WARNING:
                notices.append(record.getMessage())
                del notices[_MOST_REMARKS:]

    log.addHandler(handler := Collector())
    try:
        yield notices
    finally:
        log.removeHandler(handler)


def for_the_page(text: str, workspace: Path) -> str:
    """Without the server's own folders, and without advice that needs a command line."""
    inside = r"[/\\](?:incoming|pictures)[/\\][\w-]+[/\\]"
    text = re.sub(re.escape(str(workspace)) + inside, "", text)
    for flag, control in _ON_THE_PAGE.items():
        text = text.replace(flag, control)
    first, *rest = re.split(r"(?<=[.?]) (?=[A-Z“-])", text)
    return " ".join([first, *(each for each in rest if not re.search(r"(^| )--\w|`", each))])
