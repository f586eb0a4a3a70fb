"""How long each place takes to open in Chromium, with 5,000 pictures in a project against 50.

Both projects are made through the app's own actions, from drawn pictures and the tests' tiny
encoder, so that it takes minutes. A fifth of each project's pictures are left unsorted.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))

from browsing import app, chromium, visit
from helpers import run_cli, save_textured
from tiny import save_tiny_encoder
from visitor import Visitor, server_for

from hybridcbm.ui.actions import pile, projects, training

COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 160, 50),
    "blue": (30, 60, 220),
    "yellow": (230, 220, 20),
    "purple": (130, 40, 160),
}
# Each is there only once its place has been drawn.
DRAWN = {
    "explain": ".reason",
    "pictures": "#sheet-ticks .wrap > label",
    "concepts": ".concept-cards img",
    "check": "#accuracy .figure",
}


def project_of(visitor: Visitor, count: int, folder: Path) -> str:
    each = count // len(COLOURS)
    labelled = save_textured(folder / "labelled", COLOURS, each - each // 5, seed=count)
    unsorted = save_textured(folder / "unsorted", COLOURS, each // 5, seed=count + 1)
    errors = visitor.do(projects.new_project) + visitor.add(labelled) + visitor.do(training.train)
    errors += visitor.add(*sorted(unsorted.rglob("*.png"))) + visitor.do(pile.suggest)
    assert not errors and len(visitor.visit.cards.pictures) == count, errors
    return visitor.visit.project.key


def seconds_to_open(context: object, address: str, place: str, key: str) -> float:
    """From asking for its address to seeing it."""
    started = time.perf_counter()
    page = visit(context, address, f"{place}&project={key}")
    page.locator(DRAWN[place]).first.wait_for()
    seconds = time.perf_counter() - started
    page.close()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        os.environ["HYBRIDCBM_CACHE"] = str(root / "cache")
        (root / "encoder").mkdir()
        flags = [
            "--backbone",
            save_tiny_encoder(root / "encoder", 0, True),
            "--out",
            root / "model",
        ]
        assert run_cli("train", "--data", save_textured(root / "few", COLOURS, 3), *flags).code == 0
        visitor = Visitor(server_for(root / "model", root / "workspace"))
        keys = [project_of(visitor, n, root / str(n)) for n in (50, arguments.pictures)]
        flags = ["--model", root / "model", "--workspace", root / "workspace"]
        with app(*flags) as address, chromium() as browser, browser.new_context() as context:
            for place in DRAWN:  # The browser fetches Gradio's scripts once.
                visit(context, address, place).wait_for_selector(
                    "#message .encoder", state="detached"
                )
                context.pages[0].close()
            for place in DRAWN:
                runs = range(1 + arguments.repeats)
                first, *later = (
                    [seconds_to_open(context, address, place, k) for k in keys] for _ in runs
                )
                for when, (small, large) in (("first", first), ("later", np.median(later, 0))):
                    times = f"{small:.2f} s and {large:.2f} s"
                    print(f"{place}, {when}: {times}, {large / small:.2f} times")


if __name__ == "__main__":
    main()
