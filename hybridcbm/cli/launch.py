"""What the two training commands share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hybridcbm.processes import Processes
from hybridcbm.progress import Progress, ProgressBars, silent
from hybridcbm.storage import require_writable


@contextmanager
def launched(out: Path) -> Iterator[tuple[Processes, Progress]]:
    """Join the other processes, and make sure that the result can be saved."""
    with closing(Processes.launched()) as processes, closing(ProgressBars()) as bars:
        processes.on_main(lambda: require_writable(out))
        yield processes, bars if processes.is_main else silent
