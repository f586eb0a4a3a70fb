"""Which labels in a sorted folder are a person's, whatever they did there."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from helpers import save_textured, succeeds

from hybridcbm import HybridCBM, HybridCBMError
from hybridcbm.data.readers.source import DataSource
from hybridcbm.store.checkpoint import load_model


@pytest.fixture(scope="module")
def untouched(trained_with_regions, textured_photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("untouched")
    HybridCBM.from_pretrained(trained_with_regions).sort(textured_photos, out)
    return out


@pytest.fixture
def out(untouched, tmp_path):
    return shutil.copytree(untouched, tmp_path / "sorted")


@pytest.fixture
def blue(out):
    return out / "blue" / "0-0.png"


def read(*data):
    """The labels of people by file name, and the number of guesses."""
    examples = DataSource(list(map(str, data))).read().examples
    real = {Path(str(each.picture)).name: each.code for each in examples if not each.is_guessed}
    return real, sum(each.is_guessed for each in examples)


def test_untouched_pictures_are_guesses_however_the_folder_is_given(out, tmp_path):
    archive = shutil.make_archive(tmp_path / "z", "zip", tmp_path, "sorted")
    for data in (out, out / "sorted.csv", archive, tmp_path):
        assert read(data) == ({}, 30)


@pytest.mark.parametrize(
    ("to", "real"),
    [
        ("red/0-0.png", {"0-0.png": "red"}),
        ("red/renamed.png", {"renamed.png": "red"}),
        ("blue/confirmed/0-0.png", {"0-0.png": "blue"}),
        ("red/confirmed/0-0.png", {"0-0.png": "red"}),
        ("violet/0-0.png", {"0-0.png": "violet"}),
        ("_unsure/0-0.png", {}),
        ("_none of these/0-0.png", {"0-0.png": "_none of these"}),
    ],
)
@pytest.mark.parametrize("action", [shutil.move, shutil.copy])
def test_a_picture_that_was_put_somewhere_is_no_guess(out, blue, action, to, real):
    (out / to).parent.mkdir(exist_ok=True)
    action(blue, out / to)
    assert read(out) == (real, 29)


def test_renaming_or_editing_a_picture_confirms_nothing(out, blue):
    blue.write_bytes(blue.read_bytes() + b"turned")
    (out / "blue" / "0-1.png").rename(out / "blue" / "renamed.png")
    (out / "sorted.csv").write_text("saved over")
    assert read(out) == ({}, 30)


def test_nor_does_renaming_a_class(out):
    (out / "blue").rename(out / "navy")
    assert read(out) == ({}, 30)


def test_a_picture_from_elsewhere_has_a_real_label(out):
    save_textured(out, {"red": (200, 0, 0)}, 1, seed=9)
    assert read(out) == ({"9-0.png": "red"}, 30)


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_text("{")])
def test_without_its_record_only_confirmed_pictures_count(out, blue, spoil, caplog):
    spoil(out / "sorted.json")
    shutil.move(blue, out / "blue" / "confirmed")
    assert read(out) == ({"0-0.png": "blue"}, 29)
    assert "no readable sorted.json" in caplog.text


def test_labelled_folders_and_sorted_ones_share_their_classes(out, tmp_path):
    labelled = save_textured(tmp_path / "labelled", {"Red": (200, 0, 0), "pink": (9, 9, 9)}, 1, 9)
    assert DataSource([str(labelled), str(out)]).read().codes() == ["Red", "blue", "green", "pink"]


def test_no_flag_turns_guesses_into_labels(out):
    with pytest.raises(HybridCBMError, match="no columns or levels"):
        DataSource([str(out)], class_level=1).read()


def grown(model, data, folder):
    succeeds("train", "--from", model, "--data", data, "--out", folder)
    return load_model(folder)


@pytest.mark.slow
def test_a_renamed_folder_renames_its_class_for_good(
    trained_with_regions, textured_photos, out, tmp_path
):
    (out / "red").rename(out / "Crimson")
    names = ("blue", "green", "Crimson")
    assert grown(trained_with_regions, out, tmp_path / "a").data.class_names == names
    assert grown(tmp_path / "a", textured_photos, tmp_path / "b").data.class_names == names


@pytest.mark.slow
def test_a_correction_can_be_taken_back_in_a_sorted_folder(
    trained_with_regions, textured_photos, tmp_path
):
    model = HybridCBM.from_pretrained(trained_with_regions)
    model = model.repair(shortcuts=False, relabel={"red/0-3.png": "green"})
    model.save_pretrained(tmp_path / "a")
    (row,) = model.sort(textured_photos / "red/0-3.png", tmp_path / "sorted")
    assert row.copy.parent.name == "green"
    row.copy.rename(tmp_path / "sorted/red/confirmed/0-3.png")
    after = grown(tmp_path / "a", tmp_path / "sorted", tmp_path / "b")
    assert Counter(after.data.pictures.labels.tolist()) == {0: 10, 1: 10, 2: 10}
    assert not after.decisions.relabels


def test_learnt_guesses_that_are_moved_to_none_of_these_leave_their_class(
    trained_with_regions, tmp_path
):
    new = save_textured(tmp_path / "new", {"red": (220, 30, 30)}, 4, seed=3)
    rows = HybridCBM.from_pretrained(trained_with_regions).sort(new, tmp_path / "sorted")
    guesses = [row.copy for row in rows if row.copy.parent.name == "red"]
    before = grown(trained_with_regions, tmp_path / "sorted", tmp_path / "a")
    (none := tmp_path / "sorted" / "_none of these").mkdir(exist_ok=True)
    for path in guesses[:2]:
        path.rename(none / path.name)
    after = grown(tmp_path / "a", tmp_path / "sorted", tmp_path / "b")
    assert len(after.data.pictures) == len(before.data.pictures) - 2
    assert len(after.data.others) == 2
