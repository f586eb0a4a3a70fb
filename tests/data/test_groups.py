"""`--group-by` with a level of folders, or a pattern in the files' names."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import COLOURS, labelled_files, refusal, run_cli, save_textured, succeeds, touch

from hybridcbm import HybridCBM, HybridCBMError
from hybridcbm.data.readers.groups import require_groups_to_hold_out
from hybridcbm.data.readers.source import DataSource
from hybridcbm.data.splits import with_copy_groups
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.store import checkpoint
from hybridcbm.store.checkpoint import load_model

ANIMALS, OWNERS = ("cat", "dog"), ("Ann", "Bo")
BY_OWNER = {(animal, owner.lower()) for animal in ANIMALS for owner in OWNERS}


def lay_out(root, shape):
    names = [shape.format(animal=animal, owner=owner) for animal in ANIMALS for owner in OWNERS]
    touch(root, *names)
    return names


def read(data, group_by, **options):
    listing = DataSource([str(data)], group_by=group_by, **options).read()
    return {(each.code, each.group) for each in listing.examples}


@pytest.mark.parametrize(
    ("shape", "group_by"),
    [
        ("{animal}/{owner}/1.jpg", "folder:2"),
        ("{owner}/{animal}/1.jpg", "folder:1"),
        ("{animal}/{owner}_1.jpg", "name:^[^_]+"),
        ("{animal}/day3-of-{owner}.jpg", r"name:OF-(\w+)"),
    ],
)
def test_groups_come_from_folders_or_names_and_are_no_classes(tmp_path, shape, group_by):
    lay_out(tmp_path / "data", shape)
    assert read(tmp_path / "data", group_by) == BY_OWNER
    assert read(shutil.make_archive(tmp_path / "z", "zip", tmp_path, "data"), group_by) == BY_OWNER


def test_split_folders_are_no_level(tmp_path):
    for split in ("train", "test"):
        lay_out(tmp_path / split, "{animal}/{owner}/1.jpg")
    assert read(tmp_path, "folder:2") == BY_OWNER


def test_the_class_level_and_the_groups_level_go_together(tmp_path):
    lay_out(tmp_path, "{animal}/{owner}/May/1.jpg")
    assert read(tmp_path, "folder:2", class_level=1) == BY_OWNER


def test_a_label_files_pictures_are_grouped_by_their_folders_or_a_column(tmp_path):
    names = lay_out(tmp_path, "{owner}/{animal}.jpg")
    rows = [f"{name},{Path(name).stem},{Path(name).parent}" for name in names]
    (table := tmp_path / "labels.csv").write_text("\n".join(["path,label,owner", *rows]))
    for group_by in ("folder:1", "owner", "3"):
        assert read(table, group_by) == BY_OWNER
    with pytest.raises(HybridCBMError, match=r"no single column 'ward'.*folder:N"):
        read(table, "ward")


def test_pictures_that_the_pattern_misses_are_counted(tmp_path, caplog):
    lay_out(tmp_path, "{animal}/{owner}_1.jpg")
    touch(tmp_path, "cat/stray.jpg")
    assert read(tmp_path, "name:(.+)_") == BY_OWNER | {("cat", None)}
    assert "1 pictures are in no group" in caplog.text


@pytest.mark.parametrize(
    ("group_by", "cause"),
    [
        ("1", "no columns.*folder:N"),
        ("folder:1", "the classes or the groups, but not both"),
        ("folder:3", "gives no picture a group"),
        ("folder:top", "needs a level from 1"),
        ("name:*_1", "not a regular expression"),
        ("name:zebra", "gives no picture a group"),
        ("name:jpg", "Each class would lie in one group"),
    ],
)
def test_what_cannot_be_meant_is_refused(tmp_path, group_by, cause):
    lay_out(tmp_path, "{animal}/{owner}_1.jpg")
    with pytest.raises(HybridCBMError, match=cause):
        require_groups_to_hold_out(DataSource([str(tmp_path)], group_by=group_by).read())


@pytest.mark.slow
def test_no_fold_splits_a_group(region_flags, tmp_path):
    assert "regular expression" in refusal("train", *region_flags, "--group-by", "name:(")
    flags = "--group-by", r"name:-(\d)", "--out", tmp_path
    assert run_cli("train", *region_flags, *flags).code == 0
    model = load_model(tmp_path)
    train = model.data.splits["train"]
    name_of = {id: Path(file).name for id, file in zip(train.ids, train.files, strict=True)}
    held_out = [{name_of[id] for id in fold.held_out} for fold in model.folds]
    assert len(held_out) > 1
    assert sum(map(len, held_out)) == len(set().union(*held_out)) == 10


@pytest.mark.slow
def test_a_model_remembers_its_rule_for_groups(tiny_encoder, tmp_path):
    def visit(folder, seed, patients):
        for path in save_textured(tmp_path / folder, COLOURS, patients, seed).glob("*/*"):
            path.rename(path.with_name(f"{path.parent.name}{path.stem[-1]}_{seed}.png"))
        return tmp_path / folder

    first, rule = tmp_path / "first", ["--group-by", "name:^[^_]+"]
    succeeds("train", "--data", visit("a", 0, 4), "--backbone", tiny_encoder, *rule, "--out", first)
    again, patients = visit("b", 1, 1), len(set(load_model(first).data.pictures.groups))
    for flags in ([], rule):
        assert "cannot test it" in refusal("evaluate", first, "--data", again, *flags)
        succeeds("train", "--from", first, "--data", again, *flags, "--out", tmp_path / "more")
        assert len(set(load_model(tmp_path / "more").data.pictures.groups)) <= patients
    grown = HybridCBM.from_pretrained(first).extend(*labelled_files(again))._model
    assert len(set(grown.data.pictures.groups)) <= patients


@pytest.mark.slow
def test_a_rule_that_does_not_fit_new_pictures_is_not_dropped_unasked(trained, photos, tmp_path):
    model = load_model(trained)
    checkpoint.save(replace(model, data=replace(model.data, group_by="patient")), tmp_path)
    words = ["evaluate", tmp_path, "--data", photos / "test"]
    assert "--group-by none" in refusal(*words)
    succeeds(*words, "--group-by", "none")


def test_a_name_from_roboflow_joins_only_pictures_that_look_alike():
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((45, 64))
    vectors[33:] += 2 * np.repeat(rng.standard_normal((4, 64)), 3, 0)
    names = np.array([9] * 33 + [1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4])
    pictures = FeatureSet(vectors, np.zeros(45, int), tags=np.stack([0 * names, names], 1))
    for count, groups in ((33, 33), (45, 37)):
        assert (
            len(set(with_copy_groups(pictures.take(slice(count)), np.zeros(count, bool)).groups))
            == groups
        )
