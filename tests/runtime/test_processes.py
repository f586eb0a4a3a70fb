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
from helpers import finish, free_port, launch, run_cli, save_textured

from hybridcbm import HybridCBM
from hybridcbm.store import checkpoint

pytestmark = pytest.mark.slow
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
    assert re.findall(r"weights: process \d took (\d+)", err)[:2] == ["220", "200"]
    assert out.count("Saved to") == 1

    shutil.rmtree(os.environ["HYBRIDCBM_CACHE"])
    assert run_cli("train", *flags, "--out", tmp_path / "one").code == 0
    assert_alike(tmp_path / "one", tmp_path / "two", 2e-3)


def test_two_processes_give_the_model_with_regions_that_one_does(
    region_flags, textured_photos, tmp_path, empty_cache
):
    data = shutil.copytree(textured_photos, tmp_path / "data")
    for number in (1, 2):  # One for each process to find.
        (data / "red" / f"0-{number}.png").write_bytes(b"")
    flags = [*region_flags, "--data", data, "--needed-accuracy", 0.8]
    result = finish(launch(*flags, "--out", tmp_path / "two", processes=2))
    assert result.code == 0, result.err
    assert result.out.count("Saved to") == result.out.count("Accuracy: ") == 1
    assert [result.err.count(f"0-{number}.png: it is empty") for number in (1, 2)] == [1, 1]
    assert "Sampling regions: process 1 took 15 of 30" in result.err

    shutil.rmtree(os.environ["HYBRIDCBM_CACHE"])
    alone = run_cli("train", *flags, "--out", tmp_path / "one")
    assert alone.out.splitlines()[:-1] == result.out.splitlines()[:-1]
    one, two = (HybridCBM.from_pretrained(tmp_path / name) for name in ("one", "two"))
    assert one.has_regions and two.has_regions
    pictures = sorted(data.glob("*/0-0.png"))
    assert two.predict_proba(pictures) == pytest.approx(one.predict_proba(pictures), abs=0.02)


def test_two_processes_add_to_a_model_with_regions(trained_with_regions, tmp_path):
    edited = HybridCBM.from_pretrained(trained_with_regions).add_concept("red lid", "red")
    edited.save_pretrained(tmp_path / "model")
    more = save_textured(tmp_path / "more", {"amber": (230, 180, 20)}, 5, seed=1)
    flags = ["--from", tmp_path / "model", "--data", more, "--grounded", "--out", tmp_path / "out"]
    result = finish(launch(*flags, processes=2))
    assert result.code == 0, result.err
    model = HybridCBM.from_pretrained(tmp_path / "out")
    assert "red lid" in model.concepts.texts and model.class_names[-1] == "amber"
    assert "of 35 pictures, cross-validated" in result.out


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
    assert "Accuracy: 100.0% of 9 test" in out


ONE_FAILS = """import os, sys
from hybridcbm import cli
from hybridcbm.cli import data
from hybridcbm.encoders.embedder import Embedder
if os.environ["RANK"] == "1":
    {} = lambda *arguments, **options: 1 / 0
sys.exit(cli.main())"""


@pytest.mark.parametrize("step", ["Embedder._embed_pictures", "data.reporting_to"])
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


def test_two_processes_join_through_the_variables_of_mpi(training_flags, tmp_path):
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "PMI_SIZE": "2"}
    shared |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    shared |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    words = [sys.executable, "-m", "hybridcbm.cli", "train", *training_flags, "--out", tmp_path]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    started = [
        subprocess.Popen(
            list(map(str, words)), env=os.environ | shared | {"PMI_RANK": rank}, **pipes
        )
        for rank in "01"
    ]
    first, second = map(finish, started)
    assert (first.code, second.code) == (0, 0), first.err + second.err
    assert "Saved to" in first.out and not second.out
