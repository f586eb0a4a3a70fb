"""Every feature through Python, the command line and the app: python benchmarks/features.py PHOTOS

PHOTOS is a folder of classes. Each time is also given as a share of the time to encode the
pictures once. The cache is filled beforehand, so that no interface pays for another. Only the
app's explanations do not use it: they have their own, which their first run fills. A command starts
Python and loads its model each time, and the app's time includes drawing its answer.
"""

import argparse
import logging
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from fields import print_rows
from timing import timed

from hybridcbm import HybridCBM
from hybridcbm.config import DEFAULT_BACKBONE
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.registry import EncoderCache
from hybridcbm.ui.library import Library
from hybridcbm.ui.page import PLACES
from hybridcbm.ui.parts import ACTIONS
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.server import Server
from hybridcbm.ui.visit import View, Visit

Steps = Iterator[tuple[str, Callable[[], object]]]
PHRASE, TAUGHT = "a clear blue sky", "a sunny day"
EXPLAIN_ALL = "explain all", "explain all again"


def in_python(files: list[Path], folder: Path) -> Steps:
    model = HybridCBM()
    yield "train", lambda: model.fit(files, [file.parent.name for file in files])
    yield "evaluate", lambda: model.evaluate(details=False)
    yield "list the concepts", lambda: model.concepts.texts
    yield "explain one", lambda: model.explain(files[0])
    for title in EXPLAIN_ALL:
        yield title, lambda: model.explain(files)
    yield "another ratio", lambda: model.refit(ratio=0.8)
    yield "rename", lambda: model.rename_concept(0, "a new name")
    yield "add a phrase", lambda: model.add_concept(PHRASE).refit_head()
    yield "teach", lambda: model.teach_concept(TAUGHT, files[:8], files[8:16])
    yield "audit", model.audit
    yield "export", lambda: model.export(folder / "export")
    yield "sort", lambda: model.sort(files, folder / "sorted")


def on_the_command_line(files: list[Path], folder: Path) -> Steps:
    def command(*words: object) -> Callable[[], object]:
        line = [sys.executable, "-m", "hybridcbm.cli", *map(str, words)]
        return partial(subprocess.run, line, cwd=folder, capture_output=True, check=True)

    for name, examples in (("with", files[:8]), ("without", files[8:16])):
        (folder / name).mkdir()
        for file in examples:
            shutil.copy(file, folder / name)
    photos, edit = files[0].parents[1], partial(command, "edit", "model", "--out")
    yield "train", command("train", "--data", photos, "--out", "model")
    yield "evaluate", command("evaluate", "model")
    yield "list the concepts", command("edit", "model")
    yield "explain one", command("explain", "model", files[0])
    for title in EXPLAIN_ALL:
        yield title, command("explain", "model", photos, "--out", "answers.csv")
    yield "another ratio", command("train", "--data", "model", "--ratio", 0.8, "--out", "ratio")
    yield "rename", edit("renamed", "--rename", 0, "a new name")
    yield "add a phrase", edit("added", "--add", PHRASE)
    yield "teach", edit("taught", "--teach", TAUGHT, "with", "without")
    yield "audit", command("audit", "model")
    yield "export", command("export", "model", "--out", "export")
    yield "sort", command("sort", "model", photos, "--out", "sorted")


def in_the_app(files: list[Path], folder: Path) -> Steps:
    server, view = Server(Library(["animals"], None, Quota()), folder, Quota()), View()
    server.warm_up()

    def visit() -> Visit:
        return Visit(server, "", view)

    def click(place: str, action: str = "", *arguments: object) -> None:
        """The action, any job that it starts, and then the place as it is drawn."""
        if action:
            ACTIONS[action].raw_function(visit(), *arguments)
        workspace = visit().workspace
        while workspace.jobs:
            time.sleep(0.01)
        for notice in workspace.notices(visit().project):
            assert not notice.is_error, notice.lines
        PLACES[place].draw(visit())

    def train() -> None:
        click("pictures", "add_pictures", None, uploads)
        click("explain", "train")

    def teach() -> None:
        ids = visit().model.data.splits["train"].ids[:16].tolist()
        visit().draft([f"shows {TAUGHT} {id}" for id in ids[:8]], True)
        click("concepts", "teach", TAUGHT, "", ids)

    def sort() -> None:
        click("explain", "move_pictures", "pile", list(visit().cards.pictures))
        click("pictures", "suggest_classes")

    uploads = [(file, f"photos/{file.parent.name}/{file.name}") for file in files]
    yield "train", train
    yield "evaluate", lambda: click("check")
    yield "list the concepts", lambda: click("concepts")
    yield "explain one", lambda: click("explain", "ask", uploads[:1])
    yield EXPLAIN_ALL[0], lambda: click("explain", "ask", uploads)
    yield EXPLAIN_ALL[1], lambda: click("explain", "explain_again")
    yield "another ratio", lambda: click("explain", "set_ratio", 0.8)
    first = visit().model.bank.ids[0]
    yield "rename", lambda: click("concepts", "rename_concept", first, "a new name")
    yield "add a phrase", lambda: click("concepts", "add_phrase", PHRASE)
    yield "teach", teach
    yield "audit", lambda: click("check", "run_audit")
    yield "export", lambda: click("check", "download_export")
    yield "sort", sort


INTERFACES = {"Python": in_python, "command line": on_the_command_line, "app": in_the_app}


def measure(photos: Path, count: int, interfaces: list[str], folder: Path) -> None:
    by_class = [sorted(own.iterdir()) for own in sorted(photos.iterdir())]
    files = []
    for source in [file for turn in zip(*by_class, strict=False) for file in turn][:count]:
        files.append(folder / "photos" / source.parent.name / source.name)
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, files[-1])
    encoder = EncoderCache().for_new_model(DEFAULT_BACKBONE, None, None, files)
    Embedder(encoder).readable_pictures(files, regions=True)
    some = files[:128]
    encoding = timed(lambda: encoder.encode_regions(some), 1)[0] * len(files) / len(some)
    rows: dict[str, list[str]] = {}
    for name in interfaces:
        (folder / name).mkdir()
        for feature, work in INTERFACES[name](files, folder / name):
            seconds = timed(work, 1)[0]
            rows.setdefault(feature, []).append(f"{seconds:.1f} s ({seconds / encoding:.2f})")
    print(f"\n{len(files):,} pictures take {encoding:.0f} s to encode ({encoder.space.mode}).")
    print_rows(["feature", *interfaces], ([feature, *cells] for feature, cells in rows.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--pictures", type=int, nargs="+", default=(50, 5000))
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for count in arguments.pictures:
        with tempfile.TemporaryDirectory() as name:
            measure(arguments.photos, count, arguments.interfaces, Path(name))
