"""Class names as people spell them, and the files that list them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridcbm import HybridCBMError
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.language.classes import match, prompt, readable_names, shown_names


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
    assert readable_names(["707-320", "F/A-18", "7_up"]) == ["707-320", "F/A-18", "7 up"]
    assert readable_names(["001.Black_footed_Albatross", "002.Ani"]) == [
        "Black footed Albatross",
        "Ani",
    ]
    assert match("737-300", ["737-200", "747-300"], "here") is None
    assert match("F/A-18", ["F-16", "F_A-18"], "here") == 1


def test_an_ambiguous_class_is_refused():
    assert match("2_crane", ["1_crane", "2_crane"], "here") == 1
    with pytest.raises(HybridCBMError, match="could mean '1_crane' and '2_crane'"):
        match("crane", ["1_crane", "2_crane"], "here")


def test_a_prompt_says_what_the_folder_above_says():
    assert prompt("Conference", "Pear") == "a photo of a Conference, a kind of Pear."
    assert prompt("Galia-Melon", "Melon") == "a photo of a Galia Melon."
    assert prompt("707-320", "2024") == "a photo of a 707-320."


def names(tmp_path, codes, content, suffix=".txt", folder="x"):
    path = tmp_path / f"classes{suffix}"
    path.write_bytes(content.encode())
    listing = Listing("data", [Example(f"{folder}/1.jpg", code) for code in codes.split()])
    return list(shown_names(classes_of(listing, str(path))))


@pytest.mark.parametrize(
    ("codes", "content", "suffix"),
    [
        ("0 1", "cat\rsea lion\r", ".txt"),
        ("1 2", "Classes:\ncat\n\nsea lion", ".txt"),
        ("1 2", "My list\n1 001.cat\n2 002.sea_lion", ".txt"),
        ("0 1", "class,label\nsea lion,1\ncat,0", ".csv"),
        (
            "0 1",
            "\ufeffExport;;\r\n;;\r\nID;Class Name (str);x\r\n0;cat;a\r\n1.0;sea lion;b",
            ".csv",
        ),
        ("0 1", "```csv\nid,name\n0,cat\n1,sea lion\n```", ".csv"),
        ("0 1", "```\ncat\nsea lion\n```", ".txt"),
        ("0 1", "Nummer;Tier\n0;cat\n1;sea lion", ".csv"),
        ("A-1 B-2", "sku,name\nb-2,sea lion\na-1,cat", ".csv"),
        ("fel ota", "ota\tsea lion\nfel\tcat", ".txt"),
        ("fel ota", "fel: cat\nota: sea lion", ".txt"),
        ("fel ota", "fel,cat\nota,sea lion", ".csv"),
        ("fel ota", json.dumps({"fel": "cat", "ota": "sea lion"}), ".json"),
        ("cat sea_lion", "Class Name (str),Class ID (int),Kind\ncat,0,x\nsea lion,1,x", ".csv"),
        ("Cat Sea_Lion", "sea lion\ncat", ".txt"),
        ("n02123045 n02077923", "n02077923 sea lion, otary\nn02123045 cat, puss", ".txt"),
    ],
)
def test_a_class_file_names_the_codes(tmp_path, codes, content, suffix):
    found = names(tmp_path, codes, content, suffix)
    assert found == (["sea lion", "cat"] if codes.startswith("n0") else ["cat", "sea lion"])


def test_a_first_name_that_sounds_like_a_heading_is_kept(tmp_path):
    assert names(tmp_path, "0 1", "0,product\n1,person", ".csv") == ["product", "person"]


def test_a_class_without_pictures_shifts_no_name(tmp_path):
    assert names(tmp_path, "0 2", "ant\nbee\ncow") == ["ant", "cow"]


def test_two_ids_with_one_name_stay_apart(tmp_path):
    found = names(tmp_path, "0 1 2", "missile\nmissile\nF/A-18")
    assert found == ["missile (0)", "missile (1)", "F/A-18"]


@pytest.mark.parametrize(
    ("codes", "content", "cause"),
    [
        ("0 1", "My animals\ncat\ndog", "3 names and no ids"),
        ("0 1", "1 cat\n2 dog", "count from the same number"),
        ("0 1", "0 cat\n1 dog\n1 cow", "both 'dog' and 'cow'"),
        ("a b", "cat\ndog", "names none of the classes"),
        ("0 1", "\n\n", "no class names"),
    ],
)
def test_an_ambiguous_class_file_is_refused(tmp_path, codes, content, cause):
    with pytest.raises(HybridCBMError, match=f"classes.txt.*{cause}"):
        names(tmp_path, codes, content)


def test_folders_expose_ids_from_another_column(tmp_path):
    with pytest.raises(HybridCBMError, match="another class's folder"):
        names(tmp_path, "0 1", "0 cat\n1 dog\n2 cow", folder="cow")
