"""Real launches: two CPU processes, mixed precision, and kills."""

import os
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from helpers import finish, free_port, launch, run_cli

from hybridcbm import HybridCBM
from hybridcbm.store import checkpoint

# 21 pictures in batches of 10 leave a last batch of one, so one process gets no rows.
PAPER = ["--solver", "paper", "--batch-size", 10, "--head-lr", 0.01]
EAGER_TO_SAVE = """from hybridcbm import cli
from hybridcbm.runtime import training_loop
training_loop._SECONDS_BETWEEN_SAVES = 0.1
cli.main()"""


def assert_alike(first, second, tolerance):
    first, second = HybridCBM.from_pretrained(first), HybridCBM.from_pretrained(second)
    assert first.concepts.texts == second.concepts.texts
    assert first.concepts.vectors == pytest.approx(second.concepts.vectors, abs=tolerance)
    assert first.weights == pytest.approx(
        second.weights, abs=tolerance * float(np.abs(first.weights).max())
    )


def test_two_processes_share_the_work_and_match_one(training_flags, tmp_path, empty_cache):
    flags = [*training_flags, *PAPER, "--epochs", 20]
    code, out, err = finish(launch(*flags, "--out", tmp_path / "two", processes=2))
    assert code == 0, err
    assert "pictures: process 0 took 20 of 39, and encoded 20" in err
    assert "pictures: process 1 took 19 of 39, and encoded 19" in err
    assert re.findall(r"Training: process \d took (\d+)", err) == ["220", "200"]
    assert out.count("Saved to") == 1

    shutil.rmtree(os.environ["HYBRIDCBM_CACHE"])
    assert run_cli("train", *flags, "--out", tmp_path / "one").code == 0
    assert_alike(tmp_path / "one", tmp_path / "two", 2e-3)


def test_one_process_fits_the_fast_solver_and_lists_what_the_other_cannot_read(
    training_flags, photos, trained, tmp_path
):
    data, out = shutil.copytree(photos, tmp_path / "data"), tmp_path / "out"
    (data / "train" / "001.Red_Disc" / "1.png").write_bytes(b"")
    result = finish(launch(*training_flags, "--data", data, "--out", out, processes=2))
    assert result.code == 0, result.err
    assert result.out.count("Saved to") == 1
    assert result.err.count("1.png: it is empty") == 1
    assert checkpoint.load(out).data.class_names == checkpoint.load(trained).data.class_names


def test_a_killed_run_resumes_and_ends_where_an_unbroken_one_does(model, tmp_path):
    checkpoint.save(model, tmp_path / "data")
    flags = ["--data", tmp_path / "data", "--solver", "paper", "--batch-size", 50, "--epochs", 60]
    out = tmp_path / "killed"
    command = [sys.executable, "-c", EAGER_TO_SAVE, "train", *flags, "--out", out]
    process = subprocess.Popen(list(map(str, command)))
    while not (out / "resume.json").exists() and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    process.wait()
    assert not (out / "hybridcbm.json").exists()

    resumed = run_cli("train", *flags, "--out", out)
    assert re.search(r"Resuming from step [1-9]", resumed.err)
    assert not list(out.glob("resume*"))
    assert run_cli("train", *flags, "--out", tmp_path / "unbroken").code == 0
    assert_alike(tmp_path / "unbroken", out, 1e-4)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_mixed_precision_trains(training_flags, tmp_path, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    env, precision = ({"CUDA_VISIBLE_DEVICES": "0"}, "fp16") if device == "cuda" else ({}, "bf16")
    flags = [*training_flags, *PAPER, "--epochs", 60, "--out", tmp_path]
    code, out, err = finish(launch(*flags, flags=["--mixed_precision", precision], env=env))
    assert code == 0, err
    assert "Test accuracy: 100.0%" in out


ONE_FAILS = """import os, sys
from hybridcbm import cli
from hybridcbm.cli import train
from hybridcbm.encoders.embedder import Embedder
if os.environ["RANK"] == "1":
    {} = lambda *arguments: 1 / 0
sys.exit(cli.main())"""


@pytest.mark.parametrize("step", ["Embedder._embed_share", "train.reporting_to"])
def test_when_one_process_crashes_both_end_with_its_traceback(training_flags, tmp_path, step):
    """Started by hand, as on two machines, so that no launcher stops the survivor."""
    command = [
        sys.executable,
        "-c",
        ONE_FAILS.format(step),
        "train",
        *training_flags,
        "--out",
        tmp_path,
    ]
    env = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    env |= {"WORLD_SIZE": "2", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    started = [
        subprocess.Popen(
            list(map(str, command)),
            env=env | {"RANK": rank, "LOCAL_RANK": rank},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    results = list(map(finish, started))
    assert all(result.code for result in results)
    assert "ZeroDivisionError" in results[1].err
