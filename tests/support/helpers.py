import io
import os
import socket
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from hybridcbm.cli import main
from hybridcbm.encoders.space import EmbeddingSpace, Phrases
from hybridcbm.method.data import TrainingData
from hybridcbm.method.pictures import FeatureSet

ROOT = Path(__file__).resolve().parents[2]
COLOURS = {"red": (220, 30, 30), "green": (30, 160, 50), "blue": (30, 60, 220)}


class Result(NamedTuple):
    code: int
    out: str
    err: str


def run_cli(*words):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            code = main([str(word) for word in words])
        except SystemExit as stop:
            code = stop.code
    return Result(code, out.getvalue(), err.getvalue())


def succeeds(*words):
    result = run_cli(*words)
    assert result.code == 0, result.err
    return result


def refusal(*words):
    """Run a command that must fail, and return its one error message."""
    result = run_cli(*words)
    assert result.code != 0
    (message,) = [line for line in result.err.splitlines() if "error: " in line]
    return message


def touch(root, *names):
    """Empty files, and empty folders for the names that end in a slash."""
    for name in names:
        (root / name if name.endswith("/") else (root / name).parent).mkdir(0o777, True, True)
        (root / name).touch()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launch(*words, processes=1, env=None, flags=()):
    """Start `accelerate launch train_accelerate.py` on the CPU, on loopback."""
    command = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes", processes]
    if processes > 1:
        command += ["--multi_gpu", "--main_process_ip", "127.0.0.1"]
        command += ["--main_process_port", free_port()]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    settings = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        [str(word) for word in (*command, *flags, ROOT / "train_accelerate.py", *words)],
        env=os.environ | settings | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    out, err = process.communicate(timeout=400)
    return Result(process.returncode, out, err)


def shape_picture(colour, shape, rng, size):
    picture = Image.new("RGB", (size, size), (int(rng.integers(200, 256)),) * 3)
    radius = size * rng.uniform(0.25, 0.38)
    x, y = size / 2 + rng.uniform(-0.1, 0.1, 2) * size
    sides = {"circle": 60, "square": 4, "triangle": 3}[shape]
    ImageDraw.Draw(picture).regular_polygon((x, y, radius), sides, rng.uniform(-9, 9), colour)
    return picture


def textured_picture(colour, rng, size=128, box=None):
    """A grey, cloudy ground that no other picture shares, with a striped square of this colour.

    `box` is the square's left, top, right and bottom, as shares. By default it lies anywhere.
    """
    clouds = rng.integers(70, 220, (7, 7, 1)) + rng.integers(-12, 13, (7, 7, 3))
    ground = Image.fromarray(clouds.astype(np.uint8)).resize((size, size), Image.Resampling.BICUBIC)
    pixels = np.asarray(ground) + rng.normal(0, 6, (size, size, 1))
    if box is None:
        corner = rng.uniform(0.02, 0.53, 2)
        box = (*corner, *(corner + 0.45))
    left, top, right, bottom = (round(edge * size) for edge in box)
    stripes = 1 - 0.25 * (np.arange(right - left) // 4 % 2)
    pixels[top:bottom, left:right] = stripes[:, None] * np.array(colour)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def save_textured(root, colours, count, seed=0):
    """`count` pictures in a folder for each name in `colours`. Returns `root`."""
    rng = np.random.default_rng(seed)
    for name, colour in colours.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            textured_picture(colour, rng).save(root / name / f"{seed}-{number}.png")
    return root


def altered_copies(picture):
    """By the file's ending: smaller, saved as JPEG, mirrored, and shifted by 4 pixels."""
    width, height = picture.size
    return {
        "-small.png": picture.resize((width * 7 // 8, height * 7 // 8)),
        "-again.jpg": picture,
        "-mirrored.png": ImageOps.mirror(picture),
        "-shifted.png": picture.crop((4, 0, width, height)).resize(picture.size),
    }


def labelled_files(root):
    """The pictures in the class folders of `root`, and the names of their folders."""
    paths = sorted(root.glob("*/*"))
    return paths, [path.parent.name for path in paths]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def synthetic_data(classes=6, shots=20, width=48, seed=0, phrases=14, spread=0.9):
    """Gaussian classes, with phrases that point roughly at them from another cone."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((classes, width))
    picture_cone, text_cone = 2 * rng.standard_normal((2, width))

    def pictures(count):
        labels = np.repeat(np.arange(classes), count)
        noise = 2 * spread * rng.standard_normal((len(labels), width))
        return FeatureSet((picture_cone + centres[labels] + noise).astype(np.float16), labels)

    def texts(labels, noise):
        vectors = text_cone + centres[labels] + noise * rng.standard_normal((len(labels), width))
        return vectors.astype(np.float16)

    owners = np.repeat(np.arange(classes), phrases)
    names = tuple(f"feature{row}" for row in range(len(owners)))
    candidates = Phrases(names, texts(owners, 1.5), tuple((int(label),) for label in owners))
    return TrainingData(
        EmbeddingSpace("synthetic", width, (1.0, 0.0)),
        tuple(f"class{label}" for label in range(classes)),
        texts(np.arange(classes), 1.0),
        {"train": pictures(shots), "val": pictures(10), "test": pictures(40)},
        candidates,
        candidates.take([]),
    )
