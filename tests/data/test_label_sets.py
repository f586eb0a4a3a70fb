"""Tables that give a picture several classes."""

import json

import pyarrow
import pyarrow.parquet
import pytest
from helpers import touch

from hybridcbm import HybridCBMError
from hybridcbm.data.readers.source import DataSource

SETS = {"a.jpg": ["cat", "sofa"], "b.jpg": ["cat"], "c.jpg": ["sofa", "dog"], "d.jpg": []}


def read(tmp_path, text, name="labels.csv", **options):
    touch(tmp_path, *SETS)
    if text:
        (tmp_path / name).write_text(text)
    listing = DataSource([str(tmp_path / name)], **options).read()
    sets = {each.picture.name: set() for each in listing.examples + listing.others}
    for each in listing.examples:
        sets[each.picture.name].add(each.code)
    return listing, sets


def in_cells(separator):
    return "file,labels\n" + "".join(f'{k},"{separator.join(v)}"\n' for k, v in SETS.items())


def label_studio(*annotations):
    return [{"result": [{"from_name": "choice", "value": {"choices": e}}]} for e in annotations]


TASKS = [{"data": {"image": k}, "annotations": label_studio(v, v[::-1])} for k, v in SETS.items()]
SPELLINGS = [
    *((in_cells(each), "labels.csv") for each in ("|", " | ", ";", ",", ", ")),
    (in_cells("|").replace("sofa|dog", "Sofa|dog|"), "labels.csv"),
    ("file;labels\n" + "".join(f"{k};{v}\n" for k, v in SETS.items()), "labels.csv"),
    ("file,cat,dog,sofa\na.jpg,1,0,1\nb.jpg,1,0,0\nc.jpg,0,1,1\nd.jpg,0,0,0", "labels.csv"),
    ("file,label\na.jpg,cat\nc.jpg,dog\na.jpg,sofa\nb.jpg,cat\nc.jpg,sofa\nd.jpg,", "labels.csv"),
    (json.dumps(SETS), "labels.json"),
    (json.dumps([{"image": k, "labels": v} for k, v in SETS.items()]), "labels.json"),
    (json.dumps(TASKS), "labels.json"),
]


@pytest.mark.parametrize(("text", "name"), SPELLINGS)
def test_every_spelling_gives_the_same_sets(tmp_path, text, name):
    listing, sets = read(tmp_path, text, name)
    assert sets == {name: set(own) for name, own in SETS.items()}
    assert listing.is_multi_label and not listing.skipped


def test_a_parquet_column_of_lists(tmp_path):
    table = pyarrow.table({"file": list(SETS), "labels": list(SETS.values())})
    pyarrow.parquet.write_table(table, tmp_path / "labels.parquet")
    assert read(tmp_path, None, "labels.parquet")[1] == {k: set(v) for k, v in SETS.items()}


def test_a_comma_in_a_name_makes_no_list_unless_the_user_says_so(tmp_path, caplog):
    text = 'file,label\na.jpg,"Bolt, hex"\nb.jpg,"Bolt, square"\nc.jpg,"Nut, hex"'
    listing, sets = read(tmp_path, text)
    assert not listing.is_multi_label and sets["a.jpg"] == {"Bolt, hex"}
    assert "give --multi-label" in caplog.records[0].advice
    assert read(tmp_path, text, multi_label=True)[1]["a.jpg"] == {"Bolt", "hex"}


def test_several_are_refused_where_the_user_wants_one(tmp_path):
    with pytest.raises(HybridCBMError, match=r"a\.jpg is both 'cat' and 'sofa'"):
        read(tmp_path, json.dumps(SETS), "labels.json", multi_label=False)


def test_people_who_disagree_give_no_set(tmp_path):
    tasks = [{"data": {"image": "a.jpg"}, "annotations": label_studio(["cat"], ["dog"])}]
    rows = [
        {"image": "a.jpg", "choice": e, "annotation_id": n} for n, e in enumerate(["cat", "dog"])
    ]
    for found in (tasks, rows):
        with pytest.raises(HybridCBMError, match="two annotations that disagree"):
            read(tmp_path, json.dumps(found), "labels.json")
