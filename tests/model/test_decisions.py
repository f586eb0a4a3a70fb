"""What a user decides about concepts holds through every way of fitting again."""

import shutil

import numpy as np
import pytest
from helpers import COLOURS, labelled_files, refusal, save_textured, succeeds

from hybridcbm import HybridCBM, HybridCBMError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["trained", "trained_with_regions"])
def model(request):
    return HybridCBM.from_pretrained(request.getfixturevalue(request.param))


@pytest.fixture(scope="module")
def plain(trained):
    return HybridCBM.from_pretrained(trained)


def called(model, text):
    return [each for each in model.concepts.entries if each.text == text]


def dynamic_of(model, label):
    bank = model.concepts
    return [index for index in bank.dynamic_indices if label in bank[index].classes]


def owners(model, text):
    return {label for each in called(model, text) for label in each.classes}


def test_an_added_concept_stays_static_and_marked_at_any_ratio(model):
    model = model.add_concept("red lid", 0).refit_head()
    for ratio in (0.8, 1, 0):
        model = model.refit(ratio=ratio)
        (concept,) = called(model, "red lid")
        assert (concept.is_dynamic, concept.edit, concept.classes) == (False, "added", (0,))


@pytest.mark.parametrize("index", [0, -1])
def test_after_a_chain_of_renames_only_the_last_name_is_there(model, index):
    index %= len(model.concepts)
    old, renamed = model.concepts[index], model
    for name in ("red cloth", "second name", "my name"):
        renamed = renamed.rename_concept(index, name)
    for ratio in (0.8, 1):
        renamed = renamed.refit(ratio=ratio)
        (concept,) = called(renamed, "my name")
        assert (concept.id, concept.is_dynamic) == (old.id, old.is_dynamic)
        for text in (old.text, "red cloth", "second name"):
            assert not owners(renamed, text) & set(old.classes)
        assert len(set(renamed.concepts.ids)) == len(renamed.concepts)


def test_a_rename_outlasts_grounding_and_grounding_can_be_switched_off(model):
    index = model.concepts.dynamic_indices[0]
    old = model.concepts[index]
    grounded = (
        model.rename_concept(index, "first name").ground().rename_concept("first name", "mine")
    )
    again = grounded.refit()
    assert {each.origin for each in again.concepts.entries} <= {"phrase", "grounded"}
    freed = again.refit(grounded=False)
    assert "grounded" not in {each.origin for each in freed.concepts.entries}
    for each in (again, freed):
        assert len(called(each, "mine")) == 1
        assert not owners(each, old.text) & set(old.classes) and not called(each, "first name")
    restored = freed.concepts.probes[freed.concepts.texts.index("mine")]
    assert restored == pytest.approx(model.concepts.probes[index], abs=1e-5)


def test_a_concept_that_a_fit_has_no_room_for_is_named_and_returns(plain, caplog):
    without = plain.rename_concept(plain.concepts.dynamic_indices[0], "mine").refit(ratio=0)
    assert "'mine' is left out of this fit" in caplog.text
    assert not called(without, "mine")
    assert len(called(without.refit(ratio=0.5), "mine")) == 1


@pytest.mark.parametrize("renames_both", [False, True])
def test_of_two_concepts_with_one_name_the_chosen_one_goes(plain, renames_both):
    first, second = 0, dynamic_of(plain, plain.concepts[0].classes[0])[0]
    name, gone = "same" if renames_both else plain.concepts[first].text, plain.concepts[second]
    model = plain.rename_concept(first, name) if renames_both else plain
    model = model.rename_concept(second, name)
    with pytest.raises(HybridCBMError, match="Give one of those"):
        model.rename_concept(name, "other")
    cut = model.remove_concepts(second)
    for each in (cut, cut.refit(), cut.refit(ratio=0)):
        assert [concept.id for concept in called(each, name)] == [plain.concepts[first].id]
        assert not called(each, gone.text)


def test_a_name_that_two_classes_have_goes_from_the_chosen_class_only(plain):
    theirs = plain.concepts[0]
    label = (theirs.classes[0] + 1) % 3
    index = dynamic_of(plain, label)[0]
    renamed = plain.rename_concept(index, theirs.text)
    assert owners(renamed.refit(), theirs.text) == {label, *theirs.classes}
    assert owners(renamed.remove_concepts(index).refit(), theirs.text) == set(theirs.classes)


def test_a_shared_concept_can_be_taken_from_one_class(plain, tmp_path):
    text, (label,) = plain.concepts[0].text, plain.concepts[0].classes
    other = (label + 1) % 3
    plain.add_concept(text, other).refit_head().save_pretrained(tmp_path)
    succeeds("edit", tmp_path, "--remove-from", text, plain.class_names[label], "--out", tmp_path)
    cut = HybridCBM.from_pretrained(tmp_path)
    assert cut.weights[label, cut.concepts.texts.index(text)] == 0
    assert owners(cut, text) == owners(cut.refit(ratio=0.2), text) == {other}
    with pytest.raises(HybridCBMError, match="has none of these concepts"):
        cut.remove_concepts(text, of=label)


