"""`hybridcbm sort`."""

import shlex
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from hybridcbm.cli.data import report_skipped
from hybridcbm.data.readers.listing import Skipped
from hybridcbm.data.readers.sorted_folders import CONFIRMED, NONE, TABLE, UNSURE
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.registry import encoder_for
from hybridcbm.method.wording import UNTESTED
from hybridcbm.runtime.progress import ProgressBars
from hybridcbm.store.loading import load_model
from hybridcbm.workbench import sorting


def run(arguments: Namespace) -> None:
    out = arguments.out
    sorting.require_free(out)
    pictures, others = sorting.pictures_under(arguments.pictures)
    model = load_model(arguments.model)
    with closing(ProgressBars()) as bars:
        pile = sorting.look_at(
            model, pictures, Embedder(encoder_for(model.data.space), progress=bars)
        )
        rows = sorting.write_folders(pile, out, others, bars)
    report_skipped([Skipped(str(row.picture), row.note) for row in rows if row.copy is None])
    print(*_counts(rows, out), *[UNTESTED] * model.is_untested, *_to_label(rows), sep="\n")
    train = shlex.join(["hybridcbm", "train", "--from", arguments.model, "--data", str(out)])
    print(
        f"Move what is wrong or unsure to its class's folder, and what you find right into its "
        f"class's {CONFIRMED!r} folder. Then run:\n  {train}"
    )


def _counts(rows: Sequence[sorting.Suggestion], out: Path) -> list[str]:
    counts = Counter(row.copy.parent.name for row in rows if row.copy)
    copied = counts.total()
    counts.update(name for row in rows if row.status == "sure" for name in row.class_names[1:])
    folders = [*sorted(counts.keys() - {UNSURE, NONE}), UNSURE, NONE]
    title = f"Copied {copied} pictures into {out}, and listed them in {out / TABLE}:"
    return [title, *(f"  {counts[folder]:6}  {folder}" for folder in folders)]


def _to_label(rows: Sequence[sorting.Suggestion]) -> list[str]:
    chosen = {row.label_next: f"  {row.copy}" for row in rows if row.label_next}
    title = "Your labels for these would teach the model most:"
    return [title, *(chosen[place] for place in sorted(chosen))] if chosen else []
