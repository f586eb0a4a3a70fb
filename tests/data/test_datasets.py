"""Each set is read from a miniature of its official layout. Nothing is downloaded."""

import json
import shutil
from collections import Counter
from pathlib import Path

import datasets
import numpy as np
import pytest
import torchvision
from chat_server import chat_server
from helpers import refusal, run_cli
from miniatures import MINIATURES, cub, flowers102, ham10000, imagenet, table, write
from scipy.io import savemat

from hybridcbm import HybridCBMError
from hybridcbm.data.catalogue import NAMED_SETS
from hybridcbm.data.named_sets import draw, read_named_set, tenths
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.listing import Example
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.store import checkpoint


@pytest.fixture(autouse=True)
def no_downloads(empty_cache, monkeypatch):
    def offline(*arguments, **options):
        raise ConnectionError("this test is offline")

    monkeypatch.setattr(datasets, "load_dataset", offline)
    for module in ("utils", "food101", "dtd", "fgvc_aircraft", "flowers102"):
        monkeypatch.setattr(f"torchvision.datasets.{module}.download_and_extract_archive", offline)


def sides(listing):
    return {str(each.picture): each.split for each in listing.examples}


def sizes(examples):
    counts = Counter(each.split for each in examples)
    return counts["train"], counts["val"], counts["test"]


@pytest.mark.parametrize("name", NAMED_SETS)
def test_a_miniature_gets_the_papers_splits(name, tmp_path):
    make, names, expected = MINIATURES[name]
    make(root := tmp_path / "set")
    listing = read_named_set(name, root)
    assert [each.name for each in classes_of(listing, None)] == names
    for code in listing.codes():
        assert sizes(each for each in listing.examples if each.code == code) == expected
    assert len(sides(listing)) == len(listing.examples) and not listing.skipped
    assert load_picture(listing.examples[-1].picture).size == (8, 8)
    assert sides(read_named_set(name, root)) == sides(listing)
    assert (sides(read_named_set(name, root, seed=1)) == sides(listing)) == (name == "aircraft")


def test_ham10000s_class_sizes_give_those_of_the_paper():
    counts = {
        "nv": 6705,
        "mel": 1113,
        "bkl": 1099,
        "bcc": 514,
        "akiec": 327,
        "vasc": 142,
        "df": 115,
    }
    examples = [Example(f"{code}{n}", code) for code, count in counts.items() for n in range(count)]
    assert sizes(draw(examples, tenths(8, 1), 0)) == (8010, 1000, 1005)


