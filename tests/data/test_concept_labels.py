"""Reading tables of concept labels, and CUB's attribute files."""

import json
import logging
import shutil
from pathlib import Path

import pytest
from helpers import touch
from hypothesis import given, settings
from saving import HABITS, save_table

from hybridcbm import HybridCBMError
from hybridcbm.data.concept_labels import read_concept_labels
from hybridcbm.data.readers.listing import Columns
from hybridcbm.data.readers.source import DataSource

FILES = [f"{animal}/{animal[0]}{number}.jpg" for animal in ("cat", "dog") for number in range(3)]
SPOTTED = {"spotted": "101010"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    touch(folder := tmp_path_factory.mktemp("concepts"), *(f"pets/{name}" for name in FILES))
    return folder


def answers_in(table, listing):
    """For each concept, a 1, a 0 or a dot for each picture, in the order of their names."""
    labels = read_concept_labels(table, listing)
    order = sorted(range(len(labels.pictures)), key=lambda at: str(labels.pictures[at]))
    return {
        text: "".join("01."[cell] for cell in cells[order])
        for each in labels.attributes
        for text, cells in zip(each.concepts, each.answers, strict=True)
    }


def read(root, text, data="pets"):
    (root / "c.csv").write_text(text)
    return answers_in(root / "c.csv", DataSource([str(root / data)]).read())


def table(paths=FILES, **columns):
    cells = (own.split(",") for own in columns.values())
    return "\n".join(map(",".join, [("file", *columns), *zip(paths, *cells, strict=True)]))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("yes,no,Y,N,,NA", "1010.."),
        ("TRUE,FALSE,present,absent,?,unknown", "1010.."),
        ("1.0,0.0,1,0,-1,", "1010.."),
        ("1,-1,1,-1,1,", "10101."),
        ("yes,no,maybe,no,yes,no", "10.010"),
    ],
)
def test_a_yes_or_no_column_is_one_concept(root, cells, expected):
    assert read(root, table(long_ears=cells)) == {"long ears": expected}


def test_a_categorical_column_is_a_concept_for_each_value(root):
    assert read(root, table(coat="Dark_red,none,dark red.,,none,none", grade="0,1,2,0,1,2")) == {
        "coat: dark red": "101.00",
        "coat: none": "010.11",
        **{"grade: 0": "100100", "grade: 1": "010010", "grade: 2": "001001"},
    }


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("label", "0,0,0,1,1,1"),
        ("animal", "Cat,Cat,Dog,Dog,Dog,Dog"),
        ("kind", "FE,FE,FE,CA,CA,CA"),
        ("is_cat", "1,1,1,0,0,0"),
        ("part", "train,test,train,test,train,train"),
        ("is_valid", "0,1,0,1,0,0"),
        ("fold", "0,1,0,1,0,1"),
        ("patient_id", "a,a,b,b,c,c"),
        ("weight", "1.5,2.5,1.5,2.5,1.5,2.5"),
        ("remark", "a,b,c,d,e,e"),
        ("state", "checked,checked,,checked,,"),
    ],
)
def test_other_columns_never_become_concepts(root, caplog, title, cells):
    caplog.set_level(logging.INFO, "hybridcbm")
    assert read(root, table(spotted="1,0,1,0,1,0", **{title: cells})) == SPOTTED
    assert f"The column {title!r} is no concept" in caplog.text


def test_nor_do_the_columns_that_the_user_chose_as_the_class_and_the_group(root):
    paths = [f"pets/{name}" for name in FILES]
    text = table(paths, ill="1,1,0,0,1,0", ward="a,a,b,b,c,c", spotted="1,0,1,0,1,0")
    (path := root / "all.csv").write_text(text)
    listing = DataSource([str(path)], columns=Columns(label="ill"), group_by="ward").read()
    assert answers_in(path, listing) == SPOTTED


def test_a_concept_may_be_true_of_just_one_class(root):
    assert read(root, table(whiskers="1,1,1,0,0,0")) == {"whiskers": "111000"}


@settings(max_examples=25, derandomize=True, deadline=None)
@given(HABITS)
def test_a_table_reads_alike_however_it_was_saved(root, habits):
    rows = [[str(1 - at % 2), name] for at, name in enumerate(FILES)]
    path = save_table(root / "saved.csv", ["spotted", "shot"], rows, habits | {"has_header": True})
    found = answers_in(path, DataSource([str(root / "pets")]).read())
    assert {text.lower(): cells for text, cells in found.items()} == SPOTTED


@pytest.mark.parametrize("form", ["{name}", "{stem}", "pets/{path}", "D:\\old\\{name}"])
def test_pictures_are_found_in_folders_and_zips(root, form):
    paths = [form.format(path=p, name=Path(p).name, stem=Path(p).stem) for p in FILES]
    shutil.make_archive(root / "pets", "zip", root, "pets")
    for data in ("pets", "pets.zip"):
        assert read(root, table(paths, spotted="1,0,1,0,1,0"), data) == SPOTTED


def test_most_cells_may_be_empty(root):
    assert read(root, table(spotted="1,,,,,0")) == {"spotted": "1....0"}


def test_json_lines(root):
    rows = (json.dumps({"file": name, "spotted": at % 2 == 0}) for at, name in enumerate(FILES))
    (root / "c.jsonl").write_text("\n".join(rows))
    assert answers_in(root / "c.jsonl", DataSource([str(root / "pets")]).read()) == SPOTTED


