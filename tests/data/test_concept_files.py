"""Concept files as people really make them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saving import HABITS, save_table

from hybridcbm import Config, HybridCBMError, limits
from hybridcbm.data.candidates import Candidates, read_concept_file
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.readers.listing import Listing
from hybridcbm.language.classes import Class

PHRASE = st.lists(st.sampled_from(["red", "tail,", 'a 5"', "café;", "=1", "long"]), min_size=1)


def read(tmp_path, content, name="c.txt"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_concept_file(tmp_path / name)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    rows=st.lists(
        st.tuples(st.sampled_from(["cat", "sea lion"]), PHRASE.map(" ".join)), min_size=3
    ),
    habits=HABITS,
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path_factory, rows, habits):
    path = save_table(tmp_path_factory.getbasetemp() / "c.csv", ["class", "concept"], rows, habits)
    expected = {name: [text for own, text in rows if own == name] for name, _ in rows}
    found = read_concept_file(path)
    # With no header, a title that holds the separator passes for a class that has no pictures.
    assert {name: found[name] for name in found if "export" not in name} == expected


def test_json_keeps_both_lists_of_a_class(tmp_path):
    content = '\ufeff{"cat ": [" café  fur", ""],\r\n "cat": ["paws"], "dog": []}'
    assert read(tmp_path, content, "c.json") == {"cat": ["café fur", "paws"], "dog": []}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("a long, thin beak\r\n\r\n4 legs\r\n", "c.txt"),
        ("My list\nConcepts\n- a long, thin beak\n- 4 legs", "c.txt"),
        ("1 a long, thin beak\n2 4 legs", "c.txt"),
        ("1. a long, thin beak\n2. 4 legs", "c.txt"),
        ('concept\n"a long, thin beak"\n4 legs', "c.csv"),
        ("Phrase\na long, thin beak\n4 legs", "c.csv"),
        ('["a long, thin beak", "4 legs"]', "c.json"),
    ],
)
def test_phrases_with_no_classes(tmp_path, content, name):
    assert read(tmp_path, content, name) == {None: ["a long, thin beak", "4 legs"]}


def test_other_columns_and_attribute_codes(tmp_path):
    assert read(tmp_path, "class,label,concept\ncat,0,fur", "c.csv") == {"cat": ["fur"]}
    assert read(tmp_path, "cat\tfur, soft\ndog\tsnout") == {"cat": ["fur, soft"], "dog": ["snout"]}
    codes = "1 has_wing_color::blue\n2 has_tail_shape::forked_tail\n3 has_bill_length::like_head"
    assert read(tmp_path, codes) == {None: ["blue wing", "forked tail", "bill length like head"]}


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (b'{"cat": ["fur",]}', "c.json", "line 1"),
        (b'{"cat": "fur"}', "c.json", "'cat' should have a list"),
        (b'{"cat": []}', "c.json", "no phrases"),
        (b"[" * 100_000, "c.json", "as JSON"),
        (b"caf\xe9", "c.txt", "UTF-8"),
        ("fur".encode("utf-16-le"), "c.txt", "UTF-8"),
        (b"cat:\nfur\npaws\nears\ndog:\nsnout", "c.txt", "heading of a class"),
        (
            b"class,concept\ncat,long, soft fur",
            "c.csv",
            "line 2: it has more cells than the header",
        ),
        (b'class,concept\ncat,"fur\ndog,snout', "c.csv", "line 2"),
        (b"class,label\ncat,0", "c.csv", "--classes"),
        (b"class,concept\ncat,\ndog,", "c.csv", "no phrases"),
        (b"PK", "c.xlsx", "Save it as CSV"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, name, cause):
    with pytest.raises(HybridCBMError, match=f"{name}.*{cause}"):
        read(tmp_path, content, name)


def test_too_many_phrases_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PHRASES", 2)
    with pytest.raises(HybridCBMError, match="3 phrases, and the limit is 2"):
        read(tmp_path, "a\nb\nc")


def test_files_merge_across_spellings():
    classes = [Class("01.Cat", "Cat"), Class("7", "missile"), Class("8", "missile")]
    first, second = {"cat": ["fur"], "yak": ["horns"]}, {"CAT": ["paws"], "Missile": ["fins"]}
    found = Candidates.match([("a", first), ("b", second), ("c", {"8": ["smoke"]})], classes)
    assert found.by_code == {"01.Cat": ["fur", "paws"], "7": ["fins"], "8": ["fins", "smoke"]}
    with pytest.raises(HybridCBMError, match="a has no phrases for the pictures' classes"):
        Candidates.match([("a", first)], classes[1:])


@pytest.mark.parametrize("spelt", ["CAFÉ NOIR", "Cafe\u0301 noir", "01.café-noir"])
def test_a_class_keeps_its_name_however_a_file_spells_it(spelt):
    classes = [Class("Café_noir", "Café noir"), Class("tea", "tea")]
    files = [("a", {spelt: ["dark"], "Café noir": ["hot"]})]
    dataset = Dataset.of(Listing("drinks"), classes, Config(), files)
    assert dataset.classes == classes
    assert dataset.candidates.by_code == {"Café_noir": ["dark", "hot"]}


def test_a_first_phrase_that_sounds_like_a_heading_is_kept(tmp_path):
    assert read(tmp_path, "sign,text\nsign,pole", "c.csv") == {"sign": ["text", "pole"]}