def test_only_the_split_by_lesion_keeps_a_lesion_on_one_side(tmp_path):
    ham10000(tmp_path)

    def placings(name):
        found = sides(read_named_set(name, tmp_path))
        return len({(int(Path(path).stem[5:]) // 2, split) for path, split in found.items()})

    assert placings("ham10000-lesion") == 20 < placings("ham10000")


def test_coops_file_decides_when_it_is_there(tmp_path):
    flowers102(tmp_path)
    path = tmp_path / "flowers-102/split_zhou_OxfordFlowers.json"
    numbers = {"train": [1, 11], "val": [2], "test": [3, 99]}
    listed = {s: [[f"image_{n:05}.jpg", 0, "x"] for n in own] for s, own in numbers.items()}
    path.write_text(json.dumps(listed))
    listing = read_named_set("flowers102", tmp_path)
    found = {int(Path(picture).stem[6:]): split for picture, split in sides(listing).items()}
    assert found == {1: "train", 11: "train", 2: "val", 3: "test"}
    assert listing.skipped[-1].file.endswith("image_00099.jpg")
    for damaged, cause in ((listed | {"val": listed["test"]}, "two splits"), ([], "not a CoOp")):
        path.write_text(json.dumps(damaged))
        with pytest.raises(HybridCBMError, match=f"OxfordFlowers.json .*{cause}"):
            read_named_set("flowers102", tmp_path)


def test_all_of_imagenet_gets_clips_names(tmp_path):
    codes = [f"n{number:08}" for number in range(1000)]
    for path in [f"train/{code}/a.JPEG" for code in codes] + [f"val/{codes[4]}/b.JPEG"]:
        write(tmp_path / path, [])
    listing = read_named_set("imagenet", tmp_path)
    (test,) = (each for each in listing.examples if each.split == "test")
    assert listing.names[test.code] == "hammerhead shark"


def test_kaggles_imagenet_opens_from_any_folder_above_its_pictures(tmp_path):
    imagenet(tmp_path)
    folders = ("", "ILSVRC", "ILSVRC/Data/CLS-LOC")
    first, *others = (read_named_set("imagenet", tmp_path / each).examples for each in folders)
    assert others == [first, first]


@pytest.mark.parametrize(("prefix", "is_packed"), [("", False), ("ILSVRC2012_img_", True)])
def test_imagenet_with_its_devkit(prefix, is_packed, tmp_path):
    for path in [
        "train/n01/a.JPEG",
        "train/n02/a.JPEG",
        *(f"val/ILSVRC2012_val_{n:08}.JPEG" for n in (1, 2, 3)),
    ]:
        write(tmp_path / (prefix + path), [])
    devkit = tmp_path / "ILSVRC2012_devkit_t12"
    write(devkit / "data/ILSVRC2012_validation_ground_truth.txt", ["1", "2", "1"])
    fields = [(name, object) for name in ("ILSVRC2012_ID", "WNID", "words")]
    synsets = np.array([(1, "n02", "kit fox, Vulpes"), (2, "n01", "tench")], fields)
    savemat(devkit / "data/meta.mat", {"synsets": synsets[:, None]})
    if is_packed:
        shutil.make_archive(devkit, "gztar", tmp_path, devkit.name)
        shutil.rmtree(devkit)
    listing = read_named_set("imagenet", tmp_path)
    names = [listing.names[each.code] for each in listing.examples if each.split == "test"]
    assert names == ["kit fox", "tench", "kit fox"]


def test_cifar_as_folders_of_png_files(tmp_path):
    for name in ("cat", "dog"):
        for path in [f"test/{name}/a.png", *(f"train/{name}/{n}.png" for n in range(10))]:
            write(tmp_path / path, [])
    splits = [each.split for each in read_named_set("cifar10", tmp_path).examples]
    assert [splits.count(name) for name in ("train", "val", "test")] == [18, 2, 2]


@pytest.mark.parametrize(
    ("name", "owner", "loader"),
    [
        ("food101", torchvision.datasets, "Food101"),
        ("dtd", torchvision.datasets, "DTD"),
        ("aircraft", torchvision.datasets, "FGVCAircraft"),
        ("flowers102", torchvision.datasets.Flowers102, "__init__"),
        ("cub", torchvision.datasets.utils, "download_and_extract_archive"),
    ],
)
def test_a_missing_set_is_downloaded_once(name, owner, loader, monkeypatch):
    with pytest.raises(HybridCBMError, match=r"Cannot download .*offline"):
        read_named_set(name)
    roots = []

    def download(*arguments, **options):
        roots.append(arguments[-1])
        MINIATURES[name][0](arguments[-1])

    monkeypatch.setattr(owner, loader, download)
    assert sides(read_named_set(name)) == sides(read_named_set(name)) and len(roots) == 1


def test_sets_on_the_hub(monkeypatch):
    hub = {
        "uoft-cs/cifar10": {s: table(20, "img", label=["cat", "dog"]) for s in ("train", "test")},
        "timm/resisc45": {
            s: table(20, "image", label=["beach", "lake"]) for s in ("train", "validation", "test")
        },
    }
    monkeypatch.setattr(datasets, "load_dataset", hub.__getitem__)
    assert sizes(read_named_set("cifar10").examples) == (18, 2, 20)
    assert sizes(read_named_set("resisc45").examples) == (6, 6, 48)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("imagenet", "image-net.org"), ("ucf101", "CoOp"), ("ham10000", "doi.org"), ("x", "cifar10")],
)
def test_a_set_that_cannot_be_downloaded_says_where_to_get_it(name, advice, tmp_path):
    with pytest.raises(HybridCBMError, match=advice):
        read_named_set(name, tmp_path)


def test_a_damaged_copy_is_reported(tmp_path):
    cub(tmp_path)
    next(tmp_path.glob("*/images/*/*.jpg")).unlink()
    assert [cause for _, cause in read_named_set("cub", tmp_path).skipped] == [
        "there is no such picture"
    ]
    write(tmp_path / "CUB_200_2011/train_test_split.txt", ["1 0", "2"])
    with pytest.raises(HybridCBMError, match=r"train_test_split\.txt, line 2"):
        read_named_set("cub", tmp_path)


def test_training_takes_the_papers_preset_and_a_flag_wins(tmp_path, tiny_encoder, monkeypatch):
    cub(tmp_path / "birds")
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "phrases.txt", ["red crest", "long wings", "dark feet", "hooked bill"])
    flags = [
        "--dataset",
        "cub",
        "--data",
        "birds",
        "--concepts",
        "phrases.txt",
        "--preset",
        "paper",
    ]
    own = ["--backbone", tiny_encoder, "--epochs", 2, "--per-class", 2, "--alignment", 0]
    assert run_cli("train", *flags, *own).code == 0
    model = checkpoint.load_model("runs/cub")
    config = model.config
    assert (config.solver, config.alpha, config.epochs, config.alignment) == ("paper", 2, 2, 0)
    assert [len(split) for split in model.data.splits.values()] == [28, 20, 12]

    def unavailable(name, device):
        raise HybridCBMError(f"no encoder {name}")

    monkeypatch.setattr("hybridcbm.encoders.registry.load_backbone", unavailable)
    assert "no encoder ViT-L/14" in refusal("train", *flags)
    assert "own layout" in refusal("train", *flags, "--group-by", "x")
    assert "one folder" in refusal("train", *flags, "--data", "a", "b")
    again = run_cli("train", "--data", "runs/cub", "--preset", "paper", *own[2:], "--out", "again")
    assert again.code == 0 and "keep their encoder" in again.err


@pytest.mark.slow
def test_reproduce_takes_a_named_set_with_the_papers_settings(tmp_path, tiny_encoder):
    cub(tmp_path / "birds")
    write(tmp_path / "phrases.txt", ["red crest", "long wings", "dark feet", "hooked bill"])
    flags = [
        "--preset",
        "paper",
        "--backbone",
        tiny_encoder,
        "--concepts",
        tmp_path / "phrases.txt",
    ]
    flags += ["--quick", "--shots", "all", "--out", tmp_path]
    result = run_cli("reproduce", "curves", *flags, "--dataset", "cub", tmp_path / "birds")
    assert result.code == 0, result.err
    table = (tmp_path / "curves.md").read_text(encoding="utf-8")
    assert "cub, paper solver" in table and "(paper: " in table
    assert "no data set 'birds'" in refusal("reproduce", *flags, "--dataset", "birds")


def test_concepts_asks_with_the_sets_super_class(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    MINIATURES["aircraft"][0](tmp_path)
    flags = ["--dataset", "aircraft", "--data", tmp_path, "--out", tmp_path / "out.json"]
    with chat_server(lambda request: '["twin tails"]') as server:
        assert run_cli("concepts", *flags, "--model", "m", "--server", server.url).code == 0
    assert 'aircraft "F/A-18"' in server.requests[-1].text