def test_rows_of_other_pictures_are_counted_and_are_no_header(root, caplog):
    text = table(["gone", "lost", *FILES], spotted="maybe,1,1,0,1,0,1,0")
    assert read(root, text) == SPOTTED
    assert "2 rows name no picture of the data, such as 'gone' in line 2" in caplog.text


def test_a_picture_outside_the_data_does_not_answer_for_its_namesake(tmp_path):
    touch(tmp_path, "a/cat/1.jpg", "a/dog/2.jpg", "b/cat/1.jpg")
    (tmp_path / "c.csv").write_text("file,spotted\na/cat/1.jpg,1\na/dog/2.jpg,0\nb/cat/1.jpg,0")
    labels = read_concept_labels(tmp_path / "c.csv", DataSource([str(tmp_path / "a")]).read())
    assert len(set(labels.pictures)) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lists no pictures"),
        ("animal,spotted\ncat,1\ndog,0", "names none of the pictures"),
        ("c0.jpg,1\nc1.jpg,0", "needs a first line that names its columns"),
        ("file,label\nc0.jpg,cat\nd0.jpg,dog", "no column of concepts.*it is the class"),
        (
            "file,spotted\nc0.jpg,1\nc0.jpg,0",
            "line 3: .*both 'yes' and 'no' under 'spotted'.*line 2",
        ),
        ("file,spotted\nc0.jpg,1,0\nc1.jpg,0", "line 2: it has more cells than the header"),
        ("file,big_ears,Big ears\nc0.jpg,1,0\nc1.jpg,0,1", "two columns 'Big ears'"),
    ],
)
def test_a_table_that_cannot_be_used_is_named_with_its_fault(root, text, cause):
    with pytest.raises(HybridCBMError, match=rf"c\.csv.*{cause}"):
        read(root, text)


@pytest.fixture
def cub(tmp_path):
    """As its archive unpacks. The fifth picture's bill is not visible, and the sixth is a guess."""
    base = tmp_path / "CUB_200_2011"
    touch(base, *(f"images/{name}" for name in FILES), "attributes/")
    bills = ["1 4 27.7", "0 3 0  1.509", "1 3 8.1", "0 4 2", "0 1 3.3", "1 2 4.1"]
    files = {
        "../attributes.txt": ["1 has_bill_shape::dagger", "2 has_wing_color::blue"],
        "images.txt": [f"{n} {name}" for n, name in enumerate(FILES, 1)],
        "image_class_labels.txt": [f"{n + 1} {n // 3 + 1}" for n in range(6)],
        "attributes/class_attribute_labels_continuous.txt": ["81.5 0.0", "12.25 50.0"],
        "attributes/image_attribute_labels.txt": [
            line
            for n, bill in enumerate(bills, 1)
            for line in (f"{n} 1 {bill}", f"{n} 2 {n % 2} 4 1")
        ],
    }
    for name, lines in files.items():
        (base / name).write_text("\n".join(lines) + "\n")
    return base


@pytest.mark.parametrize(
    ("given", "bills", "wings"),
    [
        ("attributes/image_attribute_labels.txt", "1010..", "101010"),
        ("attributes", "1010..", "101010"),
        ("../attributes.txt", "1010..", "101010"),
        ("attributes/class_attribute_labels_continuous.txt", "111000", "000111"),
    ],
)
def test_cubs_files_open_as_they_come(cub, given, bills, wings):
    found = answers_in(cub / given, DataSource([str(cub / "images")]).read())
    assert found == {"bill shape: dagger": bills, "wing color: blue": wings}


def test_faults_in_cubs_files_are_named(cub):
    listing, labels = DataSource([str(cub / "images")]).read(), cub / "attributes"
    for text, cause in (("1 3 1 4 0", "numbers that fit attributes"), ("1 1 yes 4", "as numbers")):
        (labels / "image_attribute_labels.txt").write_text(text)
        with pytest.raises(HybridCBMError, match=cause):
            read_concept_labels(labels, listing)
    (cub / "images.txt").unlink()
    with pytest.raises(HybridCBMError, match=r"needs CUB's images\.txt"):
        read_concept_labels(labels, listing)


@pytest.mark.parametrize("mark", ["|", "; ", ", "])
def test_a_cell_may_list_several_values(root, mark):
    cells = [f"Mass{mark}Nodule", "Mass", "Nodule", "Mass", f"nodule{mark}mass", "Nodule"]
    text = "file,finding\n" + "".join(f'{f},"{c}"\n' for f, c in zip(FILES, cells, strict=True))
    assert read(root, text) == {"finding: mass": "110110", "finding: nodule": "101011"}


def test_a_sign_has_one_meaning_all_over_a_table(root):
    answers = read(root, table(a="1,-1,1,-1,1,1", b="1,0,-1,0,1,0"))
    assert answers == {"a": "1.1.11", "b": "10.010"}
    assert read(root, table(a="+,-,+,-,+,-", b="-,-,-,-,+,")) == {"a": "101010", "b": "00001."}


@pytest.mark.parametrize(("patients", "each"), [(8, 3), (4, 6), (12, 10)])
def test_a_column_that_names_people_is_no_concept(tmp_path, patients, each):
    rows = [
        (f"{'ab'[p % 2]}/{p}-{n}.jpg", f"Person {p}", n % 2 + 1, ("red", "pink", "tan")[n % 3])
        for p in range(patients)
        for n in range(each)
    ]
    touch(tmp_path / "pets", *(row[0] for row in rows))
    text = "file,patient name,annotator,hue\n" + "".join("{},{},{},{}\n".format(*r) for r in rows)
    assert set(read(tmp_path, text)) == {"hue: red", "hue: pink", "hue: tan"}