def test_a_removed_part_is_not_found_again(trained_with_regions):
    model = HybridCBM.from_pretrained(trained_with_regions)
    index = model.concepts.dynamic_indices[0]
    gone, probe = model.concepts[index], model.concepts.probes[index]
    again = model.remove_concepts(index).refit()
    assert not owners(again, gone.text) & set(gone.classes)
    parts = dynamic_of(again, gone.classes[0])
    assert parts and max(again.concepts.probes[at] @ probe for at in parts) < 0.5


@pytest.fixture(scope="module")
def edited(trained_with_regions, tmp_path_factory):
    """A folder, and the concepts whose words its edits did away with."""
    folder = tmp_path_factory.mktemp("edited")
    succeeds("train", "--data", trained_with_regions, "--needed-accuracy", 0.8, "--out", folder)
    bank = HybridCBM.from_pretrained(folder).concepts
    part = bank.dynamic_indices[0]
    edits = ["--rename", 0, "my static", "--rename", part, "my part", "--remove", 1]
    succeeds("edit", folder, *edits, "--add", "green lid", "green", "--out", folder)
    return folder, [bank[index] for index in (0, 1, part)]


def assert_edits_hold(folder, gone, has_part=True):
    model = HybridCBM.from_pretrained(folder)
    assert [each.edit for each in called(model, "green lid")] == ["added"]
    assert [len(called(model, text)) for text in ("my static", "my part")] == [1, has_part]
    for each in gone:
        was_of = {sorted(COLOURS)[label] for label in each.classes}
        assert not was_of & {model.class_names[label] for label in owners(model, each.text)}
    assert model.config.needed_accuracy == 0.8
    assert model.evaluate()["to_review"] is not None
    return model


@pytest.mark.parametrize(
    "flags",
    [
        ["--nec", 5],
        ["--ratio", 1, "--per-class", 3, "--seed", 1, "--balanced"],
        ["--shots", 3, "--selection", "random", "--check-names"],
        ["--grounded"],
        ["--no-regions"],
        ["--solver", "paper", "--epochs", 3],
        ["--concepts", "other.txt"],
    ],
    ids=lambda flags: flags[0],
)
def test_training_from_a_model_keeps_its_edits(edited, tmp_path, monkeypatch, flags):
    folder, gone = edited
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.txt").write_text(
        "\n".join([*(each.phrase for each in gone), "green lid", "red coin", "blue coin"])
    )
    result = succeeds("train", "--data", folder, *flags, "--out", "out")
    has_part = flags[0] not in ("--no-regions", "--solver")
    assert_edits_hold("out", gone, has_part)
    if not has_part:
        assert "'my part' is left out of this fit" in result.err
        succeeds("train", "--data", "out", "--regions", "--solver", "fast", "--out", "out")
        assert assert_edits_hold("out", gone).has_regions


def test_adding_pictures_and_a_class_keeps_the_edits(edited, tmp_path):
    folder, gone = edited
    save_textured(tmp_path / "more", {"amber": (230, 180, 20), "red": COLOURS["red"]}, 4, seed=1)
    succeeds("train", "--from", folder, "--data", tmp_path / "more", "--out", tmp_path / "out")
    model = assert_edits_hold(tmp_path / "out", gone)
    assert [model.class_names[label] for label in owners(model, "green lid")] == ["green"]


def test_fitting_afresh_says_that_the_edits_go(plain, photos, caplog):
    plain.rename_concept(0, "mine").fit(*labelled_files(photos / "train"))
    assert "without your 1 edits and repairs" in caplog.text


def test_regions_can_be_added_later_if_the_pictures_are_there(
    region_flags, textured_photos, tmp_path
):
    data, out = shutil.copytree(textured_photos, tmp_path / "data"), tmp_path / "out"
    succeeds("train", *region_flags, "--data", data, "--no-regions", "--out", out)
    model = HybridCBM.from_pretrained(out).add_concept("red lid", "red")
    assert not model.refit().has_regions
    with_regions = model.refit(regions=True)
    assert with_regions.has_regions and called(with_regions, "red lid")
    assert np.mean(with_regions.predict(labelled_files(data)[0]) == labelled_files(data)[1]) > 0.9
    shutil.copy(data / "red" / "0-0.png", data / "blue" / "0-0.png")
    assert "0-0.png is gone or has changed" in refusal(
        "train", "--data", out, "--regions", "--out", out
    )
