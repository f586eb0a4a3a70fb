"""What a push sends: nothing that shows a user's picture, unless it is private or they ask."""

# ruff: noqa: F811
from dataclasses import replace

import numpy as np
import pytest
from helpers import COLOURS, labelled_files, refusal, save_textured, succeeds
from hub_fixtures import ENCODER, client, hub  # noqa: F401
from hub_server import Refusal, Repo
from safetensors.numpy import load

from hybridcbm import HybridCBM, HybridCBMError
from hybridcbm.encoders.space import unit
from hybridcbm.store import checkpoint
from hybridcbm.store.checkpoint import load_model

pytestmark = pytest.mark.slow


def on_the_hubs_encoder(model, folder, **facts):
    space = replace(model.data.space, encoder=ENCODER)
    checkpoint.save(replace(model, data=replace(model.data, space=space, **facts)), folder)
    return folder


@pytest.fixture(scope="module")
def own(trained_with_regions, textured_photos, tmp_path_factory):
    """A model with a class of one picture, a taught concept, a corrected label and a repair."""
    more = save_textured(tmp_path_factory.mktemp("more"), {"amber": (230, 180, 20)}, 1, seed=1)
    examples = labelled_files(save_textured(more / "examples", COLOURS, 2, seed=2))[0]
    model = HybridCBM.from_pretrained(trained_with_regions).extend(
        [*more.glob("amber/*")], ["amber"]
    )
    model = model.teach_concept("blue bit", examples[:2], examples[2:])
    model = model.repair(
        shortcuts=False, regions=[(0.8, 0.8, 1, 1)], relabel={"red/0-0.png": "blue"}
    )
    return on_the_hubs_encoder(model._model, tmp_path_factory.mktemp("own"))


def traces(repo, source):
    """The names of the uploaded arrays that hold something of one of the model's pictures."""
    model = load_model(source)
    examples = [] if model.decisions.examples is None else [model.decisions.examples]
    pictures = [model.data.pictures, *examples]
    embeddings = unit(np.concatenate([each.vectors for each in pictures]))
    ids, found = np.concatenate([each.ids for each in pictures]), []
    arrays = {
        f"{file}: {name}": array
        for file, content in repo.files.items()
        if file.endswith(".safetensors")
        for name, array in load(content).items()
    }
    for name, array in arrays.items():
        is_of_embeddings = array.size and array.shape[-1] == embeddings.shape[1]
        if (is_of_embeddings and (unit(np.atleast_2d(array)) @ embeddings.T).max() > 0.9995) or (
            array.size and (array.itemsize == 1 or np.isin(array, ids).any())
        ):
            found.append(name)
    manifest = repo.files["hybridcbm.json"].decode()
    return found + [id for id in map(str, ids) if id in manifest]


def push(source, repo, **options):
    return HybridCBM.from_pretrained(source).push_to_hub(repo, **options)


def chances(source, pictures):
    return HybridCBM.from_pretrained(source).predict_proba(pictures)


def refitted_concepts(source):
    return HybridCBM.from_pretrained(source).refit(ratio=0).concepts.texts


def test_a_public_push_holds_no_picture_and_says_what_it_cannot_do(
    hub, client, own, textured_photos, tmp_path
):
    err = client(succeeds, "push", own, "me/open").err
    assert "cannot be retrained" in err and "--embeddings" in err and "history" not in err
    client(push, own, "me/python")
    assert not hub.models["me/open"].private
    assert traces(hub.models["me/open"], own) == traces(hub.models["me/python"], own) == []
    assert not any(
        str(own.parent).encode() in each for each in hub.models["me/open"].files.values()
    )

    pictures = labelled_files(textured_photos)[0][::5]
    assert "concepts stay here" in err
    sent, kept = (client(chances, each, pictures) for each in ("me/open", own))
    assert sent.argmax(1).tolist() == kept.argmax(1).tolist()
    with pytest.raises(HybridCBMError, match="holds no embeddings of pictures"):
        client(refitted_concepts, "me/open")
    words = ["train", "--from", "me/open", "--data", textured_photos, "--out", tmp_path]
    assert "holds no embeddings of pictures" in client(refusal, *words)


def test_a_private_repository_stays_retrainable(hub, client, own):
    hub.models["me/made"] = Repo(private=True).commit({})
    client(succeeds, "push", own, "me/new", "--private")
    client(push, own, "me/made")
    for name in ("me/new", "me/made"):
        assert hub.models[name].private and traces(hub.models[name], own)
        assert "blue bit" in client(refitted_concepts, name)
    client(push, own, "me/bare", private=True, embeddings=False)
    assert traces(hub.models["me/bare"], own) == []


def test_a_model_of_a_public_data_set_stays_retrainable(hub, client, trained, own, tmp_path):
    client(push, on_the_hubs_encoder(load_model(trained), tmp_path / "a", is_public=True), "me/a")
    assert client(refitted_concepts, "me/a")
    # The examples that it was taught from are the user's.
    client(push, on_the_hubs_encoder(load_model(own), tmp_path / "b", is_public=True), "me/b")
    assert traces(hub.models["me/b"], own) == []


def test_pictures_that_are_added_to_a_public_set_are_private(trained, photos, tmp_path):
    model = load_model(trained)
    public = HybridCBM._of(replace(model, data=replace(model.data, is_public=True)))
    assert public.refit(ratio=0)._model.data.is_public
    assert not public.extend(*labelled_files(photos / "val"))._model.data.is_public


def test_embeddings_go_when_asked_for_and_their_history_is_named(
    hub, client, own, trained, tmp_path
):
    other = on_the_hubs_encoder(load_model(trained), tmp_path / "other")
    for source in (own, other):
        assert "history" not in client(succeeds, "push", source, "me/clean").err

    assert "embeddings of 37 pictures" in client(succeeds, "push", own, "me/m", "--embeddings").err
    assert traces(hub.models["me/m"], own)
    for source in (own, other):  # By the second push, only an older commit holds them.
        assert (
            "stay in its history, which is public" in client(succeeds, "push", source, "me/m").err
        )
        assert traces(hub.models["me/m"], source) == []

    client(push, own, "me/m", embeddings=True)
    hub.refusals["/commits/"] = Refusal(404)
    assert "stay in its history" in client(succeeds, "push", own, "me/m").err
    assert "Could not check" in client(succeeds, "push", own, "me/m").err


def test_what_a_person_wrote_in_a_card_outlasts_a_push(hub, client, own, trained, tmp_path):
    client(succeeds, "push", own, "me/m")
    repo = hub.models["me/m"]
    card = repo.files["README.md"].replace(b"---\n", b"---\nlicense: mit\n", 1)
    card = card.replace(b"## Limits", b"Funded by my aunt.\n\n## Limits")
    repo.commit(repo.files | {"README.md": card})
    for _ in range(2):
        client(succeeds, "push", on_the_hubs_encoder(load_model(trained), tmp_path), "me/m")
    card = repo.files["README.md"].decode()
    assert [card.count(each) for each in ("license: mit", "my aunt", "## Limits")] == [1, 1, 1]
    assert "amber" not in card and "Red Disc" in card
