"""Class names, concept files and picture folders, as people really make them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridcbm import HybridCBMError
from hybridcbm.class_names import match, readable
from hybridcbm.concept_files import read_concept_file
from hybridcbm.dataset import Candidates
from hybridcbm.folders import read_evaluation_folder, read_training_folder


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    words=st.lists(st.text("abcdefg", min_size=1, max_size=6), min_size=1, max_size=3),
    prefix=st.sampled_from(["", "001.", "12_", "7 - ", "03) "]),
    gap=st.sampled_from([" ", "_", "-"]),
    case=st.sampled_from([str.upper, str.title, str.lower]),
)
def test_spellings_of_one_class_match(words, prefix, gap, case):
    assert match(" ".join(words), ["zebra", prefix + case(gap.join(words))], "here") == 1


def test_digits_that_belong_to_a_name_stay():
    assert readable(["707-320", "F/A-18", "7_up"]) == ["707-320", "F/A-18", "7 up"]
    assert readable(["001.Black_footed_Albatross", "002.Ani"]) == ["Black footed Albatross", "Ani"]
    assert match("737-300", ["737-200", "747-300"], "here") is None
    assert match("F/A-18", ["F-16", "F_A-18"], "here") == 1


def test_an_ambiguous_class_is_refused():
    assert match("2_crane", ["1_crane", "2_crane"], "here") == 1
    with pytest.raises(HybridCBMError, match="could mean '1_crane' and '2_crane'"):
        match("crane", ["1_crane", "2_crane"], "here")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_concept_files_read_alike_however_they_were_saved(tmp_path, encoding):
    path = tmp_path / "c.json"
    path.write_text('{"cat ": [" café  fur", ""],\r\n "cat": ["paws"], "dog": []}', encoding)
    assert read_concept_file(path) == {"cat": ["café fur", "paws"], "dog": []}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"cat": ["fur",]}', "line 1"),
        (b'["fur"]', "by class"),
        (b'{"cat": "fur"}', "'cat' should have a list"),
        (b'{"cat": []}', "no phrases"),
        (b'{"cat": ["caf\xe9"]}', "UTF-8"),
    ],
)
def test_a_bad_concept_file_is_named_with_its_fault(tmp_path, content, cause):
    (tmp_path / "c.json").write_bytes(content)
    with pytest.raises(HybridCBMError, match=rf"c\.json.*{cause}"):
        read_concept_file(tmp_path / "c.json")


def test_candidates_follow_the_folders_order(tmp_path):
    path = tmp_path / "c.json"
    path.write_text(json.dumps({"sea-lion": ["Fur", "fins"], "yak": ["horns"], "cat": ["fur"]}))
    found = Candidates.read(path, ["01.Cat", "02.Dog", "03.Sea_Lion"])
    assert found.class_names == ("cat", "Dog", "sea-lion")
    assert list(found.classes_of.items()) == [("fur", (0, 2)), ("fins", (2,))]
    with pytest.raises(HybridCBMError, match="no phrases for the pictures' classes"):
        Candidates.read(path, ["car", "bus"])


def test_a_class_missing_from_a_split_shifts_no_label(tmp_path):
    touch(
        tmp_path, "Train/a/1.jpg", "Train/b/1.JPG", "Train/c/1.png", "valid/C/1.png", "test/b/1.png"
    )
    touch(
        tmp_path, "Train/a/.hidden.jpg", "Train/a/notes.txt", "Train/__MACOSX/a.jpg", "Train/e/x.db"
    )
    classes, splits = read_training_folder(tmp_path, 0)
    assert classes == ["a", "b", "c"]
    assert [splits[split].labels.tolist() for split in splits] == [[0, 1, 2], [2], [1]]
    assert read_evaluation_folder(tmp_path, ["c", "b"])[0] == "test"


def test_missing_splits_are_seeded_and_disjoint_even_with_a_class_called_train(tmp_path):
    touch(tmp_path, *(f"{name}/{n}.png" for name in ("bus", "train") for n in range(20)))
    classes, splits = read_training_folder(tmp_path, 0)
    assert classes == ["bus", "train"]
    assert [len(split.paths) for split in splits.values()] == [28, 6, 6]
    assert len({path for split in splits.values() for path in split.paths}) == 40
    assert read_training_folder(tmp_path, 0)[1]["val"].paths == splits["val"].paths
    assert read_training_folder(tmp_path, 1)[1]["val"].paths != splits["val"].paths


def test_a_test_class_that_was_never_trained_is_refused(tmp_path):
    touch(tmp_path, "train/a/1.png", "train/b/1.png", "test/z/1.png")
    with pytest.raises(HybridCBMError, match="z matches none"):
        read_training_folder(tmp_path, 0)
