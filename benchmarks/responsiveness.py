"""How long the app takes to start, and its server to explain an upload and to retrain."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from timing import timed

from hybridcbm.encoders.pictures import load_picture
from hybridcbm.encoders.space import unit
from hybridcbm.runtime.files import example_photos
from hybridcbm.ui.library import Library
from hybridcbm.ui.places import explain, fitting, header
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.server import Server
from hybridcbm.ui.visit import View, Visit


def start_up() -> None:
    def python(*words: str) -> float:
        return timed(lambda: subprocess.check_output([sys.executable, *words]), 1)[0]

    def app() -> float:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "hybridcbm.cli", "app", "--workspace", folder]
            started = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
                line, seconds = server.stdout.readline(), time.perf_counter() - started
                server.kill()
        assert b"HybridCBM is at" in line, "The app did not start."
        return seconds

    # The importer leaves at once: the app does not pay for shutting torch down either.
    imports = "import gradio, os, torch; os._exit(0)"
    runs = [(python("-c", imports), app(), python("-m", "hybridcbm.cli", "--help")) for _ in "123"]
    floor, ours, usage = np.median(runs, 0)
    print(f"start: {ours:.1f} s, {ours / floor:.2f} times importing gradio and torch")
    print(f"--help: {usage:.2f} s, {usage / floor:.2f} times that import")


def click(server: Server, view: View, action: Callable[[Visit], object]) -> None:
    """One action, any job that it starts, and the explanation that is then on show."""
    action(visit := Visit(server, "", view))
    while visit.workspace.jobs:
        time.sleep(0.01)
    explain.draw(Visit(server, "", view))


def questions(server: Server, folder: Path) -> None:
    encoder = server.library.encoder(server.library.first.data.space).require()
    picture, runs, view = load_picture(example_photos()[0]), [], View()

    def ask(visit: Visit) -> None:
        explain.ask(visit, [(folder / f"{len(runs)}.jpg", "lion.jpg")])

    for degrees in range(15):
        picture.rotate(degrees).save(folder / f"{len(runs)}.jpg")
        whole = timed(lambda: click(server, view, ask), 1)[0]
        runs.append((timed(lambda: encoder.encode_images(picture), 1)[0], whole))
    once, whole = np.median(runs, 0)
    print(f"an upload: {whole:.2f} s, {whole / once:.2f} times the encoder's pass")


def slider(server: Server, name: str) -> None:
    click(server, view := View(), lambda visit: header.open_project(visit, f"ready:{name}"))
    train = server.library.offered(f"ready:{name}")[1].data.splits["train"]
    ratios = iter([0.1, 0.3, 0.7, 0.4, 0.6, 0.2, 0.8, 0.1])

    def move() -> None:
        click(server, view, lambda visit: fitting.retrain(visit, {"ratio": next(ratios)}))

    first, seconds, again = (timed(move, repeats)[0] for repeats in (1, 6, 1))
    probe = LogisticRegression(C=100, max_iter=1000)
    fit = timed(lambda: probe.fit(unit(train.vectors), train.labels))[0]
    for title, each in (("first", first), ("a new ratio", seconds), ("an earlier one", again)):
        print(f"slider on {name}, {title}: {each:.2f} s, {each / fit:.2f} logistic fits")


if __name__ == "__main__":
    start_up()
    with tempfile.TemporaryDirectory() as name:
        server = Server(Library(["animals"], None, Quota()), Path(name, "workspace"), Quota())
        server.warm_up()
        questions(server, Path(name))
        for model in ("animals", "cifar100"):
            slider(server, model)
