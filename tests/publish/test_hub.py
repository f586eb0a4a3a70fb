"""Pushing and downloading, by the real client against a Hub on loopback."""

# ruff: noqa: F811
import json
import shlex
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import yaml
from helpers import ROOT, refusal, run_cli
from hub_fixtures import ENCODER, client, hub  # noqa: F401
from hub_server import READER, Refusal
from markdown_it import MarkdownIt

from hybridcbm import HybridCBM, HybridCBMError, Translator
from hybridcbm.data.pipeline import Pipeline, translator_of
from hybridcbm.method.accuracy import accuracy_of
from hybridcbm.runtime import sources
from hybridcbm.store import checkpoint
from hybridcbm.workbench.sharing import model_card, public_encoder

pytestmark = pytest.mark.slow
TRANSLATOR = ROOT / "tests" / "format-1" / "translator"


@pytest.fixture
def saved(model, tmp_path):
    checkpoint.save(model, tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def train(training_flags, tmp_path):
    return ["train", *training_flags, "--backbone", ENCODER, "--out", tmp_path / "my run"]


def push(source, repo, **options):
    return HybridCBM.from_pretrained(source).push_to_hub(repo, **options)


def weights(source, revision=None):
    return np.array(HybridCBM.from_pretrained(source, revision=revision).weights)


def explained(source, picture):
    (why,) = HybridCBM.from_pretrained(source).explain(picture)
    return why.class_name, "gradio" in sys.modules


def translators_seed(source):
    return translator_of(checkpoint.load_model(source))._report["seed"]


def test_training_pushes_its_own_files_in_one_commit(hub, client, train, photos, tmp_path):
    out = tmp_path / "my run"
    out.mkdir()
    (out / ".env").write_text("a secret")
    result = client(run_cli, *train, "--push-to-hub", "me/discs", "--private")
    assert result.code == 0, result.err
    assert f"Pushed to {hub.url}/me/discs" in result.out
    assert "embeddings of 39 pictures" in result.err
    repo = hub.models["me/discs"]
    assert repo.private
    assert len(repo.commits) == 2  # The first is the Hub's own.
    assert (out / "local-pictures.json").exists()
    own = {path.name for path in out.iterdir() if checkpoint.CHECKPOINT.owns(path.name)}
    assert set(repo.files) == own | {"README.md", ".gitattributes"}
    assert not any(str(tmp_path.parent).encode() in data for data in repo.files.values())
    picture = photos / "test" / "002.Green_Disc" / "0.png"
    assert client(explained, "me/discs", picture) == ("Green Disc", False)
    with pytest.raises(HybridCBMError, match="not found"):  # A visitor has not the owner's token.
        client(sources.from_hub, "me/discs", checkpoint.CHECKPOINT, 10**8)


@pytest.mark.parametrize(
    ("token", "flags", "message"),
    [
        ("", ["me/x"], "needs a token"),
        ("expired", ["me/x"], "does not accept your token"),
        (READER, ["me/x"], "no permission"),
        (READER, ["me/open"], "no permission"),
        (None, ["lab/x"], "no permission"),
        (None, ["x"], "owner/name"),
        (None, ["me/open", "--private"], "exists and is public"),
    ],
)
def test_a_push_that_cannot_work_stops_training_first(
    hub, client, train, saved, tmp_path, token, flags, message
):
    hub.add("me/open", saved)
    client.token = client.token if token is None else token
    for command in (train, ["translator", "--corpus", "unread.txt", *train[-2:]]):
        assert message in client(refusal, *command, "--push-to-hub", *flags)
    assert not (tmp_path / "my run").exists()


def test_the_choices_need_a_repository(train):
    assert "need --push-to-hub" in refusal(*train, "--private")


def test_a_failed_push_gives_the_command_that_finishes_it(hub, client, train, tmp_path):
    hub.refusals["/commit/"] = Refusal(400, "Storage is full")
    message = client(refusal, *train, "--push-to-hub", "me/discs", "--no-embeddings")
    assert "Storage is full" in message
    hub.refusals.clear()
    assert client(run_cli, *shlex.split(message.partition("try again: hybridcbm ")[2])).code == 0

    kept, pushed = (
        checkpoint.load_model(tmp_path / "my run"),
        client(checkpoint.load_model, "me/discs"),
    )
    assert kept.data.has_pictures
    assert not any(map(len, pushed.data.splits.values()))
    assert np.array_equal(pushed.scope.class_means, kept.scope.class_means)
    test = kept.data.splits["test"]
    assert np.array_equal(pushed.logits(test).argmax(1), kept.logits(test).argmax(1))
    assert "of 9 test pictures" in hub.models["me/discs"].files["README.md"].decode()


def test_revisions_and_the_cache(hub, client, model, saved, tmp_path):
    client(push, saved, "me/m")
    repo = hub.models["me/m"]
    first = repo.head
    repo.commit(repo.files | {"model-00001-of-00002.safetensors": b"not ours"})
    checkpoint.save(grounded := Pipeline().ground(model), saved)
    client(push, saved, "me/m")
    assert len([name for name in repo.files if name.startswith("model-")]) == 2
    for hub.is_down in (False, True):
        assert np.array_equal(client(weights, "me/m"), grounded.head.weights)
        assert np.array_equal(client(weights, "me/m", first), model.head.weights)
    with pytest.raises(HybridCBMError, match="needs a Hub id"):
        weights(saved, "v1")


def test_each_failure_to_download_has_its_own_message(hub, client, saved, tmp_path):
    def refused(name, revision=None):
        with pytest.raises(HybridCBMError) as caught:
            client(weights, name, revision)
        assert name in str(caught.value)
        return str(caught.value)

    hub.add("me/fine", saved)
    hub.add("me/gated", saved).gated = True
    newer = shutil.copytree(saved, tmp_path / "newer")
    (newer / "hybridcbm.json").write_text('{"format": "HybridCBM model", "version": 99}')
    hub.add("me/newer", newer)
    assert "not found on the Hub" in refused("me/absent")
    assert "no permission" in refused("me/gated")
    assert "has format 99" in refused("me/newer")
    assert "no branch, tag or commit v9" in refused("me/fine", "v9")
    assert "is not a HybridCBM model" in refused(ENCODER)
    client.token = "expired"
    assert "does not accept your token" in refused("me/fine")
    hub.is_down = True
    assert "cannot be reached" in refused("me/fine")


def test_a_local_translator_goes_along_and_keeps_to_its_revision(hub, client, model, tmp_path):
    translator, commits = Translator.from_pretrained(TRANSLATOR), []
    translator.space = replace(model.data.space, encoder=str(tmp_path / "encoder"))
    checkpoint.save(replace(model, translator=str(tmp_path / "t")), tmp_path / "m")
    assert "translator must go with it" in client(refusal, "push", tmp_path / "m", "me/m")
    for seed in (1, 2):
        translator._report["seed"] = seed
        translator.save_pretrained(tmp_path / "t")
        assert client(run_cli, "push", tmp_path / "m", "me/m").code == 0
        commits.append(hub.models["me/m"].head)
    assert client(run_cli, "push", tmp_path / "t", "me/t").code == 0
    shutil.rmtree(tmp_path / "t")
    assert [client(translators_seed, f"me/m@{commit}") for commit in commits] == [1, 2]
    for name in ("me/m", "me/t"):
        assert not any(str(tmp_path).encode() in data for data in hub.models[name].files.values())

    (tmp_path / "clone").mkdir()
    for name, data in hub.models["me/m"].files.items():
        (tmp_path / "clone" / name).write_bytes(data)
    assert translators_seed(tmp_path / "clone") == 2


def test_an_encoder_in_a_folder_is_refused_until_it_has_a_hub_id(
    hub, client, training_flags, trained, tmp_path
):
    words = ["--out", tmp_path / "out", "--push-to-hub", "me/m"]
    assert "nobody else can load" in client(refusal, "push", trained, "me/m")
    for data in (training_flags, ["--data", trained]):
        assert "nobody else can load" in client(refusal, "train", *data, *words)
    assert not (tmp_path / "out").exists()
    assert client(run_cli, "train", "--data", trained, "--backbone", ENCODER, *words).code == 0
    assert json.loads(hub.models["me/m"].files["hybridcbm.json"])["space"]["encoder"] == ENCODER


def test_a_copy_of_the_default_encoder_takes_its_public_name():
    space = Translator.from_pretrained().space
    for folder in ("/models/siglip", r"C:\models\siglip"):
        assert public_encoder(replace(space, encoder=folder)) == space.encoder


def test_the_card_is_measured_and_users_text_stays_text(model):
    text = "<img src=x> [a](b) | *c* `d` $$e$$ www.f.org\n---\n# g: {h}"
    bank = replace(model.bank, entries=tuple(replace(c, text=text) for c in model.bank.entries))
    space = replace(model.data.space, encoder=text)
    data = replace(model.data, space=space, class_names=(text, *model.data.class_names[1:]))
    _, front, body = model_card(replace(model, bank=bank, data=data), "me/m", True).split("---\n")
    measured = accuracy_of(model).accuracy
    (metric,) = yaml.safe_load(front)["model-index"][0]["results"][0]["metrics"]
    assert metric["value"] == pytest.approx(measured / 100, abs=1e-4)
    assert f"{measured:.1f}%" in body
    assert "img" not in front
    blocks = MarkdownIt().enable("table").parse(body)
    pieces = [piece for block in blocks for piece in block.children or ()]
    assert {piece.type for piece in pieces} <= {"text", "softbreak", "em_open", "em_close"}
    assert " ".join(text.split()) in [piece.content for piece in pieces]
