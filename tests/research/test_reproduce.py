import csv
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from chat_server import chat_server
from helpers import COLOURS, ROOT, refusal, run_cli, save_textured, synthetic_data
from PIL import Image

from hybridcbm import Config
from hybridcbm.cli.reproduce_flags import EXPERIMENTS
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.method.pictures import concatenate
from hybridcbm.research.baselines import METHODS
from hybridcbm.research.tables import PUBLISHED, summary
from hybridcbm.store import checkpoint

CURVES = ["reproduce", "curves", "--quick", "--shots", 1]
AWKWARD = "=SUM(1) | *$x^$* <b>"


def figures(path):
    """The CSV's lines by data, row and column."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {(line["data"], line["row"], line["column"]): line for line in csv.DictReader(file)}


def stored(folder, data):
    checkpoint.save(Pipeline().fit(data, Config(ratio=0), cross_validate=False), folder)
    return folder


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    data = synthetic_data(classes=3, shots=8, width=24, phrases=30)
    names = tuple(f"{AWKWARD}{label}" for label in range(3))
    return stored(tmp_path_factory.mktemp("sets") / "=small", replace(data, class_names=names))


@pytest.fixture(scope="module")
def quick(small, tmp_path_factory):
    """A quick run of everything, on data with no translator: CaptionCBM must fail."""
    out = tmp_path_factory.mktemp("quick")
    return out, run_cli("reproduce", "--quick", "--data", small, "--out", out)


@pytest.mark.slow
def test_a_quick_run_writes_every_table_and_figure(quick):
    out, _ = quick
    for name in EXPERIMENTS:
        lines = figures(out / f"{name}.csv").values()
        assert lines and all(line["encoder"] == "synthetic" for line in lines)
        assert all(bool(line["why_not"]) != bool(line["mean"] or line["text"]) for line in lines)
        assert "A quick run" in (out / f"{name}.md").read_text(encoding="utf-8")
    drawn = [np.asarray(Image.open(path).convert("L")) for path in out.glob("*.png")]
    assert len(drawn) == 6 and all(picture.std() > 5 for picture in drawn)


@pytest.mark.slow
def test_a_failed_cell_is_reported_and_the_rest_go_on(quick):
    out, result = quick
    assert result.code == 1 and "Fits that failed: 1." in result.err
    lines = figures(out / "methods.csv")
    accuracy = {row: line for (_, row, column), line in lines.items() if column == "accuracy"}
    failed = accuracy.pop("CaptionCBM")
    assert "needs a translator" in failed["why_not"] and failed["mean"] == ""
    assert len(accuracy) == len(METHODS) + 1
    assert all(float(line["mean"]) > 40 for line in accuracy.values())
    assert lines["'=small", "PCBM", "NEC reached"]["mean"] == "5.0"


@pytest.mark.slow
def test_unjudged_figures_say_why_beside_the_papers(quick):
    lines = figures(quick[0] / "interpretability.csv")
    purity, semantics, precision = (
        lines["'=small", "dynamic, + alignment", column]
        for column in ("Purity", "Semantics", "Precision@5")
    )
    assert 0 < abs(float(purity["mean"])) <= 100
    assert (purity["paper"], purity["paper_encoder"]) == ("39.8", "CLIP ViT-L/14")
    assert "no text judge" in semantics["why_not"] and "no pictures" in precision["why_not"]


@pytest.mark.slow
def test_corrections_without_concept_labels_say_that_they_give_the_class_away(quick):
    truth = figures(quick[0] / "corrections.csv")["'=small", "ratio 0, random", "truth"]
    assert truth["text"] == "classes"
    assert "gives the class away" in (quick[0] / "corrections.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_corrections_from_a_table_rescue_what_the_pictures_do_not_show(tiny_encoder, tmp_path):
    """Half of the second class looks like the first, so only the table can tell those apart."""
    root = save_textured(tmp_path / "pictures", dict.fromkeys(["one", "two"], COLOURS["red"]), 30)
    save_textured(root, {"two": COLOURS["blue"]}, 30, seed=1)
    paths = sorted(root.glob("*/*.png"))
    (phrases := tmp_path / "phrases.txt").write_text("red stripe\ngreen stripe\n")

    def run(is_marked):
        rows = [f"{path.relative_to(root)},{'yes' if is_marked(path) else 'no'}" for path in paths]
        (table := tmp_path / "marks.csv").write_text("\n".join(["file,marked", *rows]))
        flags = ["--data", root, "--concept-labels", table, "--concepts", phrases, "--ratios", 0]
        flags += ["--backbone", tiny_encoder, "--quick", "--out", tmp_path / "out"]
        result = run_cli("reproduce", "corrections", *flags)
        assert result.code == 0, result.err
        lines = figures(tmp_path / "out" / "corrections.csv")
        return [float(lines["pictures", "ratio 0, random", n]["mean"]) for n in ("0", "all")]

    before, after = run(lambda path: path.parent.name == "one")
    assert 100 - after < (100 - before) / 2
    lines = figures(tmp_path / "out" / "corrections.csv")
    notes = [lines["pictures", "ratio 0, random", name]["text"] for name in ("regions", "truth")]
    assert notes == ["yes", "answers"]
    # Another table is another result, and one that says nothing of the class rescues nothing.
    assert run(lambda path: int(path.stem[-1]) % 2)[1] < after


@pytest.mark.slow
def test_a_users_text_stays_text(quick):
    text = (quick[0] / "figures.md").read_text(encoding="utf-8")
    assert r"=SUM(1) \| \*\$x^\$\* \<b\>0" in text and AWKWARD not in text
    assert {data for data, _, _ in figures(quick[0] / "figures.csv")} == {"'=small"}


@pytest.mark.slow
def test_a_run_resumes_and_measures_again_only_what_is_lost_or_changed(small, tmp_path):
    def measured(data=small):
        result = run_cli(*CURVES, "--data", data, "--out", tmp_path / "out")
        assert result.code == 0, result.err
        return [line for line in result.err.splitlines() if line.startswith(f"{data.name}: ")]

    assert len(measured()) == 4
    first = (tmp_path / "out" / "curves.csv").read_bytes()
    assert measured() == []
    lost, damaged, *_ = (tmp_path / "out" / "cells").iterdir()
    shutil.rmtree(lost)
    (damaged / "cell.json").write_text("{")
    assert len(measured()) == 2
    assert (tmp_path / "out" / "curves.csv").read_bytes() == first
    assert measured(shutil.copytree(small, tmp_path / "moved")) == []
    assert len(measured(stored(tmp_path / "moved", synthetic_data(classes=3, seed=1)))) == 4


@pytest.mark.slow
def test_results_of_the_last_release_are_reused_but_for_the_fast_solver(tmp_path):
    """The cells are those that version 0.1.0 wrote for this very command."""
    out = shutil.copytree(ROOT / "tests" / "research" / "results-1", tmp_path / "out")
    flags = ["--data", ROOT / "tests" / "format-2" / "model", "--solver", "fast", "paper"]
    result = run_cli(*CURVES, *flags, "--out", out)
    assert result.code == 0, result.err
    assert [line for line in result.err.splitlines() if line.startswith("model: ")] == [
        "model: HybridCBM, shots 1, epochs 20",
        "model: HybridCBM, shots 1, selection random, epochs 20",
    ]


@pytest.mark.slow
def test_a_cross_validated_model_gets_splits_and_is_seen_whole(trained_with_regions, tmp_path):
    flags = ["--quick", "--methods", "probe", "--data", trained_with_regions, "--out", tmp_path]
    result = run_cli("reproduce", "methods", *flags)
    assert result.code == 0, result.err
    model = checkpoint.load_model(next((tmp_path / "models").iterdir()))
    groups = [set(split.groups.tolist()) for split in model.data.splits.values()]
    assert all(groups) and len(set().union(*groups)) == sum(map(len, groups))
    assert not model.has_regions and not model.folds


@pytest.mark.slow
def test_a_copy_of_a_training_picture_is_no_test(small, tmp_path):
    data = checkpoint.load_model(small).data
    test = concatenate([data.splits["test"], data.splits["train"]])
    leaky = stored(tmp_path / "leaky", replace(data, splits={**data.splits, "test": test}))
    assert run_cli(*CURVES, "--data", small, "--data", leaky, "--out", tmp_path).code == 0
    lines = figures(tmp_path / "curves.csv")
    for row in ("Linear probe", "HybridCBM, submodular"):
        assert lines["leaky", row, "1"]["mean"] == lines["'=small", row, "1"]["mean"]
    assert "24 held-out pictures are left out" in (tmp_path / "curves.md").read_text("utf-8")


@pytest.mark.slow
def test_one_fit_gives_the_accuracy_with_copies_and_without(small, tmp_path):
    data = checkpoint.load_model(small).data
    train, test = data.splits["train"], data.splits["test"]
    # Copies under wrong labels, so that the two counts must differ.
    both = concatenate([test, replace(train, labels=(train.labels + 1) % 3)])
    leaky = stored(tmp_path / "cifar10", replace(data, splits={**data.splits, "test": both}))
    flags = ["--quick", "--methods", "probe", "--solver", "paper", "--out", tmp_path]
    # Its results are the same but for the copies, like those of a release that counted none.
    assert run_cli("reproduce", "methods", *flags, "--data", small).code == 0
    assert not any(column == "with copies" for *_, column in figures(tmp_path / "methods.csv"))
    result = run_cli("reproduce", "methods", *flags, "--data", leaky)
    assert result.code == 0 and result.err.count("cifar10: Linear probe") == 1
    lines = figures(tmp_path / "methods.csv")
    for row, paper in (("Linear probe", "88.8"), ("HybridCBM", "88.03")):
        without, counted = (lines["cifar10", row, name] for name in ("accuracy", "with copies"))
        least = float(without["mean"]) * len(test) / len(both)
        assert least - 0.01 <= float(counted["mean"]) < least + 2 < float(without["mean"])
        assert counted["paper"] == paper


@pytest.mark.slow
def test_tuning_needs_validation_pictures(small, tmp_path):
    data = checkpoint.load_model(small).data
    copies = stored(
        tmp_path / "copies", replace(data, splits={**data.splits, "val": data.splits["train"]})
    )
    message = refusal(*CURVES, "--data", copies, "--out", tmp_path / "out")
    assert "too few different pictures for a validation split" in message


@pytest.mark.slow
def test_data_sets_and_seeds_are_averaged(small, tmp_path):
    named = stored(tmp_path / "cifar10", synthetic_data(classes=3, width=24))
    flags = ["--data", small, "--data", named, "--seeds", 2, "--out", tmp_path]
    assert run_cli(*CURVES, *flags).code == 0
    lines = figures(tmp_path / "curves.csv")
    mine, known, mean = (
        lines[data, "Linear probe", "1"]
        for data in ("'=small", "cifar10", "Mean of =small, cifar10")
    )
    halves = float(mine["mean"]) / 2 + float(known["mean"]) / 2
    assert float(mean["mean"]) == pytest.approx(halves, abs=1e-3)
    assert mean["seeds"] == "2" and float(mean["deviation"]) > 0
    assert (mine["paper"], known["paper"], mean["paper"]) == ("", "73.61", "52.3")


@pytest.mark.slow
def test_no_choice_depends_on_the_test_pictures(small, tmp_path):
    data = checkpoint.load_model(small).data
    test = replace(data.splits["test"], labels=(data.splits["test"].labels + 1) % 3)
    wrong = stored(tmp_path / "wrong", replace(data, splits=dict(data.splits) | {"test": test}))
    flags = ["--quick", "--methods", "probe", "pcbm", "--data", small, "--data", wrong]
    assert run_cli("reproduce", "methods", *flags, "--out", tmp_path).code == 0
    lines = figures(tmp_path / "methods.csv")
    for row in ("Linear probe", "PCBM"):
        assert lines["wrong", row, "settings"]["text"] == lines["'=small", row, "settings"]["text"]
        assert float(lines["wrong", row, "accuracy"]["mean"]) < 30


@pytest.mark.slow
def test_judges_on_a_server_see_pictures_from_a_zip(photos, concepts, tiny_encoder, tmp_path):
    zipped = shutil.make_archive(tmp_path / "discs", "zip", photos)
    flags = ["--data", zipped, "--concepts", concepts, "--backbone", tiny_encoder, "--quick"]
    flags += ["--solver", "paper", "--methods", "probe", "--judged-classes", 2, "--out", tmp_path]
    with chat_server(lambda request: "yes") as server:
        judges = ["--server", server.url, "--text-judge", "reader", "--picture-judge", "viewer"]
        result = run_cli("reproduce", "interpretability", "methods", *flags, *judges)
    assert result.code == 0, result.err
    assert {request.body["model"] for request in server.requests} == {"reader", "viewer"}
    lines = figures(tmp_path / "interpretability.csv")
    for column in ("Semantics", "Semantics, shuffled", "Precision@5", "Precision@5, shuffled"):
        assert lines["discs.zip", "static, submodular", column]["mean"] == "100.0"
    assert lines["discs.zip", "static, submodular", "Semantics, undecided"]["text"] == "0 of 10"
    assert lines["discs.zip", "dynamic, + alignment", "Semantics, undecided"]["text"].endswith(
        " 10"
    )
    results = [path.read_text() for path in tmp_path.glob("cells/*/cell.json")]
    assert sum("before the projection" in result for result in results) == 1


def test_the_interval_is_paired():
    rng = np.random.default_rng(0)
    theirs = 100.0 * (rng.random((1, 2000)) < 0.5)
    ours = np.where(np.arange(2000) < 80, 100.0, theirs)
    gap = summary([ours - theirs], interval=True)
    half_width = 1.96 * (ours - theirs).std() / 2000**0.5  # A fifth of the unpaired one.
    assert gap["mean"] == pytest.approx((ours - theirs).mean())
    ends = gap["mean"] - half_width, gap["mean"] + half_width
    assert (gap["low"], gap["high"]) == pytest.approx(ends, abs=0.06)


def test_the_papers_figures_add_up():
    curves = pd.read_csv(PUBLISHED).query("experiment == 'curves' and column != 'mean'")
    by_set = curves.pivot(index=["row", "column"], columns="only_for", values="paper")
    # Table 1 prints 57.58 where Table 7, and its own last column, give 57.85.
    means = by_set.pop("several").replace(57.58, 57.85)
    assert by_set.shape == (18, 11)
    assert by_set.mean(axis=1).tolist() == pytest.approx(means.tolist(), abs=0.1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["table9"], "is not one of curves"),
        (["--methods", "magic"], "'magic' is not one of zero-shot"),
        (["--shots", "0"], "whole number"),
        (["--ratios", "nan"], "between 0 and 1"),
        (["--data", "cifar10", "cifar100"], "its own --data"),
        (["--concept-labels", "labels.csv"], "the pictures of one data set"),
        (["--server", "http://127.0.0.1:9/v1"], "needs --text-judge"),
    ],
)
def test_bad_flags_get_one_clear_error(flags, cause, tmp_path):
    assert cause in refusal("reproduce", *flags, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
