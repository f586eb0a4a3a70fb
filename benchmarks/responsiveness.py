"""How long the app takes to start, and the server to answer each kind of click."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from gradio.utils import get_upload_folder
from serving import serving
from sklearn.linear_model import LogisticRegression
from timing import timed

from hybridcbm.encoders.pictures import load_picture
from hybridcbm.explain.examples import example_path
from hybridcbm.model.space import unit
from hybridcbm.runtime.progress import silent
from hybridcbm.ui.page import Page
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.server import Server
from hybridcbm.ui.visits import Visit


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


def questions(page: Page, visit: Visit) -> None:
    tab, encoder = page.explain, visit.base.encoder.wait()
    Path(get_upload_folder()).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=get_upload_folder()) as folder, torch.inference_mode():
        path = str(shutil.copy(example_path("cup"), folder))
        pixels = encoder.pixels(load_picture(path))[None]
        runs = [
            (
                timed(lambda: encoder.embed_pixels(pixels), 1)[0],
                timed(lambda: list(tab._upload(visit, path)), 1)[0],
            )
            for _ in range(15)
        ]
    encoder, whole = np.median(runs, 0)
    print(f"an upload: {whole:.2f} s, {whole / encoder:.2f} times the encoder's pass")
    click = {"action": "choose", "value": visit.explanation(1).dynamic[0].index}
    for name, work in {
        "a heat map": lambda: list(tab._choose(visit, click)),
        "what if": lambda: tab._suppose(visit, 2.0),
        "another class": lambda: tab._ask(visit, 3, 5),
    }.items():
        seconds = timed(work, 7)[0]
        print(f"{name}: {1000 * seconds:.0f} ms, {seconds / encoder:.2f} times the encoder's pass")


def slider(page: Page, visit: Visit) -> None:
    visit.tab, train = page.tabs.index(page.retrain), visit.model.data.splits["train"]
    settings = [0.5] + [None] * (len(page.retrain.settings) - 1)
    seconds = timed(lambda: next(page.retrain._retrain(visit, *settings, progress=silent)))[0]
    probe = LogisticRegression(C=100, max_iter=1000)
    fit = timed(lambda: probe.fit(unit(train.vectors), train.labels))[0]
    print(f"slider on {visit.base.name}: {seconds:.2f} s, {seconds / fit:.1f} logistic fits")


if __name__ == "__main__":
    start_up()
    page = Page(Server(["cifar100"], None, Quota()))
    page.server.warm_up()
    visit = page.server.visits.of("one")
    questions(page, visit)
    for name in ("cifar100", "cifar10"):
        visit.start_from(page.server.library.open(name))
        slider(page, visit)
