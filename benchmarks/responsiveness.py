"""How long the app takes to start, and the server to answer each kind of click."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from serving import serving
from sklearn.linear_model import LogisticRegression
from timing import timed

from hybridcbm.cli.app import share_one_heap
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.explain.examples import example_path
from hybridcbm.explain.heat_maps import heat_map
from hybridcbm.model.space import unit
from hybridcbm.ui.library import Library
from hybridcbm.ui.page import respond
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.server import Server
from hybridcbm.ui.visit import Form


def start_up() -> None:
    def python(*words: str) -> float:
        return timed(lambda: subprocess.check_output([sys.executable, *words]), 1)[0]

    def app() -> float:
        started = time.perf_counter()
        with serving():
            return time.perf_counter() - started

    # The importer leaves at once: the app does not pay for shutting torch down either.
    imports = "import gradio, os, torch; os._exit(0)"
    runs = [(python("-c", imports), app(), python("-m", "hybridcbm.cli", "--help")) for _ in "123"]
    floor, ours, usage = np.median(runs, 0)
    print(f"start: {ours:.1f} s, {ours - floor:.1f} s more than importing gradio and torch")
    print(f"--help: {usage:.2f} s, {usage / floor:.2f} times that import")


def click(server: Server, action: str, view: dict, **form: str) -> None:
    """One request, and any job that it starts."""
    respond(server, "", Form(action=action, form=form, view=view, id=str(time.time())))
    while server.workspaces.of("").jobs:
        time.sleep(0.01)


def questions(server: Server) -> None:
    encoder, rng = (
        server.library.encoder(server.library.first.model).wait(),
        np.random.default_rng(0),
    )
    picture, runs = load_picture(example_path("lion")), []
    for _ in range(15):
        (folder := server.workspaces.folder / "incoming" / "lot").mkdir(parents=True)
        picture.rotate(rng.uniform(0, 9)).save(folder / "lion.jpg")
        whole = timed(lambda: click(server, "ask", {}, batch="lot"), 1)[0]
        runs.append((timed(lambda: encoder.encode_images(picture), 1)[0], whole))
    once, whole = np.median(runs, 0)
    print(f"an upload: {whole:.2f} s, {whole / once:.2f} times the encoder's pass")
    seconds = timed(lambda: heat_map(encoder, picture, server.library.first.model, 0))[0]
    print(f"a heat map: {seconds:.2f} s, {seconds / once:.2f} times the encoder's pass")


def slider(server: Server, name: str) -> None:
    click(server, "open_model", {}, key=f"offered:{name}")
    train = server.library.offered(name).model.data.splits["train"]
    ratios = iter(["0.5", "0.3", "0.7", "0.4", "0.6", "0.2", "0.8", "0.5"])

    def move() -> None:
        click(server, "retrain", {"tab": "retrain"}, ratio=next(ratios))

    first, seconds, again = (timed(move, repeats)[0] for repeats in (1, 6, 1))
    probe = LogisticRegression(C=100, max_iter=1000)
    fit = timed(lambda: probe.fit(unit(train.vectors), train.labels))[0]
    for title, each in (("first", first), ("a new ratio", seconds), ("an earlier one", again)):
        print(f"slider on {name}, {title}: {each:.2f} s, {each / fit:.2f} logistic fits")


if __name__ == "__main__":
    start_up()
    share_one_heap()
    with tempfile.TemporaryDirectory() as workspace:
        server = Server(Library(["cifar100"], None, Quota()), Path(workspace), Quota())
        server.warm_up()
        questions(server)
        for name in ("cifar100", "cifar10"):
            slider(server, name)
