"""`hybridcbm space`, against a Hub on loopback."""

# ruff: noqa: F811
import hashlib
import io
import json
import subprocess

import pytest
import yaml
from helpers import ROOT, refusal, run_cli
from hub_fixtures import client, hub  # noqa: F401
from hub_server import Refusal, Repo
from packaging.requirements import Requirement
from PIL import Image

from hybridcbm import HybridCBMError
from hybridcbm.cli import app, parser
from hybridcbm.runtime.files import example_photos
from hybridcbm.store import checkpoint, space_files
from hybridcbm.ui.library import encoded_ahead, shown_examples


def test_a_space_is_made_and_then_updated(hub, client, model, tmp_path):
    checkpoint.save(model, tmp_path / "model")
    client(run_cli, "push", tmp_path / "model", "me/m", "--private", "--no-embeddings")
    notes = Image.Exif()
    notes[0x010F] = "My camera"
    Image.new("RGB", (3000, 1500), "red").save(tmp_path / "at home.jpg", exif=notes)
    words = ["space", "me/app", "--model", "me/m", "--model", "grocery", "--examples", tmp_path]
    result = client(run_cli, *words)
    assert result.code == 0, result.err
    assert "me/m, which is private" in result.out
    assert "Retraining me/m" in result.out
    space = hub.spaces["me/app"]
    assert space.variables == {"HYBRIDCBM_MODELS": "me/m,grocery", "HYBRIDCBM_EXAMPLES": "examples"}
    (example,) = [data for name, data in space.files.items() if name.startswith("examples/")]
    assert Image.open(io.BytesIO(example)).size == (1024, 512)
    assert b"My camera" not in example

    assert space.private

    mine = {"packages.txt": b"mine", "assets/logo.png": b"mine", "app.py": b"mine"}
    before = space.commit(space.files | mine).files
    assert client(run_cli, "space", "me/app").code == 0
    assert space.files == before

    listed = json.loads(before["hybridcbm-files.json"])
    listed |= {name: hashlib.sha256(b"old").hexdigest() for name in ("hybridcbm/old.py", "app.py")}
    space.commit(
        before | {"hybridcbm/old.py": b"old", "hybridcbm-files.json": json.dumps(listed).encode()}
    )
    assert "app.py was changed in the Space" in client(refusal, "space", "me/app")
    space.commit(space.files | {"app.py": b"old"})
    assert client(run_cli, "space", "me/app").code == 0
    assert "hybridcbm/old.py" not in space.files and b"main(" in space.files["app.py"]


def test_a_space_that_is_not_ours_or_is_too_public_is_refused(hub, client, model, tmp_path):
    files = {"app.py": b"theirs", "assets/logo.png": b"theirs"}
    hub.spaces["me/other"] = Repo().commit(files)
    assert "not made by `hybridcbm space`" in client(refusal, "space", "me/other")
    assert hub.spaces["me/other"].files == files

    checkpoint.save(model, tmp_path)
    client(run_cli, "push", tmp_path, "me/m", "--private")
    hub.spaces["me/open"] = Repo().commit({})
    assert "is public" in client(refusal, "space", "me/open", "--model", "me/m")


def test_it_gets_all_that_the_app_needs_and_no_other_picture():
    listed = subprocess.run(
        ["git", "ls-files", "hybridcbm", "assets"], cwd=ROOT, capture_output=True, text=True
    )
    if not listed.stdout:
        pytest.skip("needs a git checkout")
    files = space_files.app_files()
    assert set(files) >= {*listed.stdout.splitlines(), "app.py", "requirements.txt"}
    assert len([name for name in files if name.endswith(".jpg")]) == len(
        example_photos(of_all_models=True)
    )


def test_refusals_are_explained(hub, client, trained, tmp_path):
    assert "hybridcbm push" in client(refusal, "space", "me/app", "--model", trained)
    assert "not found" in client(refusal, "space", "me/app", "--model", "me/absent")
    assert "no pictures" in client(refusal, "space", "me/app", "--examples", tmp_path)
    hub.refusals["/repos/create"] = Refusal(402, "Gradio Spaces require a subscription")
    result = client(run_cli, "space", "me/app")
    assert "require a subscription. A Gradio Space needs a plan" in result.err
    assert "Not available on the Space" in result.out
    assert not hub.spaces


def test_the_repository_is_a_space_as_it_stands():
    front = yaml.safe_load((ROOT / "README.md").read_text().split("---\n")[1])
    assert front == space_files.front_matter().to_dict() | {"sdk_version": front["sdk_version"]}
    needs = map(Requirement, (ROOT / "requirements.txt").read_text().splitlines())
    assert front["sdk_version"] in next(each for each in needs if each.name == "gradio").specifier
    assert f'requires-python = ">={front["python_version"]}"' in (
        (ROOT / "pyproject.toml").read_text()
    )


def test_a_flag_wins_over_the_variable(monkeypatch):
    def offered(*words):
        return app.model_names(parser().parse_args(["app", *words]))

    monkeypatch.setenv("HYBRIDCBM_MODELS", "")
    assert offered() == ["animals"]
    monkeypatch.setenv("HYBRIDCBM_MODELS", "me/a@v1, grocery,")
    assert offered() == ["me/a@v1", "grocery"]
    assert offered("--model", "me/b", "--revision", "v2") == ["me/b@v2"]
    with pytest.raises(HybridCBMError, match="needs --model"):
        offered("--revision", "v2")


def test_own_examples_never_take_a_bundled_ones_embedding(monkeypatch, tmp_path):
    space = checkpoint.load_model("cifar10").data.space
    assert list(encoded_ahead(space)) == example_photos(of_all_models=True)
    Image.new("RGB", (9, 9)).save(tmp_path / "lion.png")
    monkeypatch.setenv("HYBRIDCBM_EXAMPLES", str(tmp_path))
    assert shown_examples() == [tmp_path / "lion.png"]
    assert not set(shown_examples()) & encoded_ahead(space).keys()


def test_the_manual_makes_a_space_with_our_command_alone():
    """`hf upload` would make a model repository, and send any photos in the clone."""
    pages = [
        page.read_text(encoding="utf-8")
        for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    ]
    assert any("hybridcbm space OWNER/NAME" in page for page in pages)
    assert not any("hf upload" in page for page in pages)
